"""The Python client and its examples, against real guests."""

import asyncio
import io
import os
import random
import runpy
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import repeats, wait_until
from python_client import SOURCE, client, open_descriptors, sandbox_class
from snapshot_tools import snapshots, states

PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture(params=["sync", pytest.param("async", marks=pytest.mark.soak)])
def kind(request, vmm):
    """Sandbox or AsyncSandbox, which must leave nothing behind."""
    with sandbox_class(request.param) as chosen:
        before = open_descriptors()
        yield chosen
        assert open_descriptors() == before
    assert not states(vmm) and not snapshots(vmm)


def check_commands(s):
    result = s.exec('echo "$A $PWD $USER"; echo err >&2; exit 3', env={"A": "é"}, cwd="/", user=0)
    assert (result.stdout, result.stderr, result.exit_code) == ("é / root\n", "err\n", 3)
    assert s.exec(["echo", "$A", "a b"]).stdout == "$A a b\n"
    assert s.exec(["absent"]).exit_code == 127
    with pytest.raises(client.CommandFailed, match=r"status 1 .*: why"):
        s.exec("echo why >&2; false", check=True)
    with pytest.raises(FileNotFoundError):
        s.exec("true", cwd="/absent")
    late = s.exec(["sleep", "999"], timeout=0.1)
    assert (late.outcome, late.exit_code) == ("timed-out", 124)
    assert not s.exec(":>file", writable=["/tmp"], no_net=True).ok

    # More than every buffer on the way holds, with characters across the frames' ends.
    text, heard = "€" * repeats(700_000, 30_000_000), []
    result = s.exec(["cat"], stdin=text, on_stdout=heard.append, limit=6)
    assert "".join(heard) == text
    assert (result.stdout, result.stdout_dropped) == ("€€", 3 * len(text) - 6)

    with pytest.raises(ZeroDivisionError):
        s.exec("echo; exec sleep 999", stdin=text, on_stdout=lambda _: 1 / 0)
    job = s.start("echo early; exit 4")
    sleeper = s.start(["sleep", "999"])
    assert [found.argv for found in s.commands()] == [job.argv, ["sleep", "999"]]
    assert (job.wait().stdout, job.wait().exit_code, job.kill()) == ("early\n", 4, False)
    assert sleeper.kill(signal.SIGTERM) and sleeper.wait().signal == signal.SIGTERM


def check_files(s, folder):
    data = random.Random(1).randbytes(200_000)
    s.write("a/data", io.BytesIO(data), mode=0o600)
    s.write("a/empty", "")
    assert s.read("a/data") == data and s.read("a/data", offset=5, length=3) == data[5:8]
    found = s.stat("a/data")
    assert (found.name, found.type, found.size, found.mode) == ("data", "file", len(data), 0o600)
    s.mkdir("a/b/c")
    s.move("a/empty", "a/b/moved")
    assert [entry.path for entry in s.listdir("a", depth=2)] == ["b", "b/c", "b/moved", "data"]
    for error, call in [
        (FileNotFoundError, lambda: s.read("absent")),
        (IsADirectoryError, lambda: s.read_text("a")),
        (PermissionError, lambda: s.write("/etc/mine", data * 9)),
        (FileExistsError, lambda: s.mkdir("a", parents=False)),
        (OSError, lambda: s.remove("a")),
    ]:
        with pytest.raises(error):
            call()

    s.exec("ln a/data a/hard && ln -s /etc a/link && mkfifo a/fifo", check=True)
    s.download("a", folder / "a")
    assert sorted(os.listdir(folder / "a")) == ["b", "data", "hard", "link"]
    assert (folder / "a/hard").samefile(folder / "a/data")
    assert (folder / "a/data").stat().st_mtime_ns == found.mtime_ns
    s.remove("a", recursive=True)
    s.upload(folder / "a", "new/a")
    s.upload(folder / "a/data", "new")
    assert s.stat("new/a/link", follow=False).target == "/etc"
    s.download("new/data", folder / "data")
    assert s.read("new/a/hard") == (folder / "data").read_bytes() == data


def check_undoing(s):
    s.write("state", "first")
    mark = s.checkpoint()
    with s.transaction():
        s.write("state", "outer")
        with pytest.raises(KeyError), s.transaction():
            s.write("state", "inner")
            raise KeyError
    assert s.read_text("state") == "outer"
    s.rollback(mark)
    assert s.read_text("state") == "first"
    with pytest.raises(FileNotFoundError):
        s.rollback("absent")


def test_every_method(vmm, kind, tmp_path):
    with kind("busybox", name="mine", ttl=3600) as s:
        check_commands(s)
        check_files(s, tmp_path)
        check_undoing(s)
        with s.fork(2) as children:
            first, second = children
            first.write("state", "child")
            assert second.read_text("state") == s.read_text("state") == "first"
            second.pause()
        with pytest.raises(client.SandboxGone):
            first.resume()

        s.pause()
        s.pause()
        assert states(vmm) == {s.id: "paused"}
        with kind.connect("mine") as same:
            assert same.read_text("state") == "first"
        (kept,) = s.fork(keep=True)
        kept.close()
        assert states(vmm) == {s.id: "running", kept.id: "running"}
        kept.destroy()


