"""The Python client with no VM: its codec, a scripted hostile guest, and its installation."""

import inspect
import json
import os
import random
import re
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from harness import PATIENCE, Vmm, repeats
from python_client import SOURCE, client, open_descriptors, sandbox_class

wire = client.wire
pytestmark = pytest.mark.native

ID = "0123456789ab"
FILE, DIRECTORY, SYMLINK, DEVICE, HARD_LINK = 1, 2, 3, 6, 8
OK = wire.frame(wire.OK)
BEGUN = wire.message(wire.STARTED, command=1, pid=2)
ENDED = wire.message(wire.EXIT, outcome=0, exit_code=0)


def entry(name, depth, kind, **fields):
    return wire.message(wire.ENTRY, name=name, depth=depth, type=kind, **{"mode": 0o755} | fields)


def output(*events):
    lines = b"".join(e if isinstance(e, bytes) else json.dumps(e).encode() + b"\n" for e in events)
    return BEGUN + b"".join(wire.raw_frames(wire.STDOUT, lines)) + ENDED


TOP = entry("top", 0, DIRECTORY)
OWNED = wire.frame(wire.DATA, b"owned")


class Impostor:
    """Listens in a store with a long path, and answers every request with `answer`."""

    def __init__(self, folder):
        self.home = folder / ("long" * 40)
        (self.home / "sandboxes" / ID).mkdir(parents=True)
        self.listener = socket.create_server(str(folder / "s"), family=socket.AF_UNIX)
        (folder / "s").rename(self.home / "sandboxes" / ID / "socket")
        self.answer, self.hangs_up = b"", True
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

    def serve(self):
        while True:
            try:
                connection, _ = self.listener.accept()
            except OSError:
                return
            threading.Thread(target=self.reply, args=[connection]).start()

    def reply(self, connection):
        with connection, suppress(ConnectionError):
            request = connection.recv(1 << 20)
            if request[4:5] == bytes([wire.SIGNAL]):
                connection.sendall(OK)
            else:
                connection.sendall(BEGUN + ENDED if b"--start" in request else self.answer)
            if not self.hangs_up:
                connection.recv(1)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.listener.close()


@pytest.fixture(params=["sync", "async"])
def answering(request, tmp_path_factory):
    """Gives a sandbox whose guest answers with these bytes."""
    impostor = Impostor(tmp_path_factory.mktemp("s"))
    with sandbox_class(request.param) as kind:
        sandbox = kind.connect(ID, home=impostor.home)

        def prepare(answer, hangs_up=True):
            impostor.answer, impostor.hangs_up = answer, hangs_up
            return sandbox

        yield prepare
    impostor.close()


def test_the_codec_agrees_with_the_docs():
    docs = SOURCE.parents[1] / "docs"
    table = (docs / "agent-protocol.md").read_text()
    for name, tag in (wire.AGENT_TAGS | wire.DENIAL_TAGS).items():
        assert f"| {tag} | `{name}` |" in table
    for kind, name in re.findall(r"\| (0x\w\w) \| `(\w+)`", table):
        assert getattr(wire, name, int(kind, 16)) == int(kind, 16)

    sent = wire.message(wire.EXEC, arg=["a", "é"], cwd=None, stdin=False, timeout_ms=5)
    assert sent[8:] == bytes.fromhex(
        "0a00 02000000 6100 0a00 03000000 c3a900 0e00 08000000 05"
    ) + bytes(7)
    decoder, frames = wire.Decoder(), []
    for byte in sent + OK:
        decoder.feed(bytes([byte]))
        frames += filter(None, [decoder.take()])
    assert frames == [(wire.EXEC, sent[8:]), (wire.OK, b"")]
    assert frames[0].fields().strings("arg") == ["a", "é"]


