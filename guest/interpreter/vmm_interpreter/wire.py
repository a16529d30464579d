"""The server's end of a connection from `py`. The numbers are those of protocol.h."""

from __future__ import annotations

import json
import os
import socket
import struct
import threading
import time
from contextlib import suppress

RUN, WARM_UP, FIND, CREATE, LIST, RESTART, REMOVE, EXPLAIN, STOP = range(3, 12)
STARTED, STDOUT, STDERR, SYNC, DONE = range(12, 17)
JSON, CONTEXT, CODE, CWD, ENVIRONMENT, OVERRIDES, PID = range(1, 8)

LISTENER_FD = 3
DEFAULT_CONTEXT = "default"
MAX_REQUEST_BYTES = 32 << 20
MAX_REPLY_BYTES = 48 << 20
FAILED = 125

HEADER = struct.Struct("<IHH")
FIELD = struct.Struct("<HI")
CREDENTIALS = struct.Struct("iII")
SO_PEERGROUPS = 59
MAX_GROUP_BYTES = 1024


def frame(kind: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(len(payload), kind, 1) + payload


def _mounts_of(process: object) -> str:
    return os.readlink(f"/proc/{process}/ns/mnt")


class Rights:
    """Ours, as the server started. Code runs with them, so its caller must have them all."""

    def __init__(self) -> None:
        self._user = (os.geteuid(), os.getegid())
        self._groups = set(os.getgroups()) - {os.getegid()}
        self._mounts = _mounts_of("self")

    def are_held_by(self, peer: socket.socket) -> bool:
        try:
            found = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
            pid, uid, gid = CREDENTIALS.unpack(found)
            if self._groups:
                found = peer.getsockopt(socket.SOL_SOCKET, SO_PEERGROUPS, MAX_GROUP_BYTES)
                if not self._groups.issubset(memoryview(found).cast("I")):
                    return False
            # --writable gives a command mounts of its own. Under --no-net it cannot even connect.
            return (uid, gid) == self._user and _mounts_of(pid) == self._mounts
        except OSError:
            return False


class Caller:
    """A `py` that waits for its answer. It may die at any time, which is no error."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.kind = 0
        self.fields: dict[int, bytes] = {}
        self.wants_json = False
        self._unsent: list[bytes] = []
        self._sending_thread = 0
        self._owes_interrupt = False

    def admit(self, rights: Rights) -> bool:
        """Reads the request, unless the caller may not make one."""
        if not rights.are_held_by(self.socket):
            self.fail(
                "Refused",
                "the interpreter has another user, more groups or other mounts than this command, "
                "so it would run the code with rights that the command lacks (use python3 -c)",
            )
            return False
        try:
            size, self.kind, _ = HEADER.unpack(self._receive(HEADER.size))
            if size > MAX_REQUEST_BYTES:
                return False
            payload, at = self._receive(size), 0
            while at < size:
                tag, length = FIELD.unpack_from(payload, at)
                at += FIELD.size + length
                self.fields[tag] = payload[at - length : at]
        except (OSError, EOFError, struct.error):
            return False
        self.wants_json = JSON in self.fields
        return True

    def _receive(self, size: int) -> bytes:
        parts = []
        while size:
            parts.append(self.socket.recv(size))
            if not parts[-1]:
                raise EOFError
            size -= len(parts[-1])
        return b"".join(parts)

    def text(self, tag: int) -> str:
        return os.fsdecode(self.fields.get(tag, b""))

    def start(self, pipes: list[int]) -> bool:
        """Hands over the output. False if the caller has left the queue."""
        try:
            socket.send_fds(self.socket, [frame(STARTED, os.getpid().to_bytes(8, "little"))], pipes)
        except OSError:
            return False
        return True

    def print(self, text: str, stream: int = STDOUT) -> None:
        self._unsent.append(frame(stream, text.encode(errors="backslashreplace") + b"\n"))

    def print_json(self, value: object) -> None:
        self.print(json.dumps(value))

    def warn(self, message: str) -> None:
        if self.wants_json:
            text = f"py: {message}\n"
            self.print_json({"type": "stderr", "text": text, "timestamp": time.time_ns()})
        else:
            self.print(f"py: {message}", STDERR)

    def error(self, name: str, value: str, traceback: str) -> None:
        if self.wants_json:
            self.print_json({"type": "error", "name": name, "value": value, "traceback": traceback})
        else:
            self.print(traceback.rstrip("\n"), STDERR)

    def fail(self, name: str, message: str, status: int = FAILED) -> None:
        self.error(name, message, f"py: {message}\n")
        self.finish(status)

    def _send(self, last: bytes) -> None:
        self._sending_thread = threading.get_ident()
        try:
            frames, self._unsent = self._unsent, []
            with suppress(OSError):
                self.socket.sendall(b"".join([*frames, last]), socket.MSG_NOSIGNAL)
        finally:
            self._sending_thread = 0

    def interrupt(self) -> None:
        """Raises KeyboardInterrupt, but never in the middle of a frame."""
        self._owes_interrupt = self._sending_thread == threading.get_ident()
        if not self._owes_interrupt:
            raise KeyboardInterrupt

    def sync(self) -> None:
        """Waits until all so far is printed, so that later output comes after it."""
        self._send(frame(SYNC))
        if self._owes_interrupt:
            self.interrupt()
        with suppress(OSError):
            self.socket.recv(1)

    def finish(self, status: int = 0) -> None:
        self._send(frame(DONE, bytes([status & 0xFF])))
