"""Sample files with known values, and what a report's page says."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import Any

from harness.machine import Machine
from harness.process import Process

START = 1_760_000_000
MIB = 2**20
HEADER = (
    "timestamp,system_processes,system_utime,system_stime,system_cpu_usage,system_memory_free_mib,"
    "system_memory_used_mib,system_memory_buffers_mib,system_memory_cached_mib,"
    "system_memory_active_mib,system_memory_inactive_mib,system_disk_read_bytes,"
    "system_disk_write_bytes,system_disk_space_total_gb,system_disk_space_used_gb,"
    "system_disk_space_free_gb,system_net_recv_bytes,system_net_sent_bytes,system_gpu_usage,"
    "system_gpu_vram_mib,system_gpu_utilized,process_pid,process_children,process_utime,"
    "process_stime,process_cpu_usage,process_memory_mib,process_disk_read_bytes,"
    "process_disk_write_bytes,process_gpu_usage,process_gpu_vram_mib,process_gpu_utilized"
)


def json_sample(at: float, secs: float = 2, cores: float = 1.5, pss: float = 2048) -> Any:
    """The sample that ends `at` seconds after START."""
    disk = {"read_bytes_per_sec": 3 * MIB, "write_bytes_per_sec": MIB, "mounts": [{"used_pct": 1}]}
    gpu = {"utilization_pct": 75, "vram_total_bytes": 40 * 2**30, "vram_used_bytes": 5 * 2**30}
    return {
        "timestamp_secs": int(START + at),
        "timestamp_ms": round((START + at) * 1000),
        "actual_interval_ms": secs * 1000,
        "job_name": None,
        "tracked_pid": 77,
        "cpu": {
            "utilization_pct": 4,
            "per_core_pct": [100, 100, 100, 100, 0, None],
            "process_cores_used": cores,
            "process_utime_secs": cores * secs * 0.75,
            "process_stime_secs": cores * secs * 0.25,
            "process_pss_mib": pss,
            "process_disk_read_bytes": 4 * MIB * secs,
            "process_disk_write_bytes": MIB * secs,
            "process_gpu_usage": 0.75,
            "process_gpu_vram_mib": 5120,
            "process_gpu_utilized": 1,
        },
        "memory": {"total_mib": 16384, "used_mib": 6144},
        "network": [{"rx_bytes_per_sec": 1024, "tx_bytes_per_sec": 512}] * 2,
        "disk": [{"device": name} | disk for name in ("sda", "sdb", "dm-0")],
        "gpu": [gpu] * 2,
    }


def csv_sample(at: float, secs: float = 2, cores: float = 1.5, pss: float = 2048) -> dict[str, str]:
    """The same sample as `json_sample`."""
    values = {
        "timestamp": START + at,
        "system_utime": 3 * secs,
        "system_stime": secs,
        "system_cpu_usage": 4,
        "system_memory_used_mib": 6144,
        "system_disk_read_bytes": 6 * MIB * secs,
        "system_disk_write_bytes": 2 * MIB * secs,
        "system_net_recv_bytes": 2048 * secs,
        "system_net_sent_bytes": 1024 * secs,
        "system_gpu_usage": 1.5,
        "system_gpu_vram_mib": 10240,
        "process_pid": 77,
        "process_utime": cores * secs * 0.75,
        "process_stime": cores * secs * 0.25,
        "process_cpu_usage": cores,
        "process_memory_mib": pss,
        "process_disk_read_bytes": 4 * MIB * secs,
        "process_disk_write_bytes": MIB * secs,
        "process_gpu_usage": 0.75,
        "process_gpu_vram_mib": 5120,
        "process_gpu_utilized": 1,
    }
    return {name: f"{values.get(name, 0):.14g}" for name in HEADER.split(",")}


def json_text(samples: Iterable[Any]) -> str:
    return "".join(json.dumps(sample) + "\n" for sample in samples)


def csv_text(samples: list[dict[str, str]]) -> str:
    rows = [list(samples[0]), *(list(sample.values()) for sample in samples)]
    return "".join(",".join(row) + "\n" for row in rows)


@dataclass
class Chart:
    legend: dict[str, list[str]] = field(default_factory=dict)  # mean, peak and perhaps total
    means: dict[str, list[float | None]] = field(default_factory=dict)
    peaks: dict[str, list[float | None]] = field(default_factory=dict)
    paths: dict[tuple[str, str], str] = field(default_factory=dict)  # by label and shape
    labels: list[str] = field(default_factory=list)  # on the axes
    units: list[str] = field(default_factory=list)  # one for each plot


class Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.html = html
        self.tags: list[str] = []
        self.texts: dict[str, list[str]] = {}  # by tag
        self.charts: dict[str, Chart] = {}
        self._chart = Chart()
        self._label = ""
        self.feed(html)
        self.summary = dict(zip(self.texts.get("dt", []), self.texts.get("dd", []), strict=True))
        self.legends = {title: chart.legend for title, chart in self.charts.items()}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.append(tag)
        values = {name: value or "" for name, value in attrs}
        if tag == "g":
            self._label = values["data-label"]
            for kept, name in ((self._chart.means, "data-mean"), (self._chart.peaks, "data-peak")):
                kept[self._label] = [float(x) if x else None for x in values[name].split(",")]
        elif tag == "path":
            self._chart.paths[self._label, values["class"]] = values["d"]
        elif "data-unit" in values:
            self._chart.units.append(values["data-unit"])

    def handle_data(self, data: str) -> None:
        if not data.strip():
            return
        tag = self.tags[-1]
        self.texts.setdefault(tag, []).append(data)
        if tag == "h2":
            self._chart = self.charts[data] = Chart()
        elif tag == "span":
            self._chart.labels.append(data)
        elif tag == "th":
            self._label = data
        elif tag == "td":
            self._chart.legend.setdefault(self._label, []).append(data)


def run_report(machine: Machine, content: str | bytes) -> Process:
    """Report on a file named `samples`, to stdout."""
    data = content.encode() if isinstance(content, str) else content
    (machine.work / "samples").write_bytes(data)
    return machine.run("report", "samples", "-o", "-")


def page_of(machine: Machine, content: str | bytes) -> Page:
    result = run_report(machine, content)
    assert result.returncode == 0, result
    return Page(result.stdout)
