"""
The real gateway with no VM. The test takes the keeper's part, and the guest's is taken by this
host's kernel, in a namespace whose tap is joined to the gateway's.
"""

import contextlib
import ipaddress
import os
import queue
import select
import socket
import struct
import subprocess
import threading
from pathlib import Path

from agent_client import ERROR, OK, join_fields, split_fields
from harness import PATIENCE, wait_until
from mock_dns import A, encode_name
from mock_namespaces import APART, DNS_V4, add_address
from mock_network import family_of

CONFIGURE, RESET, EVENT = 0x300, 0x301, 0x302
SETTINGS = {"allow": 1, "deny": 2, "ask": 3, "secret": 4, "dns": 5, "ca": 6}
EVENT_FIELDS = "kind", "verdict", "name", "protocol", "address", "port", "rule", "fix", "reason"
EVENT_FIELDS += "tell_user", "bytes_out", "bytes_in", "duration_us", "count"
KINDS = "lookup", "connection", "still open", "dropped"
VERDICTS = "allowed", "denied", "failed", "limited"
SANDBOX = "0123456789ab"
RESOLVER = "192.0.0.1"
CARD = (
    "link set eth0 address 02:76:6d:6d:00:02 arp off addrgenmode none",
    "link set eth0 up",
    "link set lo up",
    *add_address("192.0.0.2", "eth0"),
    *add_address("fd76:6d6d::2", "eth0"),
    "route add 0.0.0.0/0 dev eth0",
    "route add ::/0 dev eth0",
)


def decode_event(payload):
    event = {"name": "", "rule": "", "fix": "", "reason": "", "port": 0, "record": payload}
    event |= {"bytes_in": 0, "bytes_out": 0}
    for tag, value in split_fields(payload):
        key = EVENT_FIELDS[tag - 1] if tag <= len(EVENT_FIELDS) else tag
        is_text = isinstance(event.get(key), str)
        event[key] = value[:-1].decode() if is_text else int.from_bytes(value, "little")
    return event | {"kind": KINDS[event["kind"]], "verdict": VERDICTS[event["verdict"]]}


def make_query(name, kind=A):
    return (
        struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + encode_name(name) + struct.pack(">HH", kind, 1)
    )


def addresses_in(reply):
    """Of a reply that the gateway made itself, where each record's name is a pointer."""
    at, found = reply.index(b"\0", 12) + 5, []
    for _ in range(int.from_bytes(reply[6:8], "big")):
        size = int.from_bytes(reply[at + 10 : at + 12], "big")
        found.append(str(ipaddress.ip_address(reply[at + 12 : at + 12 + size])))
        at += 12 + size
    return found


def text(value):
    return f"{value}\0".encode()


def secret_for(host):
    """The settings for one secret, and the certificate that the guest would be told to trust."""
    authority = subprocess.check_output(["vmm-gateway", "authority"], text=True)
    certificate, begin, key = authority.rpartition("-----BEGIN ")
    value = join_fields([(1, text("KEY")), (5, text("the value"))])
    return certificate, {
        "secret": join_fields([(1, text("KEY")), (2, text(host)), (3, text("KEY"))]),
        "grants": join_fields([(1, value), (2, text(certificate)), (3, text(begin + key))]),
    }


class Gateway:
    def __init__(self, world, store, time_scale=1, pins=(), **settings):
        self.world, self.events, self.replies = world, [], queue.Queue()
        self.folder = store / "sandboxes" / SANDBOX
        self.folder.mkdir(parents=True, exist_ok=True)
        self.channel, theirs = socket.socketpair()
        command = ["sh", "-c", f'exec vmm-gateway serve {SANDBOX} 0 3<&0 4<"$0" </dev/null', store]
        env = {**os.environ, "VMM_DEADLINE_SCALE": str(time_scale)}
        with theirs:
            self.steward = subprocess.Popen([*world.prefix, *command], stdin=theirs, env=env)
        self.reader = threading.Thread(target=self.read_channel)
        self.reader.start()
        self.taps = [*self.configure(pins, **settings), world.namespaces.tap(APART, "eth0")]
        world.namespaces.ip(APART, *CARD)
        self.unplug, self.unplugged = socket.socketpair()
        self.cable = threading.Thread(target=self.carry_frames)
        self.cable.start()

    def close(self):
        if self.unplug.fileno() < 0:
            return
        self.channel.shutdown(socket.SHUT_WR)
        self.reader.join()
        self.unplug.close()
        self.cable.join()
        for fd in *self.taps, self.channel.detach(), self.unplugged.detach():
            os.close(fd)
        assert self.steward.wait() == 0

    def carry_frames(self):
        while self.unplugged not in (
            ready := select.select([*self.taps, self.unplugged], [], [])[0]
        ):
            for tap in ready:
                os.write(self.taps[tap == self.taps[0]], os.read(tap, 70000))

    def read_channel(self):
        data, fds = b"", []
        while (message := socket.recv_fds(self.channel, 65536, 1))[0]:
            data, fds = data + message[0], fds + message[1]
            while len(data) >= 8 and len(data) >= (end := 8 + int.from_bytes(data[:4], "little")):
                kind, payload, data = int.from_bytes(data[4:6], "little"), data[8:end], data[end:]
                if kind == EVENT:
                    self.events.append(decode_event(payload))
                else:
                    self.replies.put((kind, payload, fds))
                    fds = []

    def send(self, kind, payload=b""):
        self.channel.sendall(struct.pack("<IHH", len(payload), kind, 1) + payload)

    def configure(self, pins=(), grants=b"", **settings):
        """Returns the descriptors of the reply, or raises ValueError with a refusal."""
        record = join_fields(
            (SETTINGS[name], value if isinstance(value, bytes) else text(value))
            for name, values in ({"dns": DNS_V4} | settings).items()
            for value in (values if isinstance(values, list) else [values])
        )
        (self.folder / "network").write_bytes(record)
        answers = [(5, pin["record"]) for pin in pins]
        self.send(CONFIGURE, join_fields([(3, record), (4, grants), *answers]))
        kind, payload, fds = self.replies.get(timeout=PATIENCE)
        if kind == ERROR:
            raise ValueError(payload)
        assert kind == OK, payload
        for fd in fds:
            os.set_inheritable(fd, False)
        return fds

    def event(self, **wanted):
        """Waits for the first event that has these members."""
        return wait_until(
            lambda: next((found for found in self.events if wanted.items() <= found.items()), None),
            f"the gateway reports {wanted}",
        )

    def status(self):
        """The jailed process's /proc status, as a dict."""
        parent = self.steward.pid
        pid = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()[0]
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}

    def connect(self, address, port, kind=socket.SOCK_STREAM, window=None):
        with contextlib.ExitStack() as unless_it_works:
            client = self.world.namespaces.socket(APART, family_of(address), kind)
            unless_it_works.enter_context(client).settimeout(PATIENCE)
            if window:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
            client.connect((address, port))
            unless_it_works.pop_all()
        return client

    def query(self, message, resolver=RESOLVER):
        with self.connect(resolver, 53, socket.SOCK_DGRAM) as client:
            client.send(message)
            return client.recv(65536)

    def resolve(self, name, kind=A):
        return addresses_in(self.query(make_query(name, kind)))

    def connect_by_name(self, name, port, kind=socket.SOCK_STREAM):
        return self.connect(self.resolve(name)[0], port, kind)
