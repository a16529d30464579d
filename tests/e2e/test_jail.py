"""The jail of real sandboxes, and hosts that lack a part of it. test_jail.c tries to leave it."""

import os
import subprocess

import pytest
from harness import IN_LAB, PATIENCE, repeats
from jail_tools import (
    CGROUPS,
    DELEGATION_HINT,
    MECHANISMS,
    NAMESPACES,
    ORDINARY_ID,
    Wrapped,
    assert_jailed,
    cgroup_of,
    checks_of,
    cpu_limit,
    descriptors_of,
    filters_of,
    for_each_thread,
    host_limits_cpu,
    own_namespaces,
    process_of,
    status_of,
    trail,
    without,
)
from processes import wait_until_all_end
from snapshot_tools import layers_of, running

MOST_WORKERS = 5


def use_every_command(vmm, folder):
    """Returns a sandbox that has been through them all. `folder` is one that vmm can write to."""
    sandbox = vmm.text("create", "busybox")
    vmm.sh(sandbox, "echo kept >file; sync")
    vmm("snapshot", sandbox, "point")
    vmm.sh(sandbox, "echo undone >file; sync")
    vmm("rollback", sandbox, "point")
    child = vmm.text("fork", sandbox)
    vmm("rm", sandbox)
    vmm("update", child, "--disk-rate", "100M", "--pids", 50, "--mem", "500M")
    vmm("pause", child)
    vmm("resume", child)
    vmm("cp", f"{child}:file", folder / "copy")
    vmm("cp", folder / "copy", f"{child}:back")
    assert vmm.sh(child, "sync; cat back") == "kept"
    assert vmm.text("run", "point", "--", "cat", "file") == "kept"
    assert len(trail(vmm, child, "update", "pause", "resume", "copy_in", "copy_out")) == 5
    return child


def test_a_monitor_holds_nothing_but_its_own_machine(vmm, small_sandbox):
    vmm("snapshot", small_sandbox, "shared")
    other = vmm.text("create", "shared", env={"SECRET": "for the client only"})
    vmm.sh(other, "echo written >file; sync")
    abouts = [vmm.json("inspect", sandbox) for sandbox in (small_sandbox, other)]
    shared = layers_of((vmm.home / "snapshots/shared").read_bytes())
    shared = {str(vmm.home / "layers" / name) for name in shared}
    written = []
    for about in abouts:
        assert_jailed(about)
        monitor = process_of(about, "monitor")
        files = [entry for entry in descriptors_of(monitor) if entry[0].startswith("/")]
        assert all(path.startswith(f"{vmm.home}/") for path, _ in files), files
        assert not any(os.path.isdir(path) or "/audit/" in path for path, _ in files)
        assert shared & {path for path, _ in files}
        written.append({path for path, writable in files if writable})
        assert 1 <= len(written[-1]) <= 2 and not written[-1] & shared
        for line in (monitor / "maps").read_text().splitlines():
            permissions, path = line.split()[1], line.split()[-1]
            assert not (path in shared and permissions == "rw-s") and "wx" not in permissions
    assert not written[0] & written[1]
    first, second = (process_of(about, "monitor") for about in abouts)
    for name in NAMESPACES:
        assert os.readlink(first / "ns" / name) != os.readlink(second / "ns" / name)
    assert (status_of(first)["Uid"] != status_of(second)["Uid"]) == (os.geteuid() == 0)


def assert_cpu_limit_works(user):
    sandbox = user.text("create", "--cpu-limit", 0.9, "busybox")
    about = user.json("inspect", sandbox)
    assert_jailed(about)
    cgroup = cgroup_of(process_of(about, "monitor"))
    assert (cgroup / "cpu.max").read_text() == "90000 100000\n"
    user("update", sandbox, "--cpu-limit", 0.8)
    assert (cgroup / "cpu.max").read_text() == "80000 100000\n"
    assert user.sh(sandbox, "echo held") == "held"
    user("rm", sandbox)
    assert not cgroup.exists()


def assert_cpu_limit_works_once_delegated(user):
    """Delegates as systemd does. Only for the lab, whose cgroups a test may change."""
    scope = CGROUPS / "delegated.scope"
    (CGROUPS / "cgroup.subtree_control").write_text("+cpu")
    scope.mkdir()
    for name in ".", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control":
        os.chown(scope / name, ORDINARY_ID, ORDINARY_ID)
    inside = Wrapped(user, "sh", "-c", f'echo $$ >{scope}/cgroup.procs && exec "$@"', "sh")
    assert_cpu_limit_works(inside)

    sandbox = inside.text("create", "busybox")
    inside("update", sandbox, "--cpu-limit", 0.7)
    monitor = process_of(inside.json("inspect", sandbox), "monitor")
    assert set(for_each_thread(monitor, cgroup_of)) == {scope / f"vmm-{sandbox}"}

    # Outside the scope, as on another host.
    inside("pause", sandbox)
    assert DELEGATION_HINT in user.fails("resume", sandbox)
    user("update", sandbox, "--cpu-limit", 0)
    assert user.json("inspect", sandbox)["state"] == "running"
    inside("rm", sandbox)
    wait_until_all_end(user)
    scope.rmdir()


