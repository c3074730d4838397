"""What each limit does to each way of getting GPUs."""

import time

import pytest

from harness import ALICE, BOB, is_alive, wait_until
from harness.gateway import entry, events, serve
from harness.jobs import claims, enqueue, hold


@pytest.fixture
def lab(machine):
    machine.sim.add_gpus(4)
    return machine


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("run -n 3 true", "max-gpus = 2 ({}:2)"),
        ("run --wait --gpu 0-2 true", "max-gpus = 2 ({}:2)"),
        ("submit -n 3 true", "max-gpus = 2 ({}:2)"),
        ("reserve -n 3 --for 1h", "max-gpus = 2 ({}:2)"),
        ("place -n 3 --wait", "max-gpus = 2 ({}:2)"),
        ("reserve --for 3650d", "max-reserve = 12h ({}:3)"),
        ("place --hold 13h", "max-reserve = 12h ({}:3)"),
        ("run --time 8d true", "max-time = 7d ({}:4)"),
        ("submit --time 8d true", "max-time = 7d ({}:4)"),
        ("borrow --yield-to processes true", "max-gpus = 2 ({}:2)"),
        ("borrow --yield-to claims --grace 1h true", "max-gpus = 2 ({}:2)"),
        ("borrow --yield-to claims --restart never gpuherd reserve --for 1h", "2 ({}:2)"),
    ],
)
def test_a_request_above_a_limit_exits_125_and_names_it(lab, words, limit):
    path = lab.write_limits("[default]\nmax-gpus = 2\nmax-reserve = 12h\nmax-time = 7d\n")
    result = lab.run(*words.split())
    assert (result.returncode, limit.format(path) in result.stderr + result.stdout) == (125, True)
    assert claims(lab) == []


def test_all_kinds_of_claim_count_together_and_a_share_as_its_fraction(lab):
    lab.write_limits("[default]\nmax-gpus = 2.5\n")
    quarter = f"{lab.status()['gpus'][0]['vram_total_mib'] // 4}M"
    assert lab.run("reserve", "--for", "1h").returncode == 0
    assert lab.run("place").returncode == 0
    hold(lab, "--memory", quarter)
    refused = lab.run("run", "true")
    assert (refused.returncode, "your other jobs" in refused.stderr) == (75, True)
    hold(lab, "--memory", quarter)
    assert lab.run("run", "--memory", "1G", "true").returncode == 75
    assert lab.run("place", "--memory", "1G").returncode == 75


def test_a_lease_is_counted_once_and_against_whoever_takes_it(lab):
    lab.write_limits("[default]\nmax-gpus = 1\n")
    hold(lab, uid=BOB)
    lease = lab.run("place", "--json", uid=ALICE).json()["lease"]
    assert lab.run("run", "--lease", lease, "true", uid=BOB).returncode == 75
    assert lab.run("run", "--lease", lease, "true", uid=ALICE).returncode == 0


def test_what_divides_a_claim_or_yields_does_not_count(lab):
    lab.write_limits("[default]\nmax-gpus = 1\n")
    lab.run("reserve", "--for", "1h", "--name", "mine")
    assert lab.run("run", "--reservation", "mine", "gpuherd", "run", "true").returncode == 0
    assert lab.run("reserve", "--for", "2h", "--name", "mine").returncode == 0
    assert lab.run("submit", "--preemptible", "-n", 2, "true").returncode == 0
    assert lab.run("wait").returncode == 0


def test_simultaneous_requests_never_pass_the_limit(lab):
    lab.write_limits("[default]\nmax-gpus = 2\n")
    kinds = ["run sleep infinity", "reserve --for 1h", "place"] * 6
    askers = [lab.spawn(*words.split()) for words in kinds]
    wait_until(lambda: sum(asker.returncode == 75 for asker in askers) == len(askers) - 2)
    assert len(claims(lab)) == 2


