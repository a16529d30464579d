"""What a guest must find unchanged, or renewed, after a restore."""

import re
import struct
import time
from datetime import datetime

import pytest
from agent_client import Agent
from harness import IN_LAB, repeats, wait_until
from manifests import CPUID, IMPORTED, Manifest

MSR_TSC_DEADLINE = 0x6E0
MSR_MTRR_DEFAULT_TYPE = 0x2FF
MSR_FIRST_MTRR_BASE = 0x200
# Clocks, and what follows the running task.
VOLATILE_MSRS = {MSR_TSC_DEADLINE, 0x3B, 0x48, 0xC0000102}


def wait_for_file(vmm, sandbox, path):
    vmm.sh(sandbox, f"until [ -e {path} ]; do sleep 0.05; done")


def test_a_pending_sleep_ends_after_every_restore(vmm, sandbox):
    # The guest dials out, because a request to it would bring an interrupt that hides a lost timer.
    program = """
import socket, time
open("/tmp/ready", "w")
while True:
    time.sleep(0.3)
    with socket.socket(socket.AF_VSOCK) as peer:
        peer.connect_ex((socket.VMADDR_CID_HOST, 6000))
"""
    vmm("exec", "--detach", sandbox, "--", "python3", "-c", program)
    wait_for_file(vmm, sandbox, "/tmp/ready")
    for _ in range(repeats(6, 1000)):
        clone = vmm.text("fork", sandbox)
        with Agent(vmm, clone).listen(6000) as listener:
            listener.accept()[0].close()
        vmm("rm", clone)


@pytest.mark.x86_64
def test_msrs_are_the_same_when_saved_again(vmm, small_sandbox):
    vmm("snapshot", small_sandbox, "first")
    first = Manifest(vmm, "first")
    # One that KVM does not list and Linux leaves alone, with a value that no reset gives.
    saved = first.msrs() | {MSR_FIRST_MTRR_BASE + 14: 0x12345006}
    first.set_msrs(saved)
    vmm("snapshot", vmm.text("create", "first"), "second")
    again = Manifest(vmm, "second").msrs()
    assert again.keys() == saved.keys() >= {MSR_MTRR_DEFAULT_TYPE, MSR_TSC_DEADLINE}
    assert {hex(msr) for msr in saved.keys() - VOLATILE_MSRS if again[msr] != saved[msr]} == set()


@pytest.mark.x86_64
def test_a_refused_msr_is_named(vmm, small_sandbox):
    vmm("snapshot", small_sandbox, "edited")
    manifest = Manifest(vmm, "edited")
    manifest.set_msrs(manifest.msrs() | {MSR_MTRR_DEFAULT_TYPE: 0xFFFF})
    assert "MSR 0x2ff" in vmm.fails("create", "edited")
    assert len(vmm.json("ls", "--json")) == 1


@pytest.mark.x86_64
def test_missing_cpu_features_are_named(vmm, small_sandbox):
    vmm("snapshot", small_sandbox, "foreign")
    manifest = Manifest(vmm, "foreign")
    manifest[IMPORTED] = struct.pack("<Q", 1)
    vmm("run", "foreign", "--", "true")
    leaves = [list(leaf) for leaf in struct.iter_unpack("<7I", manifest[CPUID])]
    (features,) = [leaf for leaf in leaves if leaf[0] == 1]
    features[5] |= 1 << 6
    features[6] |= 1 << 30
    manifest[CPUID] = b"".join(struct.pack("<7I", *leaf) for leaf in leaves)
    assert "lacks: smx, ia64" in vmm.fails("run", "foreign", "--", "true")


def interrupt_repeatedly(vmm, sandbox):
    """The guest does not run between a pause and its resume, so its history stays one line."""
    for _ in range(repeats(5, 500)):
        vmm("snapshot", sandbox)
        vmm("pause", sandbox)
        vmm("resume", sandbox)


