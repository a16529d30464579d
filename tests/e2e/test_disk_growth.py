"""`vmm update --disk`, and `--disk` on a snapshot."""

import pytest

MIB = 1 << 20


def free_mib(vmm, sandbox):
    blocks, size = vmm.text("exec", sandbox, "--", "stat", "-f", "-c", "%a %S", "/").split()
    return int(blocks) * int(size) // MIB


def test_a_disk_grows_live_and_stays_grown(vmm):
    sandbox = vmm.text("create", "--disk", "1G", "busybox")
    vmm.sh(sandbox, "echo before >kept")
    vmm("snapshot", sandbox, "small")
    assert free_mib(vmm, sandbox) < 1024

    vmm("update", sandbox, "--disk", "3G")
    assert free_mib(vmm, sandbox) > 2800
    far = "dd of=/dev/vda bs=4096 seek=786000 conv=sync,fsync,notrunc"
    read_far = "dd if=/dev/vda bs=4096 skip=786000 count=1 iflag=direct | tr -d '\\0'"
    vmm.sh(sandbox, f"printf far | {far}", "--user", "root")
    vmm("snapshot", sandbox, "large")

    vmm("rollback", sandbox, "small")
    assert free_mib(vmm, sandbox) > 2800
    assert vmm.sh(sandbox, read_far, "--user", "root") == ""
    vmm("rollback", sandbox, "large")
    vmm("pause", sandbox)
    assert vmm.sh(sandbox, f"cat /home/user/kept; {read_far}", "--user", "root") == "before\nfar"
    assert vmm.json("inspect", sandbox)["disk_bytes"] == 3072 * MIB
    assert "only grow" in vmm.fails("update", sandbox, "--disk", "2G")

    small = vmm.text("create", "small")
    assert "vmm update --disk" in vmm.fails("rollback", small, "large")
    assert free_mib(vmm, small) < 1024
    assert free_mib(vmm, vmm.text("create", "--disk", "2G", "small")) > 1800


@pytest.mark.soak
def test_a_growth_that_the_guest_refuses_is_asked_for_again(vmm):
    sandbox = vmm.text("create", "--disk", "1G", "busybox")
    vmm.sh(sandbox, "mv /dev/vda /dev/away", "--user", "root")
    assert "not yet in force" in vmm.fails("update", sandbox, "--disk", "2G")
    vmm("pause", sandbox)
    assert free_mib(vmm, sandbox) < 1024, "a second refusal must not stop the sandbox"
    vmm.sh(sandbox, "mv /dev/away /dev/vda", "--user", "root")
    vmm("pause", sandbox)
    assert free_mib(vmm, sandbox) > 1800
