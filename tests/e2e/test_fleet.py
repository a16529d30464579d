"""Sandboxes that move between two hosts of a fleet, through a real S3 server."""

import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from harness import repeats, wait_until
from layered import REMOTE_HEADER, unzstd
from sdk_rig import LAB_PATIENCE, ROOT, sdk_path
from serve_rig import KEYS

pytestmark = pytest.mark.native

MIB = 1 << 20
STAT = "filesystem.Filesystem/Stat", {"path": "/"}
SHORT_LEASE = ("--lease-seconds", 9)


def pause(host, box, status=204):
    return host.alice("POST", f"{box.path}/pause", status=status)


def connect(host, box, status=201):
    return host.alice("POST", f"{box.path}/connect", {"timeout": 3600}, status=status)


def remember(host, box, word):
    host.sh(box, f"echo {word} >/dev/shm/word")


def recall(host, box):
    return host.sh(box, "read word </dev/shm/word; echo $word")


def end_of(host, box):
    return datetime.fromisoformat(host.alice("GET", box.path)["endAt"])


def eventually(condition, what):
    return wait_until(condition, what, LAB_PATIENCE)


def test_a_python_process_continues_on_the_other_host_through_the_sdk(fleet):
    command = [sdk_path("python") / "bin/python", "-B", ROOT / "tests/sdk/moving.py"]
    moved = subprocess.check_output(
        [*command, fleet.a.url, fleet.b.url],
        env={"E2B_API_KEY": KEYS["alice"]},
        text=True,
        timeout=LAB_PATIENCE,
    ).strip()
    assert (fleet.a.states(), fleet.b.states()) == ({}, {moved: "running"})


def test_a_small_change_moves_little(fleet):
    a, b = fleet.hosts
    box = a.alice.create()
    a.sh(box, "head -c 1 /dev/urandom >noise; sha256sum noise")
    for here, there in (a, b), (b, a):
        pause(here, box)
        connect(there, box)
    digest = a.sh(box, "head -c 1M /dev/urandom >noise; sha256sum noise")
    for host in fleet.hosts:
        host.relay.reset_counts()
    pause(a, box)
    connect(b, box)
    print(f"pushed {a.relay.up} bytes, and pulled {b.relay.down}")
    assert MIB < a.relay.up <= 3 * MIB
    assert MIB < b.relay.down <= 3 * MIB
    assert b.sh(box, "sha256sum noise") == digest


def test_of_two_hosts_that_resume_at_once_exactly_one_wins(fleet):
    box = fleet.a.alice.create()
    wins = Counter()
    with ThreadPoolExecutor(2) as pool:
        for turn in range(repeats(2, 100)):
            remember(fleet.any, box, turn)
            pause(fleet.any, box)
            # Both have seen that it is free before either's claim reaches the store.
            claims = [host.relay.hold("PUT ", f"deeds/{box.id}") for host in fleet.hosts]
            replies = [
                pool.submit(host.alice.request, "POST", f"{box.path}/connect", {"timeout": 3600})
                for host in fleet.hosts
            ]
            for claim in claims:
                claim.wait()
            for claim in claims[:: 1 if turn % 2 else -1]:
                claim.release()
            statuses = sorted(reply.result().status for reply in replies)
            places = [host.states() for host in fleet.hosts]
            assert statuses == [200, 201]
            assert sorted(places, key=len) == [{}, {box.id: "running"}]
            wins[places.index({})] += 1
            assert recall(fleet.any, box) == str(turn)
    print(f"the hosts won {wins[1]} and {wins[0]} times")


def test_a_sandbox_that_hibernates_is_on_no_host_and_is_only_its_owners(fleet):
    a, b = fleet.hosts
    box = a.alice.create(metadata={"job": "é"}, autoPause=True, autoResume={"enabled": True})
    pause(b, box)
    assert a.states() == b.states() == {}
    info = b.alice("GET", box.path)
    assert (info["state"], info["metadata"], info["memoryMB"]) == ("paused", {"job": "é"}, 512)
    pause(b, box, status=409)
    for method, path in ("GET", ""), ("DELETE", ""), ("POST", "/connect"):
        b.bob(method, box.path + path, status=404)
    b.reach(box).rpc(*STAT, headers={"X-Access-Token": "0" * len(box.token)}, status=401)
    assert b.states() == {}

    b.reach(box).rpc(*STAT)
    assert b.states() == {box.id: "running"}
    pause(a, box)
    a.alice("DELETE", box.path, status=204)
    b.alice("GET", box.path, status=404)
    assert not [key for key in fleet.bucket.list() if box.id in key]


