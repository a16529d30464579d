"""The interpreter by itself, on this machine's Python. test_interpreter_guest.py has the rest."""

import base64
import json
import os
import signal
import subprocess
import uuid
from pathlib import Path

import pytest
from harness import KERNELS, PATIENCE, PRIVATE_MOUNTS, repeats, wait_until

pytestmark = pytest.mark.native

PY = KERNELS / "interpreter/bin/py"
PNG = b"\x89PNG\r\n\x1a\n"
SPIN = "print('begun')\nwhile True: pass"


class Py:
    """A server for one test, on Debian's Python, which has NumPy and matplotlib."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "VMM_PY_SERVER": uuid.uuid4().hex,
        }

    def __call__(self, *args, status=0, env=None, prefix=(), input=b"", cwd=None):
        done = subprocess.run(
            [*prefix, PY, *args],
            input=input,
            capture_output=True,
            env=self.env | (env or {}),
            cwd=cwd or self.folder,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == status, (args, done.returncode, done.stderr[-2000:])
        return done

    def text(self, *args, **options):
        return self(*args, **options).stdout.decode().strip()

    def error(self, *args, status=1, **options):
        return self(*args, status=status, **options).stderr.decode()

    def events(self, *args, **options):
        done = self("--json", *args, **options)
        assert not done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def spawn(self, *args):
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([PY, *args], env=self.env, cwd=self.folder, **pipes)

    def begin(self, *args):
        """Returns once the code has printed `begun`."""
        call = self.spawn(*args)
        assert call.stdout.readline() == b"begun\n"
        return call


@pytest.fixture
def py(tmp_path):
    made = Py(tmp_path)
    yield made
    made("--stop")


def finish(call):
    _, errors = call.communicate(timeout=PATIENCE)
    return call.returncode, errors.decode()


def test_variables_last_and_the_last_value_is_shown(py):
    assert py.text("x = 20") == ""
    assert py.text("print('a'); x + 1") == "a\n21"
    assert py.text("_ * 2") == "42"
    assert py.text("x;  # quiet") == py.text("") == ""
    assert py.text("--", "-x") == "-20"
    assert py.text("-", input=b"\xef\xbb\xbfif x:\r\n  y = '\xc3\xa9'\r\n\r\ny\r\n") == "'é'"
    py("import asyncio; task = asyncio.ensure_future(asyncio.sleep(0, 7)); await asyncio.sleep(0)")
    assert py.text("await task") == "7"
    assert py.text("asyncio.run(asyncio.sleep(0, 8))") == "8"
    py("def double(n): return 2 * n")
    pool = "import multiprocessing\nwith multiprocessing.Pool(2) as p: print(p.map(double, [1, 2]))"
    assert py.text(pool) == "[2, 4]"
    assert py.text("import os\nif os.fork(): os.wait()\nelse: print('child')\nx") == "child\n20"


def test_output_comes_from_everywhere_and_whole(py):
    done = py(
        "import ctypes, os, sys; print('python'); os.system('echo shell; echo oops >&2')\n"
        "ctypes.CDLL(None).printf(b'c\\n'); print('open', end='')"
    )
    assert (done.stdout, done.stderr) == (b"python\nshell\nc\nopen", b"oops\n")
    count = repeats(1_000_000, 100_000_000)
    assert py(f"print('€' * {count})").stdout == "€".encode() * count + b"\n"
    events = py.events("print('€' * 100_000); os.write(1, b'\\xff\\xe2');")
    assert "".join(event.get("text", "") for event in events) == "€" * 100_000 + "\n\ufffd\ufffd"
    assert "[2951426 characters cut]" in py.text("'x' * 4_000_000")
    py("sys.stdout.close(); os.close(2)")
    assert py("print(1); print(2, file=sys.stderr)").stderr == b"2\n"


def test_a_background_job_may_print_between_calls(py, tmp_path):
    job = "until [ -e go ]; do sleep 0.01; done; head -c 1000000 /dev/zero && touch done"
    py(f"import subprocess; job = subprocess.Popen({job!r}, shell=True)")
    (tmp_path / "go").touch()
    wait_until((tmp_path / "done").exists, "the job has printed")
    assert py.text("job.wait()") == "0"


def test_a_traceback_has_only_the_codes_frames(py):
    py("def fail():\n    raise ValueError('bad')")
    assert py.error("pass\nfail()").splitlines() == [
        "Traceback (most recent call last):",
        '  File "<cell 2>", line 2, in <module>',
        "    fail()",
        '  File "<cell 1>", line 2, in fail',
        "    raise ValueError('bad')",
        "ValueError: bad",
    ]
    awaited = py.error("import asyncio\nawait asyncio.sleep(0)\nfail()")
    assert awaited.count("File") == awaited.count('File "<cell') == 2
    assert py.error("print('never')\nreturn").splitlines()[:2] == [
        '  File "<cell 4>", line 2',
        "    return",
    ]
    assert "RecursionError" in py.error("def f(): f()\nf()")
    assert "UnicodeDecodeError" in py.error("-", input=b"'\xff'")


def test_exits_and_crashes_leave_it_usable(py):
    py("x = 1")
    assert py.error("exit(3)", status=3) == py.error("raise SystemExit", status=0) == ""
    assert py.error("raise SystemExit('why')") == "why\n"
    assert "EOFError" in py.error("input()")
    assert py.text("x") == "1"
    done = py("import os; print('last words'); os._exit(7)", status=7)
    assert (done.stdout, done.stderr) == (
        b"last words\n",
        b"py: the interpreter exited with status 7; its variables are lost\n",
    )
    assert py.text("'x' in dir()") == "False"
    crash = py.events("import ctypes; ctypes.string_at(0)", status=128 + signal.SIGSEGV)[-1]
    assert crash["name"] == "InterpreterDied" and "Segmentation fault" in crash["value"]
    pid = int(py.text("import os; os.getpid()"))
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{pid}").exists(), "it is reaped")
    assert "before this call, the interpreter was killed" in py.error("1", status=0)
    assert "server has ended" in py.error(
        "import os; os.kill(os.getppid(), 9)\nwhile 1: pass", status=125
    )


def test_an_interrupt_keeps_the_variables(py):
    py("import asyncio, os, time; x = 1")
    for number, code in (
        (signal.SIGINT, SPIN),
        (signal.SIGTERM, "print('begun'); time.sleep(1000)"),
        (signal.SIGINT, "print('begun'); await asyncio.sleep(1000)"),
    ):
        call = py.begin(code)
        call.send_signal(number)
        status, errors = finish(call)
        assert status == 130 and errors.endswith("KeyboardInterrupt\n")
        assert "vmm_interpreter" not in errors
    for code in SPIN, "os.system('echo begun; exec sleep 1000')", "while True: print('begun')":
        call = py.begin(code)
        call.kill()
        finish(call)
        assert py("x").stdout == b"1\n"


def test_an_interrupt_cuts_no_result_in_two(py):
    call = py.spawn("--json", "while True: display('x' * 1_000_000)")
    call.stdout.readline()
    first = call.stdout.readline()
    call.terminate()
    *results, last = map(json.loads, [first, *call.stdout])
    assert {len(result["text"]) for result in results} == {1_000_002}
    assert (last["name"], finish(call)) == ("KeyboardInterrupt", (130, ""))


def test_code_that_ignores_an_interrupt_is_killed(py):
    call = py.begin(f"import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\n{SPIN}")
    call.terminate()
    status, errors = finish(call)
    assert status == 137 and "ran on for 3 s after an interrupt" in errors
    assert py.error("1", status=0) == ""


def test_json_has_e2bs_shape(py):
    py(
        "class Rich:\n"
        "    def __repr__(self): return 'rich'\n"
        "    def _repr_html_(self): return '<b>'\n"
        "    def _repr_png_(self): return b'picture', {}\n"
        "    def _repr_latex_(self): return None\n"
        "    def _repr_mimebundle_(self, **_): return {'application/json': {'a': 1}}"
    )
    events = py.events("print('a'); display(Rich); print('b'); Rich()")
    assert all(event.pop("timestamp") > 10**18 for event in events if event["type"] == "stdout")
    forms = {"text": "rich", "html": "<b>", "png": "cGljdHVyZQ==", "json": {"a": 1}}
    assert events == [
        {"type": "number_of_executions", "execution_count": 2},
        {"type": "stdout", "text": "a\n"},
        {"type": "result", "is_main_result": False, "text": "<class '__main__.Rich'>"},
        {"type": "stdout", "text": "b\n"},
        {"type": "result", "is_main_result": True, **forms},
    ]
    assert Path(py.text("Rich()")).read_bytes() == b"picture"
    error = py.events("{}['k']", status=1)[-1]
    assert (error["type"], error["name"], error["value"]) == ("error", "KeyError", "'k'")
    assert "{}['k']" in error["traceback"]


def test_figures_come_back_as_png(py):
    paths = py.text(
        "import matplotlib; matplotlib.use('Agg'); import matplotlib.pyplot as plt\n"
        "plt.figure(); plt.show(); print('between'); plt.plot([1, 2]);"
    ).splitlines()
    assert paths.pop(1) == "between"
    assert [Path(path).read_bytes()[:8] for path in paths] == [PNG, PNG]
    _, result = py.events("plt.figure()")
    assert result["is_main_result"] and base64.b64decode(result["png"]).startswith(PNG)
    assert "ValueError" in py.error(r"plt.title(r'$\bad$');")
    assert py.text("plt.get_fignums()") == "[]"


def test_a_server_preloads_what_it_is_told_to(py):
    assert "cannot preload absent" in py.error("--serve", env={"VMM_PY_PRELOAD": "absent"})
    env = py.env | {"VMM_PY_PRELOAD": "csv, matplotlib.pyplot"}
    with subprocess.Popen([PY, "--serve"], env=env, cwd=py.folder) as server:
        try:
            wait_until(lambda: not subprocess.call([PY, "--warm-up"], env=env), "it is ready")
            loaded = "import sys; {'csv', 'matplotlib.backends.backend_agg'} <= set(sys.modules)"
            count, result = py.events(loaded)
            assert (count["execution_count"], result["text"]) == (1, "True")
            assert len(py.text("import matplotlib.pyplot as p; p.figure(); p.show()").split()) == 1
        finally:
            server.kill()


def test_the_code_sees_its_callers_surroundings(py, tmp_path):
    show = "print(*(os.environ.get(name) for name in 'ABC'))"
    py("import os; os.environ['C'] = 'own'", env={"A": "first"})
    assert py.text("--env", "B=a b=c", show, env={"A": "second"}) == "second a b=c own"
    assert py.text(show) == "None None own"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/local.py").write_text("value = 5")
    py("os.chdir('inner')")
    assert py.text("import local; local.value") == "5"
    assert py.text("os.getcwd()", cwd="/usr") == "'/usr'"


def test_contexts_are_apart_and_calls_queue(py, tmp_path):
    (tmp_path / "a b").mkdir()
    py("x = []")
    (made,) = py.events("--create", "--cwd", "a b")
    assert made == {"id": made["id"], "language": "python", "cwd": str(tmp_path / "a b")}
    assert [each["id"] for each in py.events("--list")[0]] == ["default", made["id"]]
    inside = ("--context", made["id"])

    busy = py.begin(SPIN)
    queued = [py.spawn(f"x.append({n})") for n in range(5)]
    assert py.text(*inside, "import os; print(os.getcwd(), 'x' in dir())") == f"{made['cwd']} False"
    assert [call.poll() for call in queued] == [None] * 5
    queued[0].terminate()
    finish(queued[0])
    busy.terminate()
    assert [finish(call)[0] for call in (busy, *queued[1:])] == [130, 0, 0, 0, 0]
    assert py.text("sorted(x)") == "[1, 2, 3, 4]"

    busy = py.begin(*inside, SPIN)
    py("--restart", made["id"])
    assert finish(busy) == (137, "py: the interpreter was restarted; its variables are lost\n")
    assert py.text(*inside, "'os' in dir()") == "False"
    py("--remove", made["id"])
    assert py.events(*inside, "1", status=125)[0]["name"] == "ContextNotFound"
    assert py.events("--create", "--cwd", "absent", status=125)[0]["name"] == "BadDirectory"


def test_first_calls_at_once_share_one_server(py):
    calls = [py.spawn("import os; os.getpid()") for _ in range(repeats(8, 100))]
    assert len({int(call.communicate(timeout=PATIENCE)[0]) for call in calls}) == 1


def test_a_caller_with_other_mounts_is_refused(py):
    py("x = 1")
    prefix = [word.replace("--map-root-user", "--map-current-user") for word in PRIVATE_MOUNTS]
    for args in ["x = 2"], ["--restart", "default"]:
        assert "rights that the command lacks" in py.error(*args, prefix=prefix, status=125)
    assert py.text("x") == "1"


def test_mistakes_are_named(py):
    for args, words in (
        ([], "give the code"),
        (["1", "2"], "give the code"),
        (["-1"], "put -- before the code"),
        (["--env", "A", "1"], "NAME=VALUE"),
        (["--context"], "needs a value"),
        (["--list", "--create"], "one action"),
        (["--warm-up"], "cannot reach"),
    ):
        assert words in py.error(*args, status=125)
    assert "larger than 16" in py.error("-", input=b" " * (17 << 20), status=125)
    assert "cannot run python3" in py.error("1", env={"PATH": "/absent"}, status=125)
    assert "no context" in py.error("--context", "x" * 500, "1", status=125)