def test_a_waiter_at_its_limit_keeps_nothing_and_starts_when_its_own_job_ends(lab):
    lab.write_limits(f"[user {ALICE}]\nmax-gpus = 3\n")
    first = hold(lab, uid=ALICE)
    second = enqueue(lab, "-n", 3, uid=ALICE)
    status = lab.status()
    assert status["waiting"][0]["reason"] == "its user's other jobs fill max-gpus = 3"
    assert [gpu["kept_for"] for gpu in status["gpus"]] == [None] * 4
    assert lab.run("run", "-n", 3, "true", uid=BOB).returncode == 0
    first.kill()
    second.wait_for_output("claimed")


def test_a_sweep_runs_within_the_limit_and_follows_a_change_to_it(lab):
    lab.write_limits("[default]\nmax-gpus = 1\n")
    lab.run("submit", "--array", "1-4", "sleep", "infinity")
    wait_until(lambda: "max-gpus" in str(lab.status()["waiting"]))
    assert len(claims(lab)) == 1
    lab.write_limits("[default]\nmax-gpus = 3\n")
    wait_until(lambda: len(claims(lab)) == 3 and "max-gpus = 3" in str(lab.status()["waiting"]))


def test_a_mistake_made_meanwhile_leaves_a_waiter_its_place_and_its_limit(lab):
    lab.write_limits("[default]\nmax-gpus = 1\n")
    first = hold(lab)
    second = enqueue(lab, "--poll-interval", "50ms")
    lab.write_limits("[default]\nmax-gpus\n")
    second.wait_for_output("the limits stay as they were")
    assert len(claims(lab)) == 1
    first.kill()
    second.wait_for_output("claimed")


def test_max_time_ends_a_job_that_names_no_time(lab):
    path = lab.write_limits("[default]\nmax-time = 300ms\n")
    result = lab.run("run", "sleep", "infinity")
    assert result.returncode == 124
    assert f"the job's max-time = 300ms ({path}:2) is over" in result.stderr
    lab.run("submit", "sleep", "infinity")
    assert lab.run("wait").returncode == 1
    assert f"max-time = 300ms ({path}:2) was over" in lab.run("logs", 1).stdout


def test_max_reserve_ends_a_reservation_for_a_process_but_not_the_process(lab):
    lab.write_limits("[default]\nmax-reserve = 1s\n")
    notebook = lab.start("sleep", "infinity")
    assert lab.run("reserve", "--pid", notebook.pid, "--json").json()["expires_in_secs"] == 1
    wait_until(lambda: not claims(lab))
    assert is_alive(notebook.pid)


def test_renewing_passes_max_reserve_only_while_nobody_waits(lab):
    lab.write_limits("[default]\nmax-reserve = 1h\n")
    renew = ("reserve", "--name", "mine", "--gpu", 0, "--for")
    assert [lab.run(*renew, "1h", uid=ALICE).returncode for _ in range(2)] == [0, 0]
    enqueue(lab, "--gpu", 0, uid=BOB)
    refused = lab.run(*renew, "1h", uid=ALICE)
    assert (refused.returncode, "others are waiting" in refused.stderr) == (125, True)
    assert lab.run(*renew, "30m", uid=ALICE).returncode == 0


def test_an_idle_reservation_gives_way_and_its_notebook_lives(lab):
    path = lab.write_limits(f"[user {ALICE}]\nidle-reserve = 600ms\n")
    notebook = lab.start("sleep", "infinity", uid=ALICE)
    lab.run("reserve", "--gpu", 0, "--pid", notebook.pid, "--name", "nb", uid=ALICE)
    started = time.monotonic()
    assert lab.run("run", "--wait", "--gpu", 0, "true", uid=BOB).returncode == 0
    assert time.monotonic() - started >= 0.6
    assert (claims(lab), is_alive(notebook.pid)) == ([], True)
    told = lab.run("run", "--reservation", "nb", "true", uid=ALICE).stderr
    assert f"gave way to a waiter: idle-reserve = 600ms ({path}:2)" in told
    assert lab.run("reserve", "--gpu", 0, "--for", "1h", "--name", "nb", uid=ALICE).returncode == 0
    assert len(claims(lab)) == 1


