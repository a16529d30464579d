"""Kernels that cannot boot, and what was made for the other architecture."""

import gzip
import struct
import zlib

import pytest
from harness import ARCH, KERNELS, SHORT_SHAPE
from manifests import ARCHITECTURE, Manifest
from processes import fails_cleanly

EM_X86_64, EM_AARCH64 = 62, 183
ARM64_HEADER = bytes(56) + b"ARM\x64"
BZIMAGE_HEADER = bytes(0x202) + b"HdrS"
# As `uname -m` has them.
OWN, OTHER = ("aarch64", "x86_64") if ARCH == "arm64" else ("x86_64", "aarch64")


def start_of(kernel, size):
    with (KERNELS / kernel).open("rb") as file:
        return file.read(size)


def elf_for(machine):
    return (b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack("<HH", 2, machine)).ljust(8192, b"\0")


def image_start(size=100_000):
    return start_of("kernel-stock", size)


def image_that_needs(memory_bytes):
    return image_start(16) + struct.pack("<Q", memory_bytes) + image_start()[24:]


def gzip_bomb():
    """Its header asks for little, but 64 MiB follow."""
    packer = zlib.compressobj(wbits=31)
    start, zeros = (
        packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH)
        for part in (image_start(), bytes(1 << 20))
    )
    return start + zeros * 64


BAD_KERNELS = {
    "empty": (lambda: b"", "truncated"),
    "text": (lambda: b"no kernel\n" * 1000, "neither"),
} | {
    "x86_64": {
        "truncated-elf": (lambda: start_of("kernel-lean", 3_000_000), "truncated"),
        "truncated-bzimage": (lambda: start_of("kernel-lean.bzImage", 100_000), "truncated"),
        "arm64-elf": (lambda: elf_for(EM_AARCH64), "for arm64"),
        "arm64-image": (lambda: ARM64_HEADER.ljust(8192), "for arm64"),
        "arm64-gzip": (lambda: gzip.compress(ARM64_HEADER.ljust(8192)), "for arm64"),
    },
    "arm64": {
        "truncated-image": (image_start, "truncated"),
        "truncated-gzip": (lambda: gzip.compress(image_start())[:-100], "truncated"),
        "oversized-image": (lambda: image_that_needs(1 << 40), "does not fit"),
        "oversized-gzip": (gzip_bomb, "does not fit"),
        "x86-64-elf": (lambda: elf_for(EM_X86_64), "for x86-64"),
        "x86-64-bzimage": (lambda: BZIMAGE_HEADER.ljust(8192), "for x86-64"),
    },
}[ARCH]


@pytest.mark.parametrize("kind", BAD_KERNELS)
def test_a_bad_kernel_is_explained(vmm, tmp_path, kind):
    content, cause = BAD_KERNELS[kind]
    kernel = tmp_path / "image"
    kernel.write_bytes(content())
    machine = ("--kernel", kernel, "--mem", "64M")
    line = fails_cleanly(vmm, "run", *machine, "static", "--", "/hello")
    assert cause in line.replace(str(kernel), "") and str(kernel) in line
    assert cause in vmm.fails("boot", *machine).replace(str(kernel), "")


def assert_names_both(line):
    assert f"for {OTHER}" in line and f"host is {OWN}" in line


def test_an_image_of_the_other_architecture_is_refused_by_name(own_store, tmp_path):
    (tmp_path / "root/hello").write_bytes(elf_for(EM_X86_64 if ARCH == "arm64" else EM_AARCH64))
    own_store("image", "import", tmp_path / "root", "foreign")
    assert_names_both(own_store.fails("run", "foreign", "--", "/hello"))
    assert own_store.json("ls", "--json") == []


def test_a_snapshot_of_the_other_architecture_is_refused_by_name(vmm):
    sandbox = vmm.text("create", *(SHORT_SHAPE if ARCH == "arm64" else ["static"]))
    vmm("snapshot", sandbox, "foreign")
    vmm("rm", sandbox)
    manifest = Manifest(vmm, "foreign")
    assert manifest[ARCHITECTURE] == OWN.encode() + b"\0"
    manifest[ARCHITECTURE] = OTHER.encode() + b"\0"
    assert_names_both(fails_cleanly(vmm, "run", "foreign", "--", "true"))
