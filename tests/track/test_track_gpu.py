"""`track`'s GPU keys on the simulated driver, and the advice in its closing summary."""

import json
import re
import subprocess

import pytest

from harness import NvmlError, wait_until
from harness.tracking import AT_GATE, Tracker, announced_pid, send_line

MIB = 1 << 20
TREE_KEYS = ("usage", "vram_mib", "max_vram_mib", "utilized")


def gpu_keys(cpu):
    return tuple(cpu[f"process_gpu_{key}"] for key in TREE_KEYS)


def await_keys(tracker, *expected):
    return tracker.next_sample(lambda cpu: gpu_keys(cpu) == expected)


def waiting_job(machine, **options):
    """A tracker, and the PID of its job, which ends with its input."""
    tracker = Tracker(machine, *AT_GATE, "cat", **options)
    return tracker, announced_pid(tracker.process)


def asked_mib(advice, flag):
    number, unit = re.search(rf"{flag}[ =]([\d.]+)([MG])", advice).groups()
    return float(number) * (1024 if unit == "G" else 1)


def test_each_gpu_is_described(machine):
    machine.sim.add_gpus(1, name="NVIDIA L4", total=20000, temperature=61, power=70, clock=2040)
    machine.occupy(gpu=0, memory=5000, util=40)
    tracker = Tracker(machine, "cat")
    assert await_keys(tracker, 0, 0, 0, 0)["gpu"] == [
        {
            "uuid": machine.sim.uuid(0),
            "name": "NVIDIA L4",
            "utilization_pct": 40,
            "vram_total_bytes": 20000 * MIB,
            "vram_used_bytes": 5000 * MIB,
            "vram_used_pct": 25,
            "temperature_celsius": 61,
            "power_watts": 70,
            "frequency_mhz": 2040,
            "process_vram_mib": None,
            "process_usage": None,
        }
    ]


@pytest.mark.parametrize("series", [570, 535, 470, 418])
def test_the_whole_tree_counts_and_strangers_do_not(machine, series):
    machine.use_driver(series)
    machine.sim.add_gpus(3)
    machine.occupy(gpu=0, memory=7000, util=20)
    machine.occupy(gpu=2, memory=7000, util=90)
    script = """CUDA_VISIBLE_DEVICES=0,1 gpu-load --memory 1000 --util 50 &
        (CUDA_VISIBLE_DEVICES=1 setsid gpu-load --memory 2000 --util 25 &); exec cat"""
    tracker = Tracker(machine, "sh", "-c", script)
    await_keys(tracker, 1.25, 4000, 3000, 2)
    assert tracker.finish()["peak_gpu_vram_mib"] == 4000


def test_the_keys_follow_a_job_on_and_off_a_gpu(machine):
    machine.sim.add_gpus()
    tracker, pid = waiting_job(machine)
    await_keys(tracker, 0, 0, 0, 0)
    machine.sim.attach(pid, memory=9000, util=80)
    await_keys(tracker, 0.8, 9000, 9000, 1)
    machine.sim.attach(pid, memory=500, util=0, stale_util=80)
    await_keys(tracker, 0, 500, 500, 1)
    machine.sim.detach(pid)
    await_keys(tracker, 0, 0, 0, 0)
    summary = tracker.finish()
    assert summary["peak_gpu_vram_mib"] == 9000
    assert 0 < summary["mean_gpu_usage"] < 0.8


def test_a_process_in_two_of_the_drivers_lists_counts_once(machine):
    machine.sim.add_gpus()
    tracker, pid = waiting_job(machine)
    machine.sim.attach(pid, memory=700, util=30, kind="compute+graphics")
    await_keys(tracker, 0.3, 700, 700, 1)


@pytest.mark.parametrize("series", [570, None], ids=["no GPU", "no driver"])
def test_without_a_gpu_the_keys_are_unknown(machine, series):
    machine.use_driver(series)
    tracker, _ = waiting_job(machine)
    sample = tracker.next_sample()
    assert (sample["gpu"], gpu_keys(sample["cpu"])) == ([], (None,) * 4)
    summary = tracker.finish()
    assert summary["mean_gpu_usage"] is summary["peak_gpu_vram_mib"] is None
    assert "--memory" not in tracker.process.stderr


def test_memory_that_the_driver_cannot_say_is_unknown(machine):
    machine.sim.add_gpus()
    tracker, pid = waiting_job(machine)
    machine.sim.attach(pid, memory=800, memory_unknown=1, util=60)
    await_keys(tracker, 0.6, None, None, 1)
    tracker.finish()
    assert "--memory" not in tracker.process.stderr


def test_use_that_the_driver_cannot_say_is_unknown(machine):
    machine.sim.add_gpus()
    machine.sim.fault("nvmlDeviceGetProcessUtilization", error=NvmlError.NOT_SUPPORTED)
    machine.occupy(gpu=0, util=30)
    tracker, pid = waiting_job(machine)
    machine.sim.attach(pid, memory=800, util=60)
    await_keys(tracker, None, 800, 800, 1)
    tracker.finish()
    assert "hardly" not in tracker.process.stderr


def test_a_driver_that_hangs_midway_is_unknown_until_it_answers_again(machine):
    machine.sim.add_gpus()
    tracker = Tracker(machine, "gpu-load", "--memory", 800, "--util", 50, "cat")
    await_keys(tracker, 0.5, 800, 800, 1)
    machine.sim.fault("nvmlDevice", hang=1)
    await_keys(tracker, None, None, None, None)
    machine.sim.clear_faults()
    await_keys(tracker, 0.5, 800, 800, 1)


