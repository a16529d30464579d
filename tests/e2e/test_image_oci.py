"""`vmm image import` of container images in each of their forms. Needs no KVM."""

import gzip
import hashlib
import json
import os
import shutil
import struct
import subprocess
import tarfile

import pytest
from image_files import MIB, Store, directory, file, hard_link, noise, symlink, tar_of
from oci_images import (
    ARCH,
    CAPABILITY,
    FOREIGN_ARCH,
    IS_ROOT,
    LAYER_TYPE,
    MANIFEST_TYPE,
    Layout,
    assert_same_tree,
    compress,
    config_of,
    digest,
    for_platform,
    image_tree,
    sample_layers,
    skopeo_copy,
    tool,
    umoci_tree,
)

pytestmark = pytest.mark.native

NOBODY = 65534
SMALL_TAR = tar_of(file("a", noise(50000)), file("b", b"x"))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path / "layout")


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """A layout that umoci made, and the tree that it unpacks from it."""
    path = tmp_path_factory.mktemp("sample") / "layout"
    tool("umoci", "init", "--layout", path)
    tool("umoci", "new", "--image", f"{path}:latest")
    for layer in sample_layers():
        (path.parent / "layer").write_bytes(layer)
        tool("umoci", "raw", "add-layer", "--image", f"{path}:latest", path.parent / "layer")
    # This writes a tar with neither padding nor an end marker.
    (path.parent / "note").write_text("inserted")
    tool("umoci", "insert", "--rootless", "--image", f"{path}:latest", path.parent / "note", "/n")
    return path, umoci_tree(path)


def packed(path):
    return tool("tar", "-cC", path, ".")


def marked(name):
    return tar_of(file(name))


def docker_save(images, stored=lambda tar: tar):
    """The old form, from {tag: layers}. A repeated layer is a link, and the list comes last."""
    entries, listed, first_paths = [], [], {}
    for tag, tars in images.items():
        config = json.dumps(config_of([digest(tar) for tar in tars], Cmd=[tag])).encode()
        paths = [f"{digest(f'{tag}{at}'.encode())[7:]}/layer.tar" for at in range(len(tars))]
        for path, tar in zip(paths, tars, strict=True):
            first = first_paths.setdefault(tar, path)
            layer = file(path, stored(tar)) if first == path else symlink(path, f"../{first}")
            entries += [directory(os.path.dirname(path)), layer]
        entries.append(file(f"{digest(config)[7:]}.json", config))
        listed.append({"Config": entries[-1][0].name, "RepoTags": [tag], "Layers": paths})
    return tar_of(*entries, file("manifest.json", json.dumps(listed).encode()))


def test_layout_made_by_umoci(store, sample):
    assert_same_tree(store.load(sample[0]), sample[1])


@pytest.mark.parametrize(
    ("transport", "flags"),
    [
        ("oci-archive", []),
        ("oci-archive", ["--dest-compress-format=zstd"]),
        ("oci-archive", ["--format=v2s2"]),
        ("docker-archive", []),
    ],
)
def test_archive_made_by_skopeo(store, sample, tmp_path, transport, flags):
    archive = tmp_path / "archive"
    # skopeo recompresses only what is not yet compressed.
    skopeo_copy(f"oci:{sample[0]}:latest", f"dir:{tmp_path}/plain", "--dest-decompress")
    skopeo_copy(f"dir:{tmp_path}/plain", f"{transport}:{archive}:app:v1", *flags)
    assert (b"tar+zstd" in archive.read_bytes()) == ("zstd" in "".join(flags))
    assert_same_tree(store.load(archive), sample[1])
    assert_same_tree(store.load(archive.read_bytes()), sample[1])


def test_dockerfile_built_by_buildah(store, tmp_path):
    (tmp_path / "context/app").mkdir(parents=True)
    (tmp_path / "context/app/main").write_bytes(noise(9000))
    (tmp_path / "context/app/link").symlink_to("main")
    (tmp_path / "context/Dockerfile").write_text(
        'FROM scratch\nCOPY app /app\nCOPY app/main /bin/\nENV A="b c"\nCMD ["/bin/main"]\n'
    )
    storage = [f"--root={tmp_path}/root", f"--runroot={tmp_path}/run", "--storage-driver=vfs"]
    build = ["build", "--layers", "--isolation=chroot", "--pull-never", "-t", "app"]
    tool("buildah", *storage, *build, tmp_path / "context")
    tool("buildah", *storage, "push", "app", f"oci:{tmp_path}/layout:latest")
    assert_same_tree(store.load(tmp_path / "layout"), umoci_tree(tmp_path / "layout"))
    assert b"A=b c\0" in store.newest("manifests").read_bytes()


