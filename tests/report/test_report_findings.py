"""What a report makes of its samples: each GPU, the bottleneck, and runs side by side."""

import pytest

from harness.report import Page, json_sample, json_text, page_of

MIB = 1 << 20


def samples(use=0.2, cores=1, read_mib=0, count=5, **more):
    made = [json_sample(2 * (number + 1), cores=cores) for number in range(count)]
    for sample in made:
        sample["cpu"] |= {"process_gpu_usage": use, "process_disk_read_bytes": 2 * read_mib * MIB}
        sample["cpu"] |= more
    return json_text(made)


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        (samples(cores=5.8), "the CPUs"),
        (samples(cores=1.95, process_cpu_limit_cores=2), "the CPUs"),
        (samples(cores=1, process_cpu_limit_cores=2, process_throttled_secs=1.5), "the CPUs"),
        (samples(read_mib=200), "reading"),
        (samples(), None),
        (samples(cores=1.95), None),
        (samples(use=0.95, cores=5.8, read_mib=200), None),
        (samples(use=0, cores=5.8), None),
        (samples(use=None, cores=5.8), None),
    ],
    ids=range(9),
)
def test_a_bottleneck_is_named_only_where_the_samples_show_one(machine, text, finding):
    told = page_of(machine, text).summary.get("bottleneck")
    assert told.startswith(f"likely {finding}:") if finding else told is None


def test_the_page_has_the_command_and_each_of_the_jobs_gpus(machine):
    machine.sim.add_gpus(4)
    machine.occupy(3, util=100)
    script = "CUDA_VISIBLE_DEVICES=0,1 gpu-load --util 90 --seconds 0.4 & "
    script += "CUDA_VISIBLE_DEVICES=2 gpu-load --util 30 --seconds 0.4; wait # <b>"
    machine.run("track", "-i", "50ms", "-o", "s", "sh", "-c", script, "--token", "hunter2")
    page = Page(machine.run("report", "s", "-o", "-").stdout)
    assert ("<b>" in page.summary["command"], "hunter2" in page.html) == (True, False)
    peaks = {label: figures[1] for label, figures in page.legends["Use of each GPU"].items()}
    assert peaks == {"GPU 0": "0.90 GPUs", "GPU 1": "0.90 GPUs", "GPU 2": "0.30 GPUs"}


def test_runs_are_compared_on_one_time_axis(machine):
    (machine.work / "a.json").write_text(samples(cores=5.8, count=40))
    (machine.work / "<b>.json").write_text(samples(use=0.9, count=10))
    assert "a.compared.html" in machine.run("report", "a.json", "<b>.json").stderr
    page = Page((machine.work / "a.compared.html").read_text())
    assert page.legends["GPU use"] == {"a.json": ["0.20 GPUs"] * 2, "<b>.json": ["0.90 GPUs"] * 2}
    long, short = (page.charts["CPU"].means[name] for name in ("a.json", "<b>.json"))
    assert (len(long), sum(mean is not None for mean in short)) == (len(short), len(long) // 4)
    assert ("b" in page.tags, page.html.count("likely the CPUs")) == (False, 1)


def test_a_comparison_overwrites_none_of_its_inputs(machine):
    for name in "ab":
        (machine.work / name).write_text(samples())
    assert machine.run("report", "a", "b", "-o", "b").returncode == 1
    assert machine.run("report", *"a" * 9).returncode == 2
    assert (machine.work / "b").read_text() == samples()
