"""What the benchmarks are written with."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness import BUILD, Machine

PROGRAMS = BUILD / "bench"  # one for each C file in bench/
NS_PER_MS = 1e6
WARM_UP_ROUNDS = 20


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str
    at_most: float | None = None  # the target
    remark: str = ""
    at_least: float | None = None

    @property
    def is_met(self) -> bool:
        is_low_enough = self.at_most is None or self.value <= self.at_most
        return is_low_enough and (self.at_least is None or self.value >= self.at_least)

    def __str__(self) -> str:
        notes = [self.remark] if self.remark else []
        target = self.at_least if self.at_most is None else self.at_most
        if target is not None:
            notes.append(f"target {target:g} {self.unit}: {'met' if self.is_met else 'MISSED'}")
        return f"{self.label:<44}{self.value:8.2f} {self.unit:<4}{'; '.join(notes)}".rstrip()


def median_ms(label: str, samples_ms: Sequence[float], at_most: float | None = None) -> Figure:
    deciles = statistics.quantiles(samples_ms, n=10)
    remark = f"median of {len(samples_ms)}, p10 {deciles[0]:.2f}, p90 {deciles[-1]:.2f}"
    return Figure(label, statistics.median(samples_ms), "ms", at_most, remark)


def ratio(label: str, ours: Figure, theirs: Figure, at_most: float | None = None) -> Figure:
    return Figure(label, ours.value / theirs.value, "x", at_most)


def race(machine: Machine, rounds: int, *commands: Sequence[object]) -> list[list[float]]:
    """Run the commands by turns, and return each one's times in milliseconds."""
    words = [word for command in commands for word in (":::", *command)][1:]
    result = machine.execute(PROGRAMS / "race", WARM_UP_ROUNDS + rounds, *words, timeout=600)
    if result.returncode != 0:
        raise RuntimeError(result.stderr[-1000:])
    rows = [line.split() for line in result.stdout.splitlines()[WARM_UP_ROUNDS:]]
    return [[int(ns) / NS_PER_MS for ns in column] for column in zip(*rows, strict=True)]
