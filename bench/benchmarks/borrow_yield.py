"""From a job's cgroup to SIGTERM, and to the end of a tree that ignores it, against a 1 s loop."""

from collections.abc import Iterator

from bench.borrowing import scratch_node, stop
from bench.measure import Figure, median_ms, ratio
from harness import Machine

GRACE_MS = 250
TREE = 20


def slowest(label: str, samples_ms: list[float], at_most: float | None = None) -> Figure:
    return Figure(label, max(samples_ms), "ms", at_most, f"slowest of {len(samples_ms)}")


def measure(machine: Machine) -> Iterator[Figure]:
    machine.sim.add_gpus(8)
    with scratch_node(machine) as node:
        borrower = node.borrow("--cooldown", "1ms")
        term_ms, _ = node.run_jobs(200, pause_ms=50)
        stop(borrower)
    yield median_ms("gpuherd borrow: SIGTERM", term_ms, at_most=2)

    with scratch_node(machine) as node:
        borrower = node.borrow("--cooldown", "1ms", stubborn=TREE)
        term_ms, gone_ms = node.run_jobs(30, pause_ms=50)
        stop(borrower)
    ours = median_ms(f"gpuherd borrow, {TREE} stubborn: SIGTERM", term_ms)
    yield ours
    yield median_ms(f"gpuherd borrow, {TREE} stubborn: gone", gone_ms)
    yield slowest(f"gpuherd borrow, {TREE} stubborn: gone", gone_ms, at_most=GRACE_MS + 100)

    with scratch_node(machine) as node:
        loop = node.poll(stubborn=TREE)
        term_ms, gone_ms = node.run_jobs(15, pause_ms=1000)
        loop.close()
    theirs = median_ms(f"1 s loop, {TREE} stubborn: SIGTERM", term_ms)
    yield theirs
    yield median_ms(f"1 s loop, {TREE} stubborn: gone", gone_ms)
    yield slowest(f"1 s loop, {TREE} stubborn: gone", gone_ms)
    yield ratio("the loop's time to SIGTERM to gpuherd's", theirs, ours)
