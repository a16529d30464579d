"""Runs the real `vmm` as a user would."""

import json
import os
import platform
import re
import shutil
import subprocess
import time
from pathlib import Path

IN_LAB = os.environ.get("VMM_LAB") == "1"
SOAK = os.environ.get("VMM_SOAK") == "1"
# tests/run names it, since it also collects the tests for a lab of another architecture.
ARCH = os.environ.get("VMM_TEST_ARCH") or platform.machine().replace("aarch64", "arm64")

KERNELS = Path(shutil.which("vmm") or "vmm").resolve().parent.parent / "lib/vmm"
GUESTS = Path(os.environ.get("VMM_TEST_GUESTS", "build/guests"))
# The one machine that arm64's short part boots.
SHORT_SHAPE = ("--kernel", KERNELS / "kernel-stock", "--cpus", 2, "python")

PRIVATE_MOUNTS = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]

# Only a guard against hangs: no test passes or fails on speed.
PATIENCE = 300 if IN_LAB else 60
# What an import or a transfer prints every 5 s, and so only when the machine is slow.
PROGRESS = re.compile(r"vmm: (importing:|(\w+ing: )?[\d.]+ \w*B of |\d+ chunks in use)")


def repeats(quick, full):
    """How often to repeat something: `full` under `make soak`."""
    return full if SOAK else quick


def wait_until(condition, what, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
    return result


def error_line(stderr):
    """The last line, which only progress may precede."""
    *earlier, line = stderr.decode().splitlines()
    assert line.startswith("vmm: ") and all(map(PROGRESS.match, earlier)), stderr
    return line


class Vmm:
    """The command line, bound to one store."""

    def __init__(self, home):
        self.home = Path(home)
        self.env = {**os.environ, "VMM_HOME": str(home)}

    def __call__(self, *args, input=b"", status=0, env=None, prefix=(), **options):
        """Runs it to its end, and checks the exit status unless `status` is None."""
        done = subprocess.run(
            [*prefix, "vmm", *map(str, args)],
            input=input,
            capture_output=True,
            env={**self.env, **(env or {})},
            timeout=PATIENCE,
            check=False,
            **options,
        )
        assert status in (None, done.returncode), (args, done.returncode, done.stderr[-2000:])
        return done

    def text(self, *args, **options):
        return self(*args, **options).stdout.decode().strip()

    def json(self, *args, **options):
        return json.loads(self(*args, **options).stdout)

    def sh(self, sandbox, script, *flags, **options):
        """The output of a shell script in a sandbox."""
        return self.text("exec", *flags, sandbox, "--", "sh", "-c", script, **options)

    def fails(self, *args, **options):
        """Checks for status 125 and one line of error, and returns that line."""
        return error_line(self(*args, status=125, **options).stderr)

    def spawn(self, *args, **options):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(["vmm", *map(str, args)], env=self.env, **streams | options)

    def files(self, trails=False):
        """What the store holds. Audit trails are meant to outlive their sandboxes."""
        paths = {str(path.relative_to(self.home)) for path in self.home.rglob("*")}
        return {path for path in paths if trails or not path.startswith("audit/")}
