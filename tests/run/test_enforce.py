"""--enforce and --cap-frameworks."""

import pytest

from harness import is_alive, wait_until
from harness.history import runs

OVERRUN = "setsid sleep 1000 & echo $!; gpu-load --memory 9G"


def test_kill_ends_the_whole_tree_and_nothing_else_and_the_history_says_why(machine):
    machine.sim.add_gpus(1)
    neighbour = machine.occupy(memory=20000)
    result = machine.run("run", "-m", "4G", "--enforce", "kill", "sh", "-c", OVERRUN)
    assert result.returncode in (-9, 137)
    assert "uses 9 GiB of a GPU, and has claimed 4 GiB, so --enforce has killed it" in result.stderr
    wait_until(lambda: not is_alive(int(result.stdout)))
    assert is_alive(neighbour.pid)
    (run,) = runs(machine)
    assert (run["overrun"], run["wall_secs"] < 2.5) == ("killed", True)
    assert "killed" in machine.run("history").stdout


@pytest.mark.parametrize(("memory", "overrun"), [("4G", "warned"), ("9G", None)])
def test_warn_lets_the_job_go_on_and_speaks_once(machine, memory, overrun):
    machine.sim.add_gpus(1)
    load = ("gpu-load", "--memory", "9G", "--seconds", 0.5)
    result = machine.run("run", "-m", memory, "--enforce", "warn", *load)
    assert (result.returncode, result.stderr.count("has claimed")) == (0, bool(overrun))
    assert runs(machine)[0]["overrun"] == overrun


def test_a_task_that_is_killed_says_why(machine):
    machine.sim.add_gpus(1)
    machine.run("submit", "-m", "4G", "--enforce", "kill", "sh", "-c", OVERRUN)
    assert machine.run("wait").returncode == 1
    (task,) = machine.run("jobs", 1, "--json").json()["jobs"][0]["tasks"]
    assert (task["state"], "--enforce killed it" in task["reason"]) == ("failed", True)
    assert runs(machine)[0]["overrun"] == "killed"


@pytest.mark.parametrize("flag", ["--enforce=kill", "--cap-frameworks"])
def test_both_need_a_share(machine, flag):
    machine.sim.add_gpus(1)
    for command in ("run", "submit"):
        result = machine.run(command, flag, "true")
        assert (result.returncode, "needs --memory" in result.stderr) == (125, True)


def capped(machine, command="run", **env):
    result = machine.run(command, "-m", "10752M", "--cap-frameworks", "env", env=env)
    if command == "submit":
        machine.run("wait")
        result = machine.run("logs", 1)
    pairs = (line.partition("=") for line in result.stdout.splitlines())
    return {name: value for name, _, value in pairs if name.startswith(("PYTORCH", "XLA", "TF_"))}


@pytest.mark.parametrize("command", ["run", "submit"])
def test_the_allocators_get_the_share_less_a_context(machine, command):
    machine.sim.add_gpus(1, total=40960)
    assert capped(machine, command) == {
        "PYTORCH_ALLOC_CONF": "per_process_memory_fraction:0.2500",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.2500",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "TF_PER_DEVICE_MEMORY_LIMIT_MB": "10240",
    }


def test_what_the_user_has_set_stands_under_any_of_its_names(machine):
    machine.sim.add_gpus(1)
    own = {
        "PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:64",
        "XLA_CLIENT_MEM_FRACTION": ".9",
        "TF_FORCE_GPU_ALLOW_GROWTH": "false",
        "TF_PER_DEVICE_MEMORY_LIMIT_MB": "1",
    }
    assert capped(machine, **own) == own


def test_the_one_pytorch_that_would_refuse_the_setting_does_not_get_it(machine):
    machine.sim.add_gpus(1)
    (machine.work / "env/bin").mkdir(parents=True)
    (machine.work / "env/lib/python3.12/site-packages/torch-2.9.1+cu128.dist-info").mkdir(
        parents=True
    )
    found = capped(machine, PATH=f"{machine.work}/env/bin:{machine.env['PATH']}")
    assert (len(found), "PYTORCH_ALLOC_CONF" in found) == (3, False)


def test_a_nested_run_replaces_the_outer_cap(machine):
    machine.sim.add_gpus(1, total=40960)
    capping = ("run", "--cap-frameworks", "-m")
    result = machine.run(*capping, "30G", machine.gpuherd, *capping, "10752M", "env")
    assert "\nXLA_PYTHON_CLIENT_MEM_FRACTION=0.2500\n" in result.stdout
    assert "\nTF_PER_DEVICE_MEMORY_LIMIT_MB=10240\n" in result.stdout
    assert "warning" not in result.stderr


@pytest.mark.parametrize(
    ("wrapper", "ending"),
    [
        ("run -m 2G --enforce kill", "gpu-load --memory 3G"),
        ("run --tree --time 1h", "true"),
        ("borrow --yield-to claims --gpu 0 --restart never", "true"),
    ],
)
def test_the_dispatcher_that_a_job_has_started_is_no_part_of_it(machine, wrapper, ending):
    machine.sim.add_gpus(2)
    submit = "env -u GPUHERD_CLAIM -u CUDA_VISIBLE_DEVICES gpuherd submit --gpu 1"
    script = f"{submit} gpu-load --memory 30G; until [ -e end ]; do sleep 0.02; done; {ending}"
    outer = machine.spawn(*wrapper.split(), "sh", "-c", script)
    (task,) = wait_until(lambda: machine.status()["gpus"][1]["processes"])
    (machine.work / "end").touch()
    outer.wait()
    wait_until(lambda: machine.status()["gpus"][0]["claims"] == [])
    assert "30 GiB" not in outer.stderr
    assert is_alive(task["pid"])
    assert machine.run("jobs", "--json").json()["jobs"][0]["state"] == "running"