@pytest.mark.soak
def test_python_in_an_image_without_py(vmm):
    with client.Sandbox("python") as s, sandbox_class("async") as kind:
        run = s.python("x = 6; print('out'); x * 7")
        assert (run.value, run.stdout, run.error) == ("42", "out\n", None)
        same = kind.connect(s.id)
        assert same.python("x / 0").error.name == "ZeroDivisionError"
        picture = f"type('P', (), {{'_repr_png_': lambda _: {PNG}}})()"
        assert same.python(picture).figures == [PNG]
        assert s.python("import time; time.sleep(999)", timeout=0.5).error.name == "Timeout"
        assert s.python("x").value == "6"


@pytest.mark.soak
def test_threads_denials_and_a_stopped_guest(vmm):
    with socket.socket(type=socket.SOCK_DGRAM) as unused:
        unused.bind(("127.0.0.1", 0))
        dns = f"127.0.0.1:{unused.getsockname()[1]}"
        with client.Sandbox("busybox", allow=["allowed.test"], dns=dns) as s:
            denied = s.exec(["nslookup", "denied.test"]).denied
            assert {(denial.host, denial.allow) for denial in denied} == {("denied.test",) * 2}
            s.pause()
            with ThreadPoolExecutor(4) as pool:
                echoes = pool.map(lambda word: s.exec(["cat"], stdin=word).stdout, "abcd")
                assert list(echoes) == list("abcd")
            os.kill(vmm.json("inspect", s.id)["monitor_pid"], signal.SIGKILL)
            wait_until(lambda: states(vmm) == {s.id: "stopped"}, "it has stopped")
            with pytest.raises(client.SandboxGone, match="stopped"):
                s.exec("true")
    assert not states(vmm)


def test_cancellation_leaves_nothing(vmm):
    async def cancel(operation, when=None):
        task = asyncio.ensure_future(operation)
        await (when.wait() if when else asyncio.sleep(0))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    async def scenario():
        before, running = open_descriptors(), asyncio.Event()

        async def heard(_):
            running.set()

        async def attempt():
            async with s.transaction():
                await s.exec(":>changed; echo; sleep 999", on_stdout=heard)

        async with client.AsyncSandbox("busybox") as s:
            await cancel(s.exec("echo; sleep 999", stdin=bytes(4 << 20), on_stdout=heard), running)
            await cancel(s.exec(["sleep", "999"]))
            assert await s.commands() == []
            running.clear()
            await cancel(attempt(), running)
            await cancel(attempt())
            assert not (await s.exec("test -e changed")).ok
            await cancel(s.fork(ttl="1h"))
            trails = vmm.home / "audit"
            wait_until(lambda: len(set(os.listdir(trails)) - earlier) == 2, "the fork has started")
            wait_until(lambda: list(states(vmm)) == [s.id], "the fork is removed")
        assert open_descriptors() == before and len(asyncio.all_tasks()) == 1

    earlier = set(os.listdir(vmm.home / "audit"))
    asyncio.run(scenario())


DOOMED = """
import sys, vmm
owned = vmm.Sandbox.connect(sys.argv[1]).fork()[0]
owned.checkpoint()
owned.pause()
running = vmm.Sandbox("busybox")
lasting = vmm.Sandbox.connect(sys.argv[1])
with lasting.transaction():
    lasting.write("half", "done")
    print(flush=True)
    input()
"""


@pytest.mark.soak
def test_a_killed_client_leaves_nothing(vmm, small_sandbox):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", DOOMED, small_sandbox]
    with subprocess.Popen(command, env=vmm.env | {"PYTHONPATH": str(SOURCE)}, **pipes) as doomed:
        assert doomed.stdout.readline()
        assert len(states(vmm)) == 3 and snapshots(vmm)
        doomed.kill()
    wait_until(lambda: list(states(vmm)) == [small_sandbox], "its sandboxes are removed")
    wait_until(lambda: not snapshots(vmm), "its checkpoint is removed")
    assert vmm.sh(small_sandbox, "test -e half || echo undone") == "undone"


@pytest.fixture
def example(vmm, monkeypatch, capsys, tmp_path):
    """Runs one in this process, since a new Python takes seconds to start in the lab."""

    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(SOURCE / "examples" / name), run_name="__main__")
        assert not states(vmm)
        return capsys.readouterr().out.splitlines()

    return run


@pytest.mark.usefixtures("warm_image")
def test_the_code_interpreter_example(example, tmp_path):
    # In the lab, importing matplotlib takes over a minute.
    said = example("code_interpreter.py", *repeats(["--no-plot"], []))
    answers = [line for line in said if not line.startswith(">>>")]
    assert answers[:3] == ["NameError: name 'unit' is not defined", "sold 600", "22.0"]
    assert [path.read_bytes()[:8] for path in tmp_path.iterdir()] == repeats([], [PNG])


def test_the_undo_loop_example(example):
    *verdicts, program = example("undo_loop.py", "busybox")
    assert [line.split(":")[0] for line in verdicts] == ["undone", "undone", "kept"]
    assert program == "echo $(($1 + $2))"


def test_the_rollout_example(example):
    count = repeats(4, 32)
    rewards, best, base = example("rollout.py", "busybox", count)
    assert rewards.split()[1:] == [str(100 - (action - 3) ** 2) for action in range(count)]
    assert (best, base) == ("best: action 3, state 13", "base: state 10")
