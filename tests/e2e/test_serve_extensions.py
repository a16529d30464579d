"""The server's metrics, and its own routes. Every reply of the latter is held to openapi.json."""

import base64
import contextlib
import json
import re
import time
from pathlib import Path
from urllib.parse import quote

import pytest
from agent_client import ERROR, OK, encode, join_fields
from harness import Vmm, repeats, wait_until
from serve_rig import Server
from snapshot_tools import states
from test_hostile_agent import BEGUN, IMPATIENT, THEN_SILENCE, frame, number, take_over_agent

SOURCES = Path(__file__).resolve().parents[2] / "tools/serve"
DOCUMENT = json.loads((SOURCES / "openapi.json").read_text())
METHODS = {"GET", "PUT", "POST", "PATCH", "DELETE"}
MIB = 1 << 20
ENOTSUP = 95


def validate(value, schema):
    # Slow in the lab, where every worker collects this file.
    from jsonschema import Draft202012Validator

    Draft202012Validator({**schema, "components": DOCUMENT["components"]}).validate(value)


def operation_for(method, path):
    (item,) = (
        item
        for pattern, item in DOCUMENT["paths"].items()
        if re.fullmatch(re.sub(r"{\w+}", "[^/]+", pattern), path.partition("?")[0])
    )
    return item[method.lower()]


def call(client, method, path, body=None, status=200):
    """The reply's value, which must be as the document says. So must a request that succeeds."""
    operation, reply = operation_for(method, path), client.request(method, path, body)
    assert reply.status == status, (method, path, body, reply.status, reply.body[:2000])
    if body and status < 300:
        validate(body, operation["requestBody"]["content"]["application/json"]["schema"])
    response = operation["responses"]["default" if status == 500 else str(status)]
    if "$ref" in response:
        response = DOCUMENT["components"]["responses"][response["$ref"].rpartition("/")[2]]
    if "content" not in response:
        assert not reply.body
        return None
    media = reply.headers.get_content_type()
    schema = response["content"][media]["schema"]
    if media == "application/x-ndjson":
        value = [json.loads(line) for line in reply.body.splitlines()]
        schema = {"type": "array", "items": schema}
    else:
        value = reply.body.decode() if media == "text/plain" else reply.json
    validate(value, schema)
    return value


class Owned:
    """A new sandbox, and its routes under /vmm/v1."""

    def __init__(self, tenant, **fields):
        self.tenant, self.box = tenant, tenant.create("busybox", **fields)
        self.id, self.path = self.box.id, self.box.path
        self.base = f"/vmm/v1{self.path}"

    def __call__(self, method, route, body=None, status=200):
        return call(self.tenant, method, f"{self.base}/{route}", body, status)

    def run(self, script, **fields):
        return self("POST", "exec", {"shell": script, **fields})

    def events(self, name):
        return [event for event in self("GET", "audit") if event["event"] == name]

    def metrics(self, query="", status=200):
        return self.tenant("GET", f"{self.path}/metrics?{query}", status=status)


@pytest.mark.native
def test_the_document_and_the_server_have_the_same_routes(tmp_path):
    tables = "".join((SOURCES / name).read_text() for name in ("extension_routes.c", "health.c"))
    documented = {
        (method, re.sub(r"{\w+}", "{}", path))
        for path, item in DOCUMENT["paths"].items()
        for method in METHODS & {key.upper() for key in item}
    }
    assert set(re.findall(r'{"([A-Z]+)",\s*"(/[^"]*)"', tables)) == documented
    with Server(Vmm(tmp_path / "store")) as server:
        assert call(server.bob, "GET", "/vmm/v1/openapi.json") == DOCUMENT
        call(server.anonymous, "GET", "/health")
        call(server.alice, "GET", "/metrics")
        for method, pattern in documented - {("GET", "/health")}:
            call(server.anonymous, method, pattern.format("x"), status=401)
            if "/pools" in pattern:
                call(server.bob, method, pattern.format("x"), status=403)
            for odd in ("x", "--all", "..%2F..%2Fx", "%FF%1B") if "{}" in pattern else ():
                call(server.alice, method, pattern.format(odd), status=404)
        for path in {pattern for _, pattern in documented}:
            for method in METHODS - {method for method, other in documented if other == path}:
                server.alice(method, path.format("x"), status=405)


