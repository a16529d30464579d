"""What `vmm lab` refuses before it starts QEMU."""

import shutil
import subprocess

import pytest
from harness import ARCH, KERNELS

pytestmark = pytest.mark.native

OTHER = "x86_64" if ARCH == "arm64" else "arm64"


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--arch", "riscv64"], "x86_64 or arm64"),
        (["--page-size", "8K"], "4K or 16K"),
        (["--arch", "amd64", "--page-size", "16k"], "--arch arm64"),
        (["--arch", OTHER], f"run make ARCH={OTHER}"),
    ],
    ids=["architecture", "page size", "large pages on x86-64", "no cross build"],
)
def test_an_impossible_lab_names_the_remedy(tmp_path, options, remedy):
    shutil.copytree(KERNELS / "lab", tmp_path / "lib/vmm/lab")
    (tmp_path / "bin").mkdir()
    lab = shutil.copy(shutil.which("vmm-lab"), tmp_path / "bin")
    done = subprocess.run(
        [lab, *options, "--", "true"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 125 and remedy in line
