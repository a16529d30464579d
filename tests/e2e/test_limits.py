"""Guest root runs into each limit. It is held, it is reported, and its neighbour does not care."""

import time
from pathlib import Path

import pytest
from agent_client import Agent
from harness import PATIENCE, SOAK, repeats, wait_until
from jail_tools import (
    KIB,
    MIB,
    cgroup_of,
    cpu_limit,
    host_limits_cpu,
    install_mischief,
    overruns,
    peak_bytes,
    process_of,
    trail,
)
from processes import wait_until_all_end
from snapshot_tools import ROOT, read_line, running, states

SMALL_MEMORY, SMALL_DISK = 96 * MIB, 32 * MIB
MONITOR_OVERHEAD = KEEPER_MEMORY = 32 * MIB
CONSOLE_FILE = 512 * KIB
PIDS_MAX = "cat /sys/fs/cgroup/commands/pids.max"


class Pair:
    """A small sandbox to abuse, and its neighbour."""

    def __init__(self, vmm, *limits):
        self.vmm = vmm
        shape = ("--mem", SMALL_MEMORY, "--disk", SMALL_DISK)
        self.sandbox = vmm.text("create", *shape, *limits, "busybox")
        self.neighbour = vmm.text("create", *shape, "busybox")

    def abuse(self, script, *flags, status):
        """What vmm says about it."""
        done = self.vmm("exec", *ROOT, *flags, self.sandbox, "sh", "-c", script, status=status)
        return done.stderr.decode().rpartition("vmm: ")[2]

    def assert_host_is_well(self):
        about = self.vmm.json("inspect", self.sandbox)
        assert peak_bytes(process_of(about, "monitor")) < SMALL_MEMORY + MONITOR_OVERHEAD
        assert peak_bytes(process_of(about, "keeper")) < KEEPER_MEMORY
        assert self.vmm.sh(self.neighbour, "echo well") == "well"

    def assert_reported(self, *limits):
        assert set(overruns(self.vmm, self.sandbox)) == set(limits)
        assert {event["limit"] for event in trail(self.vmm, self.sandbox, "overrun")} == set(limits)
        assert overruns(self.vmm, self.neighbour) == {}


def test_a_fork_bomb_is_held(vmm):
    pair = Pair(vmm, "--pids", 20)
    agent = Agent(vmm, pair.sandbox)

    def guest_count(name):
        return int(agent.read(f"/sys/fs/cgroup/commands/{name}").split()[-1])

    bomb = "echo up; cat /proc/self/cgroup; bomb() { bomb & bomb & wait; }; bomb & read end"
    with running(vmm, pair.sandbox, bomb, *ROOT) as client:
        cgroup = read_line(client.stdout).rpartition("/")[2]
        wait_until(lambda: guest_count(f"{cgroup}/pids.events"), "a fork is refused")
        assert guest_count("pids.current") <= 20
        pair.assert_host_is_well()
        (command,) = vmm.json("ps", "--json", pair.sandbox)
        vmm("kill", "-s", "KILL", pair.sandbox, command["command"])
        assert b"vmm: the process limit was reached" in client.communicate(timeout=PATIENCE)[1]
    assert vmm.sh(pair.sandbox, "echo alive") == "alive"
    pair.assert_reported("pids")


