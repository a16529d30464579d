"""How `vmm image import` stacks the layers of a container image. Needs no KVM."""

import hashlib
import itertools
import os
import subprocess
import sys
import tarfile

import pytest
from image_files import (
    MIB,
    Store,
    directory,
    e2fsprogs_path,
    entry,
    file,
    hard_link,
    noise,
    symlink,
    tar_of,
    xattrs,
)
from oci_images import (
    LAYER_TYPE,
    Layout,
    assert_same_tree,
    config_of,
    digest,
    file_hash,
    image_tree,
    tool,
    umoci_tree,
)

pytestmark = pytest.mark.native


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path / "layout")


def stacked(layout, *layers):
    return layout.tag(layout.image(*(tar_of(*entries) for entries in layers)))


def test_whiteouts_hide_only_lower_layers_in_any_order(store, layout):
    lower, upper, expected = [], [], {"/"}
    for whiteout in (".wh.d", "d/.wh..wh..opq"):
        for order in itertools.permutations([whiteout, "d/same", "d/sub/new", "d/.wh.same"]):
            top = f"/{len(lower)}"
            lower += [directory(f"{top}/d/sub", 0o700, uid=9)]
            lower += [file(f"{top}/d/{name}", b"lower") for name in ("same", "old", "sub/old")]
            upper += [file(f"{top}/{name}", b"upper") for name in order]
            expected |= {top + name for name in ("", "/d", "/d/same", "/d/sub", "/d/sub/new")}
    tree = image_tree(store.load(stacked(layout, lower, upper)))
    assert set(tree) == expected
    kinds = {(facts["mode"], facts["owner"], facts.get("content")) for facts in tree.values()}
    assert kinds == {("0o40755", (0, 0), None), ("0o100644", (0, 0), digest(b"upper")[7:])}


def test_whiteouts_of_any_type(store, layout):
    lower = [file(name, b"x") for name in ("a", "b", "c/x", "d", "e", "kept", "dir/x", "real/x")]
    upper = [
        file(".wh.a"),
        hard_link(".wh.b", ".wh.a"),
        directory(".wh.c"),
        symlink(".wh.d", "kept"),
        entry("./.wh.e", tarfile.CHRTYPE),
        hard_link("empty", ".wh.a"),
        file("absent/.wh.x"),
        file("kept/.wh.x"),
        directory(".wh..wh.plnk"),
        file(".wh..wh.plnk/1.2", b"AUFS"),
        # It is meant for the directory that the link replaced.
        symlink("dir", "real"),
        file("dir/.wh.x"),
    ]
    image = store.load(stacked(layout, lower, upper))
    assert (image.names("/"), image.names("real")) == ({"kept", "empty", "dir", "real"}, {"x"})
    assert (image.field("empty", "Type"), image.read("kept")) == ("regular", b"x")


def test_opaque_root_and_files_that_return(store, layout):
    layers = [file("a", b"1"), file("b")], [file("c"), file(".wh..wh..opq")], [file("a", b"3")]
    image = store.load(stacked(layout, *layers))
    assert (image.names("/"), image.read("a")) == ({"a", "c"}, b"3")


def test_any_type_replaces_any_other_as_with_umoci(store, layout):
    makers = {
        "file": lambda name, data: [file(name, data)],
        "directory": lambda name, data: [directory(name), file(f"{name}/{len(data)}", data)],
        "symlink": lambda name, data: [symlink(name, "target")],
        "fifo": lambda name, data: [entry(name, tarfile.FIFOTYPE)],
        "alias": lambda name, data: [hard_link(name, "shared")],
    }
    layers = [[directory("."), directory("target"), file("shared", b"shared")], [], []]
    for old, new in itertools.product(makers, repeat=2):
        layers[1] += makers[old](f"{old}-{new}", b"old")
        layers[2] += makers[new](f"{old}-{new}", b"newer")
    path = stacked(layout, *layers, [file(".wh.shared")])
    image = store.load(path)
    assert_same_tree(image, umoci_tree(path))
    assert image.field("file-alias", "Links") == "5"


def test_early_hard_link_belongs_to_its_own_layer(store, layout):
    layers = [hard_link("d/alias", "a"), file("a", b"lower")], [file("a", b"upper")]
    assert store.load(stacked(layout, *layers)).read("d/alias") == b"lower"


