"""What the tests of snapshots share."""

import contextlib
import select
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

from harness import PATIENCE, Vmm

ROOT = ("--user", "root")
# For a script run as root, so that what it reads next comes from the disk.
DROP_CACHES = "sync; echo 3 > /proc/sys/vm/drop_caches"
TAG_LAYERS = 17


def write_state(vmm, sandbox, word):
    """Puts `word` in memory, on the disk, and in a file that is only in the guest's cache."""
    script = f"echo {word} > /dev/shm/state; echo {word} > /state; sync; echo {word} > /cached"
    vmm.sh(sandbox, script, *ROOT)


def read_state(vmm, target, command="exec"):
    """The word from write_state, in a sandbox or (with "run") in a snapshot."""
    script = f"{DROP_CACHES}; cat /dev/shm/state /state /cached"
    (word,) = set(vmm.text(command, *ROOT, target, "--", "sh", "-c", script).split())
    return word


def create_with_state(vmm, word, *flags):
    sandbox = vmm.text("create", *flags, "busybox")
    write_state(vmm, sandbox, word)
    return sandbox


def states(vmm):
    return {entry["id"]: entry["state"] for entry in vmm.json("ls", "--json")}


def snapshots(vmm):
    return {entry["name"]: entry for entry in vmm.json("snapshot", "ls", "--json")}


def field_of(manifest, wanted):
    at = 16
    while True:
        tag, length = struct.unpack_from("<HI", manifest, at)
        at += 6 + length
        if tag == wanted:
            return manifest[at - length : at]


def layers_of(manifest):
    """The names of the files in layers/ that the bytes of a manifest list."""
    return [
        f"{layer:016x}" for layer, _ in struct.iter_unpack("<QQ", field_of(manifest, TAG_LAYERS))
    ]


def read_line(stream):
    """One line of an unbuffered pipe."""
    assert select.select([stream], [], [], PATIENCE)[0], "no output came"
    return stream.readline().decode().strip()


@contextlib.contextmanager
def running(vmm, sandbox, script, *flags):
    """A client whose script has printed its first line."""
    with vmm.spawn("exec", "-i", *flags, sandbox, "--", "sh", "-c", script, bufsize=0) as client:
        try:
            assert read_line(client.stdout)
            yield client
        finally:
            client.kill()


def failure_of(client):
    """The message of a client that ends because vmm failed it."""
    assert client.wait(PATIENCE) == 125
    return client.stderr.read().decode()


@contextlib.contextmanager
def scratch_folder(vmm):
    """Beside the store, which is on a file system that suits one."""
    with tempfile.TemporaryDirectory(dir=vmm.home.parent) as folder:
        yield Path(folder)


@contextlib.contextmanager
def store_at(home):
    store = Vmm(home)
    try:
        yield store
    finally:
        store("rm", "--all")


@contextlib.contextmanager
def private_store(vmm):
    """A store that a test may damage, with only `busybox`. Hard links make it cheap."""
    vmm("rm", vmm.text("create", "busybox"))
    with scratch_folder(vmm) as folder, store_at(folder / "store") as store:
        subprocess.run(["cp", "-al", vmm.home, store.home], check=True)
        others = [path.name for path in (store.home / "images").iterdir() if path.name != "busybox"]
        store("image", "rm", *others)
        store("gc")
        yield store


@contextlib.contextmanager
def traced(pid, *options):
    """Attaches strace. The list that it yields holds the calls once the block has ended."""
    assert shutil.which("strace"), "these tests need strace"
    calls = []
    with tempfile.NamedTemporaryFile("r") as log:
        command = ["strace", "-y", "-o", log.name, "-p", str(pid), *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, bufsize=0) as strace:
            try:
                assert "attached" in read_line(strace.stderr)
                yield calls
            finally:
                strace.terminate()
                strace.communicate(timeout=PATIENCE)
        calls += log.read().splitlines()
