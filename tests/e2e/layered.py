"""Images made layer by layer, as checkpoints make snapshots, for tests that run no guest."""

import hashlib
import platform
import random
import secrets
import struct
import subprocess
import time
import zlib

from agent_client import join_fields, split_fields

PAGE = 4096
ZEROS = 0xFFFFFFFF
REMOTE_HEADER = b"vmm-push" + struct.pack("<I", 1)
LAYERS, DISK_MAP = 17, 19


def number(value):
    return struct.pack("<Q", value)


def noise(pages, seed):
    return random.Random(seed).randbytes(pages * PAGE)


class Layered:
    """A disk in the store of `vmm`. `pages` has the layer and file page of each, or None."""

    def __init__(self, vmm, size):
        vmm("ls")
        self.vmm, self.pages, self.sizes = vmm, [None] * size, {}

    def write(self, writes):
        """Adds a packed layer. `writes` maps a first page to its bytes."""
        layer, stored = secrets.randbits(63) | 1, 0
        (self.vmm.home / f"layers/{layer:016x}").write_bytes(b"".join(writes.values()))
        for first, data in writes.items():
            count = len(data) // PAGE
            self.pages[first : first + count] = [(layer, stored + i) for i in range(count)]
            stored += count
        self.sizes[layer] = stored
        return self

    def publish(self, name, arch=None):
        layers = list(dict.fromkeys(place[0] for place in self.pages if place))
        extents = [
            (1, layers.index(place[0]), place[1]) if place else (1, ZEROS, 0)
            for place in self.pages
        ]
        own = secrets.randbits(63) | 1
        numbers = {1: own, 2: 0, 3: own, 4: time.time_ns(), 5: 0, 6: 0, 7: 0, 12: 1, 13: 0}
        body = join_fields(
            [
                *((tag, number(value)) for tag, value in numbers.items()),
                (10, (arch or platform.machine()).encode() + b"\0"),
                *((tag, b"") for tag in (14, 15, 16, 18)),
                (LAYERS, b"".join(number(each) + number(self.sizes[each]) for each in layers)),
                (DISK_MAP, b"".join(struct.pack("<III", *extent) for extent in extents)),
            ]
        )
        header = b"vmm-snap" + struct.pack("<II", 1, zlib.crc32(body))
        (self.vmm.home / f"manifests/{own:016x}").write_bytes(header + body)
        (self.vmm.home / "images" / name).unlink(missing_ok=True)
        (self.vmm.home / "images" / name).symlink_to(f"../manifests/{own:016x}")
        return name


def layout_of(vmm, image):
    """The files of an image's layers, and the extents of its disk."""
    fields = dict(split_fields((vmm.home / "images" / image.replace("/", "%")).read_bytes()[16:]))
    files = [
        vmm.home / f"layers/{id_:016x}" for id_, _ in struct.iter_unpack("<QQ", fields[LAYERS])
    ]
    return files, list(struct.iter_unpack("<III", fields[DISK_MAP]))


def disk_of(vmm, image):
    """The SHA-256 of its disk, read as docs/snapshot-format.md describes."""
    files, extents = layout_of(vmm, image)
    layers, total = [path.read_bytes() for path in files], hashlib.sha256()
    for count, layer, first in extents:
        if layer == ZEROS:
            total.update(bytes(count * PAGE))
        else:
            total.update(layers[layer][first * PAGE : (first + count) * PAGE])
    return total.hexdigest()


def unzstd(data):
    return subprocess.check_output(["zstd", "-dq"], input=data)


def zstd(data):
    return subprocess.check_output(["zstd", "-q", f"--stream-size={len(data)}"], input=data)


def remote_fields(stored):
    assert stored.startswith(REMOTE_HEADER)
    return list(split_fields(unzstd(stored[len(REMOTE_HEADER) :])))


def remote_manifest(fields):
    return REMOTE_HEADER + zstd(join_fields(fields))
