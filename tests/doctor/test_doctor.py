"""`doctor`: each thing that can be wrong is named, with its remedy."""

import shutil

import pytest

from harness import ALICE, NvmlError, require, require_root

TOPICS = {"driver", "ledger", "namespace", "hidepid", "kernel", "cgroups", "slurm", "helpers"}


def said(result, topic, status):
    """The words of the checks with that topic and status."""
    checks = [c for c in result.json()["checks"] if (c["topic"], c["status"]) == (topic, status)]
    return " ".join(f"{check['detail']} {check['remedy']}" for check in checks)


def doctor_after(machine, script, *namespaces):
    """Run it in new namespaces, after a script that changes their mounts."""
    require_root()
    unshare = ("unshare", "--mount", *namespaces)
    require(machine.execute(*unshare, "true").returncode == 0, "needs namespaces")
    return machine.execute(*unshare, "sh", "-ec", f"{script} gpuherd doctor --json")


def test_a_sound_machine_fits_one_screen_and_is_left_as_it_was(machine):
    machine.sim.add_gpus(2)
    result = machine.run("doctor", "--json")
    assert {check["topic"] for check in result.json()["checks"]} == TOPICS | {
        "config",
        "logout",
        "limits",
    }
    assert "2 GPUs" in said(result, "driver", "ok") + said(result, "driver", "note")
    assert str(machine.ledger) in said(result, "ledger", "ok")
    terminal = machine.terminal("doctor", env={"NO_COLOR": 1})
    terminal.wait()
    lines = terminal.stdout.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert not list(machine.ledger.iterdir())


def test_a_broken_driver_is_a_problem_and_a_missing_one_is_not(machine):
    machine.sim.add_gpus()
    machine.sim.fault("nvmlInit", error=NvmlError.LIB_RM_VERSION_MISMATCH)
    result = machine.run("doctor", "--json")
    assert result.returncode == 1
    assert "reboot" in said(result, "driver", "problem")
    machine.use_driver(None)
    assert "install" in said(machine.run("doctor", "--json"), "driver", "note")


def test_lost_gpus_foreign_pids_and_an_inherited_list_are_named(machine):
    machine.sim.add_gpus(2)
    machine.sim.set_gpu(1, error=NvmlError.GPU_IS_LOST)
    machine.sim.attach(2**22 + 5, memory=100, foreign=True)
    result = machine.run("doctor", "--json", env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    assert "GPU 1" in said(result, "driver", "problem")
    for expected in ("--pid=host", "CUDA_VISIBLE_DEVICES"):
        assert expected in said(result, "driver", "note")


def test_a_closed_ledger_is_a_problem_for_those_shut_out(machine):
    machine.ledger.chmod(0o755)
    (machine.ledger / "junk").touch()
    assert "chmod 1777" in said(machine.run("doctor", "--json", uid=ALICE), "ledger", "problem")
    assert "junk" in said(machine.run("doctor", "--json"), "ledger", "note")


def test_a_private_mount_over_the_ledger_is_found(machine):
    result = doctor_after(machine, 'mount -t tmpfs private "$GPUHERD_STATE_DIR";')
    assert result.returncode == 1
    assert "private /tmp" in said(result, "ledger", "problem")


def test_claims_in_the_other_usual_place_are_found(machine):
    machine.sim.add_gpus()
    script = "mount -t tmpfs run /run; GPUHERD_STATE_DIR=/run/gpuherd gpuherd reserve --for 1m >&2;"
    assert "/run/gpuherd holds 1 claim" in said(doctor_after(machine, script), "ledger", "problem")


@pytest.mark.parametrize(
    ("script", "topic", "status", "expected"),
    [
        ("mount -t proc proc /proc;", "namespace", "note", "GPUHERD_STATE_DIR"),
        ("", "namespace", "problem", "--mount-proc"),
        ("mount -t proc -o hidepid=2 proc /proc;", "hidepid", "note", "gid="),
    ],
)
def test_what_hides_processes_is_named(machine, script, topic, status, expected):
    assert expected in said(doctor_after(machine, script, "--pid", "--fork"), topic, status)


def test_missing_and_broken_helpers_are_named(machine):
    shutil.copy(machine.gpuherd, machine.work)
    helper = machine.work / "gpuherd-http"
    helper.write_text("#!/bin/sh\nexit 127\n")
    helper.chmod(0o755)
    result = machine.execute(machine.work / "gpuherd", "doctor", "--json")
    assert "libcurl" in said(result, "helpers", "problem")
    assert "libnats" in said(result, "helpers", "note")


def test_a_mistake_in_another_commands_section_is_found(machine):
    path = machine.write_config("[borrow]\ngrace = soon\n")
    assert f"{path}:2" in said(machine.run("doctor", "--json"), "config", "problem")