def test_a_pause_and_a_wake_outlast_faults_of_the_store(fleet):
    a, b = fleet.hosts
    box = a.alice.create()
    remember(a, box, "kept")
    a.relay.answer("PUT ", f"sandboxes/{box.id}", status=403)
    assert "only on this host" in pause(a, box, status=503)["message"]
    eventually(lambda: not a.states(), "the server has pushed it by itself")

    (manifest,) = fleet.bucket.list(f"sandboxes/{box.id}")
    whole = fleet.bucket.get(manifest)
    fleet.bucket.put(manifest, whole[:-1] + bytes([whole[-1] ^ 1]))
    assert manifest in connect(b, box, status=503)["message"]
    assert b.states() == {}
    fleet.bucket.put(manifest, whole)

    # Its claim lands, and it never hears so.
    b.relay.swallow_reply("PUT ", f"deeds/{box.id}")
    connect(b, box)
    assert recall(a, box) == "kept"


@pytest.mark.soak
@pytest.mark.parametrize("step", ["PUT chunks/", "PUT sandboxes/", "PUT deeds/"])
def test_a_server_that_is_killed_in_a_pause_finishes_it(fleet, step):
    a, b = fleet.hosts
    box = a.alice.create()
    remember(a, box, "kept")
    trap = a.relay.hold(*step.split())
    with a.alice.send("POST", f"{box.path}/pause").sock:
        trap.wait()
        a.restart()
    trap.release()
    eventually(lambda: not a.states(), "it is pushed")
    connect(b, box)
    assert recall(b, box) == "kept"


@pytest.mark.soak
@pytest.mark.parametrize("step", ["PUT deeds/", "GET sandboxes/", "GET chunks/"])
def test_a_server_that_is_killed_in_a_wake_loses_nothing(fleet, step):
    a, b = fleet.hosts
    box = a.alice.create()
    remember(a, box, "kept")
    pause(a, box)
    trap = b.relay.hold_reply(*step.split())
    with b.alice.send("POST", f"{box.path}/connect", {"timeout": 3600}).sock:
        trap.wait()
        b.restart()
    trap.release()
    connect(a, box)
    assert recall(a, box) == "kept"


def test_sigterm_hands_sandboxes_over_and_their_next_call_wakes_them(fleet):
    a, b = fleet.hosts
    box = a.alice.create(timeout=2000)
    remember(a, box, "kept")
    ends = end_of(a, box)
    assert a.stop() == 0, a.log()
    assert a.states() == {}
    assert len(fleet.bucket.list("hosts/")) == 1
    b.relay.answer("GET ", f"sandboxes/{box.id}", status=403)
    b.reach(box).rpc(*STAT, status=503)
    b.reach(box).rpc(*STAT)
    assert recall(b, box) == "kept"
    assert abs(end_of(b, box) - ends) < timedelta(seconds=200)


@pytest.mark.soak
def test_a_sandbox_that_a_drain_has_paused_answers_as_one_that_runs(fleet):
    a, b = fleet.hosts
    connected, refreshed, given_rules, dead = (a.alice.create(timeout=2000) for _ in range(4))
    ends = end_of(a, connected)
    a.vmm("rm", dead.id)
    assert a.stop() == 0, a.log()
    b.alice("POST", f"{connected.path}/connect", {"timeout": 5}, status=201)
    b.alice("POST", f"{refreshed.path}/refreshes", {"duration": 5}, status=204)
    b.alice("PUT", f"{given_rules.path}/network", {"allowOut": ["a.example.test"]}, status=204)
    assert list(b.states().values()) == ["running"] * 3
    for box in connected, refreshed, given_rules:
        assert abs(end_of(b, box) - ends) < timedelta(seconds=200)
    b.alice("GET", dead.path, status=404)


@pytest.mark.soak
def test_a_sandbox_that_fails_to_resume_outlasts_the_timeout_that_it_was_given(fleet):
    a, b = fleet.hosts
    box = a.alice.create()
    remember(a, box, "kept")
    pause(a, box)
    # Once the pull is under way, the keeper will find no lease to run under.
    trap = a.relay.hold("GET ", f"sandboxes/{box.id}")
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(a.alice.request, "POST", f"{box.path}/connect", {"timeout": 1})
        trap.wait()
        a.run("sh", "-c", 'cd "$VMM_HOME"; mkdir lease.new; mv lease lease.old')
        trap.release()
    a.run("sh", "-c", 'cd "$VMM_HOME"; mv lease.old lease; rmdir lease.new')
    assert "lease" in reply.result().body.decode()
    eventually(lambda: not a.states(), "it hibernates again")
    eventually(lambda: end_of(b, box) < datetime.now(UTC) - timedelta(seconds=5), "that has passed")
    a.restart()
    connect(b, box)
    assert recall(b, box) == "kept"


def test_a_pause_keeps_what_a_drain_has_paused(bare):
    server, sandbox_id = bare.start(), bare.add(hasEnded=False)["sandboxID"]
    for status in 204, 409:
        server.alice("POST", f"/sandboxes/{sandbox_id}/pause", status=status)
        assert server.alice("GET", f"/sandboxes/{sandbox_id}")["state"] == "paused"
    assert bare.read(f"deeds/{sandbox_id}")["record"]["endsNs"] < time.time_ns()


