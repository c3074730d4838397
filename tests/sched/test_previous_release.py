"""Waiters of this release and of the previous one, in one queue."""

from harness import ALICE, BOB, wait_until
from harness.jobs import enqueue, hold
from harness.releases import previous_release


def test_two_releases_never_leave_a_free_gpu_to_each_other(machine):
    """This release would have the earlier waiter go first, and 0.1 the user with no claim."""
    machine.sim.add_gpus(2)
    hold(machine, "--gpu", 1, "--memory", "1M", uid=ALICE)
    holder = hold(machine, "--gpu", 0)
    earlier = machine.start(
        previous_release(machine), "run", "--wait", "--gpu", 0, "true", uid=ALICE
    )
    wait_until(lambda: machine.status()["waiting"])
    later = enqueue(machine, "--gpu", 0, uid=BOB)
    assert [waiter["pid"] for waiter in machine.status()["waiting"]] == [later.pid, earlier.pid]
    holder.kill()
    later.wait_for_output("claimed GPU 0")
    later.kill()
    assert earlier.wait() == 0
