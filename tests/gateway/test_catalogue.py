"""models.ini as people write it."""

import pytest

from harness.gateway import Gateway, events, server_words


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("command = x {port}\n", "1: this setting needs a section above it, such as [chat]"),
        ("[a]\nmemory = 1G\n", "1: command: every model needs one"),
        ("[a]\ncommand = x --port 8080\n", "2: command: it needs {port}"),
        ("[a]\ncommand = x {port} >log\n", "2: command: to use a shell, write sh -c"),
        ("[a]\ncommand = x '{port}\n", "2: command:"),
        ("[a]\ncommand = x {port} \\\n[b]\n", "3: nothing follows the \\"),
        ("[a]\ncommand = x {port}\nmemory = 10\n", "3: memory: write 10G for GiB"),
        ("[a]\ncommand = x {port}\nidle = soon\n", "3: idle:"),
        ("[a]\ncommand = x {port}\nhealth = http://x/health\n", "3: health:"),
        ("[a]\ncommand = x {port}\nmin-replicas = 2\nmax-replicas = 1\n", "3: min-replicas:"),
        ("[a]\ncommand = x {port}\n[a]\n", "3: [a] is on line 1 already"),
        ("[a]\ncommand = x {port}\naliases = b\n[b]\ncommand = x {port}\n", "3: aliases: 'b' is"),
        ("[a\x1b]\n", "1: 'a\\x1b' is not a name"),
        ("".join(f"[m{number}]\n" for number in range(200)), "129: there are more than 128"),
    ],
    ids=range(14),
)
def test_a_mistake_is_named_with_its_line(machine, text, reason):
    (machine.work / "models.ini").write_text(text)
    result = machine.run("gateway", "--listen", 0, "--models", "models.ini")
    assert (result.returncode, f"models.ini:{reason}" in result.stderr) == (1, True), result


def test_a_file_from_windows_with_a_long_command_reads_as_meant(machine):
    text = f"""\ufeff; the lab's models
[Org/Model:8b]   # as clients name it
Command = GREETING=hello {" ".join(server_words(machine))} \\
    --port {{port}} \\
    # which every answer shows
    --tag 'a ; b # {{"c": 1}}'  # in quotes
GPUs: 0
aliases = one, two three
max_replicas = 2 ; at most
memory =
"""
    (machine.work / "models.ini").write_text(text, newline="\r\n")
    gateway = Gateway(machine, "--models", "models.ini")
    assert gateway.models() == ["Org/Model:8b", "one", "three", "two"]
    assert gateway.post("two").json()["tag"] == 'a ; b # {"c": 1}'
    (start,) = events(machine, "start")
    with open(f"/proc/{start['pid']}/environ") as environment:
        assert "GREETING=hello" in environment.read().split("\0")
