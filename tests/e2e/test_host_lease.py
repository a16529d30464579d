"""Keepers obey their host's lease, with no server."""

import contextlib
import fcntl
import os
import time
from pathlib import Path

import pytest
from agent_client import Agent, receive, send
from harness import wait_until
from jail_tools import trail
from mock_namespaces import FIRST_V4
from mock_network import ECHO
from network_tools import Guest, allow, gateways_of
from processes import cpu_seconds
from snapshot_tools import ROOT, create_with_state, failure_of, read_state, running, states

SNAPSHOT, BIND = 0x103, 0x10C
HOUR = 3600


def grant(vmm, seconds):
    until = time.clock_gettime_ns(time.CLOCK_BOOTTIME) + seconds * 10**9
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    (vmm.home / "lease.new").symlink_to(f"{until:016x}@{boot}")
    (vmm.home / "lease.new").replace(vmm.home / "lease")


@pytest.fixture
def host(vmm):
    yield vmm
    (vmm.home / "lease").unlink(missing_ok=True)


def ask(vmm, sandbox, request):
    stream = Agent(vmm, sandbox).open(lambda stream, path: stream.connect(path), "socket")
    send(stream, request)
    return stream


def bind(vmm, sandbox, seconds):
    grant(vmm, seconds)
    with ask(vmm, sandbox, BIND) as stream:
        receive(stream)


@contextlib.contextmanager
def store_locked(vmm):
    """A keeper that begins a checkpoint waits, and serves nothing, until this ends."""
    folder = os.open(vmm.home, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def stands_still(monitor):
    before = cpu_seconds(monitor)
    time.sleep(0.5)
    return cpu_seconds(monitor) == before


def wait_until_paused(vmm, sandbox):
    wait_until(lambda: states(vmm)[sandbox] == "paused", "the sandbox is paused")


def test_a_guest_halts_when_the_lease_runs_out_and_loses_nothing(host):
    sandbox = create_with_state(host, "kept", "--ttl", "1h")
    host("exec", "-d", sandbox, "--", "sh", "-c", "while :; do :; done")
    monitor = host.json("inspect", sandbox)["monitor_pid"]
    obstacle = host.home / "sandboxes" / sandbox / "record.new"

    with store_locked(host):
        bind(host, sandbox, 1)
        obstacle.mkdir()  # a pause now fails at its last step
        ask(host, sandbox, SNAPSHOT).close()
        wait_until(lambda: stands_still(monitor), "the guest halts while its keeper is stuck")
    wait_until(lambda: trail(host, sandbox, "halt"), "the pause has failed")
    wait_until(lambda: stands_still(monitor), "the guest is still halted")
    assert "no lease" in host.fails("exec", sandbox, "--", "true")

    obstacle.rmdir()
    host("pause", sandbox)
    assert [(entry["state"], entry["expires"]) for entry in host.json("ls", "--json")] == [
        ("paused", None)
    ]
    for command in "resume", "fork":
        assert "no lease" in host.fails(command, sandbox)
    grant(host, HOUR)
    assert read_state(host, sandbox) == "kept"


@pytest.mark.soak
def test_forks_are_bound_and_copies_of_snapshots_are_not(host):
    sandbox = create_with_state(host, "kept")
    bind(host, sandbox, 10)
    grant(host, HOUR)
    host("snapshot", sandbox, "base")
    child, free = host.text("fork", sandbox), host.text("create", "base")
    time.sleep(11)
    assert set(states(host).values()) == {"running"}

    grant(host, 0)
    assert "lease" in host.fails("rollback", sandbox, "base")
    for bound in sandbox, child:
        wait_until_paused(host, bound)
        assert "lease ran out" in trail(host, bound, "pause")[0]["reason"]
        assert "no lease" in host.fails("exec", bound, "--", "true")
    assert read_state(host, free) == "kept"


@pytest.mark.soak
def test_an_atomic_command_is_undone_before_the_pause(host):
    sandbox = create_with_state(host, "kept", "--cpus", 2)
    with running(host, sandbox, "echo half >/state; echo begun; cat", "--atomic", *ROOT) as client:
        bind(host, sandbox, 1)
        assert failure_of(client)
    wait_until_paused(host, sandbox)
    grant(host, HOUR)
    assert read_state(host, sandbox) == "kept"


@pytest.mark.soak
def test_the_gateway_ends_even_while_the_keeper_is_stuck(near, world):
    guest = Guest.start(near, *allow(FIRST_V4))
    guest.expect({("hold", "stream", FIRST_V4, ECHO): "echoed"})
    with store_locked(near):
        bind(near, guest.id, 1)
        ask(near, guest.id, SNAPSHOT).close()
        wait_until(lambda: all(visit.ended for visit in world.visits), "the server sees the end")
        wait_until(lambda: not gateways_of(guest.id), "the gateway has ended")
    wait_until_paused(near, guest.id)
    grant(near, HOUR)
    guest.expect({("listen_to", "stream"): "reset", ("echo", FIRST_V4, ECHO): "echoed"})
