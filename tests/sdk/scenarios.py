"""
E2B's Python SDKs against the server that the E2B_ variables name, which must be on loopback.
$SDK_FLAVOUR is sync or async. Arguments choose scenarios; the default is all but $SDK_OMIT.
"""

import base64
import functools
import io
import os
import sys
import tempfile
import time
import traceback
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta
from pathlib import Path

import e2b
from e2b import FilesystemEventType, FileType, PtySize, SandboxQuery, SandboxState
from flavours import (
    FLAVOUR,
    PATIENCE,
    Interpreter,
    Sandbox,
    Secret,
    Template,
    Terminal,
    Volume,
    Watch,
    raised,
    stream_input,
    wait_until,
)

URL = os.environ["E2B_API_URL"]
assert URL.startswith("http://127.0.0.1:")
# A first create boots its image.
LASTING = {"timeout": 3000, "request_timeout": PATIENCE}
BYTES = bytes(range(256)) * 400

SCENARIOS = {}


def scenario(function):
    if function.__name__ not in os.environ.get("SDK_OMIT", "").split():
        SCENARIOS[function.__name__] = function


@functools.cache
def base():
    return Sandbox.create(envs={"WHO": "sandbox"}, metadata={"sdk": FLAVOUR}, **LASTING)


@functools.cache
def interpreter():
    return Interpreter.create(envs={"WHO": "interpreter"}, **LASTING)


def every(pages):
    items = []
    while pages.has_next:
        items += pages.next_items()
    return items


def fetch(url, data=None, headers=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, data, headers or {}), timeout=PATIENCE) as reply:
        return reply.read()


@scenario
def commands():
    run = base().commands.run
    done = run('echo "$WHO $A $USER $PWD é"; echo warned >&2', envs={"A": "a b"})
    assert (done.stdout, done.stderr) == ("sandbox a b user /home/user é\n", "warned\n")
    heard = []
    run("id -u; pwd", user="root", cwd="/etc", on_stdout=heard.append)
    assert "".join(heard) == "0\n/etc\n"
    failure = raised(e2b.CommandExitException, run, "echo half; exit 3")
    assert (failure.exit_code, failure.stdout, failure.error) == (3, "half\n", "exit status 3")
    raised(e2b.InvalidArgumentException, run, "true", cwd="/missing")
    raised(e2b.TimeoutException, run, "sleep 1000", timeout=1)


@scenario
def background_commands():
    commands = base().commands
    first = commands.run("tac", background=True, stdin=True, timeout=0)
    assert ["-l", "-c", "tac"] in [
        entry.args for entry in commands.list() if entry.pid == first.pid
    ]
    first.send_stdin("1\n")
    first.disconnect()
    again = commands.connect(first.pid)
    commands.send_stdin(first.pid, b"2\n")
    stream_input(commands, first.pid, ["3\n", b"4\n"])
    commands.close_stdin(first.pid)
    assert again.wait().stdout == "4\n3\n2\n1\n"

    sleeper = commands.run("sleep 1000", background=True)
    assert sleeper.kill()
    assert raised(e2b.CommandExitException, sleeper.wait).exit_code == -1
    assert not commands.kill(999999)
    raised(e2b.NotFoundException, commands.connect, 999999)


@scenario
def terminals():
    pty = base().pty
    first = Terminal(pty.create, PtySize(rows=24, cols=80), envs={"A": "b"}, cwd="/tmp", timeout=0)
    pid = first.handle.pid
    pty.send_stdin(pid, b"echo $A $PWD $(stty size)\n")
    first.expect(b"b /tmp 24 80")
    first.handle.disconnect()
    second = Terminal(pty.connect, pid)
    pty.resize(pid, PtySize(rows=50, cols=132))
    stream_input(pty, pid, [b"stty ", b"size\n"])
    second.expect(b"50 132")
    assert pty.kill(pid)
    second.handle.disconnect()


