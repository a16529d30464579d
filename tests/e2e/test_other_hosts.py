"""Hosts unlike this one. Each test starts a lab of its own, where it may change anything."""

import pytest
from harness import ARCH, repeats

pytestmark = pytest.mark.native

# QEMU's CPU, and the line and words by which /proc/cpuinfo would show a random-number generator.
WITHOUT_RANDOM = {
    "x86_64": ("max,la57=off,rdrand=off,rdseed=off", "flags", {"rdrand", "rdseed"}),
    "arm64": ("neoverse-n1", "Features", {"rng"}),
}


@pytest.mark.soak
def test_a_host_without_rdrand_root_or_io_uring(in_lab, tmp_path):
    """One test, because starting the lab and booting are most of its cost."""
    cpu, label, generators = WITHOUT_RANDOM[ARCH]
    script = f"""
        vmm run busybox -- grep -m1 ^{label} /proc/cpuinfo >flags
        for i in $(seq {repeats(8, 100)}); do
            vmm run busybox -- sh -c 'head -c 16 /dev/random | md5sum' >>random
            vmm run busybox -- cat /proc/sys/kernel/random/boot_id >>ids
        done
        chown -R 1234:1234 "$VMM_HOME"
        as_user='setpriv --reuid 1234 --regid 1234 --clear-groups'
        $as_user vmm run busybox -- echo works >user 2>&1 || true
        chmod 600 /dev/kvm
        $as_user vmm run busybox -- true 2>no-access || echo $? >>no-access
        chmod 666 /dev/kvm
        echo 2 >/proc/sys/kernel/io_uring_disabled
        $as_user vmm run busybox -- echo works >no-io-uring 2>&1 || true
        $as_user vmm doctor >doctor || true
        ls "$VMM_HOME/sandboxes" >left"""
    lines_of = in_lab(tmp_path, script, "--cpu", cpu)
    assert not generators & set(lines_of("flags")[0].split())
    assert len(set(lines_of("random"))) == len(set(lines_of("ids"))) == repeats(8, 100)
    assert lines_of("user") == lines_of("no-io-uring") == ["works"]
    assert any("kernel.io_uring_disabled" in line for line in lines_of("doctor"))
    line, status = lines_of("no-access")
    assert "kvm group" in line and status == "125"
    assert lines_of("left") == []


@pytest.mark.x86_64
def test_a_host_without_virtualization_points_to_the_lab(in_lab, tmp_path):
    script = """
        vmm run python -- true 2>run || echo $? >>run
        vmm doctor >doctor || echo $? >>doctor"""
    lines_of = in_lab(tmp_path, script, "--cpu", "max,la57=off,svm=off")
    line, status = lines_of("run")
    assert "cannot run Linux guests" in line and "vmm lab" in line and status == "125"
    assert lines_of("doctor")[-1] == "1"
