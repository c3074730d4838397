"""Jobs under `gpuherd track`, and what it writes. Options are those of Machine.start."""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.checks import PATIENCE_SECS, wait_until
from harness.machine import Machine
from harness.process import Process

Sample = dict[str, Any]

# Put before a command, this prints the PID and waits for a line of input.
AT_GATE = ("sh", "-c", 'echo "pid=$$ "; read _; exec "$@"', "sh")


def announced_pid(process: Process) -> int:
    """The PID that a job prints as `pid=N `."""
    return int(wait_until(lambda: re.search(r"pid=(\d+) ", process.stdout), "the job's PID")[1])


def send_line(process: Process) -> None:
    assert process.popen.stdin
    process.popen.stdin.write(b"\n")
    process.popen.stdin.flush()


def end_input(process: Process) -> None:
    assert process.popen.stdin
    process.popen.stdin.close()


def parse_samples(text: str) -> list[Sample]:
    """The lines that are complete so far."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


class Tracker:
    """`gpuherd track` with a short interval, files for its output, and a pipe for its input."""

    def __init__(
        self, machine: Machine, *arguments: object, interval: str = "20ms", **options: Any
    ) -> None:
        folder = Path(tempfile.mkdtemp(dir=machine.work))
        folder.chmod(0o777)
        self.output = folder / "samples"
        self._summary = folder / "summary"
        flags = ("-i", interval, "-o", self.output, "--summary", self._summary)
        self.process = machine.spawn("track", *flags, *arguments, stdin=subprocess.PIPE, **options)

    def _text(self) -> str:
        return self.output.read_text() if self.output.exists() else ""

    def samples(self) -> list[Sample]:
        return parse_samples(self._text())

    def values(self, key: str) -> list[Any]:
        """One of the keys under `cpu`, from each sample."""
        return [sample["cpu"][key] for sample in self.samples()]

    def cpu_secs(self) -> float:
        """The tree's time, summed over the samples."""
        return float(sum(self.values("process_utime_secs") + self.values("process_stime_secs")))

    def next_sample(self, condition: Callable[[Any], object] = lambda cpu: True) -> Sample:
        """The first sample begun after this call whose `cpu` object meets the condition."""
        start = self._text().count("\n") + 1

        def first_match() -> Sample | None:
            assert self.process.returncode is None, self.process
            later = map(json.loads, self._text().split("\n")[start:-1])
            return next((sample for sample in later if condition(sample["cpu"])), None)

        return wait_until(first_match, "a sample")

    def finish(self, status: int = 0, timeout: float = PATIENCE_SECS) -> Any:
        """End the job's input, wait for the tracker, and return the summary."""
        end_input(self.process)
        assert self.process.wait(timeout) == status, self.process
        return json.loads(self._summary.read_text())
