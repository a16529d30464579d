"""Removing, copying, exporting, checking and compacting snapshots."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from harness import repeats, wait_until
from snapshot_tools import (
    DROP_CACHES,
    ROOT,
    create_with_state,
    layers_of,
    private_store,
    read_state,
    scratch_folder,
    snapshots,
    store_at,
    write_state,
)


def test_removing_a_parent_breaks_no_child_and_the_last_removal_frees_everything(vmm):
    with private_store(vmm) as store:
        files = store.files()
        sandbox = create_with_state(store, "parent")
        store("snapshot", sandbox, "parent")
        clone = store.text("create", "parent")
        store("snapshot", sandbox, "child")
        store("rm", sandbox)
        store("snapshot", "rm", "parent")
        store("gc")
        assert snapshots(store)["child"]["parent"] is None
        assert read_state(store, "child", "run") == "parent"
        store("snapshot", "rm", "child")
        store("gc")
        assert read_state(store, store.text("fork", clone)) == "parent"
        store("rm", "--all")
        store("gc")
        assert store.files() == files


def test_a_copy_of_the_store_works_without_the_original(vmm):
    with scratch_folder(vmm) as folder, store_at(folder / ("long" * 30)) as copy:
        with private_store(vmm) as store:
            sandbox = create_with_state(store, "snapshot", "--name", "moved")
            store("snapshot", sandbox, "saved")
            write_state(store, sandbox, "paused")
            store("pause", sandbox)
            subprocess.run(["cp", "-a", store.home, copy.home], check=True)
        assert read_state(copy, "moved") == "paused"
        copy("rollback", "moved", "saved")
        assert read_state(copy, "moved") == "snapshot"
        copy("gc", "--verify")


def test_an_export_is_self_contained_and_a_bad_one_changes_nothing(vmm):
    sandbox = create_with_state(vmm, "exported")
    vmm("snapshot", sandbox, "travels")
    with scratch_folder(vmm) as folder, store_at(folder / "store") as empty:
        vmm("snapshot", "export", "travels", folder / "good")
        good = (folder / "good").read_bytes()
        assert len(good) < snapshots(vmm)["travels"]["total_bytes"]
        assert snapshots(empty) == {}
        files = empty.files()
        for reason, content in {
            "truncated": good[: len(good) // 8],
            "damaged": good[:-6] + bytes([good[-6] ^ 1]) + good[-5:],
            "newer": good[:8] + b"\x63" + good[9:],
            "not a file from": b"#!/bin/sh\n" * 9,
        }.items():
            (folder / "bad").write_bytes(content)
            line = empty.fails("snapshot", "import", folder / "bad")
            assert reason in line and str(folder / "bad") in line
            assert empty.files() == files
        assert empty.text("snapshot", "import", "-", input=good) == "travels"
        assert "already exists" in empty.fails("snapshot", "import", folder / "good")
        assert read_state(empty, "travels", "run") == "exported"


def test_verify_names_the_snapshot_with_a_flipped_byte(vmm):
    with private_store(vmm) as store:
        shared = set((store.home / "layers").iterdir())
        sandbox = create_with_state(store, "flipped")
        store("snapshot", sandbox, "victim")
        store("rm", sandbox)
        assert store.json("gc", "--verify", "--json")["problems"] == []
        with open(min(set((store.home / "layers").iterdir()) - shared), "r+b") as layer:
            byte = layer.read(1)[0]
            layer.seek(0)
            layer.write(bytes([byte ^ 1]))
        line = store.fails("gc", "--verify")
        assert "checksum" in line and "vmm snapshot rm victim" in line
        assert "checksum" in store.fails("snapshot", "export", "victim")
        store("snapshot", "rm", "victim")
        store("gc", "--verify")


def test_a_deep_chain_is_compacted_in_the_background(vmm):
    sandbox = vmm.text("create", "busybox")
    head = vmm.home / "sandboxes" / sandbox / "head"
    depth = repeats(20, 250)
    for level in range(depth):
        vmm.sh(sandbox, f"echo {level} > {level}; sync", "--atomic")
    wait_until(lambda: len(layers_of(head.read_bytes())) <= 16, "the chain is compacted")
    vmm("gc")
    vmm("pause", sandbox)
    files = vmm.sh(sandbox, f"{DROP_CACHES}; cat /home/user/*", *ROOT)
    assert sorted(map(int, files.split())) == list(range(depth))


def test_concurrent_commands_are_safe(vmm):
    with private_store(vmm) as store, ThreadPoolExecutor(8) as pool:
        source = create_with_state(store, "shared")

        def branch(worker):
            for number in range(repeats(1, 15)):
                name = f"branch-{worker}-{number}"
                child = store.text("fork", source)
                store("snapshot", child, name)
                write_state(store, child, "discarded")
                store("pause", child)
                store("rollback", child, name)
                store("snapshot", "rm", name)
                assert read_state(store, child) == "shared"
                store("rm", child)

        rivals = [pool.submit(store, "snapshot", source, "one", status=None) for _ in range(3)]
        workers = [pool.submit(branch, worker) for worker in range(3)]
        while not all(worker.done() for worker in workers):
            store("gc")
            snapshots(store)
        for worker in workers:
            worker.result()
        assert sorted(rival.result().returncode for rival in rivals) == [0, 125, 125]
        assert read_state(store, "one", "run") == "shared"
        store("gc", "--verify")
