"""Pages as a browser has them."""

import os

from harness.checks import require_tool
from harness.machine import Machine


def browse(machine: Machine, url: str) -> str:
    """The page as Chromium has it once its scripts have run."""
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
    flags += ["--host-resolver-rules=MAP *.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={machine.root}/chromium"]
    flags += ["--virtual-time-budget=2000", "--dump-dom"]
    result = machine.execute(require_tool("chromium"), *flags, url, timeout=90)
    assert result.returncode == 0, result
    return result.stdout
