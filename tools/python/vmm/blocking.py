"""The API without asyncio. Each method is the async one, run with a Waiter that blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeVar

from .commands import Arguments, AsyncCommand
from .options import Options, Path, Time
from .sandbox import AsyncSandbox
from .transaction import AsyncTransaction
from .waiting import BlockingWaiter, run

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec, Unpack

    P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **keywords: P.kwargs) -> T:
        return run(method(self._inner, *args, **keywords))

    return call


class _BlockingSandbox(AsyncSandbox):
    _waiter = BlockingWaiter()


class Command:
    """A command in the background."""

    def __init__(self, inner: AsyncCommand) -> None:
        self._inner = inner
        self.number, self.pid, self.argv = inner.number, inner.pid, inner.argv

    wait = _blocking(AsyncCommand.wait)
    kill = _blocking(AsyncCommand.kill)


class Transaction:
    """Undoes what happened in the sandbox since it was entered, if it is left by an exception."""

    def __init__(self, inner: AsyncTransaction) -> None:
        self._inner = inner

    __enter__ = _blocking(AsyncTransaction.__aenter__)
    __exit__ = _blocking(AsyncTransaction.__aexit__)


class Sandbox:
    """
    A sandbox, started from an image or a snapshot. Unless `keep` is set, it is removed by `close`
    or the end of a `with`, or else when this process ends.
    """

    def __init__(
        self,
        source: str,
        *,
        keep: bool = False,
        home: Path | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._inner = run(_BlockingSandbox(source, keep=keep, home=home, **options).__aenter__())

    @classmethod
    def _around(cls, inner: AsyncSandbox) -> Sandbox:
        made = cls.__new__(cls)
        made._inner = inner
        return made

    @classmethod
    def connect(cls, sandbox: str, *, home: Path | None = None) -> Sandbox:
        """One that exists, by its id or name. Closing it leaves it as it is."""
        return cls._around(_BlockingSandbox.connect(sandbox, home=home))

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def id(self) -> str:
        return self._inner.id

    def transaction(self) -> Transaction:
        """A block that is rolled back if it raises, or if this process dies in it."""
        return Transaction(self._inner.transaction())

    def fork(self, n: int = 1, *, ttl: Time | None = None, keep: bool = False) -> Forks:
        """Starts `n` copies of it as it is now: all of them, or none."""
        return Forks(map(self._around, run(self._inner.fork(n, ttl=ttl, keep=keep))))

    def start(
        self,
        command: Arguments,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: str | None = None,
        timeout: float | None = None,
        no_net: bool = False,
        writable: Sequence[Path] | None = None,
    ) -> Command:
        """Starts a command in the background."""
        starting = self._inner.start(
            command, env=env, cwd=cwd, user=user, timeout=timeout, no_net=no_net, writable=writable
        )
        return Command(run(starting))

    def commands(self) -> list[Command]:
        """Those that run, or whose result nobody has collected, oldest first."""
        return [Command(inner) for inner in run(self._inner.commands())]

    close = _blocking(AsyncSandbox.close)
    destroy = _blocking(AsyncSandbox.destroy)
    pause = _blocking(AsyncSandbox.pause)
    resume = _blocking(AsyncSandbox.resume)
    checkpoint = _blocking(AsyncSandbox.checkpoint)
    rollback = _blocking(AsyncSandbox.rollback)
    exec = _blocking(AsyncSandbox.exec)
    python = _blocking(AsyncSandbox.python)
    read = _blocking(AsyncSandbox.read)
    read_text = _blocking(AsyncSandbox.read_text)
    write = _blocking(AsyncSandbox.write)
    stat = _blocking(AsyncSandbox.stat)
    listdir = _blocking(AsyncSandbox.listdir)
    mkdir = _blocking(AsyncSandbox.mkdir)
    move = _blocking(AsyncSandbox.move)
    remove = _blocking(AsyncSandbox.remove)
    upload = _blocking(AsyncSandbox.upload)
    download = _blocking(AsyncSandbox.download)


class Forks(list[Sandbox]):
    """A list of sandboxes that `with` closes."""

    def __enter__(self) -> Forks:
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as stack:
            for child in self:
                stack.callback(child.close)
