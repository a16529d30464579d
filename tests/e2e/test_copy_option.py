"""`--copy`: the files that a sandbox starts with."""

import os

import pytest
from harness import wait_until
from jail_tools import trail
from snapshot_tools import states


@pytest.fixture
def project(tmp_path):
    top = tmp_path / "my:project"
    (top / ".git/hooks").mkdir(parents=True)
    (top / ".git/config").write_text("[core]\n")
    (top / "main.sh").write_text("#!/bin/sh\necho hello\n")
    (top / "main.sh").chmod(0o750)
    (top / "link").symlink_to("main.sh")
    return top


def copies(*pairs):
    return [f"--copy={host}:{guest}" for host, guest in pairs]


def test_files_are_in_place_for_the_command(vmm, project):
    script = project / "main.sh"
    flags = copies((".", "/srv/new/work"), (project, "/tmp"), (project, "proj"))
    flags += copies((script, "/opt/renamed"), (script, "/opt/made/"), (script, "/opt"))
    check = """
        /srv/new/work/link; readlink /tmp/link; stat -c '%U %a' proj/main.sh /srv/new /tmp
        ls /opt/renamed /opt/made/main.sh /opt/main.sh | wc -l; cat
    """
    output = vmm.text("run", "-i", *flags, "busybox", "sh", "-c", check, cwd=project, input=b"in")
    assert output.splitlines() == [
        "hello",
        "main.sh",
        "user 750",
        "user 755",
        "root 1777",
        "3",
        "in",
    ]

    flags = ["-u", "1234:5", *copies((project, "/work"))]
    sandbox = vmm.text("run", "-d", *flags, "busybox", "sleep", "1000")
    assert vmm.sh(sandbox, "stat -c %u:%g /work /work/link", "-u", "root") == "1234:5\n1234:5"


def test_protection_covers_the_copy_and_no_process_comes_between(vmm, small_sandbox, project):
    (project / "zeros").write_bytes(bytes(2 << 20))  # it is sent after .git, and takes a while
    meddle = "while :; do echo 2>/dev/null >>proj/.git/config; sleep 0.01; done"
    vmm("exec", "-d", small_sandbox, "sh", "-c", meddle)
    vmm("snapshot", small_sandbox, "meddling")
    vmm("rm", small_sandbox)
    flags = copies((project, "proj"), (project, "/srv/deep"))
    sandbox = vmm.text("create", *flags, "--protect=proj/.git/", "--protect=config", "meddling")
    check = """
        touch proj/new /srv/deep/.git/index; wc -c <proj/.git/config; cat /run/vmm/generation
        for file in proj/.git/new /srv/deep/.git/hooks/x; do touch $file || echo kept; done
    """
    assert vmm.sh(sandbox, check).split() == ["7", "2", "kept", "kept"]


def test_pooled_and_read_only_sandboxes_take_copies(vmm, project):
    vmm("pool", "busybox", "--min", 2)
    flags = [*copies((project, "proj")), "--protect", "proj/main.sh"]
    sandbox = vmm.text("create", *flags, "busybox")
    assert trail(vmm, sandbox, "start")[0]["pooled"]
    assert vmm.sh(sandbox, "proj/link; rm -f proj/main.sh || echo kept") == "hello\nkept"
    assert vmm.text("run", *flags[:1], "busybox", "proj/link") == "hello"
    vmm("pool", "rm", "busybox")

    vmm("snapshot", sandbox, "taken")
    flags = ["--read-only", "--name", "unlucky", *copies((project, "/tmp/work"))]
    assert "copy into the home" in vmm.fails("create", *flags, *copies((project, "/work")), "taken")
    assert list(states(vmm)) == [sandbox]
    assert vmm.text("run", *flags, "--protect=/tmp/work", "taken", "/tmp/work/link") == "hello"


def test_a_client_that_is_killed_while_copying_leaves_no_sandbox(vmm, project):
    (project / "large").write_bytes(os.urandom(8 << 20))
    flags = ["--disk-rate", "64K", "--name", "slow", *copies((project, "proj")) * 200]
    with vmm.spawn("create", *flags, "busybox") as client:
        wait_until(lambda: b"proj" in vmm("audit", "slow", status=None).stdout, "the copy begins")
        with vmm.spawn("exec", "slow", "echo", "too early") as early:
            client.kill()
            assert early.communicate()[0] == b"" and early.returncode == 125
    wait_until(lambda: not states(vmm), "the sandbox has gone")


@pytest.mark.native
@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("/nowhere:/work", "No such file"),
        ("/tmp", "needs HOST:GUEST"),
        (":/work", "needs HOST:GUEST"),
        ("/tmp:", "needs HOST:GUEST"),
        ("/tmp:/" + "x" * 5000, "too long"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_copy_is_refused_before_anything_starts(own_store, spec, message):
    before = own_store.files()
    assert message.lower() in own_store.fails("create", "--copy", spec, "static").lower()
    assert own_store.files() == before
