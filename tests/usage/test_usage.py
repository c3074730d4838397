"""`usage`: adding up stored accounts, and printing them."""

import csv
import io
import re
import shutil
import time

import pytest

from harness import ROOT
from harness.account import make_up, usage
from harness.chromium import browse
from harness.disk import Disk

STORED = ROOT / "tests/fixtures/formats/usage-v1"
LAST_WRITTEN_SECS = 1772416800
HOSTILE = '=cmd|"<img src=x onerror=document.write(7*191)>\x1b[2J'


@pytest.fixture
def stored(machine):
    shutil.copytree(STORED, machine.work / "account")
    return machine


def held(document):
    return {key: row["held_gpu_secs"] for key, row in document["rows"].items()}


def test_a_stored_account_adds_up_in_every_way(stored):
    document = usage(stored)
    assert document["rows"]["bob"] == {
        "key": "bob",
        "held_gpu_secs": 2700,
        "active_gpu_secs": 0,
        "idle_gpu_secs": 1800,
        "unclaimed_gpu_secs": 1800,
        "energy_joules": 108000,
    }
    since_last = time.time() - LAST_WRITTEN_SECS
    assert document["unobserved_secs"] == pytest.approx(600 + since_last, abs=30)
    assert held(usage(stored, "--by", "gpu")) == {"gpu1:0": 7200, "gpu1:1": 2700}
    by_job = usage(stored, "--by", "job")
    assert held(by_job) == {"alice/python train.py": 7200, "bob/jupyter": 1800, "bob/sweep": 900}
    assert by_job["rows"]["bob/sweep"]["energy_joules"] is None


@pytest.mark.parametrize(
    ("zone", "days"),
    [("UTC", {"2026-03-01": 8100, "2026-03-02": 1800}), ("XXX+5", {"2026-03-01": 9900})],
)
def test_days_are_the_readers_own(stored, zone, days):
    assert held(usage(stored, "--by", "day", env={"TZ": zone})) == days


def test_since_goes_back_to_the_full_hour(stored):
    ago_secs = int(time.time() - LAST_WRITTEN_SECS)
    assert held(usage(stored, "--since", ago_secs + 2 * 3600 + 1800)) == {
        "alice": 3600,
        "bob": 2700,
    }
    recent = usage(stored, "--since", "2h")
    assert (recent["rows"], 7200 <= recent["unobserved_secs"] <= 10800) == ({}, True)


def test_nodes_that_share_the_folder_are_added_up(stored):
    folder = stored.work / "account"
    shutil.copy(folder / "2026-03-01.gpu1.tsv", folder / "2026-03-01.gpu2.lab.tsv")
    document = usage(stored)
    assert (held(document)["alice"], document["nodes"]) == (14400, ["gpu1", "gpu2.lab"])


@pytest.mark.parametrize(
    "damage", [("end\n", ""), ("\t22\t0\t0\t", "\t22\t0\t9\t"), ("\t1\n", "\t2\n")]
)
def test_a_damaged_day_is_named_and_unobserved(stored, damage):
    before = usage(stored)["unobserved_secs"]
    path = stored.work / "account/2026-03-01.gpu1.tsv"
    path.write_text(path.read_text().replace(*damage, 1))
    result = stored.run("usage", "--usage-dir", "account", "--json")
    assert f"{path.name}:" in result.stderr
    assert [row["key"] for row in result.json()["rows"]] == ["bob"]
    assert result.json()["unobserved_secs"] == pytest.approx(before + 86400, abs=30)


def test_with_no_account_it_says_how_to_get_one(machine):
    result = machine.run("usage", "--usage-dir", "nowhere")
    assert (result.returncode, "gpuherd agent --usage-dir" in result.stderr) == (1, True)
    assert machine.run("usage", "--json", "--csv").returncode == 2


def test_the_table_and_the_csv_keep_names_as_text(machine):
    make_up(machine.work / "account", 1, [HOSTILE, "-1", "plain, too"])
    assert "\x1b" not in machine.run("usage", "--usage-dir", "account").stdout
    text = machine.run("usage", "--usage-dir", "account", "--csv").stdout
    rows = {row["key"]: row for row in csv.DictReader(io.StringIO(text))}
    assert set(rows) == {"'" + HOSTILE.replace("\x1b", "\\x1b"), "'-1", "plain, too"}
    expected = usage(machine)["rows"]["plain, too"]
    assert {key: float(value) for key, value in list(rows["plain, too"].items())[1:]} | {
        "key": "plain, too"
    } == expected


@pytest.mark.slow
def test_the_page_shows_all_four_views_and_names_as_text(machine):
    make_up(machine.work / "account", 3, [HOSTILE, "bob"])
    assert machine.run("usage", "--usage-dir", "account", "--html", "page.html").returncode == 0
    page = browse(machine, f"file://{machine.work}/page.html")
    for title in ("GPUs held", "Held against active", "Longest idle holders", "Waiting times"):
        assert f"<h2>{title}" in page
    assert ("<img" in re.sub(r'title="[^"]*"', "", page), "&lt;img" in page) == (False, True)
    assert f"<td>{usage(machine)['rows']['bob']['held_gpu_secs'] / 3600:.1f}</td>" in page
    assert page.count('<div class="column') >= 72


def test_a_full_disk_leaves_the_last_page(stored):
    disk = Disk(stored)
    page = disk.path / "page.html"
    page.write_text("the last one")
    disk.fill()
    result = stored.run("usage", "--usage-dir", "account", "--html", page)
    assert (result.returncode, "No space" in result.stderr) == (1, True)
    assert (page.read_text(), len(list(disk.path.iterdir()))) == ("the last one", 2)
