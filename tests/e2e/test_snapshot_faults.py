"""
SIGKILL or a full disk at each step of snapshot and pause. strace lists the steps and injects the
faults. tests/unit/test_store_faults.c does the same to flushing, compaction, import and gc.
"""

import collections
import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import PRIVATE_MOUNTS, repeats
from snapshot_tools import (
    create_with_state,
    private_store,
    read_line,
    read_state,
    snapshots,
    states,
    store_at,
    traced,
    write_state,
)

CALLS = "openat,write,pwrite64,pwritev,linkat,symlinkat,renameat,unlinkat,fsync"
# strace puts another call in place of the one that it fails, and the jail must allow that one.
KILL, FULL_DISK = "signal=KILL", "error=ENOSPC:syscall=getpid"


def changed_copy(store):
    sandbox = store.text("create", "base")
    write_state(store, sandbox, "new")
    return store.json("inspect", sandbox)


def request(store, command, sandbox, **options):
    return store(command, sandbox, *(["new"] if command == "snapshot" else []), **options)


def clear_up(store):
    store("rm", "--all")
    if (store.home / "snapshots/new").is_symlink():
        store("snapshot", "rm", "new")
    store("gc")


def steps_in(store, process, calls, fault):
    seen = collections.Counter()
    for line in calls:
        call = line.partition("(")[0]
        seen[call] += 1
        only_reads = call == "openat" and "O_CREAT" not in line
        needs_no_space = call == "unlinkat" and fault == FULL_DISK
        if str(store.home) in line and not only_reads and not needs_no_space:
            yield process, call, seen[call]


def list_steps(store, command, fault):
    info = changed_copy(store)
    with (
        traced(info["keeper_pid"], "-e", CALLS) as keeper,
        traced(info["monitor_pid"], "-e", CALLS) as monitor,
    ):
        request(store, command, info["id"])
    clear_up(store)
    # From the pause's last flush on, the keeper only tidies up, in ways that vary from run to run.
    if command == "pause":
        keeper = keeper[: 2 + max(i for i, line in enumerate(keeper) if "/names>" in line)]
    first_write = list(steps_in(store, "monitor_pid", monitor, fault))[:1]
    return first_write + list(steps_in(store, "keeper_pid", keeper, fault))


def check_outcome(store, command, fault, sandbox, done):
    state = states(store).get(sandbox)
    taken = "new" in snapshots(store)
    succeeded = done.returncode == 0
    assert done.returncode in (0, 125)
    if fault == FULL_DISK:
        assert succeeded or b"no space left" in done.stderr
        assert state == ("paused" if succeeded and command == "pause" else "running")
        assert taken == (succeeded and command == "snapshot")
        if not succeeded:
            request(store, command, sandbox)
            taken = command == "snapshot"
    elif succeeded:
        assert taken if command == "snapshot" else state == "paused"
    if taken:
        assert read_state(store, "new", "run") == "new"
    if state in ("running", "paused"):
        assert read_state(store, sandbox) == "new"


@pytest.mark.parametrize("fault", [KILL, FULL_DISK])
@pytest.mark.parametrize("command", ["snapshot", "pause"])
def test_a_fault_at_any_step_spares_earlier_snapshots_and_leaves_no_debris(vmm, command, fault):
    with private_store(vmm) as store:
        store("snapshot", "--sync", create_with_state(store, "base"), "base")
        clear_up(store)
        files = store.files()
        steps = list_steps(store, command, fault)
        assert len(steps) > 6
        sample = [steps[0 if command == "snapshot" else len(steps) // 2], steps[-2]]
        for process, call, number in repeats(sample, steps):
            print(f"{fault} at {call} number {number} of {process}")
            info = changed_copy(store)
            with traced(info[process], "-e", call, "-e", f"inject={call}:{fault}:when={number}"):
                done = request(store, command, info["id"], status=None)
            check_outcome(store, command, fault, info["id"], done)
            clear_up(store)
            assert store.files() == files
            assert read_state(store, "base", "run") == "base"


@contextlib.contextmanager
def small_disk(folder):
    """A tmpfs in a mount namespace of its own, so that it needs no root and cannot be left over."""
    script = 'mount -t tmpfs -o size=128M small "$0" && echo mounted && cat'
    command = [*PRIVATE_MOUNTS, "sh", "-c", script, folder]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as holder:
        assert read_line(holder.stdout) == "mounted"
        yield Path(f"/proc/{holder.pid}/root{folder}")


def test_a_sandbox_runs_on_when_the_disk_is_really_full(vmm, tmp_path):
    with (
        private_store(vmm) as source,
        small_disk(tmp_path) as disk,
        store_at(disk / "store") as store,
    ):
        shutil.rmtree(source.home / "templates")
        (source.home / "templates").mkdir()
        source("gc")
        subprocess.run(["cp", "-a", source.home, store.home], check=True)
        sandbox = store.text("create", "busybox")
        store("snapshot", "--sync", sandbox, "earlier")
        before = store.sh(sandbox, "head -c 8000000 /dev/urandom | tee /dev/shm/data | md5sum")
        with (
            open(disk / "ballast", "wb", buffering=0) as ballast,
            pytest.raises(OSError, match="No space"),
        ):
            while True:
                ballast.write(bytes(1 << 20))
        assert "no space left" in store.fails("snapshot", sandbox, "later")
        assert "no space left" in store.fails("pause", sandbox)
        (disk / "ballast").unlink()
        store("snapshot", sandbox, "later")
        assert store.text("run", "later", "--", "sh", "-c", "md5sum < /dev/shm/data") == before
        assert store.text("run", "earlier", "--", "ls", "/dev/shm") == ""


def test_a_snapshot_outlives_the_processes_that_took_it(vmm):
    sandbox = create_with_state(vmm, "kept")
    info = vmm.json("inspect", sandbox)
    with traced(info["keeper_pid"], "-e", "clone", "-e", "inject=clone:error=EAGAIN"):
        vmm("snapshot", sandbox, "unflushed")
        os.kill(info["keeper_pid"], signal.SIGKILL)
    assert snapshots(vmm)["unflushed"]["status"] == "flushing"
    assert read_state(vmm, "unflushed", "run") == "kept"
    vmm("gc")
    assert snapshots(vmm)["unflushed"]["status"] == "ok"
