"""Running one piece of code, and describing how it failed."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import os
import signal
import sys
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from .display import shorten

if TYPE_CHECKING:
    import asyncio

OUR_FOLDER = os.path.dirname(__file__) + os.sep
INTERRUPTED_STATUS = 128 + signal.SIGINT
FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


class Failure(NamedTuple):
    name: str
    value: str
    traceback: str
    status: int


def run(code: bytes, name: str, namespace: dict[str, Any]) -> object:
    """Returns the value of the last statement, if that is an expression with no semicolon."""
    source = code.decode().removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    lines = [line + "\n" for line in source.split("\n")]
    linecache.cache[name] = (len(source), None, lines, name)
    tree = compile(source, name, "exec", FLAGS | ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, ast.Module)
    last = tree.body[-1] if tree.body else None
    parts = []
    if isinstance(last, ast.Expr) and not _ends_with_semicolon(last, lines):
        tree.body.pop()
        parts.append(compile(ast.Expression(last.value), name, "eval", FLAGS, dont_inherit=True))
    parts.insert(0, compile(tree, name, "exec", FLAGS, dont_inherit=True))
    if any(part.co_flags & inspect.CO_COROUTINE for part in parts):
        return _await(_run_in_loop(parts, namespace))
    value = None
    for part in parts:
        value = eval(part, namespace)
    return value


async def _run_in_loop(parts: list[CodeType], namespace: dict[str, Any]) -> object:
    value = None
    for part in parts:
        value = eval(part, namespace)
        if part.co_flags & inspect.CO_COROUTINE:
            value = await value
    return value


def _ends_with_semicolon(statement: ast.stmt, lines: list[str]) -> bool:
    line = lines[(statement.end_lineno or statement.lineno) - 1].encode()
    return line[statement.end_col_offset :].lstrip().startswith(b";")


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, since tasks and connections belong to the loop that made them."""
    import asyncio

    return asyncio.new_event_loop()


def _await(coroutine: Coroutine[Any, Any, object]) -> object:
    if _event_loop().is_closed():
        _event_loop.cache_clear()
    loop = _event_loop()
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        if task.cancel():  # an interrupt came while it waited
            with suppress(BaseException):
                loop.run_until_complete(task)


def _hide_our_frames(report: traceback.TracebackException) -> None:
    # The event loop's frames, too, come before the code's first.
    names = [frame.filename for frame in report.stack]
    first = next((at for at, name in enumerate(names) if name.startswith("<cell ")), len(names))
    if names and names[0].startswith(OUR_FOLDER):
        del report.stack[:first]
    pending = [report]
    while pending:
        each = pending.pop()
        each.stack[:] = [frame for frame in each.stack if not frame.filename.startswith(OUR_FOLDER)]
        linked = (each.__cause__, each.__context__, *(getattr(each, "exceptions", None) or ()))
        pending += [other for other in linked if other]


def describe(error: BaseException) -> Failure:
    name = type(error).__name__
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return Failure(name, str(error.code or 0), "", error.code or 0)
        return Failure(name, shorten(str(error.code)), shorten(f"{error.code}\n"), 1)
    if isinstance(error, SyntaxError) and error.text is None and error.lineno:
        error.text = linecache.getline(error.filename or "", error.lineno)
    report = traceback.TracebackException.from_exception(error)
    _hide_our_frames(report)
    status = INTERRUPTED_STATUS if isinstance(error, KeyboardInterrupt) else 1
    return Failure(name, shorten(str(report)), shorten("".join(report.format())), status)


def exit_forked(failure: Failure | None) -> NoReturn:
    """Ends a child of os.fork() that has run off the end of the code, as a script's would."""
    with suppress(Exception):
        sys.stderr.write(failure.traceback if failure else "")
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(failure.status & 0xFF if failure else 0)