@pytest.mark.native
def test_bad_pools_and_queries_are_refused(own_store):
    with Server(own_store) as server:
        for plan in {"min": 2, "max": 1}, {"max": 0}, {"min": 1001}, {"cpuCount": 9}, {"x": 1}:
            call(server.alice, "PUT", "/vmm/v1/pools/static", plan, status=400)
        call(server.alice, "PUT", "/vmm/v1/pools/127.0.0.1:1%2Fabsent", status=404)
        call(server.alice, "DELETE", "/vmm/v1/pools/static", status=404)
        call(server.alice, "GET", "/vmm/v1/pools?x=1", status=400)
        assert call(server.alice, "GET", "/vmm/v1/pools") == []
        for query in "", "sandbox_ids=a&x=1", "sandbox_ids=" + ",".join("a" * 101):
            server.bob("GET", f"/sandboxes/metrics?{query}", status=400)
        assert server.bob("GET", "/sandboxes/metrics?sandbox_ids=a,,b") == {"sandboxes": {}}


def test_exec(server, vmm):
    own = Owned(server.bob, envVars={"A": "sandbox", "B": "sandbox"})
    result = own.run(
        'echo "$A $B $PWD $(id -u)"; cat >&2; exit 3',
        env={"B": "-x\n"},
        cwd="/tmp",
        user="root",
        stdin_base64=base64.b64encode(b"\xff\0").decode(),
    )
    assert (result["stdout"], result["exit_code"]) == ("sandbox -x\n /tmp 0\n", 3)
    assert base64.b64decode(result["stderr_base64"]) == b"\xff\0"
    assert set(result) - {"stderr_base64", "rolled_back"} == set(
        vmm.json("exec", "--json", own.id, "true")
    )
    size = repeats(MIB + 5, 7 * MIB)
    result = own("POST", "exec", {"argv": ["cat"], "stdin": "x" * size})
    assert (result["stdout"], result["stdout_dropped"]) == ("x" * MIB, size - MIB)
    assert own("POST", "exec", {"argv": ["--help"], "stdin": "x"})["exit_code"] == 127
    assert own.run("sleep 999", timeout_ms=1)["outcome"] == "timed-out"
    scoped = own.run("ls /sys/class/net >/tmp/a; echo >~/b", no_net=True, writable=["/tmp"])
    assert scoped["exit_code"]
    assert own.events("exec")[-1]["no_net"]
    for bad in (
        {"argv": []},
        {"argv": ["true"], "shell": ":"},
        {"shell": ":", "env": ["HOME"]},
        {"shell": ":", "timeout_ms": 0},
        {"shell": ":", "timeout_ms": 2**31 - 1},
        {"shell": ":", "writable": []},
        {"shell": ":", "stdin_base64": "!"},
        {"shell": ":", "detach": True},
        {"shell": ":", "user": "nobody-here"},
        {"shell": ":", "cwd": "/absent"},
    ):
        own("POST", "exec", bad, status=400)


def test_what_fails_or_is_abandoned_is_undone(server, vmm):
    own = Owned(server.bob)
    assert not own.run("echo 1 >kept", atomic=True)["rolled_back"]
    assert own.run("echo 2 >kept; false", atomic=True)["rolled_back"]

    def begin(script, **fields):
        body = {"shell": f"{script}; exec sleep 9999", "timeout_ms": 9_999_000, **fields}
        connection = own.tenant.send("POST", f"{own.base}/exec", body)
        wait_until(lambda: own.run("pidof sleep")["stdout"], "the command runs")
        return contextlib.closing(connection)

    def has_ended():
        return vmm("exec", own.id, "pidof", "sleep", status=None).returncode == 1

    with begin(":"):
        pass
    wait_until(has_ended, "it is killed")
    with begin("echo 3 >kept", atomic=True):
        pass
    wait_until(has_ended, "it is rolled back")
    with begin("echo 4 >kept", atomic=True):
        server.restart()
    wait_until(has_ended, "it is rolled back with no server")
    assert own.run("cat kept")["stdout"] == "1\n"


