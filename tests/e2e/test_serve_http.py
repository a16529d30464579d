"""What `vmm serve` makes of bad requests. None of them gets as far as a guest."""

import contextlib
import http.client
import json
import resource
import select
import ssl

import pytest
from harness import PATIENCE, Vmm, repeats, wait_until
from prometheus_client.parser import text_string_to_metric_families
from registry_tools import Certificate
from serve_rig import KEYS, Reply, Server

pytestmark = pytest.mark.native

MIB = 1 << 20
KEYED_POST = f"POST /v2/sandboxes HTTP/1.1\r\nHost: a\r\nX-API-Key: {KEYS['bob']}\r\n".encode()


@pytest.fixture
def server(tmp_path):
    with Server(Vmm(tmp_path / "store")) as started:
        yield started


def reply_on(sock):
    with http.client.HTTPResponse(sock) as response:
        response.begin()
        return Reply(response)


def reply_to(server, request):
    with server.socket() as sock:
        sock.sendall(request)
        return reply_on(sock)


def refusal(client, status, method, path, body=None, headers=None):
    """The message. The SDKs read the status from the body."""
    error = client(method, path, body, headers, status)
    assert error["code"] == status
    return error["message"]


def test_only_a_whole_key_opens_the_control_plane(server):
    key = KEYS["alice"]
    for wrong in None, "", key[:-1], key + "0", key.upper(), "e" * 5000, f"{key} {key}":
        for method, path in ("GET", "/v2/sandboxes"), ("POST", "/sandboxes"), ("GET", "/metrics"):
            message = refusal(server.anonymous, 401, method, path, headers={"X-API-Key": wrong})
            assert "--print-env" in message
    for header in {"x-api-key": key}, {"Authorization": f"bearer {key}"}:
        assert server.anonymous("GET", "/v2/sandboxes", headers=header) == []
    assert server.anonymous("GET", "/health") == {"status": "ok"}


def test_malformed_json_is_a_400_that_says_why(server):
    for body, reason in {
        b'{"templateID": ': "not valid JSON",
        b'{"templateID": "a"} x': "not valid JSON",
        b'{"templateID": "\xff"}': "not valid JSON",
        b'{"templateID": "\\ud800"}': "not valid JSON",
        b'{"templateID": "a", "templateID": "b"}': "duplicate",
        b'{"templateID": "a\\u0000b"}': "NUL",
        b'{"timeout": 1' + b"0" * 400 + b"}": "not valid JSON",
        b"[]": "must be a JSON object",
        b"null": "must be a JSON object",
        b"": "'templateID' is missing",
        b"[" * MIB: "nested 32 deep",
        b'{"a":' * 33 + b"1" + b"}" * 33: "nested 32 deep",
        b'{"a": [' + b"{}," * (2 * MIB) + b"{}]}": "at most 50000 values",
    }.items():
        assert reason in refusal(server.bob, 400, "POST", "/v2/sandboxes", body), body[:50]
    # Brackets in a string are no structure.
    assert server.bob("POST", "/sandboxes", {"templateID": '\\"[{' * 50}, status=404)
    assert server.rss(peak=True) < 64 * MIB


def test_an_option_that_is_wrong_or_not_implemented_is_named(server):
    for name, value in [
        ("templateID", 7),
        ("timeout", -1),
        ("timeout", 1.5),
        ("timeout", "60"),
        ("timeout", 1 << 62),
        ("metadata", {"a": 1}),
        ("envVars", {"A=B": "c"}),
        ("envVars", {"": "c"}),
        ("autoPause", "yes"),
        ("pausedRetentionSeconds", 0),
        ("autoPauseMemory", False),
        ("volumeMounts", [{"name": "v", "path": "/v"}]),
        ("mcp", {"duckduckgo": {}}),
        ("iam", {"tokens": {"a": {}}}),
        ("inventedTomorrow", True),
    ]:
        body = {"templateID": "base", name: value}
        assert f"'{name}'" in refusal(server.bob, 400, "POST", "/v2/sandboxes", body)
    for method, path in [
        ("POST", "/volumes"),
        ("DELETE", "/volumes/v"),
        ("GET", "/volumecontent/v/file?path=/a"),
        ("GET", "/secrets"),
        ("POST", "/secrets/s"),
    ]:
        assert "not implemented" in refusal(server.bob, 400, method, path)
    for query in "state=gone", "limit=0", "order=up", "nextToken=x", "startedAfter=now", "owner=a":
        refusal(server.bob, 400, "GET", f"/v2/sandboxes?{query}")
    refusal(server.bob, 400, "POST", "/sandboxes", {"templateID": "a"}, {"Idempotency-Key": "A/"})


