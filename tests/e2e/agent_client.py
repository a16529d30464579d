"""A client written from docs/agent-protocol.md, to show that the page is enough."""

import os
import socket
import struct

from harness import PATIENCE

OK, ERROR, HELLO, WAKE, EXEC = 0x01, 0x02, 0x10, 0x11, 0x12
READ, WRITE, STAT, LIST, MKDIR, MOVE, REMOVE = range(0x20, 0x27)
STARTED, EXIT, ENTRY, END = range(0x40, 0x44)
STDIN, STDOUT, STDERR, DATA = range(0x80, 0x84)
CONNECT = 0x102

STRINGS = {"message": 2, "version": 8, "arg": 10, "user": 13, "path": 40, "new_path": 41}
STRINGS |= {"name": 50, "target": 60}
TAGS = STRINGS | {"code": 1, "port": 3, "revision": 9, "outcome": 30, "exit_code": 31}
TAGS |= {"offset": 42, "length": 43, "recursive": 44, "parents": 45, "follow": 46}
TAGS |= {"depth": 51, "type": 52, "mode": 53, "uid": 54, "size": 56}
NAMES = {tag: name for name, tag in TAGS.items()}


def split_fields(record):
    """A record as a list of (tag, bytes)."""
    found, at = [], 0
    while at < len(record):
        tag, size = struct.unpack_from("<HI", record, at)
        found.append((tag, record[at + 6 : at + 6 + size]))
        at += 6 + size
    return found


def join_fields(fields):
    return b"".join(struct.pack("<HI", tag, len(value)) + value for tag, value in fields)


def encode(**fields):
    return join_fields(
        (TAGS[name], value.encode() + b"\0" if name in STRINGS else struct.pack("<Q", value))
        for name, values in fields.items()
        for value in (values if isinstance(values, list) else [values])
    )


def decode(payload):
    known = ((NAMES[tag], value) for tag, value in split_fields(payload) if tag in NAMES)
    return {
        name: value[:-1].decode() if name in STRINGS else int.from_bytes(value, "little")
        for name, value in known
    }


def send(stream, kind, payload=b"", version=1):
    stream.sendall(struct.pack("<IHH", len(payload), kind, version) + payload)


def receive_exactly(stream, size):
    data = b""
    while len(data) < size:
        part = stream.recv(size - len(data))
        assert part, "the connection ended within a frame"
        data += part
    return data


def receive(stream):
    """The next frame's type and payload. An ERROR is raised as an OSError."""
    size, kind, _ = struct.unpack("<IHH", receive_exactly(stream, 8))
    payload = receive_exactly(stream, size)
    if kind == ERROR:
        error = decode(payload)
        raise OSError(error["code"], error["message"])
    return kind, payload


class Agent:
    def __init__(self, vmm, sandbox):
        self.folder = vmm.home / "sandboxes" / sandbox

    def open(self, method, name):
        """A socket on which `method` has been called with a path, however long, in the folder."""
        stream = socket.socket(socket.AF_UNIX)
        stream.settimeout(PATIENCE)
        folder = os.open(self.folder, os.O_PATH)
        try:
            method(stream, f"/proc/self/fd/{folder}/{name}")
        finally:
            os.close(folder)
        return stream

    def begin(self, kind, **fields):
        stream = self.open(socket.socket.connect, "socket")
        send(stream, kind, encode(**fields))
        return stream

    def request(self, kind, data=None, **fields):
        """All the frames of the reply."""
        with self.begin(kind, **fields) as stream:
            if data is not None:
                for at in range(0, len(data), 65536):
                    send(stream, DATA, data[at : at + 65536])
                send(stream, END)
            frames = [receive(stream)]
            while frames[-1][0] not in (OK, EXIT):
                frames.append(receive(stream))
        return frames

    def read(self, path, **fields):
        return b"".join(data for _, data in self.request(READ, path=path, **fields)[:-1])

    def entries(self, kind, path, **fields):
        return [decode(data) for _, data in self.request(kind, path=path, **fields)[:-1]]

    def run(self, *argv):
        """A command's stdout and exit code."""
        frames = self.request(EXEC, arg=list(argv))
        output = b"".join(data for kind, data in frames if kind == STDOUT)
        return output, decode(frames[-1][1])["exit_code"]

    def dial(self, port):
        """A raw stream to a vsock port of the guest."""
        stream = self.begin(CONNECT, port=port)
        assert receive(stream)[0] == OK
        return stream

    def listen(self, port):
        """A listener for the guest's connections to a vsock port of the host."""
        listener = self.open(socket.socket.bind, f"vsock-{port}")
        listener.listen()
        return listener
