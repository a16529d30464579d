"""exec --atomic: all of a command's changes, or none."""

from harness import PATIENCE, wait_until
from snapshot_tools import failure_of, running, snapshots

HALF_DONE = "touch half; echo started; cat"


def test_success_is_kept_and_failure_is_undone_with_its_output(vmm):
    sandbox = vmm.text("create", "busybox")

    def atomically(script, *flags, status):
        command = ("exec", "--atomic", "--json", *flags, sandbox, "--", "sh", "-c", script)
        return vmm.json(*command, status=status)

    assert not atomically("touch kept", status=0)["rolled_back"]
    failed = atomically("rm kept; touch failed; sync; echo out; echo err >&2; exit 3", status=3)
    assert (failed["rolled_back"], failed["stdout"], failed["stderr"]) == (True, "out\n", "err\n")
    assert atomically("touch killed; kill -9 $$", status=137)["rolled_back"]
    assert atomically("touch late; sleep 9999", "--timeout", "1s", status=124)["rolled_back"]
    assert vmm.sh(sandbox, "ls") == "kept"
    assert not snapshots(vmm)
    assert "--detach" in vmm.fails("exec", "--atomic", "--detach", sandbox, "--", "true")


def holds(vmm, sandbox):
    return list((vmm.home / "sandboxes" / sandbox).glob("*.hold"))


def test_a_killed_client_rolls_back_even_after_a_snapshot_and_a_collection(vmm):
    sandbox = vmm.text("create", "busybox")
    with running(vmm, sandbox, HALF_DONE, "--atomic") as client:
        vmm("snapshot", sandbox)
        vmm("gc")
        client.kill()
    wait_until(lambda: not holds(vmm, sandbox), "the keeper has rolled back")
    assert vmm.sh(sandbox, "ls") == ""
    assert vmm.json("ps", "--json", sandbox) == []


def test_a_pause_cannot_keep_half_of_an_atomic_command(vmm):
    sandbox = vmm.text("create", "busybox")
    with running(vmm, sandbox, HALF_DONE, "--atomic") as client:
        assert "atomic" in vmm.fails("pause", sandbox)
        client.stdin.close()
        assert client.wait(PATIENCE) == 0
    vmm("pause", sandbox)


def test_an_interrupted_atomic_command_does_not_undo_the_rollback_that_ended_it(vmm):
    sandbox = vmm.text("create", "busybox")
    vmm("snapshot", sandbox, "empty")
    vmm.sh(sandbox, "touch later")
    with running(vmm, sandbox, HALF_DONE, "--atomic") as client:
        vmm("rollback", sandbox, "empty")
        assert "rolled back" in failure_of(client)
    assert vmm.sh(sandbox, "ls") == ""


def test_overlapping_atomic_commands_leave_no_half_of_either(vmm):
    sandbox = vmm.text("create", "busybox")
    for failing in (0, 1):
        with (
            running(vmm, sandbox, "touch first; echo started; cat; false", "--atomic") as first,
            running(vmm, sandbox, "touch second; echo started; cat; false", "--atomic") as second,
        ):
            clients = [first, second]
            failed = clients.pop(failing)
            failed.stdin.close()
            assert "rolled back" in failure_of(clients[0])
            assert failed.wait(PATIENCE) == 1
        assert vmm.sh(sandbox, "ls") == ""
