"""A freshly booted guest for each test. scripts/guest builds its disk, and runs these."""

import base64
import json
import os
import shlex
import socket
import subprocess
import time
from pathlib import Path

import pytest

PATIENCE_SECS = 240  # emulated, and perhaps on a loaded machine


class Guest:
    def __init__(self, console):
        image = Path(os.environ["GPUHERD_GUEST"])
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(PATIENCE_SECS)
        self._lines = self._socket.makefile("rb")
        options = {
            "-m": "2G",
            "-smp": "2,sockets=2",
            "-display": "none",
            "-nic": "none",
            "-kernel": image / "vmlinuz",
            "-initrd": image / "initrd.img",
            "-append": "root=/dev/vda rw console=ttyS0 quiet mitigations=off",
            "-drive": f"file={image}/disk,format=raw,if=virtio,snapshot=on",
            "-chardev": f"socket,id=shell,fd={theirs.fileno()}",
        }
        words = [str(word) for option in options.items() for word in option]
        serial = ["-serial", f"file:{console}", "-serial", "chardev:shell"]
        with theirs:
            self.qemu = subprocess.Popen(
                ["qemu-system-x86_64", *words, *serial], pass_fds=[theirs.fileno()]
            )

    def wait_for_boot(self):
        while not (line := self._lines.readline()).endswith(b"ready\n"):
            assert line, "QEMU has ended"

    def attempt(self, script, user=None):
        """The status and output of a script: root's, or a user's in a login that then ends."""
        if user:
            script = f"ssh {user}@127.0.0.1 {shlex.quote(f'set -e; {script}')}"
        self._socket.sendall(base64.b64encode(script.encode()) + b"\n")
        status, _, output = self._lines.readline().partition(b" ")
        return int(status), base64.b64decode(output).decode()

    def run(self, script, user=None):
        status, output = self.attempt(script, user)
        assert status == 0, f"{script}\n{output}"
        return output

    def start(self, name, script, user):
        """In the background, and outside any login."""
        self.run(f"systemd-run --unit {name} --uid {user} sh -c {shlex.quote(f'exec {script}')}")

    def write(self, path, text):
        self.run(f"printf %s {shlex.quote(text)} >{path}")

    def json(self, script, user=None):
        return json.loads(self.run(f"{script} --json 2>/dev/null", user))

    def gpus(self, user=None):
        return self.json("gpuherd status", user)["gpus"]

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECS / 2
        while not (result := condition()):
            assert time.monotonic() < deadline, self.run("gpuherd status; journalctl -n 25")
            time.sleep(0.3)
        return result

    def wait_for_states(self, *states):
        self.until(lambda: tuple(gpu["state"] for gpu in self.gpus()) == states)

    def wait_for_slurm(self):
        self.until(lambda: self.attempt("sinfo -h -o %t") == (0, "idle\n"))

    def reboot(self):
        self._socket.sendall(base64.b64encode(b"systemctl reboot") + b"\n")
        self.wait_for_boot()

    def close(self):
        self.qemu.kill()
        self.qemu.wait()
        self._lines.close()
        self._socket.close()


@pytest.fixture
def bare_guest(tmp_path):
    guest = Guest(tmp_path / "console")
    try:
        guest.wait_for_boot()
        yield guest
    finally:
        guest.close()


@pytest.fixture
def guest(bare_guest):
    bare_guest.run("dpkg --install /opt/current.deb")
    return bare_guest
