"""Container images made by hand or by the usual tools, and trees to compare with umoci's."""

import gzip
import hashlib
import json
import os
import platform
import re
import stat
import struct
import subprocess
import tempfile
from pathlib import Path

from image_files import directory, e2fsprogs, entry, file, hard_link, noise, symlink, tar_of, xattrs

ARCH, FOREIGN_ARCH = ("arm64", "amd64") if platform.machine() == "aarch64" else ("amd64", "arm64")
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
CONFIG_TYPE = "application/vnd.oci.image.config.v1+json"
LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar"
TAG_KEY = "org.opencontainers.image.ref.name"
CAPABILITY = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
IS_ROOT = os.geteuid() == 0


def tool(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, check=False, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def skopeo_copy(source, destination, *flags):
    tool("skopeo", "--insecure-policy", "copy", "--quiet", *flags, source, destination)


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def compress(data, compression):
    if compression == "gzip":
        return gzip.compress(data, 1, mtime=0)
    return tool(compression, input=data) if compression else data


def config_of(diff_ids, arch=ARCH, **settings):
    rootfs = {"type": "layers", "diff_ids": diff_ids}
    return {"architecture": arch, "os": "linux", "config": settings, "rootfs": rootfs}


class Layout:
    """An OCI layout. The methods that add to it return a descriptor."""

    def __init__(self, path):
        self.path = path
        self.tagged = []
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def blob_path(self, descriptor):
        return self.path / "blobs" / descriptor["digest"].replace(":", "/")

    def blob(self, data, media_type):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        descriptor = {"mediaType": media_type, "digest": digest(data), "size": len(data)}
        self.blob_path(descriptor).write_bytes(data)
        return descriptor

    def read(self, descriptor):
        return json.loads(self.blob_path(descriptor).read_bytes())

    def manifest(self, config, layers):
        body = {"config": self.blob(config, CONFIG_TYPE), "layers": layers}
        return self.blob({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, **body}, MANIFEST_TYPE)

    def image(self, *tars, compressions=("gzip",), **config):
        """`compressions` take turns: "gzip", "zstd" or "". `config` is as for config_of."""
        kinds = [compressions[number % len(compressions)] for number in range(len(tars))]
        layers = [
            self.blob(compress(tar, kind), f"{LAYER_TYPE}+{kind}".rstrip("+"))
            for tar, kind in zip(tars, kinds, strict=True)
        ]
        return self.manifest(config_of([digest(tar) for tar in tars], **config), layers)

    def index(self, *entries):
        body = {"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries}
        return self.blob(body, INDEX_TYPE)

    def tag(self, descriptor, name="latest"):
        """Lists it in index.json, and returns the layout's path."""
        self.tagged.append({**descriptor, "annotations": {TAG_KEY: name}})
        index = {"schemaVersion": 2, "manifests": self.tagged}
        (self.path / "index.json").write_text(json.dumps(index))
        return self.path


def for_platform(descriptor, arch, system="linux", **more):
    return {**descriptor, "platform": {"architecture": arch, "os": system, **more}}


def sample_layers():
    """Three tars with something of everything that an image can hold."""
    attributes = {"security.capability": CAPABILITY, "user.empty": b"", "user.nul": b"a\0b"}
    base = tar_of(
        directory("."),
        *map(directory, ("bin", "dev", "etc", "old", "old/deep", "opaque", "usr", "usr/lib")),
        directory("tmp", 0o1777),
        directory("home", 0o700, uid=1000, gid=1001, pax_headers=xattrs({"user.lower": b"1"})),
        symlink("lib", "usr/lib"),
        file("bin/ping", noise(70000), mode=0o755, pax_headers=xattrs(attributes)),
        file("bin/su", noise(5000), mode=0o4755),
        file("bin/git", noise(9000), mode=0o755),
        hard_link("bin/git-add", "bin/git"),
        hard_link("bin/git-rm", "bin/git"),
        file("etc/shadow", b"secret", mode=0, gid=42),
        file("etc/motd", b"first"),
        file("old/deep/file", b"old"),
        file("opaque/lower", b"lower"),
        entry("dev/null", b"3", mode=0o666, devmajor=1, devminor=3),
        entry("dev/disk", b"4", mode=0o660, devmajor=259, devminor=300),
        entry("dev/pipe", b"6"),
    )
    middle = tar_of(
        file(".wh.old"),
        directory("opaque", 0o750),
        file("opaque/-before", b"kept"),
        file("opaque/.wh..wh..opq"),
        file("opaque/after", b"kept"),
        file("bin/.wh.git-rm"),
        hard_link("bin/git-log", "bin/git"),
        file("lib/libc.so", noise(300000), uid=70000, gid=70001),
        symlink("etc/motd", "/run/" + "long" * 30),
    )
    top = tar_of(
        directory("old"),
        file("old/new", b"back"),
        directory("home", 0o711, uid=5, gid=6),
        file("bin/git-add", b"no longer an alias"),
        file("etc/caf\u00e9 menu", b"x"),
    )
    return base, middle, top


def file_hash(path):
    with open(path, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def with_aliases(files, inodes):
    """Gives each file the first name of its inode, which shows the hard links."""
    first_names = {}
    for path in sorted(files):
        files[path]["alias"] = first_names.setdefault(inodes[path], path)
    return files


def describe(mode, uid, gid, links, mtime):
    # A directory's time and link count depend on the unpacker and the file system.
    varying = {} if stat.S_ISDIR(mode) else {"links": links, "mtime": mtime}
    return {"mode": oct(mode), "owner": (uid, gid), "xattrs": {}, **varying}


def host_tree(root):
    files, inodes = {}, {}
    # All at once, before any file is made readable under another name.
    statuses = {path: path.lstat() for path in [root, *root.rglob("*")]}
    for path, status in statuses.items():
        name = os.path.normpath(f"/{path.relative_to(root)}")
        mode, inodes[name] = status.st_mode, status.st_ino
        facts = describe(mode, status.st_uid, status.st_gid, status.st_nlink, status[stat.ST_MTIME])
        if stat.S_ISLNK(mode):
            facts["content"] = os.readlink(path)
        elif stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            path.chmod(mode | 0o400)
            names = set(os.listxattr(path)) - {"security.selinux"}
            facts["xattrs"] = {key: os.getxattr(path, key) for key in names}
        elif not stat.S_ISFIFO(mode):
            facts["device"] = (os.major(status.st_rdev), os.minor(status.st_rdev))
        if stat.S_ISREG(mode):
            facts["content"] = file_hash(path)
        files[name] = facts
    return with_aliases(files, inodes)


def debugfs_answers(image, requests, scratch):
    (scratch / "requests").write_text("".join(f"{request}\n" for request in requests))
    output = os.fsdecode(e2fsprogs("debugfs", "-f", scratch / "requests", image.path))
    return re.split(r"^debugfs: .*\n", output, flags=re.MULTILINE)[1:]


def image_inodes(image, scratch):
    """The inode and the mode of every path."""
    found, level = {}, {"": 2}
    while level:
        answers = debugfs_answers(image, [f"ls -p <{ino}>" for ino in level.values()], scratch)
        parents, level = level, {}
        for parent, answer in zip(parents, answers, strict=True):
            for _, ino, mode, _, _, name, *_ in (
                row.split("/") for row in answer.split("\n") if row
            ):
                path = "/" if (parent, name) == ("", ".") else f"{parent}/{name}"
                if ino == "0" or path.endswith(("/.", "/..")) or path == "/lost+found":
                    continue
                found[path] = int(ino), int(mode, 8)
                if stat.S_ISDIR(int(mode, 8)) and path != "/":
                    level[path] = int(ino)
    return found


def describe_inode(text, mode):
    """From the output of debugfs's stat. What is None has yet to be dumped."""
    uid, gid, links, mtime = (
        int(re.search(rf"\b{label}: +(\w+)", text)[1], 0)
        for label in ("User", "Group", "Links", "mtime")
    )
    facts = describe(mode, uid, gid, links, mtime)
    facts["xattrs"] = dict.fromkeys(re.findall(r"^  (\S+) \(\d+\)", text, re.MULTILINE))
    if device := re.search(r"number: (\d+):(\d+)", text):
        facts["device"] = (int(device[1]), int(device[2]))
    if stat.S_ISLNK(mode) or stat.S_ISREG(mode):
        short_target = re.search(r'Fast link dest: "(.*)"', text)
        facts["content"] = short_target and short_target[1]
    return facts


def image_tree(image):
    """What host_tree would say of an Image, if it were mounted."""
    with tempfile.TemporaryDirectory(dir=image.path.parents[2]) as name:
        scratch = Path(name)
        paths = image_inodes(image, scratch)
        modes = dict(paths.values())
        answers = debugfs_answers(image, [f"stat <{ino}>" for ino in modes], scratch)
        inodes = dict(zip(modes, map(describe_inode, answers, modes.values()), strict=True))
        dumped = [ino for ino, facts in inodes.items() if facts.get("content", "") is None]
        keys = [(ino, key) for ino, facts in inodes.items() for key in facts["xattrs"]]
        requests = [f"dump <{ino}> {scratch}/{ino}" for ino in dumped]
        requests += [f"ea_get -f {scratch}/{ino}{key} <{ino}> {key}" for ino, key in keys]
        debugfs_answers(image, requests, scratch)
        for ino in dumped:
            read = Path.read_text if stat.S_ISLNK(modes[ino]) else file_hash
            inodes[ino]["content"] = read(scratch / str(ino))
        for ino, key in keys:
            inodes[ino]["xattrs"][key] = (scratch / f"{ino}{key}").read_bytes()
    files = {path: dict(inodes[ino]) for path, (ino, _) in paths.items()}
    return with_aliases(files, {path: ino for path, (ino, _) in paths.items()})


def within_reach(tree):
    """umoci drops empty attributes, and without root also owners, devices and capabilities."""
    kept = {}
    for path, facts in tree.items():
        attributes = {
            key: value
            for key, value in facts["xattrs"].items()
            if value and (IS_ROOT or re.match(r"user\.(?!rootless)", key))
        }
        if IS_ROOT:
            kept[path] = facts | {"xattrs": attributes}
        elif not path.startswith("/dev/"):
            kept[path] = facts | {"xattrs": attributes, "owner": None}
    return kept


def umoci_tree(layout, tag="latest"):
    """The tree that `umoci unpack` gives. Debian's umoci reads plain and gzip layers only."""
    with tempfile.TemporaryDirectory(dir=layout.parent) as scratch:
        rootless = [] if IS_ROOT else ["--rootless"]
        tool("umoci", "raw", "unpack", *rootless, "--image", f"{layout}:{tag}", f"{scratch}/root")
        return host_tree(Path(scratch, "root"))


def assert_same_tree(image, reference):
    """`image` is an Image, which e2fsck has passed, and `reference` comes from umoci_tree."""
    ours, theirs = within_reach(image_tree(image)), within_reach(reference)
    for path in sorted(ours | theirs):
        assert ours.get(path) == theirs.get(path), f"{path}: {ours.get(path)} != {theirs.get(path)}"
