"""
The store in $VMM_HOME starts with the images `python` (Debian), `devel` (that with curl, git and
pip), `busybox` and `static` (one program and nothing else). Tests share it, so that each image
boots only once.
"""

import os
import shutil

import pytest
from harness import GUESTS, Vmm
from mock_network import World


@pytest.fixture
def vmm():
    shared = Vmm(os.environ["VMM_HOME"])
    shared("ls")  # a store that has only images gets its other folders from the first command
    yield shared
    shared("rm", "--all")
    if names := [path.name for path in (shared.home / "snapshots").iterdir()]:
        shared("snapshot", "rm", *names)


@pytest.fixture
def sandbox(vmm):
    return vmm.text("create", "python")


@pytest.fixture
def small_sandbox(vmm):
    """Busybox, whose programs start faster than Debian's."""
    return vmm.text("create", "busybox")


@pytest.fixture
def own_store(tmp_path):
    """A store for one test to damage or inspect, with the image `static`."""
    own = Vmm(tmp_path / "store")
    (tmp_path / "root").mkdir()
    shutil.copy(GUESTS / "hello", tmp_path / "root")
    own("image", "import", tmp_path / "root", "static")
    yield own
    own("rm", "--all")


@pytest.fixture(scope="session")
def lasting_world(tmp_path_factory):
    made = World(tmp_path_factory.mktemp("world"))
    yield made
    made.close()


@pytest.fixture
def world(lasting_world):
    """The mock hosts, which have received nothing yet."""
    lasting_world.reset()
    return lasting_world
