"""psutil_workers.py: the agent's peer. Each second it finds the model servers and reads them."""

import itertools
import json
import time

import psutil  # type: ignore[import-untyped, import-not-found, unused-ignore]


def read_worker(server: psutil.Process) -> list[float]:
    with server.oneshot():
        cpu, memory, io = server.cpu_times(), server.memory_info(), server.io_counters()
    return [server.pid, cpu.user + cpu.system, memory.rss, io.read_bytes, io.write_bytes]


def main() -> None:
    for due in itertools.count(time.monotonic()):
        time.sleep(max(0, due - time.monotonic()))
        everyone = psutil.process_iter(["cmdline"])
        servers = [one for one in everyone if "vllm" in " ".join(one.info["cmdline"] or []).lower()]
        print(json.dumps([read_worker(server) for server in servers]), flush=True)


if __name__ == "__main__":
    main()
