"""`gpuherd run true` on 8 GPUs, against a bare C program that reads each GPU and execs."""

from collections.abc import Iterator

from bench.measure import PROGRAMS, Figure, median_ms, race, ratio
from harness import Machine
from harness.jobs import hold

ROUNDS = 1000


def compare(machine: Machine, scene: str, at_most: float | None) -> Iterator[Figure]:
    floor_ms, run_ms = race(
        machine, ROUNDS, (PROGRAMS / "floor_run", "true"), (machine.gpuherd, "run", "true")
    )
    floor = median_ms(f"{scene}: bare C program", floor_ms)
    run = median_ms(f"{scene}: gpuherd run", run_ms)
    yield from (floor, run, ratio(f"{scene}: ratio", run, floor, at_most))


def measure(machine: Machine) -> Iterator[Figure]:
    machine.sim.add_gpus(8)
    yield from compare(machine, "all idle", at_most=1.5)

    # The floor knows nothing of claims, so this one has no target.
    for _ in range(7):
        hold(machine, "gpu-load")
    yield from compare(machine, "7 jobs running", at_most=None)
