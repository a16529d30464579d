"""
Mock hosts, served by threads of the test's own process. Each of HOSTS has every service, and
records what it receives.

| Port | Service |
|---|---|
| HTTP, OTHER_HTTP, HTTPS | `files`; /zeros/N; /redirect?URL; otherwise "hello from HOST" |
| UNTRUSTED_HTTPS | The same, with a certificate that `ca` did not sign |
| ECHO | Sends back what comes, over TCP and UDP |
| GREETING | Sends GREETING_LINE unprompted, and then echoes |
| HALF_CLOSE | Reads to the end, and only then sends HALF_CLOSE_REPLY |
| CLOSED | Nothing listens |
"""

import contextlib
import ipaddress
import select
import socket
import ssl
import subprocess
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from mock_dns import Zone
from mock_namespaces import (
    DNS_V4,
    DNS_V6,
    FAR,
    FIRST_V4,
    FIRST_V6,
    HOSTS,
    NEAR,
    NEAR_V4,
    PRIVATE_V4,
    SECOND_V4,
    SECOND_V6,
    Namespaces,
)

ECHO, GREETING, HALF_CLOSE, CLOSED = 7, 22, 7001, 7002
HTTP, OTHER_HTTP, HTTPS, UNTRUSTED_HTTPS = 80, 8080, 443, 8443
GREETING_LINE = b"220 mock ready\r\n"
HALF_CLOSE_REPLY = bytes(range(256)) * 1024
ETH_P_ALL = 3

RECORDS = {
    "allowed.test": [FIRST_V4, FIRST_V6],
    "*.allowed.test": [FIRST_V4, FIRST_V6],
    "sibling.test": [FIRST_V4, FIRST_V6],
    "api.test": [FIRST_V4],
    "other.test": [SECOND_V4, SECOND_V6],
    "chain.test": ["middle.cdn.test"],
    "middle.cdn.test": ["edge.cdn.test"],
    "edge.cdn.test": [SECOND_V4],
    "private.test": [PRIVATE_V4],
    "mapped.test": [f"::ffff:{PRIVATE_V4}"],
    "loopback.test": ["127.0.0.1"],
    "own.test": [NEAR_V4],
}


@dataclass
class Visit:
    """A TCP connection, or one datagram. `received` leaves out HTTP, which is in `requests`."""

    protocol: str
    address: str
    port: int
    received: bytearray = field(default_factory=bytearray)
    ended: bool = False


@dataclass
class Request:
    address: str
    port: int
    method: str
    path: str
    headers: dict  # names in lower case
    body: bytes


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def make_certificate(path, *options):
    """Writes PATH.pem and PATH.key."""
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-noenc", "-subj", f"/CN=mock {path.name}", "-days", "30"]
    command += ["-out", f"{path}.pem", "-keyout", f"{path}.key", *options]
    subprocess.run(command, capture_output=True, check=True)


def tls_context(path, *signer):
    names = ",".join(f"DNS:{name}" for name in RECORDS)
    extensions = ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
    make_certificate(path, *extensions, *signer)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{path}.pem", f"{path}.key")
    return context


class WebHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, connection, visit, world):
        self.visit, self.world = visit, world
        super().__init__(connection, ("", 0), None)

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        self.world.requests.append(
            Request(self.visit.address, self.visit.port, self.command, self.path, headers, body)
        )
        path, _, query = self.path.partition("?")
        if path in self.world.files:
            kind = "text/html" if path.endswith("/") else "application/octet-stream"
            self.reply(200, self.world.files[path], Content_Type=kind)
        elif path == "/redirect":
            self.reply(302, Location=query)
        elif path.startswith("/zeros/"):
            self.reply(200, bytes(int(path.removeprefix("/zeros/"))))
        elif path.count("/") > 1:
            self.reply(404)
        else:
            self.reply(200, f"hello from {headers.get('host')}\n".encode())

    do_POST = do_GET


def echo(connection, visit):
    while data := connection.recv(65536):
        visit.received += data
        connection.sendall(data)


def greet(connection, visit):
    connection.sendall(GREETING_LINE)
    echo(connection, visit)


def reply_at_end(connection, visit):
    while data := connection.recv(65536):
        visit.received += data
    connection.sendall(HALF_CLOSE_REPLY)


def destination_of(packet):
    return ipaddress.ip_address(packet[16:20] if packet[0] >> 4 == 4 else packet[24:40])


