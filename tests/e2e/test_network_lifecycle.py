"""The network through forks, rollbacks and pauses, on other hosts, and under floods."""

import os
import signal
import socket
import time

import pytest
from harness import PATIENCE, repeats, wait_until
from jail_tools import KIB, MIB, Wrapped, overruns, peak_bytes, status_of, trail, without
from mock_namespaces import DNS_V4, FAR, FIRST_V4, NEAR, NEAR_V4, SECOND_V4
from mock_network import ECHO, HTTP, echo
from network_tools import HOST, Guest, allow, gateway_of, gateways_of, hello, hint
from processes import descriptor_count, wait_until_all_end
from snapshot_tools import states

MOST_CONNECTIONS, MOST_LOOKUPS = 1024, 64


def test_a_fork_inherits_the_rules_and_none_of_the_connections(near):
    parent = Guest.start(near, *allow("tcp://api.test"))
    parent.expect({("hold", "stream", "api.test", ECHO): "echoed"})
    child = parent.fork()
    child.expect(
        {
            ("listen_to", "stream"): "reset",
            # The guest may remember an address, and not look it up again.
            ("echo", FIRST_V4, ECHO): "echoed",
            ("echo", "api.test", ECHO): "echoed",
            ("echo", SECOND_V4, ECHO): "refused",
        }
    )
    child.net("--clear")
    parent.expect({("use", "stream"): "echoed", ("echo", "api.test", ECHO): "echoed"})


def test_rollback_and_pause_reset_connections_and_keep_the_latest_rules(near, world):
    guest = Guest.start(near, *allow(FIRST_V4, SECOND_V4))
    guest.expect({("hold", "before", FIRST_V4, ECHO): "echoed"})
    near("snapshot", guest.id, "wide")
    guest.expect({("use", "before"): "echoed", ("hold", "after", FIRST_V4, ECHO): "echoed"})
    guest.net(*allow(FIRST_V4))
    narrow = {("echo", SECOND_V4, ECHO): "refused", ("hold", "new", FIRST_V4, ECHO): "echoed"}

    near("rollback", guest.id, "wide")
    wait_until(lambda: all(visit.ended for visit in world.visits), "the server sees both end")
    guest.expect({("listen_to", "before"): "reset"} | narrow)

    near("pause", guest.id)
    wait_until(lambda: not gateways_of(guest.id), "the gateway has ended")
    guest.expect({("listen_to", "new"): "reset"} | narrow)

    Guest(near, near.text("create", "wide")).expect(
        {("listen_to", "before"): "reset", ("echo", FIRST_V4, ECHO): "refused"}
    )


def test_a_gateway_and_its_sandbox_end_together(near):
    for victim in "vmm-gateway", "vmm-steward", "keeper", None:
        guest = Guest.start(near, *allow(FIRST_V4))
        guest.expect({("hold", "stream", FIRST_V4, ECHO): "echoed"})
        if victim in ("vmm-gateway", "vmm-steward"):
            os.kill(int(gateway_of(guest.id, victim).name), signal.SIGKILL)
            wait_until(lambda id=guest.id: states(near)[id] == "stopped", "the sandbox has stopped")
            assert "gateway" in near.json("inspect", guest.id)["stop_reason"]
        elif victim == "keeper":
            os.kill(near.json("inspect", guest.id)["keeper_pid"], signal.SIGKILL)
        else:
            near("rm", guest.id)
        wait_until(lambda sandbox=guest.id: not gateways_of(sandbox), "the gateway has ended")
    near("run", "--dns", DNS_V4, *allow(FIRST_V4), "probe", "--", "true")
    near("rm", "--all")
    wait_until_all_end(near)


def ask_through(world, published, text):
    address, port = published.split(":")
    with world.dial(address, int(port)) as client:
        client.settimeout(PATIENCE)
        client.sendall(text)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


def test_a_published_port_reaches_guest_loopback_and_other_sandboxes_need_a_rule(near, world):
    server = Guest.start(near)
    server.expect({("serve", "127.0.0.1", 3000): "serving", ("serve", "::1", 3001): "serving"})
    published, over_v6 = (near.text("port", server.id, port) for port in (3000, 3001))
    port = int(published.removeprefix("127.0.0.1:"))
    long = os.urandom(300 * KIB)
    assert ask_through(world, published, long) == b"guest got " + long
    assert ask_through(world, over_v6, b"six") == b"guest got six"
    assert published in near.text("port", server.id)
    with pytest.raises(ConnectionRefusedError):
        world.dial(NEAR_V4, port)

    client = Guest.start(near, *allow("public"))
    client.expect({("tell", HOST, port, "hi"): "refused"})
    assert f"--allow {published}" in client.stderr
    client.net(*allow(published))
    client.expect({("tell", HOST, port, "hi"): "guest got hi"})

    near("pause", server.id)
    near("resume", server.id)
    assert ask_through(world, published, b"again") == b"guest got again"
    assert near.text("port", server.fork().id).count("127.0.0.1") == 0
    near("port", "--remove", server.id, port)
    client.expect({("tell", HOST, port, "hi"): "refused"})


