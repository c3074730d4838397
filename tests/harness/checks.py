"""Waiting for a condition, and skipping a test for want of something."""

import os
import shutil
import time
from collections.abc import Callable
from typing import TypeVar

import pytest

from harness.build import TOOLS

T = TypeVar("T")

# Only a failing test waits this long, so it can allow for a very loaded machine.
PATIENCE_SECS = 30.0


def wait_until(
    condition: Callable[[], T | None], what: str = "a condition", timeout: float = PATIENCE_SECS
) -> T:
    """Return the condition's first true value."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def require(present: object, reason: str) -> None:
    """Skip the test unless `present` is true. CI has everything, so there it fails."""
    __tracebackhide__ = True
    if not present:
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)


def require_root() -> None:
    require(os.geteuid() == 0, "needs root")


def require_conda(package: str) -> None:
    installed = any(TOOLS.glob(f"conda-meta/{package}-[0-9]*.json"))
    require(installed, f"needs conda-forge's {package}: run scripts/deps test")


def require_tool(name: str) -> str:
    """The path of a program from conda-forge or the system."""
    path = shutil.which(name, path=f"{TOOLS}/bin:{os.environ['PATH']}:/usr/sbin:/sbin")
    require(path, f"needs {name}: run scripts/deps test")
    return str(path)