def test_bad_arguments_are_refused_before_anything_is_sent(answering):
    sandbox = answering(BEGUN + ENDED)
    assert sandbox.exec("true").ok
    for command, keywords in [
        ("a\0b", {}),
        ("x" * (1 << 20), {}),
        ("true", {"timeout": 0}),
        ("true", {"env": {"A=B": "c"}}),
        ("true", {"writable": []}),
        ("true", {"writable": "/tmp"}),
    ]:
        with pytest.raises(ValueError):
            sandbox.exec(command, **keywords)
    with pytest.raises(ValueError, match="offset"):
        sandbox.read("file", offset=-1)


def test_hostile_frames_become_typed_errors(answering, monkeypatch):
    for answer in [
        struct.pack("<IHH", 1 << 31, wire.STDOUT, 1),
        struct.pack("<IHH", 0, wire.OK, 2),
        wire.frame(wire.STDOUT, b"before it began"),
        wire.frame(wire.STARTED, b"\x14\0\xff\xff\xff\xff"),
        wire.message(wire.STARTED, command="text"),
        wire.message(wire.ERROR, code=1 << 40, message="x"),
        BEGUN + wire.frame(wire.STDOUT),
        BEGUN + BEGUN,
        BEGUN + wire.message(wire.EXIT, outcome=0),
        BEGUN + wire.message(wire.EXIT, outcome=9, exit_code=0),
        BEGUN + wire.message(wire.EXIT, outcome=0, exit_code=256),
        BEGUN + wire.message(wire.EXIT, outcome=1, signal=65),
    ]:
        with pytest.raises(client.ProtocolError):
            answering(answer).exec("true")
    with pytest.raises(client.Disconnected):
        answering(BEGUN[:-1]).exec("true")
    with pytest.raises(PermissionError) as caught:
        answering(wire.message(wire.ERROR, code=13, message="\x1b[2J\n" * 9999)).read("file")
    assert str(caught.value).isprintable() and len(str(caught.value)) < 4096
    with pytest.raises(client.TooLarge):
        answering(OWNED * 3 + OK).read("file", limit=14)
    with pytest.raises(client.TooLarge):
        answering(entry("a", 1, FILE) * 99 + OK).listdir(limit=9999)
    with pytest.raises(client.ProtocolError):
        answering(wire.message(wire.COMMAND, command=1) * 1025 + OK).commands()

    monkeypatch.setenv("VMM_DEADLINE_SCALE", "0.002")
    with pytest.raises(TimeoutError):
        answering(b"", hangs_up=False).stat("file")
    with pytest.raises(TimeoutError):
        answering(BEGUN, hangs_up=False).exec("true", timeout=0.01)


def test_damaged_answers_raise_nothing_else(answering, tmp_path):
    noise = random.Random(1)
    tree = TOP + entry("a", 1, FILE, link=1) + OWNED + entry("b", 1, HARD_LINK, link=1) + OK
    calls = [
        (output({"type": "result", "png": "AAAA"}), lambda s, _: s.python("1")),
        (output(b"text"), lambda s, _: s.exec("true")),
        (entry("a", 1, SYMLINK, target="b") + OK, lambda s, _: s.listdir()),
        (tree, lambda s, round: s.download("tree", tmp_path / str(round))),
    ]
    refused = 0
    for round in range(repeats(200, 20000)):
        answer, call = noise.choice(calls)
        damaged = bytearray(answer)
        damaged[noise.randrange(len(damaged))] = noise.choice([0, 1, 2, 8, 47, 128, 255])
        try:
            call(answering(damaged), round)
        except client.Error:
            refused += 1
    assert refused


