"""A sandbox from a pool is like any other, and a pool that fails only makes a start slower."""

import os
import signal
import time
from contextlib import ExitStack

from harness import PATIENCE, wait_until
from jail_tools import cgroup_of, cpu_limit, host_limits_cpu, process_of, trail
from mock_network import ECHO, FIRST_V4
from network_tools import Guest
from processes import cpu_seconds, processes_of, wait_until_all_end
from snapshot_tools import ROOT, states


def status(vmm):
    (pool,) = vmm.json("pool", "ls", "--json")
    return pool


def wait_until_full(vmm):
    wait_until(lambda: (pool := status(vmm))["ready"] == pool["target"], "the pool is full")


def is_pooled(vmm, sandbox):
    return trail(vmm, sandbox, "start")[0].get("pooled", False)


def test_a_claim_brings_all_that_a_start_would(vmm):
    flags = ["--ttl", "1h", "--pids", 30, "--disk-rate", "9M", "--protect", "/etc"]
    flags += cpu_limit(vmm, 1.5)
    script = "cat /run/vmm/generation /sys/fs/cgroup/commands/pids.max; touch /etc/x || echo kept"
    usual = vmm.text("create", "--name", "usual", *flags, "busybox")
    trails = vmm.files(trails=True) - vmm.files()
    vmm("pool", "busybox", "--min", 2)
    assert list(states(vmm)) == [usual] and vmm.files(trails=True) - vmm.files() == trails
    listed = vmm.json("ls", "--json")
    waiting = min(set(os.listdir(vmm.home / "sandboxes")) - {usual})
    assert "waits in a pool" in vmm.fails("exec", waiting, "true")

    pooled = vmm.text("create", "--name", "taken", *flags, "busybox")
    assert vmm.sh(pooled, "hostname") == "taken"
    assert vmm.sh(pooled, script, *ROOT) == vmm.sh(usual, script, *ROOT)
    assert abs(int(vmm.sh(pooled, "date +%s")) - time.time()) < PATIENCE
    assert vmm.json("ls", "--json")[1]["created"] > listed[0]["created"]
    starts = [trail(vmm, sandbox)[0] for sandbox in (usual, pooled)]
    for start in starts:
        assert start.pop("time") < start["limits"].pop("expires")
        del start["sandbox"], start["name"]
    assert starts[1] == starts[0] | {"pooled": True}
    assert [event["request"] for event in trail(vmm, pooled, "exec")] == [1, 2, 3]
    if host_limits_cpu():
        cgroup = cgroup_of(process_of(vmm.json("inspect", pooled), "monitor"))
        assert (cgroup / "cpu.max").read_text() == "150000 100000\n"

    assert "already exists" in vmm.fails("create", "--name", "taken", "busybox")
    assert not is_pooled(vmm, vmm.text("create", "--waive", "landlock", "busybox"))
    vmm("pool", "rm", "busybox")
    vmm("pause", pooled)
    assert vmm.sh(pooled, "hostname") == "taken"


def test_racing_clients_each_get_their_own_and_the_pool_grows(vmm):
    vmm("pool", "busybox", "--min", 2, "--max", 3)
    script = "ls /tmp; touch /tmp/used; hostname; head -c 16 /dev/urandom | md5sum"
    clients = [vmm.spawn("run", "busybox", "--", "sh", "-c", script) for _ in range(4)]
    outputs = [client.communicate(timeout=PATIENCE)[0].decode().splitlines() for client in clients]
    names, randoms = map(set, zip(*outputs, strict=True))
    assert len(names) == len(randoms) == 4
    pool = status(vmm)
    assert pool["claims"] == sum(is_pooled(vmm, name) for name in names) >= 2
    assert pool["claims"] + pool["misses"] == 4
    assert states(vmm) == {}

    vmm("pool", "busybox", "--min", 0)
    assert (status(vmm)["ready"], status(vmm)["target"]) == (0, 0)
    wait_until(lambda: is_pooled(vmm, vmm.text("run", "busybox", "hostname")), "misses grow it")
    assert status(vmm)["misses"] > pool["misses"]
    vmm("rm", "--all")
    assert vmm.json("pool", "ls", "--json") == [] and not os.listdir(vmm.home / "sandboxes")
    wait_until_all_end(vmm)