def test_odd_ids_and_paths_find_nothing(server):
    for odd in "..", "%2e%2e%2f..%2fkeys", "%ff%fe", "a%0d%0aX:%20y", "%25n%25s", "-h", "a" * 9000:
        for method, rest in ("GET", ""), ("DELETE", ""), ("POST", "/pause"), ("POST", "/fork"):
            refusal(server.bob, 404, method, f"/sandboxes/{odd}{rest}")
    for odd in "../serve/keys", "/etc/passwd", "--help", ".", "", "a\nb", "é" * 400:
        assert str(server.vmm.home) not in refusal(
            server.bob, 404, "POST", "/sandboxes", {"templateID": odd}
        )
    refusal(server.bob, 400, "GET", "/sandboxes/a%00b")
    refusal(server.bob, 404, "GET", "/sandboxes/../metrics")
    refusal(server.bob, 404, "GET", "//sandboxes")
    refusal(server.bob, 405, "PATCH", "/v2/sandboxes")
    for odd in "../a", "A", "a b", "a" * 100:
        refusal(server.anonymous, 400, "GET", "/health", headers={"E2b-Sandbox-Id": odd})
    for odd in "0", "65536", "-1", "80x", "9" * 30:
        routing = {"E2b-Sandbox-Id": "a", "E2b-Sandbox-Port": odd}
        refusal(server.anonymous, 400, "GET", "/", headers=routing)
    assert server.log() == ""


def test_oversized_requests_are_refused_without_being_kept(server):
    assert reply_to(server, KEYED_POST + b"Content-Length: 99999999999\r\n\r\n").status == 413
    assert reply_to(server, KEYED_POST + b"Content-Length: -1\r\n\r\n").status == 400
    refusal(server.bob, 413, "POST", "/sandboxes", b" " * (8 * MIB + 1))
    refusal(server.bob, 413, "POST", "/sandboxes", (b" " * MIB for _ in range(12)))
    refusal(server.anonymous, 413, "GET", "/health", iter([b" " * MIB]))
    refusal(server.anonymous, 401, "POST", "/sandboxes", b" " * MIB)
    for name in "metadata", "envVars":
        refusal(server.bob, 413, "POST", "/sandboxes", {"templateID": "a", name: {"A": "b" * MIB}})
    for size in 40_000, 100_000:
        assert reply_to(server, KEYED_POST + b"X: %s\r\n\r\n" % (b"y" * size)).status == 431
    assert reply_to(server, KEYED_POST + b"X: y\r\n" * 5000 + b"\r\n").status == 431
    assert reply_to(server, b"GET /%s HTTP/1.1\r\n\r\n" % (b"a" * 100_000)).status == 414
    assert server.rss(peak=True) < 64 * MIB


def test_one_key_cannot_fill_memory_with_unfinished_bodies(server):
    def promise():
        sock = stack.enter_context(server.socket())
        sock.sendall(KEYED_POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % (8 * MIB))
        return int(sock.recv(4096).split()[1])

    with contextlib.ExitStack() as stack:
        assert [promise() for _ in range(17)] == [100] * 16 + [429]
        refusal(server.bob, 400, "POST", "/sandboxes", b"{}")
        refusal(server.alice, 400, "POST", "/sandboxes", b"{}" + b" " * MIB)
    large = b"{}" + b" " * (8 * MIB - 2)
    wait_until(lambda: server.bob.request("POST", "/sandboxes", large).status == 400, "it is free")


