"""psutil_track.py PID: the peer of `gpuherd track -p PID`, with the same readings each second."""

import itertools
import json
import sys
import time

import psutil  # type: ignore[import-untyped, import-not-found, unused-ignore]


def read_host() -> list[object]:
    return [
        psutil.cpu_times(percpu=True),
        psutil.virtual_memory(),
        psutil.swap_memory(),
        psutil.net_io_counters(pernic=True),
        psutil.disk_io_counters(perdisk=True),
        [psutil.disk_usage(disk.mountpoint) for disk in psutil.disk_partitions()],
    ]


def read_tree(root: psutil.Process) -> list[float]:
    rows = []
    for process in [root, *root.children(recursive=True)]:
        with process.oneshot():
            cpu, memory, io = process.cpu_times(), process.memory_full_info(), process.io_counters()
        rows.append((*cpu[:4], memory.pss, memory.rss, io.read_bytes, io.write_bytes))
    return [len(rows), *map(sum, zip(*rows, strict=True))]


def main() -> None:
    root = psutil.Process(int(sys.argv[1]))
    for due in itertools.count(time.monotonic()):
        time.sleep(max(0, due - time.monotonic()))
        print(json.dumps([read_host(), read_tree(root)]), flush=True)


if __name__ == "__main__":
    main()
