"""Memory that a guest frees goes back to the host, and stays out of snapshots."""

import re
from pathlib import Path

import pytest
from harness import repeats, wait_until
from snapshot_tools import snapshots

MIB = 1 << 20
FILLED = repeats(64, 1024) * MIB
MEMORY = repeats("512M", "2560M")

FILL = f"""
head -c {MIB} /dev/urandom > /dev/shm/piece
cat $(yes /dev/shm/piece | head -n {FILLED // MIB}) > /dev/shm/filler
"""
CHECK = f"""
cd /dev/shm
for at in $(seq 0 {repeats(8, 1)} {FILLED // MIB - 1}); do
    dd if=filler bs=1M skip=$at count=1 | cmp - piece || exit
done
"""


def resident_bytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


@pytest.mark.parametrize("origin", repeats(["forked"], ["created", "forked"]))
def test_freed_memory_returns_to_the_host_and_leaves_snapshots(vmm, origin):
    sandbox = vmm.text("create", "--mem", MEMORY, "busybox")
    vmm.sh(sandbox, FILL)
    vmm("snapshot", sandbox, "full")
    if origin == "forked":
        sandbox = vmm.text("fork", sandbox)
        vmm.sh(sandbox, "dd if=/dev/shm/filler of=/dev/null bs=1M")
    monitor = vmm.json("inspect", sandbox)["monitor_pid"]
    peak = resident_bytes(monitor)
    assert peak > FILLED

    vmm.sh(sandbox, "rm /dev/shm/filler")
    # The guest reports only whole free blocks of 2 MiB or more.
    wait_until(lambda: resident_bytes(monitor) < peak - FILLED * 2 // 3, "the host has it back")
    vmm("snapshot", sandbox, "freed")
    sizes = {name: entry["total_bytes"] for name, entry in snapshots(vmm).items()}
    assert sizes["freed"] < sizes["full"] - FILLED // 2

    vmm("rollback", sandbox, "full")
    vmm.sh(sandbox, CHECK)