def test_an_operators_tap_is_an_ordinary_card_and_takes_no_rules(near, world):
    world.namespaces.ip(
        NEAR,
        f"tuntap add own0 mode tap user {os.geteuid()}",
        "address add 192.0.2.1/24 dev own0",
        "link set own0 up",
    )
    try:
        for flags in allow("public"), ["--deny", FIRST_V4], ["--secret", "PATH@api.test"]:
            assert "--tap" in near.fails("create", "--tap", "own0", *flags, "probe")
        assert "absent0" in near.fails("create", "--tap", "absent0", "probe")
        guest = Guest(near, near.text("create", "--tap", "own0", "probe"))
        guest.run("ip address add 192.0.2.2/24 dev eth0 && ip link set eth0 up")
        guest.expect({("echo", "192.0.2.1", world.serve(echo, side=NEAR)): "echoed"})
        assert "--tap" in near.fails("net", guest.id, *allow("public"))
        assert gateways_of(guest.id) == []
    finally:
        near("rm", "--all")
        world.namespaces.ip(NEAR, "link delete own0")


def test_the_rate_limit_slows_a_download_and_loses_none_of_it(near):
    rate, size = 256 * KIB, MIB
    guest = Guest.start(near, *allow(FIRST_V4), "--net-rate", rate)
    began = time.monotonic()
    guest.expect({("download", FIRST_V4, size): size})
    # A floor, which no slow host can break. It leaves room for a burst.
    assert time.monotonic() - began > size / rate / 2
    assert any("net" in limit for limit in overruns(near, guest.id))


def test_the_network_works_where_io_uring_is_forbidden(near):
    host = without(near, "io_uring")
    guest = Guest.start(host, *allow("allowed.test", FIRST_V4))
    assert near.json("inspect", guest.id)["io"] == "epoll"
    guest.expect(
        {
            ("https", "allowed.test"): hello("allowed.test"),
            ("download", FIRST_V4, 4 * MIB): 4 * MIB,
            ("connect", SECOND_V4, HTTP): "refused",
        }
    )


def test_an_ordinary_user_gets_a_jailed_gateway(ordinary_user, world):
    user = Wrapped(ordinary_user, *world.prefix)
    flags = "--dns", DNS_V4, *allow("allowed.test"), "--secret", "TOKEN@api.test"
    sandbox = user.text("create", *flags, "busybox", env={"TOKEN": "value"})
    script = "busybox wget -qO- http://allowed.test; ! busybox wget -qO- http://other.test"
    done = user("exec", sandbox, "--", "sh", "-c", script)
    assert done.stdout.decode().strip() == hello("allowed.test")
    assert hint("other.test") in done.stderr.decode()
    assert all(user.json("inspect", sandbox)["jail"].values())
    gateway = gateway_of(sandbox)
    status = status_of(gateway)
    assert "0" not in status["Uid"].split() and int(status["CapEff"], 16) == 0
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


def descriptors_in(gateway):
    """Only root may list them. From Linux 6.2, the folder's size is their number."""
    return (gateway / "fd").stat().st_size or descriptor_count(gateway.name)


def test_closed_connections_leave_nothing_behind(near, world):
    guest = Guest.start(near, *allow(FIRST_V4))
    guest.expect({("churn", FIRST_V4, ECHO, 20): 20})
    gateway = gateway_of(guest.id)
    descriptors, memory = descriptors_in(gateway), peak_bytes(gateway)
    count = repeats(100, 500)
    for _ in range(repeats(1, 20)):
        guest.expect({("churn", FIRST_V4, ECHO, count): count})
    wait_until(lambda: all(visit.ended for visit in world.visits), "the server sees each close")
    wait_until(lambda: descriptors_in(gateway) <= descriptors, "the table is empty")
    assert peak_bytes(gateway) - memory < MIB


@pytest.mark.soak
def test_floods_stop_at_the_limits_with_flat_memory(near, world):
    world.zone.unanswered.add("*.slow.allowed.test")
    guest = Guest.start(near, *allow("*.allowed.test", FIRST_V4))
    # The kernel completes these, so that the mock needs no thread or descriptor for each.
    with world.namespaces.socket(FAR, bind=(FIRST_V4, 0)) as listener:
        listener.listen(4096)
        port = listener.getsockname()[1]
        guest.expect({("hoard", FIRST_V4, port, MOST_CONNECTIONS + 10): MOST_CONNECTIONS})
    gateway = gateway_of(guest.id)
    assert guest.event("connection", verdict="limited")["port"] == port
    memory = peak_bytes(gateway)
    assert memory < 32 * MIB

    guest.expect({("flood_lookups", "slow.allowed.test", 2 * MOST_LOOKUPS): "failed"})
    guest.expect({("flood_lookups", "other.test", repeats(1000, 100_000)): "unknown"})
    wait_until(lambda: guest.call(("echo", FIRST_V4, ECHO)) == ["echoed"], "there is room again")
    assert all(name.endswith(".slow.allowed.test") for name in world.zone.names_asked())
    assert len(world.zone.names_asked()) == MOST_LOOKUPS
    assert peak_bytes(gateway) - memory < 2 * MIB
    assert any(event["verdict"] == "limited" for event in trail(near, guest.id, "lookup"))
