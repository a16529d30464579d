"""What a fleet knows of all its sandboxes: lists, quotas, repeated creates and the sweep."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest
from fleet_records import SECOND, roster_keys
from harness import wait_until
from sdk_rig import LAB_PATIENCE
from serve_rig import write_keys

pytestmark = pytest.mark.native

NOON = 1_700_000_000 * SECOND
LOST_HOST = "f" * 16


def add(bare, *args, **members):
    return bare.add(*args, **members)["sandboxID"]


def pages(tenant, query):
    found, token = [], ""
    while True:
        reply = tenant.request("GET", f"/v2/sandboxes?{query}{token}")
        assert reply.status == 200, reply.body
        found.append([entry["sandboxID"] for entry in reply.json])
        if "X-Next-Token" not in reply.headers:
            return found
        token = f"&nextToken={reply.headers['X-Next-Token']}"


def deeds_read(relay):
    return sum(line.startswith("GET") and "/deeds/" in line for line in relay.requests)


def test_pages_and_filters_cover_what_hibernates(bare):
    server, relay = bare.start(), bare.bucket.relay
    # In threes of one age, so that a page can end among them.
    times = [NOON + index // 3 * SECOND for index in range(12)]
    made = [(at, add(bare, at, metadata={"odd": str(at // SECOND % 2)})) for at in times]
    ids = [each for _, each in sorted(made)]
    other = add(bare, NOON - 1, tenant="bob", alias="mine")

    for order, expected in ("asc", ids), ("desc", ids[::-1]):
        found = pages(server.alice, f"limit=4&order={order}")
        assert found == [expected[:4], expected[4:8], expected[8:]]
    assert pages(server.alice, "limit=5&metadata=odd%3D1&order=asc") == [
        ids[3:6] + ids[9:11],
        ids[11:],
    ]
    later = "startedAfter=2023-11-14T22:13:22Z&state=paused"
    assert server.alice.ids(f"{later}&order=asc") == server.alice.ids(later)[::-1] == ids[6:]
    assert (server.alice.ids("template=mine"), server.bob.ids("template=mine")) == ([], [other])
    assert server.bob("GET", "/v2/sandboxes") == [server.bob("GET", f"/sandboxes/{other}")]

    relay.reset_counts()
    assert server.alice.ids("limit=2") == ids[:-3:-1]
    assert deeds_read(relay) == 3
    assert server.alice.ids("state=running") == server.alice("GET", "/sandboxes") == []
    assert deeds_read(relay) == 3

    server.alice("DELETE", f"/sandboxes/{ids[0]}")
    assert not [key for key in roster_keys("alice", NOON, ids[0]) if key in bare.bucket.list()]


def test_the_deed_decides_what_is_listed(bare):
    server = bare.start()
    pushed = add(bare, owner=LOST_HOST)
    add(bare, owner=LOST_HOST, pushed=None)
    damaged, foreign = add(bare), add(bare, tenant="bob")
    bare.bucket.put(f"deeds/{damaged}", b"\1" * 100)
    strays = "roster/newest/alice/x", "roster/newest/alice/-", roster_keys("alice", 1, foreign)[0]
    for key in strays:
        bare.bucket.put(key, b"")
    (entry,) = server.alice("GET", "/v2/sandboxes")
    assert (entry["sandboxID"], entry["state"]) == (pushed, "paused")
    assert damaged in server.log()


def test_a_host_that_does_not_answer_is_listed_by_its_deeds(bare):
    a, b = bare.start(), bare.start()
    running, _ = add(bare, owner=b.id), add(bare)
    b.stop(signal.SIGKILL)
    assert a.alice.ids("state=running") == [running]
    assert [entry["sandboxID"] for entry in a.alice("GET", "/sandboxes")] == [running]
    b.start()


def test_an_entry_with_no_deed_is_removed_only_once_it_is_old(bare):
    server, keys = bare.start(), roster_keys("alice", NOON, "0123456789ab")
    for key in keys:
        bare.bucket.put(key, b"")
    assert server.alice.ids() == []
    assert set(bare.bucket.list("roster/")) == set(keys)

    listing = bare.bucket.store.request(
        "GET", query={"list-type": "2", "prefix": f"{bare.bucket.prefix}/roster/newest/"}
    )
    tomorrow = f"Date: {formatdate(time.time() + 86400, usegmt=True)}\r\n"
    bare.bucket.relay.answer("newest", status=200, body=listing.data.decode(), headers=tomorrow)
    assert server.alice.ids() == []
    assert not bare.bucket.list("roster/")


def test_the_sweep_removes_only_what_is_over(bare):
    kept = [add(bare), add(bare, pausedRetentionSeconds=3600), add(bare, owner=LOST_HOST)]
    expired = add(bare, tenant="bob", endsNs=NOON, pausedRetentionSeconds=1)
    bare.bucket.put(f"sandboxes/{expired}.0", b"its push")
    add(bare, owner=LOST_HOST, pushed=None, autoPause=True)
    for _ in range(2):
        server = bare.start("--lease-seconds", 3)
    kept.append(add(bare, owner=server.id, pushed=None))
    deeds = {f"deeds/{each}" for each in kept}
    wait_until(lambda: set(bare.bucket.list("deeds/")) == deeds, "the others have gone")
    assert len(bare.bucket.list("roster/")) == 2 * len(kept)
    assert not bare.bucket.list("sandboxes/")


@pytest.mark.soak
def test_a_long_roster_is_read_in_bounded_steps(bare):
    wanted = add(bare, NOON, metadata={"job": "rare"})
    add(bare, NOON - 1, endsNs=NOON, pausedRetentionSeconds=1, tenant="bob")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: bare.add(NOON + index), range(1, 1101)))
    server = bare.start()
    bare.bucket.relay.reset_counts()
    assert pages(server.alice, "metadata=job%3Drare") == [[], [wanted]]
    assert deeds_read(bare.bucket.relay) == 1101
    assert [len(page) for page in pages(server.alice, "order=desc")] == [100] * 11 + [1]

    bare.start("--lease-seconds", 3)
    wait_until(lambda: not bare.bucket.list("roster/newest/bob/"), "the second batch is swept")


def test_running_sandboxes_are_listed_and_measured_by_their_hosts(fleet):
    a, b = fleet.hosts
    places = (a, "a"), (b, "b"), (a, "a")
    ids = [host.alice.create("busybox", metadata={"on": name}).id for host, name in places]
    for host in fleet.hosts:
        assert pages(host.alice, "state=running&limit=2") == [ids[:0:-1], ids[:1]]
        assert pages(host.alice, "state=running&limit=1&order=asc") == [[each] for each in ids]
        assert host.alice.ids("state=running&metadata=on%3Db") == [ids[1]]
        assert host.bob.ids("state=running") == []
        # These hosts differ in their --url, which those of a real fleet do not.
        from_hosts, from_deeds = (
            [entry | {"domain": None} for entry in host.alice("GET", route)]
            for route in ("/sandboxes", "/v2/sandboxes")
        )
        assert from_hosts == from_deeds

    route = f"/sandboxes/metrics?sandbox_ids={ids[0]},{ids[1]}"
    wait_until(lambda: set(b.alice("GET", route)["sandboxes"]) == set(ids[:2]), "both have samples")
    assert b.bob("GET", route) == {"sandboxes": {}}


def set_quota(fleet, quota):
    for host in fleet.hosts:
        write_keys(host.folder / "keys", {"bob": quota})
        host.restart()


def test_a_quota_counts_what_hibernates(fleet):
    a, b = fleet.hosts
    body = {"templateID": "busybox"}
    box = a.bob.create("busybox")
    a.bob("POST", f"{box.path}/pause")
    set_quota(fleet, "sandboxes=1")
    try:
        for host in fleet.hosts:
            assert "1 sandboxes" in host.bob("POST", "/v2/sandboxes", body, status=429)["message"]
        a.bob("DELETE", box.path)
        wait_until(
            lambda: b.bob.request("POST", "/v2/sandboxes", body).status == 201,
            "the other host has counted again",
            LAB_PATIENCE,
        )
    finally:
        set_quota(fleet, "")


def test_a_create_that_is_repeated_on_another_host_makes_one_sandbox(fleet):
    a, b = fleet.hosts

    def create(tenant, status=201, template="busybox"):
        body = {"templateID": template, "timeout": 3600}
        return tenant("POST", "/v2/sandboxes", body, {"Idempotency-Key": "once"}, status)

    create(b.alice, 404, "absent")
    deed = a.relay.hold("PUT ", "deeds/")
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(create, a.alice)
        deed.wait()
        assert "under way" in create(b.alice, 409)["message"]
        deed.release()
    made = first.result()
    assert create(b.alice) | {"domain": ""} == made | {"domain": ""}
    assert "another request" in create(b.alice, 409, "python")["message"]
    assert b.alice.ids() == [made["sandboxID"]]
    b.alice("DELETE", f"/sandboxes/{made['sandboxID']}")
    assert not fleet.bucket.list("retries/")
