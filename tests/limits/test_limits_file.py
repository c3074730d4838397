"""limits.ini: whose section counts, and what a mistake in it does."""

import os

import pytest

from harness import ALICE, BOB, require_root


def own_limits(machine, **options):
    found = machine.run("doctor", "--json", **options).json()["checks"]
    return [check["detail"] for check in found if check["topic"] == "limits"]


def most_gpus(machine, **options):
    return len(machine.run("run", "-n", "all", "--dry-run", "--json", **options).json()["picked"])


def test_with_no_file_there_are_no_limits(machine):
    machine.sim.add_gpus(3)
    assert most_gpus(machine) == 3
    assert own_limits(machine) == [f"none: there is no {machine.config_dir}/limits.ini"]


def test_a_user_beats_a_group_which_beats_the_default(machine):
    machine.sim.add_gpus(6)
    path = machine.write_limits(
        f"[user {BOB}]\nmax-gpus = 1\n[group {BOB}]\nmax-gpus = 5\nweight = 2\n"
        f"[group {ALICE}]\nmax-gpus = 2\n[default]\nmax-gpus = 3\nmax-time = 7d\n"
        "[user root]\nmax-gpus = none\n"
    )
    assert [most_gpus(machine, uid=uid) for uid in (BOB, ALICE, 61003, 0)] == [1, 2, 3, 6]
    assert own_limits(machine, uid=BOB) == [
        f"you have max-gpus = 1 ({path}:2)",
        f"you have max-time = 7d ({path}:10)",
        f"you have weight = 2 ({path}:5)",
    ]


def test_of_several_groups_the_most_generous_counts(machine):
    require_root()
    machine.sim.add_gpus(4)
    machine.write_limits("[group daemon]\nmax-gpus = 3\n[group root]\nmax-gpus = 2\n")
    assert most_gpus(machine) == 2
    assert most_gpus(machine, extra_groups=[1]) == 3


def test_no_flag_or_personal_file_lifts_a_limit(machine):
    machine.sim.add_gpus(4)
    machine.write_limits("[default]\nmax-gpus = 2\n")
    config = machine.write_config("[run]\nmax-gpus = 4\n")
    config.with_name("limits.ini").write_text("[default]\nmax-gpus = 4\n")
    assert len(machine.run("run", "--dry-run", "--json").json()["picked"]) == 2


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("[default]\nmax-gpu = 2\n", ":2: there is no setting max-gpu; did you mean max-gpus?"),
        ("[default]\nmax-gpus =\n", ":2: max-gpus has no value"),
        ("[default]\nmax-gpus = 2 GPUs\n", ":2: max-gpus: '2 GPUs' is not a number"),
        ("[default]\nmax-gpus = -1\n", ":2: max-gpus: '-1' is not a number"),
        ("[default]\nmax-gpus = 1,5\n", ":2: max-gpus: '1,5' is not a number"),
        ("[default]\nmax-time = 0\n", ":2: max-time: it cannot be 0"),
        ("[default]\nmax-time = a week\n", ":2: max-time: "),
        ("[default]\nweight = 0\n", ":2: weight: '0' is not a number"),
        ("max-gpus = 2\n", ":1: this setting needs a section above it"),
        ("\n[defaults]\n", ":2: [defaults] is none of"),
        ("[user]\n", ":1: [user] is none of"),
        ("[user a,b]\n", ":1: [user a,b] must name one user"),
        ("[user a]\n[User  a]\n", ":2: [User  a] is on line 1 already"),
        ("[machine]\nmax-gpus = 2\n", ":2: [machine] has no setting max-gpus"),
        ("[machine]\nclosed = fan broken\n", ":2: closed: 'fan broken' must be one GPU's"),
        ("[machine]\nclosed = 0 1 fans\n", ":2: closed: '0 1 fans' must be one GPU's"),
        ("[machine]\nclosed = GPU-1 GPU-2\n", ":2: closed: 'GPU-1 GPU-2' must be one GPU's"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_lifts_nothing(machine, text, reason):
    machine.sim.add_gpus(1)
    path = machine.write_limits(text)
    result = machine.run("run", "touch", "ran")
    assert (result.returncode, f"{path}{reason}" in result.stderr) == (125, True), result
    assert not (machine.work / "ran").exists()


def test_every_way_to_a_gpu_is_shut_by_a_mistake_and_status_says_so(machine):
    machine.sim.add_gpus(1)
    path = machine.write_limits("[default]\nmax-gpus = many\n")
    for words in ("reserve --for 1h", "submit true", "place", "borrow true", "doctor"):
        result = machine.run(*words.split())
        assert result.returncode != 0
        assert f"{path}:2" in result.stderr + result.stdout
    status = machine.run("status")
    assert (status.returncode, f"{path}:2" in status.stderr) == (0, True)


@pytest.mark.parametrize("fault", ["shut", "dangling"])
def test_a_file_that_cannot_be_read_is_not_taken_for_none(machine, fault):
    machine.sim.add_gpus(1)
    if fault == "shut":
        machine.write_limits("").chmod(0o600)
    else:
        (machine.config_dir / "limits.ini").symlink_to("nowhere")
    result = machine.run("run", "true", uid=ALICE)
    assert (result.returncode, "limits.ini" in result.stderr) == (125, True)


def test_a_file_from_windows_reads_the_same(machine):
    machine.sim.add_gpus(3)
    machine.write_limits('\ufeff[Default] ; all\r\n  Max_GPUs = "2"  # for now'.encode())
    assert most_gpus(machine) == 2


def test_doctor_finds_names_that_match_nothing_and_a_false_cap(machine):
    machine.sim.add_gpus(1)
    path = machine.write_limits("[user alcie]\n[group stduents]\n[machine]\nclosed = GPU-zz\n")
    (machine.config_dir / "config.ini").write_text("[run]\nmax-gpus = 4\n")
    found = "\n".join(own_limits(machine))
    assert f"{path}:1: this machine has no user 'alcie'" in found
    assert f"{path}:2: this machine has no group 'stduents'" in found
    assert "closes GPU-zz, which is no GPU in sight" in found
    assert "max-gpus in the machine's config.ini caps nobody" in found


def test_groups_are_never_looked_up_under_the_ledgers_lock(machine):
    machine.sim.add_gpus(1)
    machine.write_limits(f"[group daemon]\nweight = 2\n[user {os.geteuid()}]\nmax-gpus = 1\n")
    for words in ("run true", "reserve --for 1ms", "place"):
        trace = machine.work / "trace"
        options = {"env": {"ASAN_OPTIONS": "detect_leaks=0"}}
        flags = ("-o", trace, "-e", "trace=openat,flock,close,rename,renameat")
        assert not machine.execute(
            "strace", *flags, "gpuherd", *words.split(), **options
        ).returncode
        before, _, after = trace.read_text().partition("LOCK_EX")
        assert "/etc/group" in before
        assert "/etc/group" not in after
