"""
The store in $VMM_HOME starts with the images `python` (Debian), `busybox` and `static` (one
program and nothing else). Tests share it, so that each image boots only once.
"""

import os

import pytest
from harness import Vmm


@pytest.fixture
def vmm():
    shared = Vmm(os.environ["VMM_HOME"])
    yield shared
    shared("rm", "--all")
    if names := [path.name for path in (shared.home / "snapshots").iterdir()]:
        shared("snapshot", "rm", *names)


@pytest.fixture
def sandbox(vmm):
    return vmm.text("create", "python")
