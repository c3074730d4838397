"""The CPU time of one sample of 100 processes, against psutil, pidstat and bare reads."""

import sys
from collections.abc import Iterator

from bench.measure import PROGRAMS, Figure
from bench.tracking import children, ms_per_sample, start_job
from harness import ROOT, Machine
from harness.tracking import parse_samples

TREE, STRANGERS = 100, 2000
ASLEEP, WAKING = 0, 500  # milliseconds between a process's wake-ups
HOST_FILES = ("/proc/stat", "/proc/meminfo", "/proc/net/dev", "/proc/diskstats")


def commands(machine: Machine, root: int) -> dict[str, tuple[object, ...]]:
    pids = [root, *children(root)]
    names = ("stat", "io", "task/{}/children")
    files = [f"/proc/{pid}/{name.format(pid)}" for pid in pids for name in names]
    floor = (PROGRAMS / "floor_track", *HOST_FILES, *files)
    return {
        "bare reads": (*floor, *(f"/proc/{pid}/smaps_rollup" for pid in pids)),
        "bare reads, no PSS": floor,
        "pidstat, no PSS": ("pidstat", "-hurd", "-p", ",".join(map(str, pids)), 1),
        "psutil": (sys.executable, ROOT / "bench/psutil_track.py", root),
        "gpuherd track": (machine.gpuherd, "track", "-p", root),
    }


def sample_tree(machine: Machine, wake_ms: int) -> tuple[dict[str, float], str]:
    """Each sampler's cost, and how often gpuherd's PSS was fresh."""
    tree = start_job(machine, "crowd", TREE, wake_ms)
    samplers = {name: machine.start(*words) for name, words in commands(machine, tree.pid).items()}
    costs = dict(zip(samplers, ms_per_sample(list(samplers.values()), 1), strict=True))
    samples = [sample["cpu"] for sample in parse_samples(samplers["gpuherd track"].stdout)]
    assert all(cpu["process_child_count"] == TREE - 1 for cpu in samples)
    for process in (*samplers.values(), tree):
        process.close()
    fresh = sum(cpu["process_pss_age_ms"] == 0 for cpu in samples)
    return costs, f"PSS fresh in {fresh} of {len(samples)}"


def figures(scene: str, costs: dict[str, float], remark: str) -> Iterator[Figure]:
    for name, ms in costs.items():
        yield Figure(f"{scene}: {name}", ms, "ms", remark=remark if "gpuherd" in name else "")
    to_floor = costs["gpuherd track"] / costs["bare reads"]
    yield Figure(f"{scene}: gpuherd to the bare reads", to_floor, "x", at_most=1)
    share = costs["gpuherd track"] / costs["psutil"]
    yield Figure(f"{scene}: gpuherd's share of psutil", 100 * share, "%", at_most=10)


def measure(machine: Machine) -> Iterator[Figure]:
    machine.use_driver(None)  # the peers read no GPU
    alone, _ = sample_tree(machine, ASLEEP)
    start_job(machine, "crowd", STRANGERS, ASLEEP)
    asleep, remark = sample_tree(machine, ASLEEP)
    yield from figures("asleep", asleep, remark)
    yield from figures("waking", *sample_tree(machine, WAKING))

    for name, at_most in (("psutil", None), ("gpuherd track", 1.25)):
        ratio = asleep[name] / alone[name]
        remark = f"{alone[name]:.2f} ms without"
        yield Figure(f"with the {STRANGERS} others: {name}", ratio, "x", at_most, remark)
