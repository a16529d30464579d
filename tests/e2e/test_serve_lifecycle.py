"""The control plane of `vmm serve`, with real guests."""

import contextlib
import http.client
import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from harness import repeats, wait_until
from serve_rig import Hosted, Server
from snapshot_tools import states

SMALL = "busybox"
STAT = "filesystem.Filesystem/Stat", {"path": "/"}


def seconds_left(tenant, box):
    return datetime.fromisoformat(tenant("GET", box.path)["endAt"]).timestamp() - time.time()


def is_gone(tenant, box):
    return tenant.request("GET", box.path).status == 404


def test_a_sandbox_from_create_to_kill(server, vmm):
    bob = server.bob
    box = bob.create(SMALL, metadata={"job": "é\n'"}, timeout=2000)
    vmm.sh(box.id, "echo kept >/dev/shm/word")
    info = bob("GET", box.path)
    assert (info["state"], info["templateID"], info["metadata"]) == (
        "running",
        SMALL,
        {"job": "é\n'"},
    )
    assert (info["cpuCount"], info["memoryMB"], info["diskSizeMB"]) == (1, 512, 8192)
    assert 1000 < seconds_left(bob, box) <= 2000

    # Only a timeout shortens a life.
    bob("POST", f"/v2{box.path}/connect", {"timeout": 10}, status=200)
    assert bob("GET", box.path)["endAt"] == info["endAt"]
    bob("POST", f"{box.path}/refreshes", {"duration": 3000}, status=204)
    assert seconds_left(bob, box) > 2000
    bob("POST", f"{box.path}/timeout", {"timeout": 1000}, status=204)
    assert seconds_left(bob, box) <= 1000

    bob("POST", f"{box.path}/pause", {"memory": False}, status=400)
    bob("POST", f"{box.path}/pause", status=204)
    bob("POST", f"{box.path}/pause", status=409)
    bob("POST", f"{box.path}/timeout", {"timeout": 1000}, status=409)
    assert "was not found" in box.rpc(*STAT, status=502)["message"]
    assert states(vmm) == {box.id: "paused"}
    assert bob("POST", f"/v2{box.path}/connect", status=201) == box.created
    assert vmm.sh(box.id, "cat /dev/shm/word") == "kept"

    bob("DELETE", box.path, status=204)
    bob("DELETE", box.path, status=404)
    box.rpc(*STAT, status=502)
    assert states(vmm) == {}
    assert not list((server.folder / "sandboxes").iterdir())


def test_forks_lists_and_what_another_key_sees(server, vmm):
    bob, alice = server.bob, server.alice
    first = bob.create(SMALL, metadata={"a b": "c&d=%"})
    vmm.sh(first.id, "echo inherited >/dev/shm/word")
    bob("POST", f"{first.path}/fork", {"count": 101}, status=400)
    forked = bob("POST", f"{first.path}/fork", {"count": 2, "timeout": 1000}, status=201)
    children = [Hosted(server, entry["sandbox"]) for entry in forked]
    assert vmm.sh(children[1].id, "cat /dev/shm/word") == "inherited"
    assert seconds_left(bob, children[0]) <= 1000
    last = bob.create(SMALL)
    bob("POST", f"{last.path}/pause")

    family = [first.id, *(child.id for child in children)]
    assert bob.ids("order=asc") == [*family, last.id] == bob.ids()[::-1]
    assert bob.ids("state=paused") == [last.id]
    assert len(bob("GET", "/sandboxes")) == len(bob.ids("state=running")) == 3
    pair = "=".join(quote(quote(part, safe=""), safe="") for part in ("a b", "c&d=%"))
    assert bob.ids(f"order=asc&metadata={quote(pair, safe='')}") == family
    assert bob.ids(f"startedAfter={bob('GET', last.path)['startedAt']}") == [last.id]
    assert (len(bob.ids(f"template={SMALL}")), bob.ids("template=python")) == (4, [])

    # The operator's key is no exception.
    assert alice.ids() == []
    for method, rest in [
        ("GET", ""),
        ("DELETE", ""),
        *(("POST", f"/{verb}") for verb in ("connect", "timeout", "pause", "fork", "refreshes")),
        ("PUT", "/paused-retention"),
    ]:
        alice(method, first.path + rest, status=404)
    for token in None, "", children[0].token, first.created["trafficAccessToken"], first.token[:-1]:
        first.rpc(*STAT, headers={"X-Access-Token": token, **bob.headers}, status=401)

    page = bob.request("GET", "/v2/sandboxes?limit=2")
    assert [entry["sandboxID"] for entry in page.json] == [last.id, family[2]]
    bob("DELETE", children[1].path)
    page = bob.request("GET", f"/v2/sandboxes?limit=2&nextToken={page.headers['X-Next-Token']}")
    assert [entry["sandboxID"] for entry in page.json] == [family[1], first.id]
    assert "X-Next-Token" not in page.headers

    vmm("rm", family[1])
    assert bob.ids() == [last.id, first.id]
    server.keys.write_text(server.keys.read_text().replace("bob ", "# bob "))
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: bob.request("GET", first.path).status == 401, "the key is withdrawn")
    assert "withdrawn" in first.rpc(*STAT, status=401)["message"]