def test_unprivileged_import_keeps_owners_and_capabilities(store, layout, tmp_path):
    archive = packed(layout.tag(layout.image(*sample_layers(), compressions=("zstd", "", "gzip"))))
    # Through descriptors, since this user may not enter the folders above them.
    store.home.mkdir()
    home = os.open(store.home, os.O_PATH)
    program = os.open(shutil.which("vmm-image"), os.O_PATH)
    if IS_ROOT:
        os.chown(store.home, NOBODY, NOBODY)
    tool(
        *(f"/proc/self/fd/{program}", "import", "-", "test"),
        input=archive,
        env={"VMM_HOME": f"/proc/self/fd/{home}"},
        pass_fds=(home, program),
        **({"user": NOBODY, "group": NOBODY, "extra_groups": []} if IS_ROOT else {}),
    )
    os.close(home)
    os.close(program)
    tree = image_tree(store.newest_image())
    assert (tree["/"]["mode"], tree["/"]["owner"]) == ("0o40755", (0, 0))
    assert (tree["/etc/shadow"]["mode"], tree["/etc/shadow"]["owner"]) == ("0o100000", (0, 42))
    assert tree["/usr/lib/libc.so"]["owner"] == (70000, 70001)
    assert (tree["/bin/su"]["mode"], tree["/dev/disk"]["device"]) == ("0o104755", (259, 300))
    attributes = {"security.capability": CAPABILITY, "user.empty": b"", "user.nul": b"a\0b"}
    assert tree["/bin/ping"]["xattrs"] == attributes


@pytest.mark.parametrize("compression", ["gzip", "zstd", "xz"])
def test_compressed_archive(store, layout, tmp_path, compression):
    archive = packed(layout.tag(layout.image(tar_of(file("a", noise(MIB))), marked("b"))))
    (tmp_path / "archive").write_bytes(compress(archive, compression))
    for source in (tmp_path / "archive", (tmp_path / "archive").read_bytes()):
        image = store.load(source)
        assert (image.names("/"), image.read("a")) == ({"a", "b"}, noise(MIB))


@pytest.mark.parametrize("stored", [bytes, gzip.compress])
def test_old_docker_save_with_a_repeated_layer(store, tmp_path, stored):
    archive = docker_save(
        {"app:1": [SMALL_TAR, tar_of(file(".wh.a"), file("c")), SMALL_TAR]}, stored
    )
    (tmp_path / "unpacked").mkdir()
    tool("tar", "-xC", tmp_path / "unpacked", input=archive)
    for source in (archive, tmp_path / "unpacked"):
        image = store.load(source)
        assert (image.names("/"), image.read("a")) == ({"a", "b", "c"}, noise(50000))


def test_new_docker_save(store, layout):
    image = layout.image(marked("mine"), compressions=("",))
    absent = for_platform({**image, "digest": digest(b"not saved")}, FOREIGN_ARCH)
    layout.tag(layout.index(absent, for_platform(image, ARCH)))
    manifest = layout.read(image)
    config, layer = (
        str(layout.blob_path(blob).relative_to(layout.path))
        for blob in (manifest["config"], *manifest["layers"])
    )
    listed = [{"Config": config, "RepoTags": None, "Layers": [layer]}]
    (layout.path / "manifest.json").write_text(json.dumps(listed))
    assert store.load(packed(layout.path)).names("/") == {"mine"}
    (layout.path / "index.json").write_text('{"schemaVersion": 2, "manifests": null}')
    assert store.load(packed(layout.path)).names("/") == {"mine"}


@pytest.mark.parametrize("first", ["manifest.json", "index.json", "0" * 64])
def test_root_that_starts_like_an_archive_of_layers(store, first):
    image = store.load(gzip.compress(tar_of(file(first, noise(MIB)), file("more", b"x")), 1))
    assert (image.read(first), image.read("more")) == (noise(MIB), b"x")


def test_layers_in_several_frames(store, layout):
    halves = SMALL_TAR[:20000], SMALL_TAR[20000:]
    skippable = struct.pack("<II", 0x184D2A50, 3) + b"toc"
    for kind, glue in (("gzip", b""), ("zstd", skippable)):
        data = glue.join([b"", *(compress(half, kind) for half in halves), b""])
        layers = [layout.blob(data, f"{LAYER_TYPE}+{kind}"), layout.blob(b"", LAYER_TYPE)]
        layout.tag(layout.manifest(config_of([digest(SMALL_TAR), digest(b"")]), layers), kind)
        assert store.load(layout.path, flags=["--tag", kind]).read("a") == noise(50000)


