"""The warm parent. It forks the contexts, interrupts them, and explains their deaths."""

from __future__ import annotations

import gc
import os
import select
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from typing import NamedTuple, NoReturn

from . import libraries, wire
from .link import INTERRUPTED, RUNNING, Link
from .worker import Worker

GRACE_SECONDS = 3
TICK_MS = 20
REQUEST_SECONDS = 10
MAX_CONTEXTS = 64
REMEMBERED_ENDINGS = 256


class Ending(NamedTuple):
    message: str
    status: int

    @staticmethod
    def of(wait_status: int, killed_because: str) -> Ending:
        code = os.waitstatus_to_exitcode(wait_status)
        if code >= 0:
            cause = f"exited with status {code}"
        elif code != -signal.SIGKILL:
            cause = f"died of signal {-code} ({signal.strsignal(-code)})"
        else:
            cause = (
                killed_because or "was killed, most likely because the sandbox ran out of memory"
            )
        status = 128 - code if code < 0 else code or 1
        return Ending(f"the interpreter {cause}; its variables are lost", status)


class Process:
    def __init__(self, pid: int, link: Link) -> None:
        self.pid = pid
        self.link = link
        self.killed_because = ""
        self.has_hang_up = False
        self._deadline = 0.0

    def send(self, number: int) -> None:
        """To its subprocesses too, as a terminal would."""
        try:
            os.killpg(self.pid, number)
        except OSError:  # it has no group of its own yet
            with suppress(OSError):
                os.kill(self.pid, number)

    def tend(self) -> None:
        """Interrupts the code of a caller that has hung up, and kills it if it goes on."""
        steps = self.link.steps
        running = steps[RUNNING]
        events = self.link.hang_ups.poll(0)
        self.has_hang_up = bool(events)
        if not events:
            return
        if events[0][1] & select.EPOLLHUP:
            self.link.discard_output()
        if not running or running != steps[RUNNING]:
            return
        if steps[INTERRUPTED] != running:
            steps[INTERRUPTED] = running
            self._deadline = time.monotonic() + GRACE_SECONDS
            self.send(signal.SIGINT)
        elif time.monotonic() > self._deadline:
            self.killed_because = (
                f"was killed, because the code ran on for {GRACE_SECONDS} s after an interrupt"
            )
            self.send(signal.SIGKILL)


class Context:
    """Its socket is its queue, and outlives its processes. One is forked when a call needs it."""

    def __init__(self, name: str, cwd: str, prefix: bytes) -> None:
        self.name = name
        self.cwd = cwd
        self.process: Process | None = None
        self.untold: Ending | None = None
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(prefix + name.encode())
        self.listener.listen(socket.SOMAXCONN)

    def describe(self) -> dict[str, str]:
        return {"id": self.name, "language": "python", "cwd": self.cwd}