def test_everything_works_for_an_ordinary_user(ordinary_user):
    """One test, because that user's first boot is most of its cost."""
    user = ordinary_user
    sandbox = use_every_command(user, user.home.parent)
    assert_jailed(user.json("inspect", sandbox))
    report = user.json("doctor", "--json")
    assert report["ready"]
    if checks_of(report)["cgroup"]["ok"]:
        assert not IN_LAB
        assert_cpu_limit_works(user)
    else:
        assert DELEGATION_HINT in user.fails("create", "--cpu-limit", 0.5, "busybox")
        assert DELEGATION_HINT in user.fails("update", sandbox, "--cpu-limit", 0.5)
        assert user.json("inspect", sandbox)["limits"]["cpus"] is None
    assert [row["id"] for row in user.json("ls", "--json")] == [sandbox]
    user("rm", sandbox)
    assert "--waive namespaces" in without(user, "namespaces").fails("create", "busybox")
    if IN_LAB:
        assert_cpu_limit_works_once_delegated(user)

    # Rings count against this limit, summed over the user's processes.
    scarce = Wrapped(user, "prlimit", "--memlock=65536")
    for _ in range(repeats(10, 100)):
        done = scarce("create", "busybox", status=None)
        if done.returncode:
            assert done.returncode == 125 and b"RLIMIT_MEMLOCK" in done.stderr
            break


@pytest.mark.parametrize("missing", MECHANISMS)
def test_a_missing_mechanism_stops_the_start_unless_it_is_waived(vmm, missing):
    host = without(vmm, missing)
    in_force = {name: name != missing for name in MECHANISMS}
    others = ",".join(name for name in MECHANISMS if name != missing)
    assert f"--waive {missing}" in host.fails("create", "--waive", others, "busybox")
    assert f"--waive {missing}" in host.fails("create", "busybox")
    assert os.listdir(vmm.home / "sandboxes") == []
    checks = checks_of(host.json("doctor", "--json", status=1))
    assert {name: checks[name]["ok"] for name in MECHANISMS} == in_force
    assert f"--waive {missing}" in checks[missing]["detail"]

    child = host.text("fork", host.text("create", "--waive", missing, "busybox"))
    assert host.sh(child, "echo works") == "works"
    about = vmm.json("inspect", child)
    assert about["jail"] == trail(vmm, child, "start")[0]["jail"] == in_force
    monitor = process_of(about, "monitor")
    status = status_of(monitor)
    assert int(status["CapEff"], 16) == 0 and "0" not in status["Uid"].split()
    assert bool(own_namespaces(monitor)) == in_force["namespaces"]
    wrapper_filters = 2 if missing == "namespaces" else 1
    assert filters_of(status) == wrapper_filters + in_force["seccomp"]


def test_a_waiver_is_spelled_in_full_and_does_not_travel_in_a_snapshot(vmm):
    assert "namespaces, landlock or seccomp" in vmm.fails("create", "--waive", "all", "busybox")
    vmm("snapshot", vmm.text("create", "--waive", ",".join(MECHANISMS), "busybox"), "loose")
    assert_jailed(vmm.json("inspect", vmm.text("create", "loose")))


def test_a_limit_on_user_namespaces_is_named(vmm):
    # The setting belongs to the new namespace, so the host's stays as it is.
    script = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'
    host = Wrapped(vmm, "unshare", "--user", "--keep-caps", "--map-user=1", "sh", "-c", script, "-")
    assert "sysctl user.max_user_namespaces=" in host.fails("create", "busybox")


def test_everything_works_where_io_uring_is_forbidden(vmm, tmp_path):
    host = without(vmm, "io_uring")
    about = vmm.json("inspect", use_every_command(host, tmp_path))
    assert about["io"] == "epoll"
    assert_jailed(about, wrapper_filters=1)
    assert checks_of(host.json("doctor", "--json"))["io"]["detail"].startswith("epoll")


@pytest.mark.parametrize("backend", ["default", "epoll"])
def test_a_flood_of_flushes_gets_few_threads_all_in_the_cgroup(vmm, backend):
    host = without(vmm, "io_uring") if backend == "epoll" else vmm
    sandbox = host.text("create", *cpu_limit(vmm, 4), "busybox")
    about = vmm.json("inspect", sandbox)
    monitor = process_of(about, "monitor")
    script = f"""echo up
        for writer in $(seq 12); do
            for round in $(seq {repeats(2, 100)}); do
                dd if=/dev/zero of=$writer bs=4k count=8 oflag=direct conv=fsync 2>/dev/null
            done &
        done; wait; cat * | wc -c"""

    def describe(task):
        return status_of(task), cgroup_of(task)

    samples = []
    with running(vmm, sandbox, script, "--timeout", f"{PATIENCE}s") as client:
        while not samples or client.poll() is None:
            samples.append(for_each_thread(monitor, describe))
            vmm("stats", sandbox)
        assert (client.returncode, client.stdout.read()) == (0, b"%d\n" % (12 * 8 * 4096))
    samples.append(for_each_thread(monitor, describe))
    # KVM adds one of its own, on some kernels.
    counts = [sum("kvm" not in status["Name"] for status, _ in sample) for sample in samples]
    assert 1 + about["cpus"] < max(counts) <= 1 + about["cpus"] + MOST_WORKERS
    (cgroup,) = {cgroup for sample in samples for _, cgroup in sample}
    assert (cgroup.name == f"vmm-{sandbox}") == host_limits_cpu()
    assert_jailed(about, wrapper_filters=int(backend == "epoll"))
    # A timer chip would have a kernel thread, outside the cgroup.
    names = subprocess.run("cat /proc/[0-9]*/comm", shell=True, capture_output=True, check=False)
    assert b"vmm-keeper" in names.stdout
    assert f"kvm-pit/{about['monitor_pid']}\n".encode() not in names.stdout