def test_sha512_and_json_as_editors_save_it(store, layout):
    descriptor = layout.image(marked("a"))
    manifest = layout.blob_path(descriptor).read_bytes()
    descriptor["digest"] = "sha512:" + hashlib.sha512(manifest).hexdigest()
    layout.blob_path(descriptor).parent.mkdir()
    layout.blob_path(descriptor).write_bytes(manifest)
    index = layout.tag(descriptor) / "index.json"
    index.write_bytes(b"\xef\xbb\xbf\r\n" + index.read_bytes() + b"\r\n")
    assert store.load(layout.path).names("/") == {"a"}


def test_configuration_is_recorded(store, layout):
    settings = {"Env": ["A=1", "B="], "WorkingDir": "srv", "User": "7:8", "Volumes": None}
    image = layout.image(marked("a"), Entrypoint=["/init", ""], Cmd=["x y"], **settings)
    store.load(layout.tag(layout.index(for_platform(image, ARCH))))
    fields = [(1, "A=1"), (1, "B="), (2, "/srv"), (3, "7:8"), (4, "/init"), (4, ""), (5, "x y")]
    record = b"".join(
        struct.pack("<HI", tag, len(text) + 1) + text.encode() + b"\0"
        for tag, text in [*fields, (8, image["digest"])]
    )
    assert struct.pack("<I", len(record)) + record in store.newest("manifests").read_bytes()


def test_this_hosts_image_is_chosen(store, layout):
    foreign = layout.image(marked("foreign"), arch=FOREIGN_ARCH)
    attestation = for_platform(layout.image(marked("attestation")), "unknown", "unknown")
    inner = layout.index(
        attestation,
        for_platform(layout.image(marked("windows")), ARCH, "windows"),
        for_platform(layout.image(marked("demanding")), ARCH, variant="v9"),
        for_platform(layout.image(marked("mine")), ARCH),
    )
    layout.tag(layout.index(foreign, for_platform(foreign, FOREIGN_ARCH), inner))
    layout.tag(attestation, "attestation")
    assert store.load(layout.path).names("/") == {"mine"}


def test_one_tag_for_several_platforms(store, layout):
    for arch in (FOREIGN_ARCH, ARCH):
        layout.tag(for_platform(layout.image(marked(arch), arch=arch), arch))
    assert store.load(layout.path).names("/") == {ARCH}


def test_tag_chooses_among_images(store, layout):
    images = {"docker.io/library/one:latest": [marked("1")], "two:v2": [marked("2")]}
    for tag, tars in images.items():
        layout.tag(layout.image(*tars), tag)
    for source in (layout.path, docker_save(images)):
        assert "--tag: docker.io/library/one:latest, two:v2" in store.refusal(source)
        assert "one:latest, two:v2" in store.refusal(source, flags=["--tag", "ne"])
        for tag, name in (("one", "1"), ("two:v2", "2"), ("v2", "2")):
            assert store.load(source, flags=[f"--tag={tag}"]).names("/") == {name}
    assert "no tags" in store.refusal(SMALL_TAR, flags=["--tag", "one"])