def test_a_lost_gpu_does_not_hide_the_job_on_another(machine):
    machine.sim.add_gpus(2)
    machine.sim.set_gpu(1, error=NvmlError.GPU_IS_LOST)
    tracker = Tracker(machine, "gpu-load", "--memory", 800, "--util", 50, "cat")
    await_keys(tracker, 0.5, 800, 800, 1)


def test_the_advice_covers_the_peak_with_a_little_to_spare(machine):
    machine.sim.add_gpus(2)
    job = ("gpu-load", "--memory", 10000, "--util", 95, "workload", "memory", 200, 1)
    tracker = Tracker(machine, *job, env={"CUDA_VISIBLE_DEVICES": "0,1"})
    tracker.process.wait_for_output("ready")
    tracker.next_sample(lambda cpu: cpu["process_pss_age_ms"] == 0 and cpu["process_gpu_usage"])
    tracker.finish()
    advice = tracker.process.stderr
    assert 10000 < asked_mib(advice, "--memory") <= 13000  # for each GPU, and not their sum
    assert 200 < asked_mib(advice, "--mem") < 400  # shared pages once
    assert "hardly" not in advice
    assert advice.count("\n") <= 10


def test_a_job_with_one_thread_is_told_to_ask_for_one_core(machine):
    tracker = Tracker(machine, "workload", "burn", 300)
    tracker.finish()
    assert re.search(r"--cpus-per-task[ =]1\b", tracker.process.stderr)


def test_the_advice_is_a_flag_that_run_accepts(machine):
    machine.sim.add_gpus()
    tracker = Tracker(machine, "gpu-load", "--memory", 3333, "cat")
    await_keys(tracker, 0, 3333, 3333, 1)
    tracker.finish()
    size = re.search(r"--memory[ =]([\w.]*\w)", tracker.process.stderr)[1]
    assert machine.run("run", "--memory", size, "true").returncode == 0


@pytest.mark.parametrize(("util", "is_told"), [(0, True), (2, True), (70, False)])
def test_it_says_when_a_gpu_was_held_but_hardly_used(machine, util, is_told):
    machine.sim.add_gpus()
    tracker = Tracker(machine, "gpu-load", "--util", util, *AT_GATE, "sleep", 0.5)
    await_keys(tracker, util / 100, 1024, 1024, 1)
    send_line(tracker.process)
    tracker.finish()
    assert ("hardly" in tracker.process.stderr) == is_told


def test_a_job_that_fills_its_gpu_is_told_to_take_a_whole_one_and_keeps_its_mean(machine):
    machine.sim.add_gpus()
    job = ("gpu-load", "--memory", "38G", "--util", 90, "cat")
    tracker = Tracker(machine, *job)
    await_keys(tracker, 0.9, 38 * 1024, 38 * 1024, 1)
    summary = tracker.finish()
    busy = [sample["cpu"] for sample in tracker.samples() if sample["cpu"]["process_rss_mib"]]
    assert summary["mean_gpu_usage"] >= min(cpu["process_gpu_usage"] for cpu in busy) - 0.001
    assert "whole GPU" in tracker.process.stderr
    assert "--memory" not in tracker.process.stderr


def await_reads(machine, count):
    """Until the memory of every one of 8 GPUs has been read this many times more."""

    def reads():
        return sum("GetMemoryInfo" in call for call in machine.sim.calls())

    goal = reads() + 8 * count
    wait_until(lambda: reads() >= goal, "more reads")


@pytest.mark.parametrize("output", [(), ("-o", "samples")], ids=["summary", "samples"])
def test_a_peak_between_samples_is_seen_on_every_gpu(machine, output):
    machine.sim.add_gpus(8)
    machine.sim.set_driver(log=True)
    machine.occupy(gpu=5, memory=7000)
    flags = ("-i", "60m", "--summary", "summary", *output)
    options = {"stdin": subprocess.PIPE, "env": {"CUDA_VISIBLE_DEVICES": "0"}}
    tracker = machine.spawn("track", *flags, *AT_GATE, "true", **options)
    pid = announced_pid(tracker)
    for gpu, memory in ((0, 1000), (5, 3000), (5, 200), (0, 100)):
        machine.sim.attach(pid, gpu, memory=memory)
        await_reads(machine, 3)
    send_line(tracker)
    assert tracker.wait() == 0
    summary = json.loads((machine.work / "summary").read_text())
    assert (summary["peak_gpu_vram_mib"], summary["peak_vram_per_gpu_mib"]) == (4000, 3000)


def test_only_a_gpu_that_is_not_empty_is_asked_for_its_processes(machine):
    machine.sim.add_gpus(8)
    machine.sim.set_driver(log=True)
    machine.occupy(gpu=5)
    assert machine.run("track", "-i", "400ms", "sleep", 1).returncode == 0
    calls = [line.split() for line in (machine.sim.folder / "calls").read_text().splitlines()]
    assert {gpu for _, name, gpu in calls if "RunningProcesses" in name} == {"5"}


def test_the_keys_stay_unknown_while_the_driver_lists_another_namespaces_pids(machine):
    machine.sim.add_gpus()
    machine.sim.attach(5_000_000, memory=900, foreign=1)
    tracker, _ = waiting_job(machine)
    for _ in range(3):
        assert gpu_keys(tracker.next_sample()["cpu"]) == (None,) * 4


@pytest.mark.slow
def test_a_job_that_takes_just_what_another_frees_is_found(machine):
    machine.sim.add_gpus()
    other = machine.occupy(memory=900)
    tracker, pid = waiting_job(machine)
    await_keys(tracker, 0, 0, 0, 0)
    with (machine.sim.folder / "processes").open("a") as processes:  # both in one write
        processes.write(f"pid={other.pid} gpu=0 gone=1\npid={pid} gpu=0 memory=900\n")
    await_keys(tracker, 0, 900, 900, 1)
