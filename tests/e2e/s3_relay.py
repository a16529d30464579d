"""A relay in front of the S3 server, with which a test breaks the way there."""

import contextlib
import socket
import threading
import time
from dataclasses import dataclass, field

from harness import PATIENCE


@dataclass
class Trap:
    """Springs once, on the `nth` request whose "METHOD /path?query" holds all of `words`."""

    action: str
    words: tuple
    nth: int
    answer: bytes = b""
    sprung: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def wait(self):
        assert self.sprung.wait(5 * PATIENCE), f"no request had {self.words}"

    def release(self):
        self.released.set()


def read_head(stream):
    """A message's head, and its headers by lower-case name."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (line := stream.readline()):
            raise ConnectionResetError
        head += line
    pairs = (line.partition(":") for line in head.decode("latin-1").split("\r\n")[1:])
    return head, {name.lower(): value.strip() for name, _, value in pairs}


def read_body(stream, headers):
    if headers.get("transfer-encoding") != "chunked":
        body = stream.read(length := int(headers.get("content-length", 0)))
        if len(body) < length:
            raise ConnectionResetError
        return body
    body, size = b"", None
    while size != 0:
        line = stream.readline()
        size = int(line or b"0", 16)
        body += line + stream.read(size + 2)
    return body


class Relay:
    """
    `up` and `down` count the bytes to and from the store. `requests` has each one's
    "METHOD /path?query", and `times` when it came. Each waits `latency` seconds. A lab reaches it
    with `--reach PORT`, at `lab_endpoint`.
    """

    def __init__(self, store_port, listener=None):
        self.store_port = store_port
        self.listener = listener or socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self.listener.getsockname()[1]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.lab_endpoint = f"http://10.0.2.100:{self.port}"
        self.changed = threading.Condition()
        self.sockets, self.traps, self.is_cut, self.allowance = set(), [], False, None
        self.stalled, self.latency = threading.Event(), 0
        self.reset_counts()
        threading.Thread(target=self._accept, daemon=True).start()

    def reset_counts(self):
        self.up, self.down, self.requests, self.times = 0, 0, [], []

    def cut(self):
        """Ends every connection, and each new one at once. What was held is lost."""
        with self.changed:
            self.is_cut = True
            for each in self.sockets:
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
            self.changed.notify_all()

    def hang(self):
        """Connections stay open, and nothing moves."""
        self.stall_after(0)

    def stall_after(self, count):
        """Hangs after so many more bytes, both ways together. See `wait_until_stalled`."""
        with self.changed:
            self.stalled.clear()
            self.allowance = count

    def wait_until_stalled(self):
        assert self.stalled.wait(5 * PATIENCE), "the transfer never got that far"

    def mend(self):
        """Undoes all faults. What was held moves on, unless `cut` came first."""
        with self.changed:
            self.is_cut, self.allowance = False, None
            for trap in self.traps:
                trap.release()
            self.traps = []
            self.changed.notify_all()

    def stall_at(self, *words, nth=1):
        """Hangs altogether before the store sees that request."""
        return self._set(Trap("stall", words, nth))

    def hold(self, *words, nth=1):
        """Keeps only that request from the store, until the trap's `release`."""
        return self._set(Trap("hold", words, nth))

    def hold_reply(self, *words, nth=1):
        """The store acts on it, and the reply waits for the trap's `release`."""
        return self._set(Trap("hold reply", words, nth))

    def swallow_reply(self, *words, nth=1):
        """The store acts on it, and the connection ends in place of the reply."""
        return self._set(Trap("swallow", words, nth))

    def answer(self, *words, status, body="", headers="", nth=1):
        """Answers in the store's place. Each line of `headers` ends in CRLF."""
        head = f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(body.encode())}\r\n\r\n"
        return self._set(Trap("answer", words, nth, (head + body).encode()))

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.cut()
        for trap in self.traps:
            trap.release()

    def _set(self, trap):
        with self.changed:
            self.traps.append(trap)
        return trap

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.store_port)) as store,
            client.makefile("rb") as asked,
            store.makefile("rb") as answered,
        ):
            for each in client, store:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self.changed:
                self.sockets |= {client, store}
            try:
                while not self.is_cut:
                    self._exchange(client, asked, store, answered)
            finally:
                with self.changed:
                    self.sockets -= {client, store}

    def _trap_for(self, line):
        with self.changed:
            self.requests.append(line)
            self.times.append(time.monotonic())
            matching = [trap for trap in self.traps if all(word in line for word in trap.words)]
            for trap in matching:
                trap.nth -= 1
            return next((trap for trap in matching if trap.nth == 0), Trap("none", (), 0))

    def _exchange(self, client, asked, store, answered):
        head, headers = read_head(asked)
        line = head.decode("latin-1").partition(" HTTP/")[0]
        if "expect" in headers:
            client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        request = head + read_body(asked, headers)
        trap = self._trap_for(line)
        if trap.action == "stall":
            self.hang()
        if trap.action in ("stall", "hold", "answer"):
            trap.sprung.set()
        if trap.action == "answer":
            client.sendall(trap.answer)
            return
        if trap.action == "hold":
            trap.released.wait()
        time.sleep(self.latency)
        self._pass(request, store, "up")
        while (reply := read_head(answered))[0].startswith(b"HTTP/1.1 100"):
            pass
        body = b"" if line.startswith("HEAD") else read_body(answered, reply[1])
        trap.sprung.set()
        if trap.action == "swallow":
            raise ConnectionResetError
        if trap.action == "hold reply":
            trap.released.wait()
        self._pass(reply[0] + body, client, "down")
        if reply[1].get("connection") == "close":
            raise ConnectionResetError

    def _pass(self, data, to, counter):
        while data:
            with self.changed:
                while self.allowance == 0 and not self.is_cut:
                    self.stalled.set()
                    self.changed.wait()
                if self.is_cut:
                    raise ConnectionResetError
                part = data[: self.allowance]
                if self.allowance is not None:
                    self.allowance -= len(part)
                setattr(self, counter, getattr(self, counter) + len(part))
            to.sendall(part)
            data = data[len(part) :]
