"""`vmm gc`, `ls` and `rm` on a real bucket, alone and against pushes that are held at each step."""

import json
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime

import pytest
from harness import PATIENCE, Vmm, wait_until

pytestmark = pytest.mark.native
SHORT_LIFE = {"VMM_NOTICE_SECONDS": "8"}

PUSH_STEPS = {
    "intent": ("PUT", "/pushes/"),
    "look at markers": ("GET", "collections"),
    "look at chunks": ("HEAD", "/chunks/"),
    "manifest": ("PUT", "/images/"),
    "drop intent": ("DELETE", "/pushes/"),
}
# With which request of its kind each one is, and whether the marker is there before it.
GC_STEPS = {
    "list chunks": (("GET", "chunks"), 1, False),
    "marker": (("PUT", "/collections/"), 1, False),
    "list intents": (("GET", "pushes"), 2, True),
    "list manifests": (("GET", "images"), 2, True),
    "delete": (("DELETE", "/chunks/"), 1, True),
    "drop marker": (("DELETE", "/collections/"), 1, True),
}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """A store with the images `one` and `two`."""
    folder = tmp_path_factory.mktemp("images")
    store = Vmm(folder / "store")
    for name in "one", "two":
        (folder / name).mkdir()
        (folder / name / "data").write_bytes(random.Random(name).randbytes(300_000))
        store("image", "import", folder / name, name)
    return store


class Site:
    """A host that has the images, and the bucket."""

    def __init__(self, images, bucket, folder):
        self.bucket, self.folder, self.started = bucket, folder, []
        self.vmm = Vmm(images.home)
        self.vmm.env |= bucket.direct_env

    def push(self, name, *flags):
        self.vmm("push", *flags, name, self.bucket.url)

    def gc(self, *flags):
        return self.vmm.json("gc", "--json", *flags, self.bucket.url)

    def leave_garbage(self, name):
        before = self.bucket.list("chunks/")
        self.push(name)
        self.vmm("rm", f"{self.bucket.url}/images/{name}")
        return dict(self.bucket.list("chunks/").items() - before.items())

    def start(self, relay, *words, env=None):
        host = Vmm(self.vmm.home)
        host.env |= self.bucket.env_for(relay.endpoint) | (env or {})
        self.started.append(host.spawn(*words, self.bucket.url, stdin=subprocess.DEVNULL))
        return self.started[-1]

    def check_whole(self, name):
        """A host that has nothing must fetch and verify every chunk."""
        fresh = Vmm(self.folder / f"fresh-{name}")
        fresh("pull", f"{self.bucket.url}/images/{name}", env=self.bucket.direct_env)


@pytest.fixture
def site(images, bucket, tmp_path):
    made = Site(images, bucket, tmp_path)
    yield made
    for process in made.started:
        process.kill()
        process.communicate()


def finish(process, status=0):
    out, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, errors
    return (errors if status else out).decode()


def wait_until_it_waits(relay):
    wait_until(lambda: sum("collections" in line for line in relay.requests) > 1, "the push waits")
    assert not any("/chunks/" in line for line in relay.requests)


def wait_until_run_out(bucket, folder):
    def age(key):
        headers = bucket.request("HEAD", key).headers
        now, written = (parsedate_to_datetime(headers[name]) for name in ("Date", "Last-Modified"))
        return (now - written).total_seconds()

    life = int(SHORT_LIFE["VMM_NOTICE_SECONDS"])
    wait_until(lambda: all(age(key) > life for key in bucket.list(folder)), f"{folder} runs out")


def test_only_unused_chunks_go(site, bucket):
    site.push("one")
    used, garbage = bucket.list("chunks/"), site.leave_garbage("two")
    for key in "chunks/readme", f"chunks/00/{'f' * 64}", "pushes/a.1", "collections/b", "fleet":
        bucket.put(key, b"not ours")
    before = bucket.list()
    expected = {
        "removed_files": len(garbage),
        "freed_bytes": sum(garbage.values()),
        "kept_files": len(used),
        "kept_bytes": sum(used.values()),
        "problems": [],
    }
    assert garbage
    assert site.gc("--dry-run") == expected | {"dry_run": True}
    assert bucket.list() == before
    assert site.gc() == expected | {"dry_run": False}
    assert bucket.list().keys() == before.keys() - garbage.keys()
    assert site.vmm.text("gc", bucket.url).startswith("removed 0 chunks")
    site.check_whole("one")


