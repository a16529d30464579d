"""A smoke test on Debian's kernel, whose drivers are modules. The rest use the lean one."""

from harness import KERNELS


def test_python_runs_on_the_stock_kernel_after_a_restore(vmm):
    sandbox = vmm.text("create", "--kernel", KERNELS / "kernel-stock", "python")
    assert vmm.text("exec", sandbox, "--", "python3", "-c", "print(6*7)") == "42"
    assert vmm.sh(sandbox, "echo kept >file && sync && cat file") == "kept"
    assert "virtio_blk" in vmm.sh(sandbox, "cat /proc/modules")
