"""`make ARCH=...`, for the architecture that this machine is not."""

import os
import platform
import re

import pytest
from test_package import BUILD, SOURCE, call, check_notices, files_in

pytestmark = pytest.mark.native

X86_64 = {"arch": "x86_64", "gnu": "x86_64", "debian": "amd64", "qemu": "x86", "elf": "X86-64"}
ARM64 = {"arch": "arm64", "gnu": "aarch64", "debian": "arm64", "qemu": "arm", "elf": "AArch64"}
OWN, OTHER = (ARM64, X86_64) if platform.machine() == "aarch64" else (X86_64, ARM64)


def make(*arguments, **options):
    return call("make", "-s", "-C", SOURCE, *arguments, **options)


def test_the_compiler_follows_the_architecture(tmp_path):
    def plan(*variables, **options):
        return make(
            "-n", f"BUILD={tmp_path}", f"{tmp_path}/obj/guest/main.o", *variables, **options
        )

    cross = f"{OTHER['gnu']}-linux-gnu-gcc"
    assert f"ccache {cross} " in plan(f"ARCH={OTHER['gnu']}", env={"CC": "ccache cc"})
    assert cross in plan(env={"ARCH": OTHER["debian"], "CC": "cc"})
    assert cross not in plan(f"ARCH={OWN['debian']}")

    assert "use ARCH=x86_64 or ARCH=arm64" in plan(env={"ARCH": "riscv64"}, status=2)
    assert "CC does not compile for" in plan(f"ARCH={OTHER['arch']}", "CC=cc", status=2)
    make(f"ARCH={OWN['arch']}", f"BUILD={tmp_path}", tmp_path / "arch")
    assert f"holds a build for {OWN['arch']}" in plan(f"ARCH={OTHER['arch']}", status=2)


@pytest.mark.soak
def test_the_package_of_a_cross_build(tmp_path):
    made = make(
        f"ARCH={OTHER['arch']}", f"BUILD={os.path.relpath(BUILD, SOURCE)}/{OTHER['arch']}", "deb"
    )
    package = SOURCE / made.splitlines()[-1]
    fields = dict(re.findall(r"(?m)^([\w-]+): (.*)", call("dpkg-deb", "--field", package)))
    assert fields["Architecture"] == OTHER["debian"]
    assert f"qemu-system-{OTHER['qemu']}," in fields["Suggests"]
    assert re.search(r"libarchive\w+ \(>= .*libc6 \(>= ", fields["Depends"])
    assert ("device-tree-compiler (= " in fields["Built-Using"]) == (OTHER is ARM64)
    call("lintian", "--fail-on=error,warning", package)

    call("dpkg-deb", "--extract", package, tmp_path)
    prefix = tmp_path / "usr"
    check_notices(prefix)
    assert {"vmm.1.gz", "vmm-image-import.1.gz"} <= files_in(prefix / "share/man/man1")
    programs = [prefix / name for name in files_in(prefix)]
    programs = [path for path in programs if path.read_bytes().startswith(b"\x7fELF")]
    assert prefix / "bin/vmm" in programs
    for program in programs:
        assert OTHER["elf"] in call("readelf", "--file-header", program), program