def test_one_image_with_two_tags_needs_no_choice(store, layout):
    image = layout.image(marked("a"))
    layout.tag(image, "one")
    assert store.load(layout.tag(image, "two")).names("/") == {"a"}


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("compression", ["", "gzip", "zstd"])
def test_damaged_blobs_are_refused(store, layout, compression):
    image = layout.image(marked("base"), SMALL_TAR, compressions=(compression,))
    older = store.load(layout.tag(image))
    manifest = layout.read(image)
    for blob in (image, manifest["config"], manifest["layers"][1]):
        path = layout.blob_path(blob)
        good = path.read_bytes()
        cases = [(flipped(good, at), "wrong digest") for at in (0, len(good) // 2, len(good) - 1)]
        for data, reason in [*cases, (good[:-1], "truncated"), (good + b" ", "too long")]:
            path.write_bytes(data)
            line = store.refusal(layout.path)
            assert reason in line and path.name in line
        path.unlink()
        assert "is missing" in store.refusal(layout.path)
        path.write_bytes(good)
    assert older.read("b") == b"x"


def test_damaged_archives_are_refused(store, layout, tmp_path):
    saved = docker_save({"app:1": [SMALL_TAR]})
    assert "wrong digest" in store.refusal(flipped(saved, saved.index(noise(50000)) + 9))
    assert "wrong digest" in store.refusal(flipped(saved, saved.index(b'"Cmd"') + 1))
    for whole in (saved, packed(layout.tag(layout.image(SMALL_TAR))), gzip.compress(saved)):
        (tmp_path / "cut").write_bytes(whole[:30000])
        assert "truncated" in store.refusal(whole[:30000])
        assert "truncated" in store.refusal(tmp_path / "cut")


def test_blobs_cannot_lie_outside(store, layout, tmp_path):
    image = layout.image(SMALL_TAR)
    blob = layout.blob_path(layout.read(image)["layers"][0])
    outside = blob.rename(tmp_path / "outside")
    layout.tag(image)
    for target in (outside, "../../../outside"):
        blob.symlink_to(target)
        assert "leads outside" in store.refusal(layout.path)
        assert "leads outside" in store.refusal(packed(layout.path))
        blob.unlink()
    os.mkfifo(blob)
    assert "not a regular file" in store.refusal(layout.path)

    (tmp_path / "saved").mkdir()
    listed = json.dumps([{"Config": "../outside", "Layers": []}])
    (tmp_path / "saved/manifest.json").write_text(listed)
    assert "leads outside" in store.refusal(tmp_path / "saved")


def nested(layout, descriptor, depth, width=1):
    for _ in range(depth):
        descriptor = layout.index(*[descriptor] * width)
    return descriptor


def with_layer(layout, **changes):
    layer = layout.blob(SMALL_TAR, LAYER_TYPE) | changes
    return layout.manifest(config_of([digest(SMALL_TAR)]), [layer])


def huge_file():
    info = tarfile.TarInfo("huge")
    info.size = 129 << 30
    return info.tobuf()


BAD_IMAGES = {
    "architecture": (lambda at: at.image(arch=FOREIGN_ARCH), f"it is for linux/{FOREIGN_ARCH},"),
    "platforms": (
        lambda at: at.index(*(for_platform(at.image(), arch) for arch in ("s390x", "riscv64"))),
        "it is for linux/s390x, linux/riscv64,",
    ),
    "mislabelled": (lambda at: for_platform(at.image(arch="s390x"), ARCH), "for linux/s390x,"),
    "empty index": (lambda at: at.index(), "lists no image"),
    "deep": (lambda at: nested(at, at.image(), 4), "limit of 4"),
    "wide": (lambda at: nested(at, at.image(arch="s390x"), 3, 50), "limit of 64"),
    "many layers": (lambda at: at.image(*[b""] * 257), "limit of 256"),
    "large layer": (lambda at: with_layer(at, size=129 << 30), "limit of 128"),
    "large file": (lambda at: at.image(huge_file()), "limit of 128"),
    "large json": (lambda at: at.image(Labels="x" * 4 * MIB), "limit of 4"),
    "deep json": (lambda at: at.blob(b"[" * 100000, MANIFEST_TYPE), "not valid JSON"),
    "path as digest": (lambda at: with_layer(at, digest="sha256:../../a"), "not a sha256"),
    "negative size": (lambda at: with_layer(at, size=-1), "no valid size"),
    "encrypted": (lambda at: with_layer(at, mediaType=f"{LAYER_TYPE}+encrypted"), "not supported"),
    "schema 1": (lambda at: at.blob({"fsLayers": []}, MANIFEST_TYPE), "schema 1"),
    "lost layer": (lambda at: at.manifest(config_of([digest(b"")]), []), "lists 1"),
    "bad variable": (lambda at: at.image(Env=["NAME"]), "not NAME=value"),
    "NUL": (lambda at: at.image(User="root\0x"), "User of its configuration"),
    "not a tar": (lambda at: at.image(b"text\n" * 1000), "not a tar"),
    "cut file": (lambda at: at.image(SMALL_TAR[: 512 + 49999]), "truncated"),
    "link to a deleted file": (
        lambda at: at.image(SMALL_TAR, marked(".wh.a"), tar_of(hard_link("c", "a")), SMALL_TAR),
        "layer 3 of 4: c is a hard link to a, which is missing",
    ),
}


@pytest.mark.parametrize("case", BAD_IMAGES)
def test_bad_image_is_refused(store, layout, case):
    make, reason = BAD_IMAGES[case]
    assert reason in store.refusal(layout.tag(make(layout)))


def test_refusal_does_not_wait_for_the_rest_of_a_pipe(store):
    command = ["vmm", "image", "import", "-", "test"]
    environment = {**os.environ, "VMM_HOME": str(store.home)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, bufsize=0) as process:
        process.stdin.write(huge_file().ljust(256 << 10))
        assert process.wait(60) == 125
