"""
Uses a guest's network on a test's behalf. It stays running, so that Python starts only once and
sockets can outlive a command. Calls come as JSON on one FIFO, and results leave on another.
"""

import contextlib
import errno
import json
import socket
import ssl
import struct
import threading

# Only a guard against hangs.
socket.setdefaulttimeout(60)
REFUSALS = {errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EACCES}
RESOLVER = "192.0.0.1"
held = {}


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def resolve(name):
    return sorted({entry[4][0] for entry in socket.getaddrinfo(name, 1, type=socket.SOCK_STREAM)})


def question(name, kind=1):
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return b"id\1\0\0\1\0\0\0\0\0\0" + labels + struct.pack(">BHH", 0, kind, 1)


def query(server, name, kind=1, transport="udp"):
    """As a resolver of the guest's own."""
    message = question(name, kind)
    if transport == "tcp":
        with socket.create_connection((server, 53)) as connection:
            connection.sendall(struct.pack(">H", len(message)) + message)
            reply = connection.makefile("rb").read(14)[2:]
    else:
        reply = exchange_datagram(server, 53, message)
    return {0: "answered", 2: "failed", 3: "unknown"}[reply[3] & 15]


def exchange_datagram(host, port, message):
    with socket.socket(family_of(host), socket.SOCK_DGRAM) as client:
        client.connect((host, port))
        client.send(message)
        return client.recv(65536)


def datagram(host, port):
    return exchange_datagram(host, port, b"echoed").decode()


def connect(host, port):
    socket.create_connection((host, port)).close()
    return "connected"


def hold(label, host, port):
    held[label] = socket.create_connection((host, port))
    return use(label)


def use(label):
    held[label].sendall(b"echoed")
    return held[label].recv(100).decode() or "closed"


def listen_to(label):
    """Sends nothing, so only a reset that comes unasked ends the wait."""
    return held[label].recv(100).decode() or "closed"


def echo(host, port):
    try:
        return hold(None, host, port)
    finally:
        held.pop(None, None)


def greeting(host, port):
    with socket.create_connection((host, port)) as connection:
        return connection.recv(100).decode()


def half_close(host, port):
    with socket.create_connection((host, port)) as connection:
        connection.sendall(b"that is all")
        connection.shutdown(socket.SHUT_WR)
        return len(read_all(connection))


def get(connection, name, path="/"):
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n".encode())
    head, _, body = read_all(connection).partition(b"\r\n\r\n")
    return body if head.startswith(b"HTTP/1.1 200") else b"turned away"


def http(host, port=80, name=None):
    with socket.create_connection((host, port)) as connection:
        try:
            return get(connection, name or host).decode().strip()
        except ConnectionError:
            return "turned away"


def https(host, name=None, padding=0):
    """`padding` lengthens the hello by that many hundred bytes."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations("/tmp/ca.pem")
    context.set_alpn_protocols(["http/1.1", *["x" * 99] * padding])
    with socket.create_connection((host, 443)) as connection:
        try:
            secured = context.wrap_socket(connection, server_hostname=name or host)
        except (ConnectionError, ssl.SSLError):
            return "turned away"
        with secured:
            return get(secured, name or host).decode().strip()


def download(host, size):
    with socket.create_connection((host, 80)) as connection:
        return len(get(connection, host, f"/zeros/{size}"))


def checksum(data):
    total = sum(struct.unpack(f">{len(data) // 2}H", data))
    return struct.pack(">H", -total % 0xFFFF)


def ping(address):
    """Sends one, and waits for nothing. For IPv6, the kernel fills in the checksum."""
    protocol, kind = (socket.IPPROTO_ICMPV6, 128) if ":" in address else (socket.IPPROTO_ICMP, 8)
    with socket.socket(family_of(address), socket.SOCK_RAW, protocol) as raw:
        start = bytes([kind, 0])
        raw.sendto(start + checksum(start + b"\0\1\0\1") + b"\0\1\0\1", (address, 0))
    return "sent"


def forge(source, target, port):
    """Whole frames, past the guest's own stack: UDP, a fragment of it, a SYN, an ACK and GRE."""
    addresses = socket.inet_aton(source) + socket.inet_aton(target)
    udp = struct.pack(">4H", 4000, port, 16, 0) + b"smuggled"

    def tcp(flags):
        segment = struct.pack(">HHIIBBHI", 4000, port, 1, 1, 0x50, flags, 1000, 0)
        return segment[:16] + checksum(addresses + b"\0\6\0\x14" + segment) + segment[18:]

    packets = (17, 0, udp), (17, 0x2000, udp), (6, 0, tcp(2)), (6, 0, tcp(16)), (47, 0, udp)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.bind(("eth0", 0))
        own = raw.getsockname()[4]
        for protocol, fragment, payload in packets:
            header = struct.pack(">BBHHHBB", 0x45, 0, 20 + len(payload), 1, fragment, 64, protocol)
            packet = header + checksum(header + addresses) + addresses + payload
            for destination in own, b"\xff" * 6:
                raw.send(destination + own + b"\x08\0" + packet)
    return "sent"


def serve(address, port):
    listener = socket.create_server((address, port), family=family_of(address))
    listener.settimeout(None)

    def reply_at_end():
        while True:
            with contextlib.suppress(OSError), listener.accept()[0] as connection:
                connection.sendall(b"guest got " + read_all(connection))

    threading.Thread(target=reply_at_end, daemon=True).start()
    return "serving"


def tell(host, port, text):
    with socket.create_connection((host, port)) as connection:
        connection.sendall(text.encode())
        connection.shutdown(socket.SHUT_WR)
        return read_all(connection).decode()


def churn(address, port, count):
    """How many of `count` connections, made and closed in turn, worked."""
    return sum(echo(address, port) == "echoed" for _ in range(count))


def hoard(address, port, count):
    """How many of `count` connections could be open at once."""
    with contextlib.ExitStack() as stack:
        opened = 0
        for _ in range(count):
            with contextlib.suppress(ConnectionRefusedError):
                connection = stack.enter_context(socket.socket())
                connection.connect((address, port))
                opened += 1
        return opened


def flood_lookups(domain, count):
    """Asks for `count` names without waiting, and returns what the first reply says."""
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.connect((RESOLVER, 53))
        for number in range(count):
            client.send(question(f"n{number}.{domain}"))
        return {0: "answered", 2: "failed", 3: "unknown"}[client.recv(512)[3] & 15]


def attempt(name, *arguments):
    try:
        return globals()[name](*arguments)
    except socket.gaierror as error:
        return "unknown" if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA) else repr(error)
    except (ConnectionResetError, ConnectionAbortedError, BrokenPipeError):
        return "reset"
    except Exception as error:
        return "refused" if getattr(error, "errno", None) in REFUSALS else repr(error)


while True:
    with open("/tmp/calls") as calls:
        results = [attempt(*call) for call in json.load(calls)]
    with open("/tmp/results", "w") as out:
        json.dump(results, out)
