"""How long a Slurm Prolog waits for a borrower: alone, and as a replica with 20 open streams."""

import time
from collections.abc import Iterator

from bench.measure import PROGRAMS, Figure, median_ms, ratio
from harness import Machine, wait_until
from harness.gateway import serve
from harness.ports import free_port

ROUNDS, STREAMS = 15, 20
SERVER = ("gpu-load", PROGRAMS / "upstream")


def reclaim_ms(machine: Machine) -> float:
    began = time.monotonic()
    assert machine.run("reclaim", "--hold", "1ms").returncode == 0
    return (time.monotonic() - began) * 1000


def measure(machine: Machine) -> Iterator[Figure]:
    machine.sim.add_gpus(8)
    machine.env["GPUHERD_BORROW_YIELD_TO"] = "claims"
    alone, behind = [], []
    command = " ".join(map(str, SERVER))
    for _ in range(ROUNDS):
        borrower = machine.spawn("borrow", *SERVER, free_port())
        wait_until(lambda: machine.status()["gpus"][0]["processes"])
        alone.append(reclaim_ms(machine))
        borrower.close()

        gateway = serve(machine, f"[chat]\ncommand = {command} {{port}}\nborrow = true\n")
        replies = [gateway.stream() for _ in range(STREAMS)]
        assert all(next(reply.events()) for reply in replies)
        behind.append(reclaim_ms(machine))
        gateway.process.close()
    plain, replica = median_ms("reclaim of a borrower", alone), median_ms("of a replica", behind)
    yield from (plain, replica, ratio("ratio", replica, plain))
