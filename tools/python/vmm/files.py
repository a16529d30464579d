"""Single files, and listings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from . import wire
from .connection import Content, content_frames
from .errors import ProtocolError, TooLarge
from .keeper import Keeper

FILE, DIRECTORY, SYMLINK, FIFO, HARD_LINK = 1, 2, 3, 4, 8
TYPES = ("unknown", "file", "directory", "symlink", "fifo", "socket", "character", "block")
MAX_NAME, MAX_PATH, MAX_DEPTH = 255, 4095, 256
DEFAULT_LIMIT = 256 << 20
# About what an Entry takes in memory, besides its text.
ENTRY_BYTES = 512


@dataclass(frozen=True)
class Entry:
    """A file. In a listing, `path` starts at the directory that was listed."""

    path: str
    type: str
    size: int
    mode: int
    uid: int
    gid: int
    mtime_ns: int
    target: str | None

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]


def read_entry(fields: wire.Fields, path: str) -> Entry:
    return Entry(
        path=path,
        type=TYPES[fields.integer("type", len(TYPES) - 1)],
        size=fields.integer("size"),
        mode=fields.integer("mode", 0o7777),
        uid=fields.integer("uid"),
        gid=fields.integer("gid"),
        mtime_ns=fields.integer("mtime_ns", signed=True),
        target=fields.string("target") or None,
    )


class Budget:
    def __init__(self, limit: int) -> None:
        self._limit = self._left = limit

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise TooLarge(f"there are over {self._limit} bytes to receive (raise limit)")


class Position:
    """Turns the depths and names of a run of entries into paths that stay below its top."""

    def __init__(self) -> None:
        self._directories = [""]

    def place(self, fields: wire.Fields) -> str:
        name, depth = fields.string("name"), fields.integer("depth", MAX_DEPTH)
        if name in ("", ".", "..") or "/" in name or not 0 < depth <= len(self._directories):
            raise ProtocolError("the guest sent a file with an impossible name or place")
        del self._directories[depth:]
        path = self._directories[-1] + name
        if len(name) > MAX_NAME or len(path) > MAX_PATH:
            raise ProtocolError("the guest sent a file whose path is too long")
        if fields.integer("type") == DIRECTORY:
            self._directories.append(path + "/")
        return path


async def read(keeper: Keeper, request: bytes, limit: int) -> bytes:
    data, budget = bytearray(), Budget(limit)
    with await keeper.ask_agent(request) as connection:
        while (frame := await connection.receive(wire.DATA, wire.OK)).kind != wire.OK:
            budget.spend(len(frame.payload))
            data += frame.payload
    return bytes(data)


def write_frames(content: Content) -> Iterator[bytes]:
    yield from content_frames(wire.DATA, content)
    yield wire.frame(wire.END)


async def stat(keeper: Keeper, request: bytes, path: str) -> Entry:
    with await keeper.ask_agent(request) as connection:
        entry = read_entry((await connection.receive(wire.ENTRY)).fields(), path)
        await connection.receive(wire.OK)
    return entry


async def listing(keeper: Keeper, request: bytes, limit: int) -> list[Entry]:
    entries, position, budget = [], Position(), Budget(limit)
    with await keeper.ask_agent(request) as connection:
        while (frame := await connection.receive(wire.ENTRY, wire.OK)).kind != wire.OK:
            fields = frame.fields()
            entries.append(read_entry(fields, position.place(fields)))
            budget.spend(ENTRY_BYTES + len(frame.payload) + len(entries[-1].path))
    return entries