class World:
    """`prefix` runs a command in NEAR. `ca` is the file for --ca, and DNS_V4 is for --dns."""

    def __init__(self, folder):
        self.namespaces = Namespaces()
        self.prefix = self.namespaces.prefix
        self.zone = Zone(RECORDS)
        self.visits, self.requests, self.files = [], [], {}
        self.listeners = []
        self.ca = folder / "ca.pem"
        make_certificate(folder / "ca", "-addext", "keyUsage=critical,keyCertSign")
        trusted = tls_context(folder / "server", "-CA", self.ca, "-CAkey", folder / "ca.key")
        untrusted = tls_context(folder / "stranger")
        for port, handle in {
            53: self.resolve,
            ECHO: echo,
            GREETING: greet,
            HALF_CLOSE: reply_at_end,
            HTTP: self.web,
            OTHER_HTTP: self.web,
            HTTPS: self.secure_web(trusted),
            UNTRUSTED_HTTPS: self.secure_web(untrusted),
        }.items():
            self.serve(handle, port)
        for address in DNS_V4, DNS_V6, *HOSTS:
            self.serve_datagrams(lambda query: self.zone.answer(query, "udp"), 53, address)
        for address in HOSTS:
            self.serve_datagrams(lambda data: data, ECHO, address)

    def close(self):
        for listener in self.listeners:
            # Wakes its thread, although for UDP it reports ENOTCONN.
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
        self.namespaces.close()

    def reset(self):
        """Forgets what has been received, and any change to the zone."""
        self.zone = Zone(RECORDS)
        self.visits, self.requests = [], []

    def serve(self, handle, port=0, address="::", side=FAR):
        """Calls handle(connection, visit) in a thread for each connection. Returns the port."""
        listener = self.namespaces.socket(side, family_of(address), bind=(address, port))
        listener.listen(4096)
        port = listener.getsockname()[1]

        def attend(connection, visit):
            with contextlib.suppress(OSError), connection:
                handle(connection, visit)
            visit.ended = True

        def accept():
            with contextlib.suppress(OSError), listener:
                while True:
                    connection, _ = listener.accept()
                    visit = Visit("tcp", connection.getsockname()[0].removeprefix("::ffff:"), port)
                    if port != 53:
                        self.visits.append(visit)
                    threading.Thread(target=attend, args=(connection, visit), daemon=True).start()

        self.listeners.append(listener)
        threading.Thread(target=accept, daemon=True).start()
        return port

    def serve_datagrams(self, answer, port, address, side=FAR):
        server = self.namespaces.socket(
            side, family_of(address), socket.SOCK_DGRAM, (address, port)
        )

        def receive():
            with server:
                while (message := server.recvfrom(65536))[1]:
                    data, sender = message
                    if port != 53:
                        self.visits.append(Visit("udp", address, port, bytearray(data), True))
                    with contextlib.suppress(OSError, IndexError):
                        if reply := answer(data):
                            server.sendto(reply, sender)

        self.listeners.append(server)
        threading.Thread(target=receive, daemon=True).start()

    def resolve(self, connection, _visit):
        with connection.makefile("rb") as stream:
            while length := stream.read(2):
                if reply := self.zone.answer(stream.read(int.from_bytes(length, "big")), "tcp"):
                    connection.sendall(len(reply).to_bytes(2, "big") + reply)

    def web(self, connection, visit):
        WebHandler(connection, visit, self)

    def secure_web(self, context):
        def handle(connection, visit):
            with context.wrap_socket(connection, server_side=True) as secured:
                self.web(secured, visit)

        return handle

    def dial(self, address, port, kind=socket.SOCK_STREAM):
        """A connection made from NEAR, as by another program on the host of `vmm`."""
        client = self.namespaces.socket(NEAR, family_of(address), kind)
        try:
            client.connect((address, port))
        except OSError:
            client.close()
            raise
        return client

    @contextlib.contextmanager
    def sniffing(self):
        """Once the block has ended, the list has the destination of each packet that FAR got."""
        destinations = []
        with self.namespaces.socket(
            FAR, socket.AF_PACKET, socket.SOCK_DGRAM, (FAR, ETH_P_ALL)
        ) as sniffer:
            yield destinations
            while select.select([sniffer], [], [], 0)[0]:
                packet, (_, _, direction, _, _) = sniffer.recvfrom(64)
                if direction == socket.PACKET_HOST:
                    destinations.append(str(destination_of(packet)))