def test_slow_requests_get_a_408_while_others_are_answered(server):
    server.vmm.env["VMM_DEADLINE_SCALE"] = repeats("0.25", "1")
    server.restart()
    beginnings = [
        b"GET /hea",
        KEYED_POST + b"X-Slow: ",
        b"GET /health HTTP/1.1\r\nHost: a\r\nContent-Length: 9999\r\n\r\n",
        KEYED_POST + b"Content-Length: 9999\r\n\r\n",
    ]
    idle = server.status("Threads"), server.descriptors()
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(server.socket()) for _ in range(200)]
        dripping = [stack.enter_context(server.socket()) for _ in beginnings]
        for sock, beginning in zip(dripping, beginnings, strict=True):
            sock.sendall(beginning)
        for _ in range(2 * PATIENCE):
            assert server.bob("GET", "/v2/sandboxes") == []
            for sock in select.select(dripping, [], [], 0.5)[0]:
                assert reply_on(sock).status == 408
                dripping.remove(sock)
            if not dripping:
                break
            for sock in dripping:
                sock.sendall(b"x")
        assert not dripping
        assert {reply_on(sock).status for sock in silent} == {408}
        wait_until(lambda: (server.status("Threads"), server.descriptors()) == idle, "all are shut")


def test_a_key_has_only_so_many_open_requests(tmp_path):
    with Server(Vmm(tmp_path), quotas={"bob": "requests=1"}) as server, server.socket() as held:
        held.sendall(KEYED_POST + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        assert b" 100 " in held.recv(4096)
        reply = server.bob.request("GET", "/v2/sandboxes")
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert server.alice.ids() == []
        held.close()
        wait_until(lambda: server.bob.request("GET", "/v2/sandboxes").status == 200, "it is free")


def test_metrics_are_prometheus_text_and_a_key_sees_its_own(server):
    def samples(client):
        text = client.request("GET", "/metrics").body.decode()
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }

    for _ in range(3):
        refusal(server.bob, 404, "GET", "/sandboxes/none")
    everything = samples(server.alice)
    assert everything["vmm_requests_total", "404"] == 3
    assert everything["vmm_request_seconds_bucket", "+Inf"] == 3
    assert everything[("vmm_request_seconds_count",)] == 3
    assert everything["vmm_sandboxes", "bob", "running"] == 0
    assert everything[("vmm_host_memory_available_bytes",)] > 0
    assert {key[1] for key in samples(server.bob)} == {"bob"}


def test_tls(tmp_path):
    certificate = Certificate(tmp_path)
    options = "--tls-cert", certificate.path, "--tls-key", certificate.key
    trusting = ssl.create_default_context(cafile=certificate.path)
    with Server(Vmm(tmp_path / "store"), *options, tls=trusting) as server:
        assert server.url.startswith("https://")
        assert server.bob.ids() == []
        refusal(server.bob, 413, "POST", "/sandboxes", b" " * (8 * MIB + 1))
        with pytest.raises((http.client.HTTPException, ConnectionError)):
            reply_to(server, b"GET /health HTTP/1.1\r\nHost: a\r\n\r\n")
        assert json.loads((server.folder / "address").read_text())["url"] == server.url
    listen = "serve", "--listen", "127.0.0.1:0"
    assert "go together" in server.vmm.fails(*listen, *options[:2])
    assert "must be PEM" in server.vmm.fails(*listen, *options[:3], certificate.path)


def test_idle_connections_make_room_for_new_ones(server):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with contextlib.ExitStack() as stack:
        for _ in range(4200):
            connection = stack.enter_context(contextlib.closing(server.connect()))
            connection.request("GET", "/v2/sandboxes", headers={"X-API-Key": KEYS["alice"]})
            assert connection.getresponse().read() == b"[]"
