"""Requests that reach a host of a fleet which does not have their sandbox."""

import contextlib
import http.client
import os
import re
import shutil
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import wait_until
from registry_tools import Certificate
from sdk_rig import LAB_PATIENCE
from serve_rig import KEYS, Client, Hosted, Reply
from test_serve_files import read, signed, url
from test_serve_ports import PORT, check_bodies_and_replies, check_websocket, seen_by_guest
from test_serve_process import call, connect, start, typed

pytestmark = pytest.mark.native

MIB = 1 << 20


def metric(host, name):
    text = host.alice.request("GET", "/metrics").body.decode()
    return int(re.search(rf"^vmm_{name} (\d+)$", text, re.MULTILINE)[1])


def forwarded(host):
    return metric(host, "requests_forwarded_total")


def tls_options(certificate):
    return "--tls-cert", certificate.path, "--tls-key", certificate.key


def test_an_address_that_no_host_could_use_stops_the_start(bare, tmp_path):
    def complaint(*options):
        done = bare.new_store()("serve", *bare.options, "--listen", *options, status=125)
        return done.stderr.decode()

    assert re.search(r"give --advertise http://ADDRESS:\d+", complaint("0.0.0.0:0"))
    for bad in "127.0.0.1:1", "https://127.0.0.1:1", "http://127.0.0.1/x", "http://u@127.0.0.1", "":
        assert "--advertise is like http://" in complaint("127.0.0.1:0", "--advertise", bad)
    secure = tls_options(Certificate(tmp_path))
    assert "like https://" in complaint("127.0.0.1:0", *secure, "--advertise", "http://127.0.0.1")
    assert not bare.bucket.list("hosts/")


def test_only_a_request_with_a_right_credential_is_forwarded(bare):
    a, b = bare.start(), bare.start()
    box = Hosted(a, bare.add(owner=b.id))
    a.anonymous("GET", box.path, status=401)
    a.bob("GET", box.path, status=404)
    misused, expired = signed(box, "/f", "write"), signed(box, "/f", "read", expiry=1)
    for token in None, "0" * 40:
        for path in "/health", url("/f"), misused, expired:
            box("GET", path, headers={"X-Access-Token": token}, status=401)
    unplaced = signed(box, "/f", "read")
    with ThreadPoolExecutor(40) as pool:
        list(pool.map(lambda _: a.anonymous("GET", unplaced, status=401), range(40)))
    assert forwarded(a) == 0
    assert a.alice("GET", box.path)["domain"] == f"localhost:{b.port}"
    assert (forwarded(a), forwarded(b)) == (1, 0)


def test_a_request_does_not_go_round_for_ever(bare):
    a, b = bare.start(), bare.start()
    path = f"/sandboxes/{bare.add(owner=b.id)['sandboxID']}"
    for count in "2", "-1", "9" * 30, "x":
        a.alice("GET", path, headers={"Vmm-Forwards": count}, status=503)
    assert forwarded(a) == 0

    # As if its --advertise were a load balancer's.
    record = bare.read(f"hosts/{b.id}") | {"url": a.url}
    b.stop(signal.SIGKILL)
    assert f"cannot reach host {b.id}" in a.alice("GET", path, status=503)["message"]
    bare.write(f"hosts/{b.id}", record)
    assert "moving between hosts" in a.alice("GET", path, status=503)["message"]
    assert forwarded(a) == 2
    b.start()


def test_a_host_must_show_the_certificate_of_its_record(bare, tmp_path):
    certificate = Certificate(tmp_path)
    context = ssl.create_default_context(cafile=certificate.path)
    a, b = bare.start(), bare.start(*tls_options(certificate), "--lease-seconds", 600, tls=context)
    path = f"/sandboxes/{bare.add(owner=b.id)['sandboxID']}"
    record = bare.read(f"hosts/{b.id}")
    for pin in "0" * 64, "":
        bare.write(f"hosts/{b.id}", record | {"certificate": pin})
        assert "another certificate" in a.alice("GET", path, status=503)["message"]
    assert metric(b, "request_seconds_count") == 0
    bare.write(f"hosts/{b.id}", record)
    assert a.alice("GET", path) == b.alice("GET", path)


