"""
The essentials on arm64, all from one boot of Debian's kernel with two vCPUs. With
test_architectures.py, it is the short part that tests/run always runs.
"""

import re
import struct
import subprocess
from pathlib import Path

import pytest
from harness import GUESTS, IN_LAB, SHORT_SHAPE, repeats
from jail_tools import Wrapped, assert_jailed
from manifests import ARM64_MODEL, Manifest
from mock_namespaces import DNS_V4
from network_tools import hello, hint
from processes import wait_until_all_end
from snapshot_tools import ROOT, read_state, write_state

pytestmark = pytest.mark.arm64

CPUS = (0, 1)
HIDDEN_FEATURES = {"sve", "paca", "pacg"}
ID_AA64ISAR0_EL1 = 0x603000000013C030


@pytest.fixture
def sandbox(vmm):
    return vmm.text("create", *SHORT_SHAPE)


def test_python_runs_jailed_from_a_snapshot_without_sve_or_pointer_authentication(vmm, sandbox):
    program = "import os; print(6*7, os.uname().machine, os.cpu_count())"
    assert vmm.text("run", *SHORT_SHAPE, "--", "python3", "-c", program) == "42 aarch64 2"
    assert_jailed(vmm.json("inspect", sandbox))
    features = set(vmm.sh(sandbox, "grep ^Features /proc/cpuinfo").split())
    assert "asimd" in features and not features & HIDDEN_FEATURES
    assert set(Path("/proc/cpuinfo").read_text().split()) >= HIDDEN_FEATURES or not IN_LAB


def test_the_device_tree_is_clean(vmm, sandbox):
    tree = vmm("exec", *ROOT, sandbox, "--", "cat", "/sys/firmware/fdt").stdout
    done = subprocess.run(["dtc", "-Idtb", "-Odts"], input=tree, capture_output=True, check=True)
    assert done.stderr == b""
    assert done.stdout.count(b'enable-method = "psci"') == len(CPUS)
    for name in "arm,gic-v3", "arm,armv8-timer", "ns16550a", "virtio,mmio":
        assert f'compatible = "{name}"'.encode() in done.stdout


def test_memory_and_disk_follow_a_checkpoint_rollback_fork_and_pause(vmm, sandbox):
    write_state(vmm, sandbox, "old")
    vmm("snapshot", sandbox, "point")
    write_state(vmm, sandbox, "new")
    child = vmm.text("fork", sandbox)
    vmm("rollback", sandbox, "point")
    vmm("pause", child)
    assert vmm.json("inspect", child)["state"] == "paused"
    vmm("resume", child)
    assert (read_state(vmm, sandbox), read_state(vmm, child)) == ("old", "new")
    assert_jailed(vmm.json("inspect", child))


def test_only_an_allowed_download_works(vmm, world):
    script = r"""for host in allowed.test other.test; do
        { printf 'GET / HTTP/1.0\r\nHost: %s\r\n\r\n' $host >&0; cat; } <>/dev/tcp/$host/80
    done"""
    near = Wrapped(vmm, *world.prefix)
    flags = ["--dns", DNS_V4, "--allow", "allowed.test"]
    done = near("run", *flags, *SHORT_SHAPE, "--", "bash", "-c", script, status=1)
    assert done.stdout.decode().endswith(hello("allowed.test") + "\n")
    assert hint("other.test") in done.stderr.decode()
    assert [request.headers["host"] for request in world.requests] == ["allowed.test"]


