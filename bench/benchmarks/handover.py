"""From a holder's last act to a waiter's first on 8 GPUs, against flock(1) on a file."""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence

from bench.measure import NS_PER_MS, PROGRAMS, Figure, median_ms, ratio
from harness import Machine, Process, wait_until
from harness.jobs import hold, queue

ROUNDS = 60
CROWD = 40
FALL_ASLEEP_SECS = 0.05
FLOCK = ("flock", "--no-fork", "lock")


def start_job(machine: Machine, launcher: Sequence[object]) -> Process:
    return machine.start(
        *launcher, PROGRAMS / "stamp", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )


def read_stamp_ns(job: Process) -> int:
    """Blocks on a pipe, so that this process takes no CPU time from what it measures."""
    assert job.popen.stdout
    return int(os.read(job.popen.stdout.fileno(), 64))


def hand_over_ms(holder: Process, waiter: Process) -> float:
    time.sleep(FALL_ASLEEP_SECS)
    assert holder.popen.stdin
    holder.popen.stdin.close()
    started_ns = read_stamp_ns(waiter)
    return (started_ns - read_stamp_ns(holder)) / NS_PER_MS


def one_round_ms(machine: Machine, launcher: Sequence[object]) -> float:
    holder = start_job(machine, launcher)
    read_stamp_ns(holder)
    waiter = start_job(machine, launcher)
    elapsed_ms = hand_over_ms(holder, waiter)
    holder.close()
    waiter.close()
    return elapsed_ms


def measure(machine: Machine) -> Iterator[Figure]:
    machine.sim.add_gpus(8)
    for _ in range(7):
        hold(machine, "gpu-load")
    run = (machine.gpuherd, "run", "--wait")

    rounds = [(one_round_ms(machine, FLOCK), one_round_ms(machine, run)) for _ in range(ROUNDS)]
    floor_ms, run_ms = zip(*rounds, strict=True)
    floor = median_ms("flock", floor_ms)
    alone = median_ms("gpuherd run --wait", run_ms, at_most=10)
    crowded = median_ms(f"gpuherd run --wait, {CROWD} in line", crowded_ms(machine, run), 10)
    yield from (floor, alone, crowded, ratio("ratio", alone, floor))
    yield ratio(f"ratio, {CROWD} in line", crowded, floor)


def crowded_ms(machine: Machine, launcher: Sequence[object]) -> list[float]:
    """A sweep: as each job ends another joins, so the line keeps its length."""
    line = [start_job(machine, launcher)]
    read_stamp_ns(line[0])
    samples_ms: list[float] = []
    while len(samples_ms) < ROUNDS:
        line.append(start_job(machine, launcher))
        wait_until(lambda: line[-1].pid in queue(machine), "a place in the queue")
        if len(line) > CROWD:
            samples_ms.append(hand_over_ms(line[0], line[1]))
            line.pop(0).close()
    return samples_ms
