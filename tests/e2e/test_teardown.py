"""However a sandbox ends, no process, socket, cgroup or scratch file outlasts the next command."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest
from harness import PATIENCE, repeats, wait_until
from jail_tools import CGROUPS, cgroup_of, cpu_limit, trail
from processes import is_alive, wait_until_all_end
from snapshot_tools import running


def kill_descendant(pid, generations):
    """Does nothing if there is none so far down: not yet, or no longer."""
    assert Path("/proc/thread-self/children").exists(), "this needs CONFIG_PROC_CHILDREN"
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, IndexError):
        for _ in range(generations):
            pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
        os.kill(pid, signal.SIGKILL)


def sandboxes_with_cgroups():
    parent = cgroup_of(Path("/proc/self")) if (CGROUPS / "cgroup.procs").exists() else CGROUPS
    return {path.name.removeprefix("vmm-") for path in parent.glob("vmm-*")}


class Baseline:
    """The store and the host before the test's sandboxes."""

    def __init__(self, vmm):
        self.vmm = vmm
        self.seen = set()
        vmm("run", "busybox", "--", "true")
        wait_until_all_end(vmm)
        vmm("gc")
        self.files = self.files_but_trails()

    def files_but_trails(self):
        return {path for path in self.vmm.files() if not path.startswith("audit/")}

    def note_sandboxes(self):
        self.seen |= set(os.listdir(self.vmm.home / "sandboxes"))

    def assert_restored(self, next_command=("ls",)):
        wait_until_all_end(self.vmm)
        self.note_sandboxes()
        if next_command:
            self.vmm(*next_command)
            wait_until_all_end(self.vmm)
        assert self.files_but_trails() == self.files
        assert not self.seen & sandboxes_with_cgroups()


@pytest.fixture
def baseline(vmm):
    return Baseline(vmm)


@pytest.mark.parametrize("ending", ["rm", "keeper", "monitor", "frozen"])
def test_a_busy_sandbox_leaves_nothing(vmm, baseline, ending):
    sandbox = vmm.text("create", "--name", "busy", *cpu_limit(vmm, 2), "busybox")
    baseline.note_sandboxes()
    about = vmm.json("inspect", sandbox)
    pids = {role: about[f"{role}_pid"] for role in ("keeper", "monitor")}
    script = "echo up; while :; do echo busy >file; sync; done"
    with running(vmm, sandbox, script) as client:
        if ending == "rm":
            vmm("rm", sandbox)
            assert not is_alive(pids["monitor"])
        elif ending == "frozen":
            # It cannot notice that its keeper has gone, so only the kernel can end it.
            os.kill(pids["monitor"], signal.SIGSTOP)
            os.kill(pids["keeper"], signal.SIGKILL)
        else:
            os.kill(pids[ending], signal.SIGKILL)
        assert client.wait(PATIENCE) == 125
    wait_until(lambda: not any(map(is_alive, pids.values())), "both have ended")
    if ending == "monitor":
        assert sandbox not in sandboxes_with_cgroups() and not os.path.exists(about["socket"])
        assert "SIGKILL" in trail(vmm, sandbox, "stop")[0]["reason"]
        vmm("rm", sandbox)
    baseline.assert_restored(next_command=None if ending in ("rm", "monitor") else ["image", "ls"])
    assert trail(vmm, "busy", "exec")


def test_a_timed_command_also_clears_up_after_a_killed_keeper(vmm, baseline):
    sandbox = vmm.text("create", *cpu_limit(vmm, 2), "busybox")
    os.kill(vmm.json("inspect", sandbox)["keeper_pid"], signal.SIGKILL)
    baseline.assert_restored(next_command=["run", "busybox", "--", "true"])


@pytest.mark.parametrize("victim", ["client", "keeper", "monitor"])
def test_a_kill_at_any_moment_of_a_run_leaves_nothing(vmm, baseline, victim):
    command = ["run", "--name", "brief", *cpu_limit(vmm, 2), "busybox", "--", "true"]
    began = time.monotonic()
    vmm(*command)
    duration = time.monotonic() - began
    moments = repeats(4, 100)
    for moment in range(moments):
        wait_until_all_end(vmm)
        with vmm.spawn(*command) as client:
            # Only spreads the kills out. Any moment must do.
            time.sleep(duration * moment / moments)
            kill_descendant(client.pid, ["client", "keeper", "monitor"].index(victim))
            client.communicate(timeout=PATIENCE)
        assert client.returncode in (0, 125, -signal.SIGKILL)
        baseline.assert_restored()


def test_many_cycles_leave_nothing(vmm, baseline):
    limit = cpu_limit(vmm, 2)
    for cycle in range(repeats(6, 1000)):
        sandbox = vmm.text("create", "--name", "cycle", *limit * (cycle % 2), "busybox")
        baseline.seen.add(sandbox)
        assert vmm.sh(sandbox, f"echo {cycle} >file; sync; cat file") == str(cycle)
        vmm("rm", sandbox)
    baseline.assert_restored(next_command=None)
