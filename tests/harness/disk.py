"""A tiny file system that a test can fill up, or make read-only. It needs root."""

import errno
import tempfile
from pathlib import Path

from harness.checks import require, require_root
from harness.machine import Machine

_MOUNT = 'mount -t tmpfs -o size=256k tmpfs "$0" && echo mounted && exec sleep infinity'


class Disk:
    """It is mounted in a namespace that ends with the machine. Root reaches it at `path`."""

    def __init__(self, machine: Machine) -> None:
        require_root()
        require(machine.execute("unshare", "--mount", "true").returncode == 0, "needs namespaces")
        self._machine = machine
        self._point = tempfile.mkdtemp(dir=machine.root)
        self._keeper = machine.start("unshare", "--mount", "sh", "-c", _MOUNT, self._point)
        self._keeper.wait_for_output("mounted")
        self.path = Path(f"/proc/{self._keeper.pid}/root{self._point}")

    def hold_ledger(self) -> "Disk":
        self._machine.ledger = self.path / "ledger"
        self._machine.ledger.mkdir()
        self._machine.env["GPUHERD_STATE_DIR"] = str(self._machine.ledger)
        return self

    def fill(self) -> None:
        try:
            (self.path / "ballast").write_bytes(bytes(1 << 20))
        except OSError as error:
            assert error.errno == errno.ENOSPC

    def make_room(self) -> None:
        (self.path / "ballast").unlink()

    def make_read_only(self) -> None:
        inside = ("nsenter", "--mount", "--target", self._keeper.pid)
        result = self._machine.execute(*inside, "mount", "-o", "remount,ro", self._point)
        assert result.returncode == 0, result
