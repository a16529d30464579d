"""Frames and fields, as in docs/agent-protocol.md and docs/control-protocol.md. It does no I/O."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from .errors import ProtocolError, from_errno

VERSION = 1
MAX_PAYLOAD = 1 << 20
MAX_RAW = 64 << 10
FRAME_HEADER = struct.Struct("<IHH")
FIELD_HEADER = struct.Struct("<HI")

OK, ERROR = 0x01, 0x02
EXEC, ATTACH, SIGNAL, COMMANDS = 0x12, 0x13, 0x14, 0x16
READ, WRITE, STAT, LIST, MKDIR, MOVE, REMOVE, GET_TREE, PUT_TREE = range(0x20, 0x29)
STARTED, EXIT, ENTRY, END, DROPPED, COMMAND = range(0x40, 0x46)
STDIN, STDOUT, STDERR, DATA = range(0x80, 0x84)
REMOVE_SANDBOX, SNAPSHOT, ROLLBACK, PAUSE = 0x101, 0x103, 0x104, 0x105

# fmt: off
AGENT_TAGS = {
    "code": 1, "message": 2,
    "arg": 10, "env": 11, "cwd": 12, "user": 13, "timeout_ms": 14, "stdin": 15, "detach": 19,
    "command": 20, "pid": 21,
    "outcome": 30, "exit_code": 31, "signal": 32, "wall_us": 33, "cpu_us": 34, "peak_bytes": 35,
    "stdout_bytes": 36, "stderr_bytes": 37,
    "path": 40, "new_path": 41, "offset": 42, "length": 43, "recursive": 44, "parents": 45,
    "follow": 46,
    "name": 50, "depth": 51, "type": 52, "mode": 53, "uid": 54, "gid": 55, "size": 56,
    "mtime_ns": 58, "target": 60, "link": 61, "skipped": 62,
    "no_net": 75, "writable": 76,
    "forks_refused": 80, "oom_kills": 81, "disk_full": 82, "denied": 83,
}
# fmt: on
CONTROL_TAGS = {"name": 4, "hold": 6}
DENIAL_TAGS = {"host": 1, "port": 2, "protocol": 3, "reason": 4, "fix": 5}


def frame(kind: int, payload: bytes = b"") -> bytes:
    if len(payload) > MAX_PAYLOAD:
        raise ValueError("a request may have at most 1 MiB (send more as stdin, or in a file)")
    return FRAME_HEADER.pack(len(payload), kind, VERSION) + payload


def _value(name: str, value: object) -> bytes:
    if isinstance(value, int):
        if value >= 1 << 63 or (value < 0 and name != "mtime_ns"):
            raise ValueError(f"{name} is out of range: {value}")
        return struct.pack("<q", value)
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"{name} cannot be a {type(value).__name__}")
    text = os.fspath(value).encode(errors="surrogateescape")
    if b"\0" in text:
        raise ValueError(f"{name} cannot hold a NUL")
    return text + b"\0"


def message(kind: int, **fields: object) -> bytes:
    """A frame of fields. None and False are left out, as an older agent may not know them."""
    tags = CONTROL_TAGS if kind >= REMOVE_SANDBOX else AGENT_TAGS
    parts = []
    for name, given in fields.items():
        if given is None or given is False:
            continue
        for item in given if isinstance(given, list) else [given]:
            value = _value(name, item)
            parts += [FIELD_HEADER.pack(tags[name], len(value)), value]
    return frame(kind, b"".join(parts))


def raw_frames(kind: int, data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), MAX_RAW):
        yield frame(kind, data[start : start + MAX_RAW])


class Fields:
    """A payload's fields. One that is absent reads as 0 or "", and unknown ones are ignored."""

    def __init__(self, payload: bytes, tags: dict[str, int] = AGENT_TAGS) -> None:
        self._tags = tags
        self._values: dict[int, list[bytes]] = {}
        at = 0
        while at + FIELD_HEADER.size <= len(payload):
            tag, size = FIELD_HEADER.unpack_from(payload, at)
            at += FIELD_HEADER.size + size
            self._values.setdefault(tag, []).append(payload[at - size : at])
        if at != len(payload):
            raise ProtocolError("the guest sent a field that is cut short")

    def __contains__(self, name: str) -> bool:
        return self._tags[name] in self._values

    def all(self, name: str) -> list[bytes]:
        return self._values.get(self._tags[name], [])

    def integer(self, name: str, most: int = (1 << 63) - 1, signed: bool = False) -> int:
        value = self.all(name)[0] if name in self else bytes(8)
        number = int.from_bytes(value, "little", signed=signed)
        if len(value) != 8 or number > most:
            raise ProtocolError(f"the guest sent a malformed {name}")
        return number

    def strings(self, name: str) -> list[str]:
        if any(not value or value.find(0) != len(value) - 1 for value in self.all(name)):
            raise ProtocolError(f"the guest sent a malformed {name}")
        return [value[:-1].decode(errors="surrogateescape") for value in self.all(name)]

    def string(self, name: str) -> str:
        return self.strings(name)[0] if name in self else ""


class Frame(NamedTuple):
    kind: int
    payload: bytes

    def expect(self, *kinds: int) -> Frame:
        """Returns itself if it is one of these. Otherwise it raises what went wrong."""
        if self.kind in kinds:
            return self
        if self.kind != ERROR:
            raise ProtocolError(f"the guest sent a frame of type {self.kind:#x} out of turn")
        fields = self.fields()
        raise from_errno(fields.integer("code"), fields.string("message"))

    def fields(self) -> Fields:
        return Fields(self.payload)


class Decoder:
    """Cuts a stream into frames. A header is judged before its payload is awaited."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def take(self) -> Frame | None:
        if len(self._buffer) < FRAME_HEADER.size:
            return None
        size, kind, version = FRAME_HEADER.unpack_from(self._buffer)
        if version != VERSION or size > MAX_PAYLOAD or (not size and STDIN <= kind <= DATA):
            raise ProtocolError("the guest sent a malformed frame")
        end = FRAME_HEADER.size + size
        if len(self._buffer) < end:
            return None
        payload = bytes(self._buffer[FRAME_HEADER.size : end])
        del self._buffer[:end]
        return Frame(kind, payload)
