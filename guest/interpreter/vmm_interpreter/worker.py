"""A context's process: it takes one call after another."""

from __future__ import annotations

import builtins
import io
import os
import select
import signal
import socket
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from . import cell, display, libraries, pages, wire
from .link import INTERRUPTED, RUNNING, Link
from .surroundings import Surroundings

# The kernel should end this process before the supervisor, which has as many pages.
OOM_SCORE_ADJUSTMENT = "100"

# What most calls do, so that the pages it takes are this process's own before the first one.
REHEARSAL = b"""
import sys
value = [len(str(n)) / 2 for n in range(3)]
if "numpy" in sys.modules:
    import numpy
    value = (numpy.array(value) * numpy.arange(3) + numpy.zeros(3)).mean()
print(value)
value
"""


class Worker:
    def __init__(
        self, listener: socket.socket, link: Link, rights: wire.Rights, cwd: str | None, notice: str
    ) -> None:
        self._listener = listener
        self._link = link
        self._rights = rights
        self._notice = notice
        self._surroundings = Surroundings(cwd)
        self._caller: wire.Caller | None = None
        self._pid = os.getpid()
        self._calls = self._steps = 0
        self._streams: dict[str, io.TextIOWrapper] = {}
        # As the real __main__, so that pickle and multiprocessing find what the code defines.
        self._main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(builtins)["display"] = display.display
        sys.path.insert(0, "")
        link.die_with_supervisor()
        os.register_at_fork(after_in_child=self._disown)
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write(OOM_SCORE_ADJUSTMENT)

    def _disown(self) -> None:
        """In a process that the code forks, which must not keep the caller waiting."""
        self._listener.close()
        if self._caller:
            self._caller.socket.close()
        display.show_to(None)
        if signal.getsignal(signal.SIGINT) == self._interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _interrupt(self, _number: int, _frame: object) -> None:
        running, meant = self._link.steps[RUNNING], self._link.steps[INTERRUPTED]
        if meant and meant != running:  # too late for the code that it was meant for
            self._link.steps[INTERRUPTED] = 0
        elif running and self._caller:
            self._caller.interrupt()

    def serve(self) -> NoReturn:
        idle = select.poll()
        for fd in (self._listener.fileno(), *self._link.readers):
            idle.register(fd, select.POLLIN)
        self._reset_process()
        while True:
            if any(fd in self._link.readers for fd, _ in idle.poll()):
                self._link.discard_output()
                if self._listener.fileno() not in dict(idle.poll(0)):
                    continue
            with self._listener.accept()[0] as connection:
                connection.settimeout(None)  # whatever default the code has set
                self._caller = caller = wire.Caller(connection)
                if caller.admit(self._rights) and caller.start(self._link.readers):
                    self._answer(caller)
            self._caller = None

    def _reset_process(self) -> None:
        """Undoes what would break the next call."""
        signal.signal(signal.SIGINT, self._interrupt)
        os.dup2(self._link.writers[0], 1)
        os.dup2(self._link.writers[1], 2)
        for fd, name in enumerate(("stdin", "stdout", "stderr")):
            try:
                self._streams[name].flush()
            except (KeyError, ValueError, OSError):
                self._streams[name] = stream = open_stream(fd)
                setattr(sys, name, stream)
                setattr(sys, f"__{name}__", stream)

    def _answer(self, caller: wire.Caller) -> None:
        self._link.hang_ups.register(caller.socket, select.EPOLLRDHUP)
        display.show_to(caller)
        status = self._attempt(caller, self._run)
        if status != cell.INTERRUPTED_STATUS and libraries.open_figures():
            status = self._attempt(caller, self._show_figures) or status
        display.show_to(None)
        self._surroundings.leave()
        self._reset_process()
        self._link.hang_ups.unregister(caller.socket)
        caller.finish(status)
        # The pipes are the caller's until it has read them out.
        gone = select.poll()
        gone.register(caller.socket, select.POLLHUP)
        gone.poll()

    def _attempt(self, caller: wire.Caller, step: Callable[[wire.Caller], None]) -> int:
        """Runs a step that can be interrupted, and returns the exit status."""
        self._steps += 1
        failure = None
        try:
            try:
                self._link.steps[RUNNING] = self._steps
                step(caller)
            except BaseException as error:
                failure = cell.describe(error)  # which runs the code's own __str__
            self._link.steps[RUNNING] = 0
        except BaseException as error:
            self._link.steps[RUNNING] = 0
            failure = cell.describe(error)
        if os.getpid() != self._pid:
            cell.exit_forked(failure)
        if failure and (failure.traceback or (failure.status and caller.wants_json)):
            caller.error(failure.name, failure.value, failure.traceback)
        return failure.status if failure else 0

    def _run(self, caller: wire.Caller) -> None:
        is_rehearsal = caller.kind == wire.WARM_UP
        self._calls += not is_rehearsal
        if caller.wants_json:
            caller.print_json({"type": "number_of_executions", "execution_count": self._calls})
        if self._notice:
            caller.warn(self._notice)
        if caller.wants_json or self._notice:
            self._notice = ""
            caller.sync()
        self._surroundings.enter(caller)
        if is_rehearsal:
            pages.unshare_heap()
        namespace = {} if is_rehearsal else vars(self._main)
        code = REHEARSAL if is_rehearsal else caller.fields.get(wire.CODE, b"")
        value = cell.run(code, f"<cell {self._calls}>", namespace)
        if value is not None and os.getpid() == self._pid:
            namespace["_"] = value
            display.present(caller, value, is_main=True)

    def _show_figures(self, _caller: wire.Caller) -> None:
        libraries.show_figures()


def open_stream(fd: int) -> io.TextIOWrapper:
    raw = io.FileIO(fd, "w" if fd else "r", closefd=False)
    buffer = io.BufferedWriter(raw) if fd else io.BufferedReader(raw)
    return io.TextIOWrapper(buffer, "utf-8", "backslashreplace", line_buffering=True)
