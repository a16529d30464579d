"""`--attach`: an image as a shared, read-only disk."""

import os

import pytest
from jail_tools import overruns, trail
from snapshot_tools import DROP_CACHES, ROOT, layers_of, private_store, store_at

IN_HOME = "/home/user/sets/more"
FLAGS = ("--attach", "data:/data", "--attach", f"more:v1:{IN_HOME}")
SHOWN = [{"image": "data", "path": "/data"}, {"image": "more:v1", "path": IN_HOME}]
READ = f"{DROP_CACHES}; cat /data/word {IN_HOME}/word"


def import_data(vmm, folder, name, word):
    source = folder / word
    source.mkdir()
    (source / "word").write_text(word)
    (source / "bulk").write_bytes(os.urandom(1 << 20))
    vmm("image", "import", source, name)
    (layer,) = layers_of((vmm.home / "images" / name).read_bytes())
    return vmm.home / "layers" / layer


def words(vmm, *command):
    return vmm.text(command[0], *ROOT, *command[1:], "--", "sh", "-c", READ)


@pytest.fixture
def store(vmm, tmp_path):
    with private_store(vmm) as own:
        own.data_layer = import_data(own, tmp_path, "data", "one")
        import_data(own, tmp_path, "more:v1", "two")
        yield own


def check_root_cannot_write(store, sandbox):
    before = store.data_layer.read_bytes()
    attempts = "touch /data/x; mount -o remount,rw /data; touch /data/x; blockdev --setrw /dev/vdb"
    store.sh(sandbox, f"{attempts}; ! dd if=/dev/zero of=/dev/vdb count=8 conv=fsync", *ROOT)
    assert store.sh(sandbox, "ls /data").split() == ["bulk", "lost+found", "word"]
    assert store.data_layer.read_bytes() == before


def check_pools(store):
    store("pool", *FLAGS, "busybox")
    assert store.json("pool", "ls", "--json")[0]["attach"] == SHOWN
    store("run", "busybox", "--", "test", "!", "-e", "/data")
    claimed = store.text("create", *FLAGS[2:], "--attach", "data:/data/:ro", "busybox")
    (start,) = trail(store, claimed, "start")
    assert start["pooled"] and start["attach"] == SHOWN
    assert words(store, "exec", claimed) == "onetwo"
    store("rm", claimed)


def test_attached_images_last_through_all_that_a_sandbox_does(store, tmp_path):
    sandbox = store.text("create", *FLAGS, "busybox")
    assert store.sh(sandbox, f"cat /data/word {IN_HOME}/word; touch mine") == "onetwo"
    check_root_cannot_write(store, sandbox)
    check_pools(store)
    store("snapshot", sandbox, "taken")
    assert store.data_layer.name in layers_of((store.home / "snapshots/taken").read_bytes())
    assert store.text("diff", sandbox, "taken") == ""
    assert words(store, "run", "--read-only", *FLAGS, "taken") == "onetwo"
    assert "this one has data:/data, more:v1:" in store.fails("create", *FLAGS[:2], "taken")

    import_data(store, tmp_path, "data", "new")
    assert "attachments are fixed" in store.fails("create", *FLAGS, "taken")
    store("pool", "rm", "busybox")
    store("image", "rm", "data", "more:v1")
    store("gc", "--verify")
    assert not list((store.home / "templates").glob("*-" + "[0-9a-f]" * 16))
    store("rollback", sandbox, "taken")
    child = store.text("fork", sandbox)
    store("pause", sandbox)
    assert (
        store.json("inspect", sandbox)["attach"] == store.json("inspect", child)["attach"] == SHOWN
    )
    assert words(store, "exec", sandbox) == words(store, "exec", child) == "onetwo"

    read_data = "dd if=/data/bulk of=/dev/null bs=128k count=2 iflag=direct"
    store.sh(child, f"{read_data}; sync")  # so that the second time needs no other disk
    store("update", child, "--disk-rate", "128K")
    store.sh(child, read_data)
    assert overruns(store, child)["disk_rate"]

    store("rm", "--all")
    store("snapshot", "rm", "taken")
    store("gc")
    assert not store.data_layer.exists()


@pytest.mark.soak
def test_a_read_only_machine_a_replaced_image_and_an_export(store, tmp_path):
    sandbox = store.text("create", "--read-only", *FLAGS, "busybox")
    assert store.sh(sandbox, f"touch sets/../mine; cat /data/word {IN_HOME}/word") == "onetwo"
    import_data(store, tmp_path, "data", "new")
    assert words(store, "run", "--read-only", *FLAGS, "busybox") == "newtwo"
    store("snapshot", sandbox, "taken")
    store("snapshot", "export", "taken", tmp_path / "taken")
    with store_at(store.home.with_name("other")) as other:
        other("snapshot", "import", tmp_path / "taken")
        assert words(other, "run", "taken") == "onetwo"
    on_a_file = ("--attach", "data:/bin/busybox")
    assert "cannot mount an attached image" in store.fails("create", *on_a_file, "busybox")


@pytest.mark.native
@pytest.mark.parametrize(
    ("specs", "message"),
    [
        (["static"], "an image and an absolute path"),
        (["static:data"], "an image and an absolute path"),
        (["./folder:/data"], "not a folder"),
        (["static:/data:rw"], "always read-only"),
        (["static:/"], "the guest needs"),
        (["static:/proc/x"], "the guest needs"),
        (["static:/a/../etc"], "may not hold"),
        (["static:/" + "x" * 255], "at most 255 bytes"),
        (["static:/a", "static:/a/"], "overlap"),
        (["static:/a/b", "static:/a-b", "static:/a"], "overlap"),
        ([f"static:/{n}" for n in range(9)], "at most 8 times"),
        (["missing:/data"], "cannot attach missing: there is no such image"),
    ],
)
def test_bad_attachments_are_refused_before_anything_starts(own_store, specs, message):
    before = own_store.files()
    assert message in own_store.fails("create", *(f"--attach={spec}" for spec in specs), "static")
    assert own_store.files() == before