@pytest.mark.soak
def test_much_garbage_goes_in_batches_that_read_no_manifest_twice(site, bucket):
    site.push("one")
    before, names = bucket.list(), [random.randbytes(32).hex() for _ in range(2500)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: bucket.put(f"chunks/{name[:2]}/{name}", b"x"), names))
    assert site.vmm.json("gc", "--json", bucket.url, env=bucket.env)["removed_files"] == len(names)
    assert bucket.list() == before
    assert sum(line.startswith("PUT") for line in bucket.relay.requests) == 3
    assert sum(line.endswith("/images/one") for line in bucket.relay.requests) == 1


def test_a_manifest_that_cannot_be_read_stops_it(site, bucket):
    site.push("one")
    site.leave_garbage("two")
    whole = bucket.get("images/one")
    for damaged in b"", whole[:-9], whole[:8] + b"\x7f" + whole[9:]:
        bucket.put("snapshots/odd", damaged)
        before = bucket.list()
        assert "snapshots/odd" in site.vmm.fails("gc", bucket.url)
        assert bucket.list() == before
    site.vmm("rm", f"{bucket.url}/snapshots/odd")
    assert site.gc()["removed_files"]


@pytest.mark.parametrize("step", PUSH_STEPS)
def test_a_whole_collection_in_the_middle_of_a_push(site, bucket, step):
    garbage, trap = site.leave_garbage("one"), bucket.relay.hold(*PUSH_STEPS[step])
    push = site.start(bucket.relay, "push", "one")
    trap.wait()
    assert site.gc()["removed_files"] == (len(garbage) if step == "intent" else 0)
    trap.release()
    finish(push)
    site.check_whole("one")
    assert bucket.list().keys() == {*garbage, "images/one"}


@pytest.mark.parametrize("step", GC_STEPS)
def test_a_push_in_the_middle_of_a_collection(site, bucket, step):
    words, nth, has_marker = GC_STEPS[step]
    garbage, trap = site.leave_garbage("one"), bucket.relay.hold(*words, nth=nth)
    gc = site.start(bucket.relay, "gc")
    trap.wait()
    push = site.start(other := bucket.new_relay(), "push", "one")
    if has_marker:
        wait_until_it_waits(other)
    else:
        finish(push)
    trap.release()
    finish(gc)
    if has_marker:
        finish(push)
    site.check_whole("one")
    assert bucket.list().keys() == {*garbage, "images/one"}


def test_a_manifest_that_is_replaced_meanwhile_is_read_again(site, bucket):
    site.push("one", "--as=latest")
    site.leave_garbage("two")
    trap = bucket.relay.hold("PUT", "/collections/")
    gc = site.start(bucket.relay, "gc", "--json")
    trap.wait()
    site.push("two", "--as=latest", "--replace")
    trap.release()
    assert json.loads(finish(gc))["removed_files"] == 0
    site.check_whole("latest")


def test_a_push_that_ends_between_two_listings_is_seen(site, bucket):
    site.leave_garbage("one")
    marking = bucket.relay.hold("PUT", "/collections/")
    listed = bucket.relay.hold_reply("GET", "pushes", nth=2)
    publishing = (other := bucket.new_relay()).hold("PUT", "/images/")
    gc = site.start(bucket.relay, "gc", "--json")
    marking.wait()
    push = site.start(other, "push", "one")
    publishing.wait()
    marking.release()
    listed.wait()
    publishing.release()
    finish(push)
    listed.release()
    assert json.loads(finish(gc))["removed_files"] == 0
    site.check_whole("one")


def test_a_delete_that_may_still_arrive_keeps_only_its_pushes_waiting(site, bucket):
    site.push("one")
    site.leave_garbage("two")
    bucket.relay.swallow_reply("DELETE", "/chunks/")
    site.vmm("gc", bucket.url, env=bucket.env)
    assert len(bucket.list("collections/")) == 1
    site.push("one", "--as=again")
    site.start(other := bucket.new_relay(), "push", "two")
    wait_until_it_waits(other)