def test_rollback_diff_and_audit_keep_to_their_owner_and_the_quotas(vmm):
    network = "--allow", "open.test", "--deny", "hidden.test", "--dns", "127.0.0.1:1"
    with Server(vmm, *network, quotas={"bob": "running=2"}) as server:
        own, other = Owned(server.bob), Owned(server.alice, autoResume={"enabled": True})
        own.run("echo 1 >a; echo 1 >b")
        mine, theirs = (
            each.tenant("POST", f"{each.path}/snapshots", {})["snapshotID"] for each in (own, other)
        )
        own.run("echo 22 >a; rm b; mkdir c")
        assert [list(change.values()) for change in own("GET", f"diff?snapshot={mine}")] == [
            ["changed", "/home/user/a", "file"],
            ["removed", "/home/user/b", "file"],
            ["added", "/home/user/c", "directory"],
        ]
        own("POST", "rollback", {"snapshot": mine}, status=204)
        assert own.run("cat a b")["stdout"] == "1\n1\n"
        for name in theirs, "busybox", "--help":
            own("POST", "rollback", {"snapshot": name}, status=404)
            own("GET", f"diff?snapshot={name}", status=404)
        for route in "diff", f"diff?snapshot={mine}&x", "audit?follow=maybe":
            own("GET", route, status=400)

        needs_guest = [
            ("POST", "exec", {"shell": ":"}),
            ("POST", "exec", {"shell": ":", "atomic": True}),
            ("POST", "rollback", {"snapshot": mine}),
            ("GET", f"diff?snapshot={mine}", None),
            ("PATCH", "limits", {"pids": 99}),
        ]
        for method, route, body in *needs_guest, ("GET", "limits", None), ("GET", "audit", None):
            call(server.alice, method, f"{own.base}/{route}", body, status=404)
        server.alice("GET", f"{own.path}/metrics", status=404)
        second = server.bob.create("busybox")
        own("GET", f"diff?snapshot={mine}", status=429)
        server.bob("DELETE", second.path)

        for each in own, other:
            each.tenant("POST", f"{each.path}/pause")
        for method, route, body in needs_guest:
            own(method, route, body, status=409)
        assert own("GET", "limits")["state"] == "paused"
        assert own.metrics() == other.metrics() == []
        assert set(states(vmm).values()) == {"paused"}
        assert other.run("echo awake")["stdout"] == "awake\n"

        with contextlib.closing(server.bob.send("GET", f"{own.base}/audit?follow=true")) as open_:
            following = open_.getresponse()
            first = following.readline()
            server.bob("DELETE", own.path)
            followed = [json.loads(line) for line in (first + following.read()).splitlines()]
        assert followed == own("GET", "audit")
        assert {"start", "exec", "rollback", "pause"} <= {event["event"] for event in followed}
        assert followed[0]["network"] == {"allow": ["open.test"], "secrets": []}
        call(server.alice, "GET", f"{own.base}/audit", status=404)


