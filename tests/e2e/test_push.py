"""Push and pull of images, against a real S3 server. Snapshots and sandboxes move the same way."""

import hashlib
import random
import signal
import struct
import zlib
from itertools import pairwise

import pytest
from agent_client import join_fields, split_fields
from harness import PATIENCE, Vmm, repeats
from layered import (
    PAGE,
    Layered,
    disk_of,
    layout_of,
    noise,
    remote_fields,
    remote_manifest,
    unzstd,
    zstd,
)
from s3_rig import Bucket

pytestmark = pytest.mark.native

MIB = 1 << 20
WINDOW = 256
CHUNKS, CHUNK_MAP, ORIGINS = 3, 4, 7


class Host(Vmm):
    def __init__(self, home, bucket):
        super().__init__(home)
        self.bucket = bucket
        self.env |= bucket.env | {"AWS_MAX_ATTEMPTS": "2"}

    def push(self, name, *flags):
        return self.json("push", "--json", *flags, name, self.bucket.url)

    def pull(self, name, *flags):
        return self.json("pull", "--json", *flags, f"{self.bucket.url}/images/{name}")

    def images(self):
        return [image["name"] for image in self.json("image", "ls", "--json")]

    def layers(self):
        return {path for path in (self.home / "layers").iterdir() if not path.suffix}


@pytest.fixture
def a(tmp_path, bucket):
    return Host(tmp_path / "a", bucket)


@pytest.fixture
def b(tmp_path, bucket):
    return Host(tmp_path / "b", bucket)


def base_on(host, windows=4):
    """The image `base`: noise, and then as many zeros."""
    disk = Layered(host, 2 * windows * WINDOW).write({0: noise(windows * WINDOW, 1)})
    disk.publish("base")
    return disk


def requests(bucket, *words):
    return [line for line in bucket.relay.requests if all(word in line for word in words)]


def test_an_imported_image_arrives_whole_under_any_name(a, b, bucket, tmp_path):
    name = "ghcr.io/team/app:1.0+x"
    (tmp_path / "root").mkdir()
    (tmp_path / "root/data").write_bytes(noise(300, 1))
    a("image", "import", tmp_path / "root", name)
    pushed = a.push(name)
    key = "images/ghcr.io%team%app:1.0+x"
    assert pushed["url"] == f"{bucket.url}/{key}"
    assert pushed["digest"] == "sha256:" + hashlib.sha256(bucket.get(key)).hexdigest()
    assert pushed["moved_bytes"] == sum(bucket.list().values())
    for chunk in bucket.list("chunks/"):
        digest = hashlib.sha256(unzstd(bucket.get(chunk))).hexdigest()
        assert chunk == f"chunks/{digest[:2]}/{digest}"

    assert b.json("pull", "--json", "--digest", pushed["digest"], pushed["url"]) == pushed
    assert b.text("pull", "--as=short", pushed["url"].replace("/images/", "/")) == "short"
    assert disk_of(b, name) == disk_of(b, "short") == disk_of(a, name)
    assert layout_of(b, name) == layout_of(b, "short")
    b("gc", "--verify")


def test_zeros_never_move_and_equal_chunks_move_once(a, b):
    same = noise(WINDOW, 1)
    Layered(a, 9 * WINDOW).write({0: same + bytes(4 * MIB) + same + bytes(PAGE)}).publish("base")
    pushed = a.push("base")
    assert (pushed["total_chunks"], pushed["total_bytes"]) == (1, MIB)
    assert b.pull("base")["moved_chunks"] == 1
    assert disk_of(b, "base") == disk_of(a, "base")


def test_an_empty_disk_needs_no_chunk(a, b):
    Layered(a, 16).publish("empty")
    assert a.push("empty")["total_chunks"] == b.pull("empty")["total_chunks"] == 0
    assert disk_of(b, "empty") == disk_of(a, "empty")


