"""Rolling a sandbox back in place."""

import pytest
from harness import repeats
from snapshot_tools import (
    ROOT,
    create_with_state,
    failure_of,
    layers_of,
    private_store,
    read_state,
    running,
    snapshots,
    states,
    traced,
    write_state,
)


def test_rollback_reaches_ancestors_descendants_and_siblings_in_the_same_vm(vmm):
    sandbox = create_with_state(vmm, "root", "--name", "tree", "--ttl", "1d")
    before = vmm.json("inspect", sandbox)
    vmm("snapshot", sandbox, "root")
    for branch in ("left", "right"):
        write_state(vmm, sandbox, branch)
        vmm("snapshot", sandbox, branch)
        vmm("rollback", sandbox, "root")
    for target in ("left", "right", "root") * repeats(1, 30):
        write_state(vmm, sandbox, "discarded")
        vmm("rollback", "tree", target)
        assert read_state(vmm, sandbox) == target
    assert vmm.json("inspect", sandbox) | {"generation": 0} == before | {"generation": 0}
    parents = {name: entry["parent"] for name, entry in snapshots(vmm).items()}
    assert parents == {"root": None, "left": "root", "right": "root"}
    rows = vmm.text("snapshot", "ls").splitlines()[1:]
    assert [row.split("  ")[0] for row in rows] == ["root", "├ left", "└ right"]


def test_rollback_ends_streams_with_a_reason_and_detaches_older_commands(vmm):
    sandbox = vmm.text("create", "busybox")
    waiter = "echo started; until [ -e go ]; do sleep 0.2; done; echo finished; exit 7"
    with running(vmm, sandbox, waiter) as older:
        vmm("snapshot", sandbox, "middle")
        with running(vmm, sandbox, "echo started; cat") as newer:
            vmm("rollback", sandbox, "middle")
            assert "rolled back" in failure_of(older)
            assert "rolled back" in failure_of(newer)
    (command,) = vmm.json("ps", "--json", sandbox)
    assert not command["attached"]
    vmm.sh(sandbox, "touch go")
    assert vmm.text("attach", sandbox, command["command"], status=7).endswith("finished")


def test_a_bad_target_is_refused_before_anything_is_touched(vmm):
    with private_store(vmm) as store:
        store("snapshot", store.text("create", "busybox"), "stranger")
        sandbox = create_with_state(store, "start")
        store("snapshot", "--sync", sandbox, "start")
        sibling = store.text("create", "start")
        shared = {path.name for path in (store.home / "layers").iterdir()}
        write_state(store, sibling, "broken")
        store("snapshot", sibling, "broken")
        store("rm", sibling)
        write_state(store, sandbox, "now")
        for name in set(layers_of((store.home / "snapshots/broken").read_bytes())) - shared:
            (store.home / "layers" / name).write_bytes(b"")

        with running(store, sandbox, "echo started; cat") as client:
            assert "no snapshot absent" in store.fails("rollback", sandbox, "absent")
            assert "not in this sandbox's tree" in store.fails("rollback", sandbox, "stranger")
            assert "damaged" in store.fails("rollback", sandbox, "broken")
            assert client.poll() is None
        assert read_state(store, sandbox) == "now"


@pytest.mark.parametrize(
    ("process", "call"), [("monitor_pid", "mmap"), ("keeper_pid", "symlinkat")]
)
def test_a_failure_half_way_stops_the_sandbox(vmm, process, call):
    sandbox = create_with_state(vmm, "root")
    vmm("snapshot", sandbox, "root")
    sibling = vmm.text("create", "root")
    write_state(vmm, sibling, "target")
    vmm("snapshot", sibling, "target")
    pid = vmm.json("inspect", sandbox)[process]
    with traced(pid, "-e", call, "-e", f"inject={call}:error=ENOMEM"):
        assert "has stopped" in vmm.fails("rollback", sandbox, "target")
    assert states(vmm)[sandbox] == "stopped"
    assert read_state(vmm, "target", "run") == "target"


def test_every_wake_up_raises_the_generation_and_runs_the_hooks_first(vmm):
    def generations(target):
        """The current one, and those that the hook has seen."""
        now, *seen = vmm.sh(target, "cat /run/vmm/generation /seen").split()
        return int(now), [int(number) for number in seen]

    sandbox = vmm.text("create", "busybox")
    hook = "#!/bin/sh\nsleep 0.3; cat /run/vmm/generation >> /seen\n"
    install = "mkdir -p /etc/vmm/wake.d; cd /etc/vmm/wake.d; cat > log; chmod +x log; touch /seen"
    vmm.sh(sandbox, install, "-i", *ROOT, input=hook.encode())
    vmm("snapshot", sandbox, "hooked")
    assert generations(sandbox) == (1, [])
    for generation in (2, 3):
        vmm("rollback", sandbox, "hooked")
        assert generations(sandbox) == (generation, [generation])
    assert generations(vmm.text("fork", sandbox)) == (4, [3, 4])
    vmm("pause", sandbox)
    assert generations(sandbox) == (4, [3, 4])
    assert generations(vmm.text("create", "hooked")) == (2, [2])
