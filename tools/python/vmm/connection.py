"""One connection to a sandbox's socket, which carries one request."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Union

from . import wire
from .errors import Disconnected
from .waiting import Waiter

Content = Union[bytes, bytearray, memoryview, str, IO[bytes]]

RECEIVE_BYTES = 256 << 10


def patience() -> float:
    """How many seconds a guest gets to answer."""
    with suppress(ValueError):
        if (scale := float(os.environ.get("VMM_DEADLINE_SCALE", ""))) > 0:
            return 60 * scale
    return 60


def content_frames(kind: int, content: Content) -> Iterator[bytes]:
    if isinstance(content, str):
        content = content.encode()
    if isinstance(content, (bytes, bytearray, memoryview)):
        yield from wire.raw_frames(kind, bytes(content))
    else:
        while chunk := content.read(wire.MAX_RAW):
            yield wire.frame(kind, chunk)


class Connection:
    def __init__(self, connected: socket.socket, waiter: Waiter) -> None:
        self._socket, self._waiter = connected, waiter
        self._decoder = wire.Decoder()
        self._outgoing: Iterator[bytes] = iter(())
        self._unsent = b""
        self.deadline: float | None = None  # for all of the request, on the monotonic clock
        self.silence: float | None = None  # how long nothing may pass either way
        self.has_ended = False  # the last frame has come

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def send(self, request: bytes, more: Iterable[bytes] = ()) -> None:
        """The frames leave during `receive`, so that neither side waits for the other to read."""
        self._unsent += request
        self._outgoing = iter(more)

    async def receive(self, *kinds: int) -> wire.Frame:
        """The next frame, which must be one of `kinds`."""
        active = time.monotonic()
        while not (frame := self._decoder.take()):
            if self._write():
                active = time.monotonic()
            await self._waiter.ready(self._socket.fileno(), bool(self._unsent), self._left(active))
            self._read()
        self.has_ended = frame.kind in (wire.OK, wire.ERROR, wire.EXIT)
        return frame.expect(*kinds)

    def _left(self, active: float) -> float | None:
        deadline = self.deadline if self.silence is None else active + self.silence
        if deadline is None:
            return None
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError("the sandbox's agent did not answer in time")
        return left

    def _write(self) -> bool:
        try:
            sent = self._socket.send(self._unsent, socket.MSG_NOSIGNAL) if self._unsent else 0
        except BlockingIOError:
            return False
        except ConnectionError:  # the reason is waiting to be read
            self._unsent, self._outgoing = b"", iter(())
            return False
        self._unsent = self._unsent[sent:]
        if not self._unsent:
            self._unsent = next(self._outgoing, b"")
        return sent > 0

    def _read(self) -> None:
        try:
            data = self._socket.recv(RECEIVE_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self.has_ended = True
            raise Disconnected("the sandbox's keeper ended without an answer")
        self._decoder.feed(data)
