"""A base and its later layers equal the guest's RAM, as read out of the monitor."""

import contextlib
import os
import re
import struct
from pathlib import Path

import pytest
from harness import PATIENCE, repeats, wait_until
from snapshot_tools import DROP_CACHES, ROOT, field_of, layers_of, traced

PAGE = 4096
CHUNK_PAGES = 256
LOW_PAGES = (3 << 30) // PAGE
ZERO_LAYER = 0xFFFFFFFF
TAG_MEMORY_MAP = 18

# The guest only reads these buffers: the devices fill them, which KVM's log does not see.
TRAFFIC = f"""
cat > /file; {DROP_CACHES}; cat /file
dd if=/file of=/dev/null bs=64k iflag=direct && head -c 2048 /dev/hwrng > /dev/shm/random
"""


def memory_extents(manifest):
    """Yields first page, count, the layer's file name (None for zeros) and the page in it."""
    layers, first = layers_of(manifest), 0
    for count, layer, page in struct.iter_unpack("<III", field_of(manifest, TAG_MEMORY_MAP)):
        yield first, count, None if layer == ZERO_LAYER else layers[layer], page
        first += count


def find_ram(process, size):
    """Its address, and a byte for each page that is 0 where the page is certainly zeros."""
    start, files = None, []
    for line in (process / "maps").read_text().splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        low, high = (int(address, 16) for address in span.split("-"))
        if permissions == "---p" and start and low - start == size:
            break
        if permissions == "---p":
            start, files = high, []
        elif inode != "0":
            files.append((low, high))
    else:
        pytest.fail("no mapping between two guards has the size of the guest's RAM")
    with open(process / "pagemap", "rb") as pagemap:
        flags = os.pread(pagemap.fileno(), size // PAGE * 8, start // PAGE * 8)[7::8]
    backed = bytearray(flags.translate(bytes(top >> 6 for top in range(256))))
    for low, high in files:
        backed[(low - start) // PAGE : (high - start) // PAGE] = b"\1" * ((high - low) // PAGE)
    return start, backed


def compare(ram, address, first, count, layer=None, file_page=0):
    for at in range(0, count, CHUNK_PAGES):
        size = min(CHUNK_PAGES, count - at) * PAGE
        stored = os.pread(layer.fileno(), size, (file_page + at) * PAGE) if layer else bytes(size)
        same = stored == os.pread(ram.fileno(), size, address + (first + at) * PAGE)
        assert same, f"the snapshot differs from RAM within {size} bytes of page {first + at}"


@contextlib.contextmanager
def held_at_checkpoint(vmm, info):
    """A pause keeps the guest stopped while it flushes, so this holds up the flush."""
    head = vmm.home / "sandboxes" / info["id"] / "head"
    before = head.readlink()
    with traced(info["keeper_pid"], "-e", "fsync", "-e", f"inject=fsync:delay_enter={PATIENCE}s"):
        pause = vmm.spawn("pause", info["id"])
        wait_until(lambda: head.readlink() != before, "the checkpoint is published")
        yield head
    pause.communicate(timeout=PATIENCE)
    assert pause.returncode == 0


@pytest.mark.parametrize("memory", repeats(["3584M"], ["512M", "3584M"]))
def test_layers_equal_ram_after_device_traffic_and_a_rollback(vmm, memory):
    sandbox = vmm.text("create", "--mem", memory, "busybox")

    def make_traffic():
        data = os.urandom(1 << 19)
        echoed = vmm("exec", "-i", *ROOT, sandbox, "--", "sh", "-c", TRAFFIC, input=data).stdout
        assert echoed == data

    for step in [("snapshot", "first"), ("snapshot",), ("rollback", "first"), ("snapshot",)]:
        make_traffic()
        vmm(step[0], sandbox, *step[1:])
    make_traffic()

    info = vmm.json("inspect", sandbox)
    process = Path("/proc", str(info["monitor_pid"]))
    with held_at_checkpoint(vmm, info) as head, open(process / "mem", "rb") as ram:
        address, backed = find_ram(process, info["memory_bytes"])
        extents = list(memory_extents(head.read_bytes()))
        for first, count, name, file_page in extents:
            if name:
                with open(vmm.home / "layers" / name, "rb") as layer:
                    compare(ram, address, first, count, layer, file_page)
                continue
            for run in re.finditer(rb"[^\0]+", backed[first : first + count]):
                compare(ram, address, first + run.start(), len(run[0]))
    if len(backed) > LOW_PAGES:
        assert len({name for first, _, name, _ in extents if name and first >= LOW_PAGES}) > 1
