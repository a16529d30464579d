"""What each kind of rule lets out of a real guest, judged by what the mock hosts receive."""

import pytest
from harness import wait_until
from mock_dns import AAAA, TXT, A
from mock_namespaces import (
    DNS_V4,
    DNS_V6,
    FIRST_V4,
    FIRST_V6,
    NEAR,
    NEAR_V4,
    PRIVATE_V4,
    SECOND_V4,
    SECOND_V6,
)
from mock_network import (
    CLOSED,
    ECHO,
    GREETING,
    GREETING_LINE,
    HALF_CLOSE,
    HALF_CLOSE_REPLY,
    HTTP,
    OTHER_HTTP,
    echo,
)
from network_tools import HOST, Guest, allow, gateways_of, hello, hint

RESOLVER, GUEST_V4 = "192.0.0.1", "192.0.0.2"


@pytest.mark.parametrize("rules", [[], ["allowed.test:80"]], ids=["no rule", "one rule"])
def test_nothing_unlisted_leaves_whatever_root_does(near, world, rules):
    guest = Guest.start(near, *allow(*rules))
    attempts = {("resolve", "leak.other.test"): "unknown"}
    for server in RESOLVER, DNS_V4, DNS_V6:
        for kind in A, AAAA, TXT:
            attempts["query", server, "leak.other.test", kind] = "unknown"
    for address in FIRST_V4, FIRST_V6:
        attempts["connect", address, HTTP] = attempts["datagram", address, ECHO] = "refused"
        attempts["ping", address] = "sent"
    for source in GUEST_V4, NEAR_V4:
        attempts["forge", source, FIRST_V4, ECHO] = "sent"
    # Last, so that its refusal shows that all before it has been dealt with.
    attempts["connect", SECOND_V4, ECHO] = "refused"

    with world.sniffing() as destinations:
        guest.expect(attempts)
        assert hint("leak.other.test") in guest.stderr
        assert hint(f"{FIRST_V4}:{HTTP}") in guest.stderr
        over_tcp = guest.call(("query", DNS_V4, "leak.other.test", TXT, "tcp"))
        assert over_tcp == ["unknown" if rules else "refused"]
        guest.run(f"""set -e; echo nameserver {DNS_V4} >/etc/resolv.conf
            ip route replace default via {NEAR_V4} dev eth0 onlink
            ip -6 route add {FIRST_V6} via fe80::1 dev eth0""")
        guest.expect(attempts)
    assert destinations == world.visits == world.zone.queries == []
    assert bool(gateways_of(guest.id)) == bool(rules)


def test_a_run_with_no_rule_says_what_would_allow_it(near):
    done = near("run", "probe", "--", "curl", "-s", "http://allowed.test", status=6)
    assert done.stderr.decode().splitlines() == [hint("allowed.test")]


def test_a_name_rule_needs_both_the_name_and_an_address_of_that_name(near, world):
    guest = Guest.start(near, *allow("allowed.test:80,443", "*.allowed.test:80"))
    guest.expect(
        {
            ("connect", FIRST_V4, HTTP): "refused",
            ("resolve", "allowed.test"): [FIRST_V6, FIRST_V4],
            ("http", "allowed.test"): hello("allowed.test"),
            ("https", FIRST_V4, "allowed.test"): hello("allowed.test"),
            ("https", FIRST_V6, "allowed.test", 150): hello("allowed.test"),
            ("http", FIRST_V6, HTTP, "ALLOWED.test."): hello("ALLOWED.test."),
            ("http", "a.allowed.test"): hello("a.allowed.test"),
        }
    )
    assert guest.stderr.count("vmm: denied") == 1
    world.reset()
    guest.expect(
        {
            ("http", FIRST_V4, HTTP, "sibling.test"): "turned away",
            ("https", FIRST_V4, "sibling.test"): "turned away",
            ("https", FIRST_V4, "sibling.test", 150): "turned away",
            ("https", FIRST_V4, "a.allowed.test"): "turned away",
            ("http", FIRST_V4): "turned away",
            ("http", FIRST_V4, HTTP, "allowed.test\0.other.test"): "turned away",
            ("http", SECOND_V4, HTTP, "allowed.test"): "refused",
            ("https", SECOND_V6, "allowed.test"): "refused",
            ("http", "allowed.test", OTHER_HTTP): "refused",
            ("datagram", FIRST_V4, ECHO): "refused",
            ("resolve", "notallowed.test"): "unknown",
            ("resolve", "allowed.test.other.test"): "unknown",
            ("query", RESOLVER, "other.test\0.allowed.test"): "unknown",
            ("query", RESOLVER, "other\u3002allowed.test"): "unknown",
        }
    )
    assert "denied sibling.test" in guest.stderr
    assert world.requests == []
    assert {visit.address for visit in world.visits} <= {FIRST_V4}
    assert world.zone.names_asked() <= {"allowed.test"}


