"""The blocks of docs/recipes.md, as they stand there but for hosts and ports.

The users' own programs are stand-ins. NATS, Slurm and llama-server are real.
"""

import json
import os
import pwd
import re
import shlex
import sys
from itertools import chain

import pytest

from harness import ROOT, require_tool, wait_until
from harness.llama import Llama
from harness.ports import free_port
from harness.slurm import running_slurm

PAGE = (ROOT / "docs/recipes.md").read_text()
USER = pwd.getpwuid(os.geteuid()).pw_name
LOOPBACK = {"hub": "127.0.0.1", "gpu1": "127.0.0.1", "0.0.0.0": "127.0.0.1"}


@pytest.fixture(autouse=True)
def clients():
    for name in ("curl", "jq"):
        require_tool(name)


def blocks(heading):
    """The code under a heading. Each test unpacks all of it, so a new block cannot go unrun."""
    (section,) = [text for text in PAGE.split("\n## ") if text.startswith(f"{heading}\n")]
    return re.findall(r"^```\w+\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def localize(block, blanks):
    words = LOOPBACK | blanks
    pattern = rf"\b({'|'.join(map(re.escape, words))})\b"
    block = re.sub(pattern, lambda match: str(words[match[0]]), block)
    assert all(host[:4] in ("127.", "$ser") for host in re.findall(r"://(\S+)", block)), block
    return block


def start(machine, block, blanks=None, **env):
    script = localize(block, blanks or {})
    return machine.start("bash", "-e", "-o", "pipefail", "-c", script, env=env)


def finish(machine, block, blanks=None, **env):
    shell = start(machine, block, blanks, **env)
    assert shell.wait() == 0, shell
    return shell.stdout


def install(machine, name, script):
    program = machine.work / name
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    machine.env["PATH"] = f"{machine.work}:{machine.env['PATH']}"


def install_llama(machine, llama, setup=":"):
    """The real server, with memory on its simulated GPU, and the tiny model under each name."""
    command = f'gpu-load --memory 8G {llama.program} "$@" {shlex.join(llama.options)}'
    install(machine, "llama-server", f"{setup}\nexec {command}")
    for name in ("chat", "coder"):
        (machine.work / f"{name}.gguf").symlink_to(llama.model)


def start_hub(fleet):
    """Returns the blank for its port."""
    blanks = {"4222": fleet.server.port}
    install(fleet.desk, "nats-server", f'exec {require_tool("nats-server")} "$@"')
    hub = blocks("An administrator of seven machines")[0]
    start(fleet.desk, hub, blanks, TMPDIR=fleet.desk.work).wait_for_output("Server is ready")
    return blanks


def identity(node, address="127.0.0.1"):
    """What tells machines apart that share a host name and a /proc."""
    settings = {"NODE": node.name, "ADDRESS": address, "CGROUP": node.cgroup}
    return {f"GPUHERD_AGENT_{key}": value for key, value in settings.items()}


def claims(machine):
    return [[claim["vram_mib"] for claim in gpu["claims"]] for gpu in machine.status()["gpus"]]


def is_chat_answer(text):
    return json.loads(text)["usage"]["completion_tokens"] > 0


def test_a_researcher(machine):
    sweep, torchrun, jupyter, cell = blocks("A researcher")
    machine.sim.add_gpus(4)
    # The first four runs end when the file end0 appears, and the rest with end1.
    choice = "export end=end0; [ ! -e end0 ] || end=end1"
    training = "gpu-load --memory 5G sh -c 'until [ -e $end ]; do sleep 0.02; done'"
    install(machine, "python", f"{choice}; exec {training}")
    install(machine, "torchrun", 'exec gpu-load --memory 30G echo "$CUDA_VISIBLE_DEVICES"')
    install(machine, "jupyter", "exec gpu-load --memory 2G")

    def sampled_runs():
        sample = r'"process_gpu_vram_mib": ?5120'
        return sum(bool(re.search(sample, log.read_text())) for log in machine.work.glob("*.log"))

    samples = {"GPUHERD_TRACK_INTERVAL": "50ms", "GPUHERD_TRACK_OUTPUT": "/dev/stdout"}
    shell = start(machine, sweep, **samples)
    wait_until(lambda: len(machine.status()["waiting"]) == sampled_runs() == 4, "the first runs")
    assert claims(machine) == 4 * [[40960]]
    (machine.work / "end0").touch()
    wait_until(lambda: [*chain(*claims(machine))] == 4 * [6144], "the rest, at the learnt size")
    large = start(machine, torchrun)
    wait_until(lambda: machine.status()["waiting"], "torchrun to queue")
    (machine.work / "end1").touch()
    assert shell.wait() == 0 and len(re.findall(r"^.*\bsweep\b", shell.stdout, re.MULTILINE)) == 8
    assert large.wait() == 0 and sorted(large.stdout.strip().split(",")) == list("0123")
    assert machine.sim.failed_allocations() == []

    start(machine, jupyter)
    wait_until(lambda: claims(machine)[0] == [10240], "the notebook's claim")
    later = "print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); import signal; signal.pause()"
    kernel = machine.start(sys.executable, "-c", cell + later)
    assert wait_until(lambda: kernel.stdout) == "1\n"
    assert claims(machine) == [[10240], [40960], [], []]
    kernel.kill()
    assert claims(machine) == [[10240], [], [], []]


def test_an_administrator(fleet):
    _, config, agent, look, repair, repaired = blocks("An administrator of seven machines")
    blanks = start_hub(fleet)
    nodes = [fleet.add(f"gpu{number}", gpus=2) for number in range(1, 8)]
    first, second = nodes[:2]
    first.serve("/models/idle.gguf")
    second.occupy(gpu=0, util=90)
    for node in reversed(nodes):
        blanks["9835"] = free_port()  # the first machine's, in the end
        node.write_config(localize(config, blanks))
        node.agent = start(node, agent, **identity(node))
    fleet.wait_for(*fleet.nodes)

    seen = finish(fleet.desk, look, blanks)
    assert "7 nodes: 12 of 14 GPUs idle" in seen
    assert len(re.findall(r"^gpu1 .*idle\.gguf", seen, re.MULTILINE)) == 2
    assert re.search(rf'^gpuherd_holder_utilization_ratio.*user="{USER}".* 0$', seen, re.MULTILINE)

    finish(second, repair)
    assert "fan replacement" in second.run("status").stdout
    job = second.spawn("run", "printenv", "CUDA_VISIBLE_DEVICES")
    wait_until(lambda: second.status()["waiting"], "the job to queue")
    finish(second, repaired)
    assert (job.wait(), job.stdout) == (0, "1\n")


@pytest.mark.slow
def test_a_model_on_idle_slurm_nodes(machine):
    borrow, ask, job, events = blocks("A model on idle Slurm nodes")
    llama = Llama()
    blanks = {"8080": llama.port}
    machine.sim.add_gpus(1)
    install_llama(machine, llama)
    with running_slurm(machine) as slurm:
        borrower = start(machine, borrow, blanks, GPUHERD_BORROW_COOLDOWN="100ms")
        assert is_chat_answer(finish(machine, ask, blanks))
        assert (
            f"watching for Slurm jobs in {slurm.cgroup.path.parent}"
            in borrower.stderr.splitlines()[0]
        )
        assert machine.status()["gpus"][0]["state"] == "borrowed"

        number = finish(machine, job, SLURM_CONF=slurm.conf).split()[-1]
        wait_until(lambda: "released" in (machine.work / "borrow.jsonl").read_text(), "a release")
        reason, release_ms = finish(machine, events).splitlines()
        assert f"Slurm job {number}" in reason and float(release_ms) > 0
        assert is_chat_answer(finish(machine, ask, blanks))


def test_model_servers_on_three_machines(fleet):
    serve, ask, find_room, spawn = blocks("Model servers on three machines")
    llama = Llama()
    blanks = start_hub(fleet) | {"8080": free_port(), "8081": free_port()}
    addresses = {f"gpu{number}": f"127.0.0.{number}" for number in (1, 2, 3)}
    for name, address in addresses.items():
        node = fleet.add(name)
        cgroup = f"{node.cgroup}/llm/$$"
        install_llama(node, llama, f"mkdir -p {cgroup}; echo $$ >{cgroup}/cgroup.procs")
        node.agent = start(node, serve, blanks | {"0.0.0.0": address}, **identity(node, address))
    for node in fleet.nodes.values():
        node.agent.wait_for_output("model loaded")
    fleet.wait_for_idle_workers(3)
    pids = {each["node"]: each["pid"] for each in fleet.document("workers")["workers"]}
    for name, util in {"gpu1": 90, "gpu2": 30, "gpu3": 60}.items():
        fleet.nodes[name].sim.attach(pids[name], memory="8G", util=util)
    fleet.wait_for_idle_workers(0)

    assert is_chat_answer(finish(fleet.desk, ask, blanks))
    fleet.nodes["gpu2"].agent.wait_for_output("eval time")

    name, lease = finish(fleet.desk, find_room, blanks).split()
    chosen = fleet.nodes[name]
    coder = start(chosen, spawn, blanks | {"0.0.0.0": addresses[name]}, lease=lease)
    coder.wait_for_output("model loaded")
    assert sorted(claims(chosen)[0]) == [10240, 20480]
    fleet.wait_for_idle_workers(1)
    answer = fleet.place("--model", "coder")
    assert (answer["action"], answer["node"], answer["port"]) == ("use", name, blanks["8081"])
    assert answer["reason"] == "it is its machine's only worker for coder, and idle"