@scenario
def files():
    files, odd = base().files, 'deep/a "b" é&?%.txt'
    written = files.write(odd, "text é", metadata={"kind": "note"})
    assert (written.path, written.type) == (f"/home/user/{odd}", FileType.FILE)
    assert files.read(odd) == "text é"
    info = files.get_info(odd)
    assert (info.size, info.owner, info.permissions) == (7, "user", "-rw-r--r--")
    assert info.metadata == {"kind": "note"}

    files.write("streamed", io.BytesIO(BYTES), use_octet_stream=True)
    files.write("zipped", BYTES, gzip=True)
    assert files.read("streamed", format="bytes", gzip=True) == BYTES
    assert b"".join(files.read("zipped", format="stream")) == BYTES
    both = files.write_files([{"path": "deep/er/one", "data": b"1"}, {"path": "empty", "data": ""}])
    assert [entry.name for entry in both] == ["one", "empty"]
    assert files.read("empty") == ""

    assert (files.make_dir("deep/new"), files.make_dir("deep/new")) == (True, False)
    assert files.rename(odd, "deep/new/moved").path == "/home/user/deep/new/moved"
    assert {entry.name: entry.type for entry in files.list("deep", depth=2)} == {
        "er": FileType.DIR,
        "one": FileType.FILE,
        "new": FileType.DIR,
        "moved": FileType.FILE,
    }
    files.remove("deep")
    assert (files.exists("deep"), files.exists("empty")) == (False, True)
    raised(e2b.FileNotFoundException, files.read, "deep")
    raised(e2b.FileNotFoundException, files.list, "deep")
    assert files.write("mine", "x", user="root").path == "/root/mine"


@scenario
def watches():
    files = base().files
    files.make_dir("watched/below")
    watch = Watch(files, "watched", recursive=True, include_entry=True)
    files.write("watched/below/file", "x")
    assert watch.expect("below/file", FilesystemEventType.WRITE).entry.name == "file"
    files.remove("watched/below/file")
    watch.expect("below/file", FilesystemEventType.REMOVE)
    watch.handle.stop()
    raised(e2b.FileNotFoundException, Watch, files, "unwatched")


@scenario
def signed_urls():
    box = base()
    kind = {"Content-Type": "application/octet-stream"}
    fetch(box.upload_url("signed é", use_signature_expiration=3000), BYTES, kind)
    url = box.download_url("signed é")
    assert fetch(url) == BYTES
    for wrong in (
        url.replace("signed", "other"),
        box.download_url("a", use_signature_expiration=-99),
    ):
        assert raised(urllib.error.HTTPError, fetch, wrong).code == 401


@scenario
def ports():
    box = base()
    box.files.write("one_page.py", Path(__file__).with_name("one_page.py").read_text())
    box.commands.run("python3 -S one_page.py", background=True).disconnect()
    wait_until(lambda: box.files.exists("listening"))
    assert fetch(f"{URL}/a?b=c", headers={"Host": box.get_host(8000)}).startswith(b"GET /a?b=c ")


@scenario
def lifecycle():
    box = base()
    info = box.get_info()
    assert (info.state, info.metadata) == (SandboxState.RUNNING, {"sdk": FLAVOUR})
    assert (info.cpu_count, info.memory_mb) == (1, 512)
    box.set_timeout(6000)
    assert Sandbox.get_info(box.sandbox_id).end_at > info.end_at + timedelta(seconds=2000)
    sample = wait_until(box.get_metrics)[-1]
    assert 0 < sample.mem_used <= sample.mem_total
    assert 0 <= sample.disk_used < sample.disk_total
    assert box.get_metrics(end=datetime(2001, 1, 1, tzinfo=UTC)) == []

    box.files.write("/dev/shm/word", "kept")
    box.set_paused_retention(7200)
    assert (box.pause(), box.pause(), box.is_running()) == (True, False, False)
    paused = SandboxQuery(metadata={"sdk": FLAVOUR}, state=[SandboxState.PAUSED])
    (listed,) = every(Sandbox.list(paused))
    assert listed.sandbox_id == box.sandbox_id
    assert listed.paused_expires_at == listed.end_at + timedelta(hours=2)
    again = Sandbox.connect(box.sandbox_id, timeout=3000)
    assert again.files.read("/dev/shm/word") == "kept"
    assert box.is_running()

    (child,) = box.fork(timeout=3000)
    assert child.commands.run("echo $WHO $(</dev/shm/word)").stdout == "sandbox kept\n"
    family = Sandbox.list(SandboxQuery(metadata={"sdk": FLAVOUR}), limit=1, order="asc")
    assert [entry.sandbox_id for entry in every(family)] == [box.sandbox_id, child.sandbox_id]
    assert (child.kill(), child.kill(), child.is_running()) == (True, False, False)
    raised(e2b.SandboxNotFoundException, child.get_info)
    raised(e2b.SandboxNotFoundException, Sandbox.connect, child.sandbox_id)


