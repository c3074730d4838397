"""`track`'s flags, and the shape of its samples."""

import csv
import io
import json
import subprocess
import time

import pytest

from harness import wait_until
from harness.jobs import FAILED
from harness.tracking import Tracker, end_input, parse_samples

CSV_HEADER = (
    "timestamp,system_processes,system_utime,system_stime,system_cpu_usage,"
    "system_memory_free_mib,system_memory_used_mib,system_memory_buffers_mib,"
    "system_memory_cached_mib,system_memory_active_mib,system_memory_inactive_mib,"
    "system_disk_read_bytes,system_disk_write_bytes,system_disk_space_total_gb,"
    "system_disk_space_used_gb,system_disk_space_free_gb,system_net_recv_bytes,"
    "system_net_sent_bytes,system_gpu_usage,system_gpu_vram_mib,system_gpu_utilized,"
    "process_pid,process_children,process_utime,process_stime,process_cpu_usage,"
    "process_memory_mib,process_disk_read_bytes,process_disk_write_bytes,process_gpu_usage,"
    "process_gpu_vram_mib,process_gpu_utilized"
)
KEYS = {
    "top": "schema timestamp_secs timestamp_ms actual_interval_ms job_name tracked_pid "
    "command cpu memory network disk gpu",
    "host": "utilization_pct per_core_pct utime_secs stime_secs process_count",
    "tree": "process_cores_used process_child_count process_utime_secs process_stime_secs "
    "process_pss_mib process_pss_age_ms process_rss_mib process_disk_read_bytes "
    "process_disk_write_bytes process_gpu_usage process_gpu_vram_mib process_gpu_max_vram_mib "
    "process_gpu_utilized process_gpu_needed_vram_mib process_pss_anon_mib process_pss_shmem_mib "
    "process_pss_file_mib process_rss_file_mib",
    "cgroup": "process_tmpfs_mib uncounted_tmpfs_mib process_cpu_limit_cores "
    "process_memory_limit_mib process_throttled_secs",
    "summary": "schema job_name exit_code wall_secs cpu_secs utime_secs stime_secs mean_cores "
    "peak_cores peak_pss_mib peak_rss_mib disk_read_bytes disk_write_bytes mean_gpu_usage "
    "peak_gpu_vram_mib",
}
TOUCH = ("touch", "started")


def keys(name):
    return set(KEYS[name].split())


def test_with_no_target_the_host_is_sampled_and_the_tree_is_unknown(machine):
    before = time.time()
    result = machine.run("track", "-i", "20ms", "--count", 3)
    samples = parse_samples(result.stdout)
    assert (result.returncode, len(samples)) == (0, 3)
    for sample in samples:
        assert set(sample) == keys("top")
        assert set(sample["cpu"]) == keys("host") | keys("tree") | keys("cgroup")
        assert {sample["cpu"][key] for key in keys("tree")} == {None}
        assert (sample["schema"], sample["tracked_pid"], sample["job_name"]) == (1, None, None)
        assert before <= sample["timestamp_ms"] / 1000 <= time.time()
        assert sample["timestamp_secs"] == sample["timestamp_ms"] // 1000


def test_with_a_target_every_key_is_filled(machine):
    machine.sim.add_gpus()
    tracker = Tracker(machine, "-n", "train", "sh", "-c", "echo $$; exec gpu-load cat")
    sample = tracker.next_sample(lambda cpu: cpu["process_gpu_vram_mib"])
    assert None not in [sample["cpu"][key] for key in keys("host") | keys("tree")]
    assert (sample["job_name"], sample["tracked_pid"]) == ("train", int(tracker.process.stdout))
    assert sample["cpu"]["process_child_count"] == 0
    summary = tracker.finish()
    assert set(summary) >= keys("summary")
    assert None not in [summary[key] for key in keys("summary")]
    assert (summary["schema"], summary["job_name"], summary["exit_code"]) == (1, "train", 0)


