"""What the black-box tests are written with."""

from harness.build import BUILD, ROOT, TOOLS
from harness.checks import require, require_conda, require_root, require_tool, wait_until
from harness.machine import ALICE, BOB, Machine
from harness.process import Process, Terminal, is_alive
from harness.simulator import NvmlError, Simulator

__all__ = [
    "ALICE",
    "BOB",
    "BUILD",
    "ROOT",
    "TOOLS",
    "Machine",
    "NvmlError",
    "Process",
    "Simulator",
    "Terminal",
    "is_alive",
    "require",
    "require_conda",
    "require_root",
    "require_tool",
    "wait_until",
]