@scenario
def snapshots():
    box = base()
    box.files.write("/dev/shm/word", "then")
    made = box.create_snapshot(name=f"moment-{FLAVOUR}")
    box.files.write("/dev/shm/word", "now")
    assert [entry.snapshot_id for entry in every(box.list_snapshots())] == [made.snapshot_id]
    options = {
        "metadata": {"a b": f"c&d={FLAVOUR}"},
        "lifecycle": {"on_timeout": "pause", "auto_resume": True},
        "idempotency_key": f"once-{FLAVOUR}",
        **LASTING,
    }
    clone = Sandbox.create(made.snapshot_id, **options)
    assert Sandbox.create(made.snapshot_id, **options).sandbox_id == clone.sandbox_id
    clone.set_timeout(0)
    query = SandboxQuery(metadata=options["metadata"], state=[SandboxState.PAUSED])
    wait_until(lambda: every(Sandbox.list(query)))
    assert clone.files.read("/dev/shm/word") == "then"
    clone.kill()
    assert [Sandbox.delete_snapshot(made.snapshot_id) for _ in range(2)] == [True, False]


@scenario
def network():
    box = base()
    rules = {"api.example.test": [{"transform": {"headers": {"Authorization": "Bearer word"}}}]}
    box.update_network(
        {"allow_out": ["api.example.test"], "deny_out": [e2b.ALL_TRAFFIC], "rules": rules}
    )
    assert box.get_info().network["allow_out"] == ["api.example.test"]
    raised(e2b.SandboxException, box.update_network, {"allow_out": ["beyond.invalid"]})
    box.update_network({"allow_internet_access": False})
    assert not box.get_info().network.get("allow_out")


@scenario
def templates():
    name, logs = f"tool-{FLAVOUR}", []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "greeting").write_text("hello")
        recipe = (
            e2b.Template(file_context_path=folder)
            .from_template("base")
            .set_envs({"MOOD": "good"})
            .set_workdir("/srv/app")
            .copy("greeting", "/srv/app/")
            .run_cmd("echo building; cp greeting /copy", user="root")
            .set_start_cmd("touch /dev/shm/up; exec sleep 9999", e2b.wait_for_file("/dev/shm/up"))
        )
        built = Template.build(recipe, name, cpu_count=1, memory_mb=512, on_build_logs=logs.append)
    assert any(entry.message.strip() == "building" for entry in logs)
    assert (Template.exists(name), Template.exists("unbuilt")) == (True, False)
    assert Template.get_build_status(built).status == e2b.TemplateBuildStatus.READY
    assert Template.get_info(name).template_id == built.template_id
    assert built.template_id in [entry.template_id for entry in every(Template.list())]
    Template.assign_tags(name, ["stable", "spare"])
    Template.remove_tags(name, "spare")
    assert {tag.tag for tag in Template.get_tags(built.template_id)} == {"default", "stable"}

    box = Sandbox.create(f"{name}:stable", **LASTING)
    done = box.commands.run("echo $MOOD $PWD $(</copy) /dev/shm/u*")
    assert done.stdout == "good /srv/app hello /dev/shm/up\n"
    box.kill()
    broken = Template.build_in_background(
        e2b.Template().from_template("base").run_cmd("exit 7"), name, cpu_count=1, memory_mb=512
    )
    wait_until(lambda: Template.get_build_status(broken).status == e2b.TemplateBuildStatus.ERROR)
    (failed,) = every(Template.list_builds(name, statuses=[e2b.TemplateBuildStatus.ERROR]))
    (stable,) = every(Template.list_builds(name, tags=["other", "stable"]))
    assert (failed.build_id, stable.build_id) == (broken.build_id, built.build_id)
    assert Template.delete(name)
    raised(e2b.SandboxException, Sandbox.create, name)


