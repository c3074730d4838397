"""`gpuherd history` and `run --memory auto` with 100,000 runs in the history."""

import time
from collections.abc import Iterator

from bench.measure import Figure, median_ms
from harness import Machine
from harness.history import plant, runs, store

RUNS = 100_000
ROUNDS = 9
DAY_SECS = 86400
QUERIES = (
    ("history",),
    ("history", "--failed"),
    ("history", "--job-name", "absent"),
    ("run", "--dry-run", "--memory", "auto", "--job-name", "fit"),
)


def time_ms(machine: Machine, *arguments: object) -> float:
    started = time.monotonic()
    process = machine.spawn(*arguments)
    if process.popen.wait() != 0:
        raise RuntimeError(process.stderr)
    return (time.monotonic() - started) * 1000


def measure(machine: Machine) -> Iterator[Figure]:
    machine.sim.add_gpus(8)
    machine.run("run", "--job-name", "fit", "gpu-load", "--seconds", 1)
    [entry] = runs(machine)
    midnight = time.time() // DAY_SECS * DAY_SECS

    for scene, days in (("a year", 365), ("one day", 1)):
        # Moved, not deleted: ext4 is slow to make files just after it has freed many.
        store(machine).rename(machine.root / f"before {scene}")
        for number in range(1, RUNS + 1):
            run = entry | {"exit_code": int(number % 100 == 0)}
            ended_secs = midnight - number * days * DAY_SECS / (RUNS + 1)
            plant(store(machine), run, ended_secs, indexed=number <= 20)
        for query in QUERIES:
            samples_ms = [time_ms(machine, *query) for _ in range(ROUNDS)]
            yield median_ms(f"{scene}: {' '.join(query[:4])}", samples_ms, at_most=250)
        yield Figure(f"{scene}: history --json", time_ms(machine, "history", "--json") / 1000, "s")
