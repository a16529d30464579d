"""Pause and resume, the timers, and what outlives a reboot of the host."""

import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import PATIENCE, PRIVATE_MOUNTS, repeats, wait_until
from snapshot_tools import (
    create_with_state,
    failure_of,
    private_store,
    read_state,
    running,
    states,
    traced,
    write_state,
)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_paused_sandbox_has_no_process_and_resumes_where_it_was(vmm):
    sandbox = create_with_state(vmm, "kept")
    info = vmm.json("inspect", sandbox)
    with running(vmm, sandbox, "echo started; sleep 9999") as client:
        vmm("pause", sandbox)
        assert "paused" in failure_of(client)
    assert has_ended(info["keeper_pid"]) and has_ended(info["monitor_pid"])
    vmm("pause", sandbox)
    vmm("gc")
    paused = vmm.json("inspect", sandbox)
    assert (paused["state"], paused["expires"]) == ("paused", None)
    vmm("resume", sandbox, sandbox)
    assert states(vmm) == {sandbox: "running"}
    assert read_state(vmm, sandbox) == "kept"
    assert [command["outcome"] for command in vmm.json("ps", "--json", sandbox)] == ["running"]


def test_an_idle_sandbox_pauses_and_exec_or_cp_wakes_it(vmm, tmp_path):
    sandbox = create_with_state(vmm, "kept", "--idle-pause", "200ms")
    wait_until(lambda: states(vmm)[sandbox] == "paused", "it pauses")
    vmm("cp", f"{sandbox}:/cached", tmp_path / "copy")
    assert (tmp_path / "copy").read_text() == "kept\n"
    wait_until(lambda: states(vmm)[sandbox] == "paused", "it pauses again")
    assert vmm.sh(sandbox, "sleep 1; cat /dev/shm/state") == "kept"


def test_commands_that_race_with_idle_pauses_run_exactly_once(vmm):
    sandbox = vmm.text("create", "--idle-pause", "1ms", "busybox")
    rounds = repeats(5, 100)

    def work(worker):
        jitter = random.Random(worker)
        for number in range(rounds):
            began = time.monotonic()
            vmm.sh(sandbox, f"echo {worker}-{number} >> log")
            # Not to wait for anything: it spreads the arrivals over the phases of a pause.
            time.sleep(jitter.random() * min(time.monotonic() - began, 1))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(2)))
    expected = [f"{worker}-{number}" for worker in range(2) for number in range(rounds)]
    assert sorted(vmm.sh(sandbox, "cat log").split()) == sorted(expected)


def test_ttl_removes_running_and_paused_sandboxes(vmm):
    ttl = PATIENCE // 20
    paused = vmm.text("create", "--ttl", ttl, "--name", "mayfly", "busybox")
    vmm("pause", paused)
    busy = vmm.text("create", "--ttl", ttl, "busybox")
    assert "--ttl" in vmm.fails("exec", busy, "--", "sleep", "9999")
    assert "no sandbox" in vmm.fails("exec", paused, "--", "true")
    assert states(vmm) == {}
    vmm("create", "--name", "mayfly", "busybox")


def test_after_a_reboot_only_what_was_flushed_is_used(vmm, tmp_path):
    boot_id = tmp_path / "boot_id"
    boot_id.write_text(f"{uuid.uuid4()}\n")
    mount = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    rebooted = {"prefix": (*PRIVATE_MOUNTS, "sh", "-c", mount, boot_id)}

    with private_store(vmm) as store:
        sandbox = create_with_state(store, "flushed")
        store("snapshot", "--sync", sandbox, "flushed")
        doomed = store.json("inspect", store.text("fork", sandbox))
        write_state(store, sandbox, "paused")
        store("pause", sandbox)
        with traced(doomed["keeper_pid"], "-f", "-e", "fsync", "-e", "inject=fsync:error=EIO"):
            store("snapshot", doomed["id"], "unflushed")
            store("rm", doomed["id"])

        listing = store.json("snapshot", "ls", "--json", **rebooted)
        assert {row["name"]: row["status"] for row in listing} == {
            "flushed": "ok",
            "unflushed": "lost",
        }
        assert store.sh(sandbox, "cat /dev/shm/state /cached", **rebooted) == "paused\npaused"
        assert store.text("run", "flushed", "--", "cat", "/cached", **rebooted) == "flushed"
        for command in [("create",), ("rollback", sandbox), ("snapshot", "export")]:
            assert "before it was flushed" in store.fails(*command, "unflushed", **rebooted)
        assert "vmm snapshot rm unflushed" in store.fails("gc", **rebooted)