def test_the_summary_agrees_with_the_samples(machine):
    tracker = Tracker(machine, "workload", "burn", 500, interval="200ms")
    summary, samples = tracker.finish(), tracker.samples()
    intervals_secs = [sample["actual_interval_ms"] / 1000 for sample in samples]
    assert summary["wall_secs"] == pytest.approx(sum(intervals_secs), abs=0.02)
    mean_cores = summary["cpu_secs"] / summary["wall_secs"]
    assert summary["mean_cores"] == pytest.approx(mean_cores, abs=0.01)
    assert summary["mean_cores"] - 0.01 <= summary["peak_cores"] <= 1.2
    assert summary["utime_secs"] > summary["stime_secs"]
    first = samples[0]["cpu"]
    first_secs = first["process_utime_secs"] + first["process_stime_secs"]
    assert first["process_cores_used"] == pytest.approx(first_secs / intervals_secs[0], abs=0.02)


def test_the_interval_is_a_second_by_default(machine):
    (sample,) = parse_samples(machine.run("track", "--count", 1).stdout)
    assert 990 <= sample["actual_interval_ms"] < 2000


def test_the_last_sample_covers_the_remainder(machine):
    tracker = Tracker(machine, "sleep", 0.2, interval="60m")
    tracker.finish()
    (sample,) = tracker.samples()
    assert 200 <= sample["actual_interval_ms"] < 30_000


def test_with_a_command_stdout_is_the_jobs_alone(machine):
    result = machine.run("track", "-i", "5ms", "sh", "-c", "sleep 0.1; echo hello")
    assert (result.returncode, result.stdout) == (0, "hello\n")
    assert 2 <= result.stderr.count("\n") <= 10


def test_quiet_leaves_out_the_closing_summary(machine):
    tracker = Tracker(machine, "-q", "true")
    assert tracker.finish()["exit_code"] == 0
    assert tracker.process.stderr == ""


def test_attached_the_samples_go_to_stdout(machine):
    job = machine.start("sleep", "infinity")
    result = machine.run("track", "-i", "10ms", "--count", 2, "-p", job.pid)
    assert [sample["tracked_pid"] for sample in parse_samples(result.stdout)] == [job.pid] * 2
    assert (result.returncode, job.returncode) == (0, None)


def test_count_ends_the_samples_but_not_the_job_or_its_summary(machine):
    tracker = Tracker(machine, "--count", 2, "sh", "-c", "read _; exec workload burn 200")
    wait_until(lambda: len(tracker.samples()) == 2)
    assert tracker.finish()["cpu_secs"] >= 0.18
    assert len(tracker.samples()) == 2


def test_resource_trackers_long_flags(machine):
    flags = ("--interval", 0.01, "--format", "json", "--output", "out", "--job-name", "a")
    job = machine.start("sleep", "infinity")
    result = machine.run("track", *flags, "--quiet", "--count", 1, "--pid", job.pid)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    sample = json.loads((machine.work / "out").read_text())
    assert (sample["job_name"], sample["tracked_pid"]) == ("a", job.pid)


def test_options_end_at_the_command(machine):
    assert machine.run("track", "-q", "echo", "-i", "--count").stdout == "-i --count\n"
    assert machine.run("track", "-q", "--", "echo", "--", "-p").stdout == "-- -p\n"


def test_an_older_and_longer_file_is_replaced(machine):
    for name in ("out", "summary"):
        (machine.work / name).write_text("old\n" * 10_000)
    machine.run("track", "-i", "60m", "-o", "out", "--summary", "summary", "true")
    for name in ("out", "summary"):
        assert json.loads((machine.work / name).read_text())["schema"] == 1


@pytest.mark.parametrize("name", ['a "b",\\c\nd', "模型", "\x1b[2J\x07"])
def test_a_job_name_stays_text(machine, name):
    tracker = Tracker(machine, "-n", name, "true")
    assert tracker.finish()["job_name"] == tracker.samples()[0]["job_name"] == name
    assert "\x1b" not in tracker.process.stderr


def test_a_process_name_cannot_confuse_the_reader(machine):
    (machine.work / ") S 1\n(x").symlink_to(machine.programs / "sim/workload")
    summary = Tracker(machine, "./) S 1\n(x", "burn", 200).finish()
    assert summary["cpu_secs"] == pytest.approx(0.2, abs=0.03)


