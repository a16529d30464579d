"""Guest root stops the agent, takes its socket, and answers with whatever the test says."""

import os
import random
import struct

import agent_client as protocol
import pytest
from agent_client import DATA, ENTRY, ERROR, EXIT, OK, STARTED, STDOUT, Agent, encode
from harness import PATIENCE, repeats, wait_until
from jail_tools import MIB, install_mischief, is_harmless, peak_bytes, process_of, trail
from processes import wait_until_all_end
from snapshot_tools import ROOT, states

PORT = 5000
COMMAND = 0x45
THEN_CLOSE, THEN_SILENCE, THEN_REPEAT = range(3)
FILE, DIRECTORY, SYMLINK, DEVICE, HARD_LINK = 1, 2, 3, 6, 8
TAG_COMMAND, TAG_PID, TAG_LINK = 20, 21, 61
# Gives the agent a second, where it would have a minute.
IMPATIENT = {"VMM_DEADLINE_SCALE": "0.017"}


def frame(kind, payload=b"", version=1):
    return struct.pack("<IHH", len(payload), kind, version) + payload


def number(tag, value):
    return protocol.join_fields([(tag, struct.pack("<Q", value))])


def entry(name, depth, kind, more=b"", mode=0o755, **fields):
    return frame(ENTRY, encode(name=name, depth=depth, type=kind, mode=mode, **fields) + more)


def file_entry(name, depth, **fields):
    return entry(name, depth, FILE, size=5, **fields) + frame(DATA, b"owned")


IDENTITY = number(TAG_COMMAND, 1) + number(TAG_PID, 2)
BEGUN = frame(STARTED, IDENTITY)
TOP = entry("top", 0, DIRECTORY)


class Impostor:
    def __init__(self, sandbox, control):
        self.sandbox, self.control = sandbox, control

    def answers(self, data, ending=THEN_CLOSE):
        self.control.sendall(struct.pack("<II", ending, len(data)) + data)
        assert self.control.recv(1) == b"!"


def replace_agent(vmm, **options):
    return take_over_agent(vmm, vmm.text("create", "busybox", **options))


def take_over_agent(vmm, sandbox):
    install_mischief(vmm, sandbox)
    with Agent(vmm, sandbox).listen(PORT) as listener:
        vmm("exec", "-d", *ROOT, sandbox, "mischief", "agent", PORT)
        control, _ = listener.accept()
    control.settimeout(PATIENCE)
    return Impostor(sandbox, control)


@pytest.fixture
def impostor(vmm):
    made = replace_agent(vmm)
    with made.control:
        yield made
    assert states(vmm) == {made.sandbox: "running"}
    assert peak_bytes(process_of(vmm.json("inspect", made.sandbox), "keeper")) < 32 * MIB
    vmm("rm", made.sandbox)
    assert trail(vmm, made.sandbox)[-1]["event"] == "end"


def commands(sandbox, folder):
    (folder / "source").write_bytes(bytes(1000))
    return [
        ["exec", sandbox, "true"],
        ["ps", sandbox],
        ["cp", f"{sandbox}:/file", folder / "copy"],
        ["cp", folder / "source", f"{sandbox}:/file"],
        ["attach", sandbox, 1],
        ["kill", sandbox, 1],
    ]


def test_garbage_is_an_error_of_one_harmless_line(vmm, impostor, tmp_path):
    impostor.answers(BEGUN + frame(STDOUT, b"forged") + frame(EXIT, encode(outcome=0, exit_code=7)))
    assert vmm.text("exec", impostor.sandbox, "true", status=7) == "forged"
    noise = random.Random(1)
    garbage = [
        b"",
        b"\1\2\3",
        struct.pack("<IHH", 0xFFFFFFFF, STDOUT, 1),
        frame(OK, version=2),
        frame(0x7777),
        frame(STARTED, b"\xff" * 9),
        frame(STDOUT, bytes(100))[:50],
        frame(ERROR, encode(code=1 << 63, message="\x1b[2J\x9b\nvmm: " + "%n" * 5000)),
        BEGUN + frame(EXIT, encode(outcome=99, exit_code=1 << 40)),
        *(noise.randbytes(70_000) for _ in range(repeats(1, 100))),
    ]
    for index, answer in enumerate(garbage):
        impostor.answers(answer)
        every = commands(impostor.sandbox, tmp_path)
        for command in repeats([every[0], every[1 + index % 5]], every):
            assert is_harmless(vmm.fails(*command).encode()), (answer[:40], command)
    assert os.listdir(tmp_path) == ["source"]


