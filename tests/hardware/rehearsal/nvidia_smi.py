"""The nvidia-smi queries that the hardware checks make, answered through NVIDIA's bindings."""

import argparse
import contextlib
from collections.abc import Callable
from typing import Any

import pynvml as nvml


def memory(gpu: Any) -> Any:
    return nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2)


GPU_FIELDS: dict[str, Callable[[Any], object]] = {
    "index": nvml.nvmlDeviceGetIndex,
    "uuid": nvml.nvmlDeviceGetUUID,
    "name": nvml.nvmlDeviceGetName,
    "driver_version": lambda _: nvml.nvmlSystemGetDriverVersion(),
    "memory.total": lambda gpu: memory(gpu).total >> 20,
    "memory.used": lambda gpu: memory(gpu).used >> 20,
    "memory.free": lambda gpu: memory(gpu).free >> 20,
    "utilization.gpu": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
    "temperature.gpu": lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
    "power.draw": lambda gpu: f"{nvml.nvmlDeviceGetPowerUsage(gpu) / 1000:.2f}",
    "clocks.gr": lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_GRAPHICS),
    "mig.mode.current": lambda gpu: ["Disabled", "Enabled"][nvml.nvmlDeviceGetMigMode(gpu)[0]],
    "compute_mode": lambda gpu: ["Default", "", "Prohibited", "Exclusive_Process"][
        nvml.nvmlDeviceGetComputeMode(gpu)
    ],
}
PROCESS_FIELDS: dict[str, Callable[[Any], object]] = {
    "pid": lambda process: process.pid,
    "used_memory": lambda process: process.usedGpuMemory >> 20,
}


def read(field: Callable[[Any], object], subject: Any) -> str:
    try:
        return str(field(subject))
    except nvml.NVMLError:
        return "[N/A]"


def list_devices() -> None:
    for index in range(nvml.nvmlDeviceGetCount()):
        gpu = nvml.nvmlDeviceGetHandleByIndex(index)
        print(f"GPU {index}: {nvml.nvmlDeviceGetName(gpu)} (UUID: {nvml.nvmlDeviceGetUUID(gpu)})")
        for place in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
            with contextlib.suppress(nvml.NVMLError):
                uuid = nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, place))
                print(f"  MIG 1g.5gb      Device  {place}: (UUID: {uuid})")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--query-gpu")
    parser.add_argument("--query-compute-apps")
    parser.add_argument("--id")
    parser.add_argument("--format", choices=["csv,noheader,nounits"])
    parser.add_argument("-L", action="store_true")
    options = parser.parse_args()

    nvml.nvmlInit()
    if options.L:
        list_devices()
        return
    for index in range(nvml.nvmlDeviceGetCount()):
        gpu = nvml.nvmlDeviceGetHandleByIndex(index)
        if options.id not in (None, str(index), nvml.nvmlDeviceGetUUID(gpu)):
            continue
        if options.query_gpu:
            print(", ".join(read(GPU_FIELDS[name], gpu) for name in options.query_gpu.split(",")))
            continue
        for process in nvml.nvmlDeviceGetComputeRunningProcesses(gpu):
            names = options.query_compute_apps.split(",")
            print(", ".join(read(PROCESS_FIELDS[name], process) for name in names))


if __name__ == "__main__":
    main()