class Supervisor:
    def __init__(self) -> None:
        self._listener = socket.socket(fileno=wire.LISTENER_FD)
        self._listener.set_inheritable(False)
        self._rights = wire.Rights()
        self._contexts: dict[str, Context] = {}
        self._endings: dict[int, Ending] = {}
        self._add(wire.DEFAULT_CONTEXT, os.getcwd())
        self._signals = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._signals[1], warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def _add(self, name: str, cwd: str) -> Context:
        self._contexts[name] = Context(name, cwd, self._listener.getsockname())
        return self._contexts[name]

    def serve(self) -> NoReturn:
        while True:
            ready = self._wait()
            if self._signals[0] in ready:
                os.read(self._signals[0], 4096)
            for context in self._contexts.values():
                if context.process:
                    context.process.tend()
                    self._reap(context, os.WNOHANG)
                elif context.listener.fileno() in ready:
                    self._fork(context)
            if self._listener.fileno() in ready:
                self._answer()

    def _wait(self) -> set[int]:
        watched, timeout = select.poll(), None
        watched.register(self._listener, select.POLLIN)
        watched.register(self._signals[0], select.POLLIN)
        for context in self._contexts.values():
            if not context.process:
                watched.register(context.listener, select.POLLIN)
            elif context.process.has_hang_up:
                timeout = TICK_MS
            else:
                watched.register(context.process.link.hang_ups, select.POLLIN)
        return {fd for fd, _ in watched.poll(timeout)}

    def _fork(self, context: Context) -> None:
        link = None
        try:
            link = Link()
            pid = os.fork()
        except OSError as error:
            if link:
                link.close()
            with context.listener.accept()[0] as connection:
                message = f"cannot start a process for the code: {error.strerror} (see --pids)"
                wire.Caller(connection).fail("ContextNotStarted", message)
            return
        if not pid:
            self._become(context, link)
        context.process = Process(pid, link)
        context.untold = None

    def _become(self, context: Context, link: Link) -> NoReturn:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._listener.close()
            for fd in self._signals:
                os.close(fd)
            for other in self._contexts.values():
                if other is not context:
                    other.listener.close()
                if other.process:
                    other.process.link.close()
            Worker(
                context.listener,
                link,
                self._rights,
                cwd=None if context.name == wire.DEFAULT_CONTEXT else context.cwd,
                notice=f"before this call, {context.untold.message}" if context.untold else "",
            ).serve()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(wire.FAILED)

    def _reap(self, context: Context, flags: int) -> None:
        process = context.process
        if not process:
            return
        pid, status = os.waitpid(process.pid, flags)
        if not pid:
            return
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        process.link.close()
        context.process = None
        context.untold = self._endings[pid] = Ending.of(status, process.killed_because)
        if len(self._endings) > REMEMBERED_ENDINGS:
            del self._endings[next(iter(self._endings))]

    def _end(self, context: Context, because: str) -> None:
        if context.process:
            context.process.killed_because = context.process.killed_because or because
            context.process.send(signal.SIGKILL)
            self._reap(context, 0)
        context.untold = None

    def _answer(self) -> None:
        with self._listener.accept()[0] as connection:
            connection.settimeout(REQUEST_SECONDS)
            caller = wire.Caller(connection)
            if not caller.admit(self._rights):
                return
            if caller.kind == wire.CREATE:
                self._create(caller)
            elif caller.kind == wire.LIST:
                self._list(caller)
            elif caller.kind == wire.EXPLAIN:
                self._explain(caller)
            elif caller.kind == wire.STOP:
                self._stop(caller)
            else:
                self._manage(caller)

    def _create(self, caller: wire.Caller) -> None:
        cwd = caller.text(wire.CWD)
        if not (os.path.isdir(cwd) and os.access(cwd, os.X_OK)):
            caller.fail("BadDirectory", f"{cwd!r} is not a directory that this user can enter")
        elif len(self._contexts) >= MAX_CONTEXTS:
            message = f"there are {MAX_CONTEXTS} contexts already (end one with py --remove)"
            caller.fail("TooManyContexts", message)
        else:
            context = self._add(os.urandom(8).hex(), os.path.realpath(cwd))
            if caller.wants_json:
                caller.print_json(context.describe())
            else:
                caller.print(context.name)
            caller.finish()

    def _list(self, caller: wire.Caller) -> None:
        if caller.wants_json:
            caller.print_json([context.describe() for context in self._contexts.values()])
        else:
            for context in self._contexts.values():
                caller.print(f"{context.name}\t{context.cwd}")
        caller.finish()

    def _explain(self, caller: wire.Caller) -> None:
        pid = int.from_bytes(caller.fields.get(wire.PID, b""), "little")
        for context in self._contexts.values():
            # Its socket closes a moment before it can be reaped, or the code has closed it.
            if context.process and context.process.pid == pid:
                self._end(context, "")
            elif context.untold is self._endings.get(pid):
                context.untold = None
        ending = self._endings.get(pid, Ending("the interpreter died; its variables are lost", 1))
        caller.fail("InterpreterDied", *ending)

    def _stop(self, caller: wire.Caller) -> NoReturn:
        for context in self._contexts.values():
            self._end(context, "")
            context.listener.close()
        self._listener.close()
        caller.finish()
        os._exit(0)

    def _manage(self, caller: wire.Caller) -> None:
        name = caller.text(wire.CONTEXT)
        context = self._contexts.get(name)
        if not context:
            caller.fail("ContextNotFound", f"there is no context {name!r} (see py --list)")
            return
        if caller.kind == wire.RESTART:
            self._end(context, "was restarted")
        elif caller.kind == wire.REMOVE:
            self._end(context, "was removed")
            if name != wire.DEFAULT_CONTEXT:
                self._contexts.pop(name).listener.close()
        caller.finish()


def main(preload: bool) -> NoReturn:
    del sys.path[0]
    sys.argv = [""]
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    libraries.adapt()
    if preload:
        libraries.preload()
    supervisor = Supervisor()
    null = os.open(os.devnull, os.O_RDWR)
    for fd in range(3):
        os.dup2(null, fd)
    os.close(null)
    # A collection writes to every object that it visits, which would copy their pages.
    gc.collect()
    gc.freeze()
    supervisor.serve()
