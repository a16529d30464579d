"""The gateway's corner cases and limits, at native speed. See gateway_rig."""

import contextlib
import os
import resource
import socket
import ssl
import struct
import threading

import pytest
from gateway_rig import RESET, RESOLVER, Gateway, addresses_in, make_query, secret_for
from harness import repeats, wait_until
from mock_dns import AAAA, TXT
from mock_namespaces import (
    DNS_V4,
    DNS_V6,
    FIRST_V4,
    FIRST_V6,
    NEAR,
    NEAR_V4,
    NEAR_V6,
    PRIVATE_V4,
    SECOND_V4,
    SILENT_V4,
)
from mock_network import (
    CLOSED,
    ECHO,
    GREETING,
    GREETING_LINE,
    HALF_CLOSE,
    HALF_CLOSE_REPLY,
    HTTP,
    HTTPS,
    OTHER_HTTP,
    echo,
)

pytestmark = pytest.mark.native

UDP = socket.SOCK_DGRAM
SERVER_FAILURE, NO_SUCH_NAME = 2, 3
HTTPS_RECORD = 65
MAX_CONNECTIONS, MAX_UDP_FLOWS, MAX_LOOKUPS = 1024, 256, 64
# For tests that no deadline of the gateway's may cut short, and for those that wait for one.
UNHURRIED, HASTY = 100, 0.05


@pytest.fixture
def start(world, tmp_path):
    with contextlib.ExitStack() as started:
        yield lambda time_scale=UNHURRIED, **settings: started.enter_context(
            contextlib.closing(Gateway(world, tmp_path, time_scale, **settings))
        )


def read_all(client):
    return b"".join(iter(lambda: client.recv(1 << 20), b""))


def echoes(client, data=b"ping"):
    client.sendall(data)
    return client.recv(65536) == data


def get(client, host, path="/"):
    """The status of one request, on a connection that stays open."""
    client.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
    with client.makefile("rb") as reply:
        head = list(iter(reply.readline, b"\r\n"))
        length = next(line for line in head if line.lower().startswith(b"content-length"))
        reply.read(int(length.split()[1]))
    return int(head[0].split()[1])