def test_a_pool_serves_creates_and_limits_stay_within_the_operators(vmm):
    options = "--template", "small=busybox", "--pids", 200, "--max-disk", "9G"
    with Server(vmm, *options, "--net-rate", "1M") as server:
        (pool,) = call(server.alice, "PUT", "/vmm/v1/pools/small", {"min": 1})
        assert (pool["template"], pool["ready"], pool["claims"]) == ("small", 1, 0)
        own = Owned(server.bob)
        assert own.events("start")[0]["pooled"]
        (pool,) = call(server.alice, "PUT", "/vmm/v1/pools/busybox", {"min": 0, "max": 2})
        assert (pool["min"], pool["max"], pool["claims"]) == (0, 2, 1)
        call(server.alice, "DELETE", "/vmm/v1/pools/small", status=204)
        assert call(server.alice, "GET", "/vmm/v1/pools") == []

        def lifetime():
            return vmm.json("inspect", own.id)["expires"], server.bob("GET", own.path)["endAt"]

        before, ends = own("GET", "limits"), lifetime()
        assert before["ceilings"] == before["limits"] | {"disk_bytes": 9 << 30}
        tighter = {"pids": 3, "disk_bytes_per_second": 64 * MIB, "net_bytes_per_second": MIB // 2}
        assert own("PATCH", "limits", tighter)["limits"] == before["limits"] | tighter
        assert own.run("sleep 9 & sleep 9 & sleep 9 & kill 0")["forks_refused"]
        for beyond in (
            {"pids": 201},
            {"pids": 0},
            {"net_bytes_per_second": MIB + 1},
            {"disk_bytes": 10 << 30},
            {"memory_bytes": 1 << 30},
        ):
            own("PATCH", "limits", beyond, status=403)
        for bad in (
            {},
            {"expires": None},
            {"pids": -1},
            {"pids": "5"},
            {"cpus": 1e-9},
            {"disk_bytes": None},
            {"disk_bytes": 1 << 30},
            {"disk_bytes_per_second": 1},
        ):
            own("PATCH", "limits", bad, status=400)
        after = own("PATCH", "limits", dict.fromkeys(tighter))
        assert after["limits"] == before["limits"]
        assert after["overruns"]["pids"]
        assert lifetime() == ends


@pytest.mark.soak
def test_a_pool_of_a_keys_own_snapshot_is_hidden_from_other_operators(vmm):
    with Server(vmm, quotas={"bob": "operator"}) as server:
        server.bob("POST", f"{Owned(server.bob).path}/snapshots", {"name": "own"})
        (pool,) = call(server.bob, "PUT", "/vmm/v1/pools/own")
        assert pool["template"].startswith("own:")
        server.bob.create("own")
        assert call(server.bob, "PUT", f"/vmm/v1/pools/{pool['template']}")[0]["claims"] == 1
        server.bob("DELETE", "/templates/own")
        (orphan,) = call(server.bob, "GET", "/vmm/v1/pools")
        path = f"/vmm/v1/pools/{quote(orphan['template'])}"
        assert call(server.alice, "GET", "/vmm/v1/pools") == []
        call(server.alice, "DELETE", path, status=404)
        call(server.bob, "DELETE", path, status=204)


def test_metrics_follow_the_guest_but_do_not_trust_it(server, vmm):
    own = Owned(server.bob)

    def next_sample():
        had = len(own.metrics())
        wait_until(lambda: len(own.metrics()) > had, "there is a new sample")
        return own.metrics()[-1]

    first = own.metrics()[0]
    assert 0 < first["memUsed"] < 400 * MIB < first["memTotal"] <= 512 * MIB
    assert 0 < first["diskUsed"] < 7 << 30 < first["diskTotal"] <= 8 << 30
    assert abs(first["timestampUnix"] - time.time()) < 600
    own.run("fallocate -l 50M big; (while :; do :; done) & echo $! >busy")
    busy = next_sample()
    own.run("kill $(cat busy)")
    assert busy["diskUsed"] >= first["diskUsed"] + 50 * MIB
    assert 0 < busy["cpuUsedPct"] <= 100
    moment = first["timestampUnix"]
    assert own.metrics(f"start={moment}&end={moment}")[0] == first
    assert first not in own.metrics(f"start={moment + 1}")
    assert own.metrics(f"end={moment - 1}") == []
    for query in "start=x", "end=-1", "start=2&end=1", "step=1":
        own.metrics(query, status=400)
    several = f"/sandboxes/metrics?sandbox_ids=absent,{own.id}"
    assert list(server.bob("GET", several)["sandboxes"]) == [own.id]
    assert server.alice("GET", several) == {"sandboxes": {}}

    impostor = take_over_agent(vmm, own.id)
    with impostor.control:
        huge = number(1, 2**64 - 1) + number(2, 2**64 - 1)
        impostor.answers(frame(OK, join_fields([(125, huge), (126, huge)]) + number(127, 2**63)))
        lie = next_sample()
        assert lie["memUsed"] == lie["memTotal"] == lie["memCache"] == 512 * MIB
        assert lie["diskUsed"] == lie["diskTotal"] == 8 << 30
        impostor.answers(frame(ERROR, encode(code=ENOTSUP, message="no")))
        wait_until(lambda: server.bob.request("GET", f"{own.path}/metrics").status == 400, "told")
        impostor.answers(frame(OK, b"\xff" * 9))
        assert own.metrics()[0] == first
        own("POST", "exec", {"shell": ":"}, status=500)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(vmm, "env", vmm.env | IMPATIENT)
            server.restart()
        impostor.answers(b"", THEN_SILENCE)
        assert own.metrics() == []
        own("POST", "exec", {"shell": ":"}, status=504)
        impostor.answers(BEGUN, THEN_SILENCE)
        own("POST", "exec", {"shell": ":", "timeout_ms": 1}, status=504)
