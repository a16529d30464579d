"""Taking snapshots of running guests, and starting from them."""

import pytest
from harness import PATIENCE, repeats, wait_until
from snapshot_tools import (
    DROP_CACHES,
    ROOT,
    create_with_state,
    read_line,
    read_state,
    running,
    snapshots,
    write_state,
)

MIB = 1 << 20

LEDGER = """
import os, sqlite3
db = sqlite3.connect("ledger.db")
db.execute("create table entries (number integer primary key, padding blob)")
count = questions = 0
while True:
    with db:
        db.execute("insert into entries values (?, randomblob(3000))", (count + 1,))
    count += 1
    if os.path.exists("question"):
        os.remove("question")
        questions += 1
        with open("ledger.db") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        fresh = sqlite3.connect("ledger.db")
        [(rows,)] = fresh.execute("select count(*) from entries")
        [(integrity,)] = fresh.execute("pragma integrity_check")
        fresh.close()
        with open("answer", "w") as answer:
            print(count - rows, integrity, questions, file=answer)
"""

DISK_LOAD = """
echo started
while [ ! -e /stop ]; do
    head -c 65536 /dev/urandom > /dev/shm/block
    for copy in 1 2 3 4 5 6 7 8; do cat /dev/shm/block; done > /dev/shm/data
    dd if=/dev/shm/data of=/data bs=8k oflag=direct conv=notrunc 2> /dev/null || exit 1
    dd if=/data bs=128k iflag=direct 2> /dev/null | cmp - /dev/shm/data || exit 1
done
"""


def test_a_snapshot_holds_memory_and_disk_as_they_were(vmm):
    sandbox = create_with_state(vmm, "before")
    name = vmm.text("snapshot", sandbox)
    write_state(vmm, sandbox, "after")
    assert read_state(vmm, name, "run") == "before"
    assert read_state(vmm, sandbox) == "after"
    assert "size is fixed" in vmm.fails("create", "--mem", "1G", name)


def test_a_snapshot_seals_only_what_changed(vmm):
    sandbox = vmm.text("create", "busybox")
    vmm.sh(
        sandbox, "head -c 4096 /dev/urandom > a; for i in $(seq 11); do cat a a > b; mv b a; done"
    )
    vmm.sh(sandbox, "sync")
    assert vmm.json("snapshot", "--json", sandbox)["own_bytes"] >= 16 * MIB
    assert vmm.json("snapshot", "--json", sandbox)["own_bytes"] < 4 * MIB


def test_open_streams_survive_snapshots_and_forks(vmm):
    sandbox = vmm.text("create", "busybox")
    with running(vmm, sandbox, "echo started; cat") as client:
        for command in ("snapshot", "fork", "snapshot"):
            client.stdin.write(b"sent before\n")
            vmm(command, sandbox)
            client.stdin.write(b"sent after\n")
            assert [read_line(client.stdout) for _ in range(2)] == ["sent before", "sent after"]
        client.stdin.close()
        assert client.wait(PATIENCE) == 0


def test_a_name_that_is_taken_is_refused_and_its_snapshot_stays(vmm):
    sandbox = create_with_state(vmm, "first")
    vmm("snapshot", sandbox, "taken")
    write_state(vmm, sandbox, "second")
    assert "already exists" in vmm.fails("snapshot", sandbox, "taken")
    assert "an image named" in vmm.fails("snapshot", sandbox, "busybox")
    assert "not a valid" in vmm.fails("snapshot", sandbox, "../escape")
    assert read_state(vmm, "taken", "run") == "first"
    assert read_state(vmm, sandbox) == "second"


def test_a_snapshot_is_flushed_in_the_background_or_by_sync(vmm):
    sandbox = vmm.text("create", "busybox")
    vmm("snapshot", "--sync", sandbox, "now")
    assert snapshots(vmm)["now"]["status"] == "ok"
    vmm("snapshot", sandbox, "later")
    wait_until(lambda: snapshots(vmm)["later"]["status"] == "ok", "it is flushed")


def test_a_counter_in_memory_agrees_with_its_database_in_every_rollback_and_fork(vmm, sandbox):
    def ask(target):
        return vmm.sh(target, "touch question; cat answer")

    vmm.sh(sandbox, "mkfifo answer")
    vmm("exec", "--detach", sandbox, "--", "python3", "-c", LEDGER)
    assert ask(sandbox) == "0 ok 1"
    names = [vmm.text("snapshot", sandbox) for _ in range(repeats(2, 20))]
    for name in names:
        vmm("rollback", sandbox, name)
        assert ask(sandbox) == "0 ok 2"
    for _ in range(repeats(1, 5)):
        children = vmm.text("fork", sandbox, "-n", 2).split()
        assert [ask(child) for child in children] == ["0 ok 3"] * 2
        vmm("rm", *children)


@pytest.mark.parametrize("cpus", [1, 2])
def test_snapshots_under_disk_load_lose_no_write_and_no_interrupt(vmm, cpus):
    sandbox = vmm.text("create", "--cpus", cpus, "busybox")
    load = vmm.text("exec", "--detach", *ROOT, sandbox, "--", "sh", "-c", DISK_LOAD)

    def finish_load(target):
        vmm.sh(target, "touch /stop", *ROOT)
        vmm("attach", target, load)
        # A process on each vCPU shows that each still takes interrupts.
        on_each = f"for cpu in $(seq {cpus}); do taskset $cpu sleep 0.01 || exit; done"
        vmm.sh(target, f"{on_each}; {DROP_CACHES}; cmp /data /dev/shm/data", *ROOT)

    vmm.sh(sandbox, "until [ -s /data ]; do sleep 0.1; done")
    names = [vmm.text("snapshot", sandbox) for _ in range(repeats(2, 30))]
    finish_load(sandbox)
    for name in names[::2]:
        vmm("rollback", sandbox, name)
        finish_load(sandbox)
    for name in names[1::2]:
        copy = vmm.text("create", name)
        finish_load(copy)
        vmm("rm", copy)
