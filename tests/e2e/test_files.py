"""The agent's file requests, and `vmm cp`."""

import errno
import os
import random
import socket

import pytest
from agent_client import (
    HELLO,
    LIST,
    MKDIR,
    MOVE,
    READ,
    REMOVE,
    STAT,
    WAKE,
    WRITE,
    Agent,
    decode,
    receive,
    send,
)


@pytest.fixture
def agent(vmm, small_sandbox):
    return Agent(vmm, small_sandbox)


def error_of(call, *args, **fields):
    with pytest.raises(OSError) as raised:
        call(*args, **fields)
    return raised.value.errno


def test_files_are_written_and_read_whole_or_in_part(agent):
    data = random.Random(2).randbytes(300_000)
    agent.request(WRITE, data, path="new/file", parents=1, mode=0o640)
    assert agent.read("/home/user/new/file") == data
    agent.request(WRITE, b"patch", path="new/file", offset=10)
    assert agent.read("new/file", offset=8, length=9) == data[8:10] + b"patch" + data[15:17]
    (entry,) = agent.entries(STAT, "new/file")
    assert [entry[name] for name in ("type", "mode", "uid", "size")] == [1, 0o640, 1000, 300_000]


def test_directories_are_made_listed_moved_and_removed(agent):
    agent.request(MKDIR, path="top/a/b", parents=1)
    agent.request(WRITE, b"", path="top/file")
    agent.request(MOVE, path="top/file", new_path="top/a/moved")
    listed = [(entry["depth"], entry["name"]) for entry in agent.entries(LIST, "top", depth=2)]
    assert listed == [(1, "a"), (2, "b"), (2, "moved")]
    assert error_of(agent.request, REMOVE, path="top") == errno.ENOTEMPTY
    agent.request(REMOVE, path="top", recursive=1)
    assert error_of(agent.request, STAT, path="top") == errno.ENOENT


def test_file_requests_have_the_users_rights(agent):
    assert error_of(agent.request, WRITE, b"", path="/etc/passwd") == errno.EACCES
    agent.request(WRITE, b"secret", path="/root/key", user="root", mode=0o600)
    assert error_of(agent.request, READ, path="/root/key") == errno.EACCES
    assert agent.entries(STAT, "/bin/sh")[0]["target"] == "busybox"


def test_bad_requests_are_refused_and_the_next_one_works(agent):
    assert error_of(agent.request, 0x3F) == errno.ENOTSUP
    assert error_of(agent.request, WAKE) == errno.ENOTSUP
    assert error_of(agent.request, READ) == errno.EINVAL
    with agent.open(socket.socket.connect, "socket") as stream:
        send(stream, HELLO, version=2)
        assert error_of(receive, stream) == errno.EPROTONOSUPPORT
    assert decode(agent.request(HELLO)[0][1])["revision"] >= 1


def describe(top):
    def one(path):
        status = path.lstat()
        if path.is_symlink():
            return os.readlink(path)
        content = None if path.is_dir() else (path.read_bytes(), status.st_nlink)
        return status.st_mode, status.st_mtime_ns, content

    return {path.relative_to(top): one(path) for path in top.rglob("*")}


def test_a_tree_goes_in_and_out_with_its_modes_times_and_links(vmm, small_sandbox, tmp_path):
    tree = tmp_path / "tree"
    (tree / "empty").mkdir(parents=True, mode=0o700)
    (tree / "a b é").write_bytes(random.Random(3).randbytes(200_000))
    (tree / "script").write_text("#!/bin/sh\necho ran\n")
    (tree / "script").chmod(0o751)
    (tree / "twin").hardlink_to(tree / "script")
    (tree / "link").symlink_to("script")
    (tree / "dangling").symlink_to("/no/such/file")
    vmm("cp", tree, f"{small_sandbox}:/tmp/")
    assert vmm.sh(small_sandbox, "/tmp/tree/link") == "ran"
    vmm("cp", f"{small_sandbox}:/tmp/tree", tmp_path / "back")
    assert describe(tmp_path / "back") == describe(tree)


def test_copying_a_missing_file_names_it(vmm, small_sandbox, tmp_path):
    assert "/absent" in vmm.fails("cp", f"{small_sandbox}:/absent", tmp_path / "out")
    assert "absent" in vmm.fails("cp", tmp_path / "absent", f"{small_sandbox}:/tmp")
    assert list(tmp_path.iterdir()) == []
