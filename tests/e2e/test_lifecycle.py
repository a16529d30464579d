"""Sandboxes start, end and crash without leaving anything behind."""

import os
import shutil
import signal
import subprocess

import pytest
from harness import PATIENCE, Vmm, wait_until
from processes import is_alive, processes_of, read_until, wait_until_all_end


def assert_nothing_runs(vmm):
    wait_until_all_end(vmm)
    assert vmm.json("ls", "--json") == []
    assert list((vmm.home / "sandboxes").iterdir()) == []


def test_a_sandbox_is_listed_inspected_and_removed(vmm):
    sandbox = vmm.text("create", "--name", "web", "busybox")
    (row,) = vmm.json("ls", "--json")
    assert [row[key] for key in ("id", "name", "state", "from")] == [
        sandbox,
        "web",
        "running",
        "busybox",
    ]
    assert (row["cpus"], row["memory_bytes"], row["disk_bytes"]) == (1, 512 << 20, 8 << 30)
    assert sandbox in vmm.text("ls")
    assert vmm.sh("web", "hostname") == "web"
    assert "web" in vmm.fails("create", "--name", "web", "busybox")
    about = vmm.json("inspect", "web")
    assert {about["keeper_pid"], about["monitor_pid"]} <= processes_of(vmm)
    assert about["keeper_pid"] != about["monitor_pid"]
    vmm("rm", "web")
    assert_nothing_runs(vmm)
    assert "web" in vmm.fails("exec", "web", "--", "true")


@pytest.mark.parametrize(
    ("script", "reason"),
    [("poweroff -f", "power"), ("reboot -f", "reboot")],
    ids=["power-off", "reboot"],
)
def test_a_guest_that_ends_itself_stays_with_its_reason(vmm, small_sandbox, script, reason):
    vmm.fails("exec", "-u", "root", small_sandbox, "--", "sh", "-c", script)
    wait_until_all_end(vmm)
    about = vmm.json("inspect", small_sandbox)
    assert about["state"] == "stopped" and reason in about["stop_reason"]
    assert reason in vmm.fails("exec", small_sandbox, "--", "true")


def test_killing_the_owner_of_a_run_leaves_nothing(vmm):
    with vmm.spawn("run", "busybox", "--", "sh", "-c", "echo up; sleep 7000") as owner:
        read_until(owner.stdout.fileno(), b"up")
        owner.kill()
    assert_nothing_runs(vmm)


def test_killing_the_owner_during_the_first_boot_leaves_nothing(own_store):
    with own_store.spawn("run", "static", "--", "/hello") as owner:
        wait_until(lambda: len(processes_of(own_store)) > 2 or owner.poll() == 0, "it boots")
        owner.kill()
    assert_nothing_runs(own_store)
    assert own_store.text("run", "static", "--", "/hello") == "hello"


@pytest.mark.parametrize("victim", ["keeper_pid", "monitor_pid"])
def test_killing_either_process_ends_both_and_frees_the_name(vmm, victim):
    bystander = vmm.text("create", "busybox")
    vmm("create", "--name", "victim", "busybox")
    about = vmm.json("inspect", "victim")
    with vmm.spawn("exec", "victim", "--", "sh", "-c", "echo up; sleep 7000") as client:
        read_until(client.stdout.fileno(), b"up")
        os.kill(about[victim], signal.SIGKILL)
        _, complaint = client.communicate(timeout=PATIENCE)
    assert client.returncode == 125 and len(complaint.splitlines()) == 1
    wait_until(
        lambda: not any(map(is_alive, (about["keeper_pid"], about["monitor_pid"]))), "both end"
    )
    assert [row["id"] for row in vmm.json("ls", "--json") if row["state"] == "running"] == [
        bystander
    ]
    assert not os.path.exists(about["socket"])
    if victim == "monitor_pid":
        assert vmm.json("inspect", "victim")["state"] == "stopped"
        vmm("rm", "victim")
    vmm("create", "--name", "victim", "busybox")
    assert vmm.sh("victim", "echo again") == vmm.sh(bystander, "echo again") == "again"


def test_a_store_works_when_copied_to_a_long_path_with_long_names(own_store, tmp_path):
    own_store("run", "static", "--", "/hello")
    assert_nothing_runs(own_store)
    moved = Vmm(tmp_path / ("long " * 40) / ("é" * 100))
    moved.home.parent.mkdir()
    subprocess.run(["cp", "-a", own_store.home, moved.home], check=True)
    shutil.rmtree(own_store.home)
    name = "n" * 200
    try:
        moved("create", "--name", name, "static")
        assert moved.text("exec", name, "--", "/hello") == "hello"
        assert "name" in moved.fails("create", "--name", name + "n", "static")
    finally:
        moved("rm", "--all")
