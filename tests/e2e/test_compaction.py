"""Deep chains, as the keeper's background workers leave them."""

import os
from pathlib import Path

import pytest
from harness import repeats, wait_until


def layers_open_in(vmm, sandbox):
    descriptors = Path(f"/proc/{vmm.json('inspect', sandbox)['monitor_pid']}/fd")
    return sum("/layers/" in os.readlink(path) for path in descriptors.iterdir())


@pytest.mark.soak
def test_a_deep_chain_is_compacted_and_flushed_and_keeps_every_level(vmm, small_sandbox):
    depth = repeats(40, 300)
    for level in range(depth):
        vmm.sh(small_sandbox, f"head -c 9999 /dev/urandom >/dev/shm/{level}; echo {level} >>log")
        vmm("snapshot", small_sandbox, f"level-{level}")
    everything = "cat log /dev/shm/* | md5sum"
    newest = f"level-{depth - 1}"

    def is_shallow():
        clone = vmm.text("create", newest)
        layers = layers_open_in(vmm, clone)
        vmm("rm", clone)
        return layers <= 16

    wait_until(is_shallow, "the newest snapshot has few layers")
    wait_until(
        lambda: all(entry["status"] == "ok" for entry in vmm.json("snapshot", "ls", "--json")),
        "all are flushed",
    )
    vmm("gc", "--verify")
    assert vmm.text("run", newest, "--", "sh", "-c", everything) == vmm.sh(
        small_sandbox, everything
    )
    for level in (0, depth // 2, depth - 2):
        vmm("rollback", small_sandbox, f"level-{level}")
        assert vmm.sh(small_sandbox, "tail -n 1 log; ls /dev/shm | wc -l").split() == [
            str(level),
            str(level + 1),
        ]
