"""A guest's ports through `vmm serve`."""

import contextlib
import http.client
import os
import ssl
from pathlib import Path

import pytest
from harness import wait_until
from registry_tools import Certificate
from serve_rig import KEYS, Client, Server

PORT = 8000


def serving(server, **network):
    box = server.alice.create("python", network=network)
    port = box.at_port(PORT)
    assert "port is not open" in port("GET", "/", status=502)["message"]
    program = Path(__file__).with_name("port_server.py").read_text()
    server.vmm("exec", "--detach", box.id, "--", "python3", "-IS", "-c", program)
    wait_until(lambda: port.request("GET", "/").status == 200, "the guest's server listens")
    return box, port


def seen_by_guest(client, method, path, body=None, headers=None):
    reply = client.request(method, path, body, headers)
    assert reply.status == 200, reply.body
    head, _, content = reply.body.partition(b"\r\n\r\n")
    first, *lines = head.decode().split("\r\n")
    return first, dict(line.split(": ", 1) for line in lines), content


def check_bodies_and_replies(port):
    data = os.urandom(300_000)
    for body in (data, iter([data[:1], data[1:]])):
        assert seen_by_guest(port, "PUT", "/", body)[2] == data
    assert port.request("POST", "/early", data * 4).status == 413
    reply = port.request("HEAD", "/")
    assert int(reply.headers["Content-Length"]) > 0 and not reply.body
    assert port.request("GET", "/unchanged").status == 304
    reply = port.request("GET", "/to-the-end")
    assert (reply.status, reply.body) == (418, b"all of it")
    assert reply.headers.get_all("Set-Cookie") == ["a", "b"]
    assert "X-Hop" not in reply.headers and "Link" not in reply.headers
    for path in ("/garbage", "/nothing", "/long-head", "/unasked-upgrade"):
        assert "no HTTP/1 reply" in port("GET", path, status=502)["message"]
    with pytest.raises(http.client.IncompleteRead):
        port.request("GET", "/cut")


def check_websocket(port):
    upgrade = {"Connection": "keep-alive, Upgrade", "Upgrade": "websocket"}
    for closer in ("guest", "client"):
        with (
            contextlib.closing(port.send("GET", "/socket", headers=upgrade)) as connection,
            connection.sock.makefile("rb") as stream,
        ):
            head = b"".join(iter(stream.readline, b"\r\n"))
            assert head.startswith(b"HTTP/1.1 101") and b"Sec-WebSocket-Accept: proof" in head
            assert stream.readline() == b"hello\n"
            for line in (b"ping\n", b"x" * 300_000 + b"\n"):
                connection.sock.sendall(line)
                assert stream.readline() == line.upper()
            if closer == "guest":
                connection.sock.sendall(b"bye\n")
                assert stream.readline() == b"closing\n" and not stream.read(1)


def test_requests_reach_a_public_port(server):
    idle = server.descriptors()
    box, port = serving(server)
    host = f"{PORT}-{box.id}.{box.created['domain']}"
    first, headers, _ = seen_by_guest(Client(server, {"Host": host}), "PURGE", "/a%20b%00?c=d+e")
    assert (first, headers["Host"]) == ("PURGE /a%20b%00?c=d+e HTTP/1.1", host)

    ours = {"X-API-Key": KEYS["bob"], "Authorization": f"Bearer {KEYS['alice']}"}
    hops = {"Connection": "X-Hop", "X-Hop": "1", "Proxy-Authorization": "x", "Upgrade": "h2c"}
    headers = seen_by_guest(port, "GET", "/", None, ours | hops | {"X-Access-Token": box.token})[1]
    assert set(headers) == {"Host", "Accept-Encoding", "Connection"}
    own = {"X-API-Key": "app", "Authorization": "Bearer app", "X-Access-Token": "f" * 40}
    assert own.items() <= seen_by_guest(port, "GET", "/", None, own)[1].items()

    check_bodies_and_replies(port)

    with contextlib.closing(port.send("GET", "/events")) as events, events.getresponse() as stream:
        assert stream.readline() == b"data: 1\n"
        port.request("GET", "/go-on")
        assert stream.read() == b"data: 2\n"
    with contextlib.closing(port.send("GET", "/events")) as events, events.getresponse() as stream:
        assert stream.readline() == b"data: 1\n"
    check_websocket(port)
    wait_until(lambda: server.descriptors() <= idle, "every connection to the guest is closed")
    server.alice("DELETE", box.path)
    assert "was not found" in port("GET", "/", status=502)["message"]


def test_a_private_port_under_tls(vmm, tmp_path):
    certificate = Certificate(tmp_path)
    options = "--tls-cert", certificate.path, "--tls-key", certificate.key
    context = ssl.create_default_context(cafile=certificate.path)
    with Server(vmm, *options, tls=context) as server:
        box, port = serving(server, allowPublicTraffic=False, maskRequestHost="app:${PORT}")
        for token in (None, "0" * 40):
            port("GET", "/", headers={"E2B-Traffic-Access-Token": token}, status=403)
        headers = seen_by_guest(port, "GET", "/")[1]
        assert headers["Host"] == f"app:{PORT}"
        assert headers["X-Forwarded-Host"] == f"127.0.0.1:{server.port}"
        assert box.created["trafficAccessToken"] not in headers.values()
        check_websocket(port)
