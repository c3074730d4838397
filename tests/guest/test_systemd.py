"""The package, its units, logind, hidepid and tmpfiles under a real systemd."""

UNITS = "gpuherd-agent gpuherd-gateway gpuherd-borrow"
ASK = """curl -sf 127.0.0.1:4600/v1/chat/completions -d '{"model": "chat"}' """


def owners(guest, user=None):
    return [[claim["user"] for claim in gpu["claims"]] for gpu in guest.gpus(user)]


def test_every_unit_starts_also_at_boot_before_slurmd_has_its_scope(guest):
    assert guest.run("stat -c '%F %a %U' /run/gpuherd") == "directory 1777 root\n"
    assert "enabled" not in guest.attempt(f"systemctl is-enabled {UNITS}")[1].split()
    guest.run("""
        cp /usr/share/gpuherd/examples/{*.ini,borrow.env} /etc/gpuherd; cd /etc/gpuherd
        sed -i 's|^command.*|command = gpu-load upstream {port}|' models.ini
        sed -i 's|--health|--gpu 1 &|; s|/usr.*--port|gpu-load upstream|' borrow.env
    """)
    guest.run(f"systemctl enable --now {UNITS}")
    for is_first_boot in (True, False):
        guest.wait_for_states("idle", "borrowed")
        assert "Hello" in guest.until(lambda: guest.attempt(ASK)[1])
        assert owners(guest) == [["gpuherd"], ["gpuherd"]]
        assert "gpuherd_up 1" in guest.run("curl -sf 127.0.0.1:9835/metrics")
        guest.until(lambda: "\ngpuherd " in guest.attempt("gpuherd usage", "alice")[1])
        assert guest.run(f"systemctl show --value -p NRestarts {UNITS}").split() == ["0"] * 3
        if is_first_boot:
            guest.run("gpuherd doctor", "alice")
            guest.reboot()
    assert guest.attempt("journalctl -b -1 | grep 'gpuherd.*timed out'") == (1, "")
    guest.run("systemctl stop gpuherd-borrow '*slurmstepd.scope'; systemctl start gpuherd-borrow")
    guest.until(lambda: "has not made its cgroup scope" in guest.run("gpuherd status"))
    guest.run("systemctl restart slurmd")
    guest.until(lambda: guest.gpus()[1]["state"] == "borrowed")
    guest.run("dpkg --purge gpuherd")
    assert guest.attempt("pgrep -u gpuherd -a") == (1, "")


def test_a_sweep_outlives_a_logout_and_goes_on_after_a_reboot(guest):
    assert "loginctl enable-linger" in guest.attempt("gpuherd submit true", "bob")[1]

    guest.run("loginctl enable-linger alice")
    guest.run("systemctl --user enable gpuherd-jobs", "alice")
    task = "gpu-load sh -c 'until [ -e /run/go ]; do sleep 0.2; done; echo done {index}'"
    guest.run(f"nohup sleep 777 >/dev/null 2>&1 & gpuherd submit --array 1-5 {task}", "alice")
    guest.until(lambda: guest.attempt("pgrep -fx 'sleep 777'")[0] == 1)
    guest.until(lambda: [len(gpu["processes"]) for gpu in guest.gpus()] == [1, 1])

    guest.reboot()
    guest.wait_for_states("claimed", "claimed")  # with nobody logged in
    guest.run("touch /run/go")
    guest.attempt("gpuherd wait", "alice")
    tasks = guest.json("gpuherd jobs 1", "alice")["jobs"][0]["tasks"]
    assert [task["state"] for task in tasks] == ["lost"] * 2 + ["succeeded"] * 3
    assert "done 1" in guest.run("gpuherd retry 1; gpuherd wait; gpuherd logs 1.1", "alice")


def test_claims_and_the_queue_hold_under_hidepid(guest):
    guest.run("mount -o remount,hidepid=2 /proc; systemctl start gpuherd-agent")
    guest.start("holder", "gpuherd run -n 2 gpu-load", "alice")
    guest.wait_for_states("claimed", "claimed")
    assert owners(guest, "bob") == [["alice"], ["alice"]]
    assert guest.attempt("gpuherd run true", "bob")[0] == 75
    assert "hidepid" in guest.run("gpuherd doctor | grep ^note", "bob")
    guest.until(lambda: "alice" in guest.attempt("gpuherd usage")[1])
    guest.start("waiter", "gpuherd run --wait --track gpu-load", "bob")
    guest.until(lambda: guest.json("gpuherd status")["waiting"])
    guest.run("systemctl kill --signal KILL holder")
    guest.until(lambda: owners(guest, "alice") == [["bob"], []])


def test_tmpfiles_does_not_age_claims_out_of_a_ledger_in_tmp(guest):
    guest.run("rmdir /run/gpuherd; touch /tmp/control")
    guest.start("holder", "gpuherd run --gpu 0 gpu-load", "alice")
    guest.run("gpuherd reserve --gpu 1 --for 300d", "bob")
    guest.wait_for_states("claimed", "claimed")
    guest.write("/etc/tmpfiles.d/tmp.conf", "q /tmp 1777 root root 10d\n")
    guest.run("date -s '+40 days'; systemd-tmpfiles --clean; test ! -e /tmp/control")
    assert owners(guest) == [["alice"], ["bob"]]


def test_an_upgrade_loses_no_claim_and_no_place_in_the_queue(bare_guest):
    guest = bare_guest
    guest.run("dpkg --install /opt/previous.deb; test ! -e /run/gpuherd")
    guest.start("holder", "gpuherd run --gpu 0 gpuherd track gpu-load", "alice")
    guest.run("gpuherd reserve --gpu 1 --for 1h", "bob")
    guest.wait_for_states("claimed", "claimed")
    guest.start("early", "gpuherd run --wait gpu-load", "bob")
    guest.until(lambda: guest.json("gpuherd status")["waiting"])

    guest.run("dpkg --install /opt/current.deb")
    guest.attempt("systemd-tmpfiles --create")  # as other packages' scripts do
    assert owners(guest) == [["alice"], ["bob"]]
    guest.start("late", "gpuherd run --wait gpu-load", "bob")
    guest.until(lambda: len(guest.json("gpuherd status")["waiting"]) == 2)
    guest.run("gpuherd doctor", "alice")
    guest.run("systemctl stop holder")
    early = int(guest.run("systemctl show --value -p MainPID early"))
    guest.until(lambda: [claim["pid"] for claim in guest.gpus()[0]["claims"]] == [early])
    assert len(guest.json("gpuherd history", "alice")["runs"]) == 1

    guest.reboot()
    assert guest.run("stat -c %F /run/gpuherd") == "directory\n"
