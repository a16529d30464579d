"""Each failure gives one line and status 125, and leaves nothing behind."""

import subprocess

import pytest
from harness import PATIENCE, PRIVATE_MOUNTS
from manifests import Manifest
from processes import fails_cleanly, wait_until_all_end


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["no-such-image"], "no-such-image"),
        (["--cpus", "33", "static"], "--cpus"),
        (["--mem", "63M", "static"], "--mem"),
        (["--mem", "65G", "static"], "--mem"),
        (["--kernel", "/no/kernel", "static"], "/no/kernel"),
    ],
    ids=["image", "cpus", "little-memory", "much-memory", "kernel"],
)
def test_an_impossible_sandbox_is_explained(vmm, arguments, cause):
    assert cause in fails_cleanly(vmm, "run", *arguments, "--", "/hello")


@pytest.mark.parametrize("damage", ["flipped-bit", "short-manifest", "short-layer", "lost-layer"])
def test_a_damaged_snapshot_is_refused(vmm, damage):
    sandbox = vmm.text("create", "static")
    layers = set((vmm.home / "layers").iterdir())
    vmm("snapshot", "--sync", sandbox, "broken")
    vmm("rm", sandbox)
    manifest = Manifest(vmm, "broken")
    content = bytearray(manifest.path.read_bytes())
    added = set((vmm.home / "layers").iterdir()) - layers
    memory = max(added, key=lambda layer: layer.stat().st_size)
    if damage == "flipped-bit":
        content[len(content) // 2] ^= 1
        manifest.overwrite(content)
    elif damage == "short-manifest":
        manifest.overwrite(content[:100])
    else:
        memory.unlink()
        if damage == "short-layer":
            memory.write_bytes(bytes(4096))
    assert "broken" in fails_cleanly(vmm, "run", "broken", "--", "/hello")


def test_a_full_disk_is_named_and_space_mends_it(own_store, tmp_path):
    (tmp_path / "small").mkdir()
    script = """set -e
        mount -t tmpfs -o size=200M small small
        cp -a store/. small
        export VMM_HOME=$PWD/small
        mount -o remount,size=$(($(du -sk small | cut -f1) + 1024))k small
        find small | sort >before
        vmm run static -- /hello 2>complaint || echo $?
        find small | sort >after
        mount -o remount,size=200M small
        vmm run static -- /hello"""
    done = subprocess.run(
        [*PRIVATE_MOUNTS, "sh", "-c", script],
        cwd=tmp_path,
        capture_output=True,
        timeout=PATIENCE,
        check=False,
    )
    assert done.stdout.split() == [b"125", b"hello"], done.stderr
    (line,) = (tmp_path / "complaint").read_text().splitlines()
    assert "space" in line or "full" in line
    assert (tmp_path / "after").read_text() == (tmp_path / "before").read_text()


def test_a_start_that_fails_at_any_step_leaves_nothing(vmm):
    # Each further descriptor lets the start get one step further.
    vmm("run", "static", "--", "/hello")
    wait_until_all_end(vmm)
    before = vmm.files()
    for limit in range(4, 200):
        prefix = ["prlimit", f"--nofile={limit}"]
        done = vmm("run", "static", "--", "/hello", prefix=prefix, status=None)
        wait_until_all_end(vmm)
        assert vmm.files() <= before, (limit, done.stderr)
        if done.returncode == 0:
            break
        assert (done.returncode, len(done.stderr.splitlines())) == (125, 1), (limit, done.stderr)
    assert done.stdout == b"hello\n" and limit > 4


def test_an_unreadable_kvm_device_names_the_remedy(vmm, tmp_path):
    # Seen only by this command, which has no capability to override the mode.
    (tmp_path / "kvm").touch(mode=0)
    script = f'mount --bind {tmp_path}/kvm /dev/kvm && exec setpriv --bounding-set=-all "$@"'
    prefix = [*PRIVATE_MOUNTS, "sh", "-c", script, "sh"]
    line = fails_cleanly(vmm, "run", "static", "--", "/hello", prefix=prefix)
    assert "/dev/kvm" in line and "kvm group" in line
    assert "kvm group" in vmm.text("doctor", prefix=prefix, status=1)


def test_doctor_passes_where_guests_run(vmm):
    report = vmm.json("doctor", "--json")
    assert report["ready"] and all(
        check["ok"] for check in report["checks"] if check["name"] != "cgroup"
    )
    assert report["checks"][-1]["detail"].endswith("kernel-lean")