def test_no_port_access_is_lost_or_repeated_across_snapshots(vmm, small_sandbox):
    counter = "i=0; until [ -e /tmp/stop ]; do echo n$((i += 1)); done; echo end"
    number = vmm.sh(small_sandbox, f"({counter}) >/dev/console", "-u", "root", "--detach")
    wait_until(lambda: "n1" in vmm.text("logs", small_sandbox), "the guest counts")
    interrupt_repeatedly(vmm, small_sandbox)
    vmm.sh(small_sandbox, "touch /tmp/stop")
    vmm("attach", small_sandbox, number)
    wait_until(lambda: vmm.text("logs", small_sandbox).endswith("end"), "the console has drained")
    log = vmm.text("logs", small_sandbox)
    lines = log[re.search(r"^n\d", log, re.MULTILINE).start() :].split()[:-1]
    first = int(lines[0][1:])
    assert lines == [f"n{first + i}" for i in range(len(lines))]


def test_no_disk_request_is_lost_across_snapshots(vmm, sandbox):
    # Each request is an MMIO kick, and an MMIO read and write for its interrupt.
    program = """
import mmap, os
disk = os.open("blocks", os.O_CREAT | os.O_RDWR | os.O_DIRECT)
written, read = mmap.mmap(-1, 4096), mmap.mmap(-1, 4096)
number = 0
while not os.path.exists("/tmp/stop"):
    number += 1
    written[:] = b"%16d" % number * 256
    os.pwrite(disk, written, number % 64 * 4096)
    os.preadv(disk, [read], number % 64 * 4096)
    assert read[:] == written[:], number
"""
    number = vmm.text("exec", "--detach", sandbox, "--", "python3", "-c", program)
    wait_for_file(vmm, sandbox, "blocks")
    interrupt_repeatedly(vmm, sandbox)
    vmm.sh(sandbox, "touch /tmp/stop")
    vmm("attach", sandbox, number)


@pytest.mark.x86_64
def test_the_widest_vector_registers_survive(vmm, small_sandbox):
    number = vmm.text("exec", "--detach", small_sandbox, "--", "vectors", "/tmp/ready", "/tmp/go")
    wait_for_file(vmm, small_sandbox, "/tmp/ready")
    clone = vmm.text("fork", small_sandbox)
    vmm("rm", small_sandbox)
    flags = vmm.sh(clone, "touch /tmp/go; grep -m1 ^flags /proc/cpuinfo").split()
    bits = 512 if "avx512f" in flags else 256 if "avx" in flags else 128
    assert vmm.text("attach", clone, number) == f"kept {bits} bits"
    assert bits > 128 or not IN_LAB
    assert "amx_tile" not in flags


def uptime(vmm, sandbox):
    return float(vmm.text("exec", sandbox, "--", "cat", "/proc/uptime").split()[0])


def assert_has_the_hosts_time(vmm, sandbox):
    earliest = time.time()
    stamp = vmm.sh(sandbox, "touch /tmp/now; stat -c %y /tmp/now")
    guest = datetime.strptime(re.sub(r"(\.\d{6})\d+", r"\1", stamp), "%Y-%m-%d %H:%M:%S.%f %z")
    assert earliest - 0.5 <= guest.timestamp() <= time.time() + 0.5


def test_time_on_disk_moves_the_wall_clock_but_not_the_monotonic_one(vmm, small_sandbox):
    assert_has_the_hosts_time(vmm, small_sandbox)
    began = time.monotonic()
    before = uptime(vmm, small_sandbox)
    vmm("pause", small_sandbox)
    time.sleep(on_disk := repeats(3, 60))
    after = uptime(vmm, small_sandbox)
    assert 0 <= after - before <= time.monotonic() - began - on_disk + 0.5
    assert_has_the_hosts_time(vmm, small_sandbox)
    assert_has_the_hosts_time(vmm, vmm.text("fork", small_sandbox))
    assert not re.search("lockup|stall|unstable", vmm.sh(small_sandbox, "dmesg", "-u", "root"))