def test_a_scattered_change_moves_in_few_requests_and_shares_the_base(a, b, bucket):
    disk = base_on(a, 16)
    a.push("base")
    b.pull("base")
    disk.write({page: noise(1, page) for page in range(5, 16 * WINDOW, 16)}).publish("next")
    bucket.relay.reset_counts()
    pushed = a.push("next")
    assert MIB < pushed["moved_bytes"] < bucket.relay.up < 1.1 * MIB
    assert len(requests(bucket, "chunks/")) == 2 * pushed["moved_chunks"] == 2
    bucket.relay.reset_counts()
    assert b.pull("next")["moved_bytes"] == pushed["moved_bytes"]
    assert len(bucket.relay.requests) == 2
    assert disk_of(b, "next") == disk_of(a, "next")
    assert set(layout_of(b, "base")[0]) < set(layout_of(b, "next")[0])


def test_doing_it_again_moves_no_chunk_and_changes_nothing(a, b, bucket):
    base_on(a)
    first = a.push("base")
    b.pull("base")
    before = b.files(), bucket.list()
    bucket.relay.reset_counts()
    assert {a.push("base")["digest"], b.push("base")["digest"]} == {first["digest"]}
    assert b.pull("base")["moved_chunks"] == 0
    assert len(bucket.relay.requests) == 3
    assert (b.files(), bucket.list()) == before


def test_hosts_that_made_the_same_image_have_its_chunks_in_common(a, b, tmp_path, bucket):
    c = Host(tmp_path / "c", bucket)
    disk = base_on(a)
    base_on(b)
    base_on(c)
    (c.home / "kept").mkdir()  # which a pull comes to first
    (c.home / "kept/0123456789ab").symlink_to((c.home / "images/base").readlink())
    first = a.push("base")
    assert b.push("base")["digest"] == first["digest"]
    assert b.push("base", "--as", "again")["moved_chunks"] == 0
    disk.write({7: noise(3, 2)}).publish("next")
    a.push("next")
    assert c.pull("next")["moved_chunks"] == 1
    assert disk_of(c, "next") == disk_of(a, "next")


def test_a_layer_of_another_origin_is_copied_and_never_shared(a, b):
    """A monitor gets whole layers, and this one has pages that are none of its business."""
    common = noise(WINDOW, 1)
    Layered(a, 2 * WINDOW).write({0: common + noise(WINDOW, 2)}).publish("mine")
    Layered(b, 2 * WINDOW).write({0: common + noise(WINDOW, 3)}).publish("private")
    a.push("mine")
    assert b.pull("mine")["moved_chunks"] == 1
    assert not set(layout_of(b, "mine")[0]) & set(layout_of(b, "private")[0])
    assert disk_of(b, "mine") == disk_of(a, "mine")


def test_a_chunk_is_reused_only_while_a_quarter_of_it_is_live(a, b):
    disk = base_on(a, 1)
    a.push("base")
    disk.write({0: bytes(192 * PAGE)}).publish("quarter")
    assert a.push("quarter")["moved_chunks"] == 0
    disk.write({192: bytes(PAGE)}).publish("less")
    assert a.push("less")["total_bytes"] == b.pull("less")["total_bytes"] == 63 * PAGE
    assert disk_of(b, "less") == disk_of(a, "less")


def test_what_a_bucket_lacks_is_asked_of_the_bucket(a, b, bucket, s3_server):
    disk = base_on(a)
    a.push("base")
    disk.write({0: noise(200, 2)}).publish("next")
    a.push("next")
    for key in bucket.list():
        bucket.delete(key)
    a.push("base")  # it has a whole chunk's pages in two chunks now
    assert b.pull("base")["moved_chunks"] and disk_of(b, "base") == disk_of(a, "base")
    with Bucket(s3_server) as other:
        assert b.json("push", "--json", "base", other.url)["moved_chunks"] == len(
            other.list("chunks/")
        )
    nested = a.json("push", "--json", "--as=one", "base", f"{bucket.url}/images")
    assert nested["moved_chunks"] == nested["total_chunks"]
    assert [entry["name"] for entry in a.json("ls", "--json", bucket.url)] == ["base"]
    before = bucket.list("images/")
    a("gc", bucket.url)
    assert bucket.list("images/") == before