def test_silence_and_endless_answers_do_not_hang_a_command(vmm, impostor, tmp_path):
    sandbox = impostor.sandbox
    vmm("snapshot", sandbox, "before")
    impostor.answers(b"", THEN_SILENCE)
    for command in [*commands(sandbox, tmp_path), ["diff", sandbox, "before"]]:
        vmm.fails(*command, env=IMPATIENT)
    impostor.answers(BEGUN, THEN_SILENCE)
    vmm.fails("exec", "--timeout", "100ms", sandbox, "true", env=IMPATIENT)
    impostor.answers(BEGUN + frame(STDOUT, bytes(60_000)), THEN_REPEAT)
    vmm.fails("exec", "--timeout", "100ms", sandbox, "true", env=IMPATIENT)
    listed = IDENTITY + encode(user="root", arg=["x" * 4000])
    impostor.answers(frame(COMMAND, listed) * 16, THEN_REPEAT)
    vmm.fails("ps", sandbox)
    impostor.answers(TOP + entry("same", 1, DIRECTORY) * 100, THEN_REPEAT)
    vmm.fails("diff", sandbox, "before")


def test_a_copy_writes_nothing_outside_its_destination(vmm, impostor, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_text("mine")
    before = (outside.stat(), (outside / "file").stat())

    def copy(tree, name):
        impostor.answers(tree + frame(OK))
        return vmm("cp", f"{impostor.sandbox}:/tree", tmp_path / name, status=None).returncode

    assert copy(TOP + file_entry("file", 1, mode=0o6755), "honest") == 0
    assert (tmp_path / "honest/file").read_text() == "owned"
    assert not (tmp_path / "honest/file").stat().st_mode & 0o6000
    to_folder = entry("link", 1, SYMLINK, target=str(outside))
    to_file = entry("link", 1, SYMLINK, number(TAG_LINK, 1), target=str(outside / "file"))
    trees = [
        file_entry("../outside", 0),
        entry("top", 0, SYMLINK, target=str(outside)) + file_entry("file", 1),
        TOP + file_entry("../outside/file", 1),
        TOP + file_entry(str(outside / "file"), 1),
        TOP + entry("..", 1, DIRECTORY) + file_entry("new", 2),
        TOP + to_folder + file_entry("file", 2),
        TOP + to_folder + entry("link", 1, DIRECTORY, mode=0o777) + file_entry("new", 2),
        TOP + to_file + file_entry("link", 1),
        TOP + to_file + entry("other", 1, HARD_LINK, number(TAG_LINK, 1)) + frame(DATA, b"owned"),
        TOP + entry("device", 1, DEVICE),
    ]
    for index, tree in enumerate(trees):
        assert copy(tree, f"copy-{index}") in (0, 125)
    assert all(name.startswith(("copy-", "honest", "outside")) for name in os.listdir(tmp_path))
    for path, was in zip((outside, outside / "file"), before, strict=True):
        assert path.stat().st_ctime_ns == was.st_ctime_ns
    assert os.listdir(outside) == ["file"] and (outside / "file").read_text() == "mine"
    assert not any(path.is_char_device() for path in tmp_path.glob("copy-*/device"))


@pytest.mark.parametrize(
    ("answer", "ending"),
    [(b"\xff" * 100, THEN_CLOSE), (b"\1", THEN_SILENCE)],
    ids=["noise", "half"],
)
def test_an_agent_that_does_not_wake_up_leaves_nothing_running(vmm, answer, ending):
    impostor = replace_agent(vmm)
    with impostor.control:
        impostor.answers(answer, ending)
        vmm("snapshot", impostor.sandbox, "hostile")
        vmm.fails("create", "hostile", env=IMPATIENT)
        assert states(vmm) == {impostor.sandbox: "running"}
        # This too needs the agent's answer, and must not keep the sandbox from being removed.
        with vmm.spawn("update", impostor.sandbox, "--pids", 10) as update:
            wait_until(lambda: trail(vmm, impostor.sandbox, "update"), "the agent is asked")
            vmm("rm", impostor.sandbox)
            assert update.wait(PATIENCE) == 125
    wait_until_all_end(vmm)
    assert os.listdir(vmm.home / "sandboxes") == []
    assert trail(vmm, impostor.sandbox, "stop", "end")