@pytest.mark.parametrize(
    "sent", [signal.SIGSTOP, pytest.param(signal.SIGKILL, marks=pytest.mark.soak)]
)
def test_a_collection_that_stands_still_is_outwaited_and_deletes_nothing(site, bucket, sent):
    site.leave_garbage("one")
    trap = bucket.relay.hold_reply("GET", "sandboxes", nth=2)
    gc = site.start(bucket.relay, "gc", env=SHORT_LIFE)
    trap.wait()
    gc.send_signal(sent)
    trap.release()
    site.push("one")
    gc.send_signal(signal.SIGCONT)
    if sent == signal.SIGSTOP:
        assert "ran out" in finish(gc, 125)
    site.gc()
    assert not bucket.list("collections/")
    site.check_whole("one")


def test_a_push_that_stood_still_sends_its_chunks_again(site, bucket):
    garbage, trap = site.leave_garbage("one"), bucket.relay.hold("PUT", "/images/")
    push = site.start(bucket.relay, "push", "one", env=SHORT_LIFE)
    trap.wait()
    push.send_signal(signal.SIGSTOP)
    wait_until_run_out(bucket, "pushes/")
    assert site.gc()["removed_files"] == len(garbage)
    assert not bucket.list()
    trap.release()
    push.send_signal(signal.SIGCONT)
    finish(push)
    site.check_whole("one")


@pytest.mark.soak
def test_a_slow_push_keeps_its_intent_alive(site, bucket):
    site.leave_garbage("one")
    mark = bytes.fromhex(min(bucket.list("chunks/"))[-64:])[:8]
    bucket.put(marker := f"collections/{'0' * 32}.12", b"vmmnote1" + mark)
    trap = bucket.relay.hold("PUT", "/images/")
    push = site.start(bucket.relay, "push", "one", env=SHORT_LIFE)
    trap.wait()
    assert len(bucket.list("pushes/")) == 1
    assert site.gc()["removed_files"] == 0
    assert bucket.get(marker) is None
    trap.release()
    finish(push)


def test_a_push_whose_intent_is_gone_looks_again_before_it_publishes(site, bucket):
    """As on a host whose clocks stood still with it."""
    garbage, trap = site.leave_garbage("one"), bucket.relay.hold("HEAD", "/pushes/")
    push = site.start(bucket.relay, "push", "one")
    trap.wait()
    bucket.delete(*bucket.list("pushes/"))
    assert site.gc()["removed_files"] == len(garbage)
    publishing = bucket.relay.hold("PUT", "/images/")
    trap.release()
    publishing.wait()
    assert bucket.list("chunks/") == garbage
    publishing.release()
    finish(push)


def test_a_pull_whose_manifest_is_collected_fails_clearly(site, bucket):
    site.push("one")
    trap, fresh = bucket.relay.hold("GET", "/chunks/"), Vmm(site.folder / "fresh")
    fresh.env |= bucket.env
    site.started.append(pull := fresh.spawn("pull", f"{bucket.url}/images/one"))
    trap.wait()
    site.vmm("rm", f"{bucket.url}/images/one")
    site.gc()
    trap.release()
    assert "chunk" in finish(pull, 125)
    assert fresh.json("image", "ls", "--json") == []


def test_ls_and_rm(site, bucket):
    assert site.vmm.json("ls", "--json", bucket.url) == []
    name, served = "[::1]:5000/images/a+b", "sandboxes/0123456789ab.0123456789abcdef"
    site.push("one", f"--as={name}")
    for key in served, "snapshots/serve+key+id", "snapshots/\x9b2J":
        bucket.put(key, b"x")
    listed = site.vmm.json("ls", "--json", f"{bucket.url}/")
    assert [entry["kind"] for entry in listed] == ["image", "snapshot", "snapshot", "sandbox"]
    assert listed[0]["name"] == name
    assert listed[3]["url"] == f"{bucket.url}/{served}"
    table = site.vmm.text("ls", bucket.url)
    assert listed[0]["url"] in table
    assert "\\x9b2J" in table
    for key in served, "snapshots/serve+key+id":
        assert "--force" in site.vmm.fails("rm", f"{bucket.url}/{key}")
        site.vmm("rm", "--force", f"{bucket.url}/{key}")
    for key in "images/absent", "fleet", next(iter(bucket.list("chunks/"))):
        assert "vmm ls" in site.vmm.fails("rm", f"{bucket.url}/{key}")
    site.vmm("rm", listed[0]["url"])
    bucket.delete("snapshots/\x9b2J")
    assert site.vmm.json("ls", "--json", bucket.url) == []
