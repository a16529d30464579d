"""Listing what has changed since a snapshot."""

from snapshot_tools import states

BEFORE = """
mkdir -p old/deep; echo 1 > old/deep/file; ln -s same link
for name in same edited removed chmodded retyped; do echo 1 > $name; done
"""
AFTER = """
cp -p edited /dev/shm/times; echo 2 > edited; touch -r /dev/shm/times edited
rm -r old removed retyped; mkdir retyped new; chmod +x chmodded; ln -sf edited link
cat same; touch new/file "$(printf 'odd\\033name')"
"""


def test_diff_lists_changes_that_are_only_in_the_guests_cache(vmm):
    sandbox = vmm.text("create", "busybox")
    vmm.sh(sandbox, BEFORE)
    vmm("snapshot", sandbox, "before")
    assert vmm.text("diff", sandbox, "before") == ""
    vmm.sh(sandbox, AFTER)
    changes = {
        entry["path"].removeprefix("/home/user/"): entry["change"]
        for entry in vmm.json("diff", "--json", sandbox, "before")
    }
    assert changes == {
        **dict.fromkeys(["new", "new/file", "odd\x1bname"], "added"),
        **dict.fromkeys(["edited", "chmodded", "retyped", "link"], "changed"),
        **dict.fromkeys(["old", "old/deep", "old/deep/file", "removed"], "removed"),
    }
    assert "added   /home/user/odd\\x1bname" in vmm.text("diff", sandbox, "before").splitlines()
    assert states(vmm) == {sandbox: "running"}
    assert "no snapshot absent" in vmm.fails("diff", sandbox, "absent")