def test_csv_has_resource_trackers_header_and_leaves_unknown_empty(machine):
    result = machine.run("track", "-f", "csv", "-i", "20ms", "--count", 2)
    header, *rows = result.stdout.splitlines()
    assert (header, len(rows)) == (CSV_HEADER, 2)
    for row in csv.DictReader(io.StringIO(result.stdout)):
        assert {value for key, value in row.items() if key.startswith("process_")} == {""}
        assert float(row["timestamp"]) == pytest.approx(time.time(), abs=60)


def test_csv_holds_the_trees_figures(machine):
    machine.sim.add_gpus()
    job = ("gpu-load", "--memory", 3000, "--util", 50, "workload", "memory", 32, 1)
    flags = ("-f", "csv", "-i", "20ms", "-o", "out")
    tracker = machine.spawn("track", *flags, *job, stdin=subprocess.PIPE)
    tracker.wait_for_output("ready")

    def settled():
        text = (machine.work / "out").read_text().rpartition("\n")[0]
        rows = [row for row in csv.DictReader(io.StringIO(text)) if all(row.values())]
        figures = [{key: float(value) for key, value in row.items()} for row in rows]
        full = [row for row in figures if row["process_children"] and row["process_gpu_usage"]]
        return next((row for row in full if row["process_memory_mib"] >= 32), None)

    row = wait_until(settled)
    assert row["process_memory_mib"] <= 36
    assert (row["process_gpu_usage"], row["process_gpu_vram_mib"]) == (0.5, 3000)
    assert row["process_children"] == row["process_gpu_utilized"] == 1
    end_input(tracker)
    assert tracker.wait() == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("-i", "0"), "interval"),
        (("-i", "-1"), "-1"),
        (("-i", "soon"), "soon"),
        (("-f", "xml"), "xml"),
        (("--count", "-1"), "-1"),
        (("--count", "many"), "many"),
        (("-p", "me"), "me"),
        (("-p", "0"), "pid"),
        (("--intreval", "1"), "--intreval"),
    ],
)
def test_bad_usage_is_named_and_starts_nothing(machine, flags, cause):
    for command, status in [((), FAILED), (("--", *TOUCH), FAILED)]:
        result = machine.run("track", *flags, *command)
        assert (result.returncode, result.stdout) == (status, "")
        assert cause in result.stderr
    assert not (machine.work / "started").exists()


def test_a_pid_and_a_command_exclude_each_other(machine):
    job = machine.start("sleep", "infinity")
    result = machine.run("track", "-p", job.pid, *TOUCH)
    assert result.returncode == FAILED
    assert "--pid" in result.stderr
    assert not (machine.work / "started").exists()


@pytest.mark.parametrize("flag", ["-o", "--summary"])
def test_a_file_that_cannot_be_opened_fails_before_the_job_starts(machine, flag):
    for command, status in [(("--count", 1), 1), (TOUCH, FAILED)]:
        result = machine.run("track", flag, "missing/file", *command)
        assert result.returncode == status
        assert "missing/file" in result.stderr
        assert "No such file or directory" in result.stderr
    assert not (machine.work / "started").exists()


def test_a_missing_pid_leaves_an_existing_file_alone(machine):
    (machine.work / "out").write_text("yesterday's samples\n")
    assert machine.run("track", "-o", "out", "-p", 2**22).returncode == 1
    assert (machine.work / "out").read_text() == "yesterday's samples\n"


@pytest.mark.parametrize(("command", "status"), [("no-such-program", 127), ("./plain", 126)])
def test_a_command_that_cannot_start(machine, command, status):
    (machine.work / "plain").touch()
    result = machine.run("track", command)
    assert result.returncode == status
    assert command in result.stderr
    assert "--mem" not in result.stderr


def test_with_no_command_a_full_disk_is_a_failure(machine):
    (machine.work / "full").symlink_to("/dev/full")
    result = machine.run("track", "-i", "10ms", "-o", "full")
    assert result.returncode == 1
    assert "No space left on device" in result.stderr


def test_with_no_command_it_ends_when_its_reader_does(machine):
    result = machine.execute("sh", "-c", "gpuherd track -i 10ms | head -n 1")
    assert result.json()["schema"] == 1
