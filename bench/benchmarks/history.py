"""`gpuherd history` and `run --memory auto` with 100,000 runs in the history."""

import time
from collections.abc import Iterator

from bench.measure import Figure, median_ms, ratio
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


def time_ms(machine: Machine, *command: object) -> float:
    started = time.monotonic()
    process = machine.start(*command)
    if process.popen.wait() != 0:
        raise RuntimeError(process.stderr)
    return (time.monotonic() - started) * 1000


def warm_json_ms(machine: Machine) -> float:
    return min(time_ms(machine, "gpuherd", "history", "--json") for _ in range(3))


def time_queries(machine: Machine, scene: str) -> Iterator[Figure]:
    find = ("find", store(machine) / "runs")
    listing_ms = [time_ms(machine, *find, "-name", "absent") for _ in range(ROUNDS)]
    figures = [median_ms(f"{scene}: find, listing every name", listing_ms)]
    for query in QUERIES:
        samples_ms = [time_ms(machine, "gpuherd", *query) for _ in range(ROUNDS)]
        figures.append(median_ms(f"{scene}: {' '.join(query[:4])}", samples_ms, at_most=250))
    yield from figures
    slowest = max(figures[1:], key=lambda figure: figure.value)
    yield ratio(f"{scene}: the slowest to find", slowest, figures[0])

    cat_ms = time_ms(machine, *find, "-type", "f", "-exec", "cat", "{}", "+")
    json_ms = time_ms(machine, "gpuherd", "history", "--json")
    floor = Figure(f"{scene}: cat of every entry", cat_ms / 1000, "s")
    ours = Figure(f"{scene}: history --json", json_ms / 1000, "s")
    yield from (floor, ours, ratio(f"{scene}: --json to cat", ours, floor))


def measure(machine: Machine) -> Iterator[Figure]:
    machine.sim.add_gpus(8)
    machine.run("run", "--job-name", "fit", "gpu-load", "--seconds", 1)
    [entry] = runs(machine)
    midnight = time.time() // DAY_SECS * DAY_SECS

    tenth = entry | {"exit_code": 0}
    for number in range(1, RUNS // 10 + 1):
        plant(store(machine), tenth, midnight - number * DAY_SECS / RUNS, indexed=False)
    tenth_ms = warm_json_ms(machine)
    yield Figure(f"{RUNS // 10} runs: history --json, cached", tenth_ms / 1000, "s")

    for scene, days in (("a year", 365), ("one day", 1)):
        # Moved, not deleted: ext4 is slow to make files just after it has freed many.
        store(machine).rename(machine.root / f"before {scene}")
        for number in range(1, RUNS + 1):
            run = entry | {"exit_code": int(number % 100 == 0)}
            ended_secs = midnight - number * days * DAY_SECS / (RUNS + 1)
            plant(store(machine), run, ended_secs, indexed=number <= 20)
        yield from time_queries(machine, scene)
        growth = warm_json_ms(machine) / tenth_ms
        yield Figure(f"{scene}: --json to a tenth of the runs", growth, "x", at_most=12)