def test_address_rules_cover_what_they_list_on_both_protocols_and_families(near, world):
    rules = f"{FIRST_V4}:{ECHO}", f"tcp://[2001:db8:1::10/124]:{ECHO}", f"udp://[{SECOND_V6}]"
    guest = Guest.start(near, *allow(*rules))
    reached = {("tcp", FIRST_V4), ("udp", FIRST_V4), ("tcp", FIRST_V6), ("udp", SECOND_V6)}
    attempts = {("ping", FIRST_V4): "sent", ("connect", FIRST_V4, HTTP): "refused"}
    for protocol, call in ("tcp", "echo"), ("udp", "datagram"):
        for address in FIRST_V4, FIRST_V6, SECOND_V4, SECOND_V6:
            is_listed = (protocol, address) in reached
            attempts[call, address, ECHO] = "echoed" if is_listed else "refused"
    guest.expect(attempts)
    assert {(visit.protocol, visit.address) for visit in world.visits} == reached
    assert {visit.port for visit in world.visits} == {ECHO}


def test_public_leaves_out_what_is_denied_private_or_the_hosts_own(near, world):
    port = world.serve(echo, side=NEAR)
    guest = Guest.start(
        near, *allow("public", "private.test"), "--deny", "sibling.test", "--deny", SECOND_V4
    )
    guest.expect(
        {
            ("http", "allowed.test"): hello("allowed.test"),
            ("echo", SECOND_V6, ECHO): "echoed",
            ("resolve", "sibling.test"): "unknown",
            ("http", FIRST_V4, HTTP, "sibling.test"): "turned away",
            ("connect", SECOND_V4, ECHO): "refused",
        }
    )
    world.reset()
    inward = [
        *(("echo", host, ECHO) for host in (PRIVATE_V4, "private.test", "mapped.test")),
        *(("echo", host, port) for host in (NEAR_V4, "own.test", HOST, "loopback.test")),
        ("echo", f"64:ff9b::{PRIVATE_V4}", ECHO),
        ("datagram", PRIVATE_V4, ECHO),
    ]
    assert set(guest.call(*inward)) <= {"refused", "unknown"}
    assert hint(f"{PRIVATE_V4}:{ECHO}") in guest.stderr
    assert world.visits == []

    guest.net("--add", *allow(f"{PRIVATE_V4}:{ECHO}", f"127.0.0.1:{port}"))
    guest.expect(
        {
            ("echo", "private.test", ECHO): "echoed",
            ("echo", HOST, port): "echoed",
            ("echo", "loopback.test", port): "echoed",
            ("echo", NEAR_V4, port): "refused",
            ("echo", HOST, world.serve(echo, side=NEAR)): "refused",
        }
    )


def test_a_chain_of_short_lived_names_works_with_only_its_first_listed(near, world):
    world.zone.ttls = {"chain.test": 1, "middle.cdn.test": 0, "edge.cdn.test": 1}
    guest = Guest.start(near, *allow("chain.test:80", f"tcp://chain.test:{ECHO}"))
    guest.expect({("hold", "stream", "chain.test", ECHO): "echoed"})
    guest.run("sleep 1.1")
    guest.expect(
        {
            ("use", "stream"): "echoed",
            ("http", SECOND_V4, HTTP, "chain.test"): hello("chain.test"),
            ("http", SECOND_V4, HTTP, "edge.cdn.test"): "turned away",
            ("connect", SECOND_V4, OTHER_HTTP): "refused",
            ("query", DNS_V6, "chain.test", A, "tcp"): "answered",
        }
    )


