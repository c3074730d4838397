"""What the benchmarks of `borrow` share."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.measure import NS_PER_MS, PROGRAMS
from harness import ROOT, Machine, Process
from harness.cgroups import scratch_cgroup


class Node:
    """A folder of job cgroups, and the files by which tenant.c and owner.c talk."""

    def __init__(self, machine: Machine, jobs: Path) -> None:
        self.machine = machine
        self.jobs = jobs
        folder = Path(tempfile.mkdtemp(dir=machine.work))
        self._files = (folder / "fifo", folder / "lock")
        os.mkfifo(folder / "fifo")
        (folder / "lock").touch()
        self.fifo = os.open(folder / "fifo", os.O_RDWR)  # so that stamps outlast an owner

    def borrow(self, *flags: object, stubborn: int = 0) -> Process:
        return self.machine.spawn(
            "borrow", "--slurm-cgroup", self.jobs, *flags, *self._tenant(stubborn)
        )

    def poll(self, stubborn: int = 0) -> Process:
        return self.machine.start(ROOT / "bench/poll_loop.sh", self.jobs, *self._tenant(stubborn))

    def run_jobs(self, rounds: int, pause_ms: int) -> tuple[list[float], list[float]]:
        """For each job that was noticed, the milliseconds to SIGTERM and to the tenant's end."""
        owner = self.machine.execute(
            PROGRAMS / "owner", *self._files, self.jobs / "job_1", rounds, pause_ms, timeout=600
        )
        if owner.stderr:
            raise RuntimeError(owner.stderr)
        times_ms = [int(ns) / NS_PER_MS for ns in owner.stdout.split()]
        return times_ms[0::2], times_ms[1::2]

    def _tenant(self, stubborn: int) -> tuple[object, ...]:
        return (PROGRAMS / "tenant", *self._files, stubborn)


@contextlib.contextmanager
def scratch_node(machine: Machine) -> Iterator[Node]:
    """Its jobs are real cgroups for root, and plain folders for anyone else."""
    with contextlib.ExitStack() as stack:
        if os.geteuid() == 0:
            jobs = stack.enter_context(scratch_cgroup()).path
        else:
            jobs = Path(tempfile.mkdtemp(dir=machine.work))
        node = Node(machine, jobs)
        stack.callback(os.close, node.fifo)
        yield node


def stop(borrower: Process) -> None:
    borrower.popen.terminate()
    borrower.wait()
