"""`vmm image import`, judged by e2fsck and debugfs. Needs no KVM."""

import gzip
import os
import re
import resource
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

import pytest
from image_files import (
    MIB,
    MTIME,
    Store,
    directory,
    e2fsprogs,
    entry,
    file,
    hard_link,
    noise,
    symlink,
    tar_of,
    xattrs,
)

pytestmark = pytest.mark.native


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.mark.parametrize("compressor", ["cat", "gzip", "xz", "zstd", "bzip2"])
def test_compression_is_detected(store, tmp_path, compressor):
    if not shutil.which(compressor):
        pytest.skip(f"{compressor} is not installed")
    files = {f"size-{size}": noise(size) for size in (0, 1, 4095, 4096, 4097, MIB + 3)}
    tar = tar_of(*(file(name, data) for name, data in files.items()))
    (tmp_path / "root").write_bytes(subprocess.check_output([compressor], input=tar))
    image = store.load(tmp_path / "root")
    assert {name: image.read(name) for name in image.names("/")} == files


@pytest.mark.parametrize("dialect", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_names_keep_their_bytes(store, dialect):
    longest = "n" * (90 if dialect == tarfile.USTAR_FORMAT else 255)
    names = {"caf\u00e9", "cafe\u0301", os.fsdecode(b"\xff\xfe"), "a b", longest}
    entries = [file(f"{prefix}d/{name}") for prefix in ("", "./", "/") for name in names]
    links = [hard_link("hard", "d/cafe\u0301"), symlink("soft", "cafe\u0301")]
    image = store.load(tar_of(*entries, *links, dialect=dialect))
    assert image.names("d") == names
    assert image.field("hard", "Inode") == image.field("d/cafe\u0301", "Inode")
    assert image.field("soft", "Size") == "6"


def test_owners_modes_and_times(store):
    image = store.load(
        tar_of(
            file("implied/secret", b"x", mode=0, uid=70000, gid=4_000_000_000),
            file("late/su", mode=0o6755, mtime=0),
            directory("late", 0o1777, uid=5, gid=6),
            file("future", pax_headers={"mtime": f"{(1 << 32) + 7}.5"}),
        )
    )
    assert image.access("/") == image.access("implied") == (0o755, 0, 0)
    assert image.access("late") == (0o1777, 5, 6)
    assert image.access("late/su") == (0o6755, 0, 0)
    # debugfs prints ids as signed numbers.
    assert image.access("implied/secret") == (0, 70000, 4_000_000_000 - (1 << 32))
    assert image.field("late", "mtime") == f"0x{MTIME:08x}:00000000"
    assert image.field("late/su", "mtime") == "0x00000000:00000000"
    assert image.field("future", "mtime") == f"0x00000007:{500_000_000 << 2 | 1:08x}"


def test_special_files(store):
    image = store.load(
        tar_of(
            entry("null", tarfile.CHRTYPE, devmajor=1, devminor=3),
            entry("disk", tarfile.BLKTYPE, devmajor=259, devminor=70000),
            entry("pipe", tarfile.FIFOTYPE),
            symlink("short", "/etc/passwd"),
            symlink("long", "t" * 4095),
        )
    )
    types = [image.field(name, "Type") for name in ("null", "disk", "pipe", "long")]
    assert types == ["character", "block", "FIFO", "symlink"]
    assert image.field("null", "number") == "01:03"
    assert image.field("disk", "number") == "259:70000"
    assert image.field("short", "dest") == '"/etc/passwd"'
    assert image.read("long") == b"t" * 4095


def test_hard_links_share_an_inode(store):
    image = store.load(
        tar_of(
            hard_link("earliest", "early"),
            hard_link("early", "z/kept"),
            file("original", b"old"),
            hard_link("z/kept", "./original"),
            hard_link("z/kept", "z/kept"),
            file("original", b"new"),
        )
    )
    assert len({image.field(name, "Inode") for name in ("earliest", "early", "z/kept")}) == 1
    assert (image.read("early"), image.field("early", "Links")) == (b"old", "3")
    assert (image.read("original"), image.field("original", "Links")) == (b"new", "1")


def test_any_type_replaces_any_other(store):
    big = xattrs({"user.big": b"v" * 1000})
    makers = {
        "regular": lambda name: [file(name, noise(9000), pax_headers=big)],
        "directory": lambda name: [directory(name, pax_headers=big), file(f"{name}/a/b", b"x")],
        "symlink": lambda name: [symlink(name, "t" * 100)],
        "FIFO": lambda name: [entry(name, tarfile.FIFOTYPE)],
        "character": lambda name: [hard_link(name, "device")],
    }
    pairs = {f"{old}-{new}": (old, new) for old in makers for new in makers}
    entries = [entry("device", tarfile.CHRTYPE)]
    for step in (0, 1):
        entries += [made for name, kinds in pairs.items() for made in makers[kinds[step]](name)]
    image = store.load(tar_of(*entries))
    for name, (_, new) in pairs.items():
        assert image.field(name, "Type") == new
        assert new != "regular" or image.read(name) == noise(9000)


def test_replaced_data_leaves_no_trace(store):
    image = store.load(tar_of(file("a", b"secret!!" * MIB), file("b", b"kept"), file("a", b"new")))
    assert (image.read("a"), image.read("b")) == (b"new", b"kept")
    assert b"secret!!" not in image.path.read_bytes()


def test_paths_resolve_inside_the_image(store, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    image = store.load(
        tar_of(
            symlink("lib", "usr/lib"),
            file("lib/libc.so", b"libc"),
            symlink("planted", str(outside)),
            file("planted/canary", b"inside"),
            symlink("usr/up", "../" * 30),
            file("usr/up/../climbed", b"1"),
            file("../../escaped", b"2"),
            file("was-file"),
            file("was-file/child", b"3"),
        )
    )
    assert image.read("usr/lib/libc.so") == b"libc"
    assert image.read(f"{outside}/canary") == b"inside"
    assert image.read("climbed") + image.read("escaped") + image.read("was-file/child") == b"123"
    assert not list(outside.iterdir())


def test_xattrs_keep_their_bytes(store):
    values = {
        "security.capability": struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0),
        "user.empty": b"",
        "trusted.large": noise(3000),
    }
    foreign = xattrs({"com.apple.quarantine": b"1"})
    image = store.load(tar_of(file("ping", b"x", pax_headers=xattrs(values) | foreign)))
    listed = re.findall(r"^ +(\S+) \(\d+\)", image.stat("ping"), re.MULTILINE)
    assert {name: image.xattr("ping", name) for name in listed} == values


def acl_rules(value):
    """The tag, permissions and, for a named user or group, id of each rule."""
    rules = struct.iter_unpack("<HHI", value[4:])
    return [rule if rule[0] in (2, 8) else rule[:2] for rule in rules]


def test_acls(store):
    text = "user::rwx,user:1001:r--,user:root:rw-,group::r--,mask::rwx,other::---"
    headers = {"SCHILY.acl.access": text, "SCHILY.acl.default": text}
    image = store.load(tar_of(directory("shared", 0o770, pax_headers=headers)))
    expected = [(1, 7), (2, 6, 0), (2, 4, 1001), (4, 4), (16, 7), (32, 0)]
    assert acl_rules(image.xattr("shared", "system.posix_acl_access")) == expected
    assert acl_rules(image.xattr("shared", "system.posix_acl_default")) == expected
    assert image.access("shared") == (0o770, 0, 0)


@pytest.mark.parametrize("dialect", ["gnu", "pax", None])
def test_sparse_files_stay_sparse(store, tmp_path, dialect):
    root = tmp_path / "root"
    root.mkdir()
    with (root / "striped").open("wb") as striped:
        for stripe in range(1500):
            striped.seek(stripe * 16384 + 100)
            striped.write(noise(stripe + 1))
    with (root / "huge").open("wb") as huge:
        huge.seek(200 << 30)
        huge.write(b"middle")
        huge.truncate(300 << 30)
    command = ["tar", "-cS", f"--format={dialect}", "-C", root, "."]
    image = store.load(subprocess.check_output(command) if dialect else root)
    assert image.read("striped") == (root / "striped").read_bytes()
    assert image.field("huge", "Size") == str(300 << 30)
    assert f"({(200 << 30) // 4096}):" in image.stat("huge")
    assert image.path.stat().st_size < 16 * MIB


def test_large_directory_is_indexed(store):
    names = {f"{number:0200}" for number in range(20000)}
    image = store.load(tar_of(*(file(f"many/{name}") for name in sorted(names))))
    assert image.names("many") == names
    assert b"Indirect levels: 1" in image.debugfs("htree many")


def test_file_that_spans_block_groups(store):
    data = noise(MIB + 1) * 135
    assert store.load(tar_of(file("large", data))).read("large") == data


def test_directory_source(store, tmp_path):
    root = tmp_path / "root"
    (root / "etc").mkdir(parents=True)
    (root / "etc/motd").write_bytes(b"hello")
    (root / "etc/motd").chmod(0o4750)
    os.link(root / "etc/motd", root / "alias")
    os.mkfifo(root / "pipe")
    (root / "host").symlink_to("/etc")
    root.chmod(0o700)
    (tmp_path / "link").symlink_to(root)
    image = store.load(f"{tmp_path}/link/")
    assert image.names("/") == {"etc", "alias", "pipe", "host"}
    assert image.access("/") == (0o755, 0, 0)
    assert image.access("etc/motd") == (0o4750, 0, 0)
    assert (image.read("alias"), image.field("alias", "Links")) == (b"hello", "2")
    assert (image.field("pipe", "Type"), image.field("host", "Type")) == ("FIFO", "symlink")


def test_file_system_is_small_and_can_grow(store):
    image = store.load(tar_of(file("init", b"x")))
    lines = e2fsprogs("dumpe2fs", "-h", image.path).decode().splitlines()
    header = dict(re.split(r":\s+", line, maxsplit=1) for line in lines if line)
    features = set(header["Filesystem features"].split())
    assert {"extent", "meta_bg", "flex_bg", "uninit_bg"} <= features
    assert "has_journal" not in features
    assert (header["Reserved block count"], header["Inodes per group"]) == ("0", "8192")
    assert image.path.stat().st_size == int(header["Block count"]) * 4096 <= 5 * MIB
    assert image.path.stat().st_blocks * 512 < MIB


def elf(machine):
    return (b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + struct.pack("<HH", 2, machine)).ljust(64)


def test_commands_decide_the_architecture(store):
    foreign = [file(f"opt/cross/{number}", elf(62), mode=0o755) for number in range(3)]
    store.load(tar_of(*foreign, file("./usr/bin/sh", elf(183), mode=0o755)))
    (manifest,) = (path for path in store.files("manifests") if not path.suffix)
    assert b"aarch64\0" in manifest.read_bytes()


def header_claiming(size):
    info, _ = file("huge")
    info.size = size
    return info.tobuf()


GOOD_TAR = tar_of(file("a", noise(51200)), file("b", b"x"))
DIGEST = "0123456789abcdef" * 4
BAD_SOURCES = {
    "no bytes": (b"", "empty"),
    "no entries": (tar_of(), "empty"),
    "text": (b"not a tar\n" * 1000, "not a tar"),
    "cut in data": (GOOD_TAR[:20000], "truncated"),
    "cut in a header": (GOOD_TAR[: 512 + 51200 + 100], "truncated"),
    "cut between entries": (GOOD_TAR[: 512 + 51200], "truncated"),
    "bad header": (GOOD_TAR[: 512 + 51200] + b"?" * 2048, "damaged"),
    "layers after other files": (
        tar_of(file("README"), file(f"blobs/sha256/{DIGEST}"), file("oci-layout")),
        "import the directory",
    ),
    "link loop": (tar_of(symlink("a", "b"), symlink("b", "a"), file("a/x")), "loop"),
    "link to a file": (tar_of(file("f"), symlink("a", "f"), file("a/x")), "not lead to a dir"),
    "dangling hard link": (tar_of(hard_link("a", "b")), "missing"),
    "hard link loop": (tar_of(hard_link("a", "b"), hard_link("b", "a")), "missing"),
    "hard link to a directory": (tar_of(directory("d"), hard_link("a", "d")), "to a directory"),
    "file as root": (tar_of(file("a/..")), "only a directory"),
    "long name": (tar_of(file("n" * 256)), "255 bytes"),
    "long target": (tar_of(symlink("a", "t" * 4096)), "4095 bytes"),
    "deep": (tar_of(file("d/" * 256 + "f")), "256 levels"),
    "large": (header_claiming(129 << 30), "128"),
    "large xattr": (tar_of(file("a", pax_headers=xattrs({"user.a": b"v" * 5000}))), "4 KiB"),
    "bad acl": (
        tar_of(file("a", pax_headers=xattrs({"system.posix_acl_access": b"x"}))),
        "ACL is malformed",
    ),
}


@pytest.mark.parametrize("case", BAD_SOURCES)
def test_bad_source_is_refused(store, case):
    source, reason = BAD_SOURCES[case]
    assert reason in store.refusal(source)


@pytest.mark.parametrize("compressor", ["gzip", "xz"])
def test_cut_compressed_stream_is_refused(store, compressor):
    packed = subprocess.check_output([compressor], input=GOOD_TAR)
    assert "truncated" in store.refusal(packed[: len(packed) // 2])


def test_gzip_checksum_is_verified(store):
    # Stored, not deflated, so that only the checksum can tell. The padding puts it far away.
    packed = bytearray(gzip.compress(GOOD_TAR + bytes(MIB), compresslevel=0))
    packed[10000] ^= 1
    assert "damaged" in store.refusal(bytes(packed))


def test_failures_keep_the_older_image(store):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

    image = store.load(GOOD_TAR)
    assert "no such file" in store.refusal(Path("/no/such.tar"))
    assert "name" in store.refusal(GOOD_TAR, name="../bad")
    assert "cannot write the image" in store.refusal(GOOD_TAR, preexec_fn=limit_file_size)
    assert image.read("b") == b"x"


def test_help_has_an_example():
    text = subprocess.check_output(["vmm", "image", "import", "--help"], text=True)
    assert "vmm image import rootfs.tar.gz" in text