@pytest.mark.parametrize("use", ["process", "job", "unlisted"])
def test_a_reservation_in_use_stays_and_its_idle_time_starts_after_that(lab, use):
    lab.write_limits("[default]\nidle-reserve = 500ms\n")
    lab.run("reserve", "--gpu", 0, "--for", "1h", "--name", "nb", uid=ALICE)
    if use == "job":
        user = hold(lab, "--reservation", "nb", uid=ALICE)
    else:
        user = lab.occupy(0, uid=ALICE, **({"hidden": 1} if use == "unlisted" else {}))
    waiter = enqueue(lab, "--gpu", 0, uid=BOB)
    time.sleep(1)
    assert "claimed GPU" not in waiter.stderr
    user.kill()
    ended = time.monotonic()
    waiter.wait_for_output("claimed GPU")
    assert time.monotonic() - ended >= 0.35


def test_another_users_process_does_not_keep_a_reservation(lab):
    lab.write_limits("[default]\nidle-reserve = 200ms\n")
    lab.run("reserve", "--gpu", 0, "--for", "1h", uid=ALICE)
    lab.occupy(0, uid=BOB)
    assert lab.run("run", "--timeout", "20s", "--gpu", 0, "true", uid=BOB).returncode == 0


def test_no_variable_moves_the_limits_of_a_machine_that_has_its_own(lab):
    own = lab.root / "sysroot/etc/gpuherd/limits.ini"
    own.parent.mkdir(parents=True)
    own.write_text("[default]\nmax-gpus = 1\n")
    result = lab.run("run", "-n", 2, "true", env={"GPUHERD_SYSROOT": lab.root / "sysroot"})
    assert (result.returncode, f"max-gpus = 1 ({own}:2)" in result.stderr) == (125, True)


def test_an_idle_reservation_that_is_in_nobodys_way_stays(lab):
    lab.write_limits("[default]\nidle-reserve = 100ms\n")
    lab.run("reserve", "--gpu", 0, "--for", "1h", uid=ALICE)
    hold(lab, "--gpu", 1)
    assert lab.run("run", "--timeout", "600ms", "--gpu", 1, "true", uid=BOB).returncode == 124
    assert len(claims(lab)) == 2


def test_a_closed_gpu_is_unavailable_to_everything_and_its_job_lives(lab):
    job = hold(lab, "--gpu", 2)
    uuid = lab.status()["gpus"][0]["uuid"]
    path = lab.write_limits(f"[machine]\nclosed = {uuid[:-2].lower()} fan broken\nclosed = 2\n")
    gpus = lab.status()["gpus"]
    assert [gpu["state"] for gpu in gpus] == ["unavailable", "idle", "unavailable", "idle"]
    assert gpus[0]["error"] == f"fan broken (closed in {path})"
    assert (len(gpus[2]["claims"]), is_alive(job.pid)) == (1, True)
    for words in ("run --gpu 0 true", "reserve --gpu 0 --for 1h", "borrow --gpu 0 true"):
        result = lab.run(*words.split())
        assert (result.returncode != 0, "fan broken" in result.stderr) == (True, True)
    assert lab.run("run", "-n", "all", "printenv", "CUDA_VISIBLE_DEVICES").stdout == "1,3\n"
    assert lab.run("place", "--json").json()["gpus"][0]["index"] == 1


def test_a_waiter_takes_a_gpu_that_is_opened_again(lab):
    lab.write_limits("[machine]\nclosed = 0\n")
    hold(lab, "-n", 3)
    waiter = enqueue(lab, "--poll-interval", "50ms")
    lab.write_limits("")
    waiter.wait_for_output("claimed GPU 0")


def test_the_gateways_servers_are_held_to_the_limit_and_make_room_within_it(lab):
    path = lab.write_limits("[default]\nmax-gpus = 1\n")
    gateway = serve(lab, entry(lab, "a"), entry(lab, "b"), entry(lab, "large", gpus=2))
    assert [gateway.post(model).json()["tag"] for model in "ab"] == ["a", "b"]
    assert (len(claims(lab)), len(events(lab, "sigterm"))) == (1, 1)
    assert f"max-gpus = 1 ({path}:2)" in gateway.post("large").error()[2]
