"""`vmm serve` beside the test, and a small client for it."""

import base64
import contextlib
import http.client
import json
import os
import re
import signal
import socket
import struct
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from harness import PATIENCE

# The first is an operator's.
KEYS = {"alice": "e2b_" + "a1" * 20, "bob": "e2b_" + "b2" * 20}
ENVD_PORT = 49983
INTERPRETER_PORT = 49999
CLOSING_FRAME = 2
# Whether the host is full must not depend on where the tests run.
ROOMY = ("--min-free-mem", "1M", "--min-free-disk", "1M")


def write_keys(path, quotas=None):
    settings = {"alice": "operator"}
    lines = [
        f"{name} {key} {settings.get(name, '')} {(quotas or {}).get(name, '')}\n"
        for name, key in KEYS.items()
    ]
    path.write_text("".join(lines))


def frame(message):
    body = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(body)) + body


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()

    @property
    def json(self):
        return json.loads(self.body) if self.body else None


class Stream:
    """The messages of a Connect stream. Once they have run out, `error` is its error or None."""

    def __init__(self, connection):
        self.connection, self.response = connection, connection.getresponse()
        self.error = None
        assert self.response.status == 200, (self.response.status, self.response.read())

    def __iter__(self):
        return self

    def __next__(self):
        head = self.response.read(5)
        assert len(head) == 5, "the stream ended without its closing frame"
        flags, length = struct.unpack(">BI", head)
        message = json.loads(self.response.read(length))
        if flags != CLOSING_FRAME:
            return message
        self.error = message.get("error")
        self.close()
        raise StopIteration

    def close(self):
        self.response.close()
        self.connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Client:
    """Sends `headers` with each request, on a connection of its own."""

    def __init__(self, server, headers):
        self.server, self.headers = server, headers

    def send(self, method, path, body=None, headers=None):
        """Returns the connection. A header of None is left out. An iterator goes chunked."""
        merged = {**self.headers, **(headers or {})}
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
            merged.setdefault("Content-Type", "application/json")
        connection = self.server.connect()
        connection.request(method, path, body, {k: v for k, v in merged.items() if v is not None})
        return connection

    def request(self, method, path, body=None, headers=None):
        with contextlib.closing(self.send(method, path, body, headers)) as connection:
            return Reply(connection.getresponse())

    def __call__(self, method, path, body=None, headers=None, status=None):
        """The reply's JSON. Checks for `status`, or else for success."""
        reply = self.request(method, path, body, headers)
        is_expected = reply.status == status if status else 200 <= reply.status < 300
        assert is_expected, (method, path[:200], reply.status, reply.body[:2000])
        return reply.json


class Tenant(Client):
    """The control plane, with one key."""

    def __init__(self, server, key):
        super().__init__(server, {"X-API-Key": key})

    def create(self, template="python", **fields):
        body = {"templateID": template, "timeout": 3600, **fields}
        return Hosted(self.server, self("POST", "/v2/sandboxes", body, status=201))

    def ids(self, query=""):
        return [entry["sandboxID"] for entry in self("GET", f"/v2/sandboxes?{query}")]


class Hosted(Client):
    """The data plane of the sandbox that `created` describes."""

    def __init__(self, server, created):
        self.created, self.id = created, created["sandboxID"]
        self.token = created["envdAccessToken"]
        self.path = f"/sandboxes/{self.id}"
        routing = {"E2b-Sandbox-Id": self.id, "E2b-Sandbox-Port": str(ENVD_PORT)}
        super().__init__(server, {**routing, "X-Access-Token": self.token})

    def at_port(self, port):
        """A client for one of the guest's ports, with the traffic token only."""
        token = {"E2B-Traffic-Access-Token": self.created.get("trafficAccessToken")}
        routing = {"E2b-Sandbox-Id": self.id, "E2b-Sandbox-Port": str(port)}
        return Client(self.server, routing | token)

    def rpc(self, method, message=None, headers=None, status=200):
        """A unary call, such as rpc("filesystem.Filesystem/Stat", {"path": "/"})."""
        return self("POST", f"/{method}", message or {}, headers, status)

    def stream(self, method, *messages, headers=None):
        headers = {"Content-Type": "application/connect+json", **(headers or {})}
        return Stream(self.send("POST", f"/{method}", b"".join(map(frame, messages)), headers))


def as_user(name):
    """The header that names the guest's user."""
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:".encode()).decode()}


class Server:
    """
    `with Server(vmm, "--max-running", 2, quotas={"bob": "running=1"}) as server:`, for a
    harness.Vmm. The end of the block kills its sandboxes and forgets its records.
    """

    def __init__(self, vmm, *options, quotas=None, tls=None, prefix=()):
        """`tls` is the clients' SSLContext. `prefix` is a command that execs the rest."""
        self.vmm, self.options, self.tls, self.prefix = vmm, options, tls, prefix
        self.folder = vmm.home / "serve"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.keys = self.folder / "keys"
        write_keys(self.keys, quotas)
        self.anonymous = Client(self, {})
        self.alice, self.bob = (Tenant(self, key) for key in KEYS.values())
        self.process = None
        self.start()

    def start(self):
        """On a new port, which this server's clients follow."""
        command = ["vmm", "serve", "--listen", "127.0.0.1:0", *ROOMY, *map(str, self.options)]
        with (self.folder / "stderr").open("a") as log:
            self.process = subprocess.Popen(
                [*self.prefix, *command],
                env=self.vmm.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        with self.process.stdout as output:
            self.url = output.readline().decode().strip()
        assert self.url, self.log()
        self.port = urlsplit(self.url).port

    def stop(self, number=signal.SIGTERM):
        """Signals its whole process group, as a terminal does."""
        os.killpg(self.process.pid, number)
        return self.process.wait(PATIENCE)

    def restart(self, number=signal.SIGKILL):
        self.stop(number)
        self.start()

    def log(self):
        return (self.folder / "stderr").read_text(errors="replace")

    def status(self, field):
        """A number from /proc/PID/status, such as Threads."""
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"^{field}:\s*(\d+)", text, re.MULTILINE)[1])

    def rss(self, peak=False):
        """In bytes."""
        return self.status("VmHWM" if peak else "VmRSS") * 1024

    def open_files(self):
        return list(Path(f"/proc/{self.process.pid}/fd").iterdir())

    def descriptors(self):
        return len(self.open_files())

    def connect(self):
        if self.tls:
            return http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=PATIENCE, context=self.tls
            )
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        crash = self.process.poll()
        if crash is None:
            self.stop()
        log = self.log()
        self.vmm("rm", "--all")
        subprocess.run(["rm", "-rf", self.folder], check=True)
        assert crash is None, f"the server ended with {crash}: {log}"