@pytest.mark.soak
def test_a_drain_without_the_store_fails_and_keeps_everything(fleet):
    a, b = fleet.hosts
    box = a.alice.create()
    remember(a, box, "kept")
    a.relay.cut()
    assert a.stop() == 125
    assert "still on this host, and whole" in a.log()
    assert a.states() == {box.id: "paused"}
    a.relay.mend()
    a.start()
    assert recall(b, box) == "kept"


def test_no_secret_reaches_the_bucket(fleet):
    a, b = fleet.hosts
    secret = "Bearer 7f3a-only-on-this-host"
    rules = {"api.example.test": [{"transform": {"headers": {"Authorization": secret}}}]}
    before = fleet.bucket.list()
    box = a.alice.create(network={"allowOut": ["api.example.test"], "rules": rules})
    pause(b, box)
    assert a.states() == {box.id: "paused"}
    added = {key: fleet.bucket.get(key) or b"" for key in set(fleet.bucket.list()) - set(before)}
    assert any(key.startswith("chunks/") for key in added)
    for key, stored in added.items():
        is_packed = key.startswith(("chunks/", "sandboxes/"))
        content = unzstd(stored.removeprefix(REMOTE_HEADER)) if is_packed else stored
        for word in secret, box.token, KEYS["alice"]:
            assert word.encode() not in content, key
    connect(b, box)
    assert a.states() == {box.id: "running"}

    assert a.stop() == 0, a.log()
    connect(b, box)
    network = b.alice("GET", box.path)["network"]
    assert (network["allowOut"], network.get("rules")) == (["api.example.test"], None)


def test_a_host_that_loses_its_lease_stops_its_guests_and_yields_them(fleet):
    a, b = fleet.hosts
    pushed, unpushed = a.alice.create(), a.alice.create()
    remember(a, pushed, "pushed")
    pause(a, pushed)
    connect(a, pushed)
    remember(a, pushed, "lost")

    # It takes no host for lost until half of its own period has passed.
    b.restart("--lease-seconds", 30)
    a.restart(*SHORT_LEASE)
    a.stop(signal.SIGKILL)
    # By the time that another host may run it, this one does not.
    eventually(lambda: b.alice.request("GET", pushed.path).status == 200, "b takes a for lost")
    a.vmm.fails("exec", pushed.id, "--", "true")
    eventually(lambda: set(a.states().values()) == {"paused"}, "the keepers have paused them")
    assert "lease" in a.vmm.fails("resume", pushed.id)
    assert "never paused" in b.alice("GET", unpushed.path, status=404)["message"]

    # A mere call would not notice that it has gone back in time.
    b.reach(pushed).rpc(*STAT, status=502)
    connect(b, pushed)
    assert recall(b, pushed) == "pushed"

    a.start()
    assert pushed.id not in a.states()
    assert recall(a, pushed) == "pushed"
    a.reach(unpushed).rpc(*STAT)


@pytest.mark.soak
def test_sandboxes_outlast_an_outage_of_the_store(fleet):
    a, b = fleet.hosts
    box = a.alice.create()
    remember(a, box, "kept")
    a.restart(*SHORT_LEASE)
    for host in fleet.hosts:
        host.relay.cut()
    eventually(lambda: a.states() == {box.id: "paused"}, "its keeper has paused it")
    assert "no lease" in a.alice("GET", "/health", status=503)["message"]
    a.reach(box).rpc(*STAT, status=503)
    for host in fleet.hosts:
        host.relay.mend()
    eventually(lambda: a.alice.request("GET", "/health").status == 200, "it has a lease again")
    a.restart()
    assert recall(b, box) == "kept"


@pytest.mark.soak
def test_a_full_host_sends_work_to_one_with_room(fleet):
    a, b = fleet.hosts
    a.restart("--max-running", 1)
    sleeper = a.alice.create()
    pause(a, sleeper)
    first, second = a.alice.create(), a.alice.create()
    connect(a, sleeper)
    assert (set(a.states()), set(b.states())) == ({first.id}, {second.id, sleeper.id})


@pytest.mark.soak
def test_a_kept_copy_spares_a_download_until_the_disk_is_short(fleet):
    a = fleet.a
    box = a.alice.create()
    digest = a.sh(box, "head -c 1M /dev/urandom >noise; sha256sum noise")

    def chunks_fetched():
        a.relay.reset_counts()
        connect(a, box)
        return sum("GET " in line and "/chunks/" in line for line in a.relay.requests)

    pause(a, box)
    assert chunks_fetched() == 0
    pause(a, box)
    a.restart("--evict-below", "1000T")
    eventually(lambda: not a.run("sh", "-c", 'ls "$VMM_HOME/kept"').stdout, "it is evicted")
    a.vmm("gc")
    assert chunks_fetched() > 0
    assert a.sh(box, "sha256sum noise") == digest