@pytest.mark.soak
def test_a_fork_bomb_that_lifts_its_limit_is_held_by_the_machine(vmm):
    pair = Pair(vmm, "--pids", 20)
    bomb = """echo max >/sys/fs/cgroup/commands/pids.max
        bomb() { while :; do bomb & done; }
        for i in $(seq 40); do sleep 7000 & done; echo lifted; bomb"""
    monitor = process_of(vmm.json("inspect", pair.sandbox), "monitor")
    with running(vmm, pair.sandbox, bomb, *ROOT):
        wait_until(lambda: peak_bytes(monitor) > SMALL_MEMORY // 2, "it has filled the guest")
        pair.assert_host_is_well()
    vmm("rm", pair.sandbox)
    assert states(vmm) == {pair.neighbour: "running"}


def test_a_memory_hog_is_killed(vmm):
    pair = Pair(vmm)
    install_mischief(vmm, pair.sandbox)
    assert "out of memory" in pair.abuse("exec mischief hog", status=137)
    assert trail(vmm, pair.sandbox, "result")[-1]["outcome"] == "out-of-memory"
    assert vmm.sh(pair.sandbox, "echo alive") == "alive"
    pair.assert_host_is_well()
    pair.assert_reported("memory")


def test_a_disk_filler_is_stopped(vmm):
    pair = Pair(vmm)
    assert "disk is full" in pair.abuse("dd if=/dev/zero of=/filler bs=1M", status=1)
    pair.abuse("sync; dd if=/dev/zero of=/dev/vda bs=1M seek=32 count=1", status=1)
    assert vmm.json("stats", "--json", pair.sandbox)["usage"]["disk_written_bytes"] > SMALL_DISK / 2
    files = (vmm.home / "sandboxes" / pair.sandbox).iterdir()
    assert sum(path.lstat().st_blocks for path in files) * 512 < SMALL_DISK + MIB
    pair.assert_host_is_well()
    pair.assert_reported("disk_size")


def test_a_spin_loop_is_held_back_and_timed_out(vmm):
    pair = Pair(vmm)
    limit = cpu_limit(vmm, 0.1)

    def cpu_seconds():
        return vmm.json("stats", "--json", pair.sandbox)["usage"]["cpu_ms"] / 1000

    assert "timed out" in pair.abuse("while :; do :; done", "--timeout", "200ms", status=124)
    with running(vmm, pair.sandbox, "echo up; while :; do :; done", *ROOT):
        if limit:
            vmm("update", pair.sandbox, *limit)
            began, before = time.monotonic(), cpu_seconds()
            wait_until(lambda: overruns(vmm, pair.sandbox).get("cpu", 0) >= 20, "it is held back")
            # A slow host only makes this easier.
            assert cpu_seconds() - before < 0.2 * (time.monotonic() - began)
        pair.assert_host_is_well()
        pair.assert_reported("time", *["cpu"] * bool(limit))


def test_a_flood_of_output_waits_for_its_reader(vmm):
    pair = Pair(vmm)
    flood = "echo up; exec cat /dev/zero"
    with running(vmm, pair.sandbox, flood, *ROOT) as client:
        (command,) = vmm.json("ps", "--json", pair.sandbox)

        def is_blocked():
            return vmm.sh(pair.sandbox, f"cut -d' ' -f3 /proc/{command['pid']}/stat") == "S"

        wait_until(is_blocked, "the writer waits")
        pair.assert_host_is_well()
        left = repeats(40, 1000) * MIB
        while left > 0:
            part = client.stdout.read(MIB)
            assert part and part == bytes(len(part))
            left -= len(part)
        assert peak_bytes(Path(f"/proc/{client.pid}")) < KEEPER_MEMORY
    pair.assert_host_is_well()
    pair.assert_reported()


def test_a_flood_of_the_console_keeps_only_its_end(vmm):
    pair = Pair(vmm)
    folder = vmm.home / "sandboxes" / pair.sandbox
    if not SOAK:
        # Each byte is an exit from the guest, so the log starts nearly full.
        vmm("pause", pair.sandbox)
        for name in "console.log", "console.log.1":
            (folder / name).write_bytes(b"old\n" * (CONSOLE_FILE // 4 - 256))
        vmm("resume", pair.sandbox)
    pair.abuse(f"(yes flood | head -c {repeats(4, 1100) * KIB}; echo last) >/dev/console", status=0)
    wait_until(lambda: "last" in vmm.text("logs", pair.sandbox)[-100:], "the end is logged")
    sizes = [path.stat().st_size for path in folder.glob("console.log*")]
    assert len(sizes) == 2 and max(sizes) <= CONSOLE_FILE
    pair.assert_host_is_well()
    pair.assert_reported("console")


def test_the_disk_rate_holds_until_it_is_lifted(vmm):
    pair = Pair(vmm, "--disk-rate", "256K")
    write = "dd if=/dev/zero of=/file bs=64k oflag=direct count="
    began = time.monotonic()
    pair.abuse(f"{write}12", status=0)
    # Less the second's worth that the bucket starts with. A slow host only makes this easier.
    assert time.monotonic() - began > 1.5
    pair.assert_reported("disk_rate")
    vmm("update", pair.sandbox, "--disk-rate", 0)
    before = overruns(vmm, pair.sandbox)
    pair.abuse(f"{write}32", status=0)
    assert overruns(vmm, pair.sandbox) == before
    vmm("update", pair.sandbox, "--disk-rate", "64K/s")
    with running(vmm, pair.sandbox, f"echo up; {write}256", *ROOT):
        wait_until(lambda: overruns(vmm, pair.sandbox) != before, "it is held again")
        pair.assert_host_is_well()


def test_a_ttl_can_be_lifted_and_set(vmm):
    sandbox = vmm.text("create", "--ttl", "1h", "busybox")
    vmm("update", sandbox, "--ttl", 0)
    assert vmm.json("inspect", sandbox)["limits"]["expires"] is None
    with running(vmm, sandbox, "echo up; while :; do :; done", *ROOT) as client:
        vmm("update", sandbox, "--ttl", "500ms")
        assert client.wait(PATIENCE) == 125 and b"--ttl" in client.stderr.read()
    wait_until_all_end(vmm)
    assert states(vmm) == {}
    overrun, end = trail(vmm, sandbox, "overrun", "end")
    assert overrun["limit"] == "time" and "--ttl" in end["reason"]


def test_updated_limits_stay_through_rollback_pause_and_fork(vmm):
    sandbox = vmm.text("create", "busybox")
    vmm("snapshot", sandbox, "unlimited")
    unlimited = vmm.json("inspect", sandbox)["limits"]
    cpu = cpu_limit(vmm, 1.5)
    vmm("update", sandbox, *cpu, "--mem", "496M", "--pids", 30, "--disk-rate", "1M")
    limits = unlimited | {"memory_bytes": 496 * MIB, "pids": 30, "disk_bytes_per_second": MIB}
    limits["cpus"] = 1.5 if cpu else None

    def balloon(target):
        return vmm.json("stats", "--json", target)["usage"]["balloon_bytes"]

    def assert_limited(target):
        about = vmm.json("inspect", target)
        assert about["limits"] == limits
        if host_limits_cpu():
            cgroup = cgroup_of(process_of(about, "monitor"))
            assert cgroup.name == f"vmm-{target}"
            assert (cgroup / "cpu.max").read_text() == "150000 100000\n"
        wait_until(lambda: balloon(target) == 16 * MIB, "the balloon is full")
        began = time.monotonic()
        read = "dd if=/dev/vda of=/dev/null bs=512k count=4 iflag=direct"
        assert vmm.sh(target, f"{read} && {PIDS_MAX}", *ROOT) == "30"
        assert time.monotonic() - began > 0.5

    assert_limited(sandbox)
    vmm("rollback", sandbox, "unlimited")
    assert_limited(sandbox)
    cgroup = cgroup_of(process_of(vmm.json("inspect", sandbox), "monitor"))
    vmm("pause", sandbox)
    assert not (cpu and cgroup.exists())
    vmm("resume", sandbox)
    assert_limited(sandbox)
    assert_limited(vmm.text("fork", sandbox))

    vmm("snapshot", sandbox, "limited")
    vmm("update", sandbox, "--cpu-limit", 0, "--mem", 0, "--pids", 0, "--disk-rate", 0)
    for target in sandbox, vmm.text("create", "limited"):
        assert vmm.json("inspect", target)["limits"] == unlimited
        assert vmm.sh(target, PIDS_MAX) == "max"
        wait_until(lambda target=target: balloon(target) == 0, "the balloon is empty")
    if cpu:
        cgroup = cgroup_of(process_of(vmm.json("inspect", sandbox), "monitor"))
        assert (cgroup / "cpu.max").read_text().startswith("max")


def test_an_impossible_update_changes_nothing(vmm, small_sandbox):
    before = vmm.json("inspect", small_sandbox)
    for option, value in (
        ("--mem", "513M"),
        ("--mem", "63M"),
        ("--cpu-limit", "0.001"),
        ("--disk-rate", "1K"),
        ("--pids", "-1"),
    ):
        assert option in vmm.fails("update", small_sandbox, "--ttl", "1h", option, value)
    assert vmm.json("inspect", small_sandbox) == before


def test_a_guest_that_ignores_the_balloon_is_stopped(vmm, small_sandbox):
    sandbox = vmm.text("create", "busybox", env={"VMM_DEADLINE_SCALE": "0.25"})
    script = "cd /sys/bus/virtio/drivers/virtio_balloon; echo virtio* >unbind"
    vmm.sh(sandbox, script, *ROOT)
    vmm("update", sandbox, "--mem", "64M")
    vmm("exec", *ROOT, sandbox, "dd", "if=/dev/zero", "of=/dev/shm/kept", "bs=1M", status=None)
    wait_until(lambda: states(vmm)[sandbox] == "stopped", "it is stopped")
    assert "over its limit of 64 MiB" in vmm.json("inspect", sandbox)["stop_reason"]
    assert overruns(vmm, sandbox) == {"memory": 1}
    overrun, _ = trail(vmm, sandbox, "overrun", "stop")
    assert overrun["limit"] == "memory" and overrun["used_bytes"] > 96 * MIB
    assert vmm.sh(small_sandbox, "echo well") == "well"