def test_layers_cannot_reach_the_host(store, layout, tmp_path):
    (tmp_path / "outside").mkdir()
    canary = tmp_path / "outside/canary"
    canary.write_text("untouched")
    lower = [symlink("out", str(canary.parent)), symlink("up", "../../outside")]
    writes = [file(f"{way}/canary", b"inside") for way in ("out", "up", "../outside")]
    whiteouts = [file("up/.wh.canary"), file("../outside/.wh..wh..opq"), file("../.wh.store")]
    image = store.load(stacked(layout, lower, writes, whiteouts))
    assert (image.read(canary), image.names("outside")) == (b"inside", set())
    assert image.field("out", "Type") == "symlink"

    for bad in (file("d/.wh..."), file("d/.wh.."), file(".wh."), hard_link("a", str(canary))):
        layout.tagged.clear()
        line = store.refusal(stacked(layout, [file("d/a")], [bad]))
        assert "names no file" in line or "which is missing" in line
    assert [path.read_text() for path in canary.parent.iterdir()] == ["untouched"]


def test_deleted_files_take_no_room(store, layout):
    # Holes give a file a tree of extents, whose nodes have to move as well.
    striped = b"".join(noise(4096) + bytes(4096) for _ in range(700))
    kept = [
        directory("."),
        directory("many"),
        file("striped", striped, pax_headers=xattrs({"user.big": b"v" * 1000})),
        file("plain", noise(3 * MIB)),
        symlink("long", "t" * 200),
        *(file(f"many/{number:040}", b"x") for number in range(300)),
    ]
    cache = file("cache", b"deleted!" * 5 * MIB)
    path = stacked(layout, [cache, *kept], [file(".wh.cache")])
    image = store.load(path)
    assert_same_tree(image, umoci_tree(path))
    assert image.path.stat().st_size <= 13 * MIB
    assert b"deleted!" not in image.path.read_bytes()


@pytest.mark.soak
def test_too_many_files_are_refused(store, layout):
    layer = tar_of(*(file(f"{number}/" + "d/" * 198 + "f") for number in range(1001)))
    whiteout = tar_of(file(".wh..wh..opq"))
    path = layout.tag(layout.image(*[layer, whiteout] * 10))
    assert "limit of 2000000 files" in store.refusal(path)


def add_large_layer(layout, folder, compression):
    """Packs `folder`, and returns the descriptor and the diff_id."""
    tar = layout.path / "layer"
    tool("tar", "-cf", tar, "-C", folder, ".")
    diff_id = f"sha256:{file_hash(tar)}"
    if compression:
        tool(compression, "-1", *(["--rm"] if compression == "zstd" else []), tar)
    (blob,) = layout.path.glob("layer*")
    layer = {"mediaType": LAYER_TYPE, "digest": f"sha256:{file_hash(blob)}"}
    layer["size"] = blob.stat().st_size
    blob.rename(layout.blob_path(layer))
    return layer, diff_id


def peak_memory_of(command, environment):
    """From a small parent: a process starts with its parent's peak, and pytest's can be large."""
    parent = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=2, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
    )
    return int(subprocess.check_output([sys.executable, "-c", parent, *command], env=environment))


@pytest.mark.soak
def test_image_over_4_gib(store, layout, tmp_path):
    (tmp_path / "files").mkdir()
    hashes, layers, block = {}, [], noise(MIB)
    for compression, mebibytes in (("gzip", 64), ("", 4200), ("zstd", 300)):
        path = tmp_path / "files" / f"file-{compression}"
        with path.open("wb") as content:
            for number in range(mebibytes):
                content.write(f"{compression}{number}".encode() + block)
        hashes[path.name] = file_hash(path)
        layers.append(add_large_layer(layout, path.parent, compression))
        path.unlink()
    blobs, diff_ids = zip(*layers, strict=True)
    layout.tag(layout.manifest(config_of(diff_ids), blobs))

    environment = {**os.environ, "VMM_HOME": str(store.home)}
    assert peak_memory_of(["vmm", "image", "import", layout.path, "big"], environment) <= 200 * MIB
    image = store.newest_image()
    for name, expected in hashes.items():
        command = [e2fsprogs_path("debugfs"), "-R", f"cat {name}", image.path]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as debugfs:
            assert hashlib.file_digest(debugfs.stdout, "sha256").hexdigest() == expected