def test_random_histories_between_two_hosts_keep_every_byte(a, b):
    rng, size = random.Random(1), 3 * WINDOW
    disk = Layered(a, size).write({0: noise(size, 0)})
    for step in range(repeats(8, 150)):
        for _ in range(rng.randrange(1, 4)):
            firsts = sorted(rng.sample(range(0, size, 8), rng.choice([1, 5, 40])))
            lengths = (rng.randint(1, end - at) for at, end in pairwise([*firsts, size]))
            fill = rng.choice([lambda count: noise(count, rng.random())] * 3 + [zero_pages])
            disk.write(dict(zip(firsts, map(fill, lengths), strict=True)))
        name = disk.publish(rng.choice("xyz"))
        a.push(name, "--replace")
        b.pull(name)
        assert disk_of(b, name) == disk_of(a, name), step
        b.push(name, "--replace", "--as=back")
        a.pull("back")
        assert disk_of(a, "back") == disk_of(a, name), step
        b("gc", "--verify")


def zero_pages(count):
    return bytes(count * PAGE)


@pytest.mark.soak
def test_the_most_layers_arrive_even_where_each_is_half_here(a, b):
    disk = Layered(a, 240 * 8)
    for index in range(238):
        disk.write({index * 8: noise(8, index)})
    disk.publish("whole")
    disk.write({index * 8: bytes(4 * PAGE) for index in range(238)}).publish("half")
    a.push("half")
    b.pull("half")
    a.push("whole")
    b.pull("whole")
    assert disk_of(b, "whole") == disk_of(a, "whole")


def test_another_image_needs_replace(a, b, bucket):
    disk = base_on(a)
    first = a.push("base")
    b.pull("base")
    disk.write({0: noise(1, 2)}).publish("base")
    before = bucket.list()
    assert "--replace" in a.fails("push", "base", bucket.url)
    assert bucket.list() == before
    a.push("base", "--replace")
    assert "--digest" in b.fails("pull", f"--digest={first['digest']}", first["url"])
    b.pull("base")
    assert disk_of(b, "base") == disk_of(a, "base")


def test_of_two_pushes_to_one_name_the_second_is_refused(a, b, bucket):
    base_on(a)
    base_on(b, 1)
    trap = bucket.relay.hold("PUT", "images/base")
    with a.spawn("push", "base", bucket.url) as slow:
        trap.wait()
        winner = b.push("base")
        trap.release()
        assert slow.wait(PATIENCE) == 125 and b"--replace" in slow.stderr.read()
    assert winner["digest"].endswith(hashlib.sha256(bucket.get("images/base")).hexdigest())


@pytest.mark.parametrize(
    ("damage", "word"),
    [
        (lambda old: zstd(noise(WINDOW, 9)), "corrupt"),
        (lambda old: old[:-1], "corrupt"),
        (lambda old: zstd(bytes(64 * MIB)), "corrupt"),
        (lambda old: old * 2, "corrupt"),
        (lambda old: None, "missing"),
    ],
)
def test_a_bad_chunk_is_named_and_verify_mends_it(a, b, bucket, damage, word):
    base_on(a, 2)
    pushed = a.push("base")
    key = min(bucket.list("chunks/"))
    if bad := damage(bucket.get(key)):
        bucket.put(key, bad)
    else:
        bucket.delete(key)
    line = b.fails("pull", pushed["url"])
    assert f"{key} is {word}" in line and "vmm push --verify" in line
    assert not b.images() and not b.layers()
    mended = a.push("base", "--verify")
    assert (mended["moved_chunks"], mended["digest"]) == (1, pushed["digest"])
    b.pull("base")
    assert disk_of(b, "base") == disk_of(a, "base")


def end_it(process, bucket, how):
    if how == "killed":
        process.send_signal(signal.SIGKILL)
        process.wait(PATIENCE)
    bucket.relay.cut()
    if how == "cut off":
        assert process.wait(PATIENCE) == 125
        assert bucket.relay.endpoint.removeprefix("http://") in process.stderr.read().decode()
    bucket.relay.mend()


@pytest.mark.parametrize("how", ["killed", "cut off"])
@pytest.mark.parametrize("moment", [("PUT", "chunks/"), ("PUT", "images/")])
def test_a_broken_push_leaves_the_earlier_state_and_a_retry_completes(a, b, bucket, how, moment):
    disk = base_on(a, 1)
    a.push("base")
    earlier = disk_of(a, "base")
    disk.write({0: noise(2 * WINDOW, 2)}).publish("base")
    later = disk_of(a, "base")
    trap = bucket.relay.stall_at(*moment, nth=2 if "chunks/" in moment else 1)
    with a.spawn("push", "--replace", "base", bucket.url) as push:
        trap.wait()
        end_it(push, bucket, how)
    b.pull("base")
    assert (disk_of(b, "base"), disk_of(a, "base")) == (earlier, later)
    retry = a.push("base", "--replace")
    assert "chunks/" in moment or retry["moved_chunks"] == 0
    b.pull("base")
    assert disk_of(b, "base") == later