def check_ports(host, box):
    port = box.at_port(PORT)
    by_host = Client(host, {"Host": f"{PORT}-{box.id}.localhost:1"})
    first, headers, _ = seen_by_guest(by_host, "PURGE", "/a%20b%00?c=d+e")
    assert (first, headers["Host"]) == ("PURGE /a%20b%00?c=d+e HTTP/1.1", by_host.headers["Host"])
    ours = {"X-API-Key": KEYS["bob"], "X-Access-Token": box.token, "Vmm-Forwards": "0"}
    headers = seen_by_guest(port, "GET", "/", None, ours)[1]
    assert set(headers) == {"Host", "Accept-Encoding", "Connection"}
    assert len(port.request("GET", "/").headers.get_all("Date")) == 1
    check_bodies_and_replies(port)
    check_websocket(port)


def peak_memory(host):
    status = host.run("cat", f"/proc/{host.call('pid')}/status").stdout
    return int(re.search(rb"VmHWM:\s*(\d+)", status)[1]) * 1024


def check_files(host, box, size):
    data, stranger = os.urandom(size), Client(host, {})
    box("POST", url("/tmp/large"), data)
    assert read(box, "/tmp/large") == data

    expecting = {"Expect": "100-continue", "Content-Length": "6"}
    target = signed(box, "/tmp/small", "write")
    with contextlib.closing(stranger.send("POST", target, None, expecting)) as connection:
        assert connection.sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.send(b"signed")
        assert Reply(connection.getresponse()).status == 200
    for client in stranger, Client(host, {"E2b-Sandbox-Id": box.id}):
        reply = client.request("GET", signed(box, "/tmp/small", "read"))
        assert (reply.body, reply.headers["Access-Control-Allow-Origin"]) == (b"signed", "*")
        client("GET", signed(box, "/tmp/small", "write"), status=401)
        client("GET", signed(box, "/tmp/small", "read", expiry=1), status=401)


def check_streams(owner, box):
    handle = start(box, "while read line; do echo got $line; done")
    call(box, "SendInput", handle.selector, **typed(b"one\n"))
    handle.expect(b"got one\n").stream.close()
    wait_until(lambda: metric(owner, "connections") == 1, "the owner sees it go", LAB_PATIENCE)
    handle = connect(box, pid=handle.pid)
    call(box, "CloseStdin", handle.selector)
    assert handle.wait().end["exitCode"] == 0


def serving(owner, other):
    box = other.reach(owner.alice.create("python"))
    program = Path(__file__).with_name("port_server.py").read_text()
    owner.vmm("exec", "--detach", box.id, "--", "python3", "-IS", "-c", program)
    port = box.at_port(PORT)
    wait_until(lambda: port.request("GET", "/").status == 200, "it listens", LAB_PATIENCE)
    return box


def test_every_kind_of_request_reaches_the_owner(fleet):
    a, b = fleet.hosts
    box = serving(b, a)
    box("GET", "/health", status=204)
    assert a.sh(box, "echo there") == "there"
    for route in box.path, f"/vmm/v1{box.path}/limits":
        # Its usage grows between the two.
        forwarded, direct = (host.alice("GET", route) | {"usage": None} for host in fleet.hosts)
        assert forwarded == direct
    check_ports(a, box)
    check_files(a, box, MIB)
    check_streams(b, box)
    assert (a.states(), b.states()) == ({}, {box.id: "running"})

    a.alice("DELETE", box.path)
    trail = f"/vmm/v1{box.path}/audit"
    assert b"echo there" in a.alice.request("GET", trail).body
    a.bob("GET", trail, status=404)


@pytest.mark.soak
def test_the_same_over_tls_in_bounded_memory(fleet, tmp_path):
    a, b = fleet.hosts
    box, certificate = serving(b, a), Certificate(tmp_path)
    for path in certificate.path, certificate.key:
        shutil.copy(path, b.folder)
    address = "10.0.2.100" if b.in_lab else "127.0.0.1"
    secure = "--tls-cert", certificate.path.name, "--tls-key", certificate.key.name
    b.restart(*secure, "--advertise", f"https://{address}:{b.port}")
    a.restart()
    assert a.alice.ids("state=running") == [box.id]
    check_ports(a, box)
    before = peak_memory(a)
    check_files(a, box, 64 * MIB)
    assert peak_memory(a) - before < 8 * MIB

    handle = start(box, "sleep 1000")
    b.stop(signal.SIGKILL)
    with pytest.raises(http.client.IncompleteRead):
        handle.wait()
