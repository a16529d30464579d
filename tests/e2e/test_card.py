"""The guest's eth0 in a sandbox with no rules, where the card itself answers."""

import pytest
from harness import KERNELS, repeats

PROBE = """
import errno, socket
for host in "203.0.113.5", "2001:db8::5":
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
        peer = socket.socket(family, kind)
        try:
            peer.connect((host, 443))
            peer.send(b"hello")
            peer.recv(1)
        except OSError as error:
            print(errno.errorcode[error.errno])
try:
    socket.getaddrinfo("example.com", 443)
except socket.gaierror as error:
    print(error.errno == socket.EAI_NONAME)
"""


@pytest.mark.parametrize("kernel", repeats(["kernel-lean"], ["kernel-lean", "kernel-stock"]))
def test_the_card_is_up_and_silent_and_refuses_everything(vmm, kernel):
    sandbox = vmm.text("create", "--kernel", KERNELS / kernel, "python")
    script = "cd /sys/class/net/eth0; cat carrier statistics/tx_packets /etc/resolv.conf"
    assert vmm.sh(sandbox, script).splitlines() == ["1", "0", "nameserver 192.0.0.1"]
    answers = vmm.text("exec", sandbox, "--", "python3", "-c", PROBE).split()
    assert answers == ["ECONNREFUSED"] * 4 + ["True"]
