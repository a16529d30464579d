"""Reads and edits a snapshot's manifest, to make states that this host would never save."""

import fcntl
import os
import struct
import zlib

from agent_client import join_fields, split_fields

HEADER_BYTES = 16
# Paths of tags through the nested records.
ARCHITECTURE = (10,)
IMPORTED = (13,)
CPUID = (16, 2, 1)
MSRS = (16, 2, 6, 10)
ARM64_MODEL = (16, 2, 1)


def replaced(record, tags, value):
    if not tags:
        return value
    return join_fields(
        (tag, replaced(old, tags[1:], value) if tag == tags[0] else old)
        for tag, old in split_fields(record)
    )


class Manifest:
    def __init__(self, vmm, snapshot):
        self.path = (vmm.home / "snapshots" / snapshot).resolve()

    def __getitem__(self, tags):
        value = self.path.read_bytes()[HEADER_BYTES:]
        for tag in tags:
            value = dict(split_fields(value))[tag]
        return value

    def __setitem__(self, tags, value):
        with self.locked() as file:
            old = file.read()
            body = replaced(old[HEADER_BYTES:], tags, value)
            self.overwrite(old[: HEADER_BYTES - 4] + struct.pack("<I", zlib.crc32(body)) + body)

    def locked(self):
        """As a keeper takes it, which may be about to flush it or to add to its working set."""
        while True:
            file = self.path.open("rb")
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(file.fileno()), self.path.stat()):
                return file
            file.close()

    def overwrite(self, content):
        edited = self.path.with_name("edited")
        edited.write_bytes(content)
        edited.replace(self.path)

    def msrs(self):
        return dict(struct.iter_unpack("<IQ", self[MSRS]))

    def set_msrs(self, values):
        self[MSRS] = b"".join(struct.pack("<IQ", *pair) for pair in values.items())
