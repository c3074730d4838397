"""A real Slurm on cgroup version 2."""

import json

import pytest

HOOKS = {
    "none": "",
    "prolog": "Prolog=/usr/share/gpuherd/slurm/prolog.sh\nPrologFlags=Contain\n",
    "both": "".join(
        f"{key}=/usr/share/gpuherd/slurm/prolog-epilog.sh\n" for key in ("Prolog", "Epilog")
    )
    + "PrologFlags=Alloc\n",
}


@pytest.mark.parametrize("hooks", HOOKS)
def test_the_borrower_yields_to_a_job_and_returns(guest, hooks):
    guest.write("/tmp/hooks", HOOKS[hooks])
    guest.run("cat /tmp/hooks >>/etc/slurm/slurm.conf; systemctl restart slurmctld slurmd")
    guest.write("/etc/gpuherd/borrow.env", 'BORROW_ARGUMENTS="--cooldown 1s gpu-load"\n')
    guest.run("systemctl start gpuherd-borrow")
    guest.wait_for_slurm()
    guest.wait_for_states("borrowed", "borrowed")

    job = "pgrep -c gpu-load; cat /proc/self/cgroup; until [ -e end ]; do sleep 0.2; done"
    guest.run(f"sbatch -o out --wrap '{job}'", "alice")
    guest.until(lambda: "slurmstepd.scope/job_1" in guest.attempt("cat ~alice/out")[1])
    guest.until(lambda: guest.attempt("pgrep gpu-load")[0] == 1)
    assert "Slurm job 1" in guest.attempt("gpuherd run true", "bob")[1]
    if hooks != "none":
        assert guest.run("head -n 1 ~alice/out") == "0\n"
        assert "1 borrower has left" in guest.run("journalctl -t gpuherd-slurm")
    guest.run("touch ~alice/end")
    guest.wait_for_states("borrowed", "borrowed")
    guest.wait_for_slurm()


def test_a_job_is_measured_against_its_cgroups_limits(guest):
    guest.wait_for_slurm()
    track = "srun -c 1 --mem 400M gpuherd run gpuherd track -i 200ms --summary summary"
    work = "head -c 100M /dev/zero >/dev/shm/data; sleep 1"
    said = guest.run(f"{track} gpu-load --memory 9G sh -c '{work}'", "alice")
    summary = json.loads(guest.run("cat ~alice/summary"))
    assert (summary["cpu_limit_cores"], summary["memory_limit_mib"]) == (1, 400), said
    assert summary["peak_tmpfs_mib"] == pytest.approx(100, abs=5), said
    assert summary["peak_gpu_vram_mib"] == 9216

    status, said = guest.attempt(f"{track} tail /dev/zero", "alice")
    assert status != 0 and "oom-kill" in said
    guest.wait_for_slurm()
    guest.wait_for_states("idle", "idle")