@scenario
def run_code():
    box, heard = interpreter(), []
    first = box.run_code(
        "import os; x = 6; print(os.environ['WHO']); x * 7", on_stdout=heard.append
    )
    assert (first.text, first.logs.stdout, first.error) == ("42", ["interpreter\n"], None)
    assert [message.line for message in heard] == ["interpreter\n"]
    failed = box.run_code("os.environ['A'] + x", envs={"A": "a"})
    assert (failed.error.name, failed.execution_count) == ("TypeError", first.execution_count + 1)
    raised(e2b.TimeoutException, box.run_code, "import time; time.sleep(1000)", timeout=1)
    assert box.run_code("x").text == "6"

    context = box.create_code_context(cwd="/tmp")
    assert context.id in [entry.id for entry in box.list_code_contexts()]
    assert box.run_code("import os; y = 1; os.getcwd()", context=context).text == "'/tmp'"
    box.restart_code_context(context)
    assert box.run_code("y", context=context).error.name == "NameError"
    box.remove_code_context(context)
    assert context.id not in [entry.id for entry in box.list_code_contexts()]
    raised(e2b.SandboxException, box.run_code, "1", language="r")


@scenario
def figures():
    code = "import matplotlib.pyplot as p; p.figure(figsize=(1, 1)).text(0, 0, 'a'); p.show()"
    (result,) = interpreter().run_code(code).results
    assert base64.b64decode(result.png).startswith(b"\x89PNG")


@scenario
def git():
    box = interpreter()
    git, work = box.git, "/home/user/work"
    git.configure_user("Tester", "tester@example.test")
    git.init("/tmp/origin", bare=True, initial_branch="main")
    git.init(work, initial_branch="main")
    git.remote_add(work, "origin", "/tmp/origin")
    assert git.remote_get(work, "origin") == "/tmp/origin"
    box.files.write("work/file", "first")
    git.add(work)
    git.commit(work, "It's the first")
    git.push(work, "origin", "main")
    git.clone("/tmp/origin", "/tmp/clone")
    git.pull("/tmp/clone")
    assert box.files.read("/tmp/clone/file") == "first"
    git.create_branch(work, "side")
    assert git.branches(work).current_branch == "side"
    git.checkout_branch(work, "main")
    git.delete_branch(work, "side")
    box.files.write("work/file", "second")
    assert [entry.name for entry in git.status(work).file_status] == ["file"]
    git.restore(work, ["file"])
    git.reset(work, mode="hard")
    assert box.files.read("work/file") == "first"
    git.set_config("a.b", "c d")
    assert git.get_config("a.b") == "c d"
    git.dangerously_authenticate("tester", "word", host="example.test")
    assert box.files.read(".git-credentials") == "https://tester:word@example.test\n"


@scenario
def refusals():
    box = base()
    for refused in [
        lambda: Sandbox.create(volume_mounts={"/v": "v"}),
        lambda: Sandbox.create("base", mcp={"duckduckgo": {}}),
        lambda: Sandbox.create(lifecycle={"on_timeout": {"action": "pause", "keep_memory": False}}),
        lambda: box.pause(strict=True),
        lambda: box.pause(mode="filesystem"),
        lambda: box.create_snapshot(mode="filesystem"),
        lambda: box.connect(on_resume="reboot"),
        lambda: Volume.create("v"),
        lambda: Secret.create("s", "value"),
    ]:
        assert "this server" in str(raised(Exception, refused))
    raised(e2b.AuthenticationException, Sandbox.create, api_key="e2b_" + "0" * 40)


def main():
    failed = False
    for name in sys.argv[1:] or SCENARIOS:
        began = time.monotonic()
        try:
            SCENARIOS[name]()
            print(f"passed {time.monotonic() - began:5.1f} s  {name}", flush=True)
        except Exception:
            failed = True
            print(f"FAILED {name}\n{traceback.format_exc()}", flush=True)
    for entry in every(Sandbox.list()):
        Sandbox.kill(entry.sandbox_id)
    return failed


if __name__ == "__main__":
    sys.exit(main())