def client_hello(name, padding=0):
    context, hello = ssl.create_default_context(), ssl.MemoryBIO()
    context.set_alpn_protocols([f"{number:0200}" for number in range(padding // 200)] + ["h2"])
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), hello, server_hostname=name).do_handshake()
    return hello.read()


def reset_on_close(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def refuses(gateway, address, port):
    with pytest.raises(ConnectionRefusedError):
        gateway.connect(address, port)
    return True


@pytest.mark.parametrize("address", [FIRST_V4, FIRST_V6])
def test_a_connection_behaves_as_the_servers_own(start, address):
    gateway = start(allow=[address])
    assert refuses(gateway, address, CLOSED)
    assert gateway.event(port=CLOSED)["verdict"] == "failed"
    with gateway.connect(address, GREETING) as client:
        assert client.recv(100) == GREETING_LINE
    with gateway.connect(address, HALF_CLOSE) as client:
        client.sendall(b"question")
        client.shutdown(socket.SHUT_WR)
        assert read_all(client) == HALF_CLOSE_REPLY
    report = gateway.event(port=HALF_CLOSE, kind="connection")
    assert (report["bytes_out"], report["bytes_in"]) == (8, len(HALF_CLOSE_REPLY))
    with gateway.connect(address, ECHO, UDP) as client:
        assert echoes(client, os.urandom(9000))
    with gateway.connect(address, CLOSED, UDP) as client, pytest.raises(ConnectionRefusedError):
        echoes(client)


def test_a_slow_reader_gets_every_byte_in_flat_memory(start):
    gateway, data = start(allow=[FIRST_V4]), b"\0" + os.urandom(64 << 20)
    with gateway.connect(FIRST_V4, ECHO) as client:
        writer = threading.Thread(target=lambda: (client.sendall(data), client.shutdown(1)))
        writer.start()
        writer.join(0.5)
        assert read_all(client) == data
        writer.join()
    assert int(gateway.status()["RssAnon"].split()[0]) < 4096


def test_a_servers_reset_follows_its_last_bytes(start, world):
    def answer_and_reset(connection, _visit):
        connection.recv(1)
        connection.sendall(b"last words")
        reset_on_close(connection)

    port = world.serve(answer_and_reset)
    with start(allow=[FIRST_V4]).connect(FIRST_V4, port) as client:
        client.sendall(b"\0")
        assert client.recv(100) == b"last words"
        with pytest.raises(ConnectionResetError):
            client.recv(100)


def test_bytes_after_an_urgent_one_arrive(start):
    gateway = start(allow=[FIRST_V4])
    with gateway.connect(FIRST_V4, ECHO) as client:
        assert echoes(client, b"\0")
        client.send(b"!", socket.MSG_OOB)
        assert echoes(client)


def test_a_reply_outlasts_a_server_that_would_not_read_on(start, world):
    reply = os.urandom(100_000)

    def answer_early(connection, _visit):
        connection.recv(1)
        connection.sendall(reply)

    gateway = start(allow=[FIRST_V4])
    with gateway.connect(FIRST_V4, world.serve(answer_early), window=4096) as client:
        client.sendall(b"\0")
        wait_until(lambda: world.visits and world.visits[0].ended, "the server has closed")
        with contextlib.suppress(OSError):
            while not any(event["kind"] == "connection" for event in gateway.events):
                client.send(b"more")
            client.send(b"more")
        with client.makefile("rb") as stream:
            assert stream.read(len(reply)) == reply


@pytest.mark.parametrize("hang_up", [reset_on_close, lambda _: None])
def test_a_secrets_server_that_hangs_up_in_the_handshake_is_explained(start, world, hang_up):
    port = world.serve(lambda connection, _: (connection.recv(65536), hang_up(connection)))
    certificate, settings = secret_for(f"api.test:{port}")
    gateway, context = start(**settings), ssl.create_default_context(cadata=certificate)
    plain = gateway.connect_by_name("api.test", port)
    with context.wrap_socket(plain, server_hostname="api.test") as client:
        wait_until(lambda: world.visits and world.visits[0].ended, "the server has closed")
        assert get(client, "api.test") == 502
    assert "TLS with api.test failed" in gateway.event(verdict="failed")["reason"]


def test_a_server_that_never_answers_is_given_up(start):
    gateway = start(HASTY, allow=[SILENT_V4])
    assert refuses(gateway, SILENT_V4, HTTP)
    assert "timed out" in gateway.event(verdict="failed")["reason"]


@pytest.mark.parametrize("resolver", [RESOLVER, DNS_V4, DNS_V6, SECOND_V4])
def test_no_unlisted_name_goes_upstream(start, world, resolver):
    gateway = start(allow=["allowed.test", "0.0.0.0/0", "::/0"])
    names = ["leak.test", "x.allowed.test", "allowed.test.x", "allowed.test\0", "notallowed.test"]
    queries = [make_query(name, kind) for name in names for kind in (1, TXT, AAAA, 255)]
    assert {gateway.query(query, resolver)[3] & 15 for query in queries} == {NO_SUCH_NAME}
    with gateway.connect(resolver, 53) as client, client.makefile("rb") as replies:
        for query in *queries, make_query("AlloweD.test"):
            client.sendall(len(query).to_bytes(2, "big") + query)
        client.shutdown(socket.SHUT_WR)
        got = [replies.read(int.from_bytes(replies.read(2), "big")) for _ in range(21)]
        assert replies.read() == b""
    assert [reply[3] & 15 for reply in got] == [NO_SUCH_NAME] * 20 + [0]
    assert addresses_in(got[-1]) == [FIRST_V4]
    with pytest.raises(ConnectionRefusedError):
        gateway.query(b"not a query, but data for a server", resolver)
    assert (world.zone.names_asked(), world.visits) == ({"allowed.test"}, [])


def test_records_of_an_allowed_name(start, world):
    world.zone.records["text.test"] = [b"a" * 250, b"b" * 250, b"c" * 250]
    gateway = start(allow=["*.test"])
    assert gateway.resolve("chain.test") == [SECOND_V4]
    assert gateway.resolve("allowed.test", AAAA) == [FIRST_V6]
    assert gateway.query(make_query("absent.test"))[3] & 15 == NO_SUCH_NAME
    assert gateway.query(make_query("text.test", TXT))[2] & 2, "it must ask for TCP"
    assert "tcp" in {query.transport for query in world.zone.queries}
    assert gateway.resolve("sibling.test", HTTPS_RECORD) == []
    assert "sibling.test" not in world.zone.names_asked()


@pytest.mark.parametrize("name", ["allowed.test", "sibling.test"])
def test_a_long_hello_gets_one_verdict_however_it_is_cut(start, world, name):
    gateway, hello = start(allow=["allowed.test"]), client_hello(name, 16000)
    for cut in 1, 4, 5, 6, 50, 1500, len(hello) - 1:
        with gateway.connect_by_name("allowed.test", ECHO) as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.sendall(hello[:cut])
            gateway.resolve("allowed.test")  # a round trip, by which it has read the first part
            client.sendall(hello[cut:])
            assert (client.recv(1) == hello[:1]) == (name == "allowed.test")
    assert any(visit.received for visit in world.visits) == (name == "allowed.test")


@pytest.mark.parametrize("port", [ECHO, HTTPS])
@pytest.mark.parametrize(
    "sent", [client_hello("allowed.test")[:-1], client_hello(None), b"GET / HTTP/1.1\r\n", b"\0\1"]
)
def test_bytes_that_name_no_host_are_refused_under_a_name_rule(start, world, sent, port):
    gateway = start(HASTY, allow=["allowed.test"])
    with gateway.connect_by_name("allowed.test", port) as client:
        client.sendall(sent)
        with contextlib.suppress(ConnectionResetError):
            read_all(client)
    report = gateway.event(kind="connection")
    assert (report["verdict"], report["bytes_out"]) == ("denied", 0)
    assert report["fix"] == f"tcp://allowed.test:{port}"
    assert not any(visit.received for visit in world.visits)


def test_other_protocols_pass_by_a_greeting_or_by_a_rule_that_says_so(start, world):
    may_greet = threading.Event()

    def greet_late(connection, visit):
        may_greet.wait()
        connection.sendall(GREETING_LINE)
        echo(connection, visit)

    gateway = start(allow=["allowed.test", f"tcp://other.test:{ECHO}", "udp://other.test"])
    with gateway.connect_by_name("allowed.test", world.serve(greet_late)) as client:
        client.sendall(b"SSH-2.0-test\r\n")
        gateway.resolve("allowed.test")
        may_greet.set()
        client.shutdown(socket.SHUT_WR)
        assert read_all(client) == GREETING_LINE + b"SSH-2.0-test\r\n"
    for kind in socket.SOCK_STREAM, UDP:
        with gateway.connect_by_name("other.test", ECHO, kind) as client:
            assert echoes(client, b"\0\1")
    with gateway.connect(FIRST_V4, ECHO, UDP) as client, pytest.raises(ConnectionRefusedError):
        echoes(client)
    assert gateway.event(verdict="denied")["fix"] == f"udp://allowed.test:{ECHO}"


def test_each_request_needs_a_name_of_that_address_and_port(start, world):
    gateway = start(allow=[f"allowed.test:{HTTP}", "other.test"])
    assert refuses(gateway, FIRST_V4, HTTP)
    assert gateway.resolve("other.test") == [SECOND_V4]
    for wrong in "sibling.test", "other.test", FIRST_V4:
        with gateway.connect_by_name("allowed.test", HTTP) as client:
            assert (get(client, "allowed.test"), get(client, wrong)) == (200, 403)
    assert {request.headers["host"] for request in world.requests} == {"allowed.test"}
    assert gateway.event(name="sibling.test")["fix"] == f"sibling.test:{HTTP}"
    assert refuses(gateway, FIRST_V4, OTHER_HTTP)
    assert gateway.event(port=OTHER_HTTP)["fix"] == f"allowed.test:{OTHER_HTTP}"


def test_no_name_and_no_wide_rule_opens_the_host_or_a_private_address(start, world):
    port = world.serve(echo, side=NEAR)
    gateway = start(allow=["public", "0.0.0.0/0", "::/0", "tcp://*.test"])
    for name in "private.test", "own.test", "loopback.test", "host.vmm.internal":
        assert refuses(gateway, gateway.resolve(name)[0], port)
    for address in NEAR_V6, f"64:ff9b::{PRIVATE_V4}", f"64:ff9b::{NEAR_V4}", "fd76:6d6d::1":
        assert refuses(gateway, address, port)
    assert gateway.event(name="loopback.test", port=port)["fix"] == f"127.0.0.1:{port}"
    assert gateway.event(name="own.test", port=port)["fix"] == f"{NEAR_V4}:{port}"
    assert {event["verdict"] for event in gateway.events if event["port"]} == {"denied"}
    gateway.configure(allow=[f"127.0.0.1:{port}", f"[::1]:{port}", NEAR_V4])
    for address in gateway.resolve("host.vmm.internal")[0], "fd76:6d6d::1", NEAR_V4:
        with gateway.connect(address, port) as client:
            assert echoes(client)


def test_a_denied_name_is_refused_on_an_allowed_address(start):
    gateway = start(allow=["public"], deny=["sibling.test", f"other.test:{ECHO}"])
    assert gateway.resolve("sibling.test") == []
    with gateway.connect(FIRST_V4, HTTP) as client:
        assert (get(client, "allowed.test"), get(client, "SIBLING.test.")) == (200, 403)
    assert refuses(gateway, gateway.resolve("other.test")[0], ECHO)


def test_a_change_cuts_only_what_it_forbids(start):
    gateway = start(allow=["public"])
    with (
        gateway.connect_by_name("allowed.test", HTTP) as kept,
        gateway.connect_by_name("sibling.test", HTTP) as sibling,
        gateway.connect(FIRST_V4, ECHO) as unnamed,
        gateway.connect(SECOND_V4, ECHO, UDP) as datagrams,
    ):
        assert (get(kept, "allowed.test"), get(sibling, "sibling.test")) == (200, 200)
        assert (echoes(unnamed), echoes(datagrams)) == (True, True)
        with pytest.raises(ValueError, match=r"bad\.\.rule"):
            gateway.configure(allow=["bad..rule"])
        assert echoes(unnamed)
        gateway.configure(allow=["allowed.test"])
        for cut in sibling, unnamed:
            with pytest.raises(ConnectionResetError):
                cut.recv(1)
        with pytest.raises(ConnectionRefusedError):
            echoes(datagrams)
        assert get(kept, "allowed.test") == 200
        gateway.send(RESET)
        with pytest.raises(ConnectionResetError):
            kept.recv(1)


def test_an_earlier_name_does_not_keep_unread_bytes_flowing_through_a_change(start):
    gateway, request = start(allow=["public"]), b"GET / HTTP/1.1\r\nHost: allowed.test\r\n\r\n"
    with gateway.connect_by_name("allowed.test", ECHO) as client:
        assert (echoes(client, request), echoes(client, b"\0\1")) == (True, True)
        gateway.configure(allow=["allowed.test"])
        with pytest.raises(ConnectionResetError):
            echoes(client)


def test_a_later_gateway_honours_the_answers_of_an_earlier_one(start):
    earlier = start(allow=["allowed.test"])
    with earlier.connect_by_name("allowed.test", GREETING) as client:
        assert client.recv(100) == GREETING_LINE
        earlier.close()
    assert earlier.event(kind="connection")["bytes_in"] == len(GREETING_LINE)
    later = start(allow=["allowed.test"], pins=[earlier.event(kind="lookup")])
    with later.connect(FIRST_V4, HTTP) as client:
        assert get(client, "allowed.test") == 200


def asking(tmp_path, script):
    program = tmp_path / "ask me"
    program.write_text(f'#!/bin/sh\necho "$VMM_SANDBOX $*" >>"{tmp_path}/asked"\n{script}\n')
    program.chmod(0o755)
    return program


@pytest.mark.parametrize("script", ["echo no", "true", "echo yes; false", "echo yes please"])
def test_all_but_a_plain_yes_is_no(start, world, tmp_path, script):
    gateway = start(ask=asking(tmp_path, script))
    assert refuses(gateway, gateway.resolve("allowed.test")[0], HTTP)
    assert (world.zone.queries, world.visits) == ([], [])
    assert gateway.event(kind="connection")["verdict"] == "denied"


def test_a_program_that_hangs_means_no(start, tmp_path):
    gateway = start(HASTY, ask=asking(tmp_path, "exec sleep 1000"))
    assert refuses(gateway, FIRST_V4, HTTP)
    assert gateway.event(kind="connection")["reason"] == "--ask gave no answer"


def test_a_yes_covers_one_connection_to_one_public_name(start, world, tmp_path):
    gateway = start(ask=asking(tmp_path, r"printf ' Yes\r\n'"), deny=[SECOND_V4])
    with gateway.connect_by_name("allowed.test", HTTP) as client:
        assert (get(client, "allowed.test"), get(client, "sibling.test")) == (200, 403)
    with gateway.connect(FIRST_V6, ECHO, UDP) as client:
        assert echoes(client)
    for name in "private.test", "other.test", "-option.test":
        assert all(refuses(gateway, address, HTTP) for address in gateway.resolve(name))
    assert refuses(gateway, PRIVATE_V4, HTTP)
    asked = ["allowed.test 80 tcp", f"{FIRST_V6} 7 udp", "private.test 80 tcp", "other.test 80 tcp"]
    assert (tmp_path / "asked").read_text() == "".join(f"0123456789ab {line}\n" for line in asked)
    assert {visit.address for visit in world.visits} == {FIRST_V4, FIRST_V6}


def test_closed_connections_free_their_places(start):
    gateway, count = start(allow=[FIRST_V4]), repeats(2 * MAX_CONNECTIONS, 10000)
    for _ in range(count):
        with gateway.connect(FIRST_V4, ECHO) as client:
            assert echoes(client)
    wait_until(
        lambda: sum(event["kind"] == "connection" for event in gateway.events) == count, "all end"
    )
    assert {(event["verdict"], event["bytes_in"]) for event in gateway.events} == {("allowed", 4)}


@pytest.mark.parametrize(
    ("kind", "limit"), [(socket.SOCK_STREAM, MAX_CONNECTIONS), (UDP, MAX_UDP_FLOWS)]
)
def test_a_flood_of_connections_stops_at_the_limit(start, kind, limit):
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    gateway = start(allow=[FIRST_V4])
    with contextlib.ExitStack() as held:
        for _ in range(limit):
            last = held.enter_context(gateway.connect(FIRST_V4, ECHO, kind))
            assert echoes(last)
        for _ in range(500):
            with (
                pytest.raises(ConnectionRefusedError),
                gateway.connect(FIRST_V4, ECHO, kind) as one,
            ):
                echoes(one)
        assert echoes(last)
        assert int(gateway.status()["RssAnon"].split()[0]) < 8192
    assert gateway.event(verdict="limited")


def test_a_connection_keeps_its_place_until_the_guest_has_taken_its_bytes(start, world):
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    gateway = start(allow=[FIRST_V4])
    port = world.serve(lambda connection, _: connection.sendall(bytes(20_000)))
    with contextlib.ExitStack() as held:
        for _ in range(MAX_CONNECTIONS):
            last = held.enter_context(gateway.connect(FIRST_V4, port, window=4096))
            last.shutdown(socket.SHUT_WR)
        assert refuses(gateway, FIRST_V4, port)
        assert read_all(last) == bytes(20_000)


def test_names_behind_stand_ins_count_as_lookups(start, world, tmp_path):
    world.zone.unanswered.add("allowed.test")
    gateway = start(ask=asking(tmp_path, "echo no"))
    stand_in = gateway.resolve("allowed.test")[0]
    gateway.configure(allow=["udp://allowed.test"])
    with contextlib.ExitStack() as held:
        for _ in range(MAX_LOOKUPS + 1):
            held.enter_context(gateway.connect(stand_in, ECHO, UDP)).send(b"ping")
        assert gateway.event(verdict="limited")["reason"] == "too many lookups are under way"


def test_answers_that_the_guest_does_not_read_do_not_pile_up(start, world):
    # They differ, since c-ares 1.18 may give two queries one id, and tells equal ones apart only
    # by a retry.
    names = [f"n{number}.text.test" for number in range(MAX_LOOKUPS)]
    world.zone.records.update(dict.fromkeys(names, [b"a" * 250] * 200))
    gateway, queries = start(allow=["*.text.test"]), [make_query(name, TXT) for name in names]
    with gateway.connect(RESOLVER, 53, window=4096) as client:
        client.sendall(b"".join(len(query).to_bytes(2, "big") + query for query in queries))
        wait_until(lambda: len(gateway.events) == MAX_LOOKUPS, "all are answered")
        with pytest.raises(ConnectionResetError):
            read_all(client)


def test_a_flood_of_lookups_stops_at_the_limits(start, world):
    world.zone.unanswered.add("*.allowed.test")
    gateway = start(allow=["*.allowed.test"])
    with gateway.connect(RESOLVER, 53, UDP) as client:
        for number in range(MAX_LOOKUPS):
            client.send(make_query(f"n{number}.allowed.test"))
        for number in range(5000):
            name, code = [("allowed", SERVER_FAILURE), ("denied", NO_SUCH_NAME)][number % 2]
            client.send(make_query(f"x{number}.{name}.test"))
            assert client.recv(512)[3] & 15 == code
    assert int(gateway.status()["RssAnon"].split()[0]) < 4096
    gateway.close()
    assert len(world.zone.names_asked()) == MAX_LOOKUPS
    assert sum(event.get("count", 1) for event in gateway.events) == 5000


def test_the_gateway_is_jailed(start):
    status = start(allow=[FIRST_V4]).status()
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "1", 0)
    assert status["NSpid"].split()[-1] == "1"
    assert "0" not in status["Uid"].split()
