"""
Two network namespaces joined by a veth, with no way out: NEAR, where `vmm` runs, and FAR, which
has the mock hosts. Run as a program, this holds them and makes sockets in them for the tests.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys

NEAR, FAR = "near", "far"
APART = "apart"  # a third, with no interface, for a test to furnish

NEAR_V4, NEAR_V6 = "198.51.100.1", "2001:db8:2::1"
DNS_V4, DNS_V6 = "203.0.113.53", "2001:db8:1::53"
FIRST_V4, FIRST_V6 = "203.0.113.10", "2001:db8:1::10"
SECOND_V4, SECOND_V6 = "203.0.113.20", "2001:db8:1::20"
PRIVATE_V4 = "10.99.0.10"
HOSTS = (FIRST_V4, FIRST_V6, SECOND_V4, SECOND_V6, PRIVATE_V4)
# Routed to FAR, where nothing answers.
SILENT_V4 = "203.0.113.99"

ADDRESSES = {NEAR: (NEAR_V4, NEAR_V6), FAR: (DNS_V4, DNS_V6, *HOSTS)}
ROUTES = {NEAR: ("203.0.113.0/24", "2001:db8:1::/64", PRIVATE_V4), FAR: (NEAR_V4, NEAR_V6)}
CLONE_NEWNET = 0x40000000
TUNSETIFF, TUNSETOFFLOAD, TUNSETVNETHDRSZ = 0x400454CA, 0x400454D0, 0x400454D8
TAP_WITH_HEADER, CHECKSUM_AND_TSO = 0x5002, 7
SYSTEM_PATH = f"{os.environ.get('PATH', '/usr/bin')}:/usr/sbin:/sbin"


class Namespaces:
    """`prefix` runs a command in NEAR, as the same user and with no more privilege."""

    def __init__(self):
        is_root = os.geteuid() == 0
        own_user = [] if is_root else ["--map-current-user", "--keep-caps"]
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = ["unshare", *own_user, "--net", sys.executable, "-IS", __file__]
            self.holder = subprocess.Popen(command, stdin=theirs)
        near = self.channel.recv(100).decode()
        assert near, "cannot make the network namespaces, which need iproute2 and veth"
        process = f"/proc/{self.holder.pid}"
        join_user = [] if is_root else [f"--user={process}/ns/user", "--preserve-credentials"]
        self.prefix = ["nsenter", *join_user, f"--net={process}/fd/{near}"]

    def socket(self, side, family=socket.AF_INET, kind=socket.SOCK_STREAM, bind=None):
        self.channel.send(json.dumps([side, "socket", family, kind, bind]).encode())
        error, fds, _, _ = socket.recv_fds(self.channel, 1000, 1)
        assert fds, f"no socket for {bind}: {error.decode()}"
        os.set_inheritable(fds[0], False)
        return socket.socket(fileno=fds[0])

    def tap(self, side, name):
        """The descriptor of a new tap, whose frames are like the gateway's."""
        self.channel.send(json.dumps([side, "tap", name]).encode())
        error, fds, _, _ = socket.recv_fds(self.channel, 1000, 1)
        assert fds, f"no tap: {error.decode()}"
        os.set_inheritable(fds[0], False)
        return fds[0]

    def ip(self, side, *lines):
        """Each line is a command of ip(8)."""
        self.channel.send(json.dumps([side, "ip", *lines]).encode())
        assert (reply := self.channel.recv(1000)) == b"done", reply

    def close(self):
        self.channel.close()
        self.holder.wait()


def call_libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), name)


def run_ip(lines):
    script = "".join(f"{line}\n" for line in lines).encode()
    subprocess.run(["ip", "-batch", "-"], input=script, env={"PATH": SYSTEM_PATH}, check=True)


def add_address(address, device):
    """
    Commands of ip(8) after which the address works at once. Left to itself, the kernel finishes one
    of IPv6 in a worker: until that has run, sockets take ::1 for their source and replies are lost.
    """
    add = f"address add {address} dev {device}"
    return [f"{add} nodad", f"route add local {address} dev {device}"] if ":" in address else [add]


def configure(side, *first):
    """With one MAC and no ARP, the link carries only what a program sends."""
    lines = [
        *first,
        "link set lo up",
        f"link set {side} address 02:00:00:00:00:01 arp off addrgenmode none",
        f"link set {side} up",
        *(line for own in ADDRESSES[side] for line in add_address(own, side)),
        *(f"route add {route} dev {side}" for route in ROUTES[side]),
    ]
    run_ip(lines)


def make_socket(family, kind, bind):
    made = socket.socket(family, kind)
    if kind == socket.SOCK_STREAM:
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if bind:
        made.bind(tuple(bind))
    return made


def make_tap(name):
    tap = os.fdopen(os.open("/dev/net/tun", os.O_RDWR), "rb", 0)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITH_HEADER))
    fcntl.ioctl(tap, TUNSETVNETHDRSZ, struct.pack("i", 12))
    fcntl.ioctl(tap, TUNSETOFFLOAD, CHECKSUM_AND_TSO)
    return tap


def hold():
    sides = {FAR: os.open("/proc/self/ns/net", os.O_RDONLY)}
    call_libc("unshare", CLONE_NEWNET)
    sides[APART] = os.open("/proc/self/ns/net", os.O_RDONLY)
    call_libc("unshare", CLONE_NEWNET)
    sides[NEAR] = os.open("/proc/self/ns/net", os.O_RDONLY)
    far = f"/proc/{os.getpid()}/fd/{sides[FAR]}"
    configure(NEAR, f"link add name {NEAR} type veth peer name {FAR} netns {far}")
    call_libc("setns", sides[FAR], CLONE_NEWNET)
    configure(FAR)

    channel = socket.socket(fileno=0)
    channel.send(b"%d" % sides[NEAR])
    while request := channel.recv(1000):
        side, verb, *arguments = json.loads(request)
        call_libc("setns", sides[side], CLONE_NEWNET)
        try:
            if verb == "ip":
                run_ip(arguments)
                channel.send(b"done")
            else:
                with (make_tap if verb == "tap" else make_socket)(*arguments) as made:
                    socket.send_fds(channel, [b"made"], [made.fileno()])
        except (OSError, subprocess.CalledProcessError) as error:
            channel.send(str(error).encode())


if __name__ == "__main__":
    hold()