def test_connections_behave_as_the_servers_own_and_are_audited(near, world):
    rule = f"tcp://api.test:{HALF_CLOSE}"
    guest = Guest.start(near, *allow(f"api.test:{GREETING},{CLOSED}", rule))
    guest.expect(
        {
            ("greeting", "api.test", GREETING): GREETING_LINE.decode(),
            ("connect", "api.test", CLOSED): "refused",
            ("half_close", "api.test", HALF_CLOSE): len(HALF_CLOSE_REPLY),
            ("connect", SECOND_V4, ECHO): "refused",
            ("resolve", "other.test"): "unknown",
        }
    )
    wait_until(lambda: all(visit.ended for visit in world.visits), "the servers see each close")

    lookup = guest.event("lookup", name="api.test", type="A", verdict="allowed")
    assert lookup["addresses"] == [FIRST_V4] and "api.test" in lookup["rule"]
    assert guest.event("lookup", name="other.test")["verdict"] == "denied"
    whole = guest.event("connection", port=HALF_CLOSE, protocol="tcp", address=FIRST_V4)
    assert (whole["host"], whole["verdict"], whole["rule"]) == ("api.test", "allowed", rule)
    assert (whole["bytes_out"], whole["bytes_in"]) == (len("that is all"), len(HALF_CLOSE_REPLY))
    assert whole["duration_us"] > 0 and lookup["duration_us"] > 0
    assert guest.event("connection", port=CLOSED)["verdict"] == "failed"
    assert guest.event("connection", address=SECOND_V4)["verdict"] == "denied"


def test_a_live_change_cuts_what_it_no_longer_allows_and_a_bad_one_changes_nothing(near, tmp_path):
    guest = Guest.start(near)
    guest.expect({("echo", FIRST_V4, ECHO): "refused"})
    rules = tmp_path / "rules"
    rules.write_text(f"\ufeff# mocks\r\n{FIRST_V4}:{ECHO}\r\n\r\n  TCP://Other.Test. \r\n")
    guest.net("--allow-file", rules)
    guest.expect(
        {
            ("hold", "kept", FIRST_V4, ECHO): "echoed",
            ("hold", "cut", "other.test", ECHO): "echoed",
        }
    )

    before = guest.net("--json").stdout
    rules.write_text("sibling.test\n\n203.0.113.0/33\n")
    message = near.fails("net", guest.id, "--allow-file", rules)
    assert "203.0.113.0/33" in message and ("line 3" in message or f"{rules}:3" in message)
    assert "0x7f.1" in near.fails("net", guest.id, *allow("sibling.test", "0x7f.1"))
    assert guest.net("--json").stdout == before
    guest.expect({("use", "cut"): "echoed", ("resolve", "sibling.test"): "unknown"})

    guest.net("--deny", "other.test")
    guest.expect({("listen_to", "cut"): "reset", ("use", "kept"): "echoed"})
    guest.net("--clear")
    guest.expect({("listen_to", "kept"): "reset", ("echo", FIRST_V4, ECHO): "refused"})


def test_a_program_approves_each_unlisted_destination(near, world, tmp_path):
    log, program = tmp_path / "asked", tmp_path / "approve"
    program.write_text(f"""#!/bin/sh
        echo "$VMM_SANDBOX $*" >>{log}
        case $1 in api.test | {SECOND_V4}) echo yes ;; other.test) echo no ;; esac\n""")
    program.chmod(0o755)
    guest = Guest.start(near, *allow("allowed.test"), "--ask", program)
    guest.expect(
        {
            ("http", "allowed.test"): hello("allowed.test"),
            ("http", "api.test"): hello("api.test"),
            ("datagram", SECOND_V4, ECHO): "echoed",
            ("http", "other.test"): "refused",
            ("http", "sibling.test"): "refused",
            ("connect", PRIVATE_V4, ECHO): "refused",
        }
    )
    asked = ["api.test 80 tcp", f"{SECOND_V4} 7 udp", "other.test 80 tcp", "sibling.test 80 tcp"]
    assert log.read_text().splitlines() == [f"{guest.id} {question}" for question in asked]
    assert world.zone.names_asked() == {"allowed.test", "api.test"}
    assert [request.headers["host"] for request in world.requests] == ["allowed.test", "api.test"]
    assert guest.event("connection", host="api.test")["rule"] == "ask"
