"""The store, and the `vmm` program, which runs only for what a sandbox's socket cannot do."""

from __future__ import annotations

import logging
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from .errors import Error, SandboxGone
from .waiting import Waiter

ID = re.compile(r"[0-9a-f]{12}")
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:@+-]{0,199}")
MAX_REPORT = 256 << 10

# Runs vmm, and reports its status and the ids that it printed. Then it reads snapshots' names, and
# when its input ends it removes those and the sandboxes, unless it was told to keep them. So they
# go with this process however that ends, even if they are paused, or are still starting.
GUARD = r"""
trap '' PIPE
exec 3<&0
{
    ids=$("$@" </dev/null)
    status=$?
    printf '\n%s\0' "$status $ids"
    exec >/dev/null 2>&1
    cd /
    snapshots=
    while read -r word; do
        [ "$word" = keep ] && exit
        snapshots="$snapshots $word"
    done
    [ -z "$ids" ] || "$1" rm -- $ids
    [ -z "$snapshots" ] || echo $snapshots | xargs "$1" snapshot rm --
} <&3 3<&- &
"""


def check_outcome(status: int, said: str) -> None:
    """Raises vmm's last line if it failed, and otherwise logs its warnings."""
    lines = [line.removeprefix("vmm: ") for line in said.splitlines() if line]
    if status:
        raise Error(lines[-1] if lines else f"vmm ended with status {status}")
    for line in lines:
        logging.getLogger("vmm").warning("%s", line)


class Guard:
    """The line to one run of GUARD, and the sandboxes that end with it."""

    def __init__(self, line: socket.socket, waiter: Waiter) -> None:
        self._line, self._waiter = line, waiter
        self._lock = threading.Lock()
        self._has_snapshots = False
        self.ids: list[str] = []

    async def _receive(self) -> bytes:
        while True:
            await self._waiter.ready(self._line.fileno(), False, None)
            with suppress(BlockingIOError):
                return self._line.recv(MAX_REPORT, socket.MSG_DONTWAIT)

    async def read_report(self) -> None:
        report = b""
        while not report.endswith(b"\0"):
            if not (data := await self._receive()):
                raise Error("vmm was killed")
            report = (report + data)[-MAX_REPORT:]
        said, status, ids = re.split(r"\n(\d+) (?=[0-9a-f\n]*\0)", report.decode(errors="replace"))
        if status != "0":
            await self.end()
        check_outcome(int(status), said)
        self.ids = ID.findall(ids)

    def _tell(self, word: str) -> None:
        with suppress(ConnectionError):  # it was killed, and so will remove nothing
            self._line.sendall(f"{word}\n".encode(), socket.MSG_NOSIGNAL)

    def add_snapshot(self, name: str) -> None:
        with self._lock:
            self._has_snapshots = True
            self._tell(name)

    def keep(self) -> None:
        with self._line:
            self._tell("keep")

    async def end(self) -> None:
        with self._line:
            self._line.shutdown(socket.SHUT_WR)
            while await self._receive():
                pass

    async def release(self, removed: str) -> None:
        with self._lock:
            if removed not in self.ids:
                return
            self.ids.remove(removed)
            if self.ids:
                return
        if self._has_snapshots:
            await self.end()
        else:
            self.keep()  # nothing is left


def default_home() -> str:
    choices = {"VMM_HOME": "", "XDG_STATE_HOME": "/vmm", "HOME": "/.local/state/vmm"}
    for variable, suffix in choices.items():
        if base := os.environ.get(variable):
            return base + suffix
    raise Error("there is no folder for vmm's state (set VMM_HOME)")


def find_program() -> Path:
    if not (found := shutil.which("vmm")):
        raise Error("cannot find the program vmm (install it, or add its folder to PATH)")
    return Path(found).resolve()


class Store:
    def __init__(self, home: str | os.PathLike[str] | None, waiter: Waiter) -> None:
        self.home = Path(home or default_home()).absolute()
        self.waiter = waiter

    def _environment(self) -> dict[str, str]:
        return {**os.environ, "VMM_HOME": str(self.home)}

    def folder(self, sandbox: str) -> Path:
        return self.home / "sandboxes" / sandbox

    def resolve(self, text: str) -> str:
        """The id of the sandbox with this id or name."""
        if ID.fullmatch(text) and self.folder(text).exists():
            return text
        with suppress(FileNotFoundError):
            found = os.readlink(self.home / "names" / text) if NAME.fullmatch(text) else ""
            if ID.fullmatch(found) and self.folder(found).exists():
                return found
        raise SandboxGone(f"there is no sandbox {text!r} (vmm ls lists them)")

    async def run(self, *words: str) -> Guard:
        """Runs vmm. What it starts is removed if it fails, or if the caller is cancelled."""
        command = ["/bin/sh", "-c", GUARD, "vmm-guard", str(find_program()), *words]
        line, far = socket.socketpair()
        shell = None
        try:
            with far:
                shell = subprocess.Popen(
                    command,
                    stdin=far.fileno(),
                    stdout=far.fileno(),
                    stderr=far.fileno(),
                    env=self._environment(),
                    start_new_session=True,
                )
            guard = Guard(line, self.waiter)
            await guard.read_report()
        except BaseException:
            line.close()
            raise
        finally:
            if shell:
                shell.wait()  # it only forks
        return guard

    async def output(self, *words: str) -> bytes:
        """Runs a vmm that starts no sandbox, and kills it if the caller is cancelled."""
        with tempfile.TemporaryFile() as said:
            process = subprocess.Popen(
                [find_program(), *words],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=said,
                env=self._environment(),
            )
            with process:
                assert process.stdout
                try:
                    printed = await self._read_all(process.stdout.fileno())
                except BaseException:
                    process.kill()
                    process.wait()
                    raise
            said.seek(0)
            check_outcome(process.returncode, said.read().decode(errors="replace"))
        return printed

    async def _read_all(self, fd: int) -> bytes:
        os.set_blocking(fd, False)
        printed = b""
        while True:
            await self.waiter.ready(fd, False, None)
            with suppress(BlockingIOError):
                if not (data := os.read(fd, MAX_REPORT)):
                    return printed
                printed += data