def stall_a_pull(host, bucket):
    """It has written at least 4 chunks, since 16 threads do not ask for a 20th before that."""
    trap = bucket.relay.stall_at("GET", "chunks/", nth=20)
    pull = host.spawn("pull", f"{bucket.url}/images/next")
    trap.wait()
    return pull


def small_layers_on(host):
    disk = base_on(host, 1)
    for index in range(24):
        disk.write({WINDOW + index: noise(1, index)})
    disk.publish("next")
    host.push("next")


@pytest.mark.parametrize("how", ["killed", "cut off"])
def test_a_broken_pull_changes_nothing_and_a_retry_takes_up_its_work(a, b, bucket, how):
    small_layers_on(a)
    with stall_a_pull(b, bucket) as pull:
        end_it(pull, bucket, how)
    assert not b.images() and not b.layers()
    retry = b.pull("next")
    assert retry["moved_chunks"] <= retry["total_chunks"] - 4
    assert disk_of(b, "next") == disk_of(a, "next")
    assert not any((b.home / "pulls").iterdir())


@pytest.mark.parametrize("is_killed", [True, False])
def test_collection_spares_a_pull_and_removes_what_a_dead_one_left(a, b, bucket, is_killed):
    small_layers_on(a)
    a.push("base")
    b.pull("base")
    with stall_a_pull(b, bucket) as pull:
        b("image", "rm", "base")
        b("gc")
        if is_killed:
            end_it(pull, bucket, "killed")
        else:
            bucket.relay.mend()
            assert pull.wait(PATIENCE) == 0
            assert disk_of(b, "next") == disk_of(a, "next")
            b("image", "rm", "next")
    b("gc")
    assert not [path for path in b.files() if "/" in path]


def test_a_damaged_sidecar_is_made_again_and_a_damaged_layer_is_not_pushed(a, b, bucket):
    base_on(a)
    first = a.push("base")
    (layer,) = a.layers()
    sidecar = layer.with_suffix(".chunks")
    sound = sidecar.read_bytes()
    sidecar.write_bytes(sound[:40] + bytes([sound[40] ^ 1]) + sound[41:])
    assert a.push("base", "--as=again")["digest"] == first["digest"]
    assert sidecar.read_bytes() == sound

    b.pull("base")
    (layer,) = b.layers()
    with layer.open("r+b") as file:
        file.write(b"rot")
    assert "damaged" in b.fails("push", "base", f"{bucket.url}/elsewhere")
    layer.with_suffix(".chunks").unlink()
    assert "fails its checksum" in b.fails("push", "base", f"{bucket.url}/elsewhere")
    assert not bucket.list("elsewhere/images/")


def with_field(tag, change):
    return lambda stored: remote_manifest(
        (each, change(value) if each == tag else value) for each, value in remote_fields(stored)
    )


def test_a_manifest_with_other_pages_passes_for_the_same_nowhere(a, b, bucket):
    base_on(a, 2)
    pushed = a.push("base")
    swap = with_field(CHUNKS, lambda table: table[36:] + table[:36])
    bucket.put("images/base", swap(bucket.get("images/base")))
    b.pull("base")
    assert disk_of(b, "base") != disk_of(a, "base")
    assert a.push("base")["digest"] == pushed["digest"]
    b.pull("base", f"--digest={pushed['digest']}")
    assert disk_of(b, "base") == disk_of(a, "base")


