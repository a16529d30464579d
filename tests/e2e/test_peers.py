"""The benchmark's peers. Their figures are not judged here."""

import platform
import shutil
from pathlib import Path

from harness import repeats

QUICKLY = ("--image", "busybox", "--mem", "128M", "-n", "1", "--json")
PROGRAMS = {
    "qemu": f"qemu-system-{platform.machine()}",
    "firecracker": "firecracker",
    "bubblewrap": "bwrap",
}


def test_a_peer_that_is_installed_is_measured(vmm):
    vms = [peer for peer in ("qemu", "firecracker") if shutil.which(PROGRAMS[peer])]
    for peer in repeats(["bubblewrap"], ["bubblewrap", *vms]):
        results = vmm.json("bench", peer, *QUICKLY)["results"]
        assert [(result["subject"], result["variant"]) for result in results] == [
            (peer, "with process start"),
            *([(peer, "without process start")] if peer in vms else []),
        ]
        assert all(result["p50"] > 0 for result in results)


def test_a_command_that_fails_in_a_peer_gives_no_figure(vmm):
    done = vmm("bench", "bubblewrap", *QUICKLY, "--", "false", status=125)
    assert b"status 1" in done.stderr
    assert b"p50" not in done.stdout


def test_a_missing_peer_is_named_and_skipped(vmm):
    only_vmm = {"PATH": str(Path(shutil.which("vmm")).parent)}
    report = vmm.json("bench", *PROGRAMS, *QUICKLY, env=only_vmm)
    assert report["results"] == []
    assert [entry["reason"] for entry in report["skipped"]] == [
        f"there is no {program} on PATH" for program in PROGRAMS.values()
    ]
