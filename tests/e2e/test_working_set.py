"""Working sets: recorded for templates, handed down, learned by snapshots, and only a hint."""

import struct

from harness import ARCH, wait_until
from manifests import Manifest

READ, WRITTEN, LEARNED = (20,), (21,), (22,)


def pages_in(runs):
    pairs = struct.iter_unpack("<II", runs)
    return {page for first, count in pairs for page in range(first, first + count)}


def test_a_snapshot_inherits_its_templates_and_learns_from_its_first_clone(vmm, small_sandbox):
    vmm.sh(small_sandbox, "echo kept >/dev/shm/file")
    vmm("snapshot", "--sync", small_sandbox, "taught")
    manifest = Manifest(vmm, "taught")
    read, written = pages_in(manifest[READ]), pages_in(manifest[WRITTEN])
    assert len(written) > 20
    assert len(read) > 20 or ARCH == "arm64"  # which records no reads
    assert not read & written
    assert not manifest[LEARNED]

    vmm.sh(vmm.text("create", "taught"), "true")
    learned = wait_until(lambda: manifest[LEARNED], "the snapshot has learned")
    assert pages_in(learned) & written
    assert vmm.text("run", "taught", "--", "cat", "/dev/shm/file") == "kept"
    assert manifest[LEARNED] == learned


def test_a_wrong_one_changes_nothing_and_one_out_of_range_is_damage(vmm, small_sandbox):
    vmm.sh(small_sandbox, "echo kept >/dev/shm/file")
    vmm("snapshot", "--sync", small_sandbox, "misled")
    vmm("rm", small_sandbox)
    manifest = Manifest(vmm, "misled")
    manifest[LEARNED] = struct.pack("<4I", 0, 2000, 100000, 2000)
    assert vmm.text("run", "misled", "--", "cat", "/dev/shm/file") == "kept"
    manifest[READ] = struct.pack("<II", 131071, 2)
    assert "damaged" in vmm.fails("run", "misled", "--", "true")
