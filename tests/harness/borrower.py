"""`gpuherd borrow` with a service that can be observed, and a folder that stands for Slurm's."""

import fcntl
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from harness.checks import wait_until
from harness.machine import Machine

T = TypeVar("T")

SLEEP = "exec sleep infinity"
IGNORE_TERM = "trap '' TERM"


def tenant(setup: str = ":", then: str = SLEEP, name: str = "service") -> str:
    """A shell script for a service or a sidecar. It notes its PID once `setup` is done.

    Its descendants inherit a lock. A scan of /proc can miss one that keeps forking; that cannot.
    """
    return "\n".join(
        ('exec 9<"$TENANCY/lock"; flock -s 9', setup, f'echo $$ >>"$TENANCY/{name}.pids"', then)
    )


PLAIN_SERVICE = tenant()


def on_gpu(script: str = PLAIN_SERVICE, memory: str = "30G") -> tuple[str, ...]:
    """The command for a script that holds memory on every borrowed GPU."""
    return ("gpu-load", "--memory", memory, "sh", "-c", script)


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[1])


def descendants(pid: int) -> list[int]:
    """All below a process whose tree is at rest, zombies included."""
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(word) for file in files for word in file.read_text().split()]
    return children + [below for child in children for below in descendants(child)]


class JobFolder:
    """Where a machine's job cgroups appear. A plain folder gives the same events."""

    def __init__(self, machine: Machine) -> None:
        self.path = machine.root / "slurmstepd.scope"
        self.path.mkdir(exist_ok=True)
        self.path.chmod(0o755)

    def begin(self, job: int = 42) -> None:
        (self.path / f"job_{job}").mkdir()

    def end(self, job: int = 42) -> None:
        (self.path / f"job_{job}").rmdir()


class Borrower:
    """`service` is a script from `tenant`, or a command. Options are those of Machine.start.

    Unless the flags say otherwise the cooldown is short, and no rescan makes up for a lost event.
    """

    def __init__(
        self,
        machine: Machine,
        *flags: object,
        service: str | tuple[object, ...] = PLAIN_SERVICE,
        start: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        self.jobs = JobFolder(machine)
        self.folder = Path(tempfile.mkdtemp(prefix="tenancy-", dir=machine.work))
        self.folder.chmod(0o777)
        (self.folder / "lock").touch()
        (self.folder / "lock").chmod(0o644)
        defaults = (
            *("--slurm-cgroup", self.jobs.path, "--events", self.folder / "events.jsonl"),
            *("--cooldown", "20ms", "--poll-interval", "60m"),
        )
        command = ("sh", "-c", service) if isinstance(service, str) else service
        env = {"TENANCY": self.folder} | options.pop("env", {})
        self.process = (start or machine.spawn)(
            "borrow", *defaults, *flags, "--", *command, env=env, **options
        )
        self.pid: int = self.process.pid

    def __repr__(self) -> str:
        return f"<borrower with {self.history()}: {self.process!r}>"

    def lines(self, name: str) -> list[str]:
        """The complete lines of a file in $TENANCY."""
        path = self.folder / name
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def events(self, kind: str | None = None) -> list[Any]:
        events = map(json.loads, self.lines("events.jsonl"))
        return [event for event in events if kind in (None, event["event"])]

    def history(self) -> list[str]:
        return [event["event"] for event in self.events()]

    def starts(self, name: str = "service") -> list[int]:
        """The PID of each start of a tenant."""
        return [int(pid) for pid in self.lines(f"{name}.pids")]

    def has_left(self) -> bool:
        """Whether every tenant and every descendant of one is gone."""
        with (self.folder / "lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    def wait_until(self, condition: Callable[[], T | None], what: str) -> T:
        __tracebackhide__ = True
        try:
            return wait_until(condition, what)
        except AssertionError as error:
            raise AssertionError(f"{error} of {self!r}") from None

    def wait_for(self, kind: str, count: int = 1) -> Any:
        """Wait for the `count`th event of a kind, and return it."""
        __tracebackhide__ = True
        return self.wait_until(lambda: self.events(kind)[count - 1 :], f"{kind} {count}")[0]

    def wait_for_start(self, count: int = 1, name: str = "service") -> int:
        """Wait for the `count`th start of a tenant, and return its PID."""
        __tracebackhide__ = True
        return self.wait_until(lambda: self.starts(name)[count - 1 :], f"{name} {count}")[0]

    def evict(self, job: int = 42) -> Any:
        """Begin a job, and return the event for the release."""
        count = len(self.events("released"))
        self.jobs.begin(job)
        return self.wait_for("released", count + 1)


def serving(machine: Machine, *flags: object, **options: Any) -> Borrower:
    """Start a Borrower, and wait for its service."""
    borrower = Borrower(machine, *flags, **options)
    borrower.wait_for_start()
    return borrower


def standing_by(machine: Machine, *flags: object, **options: Any) -> Borrower:
    """Start a Borrower that must not start its service yet."""
    borrower = Borrower(machine, *flags, **options)
    borrower.process.wait_for_output("standing by")
    assert borrower.events("starting") == [], borrower
    return borrower
