"""A sweep of 40 jobs on 8 GPUs, with whole claims and with `--memory auto`."""

import time
from collections.abc import Iterator

from bench.measure import Figure, ratio
from harness import Machine
from harness.jobs import launch_together

JOBS, GPUS = 40, 8
GPU_MIB = 40960
JOB_SECS = 5
JOB_MIB = (6000, 6200, 6400, 6600)
LOOK_SECS = 0.1


def promised_mib(machine: Machine) -> int:
    """The most that the claims on any one GPU add up to."""
    return max(
        sum(int(claim["vram_mib"] or GPU_MIB) for claim in gpu["claims"])
        for gpu in machine.status()["gpus"]
    )


def sweep(machine: Machine, scene: str, *flags: str) -> Iterator[Figure]:
    launcher = ("--wait", "--quiet", *flags, "gpu-load", "--seconds", JOB_SECS, "--memory")
    jobs = launch_together(machine, [(*launcher, JOB_MIB[n % len(JOB_MIB)]) for n in range(JOBS)])
    started = time.monotonic()
    most_mib = 0
    while any(job.returncode is None for job in jobs):
        most_mib = max(most_mib, promised_mib(machine))
        time.sleep(LOOK_SECS)
    yield Figure(f"{scene}: time to finish", time.monotonic() - started, "s")
    yield Figure(f"{scene}: most claimed of a GPU", 100 * most_mib / GPU_MIB, "%", at_most=100)
    failures = sum(job.returncode != 0 for job in jobs) + len(machine.sim.failed_allocations())
    yield Figure(f"{scene}: failed jobs and allocations", failures, "", at_most=0)


def measure(machine: Machine) -> Iterator[Figure]:
    machine.sim.add_gpus(GPUS, total=GPU_MIB)
    auto = ("--memory", "auto", "--job-name", "sweep")
    whole = list(sweep(machine, "whole"))
    first = list(sweep(machine, "auto, first", *auto))
    yield from (*whole, *first, *sweep(machine, "auto, again", *auto))
    yield ratio("auto, first: share of whole's time", first[0], whole[0], at_most=0.6)