def test_part_of_a_chunk_is_not_copied_from_a_damaged_layer(a, b):
    disk = base_on(a, 1)
    a.push("base")
    disk.write({0: bytes(MIB // 2)}).publish("half")
    a.push("half")
    b.pull("half")
    (layer,) = b.layers()
    # It now holds only half of the chunk, as after a compaction, and is nobody's twin.
    sidecar = layer.with_suffix(".chunks")
    fields = dict(split_fields(sidecar.read_bytes()[4:]))
    halves = struct.pack("<6I", WINDOW // 2, 2**32 - 2, 0, WINDOW // 2, 0, WINDOW // 2)
    body = join_fields((fields | {1: struct.pack("<Q", 1), 3: halves}).items())
    sidecar.write_bytes(struct.pack("<I", zlib.crc32(body)) + body)
    assert b.pull("half", "--as=copy")["moved_chunks"] == 0
    b("image", "rm", "copy")
    b("gc")
    layer.write_bytes(layer.read_bytes()[:-3] + b"rot")
    assert b.pull("half", "--as=copy")["moved_chunks"] == 1
    assert disk_of(b, "copy") == disk_of(a, "half")


def test_damage_that_no_push_has_hashed_yet_is_not_pushed(a, bucket):
    disk = base_on(a, 2)
    disk.write({WINDOW: bytes(MIB)}).publish("half")
    a.push("half")
    (layer,), _ = layout_of(a, "base")
    layer.with_suffix(".sum").write_bytes(bytes(4))
    assert "fails its checksum" in a.fails("push", "base", bucket.url)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda stored: b"", "no header"),
        (lambda stored: stored[:-1], "cut short"),
        (lambda stored: stored[:8] + struct.pack("<I", 2) + stored[12:], "upgrade vmm"),
        (with_field(1, lambda kind: struct.pack("<Q", 1)), "out of range"),
        (with_field(ORIGINS, lambda origins: b""), "out of range"),
        (with_field(CHUNKS, lambda table: table[:32] + struct.pack("<I", 257)), "out of range"),
        (with_field(CHUNK_MAP, lambda _: struct.pack("<III", WINDOW, 0, 1)), "out of range"),
        (with_field(CHUNK_MAP, lambda _: struct.pack("<III", WINDOW, 2**32 - 2, 0)), "no chunk"),
    ],
)
def test_a_damaged_manifest_is_refused_before_any_chunk(a, b, bucket, damage, words):
    base_on(a, 1)
    url = a.push("base")["url"]
    bucket.put("images/base", damage(bucket.get("images/base")))
    assert words in b.fails("pull", url)
    assert not requests(bucket, "GET", "chunks/") and not b.images()
    a.push("base", "--replace")
    b.pull("base")


def test_another_architecture_is_refused_before_any_chunk(a, b, bucket):
    base_on(a, 1).publish("foreign", arch="s390x")
    assert "it is for s390x" in b.fails("pull", a.push("foreign")["url"])
    assert not requests(bucket, "GET", "chunks/")


def test_a_full_disk_is_an_error_and_leaves_nothing(a, b, bucket):
    base_on(a, 2)
    url = a.push("base")["url"]
    assert "file too large" in b.fails("pull", url, prefix=["prlimit", f"--fsize={MIB}"])
    assert not b.images() and not b.layers()


def test_mistakes_say_what_to_do(a, bucket):
    base_on(a, 1)
    a.push("base")
    bucket.put("snapshots/base", bucket.get("images/base"))
    for arguments, words in {
        ("push", "base"): "usage: vmm push",
        ("push", "nothing", bucket.url): "vmm image ls",
        ("push", "--as", "../x", "base", bucket.url): "not a valid image name",
        ("push", "--force", "base", bucket.url): "unknown option --force",
        ("push", "base", bucket.url, "--as"): "--as needs a value",
        ("push", "base", "/tmp/bucket"): "s3://",
        ("push", "base", f"{bucket.url}/images/base"): f"give only {bucket.url})",
        ("pull", "python:3.12"): "vmm image pull",
        ("pull", f"{bucket.url}/images/nothing"): f"vmm ls {bucket.url}",
        ("pull", f"{bucket.url}/nothing"): "nothing by that name",
        ("pull", f"{bucket.url}/images/.."): "not a valid",
        ("pull", f"{bucket.url}/base"): "both images/ and snapshots/",
        ("pull", f"{bucket.url}/snapshots/base"): "belongs in images/",
        ("pull", "--digest=abc", f"{bucket.url}/images/base"): "--digest",
        ("pull", "--waive=all-of-it", f"{bucket.url}/images/base"): "landlock",
    }.items():
        assert words in a.fails(*arguments), arguments
