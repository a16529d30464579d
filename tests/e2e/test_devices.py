"""vsock, blk, rng and the serial console, under a real driver."""

import contextlib
import hashlib
import random
import socket
import time

import pytest
from agent_client import Agent, receive_exactly
from harness import repeats, wait_until
from processes import cpu_seconds

MIB = 1 << 20
LISTEN = """
import hashlib, socket, time
listener = socket.socket(socket.AF_VSOCK)
listener.bind((socket.VMADDR_CID_ANY, 5000))
listener.listen()
socket.socket(socket.AF_VSOCK).connect((socket.VMADDR_CID_HOST, 5001))
"""
ECHO = """
while True:
    peer, _ = listener.accept()
    try:
        while data := peer.recv(100):
            peer.sendall(data)
    except OSError:
        pass
"""


def serve(vmm, sandbox, program):
    """Runs a guest program that has `listener`, and returns once it listens."""
    agent = Agent(vmm, sandbox)
    with agent.listen(5001) as ready:
        vmm("exec", "--detach", sandbox, "--", "python3", "-c", LISTEN + program)
        ready.accept()[0].close()
    return agent


def test_vsock_carries_bulk_to_a_slow_guest_and_a_reply_after_half_close(vmm, sandbox):
    agent = serve(
        vmm,
        sandbox,
        """
peer, _ = listener.accept()
digest = hashlib.md5()
while data := peer.recv(30011):
    digest.update(data)
    time.sleep(0.001)
peer.sendall(digest.digest())
""",
    )
    digest, source = hashlib.md5(), random.Random(4)
    with agent.dial(5000) as stream:
        for _ in range(repeats(4, 4100)):
            digest.update(data := source.randbytes(MIB))
            stream.sendall(data)
        stream.shutdown(socket.SHUT_WR)
        assert receive_exactly(stream, 16) == digest.digest()
        assert stream.recv(1) == b""


def test_vsock_carries_bulk_to_a_slow_host_and_a_reply_after_half_close(vmm, sandbox):
    program = f"""
import hashlib, socket
peer = socket.socket(socket.AF_VSOCK)
peer.connect((socket.VMADDR_CID_HOST, 6000))
digest = hashlib.md5()
for block in range({repeats(4, 4100)}):
    digest.update(data := b"%7d " % block * {MIB // 8})
    peer.sendall(data)
peer.shutdown(socket.SHUT_WR)
assert peer.recv(16, socket.MSG_WAITALL) == digest.digest()
"""
    digest = hashlib.md5()
    with Agent(vmm, sandbox).listen(6000) as listener:
        number = vmm.text("exec", "--detach", sandbox, "--", "python3", "-c", program)
        with listener.accept()[0] as stream:
            while data := stream.recv(30011):
                digest.update(data)
                time.sleep(0.001)
            stream.sendall(digest.digest())
    vmm("attach", sandbox, number)


def test_vsock_ports_without_a_listener_refuse_both_ways(vmm, sandbox):
    with pytest.raises(ConnectionError):
        Agent(vmm, sandbox).dial(5000)
    program = "import socket; socket.socket(socket.AF_VSOCK).connect((2, 6000))"
    assert (
        b"ConnectionReset" in vmm("exec", sandbox, "--", "python3", "-c", program, status=1).stderr
    )


def test_vsock_streams_outlive_a_checkpoint_but_not_a_restore(vmm, sandbox):
    def echoes(stream):
        stream.sendall(b"ping")
        return receive_exactly(stream, 4) == b"ping"

    agent = serve(vmm, sandbox, ECHO)
    with agent.dial(5000) as old:
        assert echoes(old)
        vmm("snapshot", sandbox, "connected")
        assert echoes(old)
        # The server takes one peer at a time, so it answers only if its old stream has failed.
        with Agent(vmm, vmm.text("create", "connected")).dial(5000) as new:
            assert echoes(new)
        vmm("rollback", sandbox, "connected")
        with contextlib.suppress(ConnectionResetError):
            assert old.recv(1) == b""
    with agent.dial(5000) as new:
        assert echoes(new)


def test_a_guest_that_reads_nothing_costs_the_host_no_cpu(vmm, sandbox):
    agent = serve(vmm, sandbox, "peer = listener.accept(); time.sleep(7000)")
    about = vmm.json("inspect", sandbox)

    def is_idle():
        before = cpu_seconds(about["keeper_pid"]) + cpu_seconds(about["monitor_pid"])
        time.sleep(1)
        return cpu_seconds(about["keeper_pid"]) + cpu_seconds(about["monitor_pid"]) - before < 0.05

    with agent.dial(5000) as stream:
        stream.settimeout(0.5)
        with pytest.raises(TimeoutError):
            for _ in range(4096):
                stream.send(bytes(65536))
        wait_until(is_idle, "the sandbox's processes are idle")


def test_commands_answer_while_the_disk_is_saturated(vmm, small_sandbox):
    writer = "while :; do dd if=/dev/zero of=$i bs=1M count=8 oflag=direct conv=fsync; done"
    vmm.sh(small_sandbox, f"for i in 1 2 3; do {writer} & done; wait", "--detach")
    vmm.sh(small_sandbox, "until [ -s 3 ]; do sleep 0.1; done")
    for number in range(repeats(3, 100)):
        assert vmm.sh(small_sandbox, f"echo {number}") == str(number)


def test_the_disk_keeps_flushed_data_across_a_discard(vmm, small_sandbox):
    script = """set -e
        head -c 2000000 /dev/urandom | tee kept dropped | md5sum
        sync; rm dropped; sync; fstrim -l 256M /
        echo 3 >/proc/sys/vm/drop_caches; md5sum <kept"""
    written, read = vmm.sh(small_sandbox, script, "-u", "root").splitlines()
    assert written == read


def test_the_hardware_generator_gives_fresh_bytes(vmm, small_sandbox):
    script = "cat /sys/class/misc/hw_random/rng_current; head -c 4096 /dev/hwrng"
    name, data = vmm("exec", "-u", "root", small_sandbox, "--", "sh", "-c", script).stdout.split(
        b"\n", 1
    )
    assert name.startswith(b"virtio_rng")
    assert len(data) == 4096 and len(set(data)) > 200


def test_the_console_log_keeps_only_the_latest_output(vmm, small_sandbox):
    # A byte costs a port access, so the log starts nearly full, by way of a pause.
    folder = vmm.home / "sandboxes" / small_sandbox
    vmm("pause", small_sandbox)
    (folder / "console.log.1").write_bytes(b"oldest\n".ljust(MIB // 2))
    (folder / "console.log").write_bytes(b"older\n".ljust(MIB // 2 - 100))
    script = f"(seq {repeats(300, 300_000)}; echo latest) >/dev/console"
    vmm.sh(small_sandbox, script, "-u", "root", "--detach")
    wait_until(lambda: "latest" in vmm.text("logs", small_sandbox), "the output has arrived")
    log = vmm("logs", small_sandbox).stdout
    assert b"oldest" not in log and MIB // 2 - 100 <= len(log) <= MIB
    assert sum(path.stat().st_size for path in folder.glob("console.log*")) <= MIB