def test_time_kills_or_pauses_and_traffic_resumes(server, vmm):
    bob = server.bob
    mortal = bob.create(SMALL)
    sleeper = bob.create(SMALL, autoPause=True, autoResume={"enabled": True})
    for box in mortal, sleeper:
        bob("POST", f"{box.path}/timeout", {"timeout": 0})
    wait_until(lambda: is_gone(bob, mortal), "it is killed")
    wait_until(lambda: bob.ids("state=paused") == [sleeper.id], "it is paused")
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda _: sleeper.rpc(*STAT), range(3)))
    assert seconds_left(bob, sleeper) > 3000

    retention = f"{sleeper.path}/paused-retention"
    bob("PUT", retention, {"pausedRetentionSeconds": 3600}, status=204)
    assert bob("GET", sleeper.path)["expiresAt"] is None
    bob("POST", f"{sleeper.path}/pause")
    info = bob("GET", sleeper.path)
    kept = datetime.fromisoformat(info["expiresAt"]) - datetime.fromisoformat(info["endAt"])
    assert kept.total_seconds() == info["pausedRetentionSeconds"] == 3600
    bob("PUT", retention, {"pausedRetentionSeconds": None})
    assert bob("GET", sleeper.path)["expiresAt"] is None
    bob("PUT", retention, {"pausedRetentionSeconds": 1})
    wait_until(lambda: not states(vmm), "it is deleted")


def test_quotas_hold_under_a_rush_and_a_repeat_makes_nothing(vmm):
    def create(tenant, key, **fields):
        body = {"templateID": SMALL, "timeout": 3000, **fields}
        return tenant.request("POST", "/v2/sandboxes", body, {"Idempotency-Key": key})

    def assert_full(reply, reason):
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert reason in reply.json["message"]

    quotas = {"bob": "running=2 sandboxes=3", "alice": "memory=768M"}
    with Server(vmm, "--max-running", 3, quotas=quotas) as server, ThreadPoolExecutor(5) as pool:
        bob, alice = server.bob, server.alice
        replies = dict(zip("abcde", pool.map(lambda key: create(bob, key), "abcde"), strict=True))
        made = {key: reply.json for key, reply in replies.items() if reply.status == 201}
        assert sorted(reply.status for reply in replies.values()) == [201, 201, 429, 429, 429]
        key, created = made.popitem()
        box = Hosted(server, created)
        assert create(bob, key).json == created
        assert create(bob, key, timeout=9).status == 409
        assert_full(bob.request("POST", f"{box.path}/fork"), "2 sandboxes running")

        assert create(alice, key).json["sandboxID"] != box.id
        assert_full(create(alice, "more"), "768")
        assert_full(create(alice, "more", memoryMB=256), "the host is full")
        assert create(alice, "more", cpuCount=9).status == 400

        bob("POST", f"{box.path}/pause")
        third = bob.create(SMALL)
        assert_full(bob.request("POST", f"{box.path}/connect"), "2 sandboxes running")
        bob("POST", f"{third.path}/pause")
        assert_full(create(bob, "more"), "3 sandboxes")
        bob("POST", f"{box.path}/connect", status=201)

        server.options = "--min-free-disk", "1000T"
        server.restart()
        assert_full(bob.request("POST", f"{third.path}/connect"), "short of disk")


