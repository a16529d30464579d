"""Forking a sandbox."""

import os

from harness import repeats
from snapshot_tools import create_with_state, read_state, states, write_state

IDENTITY = """
hostname; cat /proc/sys/kernel/random/boot_id; head -c 16 /dev/urandom | md5sum | cut -c-32
"""


def test_children_share_one_checkpoint_and_then_go_their_own_ways(vmm):
    parent = create_with_state(vmm, "parent", "--ttl", "1d")
    count = repeats(3, 20)
    children = vmm.text("fork", parent, "-n", count).split()
    assert len(set(children)) == count
    assert len({(vmm.home / "sandboxes" / child / "head").readlink() for child in children}) == 1
    assert len({entry["expires"] for entry in vmm.json("ls", "--json")}) == 1

    family = [parent, *children]
    assert len({line for one in family for line in vmm.sh(one, IDENTITY).split()}) == 3 * len(
        family
    )
    for child in children[1:]:
        write_state(vmm, child, child)
    assert [read_state(vmm, one) for one in family] == ["parent", "parent", *children[1:]]


def test_a_grandchild_outlives_its_ancestors(vmm):
    parent = create_with_state(vmm, "inherited")
    (child,) = vmm.json("fork", "--json", parent)
    grandchild = vmm.text("fork", child)
    vmm("rm", parent, child)
    vmm("gc")
    vmm("pause", grandchild)
    assert read_state(vmm, grandchild) == "inherited"


def test_a_partial_failure_is_reported_and_the_rest_run(vmm):
    parent = create_with_state(vmm, "parent")
    second_fork_fails = ("strace", "-o", os.devnull, "-e", "inject=clone:error=EAGAIN:when=2")
    done = vmm("fork", parent, "-n", 3, prefix=second_fork_fails, status=125)
    children = done.stdout.decode().split()
    assert b"1 of 3 forks did not start" in done.stderr
    assert states(vmm) == dict.fromkeys([parent, *children], "running")
    assert [read_state(vmm, child) for child in children] == ["parent"] * 2


def test_forking_a_paused_sandbox_leaves_it_paused(vmm):
    parent = create_with_state(vmm, "asleep")
    vmm("pause", parent)
    assert read_state(vmm, vmm.text("fork", parent)) == "asleep"
    assert states(vmm)[parent] == "paused"
