"""
The store in $VMM_HOME starts with the images `python` (Debian), `devel` (that with curl, git and
pip), `interpreter` (that with a warm `py`), `busybox` and `static` (one program and nothing else).
Tests share it, so that each image boots only once.
"""

import os
import shutil
import tempfile
import threading
from pathlib import Path

import own_lab
import pytest
import sdk_rig
from fleet_records import BareFleet
from fleet_rig import two_hosts
from harness import ARCH, GUESTS, IN_LAB, KERNELS, PATIENCE, SOAK, Vmm
from jail_tools import ORDINARY_ID, Wrapped
from mock_network import World
from network_tools import make_probe_store
from processes import wait_until_all_end
from registry_tools import Server as Registry
from s3_rig import Bucket, s3_store
from serve_rig import Server
from snapshot_tools import scratch_folder, store_at

MARKS_OF_FIXTURES = {"lasting_fleet": "fleet_labs", "sdk_server": "sdk_lab", "in_lab": "own_lab"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in MARKS_OF_FIXTURES.keys() & item.fixturenames:
            item.add_marker(MARKS_OF_FIXTURES[fixture])
    unwanted = {"x86_64", "arm64", "soak"} - {ARCH, SOAK and "soak"}
    items[:] = [item for item in items if not any(map(item.get_closest_marker, unwanted))]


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
def warm_image():
    """Its boot is slow, so its tests all go to one worker."""
    return "interpreter"


@pytest.fixture
def own_store(tmp_path):
    """A store for one test to damage or inspect, with the image `static`."""
    own = Vmm(tmp_path / "store")
    (tmp_path / "root").mkdir()
    shutil.copy(GUESTS / "hello", tmp_path / "root")
    own("image", "import", tmp_path / "root", "static")
    yield own
    own("rm", "--all")


@pytest.fixture
def ordinary_user():
    """A user with an installation and a store, whose only privilege is to open /dev/kvm."""
    with tempfile.TemporaryDirectory(dir="/scratch" if IN_LAB else "/var/tmp") as name:
        folder = Path(name)
        for part in "bin", "lib/vmm", "root/bin":
            (folder / part).mkdir(parents=True)
        for program in Path(shutil.which("vmm")).parent.glob("vmm*"):
            shutil.copy(program, folder / "bin")
        for part in "kernel-lean", "agent.cpio":
            shutil.copy(KERNELS / part, folder / "lib/vmm")
        shutil.copy(shutil.which("busybox"), folder / "root/bin")
        for applet in "sh", "cat", "sync", "true":
            (folder / "root/bin" / applet).symlink_to("busybox")
        with store_at(folder / "store") as store:
            store("image", "import", folder / "root", "busybox")
            prefix = ["env", f"PATH={folder}/bin"]
            if os.geteuid() == 0:
                for path in [folder, *folder.rglob("*")]:
                    os.lchown(path, ORDINARY_ID, ORDINARY_ID)
                groups = f"--groups={os.stat('/dev/kvm').st_gid or ORDINARY_ID}"
                prefix[:0] = ["setpriv", f"--reuid={ORDINARY_ID}", f"--regid={ORDINARY_ID}", groups]
            yield Wrapped(store, *prefix)
        wait_until_all_end(store)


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


@pytest.fixture(scope="session")
def probe_store(lasting_world):
    shared = Vmm(os.environ["VMM_HOME"])
    with scratch_folder(shared) as folder:
        yield make_probe_store(shared, folder / "store", lasting_world)


@pytest.fixture
def near(probe_store, world):
    """`vmm` on a host whose only routes lead to the mocks, for starting network_tools.Guest."""
    yield probe_store
    probe_store("rm", "--all")
    if names := {path.name for path in (probe_store.home / "snapshots").iterdir()} - {"probe"}:
        probe_store("snapshot", "rm", *names)


@pytest.fixture
def server(vmm):
    """`vmm serve` on the shared store."""
    with Server(vmm) as started:
        yield started


@pytest.fixture
def stalled():
    """A registry that answers nothing, so that a build stays under way with no guest."""
    hung_up = threading.Semaphore(0)

    def rule(request):
        request.await_hang_up()
        hung_up.release()

    with Registry(rule) as registry:
        registry.await_hang_up = lambda: hung_up.acquire(timeout=PATIENCE)
        yield registry


@pytest.fixture
def in_lab():
    """For `native` tests: runs a script in a lab of its own."""
    return own_lab.in_lab


@pytest.fixture(scope="session")
def sdk_server():
    """For `native` tests: `vmm serve` with real guests, in a lab of its own if need be."""
    with sdk_rig.sdk_server() as started:
        yield started


@pytest.fixture(scope="session")
def starting_s3_server():
    with s3_store(waits=False) as started:
        yield started


@pytest.fixture(scope="session", autouse=True)
def start_s3_server_early(request):
    """It idles for 15 s before it takes writes, and other tests can run meanwhile."""
    if any("s3_server" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("starting_s3_server")


@pytest.fixture(scope="session")
def s3_server(starting_s3_server):
    starting_s3_server.wait_until_ready()
    return starting_s3_server


@pytest.fixture
def bucket(s3_server):
    """For `native` tests: an empty prefix in a real S3 server, behind a relay of its own."""
    with Bucket(s3_server) as made:
        yield made


@pytest.fixture(scope="session")
def lasting_fleet(s3_server):
    with two_hosts(s3_server) as started:
        yield started


@pytest.fixture
def fleet(lasting_fleet):
    """For `native` tests: two hosts that share a bucket, serve, and have no sandbox."""
    yield lasting_fleet
    lasting_fleet.reset()


@pytest.fixture
def bare(bucket, tmp_path):
    """For `native` tests: starts servers of a fleet that run no guest, and writes its records."""
    with BareFleet(bucket, tmp_path) as made:
        yield made