def test_sandboxes_owe_nothing_to_the_server_that_started_them(server, vmm):
    bob = server.bob
    with server.socket():
        box = bob.create(SMALL, metadata={"a": "b"})
        held = {os.readlink(fd) for fd in server.open_files() if fd.exists()}
    keeper = vmm.json("inspect", box.id)["keeper_pid"]
    inherited = {os.readlink(fd) for fd in Path(f"/proc/{keeper}/fd").iterdir()} & held
    assert not {name for name in inherited if name.startswith(("socket:", "pipe:"))}
    assert not {name for name in inherited if name.startswith(str(server.folder))}

    mortal, sleeper, visited = (
        bob.create(SMALL),
        bob.create(SMALL, autoPause=True),
        bob.create(SMALL),
    )
    bob("POST", f"{visited.path}/pause")
    before = bob("GET", box.path)
    bob("POST", f"{sleeper.path}/timeout", {"timeout": 2})
    bob("POST", f"{mortal.path}/timeout", {"timeout": 2})
    server.stop(signal.SIGKILL)
    vmm("resume", visited.id)
    wait_until(lambda: mortal.id not in states(vmm), "its keeper ends it")
    (server.folder / "sandboxes/0123456789ab").write_text("{")

    server.start()
    assert "0123456789ab: it is damaged" in server.log()
    assert bob("GET", box.path) == before | {"domain": f"localhost:{server.port}"}
    assert box.rpc(*STAT)
    expected = {box.id: "running", sleeper.id: "paused", visited.id: "paused"}
    wait_until(lambda: states(vmm) == expected, "the timers have caught up")
    assert set(bob.ids()) == set(expected)


def test_sigkill_under_load_loses_nothing_that_was_acknowledged(server, vmm):
    bob = server.bob
    boxes, snapshots, answers = [], [], threading.Semaphore(0)

    def work(steps):
        with contextlib.suppress(ConnectionError, http.client.HTTPException):
            for step in itertools.cycle(steps):
                step()
                answers.release()

    def create():
        boxes.append(bob.create(SMALL))

    def fork():
        (entry,) = bob("POST", f"{origin.path}/fork", {"timeout": 3600})
        boxes.append(Hosted(server, entry["sandbox"]))

    def snapshot():
        snapshots.append(bob("POST", f"{origin.path}/snapshots")["snapshotID"])

    origin, napper = bob.create(SMALL), bob.create(SMALL)
    snapshot()
    nap = [
        lambda: bob("POST", f"{napper.path}/connect", {"timeout": 3600}),
        lambda: bob("POST", f"{napper.path}/pause"),
    ]
    for turn in range(repeats(2, 20)):
        with ThreadPoolExecutor(3) as pool:
            workers = [pool.submit(work, steps) for steps in ([create], [snapshot, fork], nap)]
            for _ in range(4 + turn % 5):
                wait_until(lambda: answers.acquire(timeout=1), "a request is answered")
            # Not its group: the commands that it has started run on.
            server.process.kill()
            server.process.wait()
        for worker in workers:
            worker.result()
        server.start()
        assert set(bob.ids()) >= {box.id for box in [origin, napper, *boxes]}
        assert {entry["snapshotID"] for entry in bob("GET", "/snapshots")} >= set(snapshots)
        while boxes:
            box = boxes.pop()
            assert box.rpc(*STAT)
            bob("DELETE", box.path)
    nap[0]()
    assert napper.rpc(*STAT)
    assert bob.create(snapshots[-1]).rpc(*STAT)
    for entry in bob("GET", "/snapshots"):
        bob("DELETE", f"/templates/{entry['snapshotID']}")
    # Those that nobody heard of end by themselves.
    for unheard in set(states(vmm)) - set(bob.ids()):
        assert vmm.json("inspect", unheard)["expires"]
