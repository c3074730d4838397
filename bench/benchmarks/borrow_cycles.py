"""What 1,000 yields miss, and what they leave behind."""

import os
import re
import select
import time
from collections.abc import Iterator
from pathlib import Path

from bench.borrowing import Node, scratch_node
from bench.measure import Figure
from harness import Machine
from harness.borrower import descendants

CYCLES = 1000
WARM_UP_CYCLES = 500  # by then the allocator has all the pages that it will reuse
SETTLE_SECS = 0.5
HEAP_SLACK_KIB = 16  # the smallest allocation, lost once a cycle, would be 31 KiB


def belongings(node: Node, pid: int) -> dict[str, int]:
    """Counted while the service runs."""
    select.select([node.fifo], [], [], 10)
    time.sleep(SETTLE_SECS)
    memory = re.search(r"Anonymous: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
    assert memory
    return {
        "processes": len(descendants(pid)),
        "threads": len(os.listdir(f"/proc/{pid}/task")),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "files in the ledger": len(os.listdir(node.machine.ledger)),
        "memory": int(memory[1]),
    }


def measure(machine: Machine) -> Iterator[Figure]:
    machine.sim.add_gpus(8)
    with scratch_node(machine) as node:
        # No rescan makes up for a lost event.
        flags = ("--cooldown", "1ms", "--poll-interval", "60m", "--events", "events.jsonl")
        borrower = node.borrow(*flags)
        node.run_jobs(WARM_UP_CYCLES, pause_ms=2)
        before = belongings(node, borrower.pid)
        noticed, _ = node.run_jobs(CYCLES, pause_ms=2)
        after = belongings(node, borrower.pid)
    yield Figure("jobs missed", CYCLES - len(noticed), "", at_most=0, remark=f"of {CYCLES}")
    for name, count in before.items():
        unit, slack = ("KiB", HEAP_SLACK_KIB) if name == "memory" else ("", 0)
        yield Figure(f"growth in {name}", after[name] - count, unit, slack, f"from {count}")