def test_a_snapshot_stands_still_until_it_is_claimed(vmm, small_sandbox):
    script = """mkdir -p /etc/vmm/wake.d; cd /etc/vmm/wake.d
        printf '#!/bin/sh\\nhostname >>/woken' >note; chmod +x note
        (until read now </run/vmm/generation; [ $now = 2 ]; do :; done; hostname >>/seen) &"""
    vmm.sh(small_sandbox, script, *ROOT)
    vmm("snapshot", small_sandbox, "busy")
    vmm("rm", small_sandbox)
    vmm("pool", "busy")
    before = {pid: cpu_seconds(pid) for pid in processes_of(vmm)}
    time.sleep(0.5)
    assert sum(cpu_seconds(pid) - used for pid, used in before.items()) < 0.1
    sandbox = vmm.text("create", "--name", "taken", "busy")
    assert is_pooled(vmm, sandbox)
    script = "until [ -s /seen ]; do sleep 0.1; done; cat /woken /seen"
    assert vmm.sh(sandbox, script).split() == ["taken", "taken"]

    # The name comes to mean something else.
    wait_until_full(vmm)
    vmm("snapshot", "rm", "busy")
    assert "no image or snapshot" in status(vmm)["error"]
    assert os.listdir(vmm.home / "sandboxes") == [sandbox]
    vmm.sh(sandbox, "echo new >/tmp/state")
    vmm("snapshot", sandbox, "busy")
    wait_until_full(vmm)
    assert vmm.text("run", "busy", "--", "cat", "/tmp/state") == "new"
    assert (status(vmm)["claims"], status(vmm)["error"]) == (2, None)


def test_a_claim_brings_its_network(near, world):
    near("pool", "probe")
    guest = Guest.start(near, "--allow", f"{FIRST_V4}:{ECHO}")
    assert is_pooled(near, guest.id)
    guest.expect({("echo", FIRST_V4, ECHO): "echoed", ("connect", FIRST_V4, 80): "refused"})
    assert [visit.port for visit in world.visits] == [ECHO]


def test_a_manager_that_stops_or_dies_costs_nothing_but_time(vmm):
    vmm("run", "busybox", "--", "true")
    wait_until_all_end(vmm)
    vmm("gc")
    files = vmm.files()
    for ending in signal.SIGTERM, signal.SIGKILL:
        with vmm.spawn("pool", "--foreground", "busybox") as manager, ExitStack() as cleanup:
            cleanup.callback(manager.kill)
            wait_until(lambda: vmm.json("pool", "ls", "--json"), "it listens")
            wait_until_full(vmm)
            assert "has a manager" in vmm.fails("pool", "--foreground", "busybox")
            if ending == signal.SIGKILL:
                manager.send_signal(signal.SIGSTOP)
                impatient = {"VMM_DEADLINE_SCALE": "1"}
                assert not is_pooled(vmm, vmm.text("run", "busybox", "hostname", env=impatient))
            manager.send_signal(ending)
            assert manager.wait(PATIENCE) == (0 if ending == signal.SIGTERM else -ending)
        wait_until_all_end(vmm)
        vmm("ls")
        assert vmm.files() == files


def test_a_pool_that_cannot_fill_is_refused(vmm):
    assert "no image or snapshot" in vmm.fails("pool", "absent")
    assert "--max" in vmm.fails("pool", "busybox", "--min", 3, "--max", 2)
    assert "raise --disk" in vmm.fails("pool", "python", "--disk", "16M")
    assert "no pool" in vmm.fails("pool", "rm", "python")