def test_a_hostile_tree_writes_nothing(answering, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    way_out = TOP + entry("out", 1, SYMLINK, target=outside)
    for answer in [
        entry("top", 0, SYMLINK, target=outside),
        TOP + entry("..", 1, DIRECTORY),
        TOP + entry("../outside/file", 1, FILE) + OWNED,
        TOP + entry(str(outside / "file"), 1, FILE) + OWNED,
        TOP + entry("deep", 2, FILE),
        TOP + TOP,
        TOP + OWNED,
        TOP + entry("null", 1, DEVICE),
        TOP + entry("other", 1, HARD_LINK, link=1),
        way_out + entry("file", 2, FILE) + OWNED,
        way_out + entry("out", 1, DIRECTORY) + entry("file", 2, FILE) + OWNED,
        TOP + entry("f", 1, SYMLINK, target=outside / "file") + entry("f", 1, FILE) + OWNED,
    ]:
        with pytest.raises(client.ProtocolError):
            answering(answer + OK).download("tree", tmp_path / "copy")
    with pytest.raises(client.TooLarge):
        flood = b"".join(entry(str(number), 1, FILE) for number in range(99))
        answering(TOP + flood + OK).download("tree", tmp_path / "copy", limit=99999)
    assert list(tmp_path.rglob("*")) == [outside]

    answering(TOP + entry("su", 1, FILE, mode=0o6755) + OK).download("tree", tmp_path / "copy")
    assert (tmp_path / "copy/su").stat().st_mode & 0o7777 == 0o755
    with pytest.raises(FileExistsError):
        answering(TOP + OK).download("tree", tmp_path / "copy")


def test_the_interpreters_lines_are_checked_and_bounded(answering):
    for line in [b"junk\n", b"[]\n", b"[" * 99999 + b"\n", {"type": "stdout", "text": 1}]:
        with pytest.raises(client.ProtocolError):
            answering(output(line)).python("1")
    with pytest.raises(client.ProtocolError, match="too long"):
        answering(output(bytes(50 << 20))).python("1")
    value = {"type": "result", "is_main_result": True, "text": "7"}
    run = answering(output(*[{"type": "stdout", "text": "ab"}] * 9, value)).python("1", limit=5)
    assert (run.stdout, run.dropped, run.value) == ("ababa", 13, "7")


def test_both_apis_have_the_same_methods():
    def methods(kind):
        named = inspect.getmembers(kind, inspect.isroutine)
        return {n: inspect.signature(m).parameters for n, m in named if not n.startswith("_")}

    assert methods(client.Sandbox) == methods(client.AsyncSandbox)
    assert methods(client.Command) == methods(client.AsyncCommand)


def test_create_has_every_option_and_text_is_never_one(tmp_path, monkeypatch):
    listed = re.findall(r"^ +--([a-z-]+)", Vmm(tmp_path).text("create", "--help"), re.MULTILINE)
    assert {name.replace("-", "_") for name in listed} - {*client.Options.__annotations__} == {
        "json"
    }

    before = open_descriptors()
    monkeypatch.chdir(tmp_path)
    for source, options, complaint in [
        ("--help", {}, "--help"),
        ("$(touch owned)", {}, "touch owned"),
        ("absent", {"name": "--json"}, "'--json' is not a valid sandbox name"),
        ("absent", {"mem": "lots"}, "--mem needs a size"),
        ("absent", {"mem": 1 << 27, "ttl": 0.5, "waive": ["landlock", "seccomp"]}, "absent"),
    ]:
        with pytest.raises(client.Error, match=complaint):
            client.Sandbox(source, home=tmp_path / "store", **options)
    assert not os.path.exists("owned") and open_descriptors() == before
    with pytest.raises(TypeError, match="memory"):
        client.Sandbox("absent", home=tmp_path, memory="1G")
    for name in "absent", "../store", ID:
        with pytest.raises(client.SandboxGone):
            client.Sandbox.connect(name, home=tmp_path)


def test_pip_installs_it_typed_and_with_nothing_else(tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=5 * PATIENCE)

    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", "--disable-pip-version-check", SOURCE)
    (requirement,) = run("venv/bin/pip", "freeze").splitlines()
    assert requirement.startswith("vmm-sandbox @ file:")
    script = "import vmm, importlib.metadata as m; print(*vmm.__path__, m.version('vmm-sandbox'))"
    folder, version = run("venv/bin/python", "-I", "-c", script).split()
    assert folder.startswith(str(tmp_path)) and os.path.exists(f"{folder}/py.typed")
    assert version in run("vmm", "--version").split()
