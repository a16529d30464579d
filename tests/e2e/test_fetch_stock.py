"""`make kernel-stock KERNEL=...`, with files that have only a kernel's header and banner."""

import gzip
import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.native

FETCH_STOCK = Path(__file__).resolve().parents[2] / "kernel-config/fetch-stock"
BANNER = b"Linux version 6.12.0-made-up (vmm@vmm)\n"
IMAGE = bytes(0x38) + b"ARMd" + BANNER
ELF = b"\x7fELF".ljust(18, b"\0") + b"\x3e\0\1\0" + BANNER


def fetch(folder, arch, kernel, modules=""):
    (folder / "kernel").write_bytes(kernel)
    env = os.environ | {
        "ARCH": arch,
        "KERNEL": "kernel",
        "KERNEL_MODULES": modules,
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
    command = [FETCH_STOCK, "out"]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)


def test_each_format_is_taken_and_names_its_modules(tmp_path):
    (tmp_path / "empty").mkdir()
    for arch, kernel in ("arm64", IMAGE), ("arm64", gzip.compress(IMAGE)), ("x86_64", ELF):
        assert "modules/6.12.0-made-up (set KERNEL_MODULES" in fetch(tmp_path, arch, kernel).stderr
        done = fetch(tmp_path, arch, kernel, "empty")
        assert done.returncode == 0, done.stderr
        assert (tmp_path / "out/kernel-stock").read_bytes() == kernel


def test_a_kernel_that_cannot_boot_is_refused(tmp_path):
    for arch, kernel, message in (
        ("arm64", ELF, "a kernel for x86_64, not arm64"),
        ("x86_64", gzip.compress(IMAGE), "a kernel for arm64, not x86_64"),
        ("x86_64", gzip.compress(ELF), "gzipped"),
        ("arm64", gzip.compress(IMAGE)[:-9], "cannot decompress"),
        ("arm64", b"", "not an arm64 Linux Image"),
    ):
        done = fetch(tmp_path, arch, kernel)
        assert done.returncode == 1
        assert message in done.stderr
        assert not (tmp_path / "out").exists()
