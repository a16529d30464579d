"""Copying trees in and out: PUT_TREE and GET_TREE."""

from __future__ import annotations

import errno
import os
import stat
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from . import wire
from .connection import Connection, content_frames
from .errors import ProtocolError
from .files import DIRECTORY, FIFO, FILE, HARD_LINK, MAX_PATH, SYMLINK, Budget, Position
from .keeper import Keeper

DEFAULT_TREE_LIMIT = 1 << 30
# What an entry counts for in the limit: a block of the host's disk.
BLOCK_BYTES = 4096
KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: DIRECTORY, stat.S_IFLNK: SYMLINK}


def _entry_frames(parent: int | None, name: str, depth: int) -> Iterator[bytes]:
    """By descriptors, so that nothing that changes meanwhile can lead out of the tree."""
    status = os.stat(name, dir_fd=parent, follow_symlinks=False)
    if not (kind := KINDS.get(stat.S_IFMT(status.st_mode))):
        if not depth:
            raise OSError(errno.EINVAL, "only a file or a directory can be copied", name)
        return
    yield wire.message(
        wire.ENTRY,
        name=name if depth else "top",
        depth=depth,
        type=kind,
        mode=stat.S_IMODE(status.st_mode),
        size=status.st_size if kind == FILE else None,
        mtime_ns=status.st_mtime_ns,
        target=os.readlink(name, dir_fd=parent) if kind == SYMLINK else None,
    )
    if kind == SYMLINK:
        return
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        if kind == FILE:
            with open(fd, "rb", buffering=0, closefd=False) as file:
                yield from content_frames(wire.DATA, file)
        else:
            for child in sorted(os.listdir(fd)):
                yield from _entry_frames(fd, child, depth + 1)
    finally:
        os.close(fd)


def _tree_frames(source: Path) -> Generator[bytes, None, None]:
    yield from _entry_frames(None, os.path.realpath(source), 0)
    yield wire.frame(wire.END)


async def upload(keeper: Keeper, source: Path, path: object, user: str | None) -> None:
    name = None if stat.S_ISDIR(source.stat().st_mode) else source.name
    request = wire.message(wire.PUT_TREE, path=path, name=name, parents=True, user=user)
    with closing(_tree_frames(source)) as frames:
        await keeper.call_agent(request, frames)


class _Unpacker:
    """
    Builds a tree in a new, private folder. Nothing is replaced, and each entry's parent is a
    directory that was made here, so no link from the guest is ever followed.
    """

    def __init__(self, connection: Connection, limit: int) -> None:
        self._connection, self._budget = connection, Budget(limit)
        self._linked: dict[int, Path] = {}
        self._directory_times: list[tuple[Path, int]] = []

    async def _next(self, *more: int) -> wire.Frame:
        return await self._connection.receive(wire.ENTRY, wire.OK, *more)

    async def _make_file(self, fields: wire.Fields, path: Path, mtime: int) -> wire.Frame:
        with open(path, "xb") as file:
            while (frame := await self._next(wire.DATA)).kind == wire.DATA:
                self._budget.spend(len(frame.payload))
                file.write(frame.payload)
        path.chmod(fields.integer("mode") & 0o777)
        os.utime(path, ns=(mtime, mtime))
        if link := fields.integer("link"):
            self._linked[link] = path
        return frame

    async def _make(self, fields: wire.Fields, path: Path) -> wire.Frame:
        """Returns the frame that follows the entry."""
        kind, mtime = fields.integer("type"), fields.integer("mtime_ns", signed=True)
        self._budget.spend(BLOCK_BYTES + len(str(path)))
        if kind == FILE:
            return await self._make_file(fields, path, mtime)
        if kind == DIRECTORY:
            path.mkdir()
            path.chmod(fields.integer("mode") & 0o777 | stat.S_IRWXU)
            self._directory_times.append((path, mtime))
        elif kind == SYMLINK and 0 < len(target := fields.string("target")) <= MAX_PATH:
            path.symlink_to(target)
        elif kind == HARD_LINK and fields.integer("link") in self._linked:
            os.link(self._linked[fields.integer("link")], path)
        elif kind != FIFO:  # it is left out, as it would hang whoever reads the tree
            raise ProtocolError("the guest sent a file of a kind that a tree cannot have")
        return await self._next()

    async def unpack(self, top: Path) -> None:
        fields = (await self._connection.receive(wire.ENTRY)).fields()
        if fields.integer("depth") or (kind := fields.integer("type")) not in (FILE, DIRECTORY):
            raise ProtocolError("the guest sent a tree whose top is no file or directory")
        frame, position = await self._make(fields, top), Position()
        if kind == FILE:
            frame.expect(wire.OK)
        while frame.kind != wire.OK:
            fields = frame.fields()
            try:
                frame = await self._make(fields, top / position.place(fields))
            except FileExistsError:
                raise ProtocolError("the guest sent two files of one name") from None
        for path, mtime in self._directory_times:
            os.utime(path, ns=(mtime, mtime))


async def download(keeper: Keeper, request: bytes, destination: Path, limit: int) -> None:
    if destination.is_dir() and any(destination.iterdir()):
        raise FileExistsError(errno.EEXIST, "it is not empty (name a new path)", str(destination))
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".vmm-", dir=destination.parent) as folder:
        top = Path(folder, "top")
        with await keeper.ask_agent(request) as connection:
            await _Unpacker(connection, limit).unpack(top)
        top.rename(destination)