def test_each_vcpu_keeps_its_vector_registers(vmm, sandbox):
    vmm("cp", GUESTS / "vectors", f"{sandbox}:/bin/vectors")
    start = """for c in 0 1; do taskset -c $c vectors /tmp/ready$c /tmp/go >/tmp/result$c & done
        until [ -e /tmp/ready0 -a -e /tmp/ready1 ]; do :; done"""
    finish = """: >/tmp/go; until [ -s /tmp/result0 -a -s /tmp/result1 ]; do :; done
        cat /tmp/result?"""
    vmm.sh(sandbox, start)
    vmm("snapshot", sandbox, "holding")
    # Once they have ended, other programs use the registers.
    results = [vmm.sh(sandbox, finish)]
    for _ in range(repeats(1, 20)):
        vmm("rollback", sandbox, "holding")
        results.append(vmm.sh(sandbox, finish))
        results.append(vmm.text("run", "holding", "--", "sh", "-c", finish))
    assert set(results) == {"kept 128 bits\nkept 128 bits"}


def assert_both_sources_reached_each_vcpu(output, disk):
    for source in "arch_timer", disk:
        before, after = re.findall(rf"^ *\d+: +(\d+) +(\d+) .* {source}$", output, re.MULTILINE)
        assert all(int(after[cpu]) > int(before[cpu]) for cpu in CPUS), output


def test_timer_and_device_interrupts_reach_each_vcpu(vmm, sandbox):
    disk = Path(vmm.text("exec", sandbox, "--", "readlink", "/sys/block/vda/device")).name
    route = f"/proc/irq/*/{disk}/../smp_affinity_list"
    # The disk's interrupt first goes where it did before the snapshot, and then to the other vCPU.
    script = f"""set -e; cat /proc/interrupts
        for c in 1 0; do
            taskset -c $c sleep 0.05; dd if=/dev/vda of=/dev/null bs=4k count=2 iflag=direct
            echo 0 >$(echo {route})
        done; cat /proc/interrupts"""
    vmm.sh(sandbox, f"echo 1 >$(echo {route})", *ROOT)
    vmm("snapshot", sandbox, "routed")
    vmm.sh(sandbox, f"echo 0 >$(echo {route})", *ROOT)
    for _ in range(repeats(1, 20)):
        vmm("rollback", sandbox, "routed")
        for command, target in ("exec", sandbox), ("run", "routed"):
            output = vmm.text(command, *ROOT, target, "--", "sh", "-c", script)
            assert_both_sources_reached_each_vcpu(output, disk)


def test_rewritten_code_is_the_old_code_after_a_rollback(vmm, sandbox):
    def call(digit):
        return vmm.sh(sandbox, f"echo {digit} >/tmp/in; read result </tmp/out; echo $result")

    vmm("cp", GUESTS / "rewrite", f"{sandbox}:/bin/rewrite")
    vmm.sh(sandbox, "mkfifo /tmp/in /tmp/out; taskset -c 1 rewrite <>/tmp/in 1<>/tmp/out 2>&- &")
    assert call(1) == "1"
    vmm("snapshot", sandbox, "old")
    for _ in range(repeats(1, 50)):
        assert call(2) == "2"
        vmm("rollback", sandbox, "old")
        assert call(0) == "1"


@pytest.mark.parametrize(("key", "reason"), [("o", "power"), ("b", "reboot"), ("c", "panic")])
def test_the_ways_to_end_are_told_apart(vmm, sandbox, key, reason):
    script = f"echo {key} >/proc/sysrq-trigger; sleep 1000"
    vmm.fails("exec", *ROOT, sandbox, "--", "sh", "-c", script)
    wait_until_all_end(vmm)
    line = vmm.json("inspect", sandbox)["stop_reason"]
    assert [word for word in ("power", "reboot", "panic") if word in line] == [reason]


def test_a_snapshot_of_a_richer_cpu_is_refused_by_its_register(vmm, sandbox):
    vmm("snapshot", sandbox, "richer")
    manifest = Manifest(vmm, "richer")
    model = bytearray(manifest[ARM64_MODEL])
    value = model.index(struct.pack("<Q", ID_AA64ISAR0_EL1)) + 8
    model[value] |= 7 << 4  # a level of AES that no CPU has
    manifest[ARM64_MODEL] = bytes(model)
    assert "ID_AA64ISAR0_EL1" in vmm.fails("run", "richer", "--", "true")
