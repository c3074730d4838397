"""How the CPU time of a sample grows with the tree, up to 5,000 processes."""

from collections.abc import Iterator

from bench.measure import Figure
from bench.tracking import ms_per_sample, start_job
from harness import Machine
from harness.tracking import parse_samples

SIZES = (500, 1500, 5000)
INTERVAL_SECS = 0.5


def grow(machine: Machine, scene: str, wake_ms: int) -> Iterator[Figure]:
    trees = [start_job(machine, "crowd", size, wake_ms) for size in SIZES]
    trackers = [machine.spawn("track", "-i", INTERVAL_SECS, "-p", tree.pid) for tree in trees]
    costs = ms_per_sample(trackers, INTERVAL_SECS)
    for size, ms, tracker in zip(SIZES, costs, trackers, strict=True):
        assert parse_samples(tracker.stdout)[-1]["cpu"]["process_child_count"] == size - 1
        yield Figure(
            f"{scene}: {size} processes", ms, "ms", remark=f"{1000 * ms / size:.1f} µs each"
        )
    for process in (*trackers, *trees):
        process.close()
    ratio = (costs[-1] / SIZES[-1]) / (costs[0] / SIZES[0])
    yield Figure(f"{scene}: each of {SIZES[-1]} to each of {SIZES[0]}", ratio, "x", at_most=1.5)


def measure(machine: Machine) -> Iterator[Figure]:
    machine.use_driver(None)
    yield from grow(machine, "asleep", wake_ms=0)
    yield from grow(machine, "waking", wake_ms=450)
