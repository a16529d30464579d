"""`vmm boot`: a plain VM on its console."""

import base64
import re
import shutil
import subprocess

import pytest
from harness import ARCH, GUESTS, KERNELS, PATIENCE, repeats
from processes import read_until

INITRD = ("--initrd", GUESTS / "busybox.cpio")
MOUNTS = "mount -t proc p /proc; mount -t sysfs s /sys; mount -t devtmpfs d /dev"


def boot(vmm, script, *flags, status=0):
    cmdline = f'quiet rdinit=/bin/sh -- -c "{MOUNTS}; {script}"'
    done = vmm("boot", *INITRD, "--cmdline", cmdline, *flags, status=status)
    return done.stdout.decode(errors="replace").replace("\r", ""), done.stderr.decode()


def test_a_compressed_kernel_boots_in_64_mib_and_reboot_is_reported(vmm):
    kernel = KERNELS / {"x86_64": "kernel-lean.bzImage", "arm64": "kernel-lean.gz"}[ARCH]
    console, report = boot(vmm, "echo $((6*7)); reboot -f", "--kernel", kernel, "--mem", "64M")
    assert "42" in console.splitlines()
    assert "reboot" in report


def test_a_panic_is_reported_and_fails(vmm):
    console, report = boot(vmm, "exit 3", "--mem", "64M", status=1)
    assert "Attempted to kill init" in console
    assert "panic" in report


def test_the_console_takes_input_and_power_off_ends_the_vm(vmm):
    with vmm.spawn("boot", "--mem", "64M", *INITRD, "--cmdline", "quiet rdinit=/bin/sh") as vm:
        try:
            read_until(vm.stdout.fileno(), b"# ")
            console, report = vm.communicate(b"echo $((6*7))!; poweroff -f\n", PATIENCE)
        finally:
            vm.kill()
    assert b"42!" in console
    assert vm.returncode == 0
    assert b"reboot" not in report and b"panic" not in report


def test_disks_are_written_in_place_unless_read_only(vmm, tmp_path):
    root, data, fixed = (tmp_path / name for name in ("root", "data", "fixed"))
    shutil.copy(GUESTS / "busybox.ext4", root)
    data.write_bytes(bytes(1 << 20))
    fixed.write_bytes(b"original".ljust(4096))
    fixed.chmod(0o444)
    script = (
        "mount -t devtmpfs d /dev; dd if=/dev/vdc of=/dev/vdb conv=fsync; "
        "echo changed >/dev/vdc || echo refused; poweroff -f"
    )
    cmdline = f'quiet root=/dev/vda rw init=/bin/sh -- -c "{script}"'
    disks = [word for disk in (root, data, fixed) for word in ("--disk", disk)]
    assert "refused" in vmm.text("boot", "--mem", "64M", *disks, "--cmdline", cmdline)
    assert data.read_bytes().startswith(b"original")
    assert fixed.read_bytes().startswith(b"original")


@pytest.mark.x86_64
def test_acpi_tables_are_clean(vmm, tmp_path):
    script = (
        "cd /sys/firmware/acpi/tables; for t in [A-Z]*; do echo table $t $(base64 -w0 $t); done; "
        "dmesg | grep -i acpi; poweroff -f"
    )
    console, _ = boot(vmm, script, "--mem", "64M", "--cpus", 2)
    assert not re.search(r"ACPI.*(Error|Warning|Exception)|Firmware Bug", console)
    tables = dict(re.findall(r"^table (\w+) (\S+)$", console, re.MULTILINE))
    assert set(tables) >= {"APIC", "DSDT", "FACP"}
    for name, text in tables.items():
        table = base64.b64decode(text)
        assert sum(table) % 256 == 0
        (tmp_path / f"{name}.dat").write_bytes(table)
        for arguments in (["-d", f"{name}.dat"], ["-we", f"{name}.dsl"]):
            done = subprocess.run(
                ["iasl", *arguments], cwd=tmp_path, capture_output=True, text=True, check=True
            )
            said = done.stdout + done.stderr + (tmp_path / f"{name}.dsl").read_text()
            assert not re.search(r"^(Firmware |ACPI )?(Error|Warning)|\*\*\*\*", said, re.MULTILINE)


def test_many_vcpus_all_run(vmm):
    cpus = repeats(8, 32)
    script = f"for c in $(seq 0 {cpus - 1}); do taskset -c $c echo ran on $c; done; poweroff -f"
    console, _ = boot(vmm, script, "--cpus", cpus, "--mem", "128M")
    assert re.findall(r"ran on (\d+)", console) == [str(cpu) for cpu in range(cpus)]
