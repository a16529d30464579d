"""The API, for asyncio. blocking.py runs these same methods with no event loop."""

from __future__ import annotations

import asyncio
import os
import pathlib
from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from . import commands, files, trees, wire
from .commands import (
    DEFAULT_CAPTURE,
    DEFAULT_TIMEOUT,
    Arguments,
    AsyncCommand,
    Callback,
    Capture,
    Launch,
    Result,
)
from .connection import Content
from .errors import Error
from .files import DEFAULT_LIMIT, Entry
from .interpreter import Execution, Interpreter, Transcript
from .keeper import Keeper
from .options import Options, Path, Time, option_words
from .store import Guard, Store
from .transaction import AsyncTransaction
from .waiting import AsyncioWaiter, Waiter

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncSandbox:
    """
    A sandbox, from an image or a snapshot. `await` or `async with` starts it.
    Unless `keep` is set, it is removed by `close`, or else when this process ends.
    """

    _waiter: ClassVar[Waiter] = AsyncioWaiter()

    def __init__(
        self,
        source: str,
        *,
        keep: bool = False,
        home: Path | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._store = Store(home, self._waiter)
        self._creation: list[str] | None = ["create", *option_words(options), "--", source]
        self._keep = keep
        self._reached: Keeper | None = None
        self._interpreter = Interpreter()

    def _attach(self, store: Store, sandbox: str, guard: Guard | None) -> AsyncSandbox:
        self._store, self._creation = store, None
        self._reached, self._interpreter = Keeper(store, sandbox, guard), Interpreter()
        return self

    @classmethod
    def connect(cls, sandbox: str, *, home: Path | None = None) -> AsyncSandbox:
        """One that exists, by its id or name. Closing it leaves it as it is."""
        store = Store(home, cls._waiter)
        return cls.__new__(cls)._attach(store, store.resolve(sandbox), None)

    async def _launch(self, words: list[str], keep: bool) -> tuple[list[str], Guard | None]:
        guard = await self._store.run(*words)
        if keep:
            guard.keep()
        return list(guard.ids), None if keep else guard

    async def __aenter__(self) -> AsyncSandbox:
        if words := self._creation:
            self._creation = None
            (sandbox,), guard = await self._launch(words, self._keep)
            self._attach(self._store, sandbox, guard)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, AsyncSandbox]:
        return self.__aenter__().__await__()

    @property
    def _keeper(self) -> Keeper:
        if not self._reached:
            raise Error("the sandbox has not started (await it, or use async with)")
        return self._reached

    @property
    def id(self) -> str:
        return self._keeper.id

    async def close(self) -> None:
        """Removes the sandbox, unless it came from `connect` or has `keep`."""
        if self._reached and self._reached.guard:
            await self.destroy()

    async def destroy(self) -> None:
        """Removes the sandbox, whoever made it."""
        await self._waiter.finish(self._keeper.remove())

    async def pause(self) -> None:
        """Puts it on disk. Its next use resumes it."""
        await self._keeper.pause()

    async def resume(self) -> None:
        (await self._keeper.dial()).close()

    async def checkpoint(self, name: str | None = None) -> str:
        """Takes a snapshot, and returns its name. One that is given no name goes at `close`."""
        if name is None:
            name = f"snap-{os.urandom(6).hex()}"
            if guard := self._keeper.guard:
                guard.add_snapshot(name)
        await self._keeper.call(wire.message(wire.SNAPSHOT, name=name))
        return name

    async def rollback(self, snapshot: str) -> None:
        """Puts its files and processes back as they were."""
        await self._keeper.call(wire.message(wire.ROLLBACK, name=snapshot))
        self._interpreter.forget()

    def transaction(self) -> AsyncTransaction:
        """A block that is rolled back if it raises, or if this process dies in it."""
        return AsyncTransaction(self._keeper, self._interpreter.forget)

    async def fork(self, n: int = 1, *, ttl: Time | None = None, keep: bool = False) -> AsyncForks:
        """Starts `n` copies of it as it is now: all of them, or none."""
        words = ["fork", f"--count={n}", *option_words({"ttl": ttl}), "--", self.id]
        ids, guard = await self._launch(words, keep)
        kind = type(self)
        return AsyncForks(kind.__new__(kind)._attach(self._store, child, guard) for child in ids)

    async def exec(
        self,
        command: Arguments,
        *,
        stdin: Content | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: str | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        no_net: bool = False,
        writable: Sequence[Path] | None = None,
        check: bool = False,
        on_stdout: Callback = None,
        on_stderr: Callback = None,
        limit: int = DEFAULT_CAPTURE,
    ) -> Result:
        """Runs a program and its arguments, or a string for /bin/sh. Cancelling kills it."""
        launch = Launch(command, env, cwd, user, timeout, no_net, writable)
        stdout, stderr = Capture(limit, on_stdout), Capture(limit, on_stderr)
        ended = await commands.execute(self._keeper, launch, stdin, stdout.add, stderr.add)
        return (await commands.with_output(ended, stdout, stderr))._checked(check)

    async def start(
        self,
        command: Arguments,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: str | None = None,
        timeout: float | None = None,
        no_net: bool = False,
        writable: Sequence[Path] | None = None,
    ) -> AsyncCommand:
        """Starts a command in the background."""
        launch = Launch(command, env, cwd, user, timeout, no_net, writable)
        return await commands.start(self._keeper, launch)

    async def commands(self) -> list[AsyncCommand]:
        """Those that run, or whose result nobody has collected, oldest first."""
        return await commands.list_commands(self._keeper)

    async def python(
        self,
        code: str,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: str | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        on_stdout: Callback = None,
        on_stderr: Callback = None,
        limit: int = DEFAULT_CAPTURE,
    ) -> Execution:
        """Runs code in a Python that keeps its variables. Cancelling interrupts it."""
        launch = Launch((), env, cwd, user, timeout)
        transcript = Transcript(Capture(limit, on_stdout), Capture(limit, on_stderr))
        return await self._interpreter.run(self._keeper, code, launch, transcript)

    async def read(
        self,
        path: Path,
        *,
        offset: int = 0,
        length: int | None = None,
        user: str | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> bytes:
        request = wire.message(wire.READ, path=path, offset=offset, length=length, user=user)
        return await files.read(self._keeper, request, limit)

    async def read_text(
        self, path: Path, *, user: str | None = None, limit: int = DEFAULT_LIMIT
    ) -> str:
        """Bytes that are not UTF-8 become U+FFFD."""
        return (await self.read(path, user=user, limit=limit)).decode(errors="replace")

    async def write(
        self, path: Path, content: Content, *, mode: int | None = None, user: str | None = None
    ) -> None:
        """Makes or replaces a file in one step, and makes the directories above it."""
        request = wire.message(wire.WRITE, path=path, mode=mode, parents=True, user=user)
        await self._keeper.call_agent(request, files.write_frames(content))

    async def stat(self, path: Path, *, follow: bool = True, user: str | None = None) -> Entry:
        request = wire.message(wire.STAT, path=path, follow=follow, user=user)
        return await files.stat(self._keeper, request, os.fspath(path))

    async def listdir(
        self,
        path: Path = ".",
        *,
        depth: int = 1,
        user: str | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> list[Entry]:
        """Everything down to `depth`, each directory before its contents."""
        request = wire.message(wire.LIST, path=path, depth=depth, user=user)
        return await files.listing(self._keeper, request, limit)

    async def mkdir(
        self, path: Path, *, mode: int | None = None, parents: bool = True, user: str | None = None
    ) -> None:
        """With `parents`, one that exists is no error."""
        request = wire.message(wire.MKDIR, path=path, mode=mode, parents=parents, user=user)
        await self._keeper.call_agent(request)

    async def move(self, path: Path, new_path: Path, *, user: str | None = None) -> None:
        request = wire.message(wire.MOVE, path=path, new_path=new_path, parents=True, user=user)
        await self._keeper.call_agent(request)

    async def remove(self, path: Path, *, recursive: bool = False, user: str | None = None) -> None:
        request = wire.message(wire.REMOVE, path=path, recursive=recursive, user=user)
        await self._keeper.call_agent(request)

    async def upload(self, source: Path, path: Path, *, user: str | None = None) -> None:
        """Copies a file of the host's, or a folder's contents, to `path`."""
        await trees.upload(self._keeper, pathlib.Path(source), path, user)

    async def download(
        self,
        path: Path,
        destination: Path,
        *,
        user: str | None = None,
        limit: int = trees.DEFAULT_TREE_LIMIT,
    ) -> None:
        """Copies a file or a tree to the host, where it appears whole or not at all."""
        request = wire.message(wire.GET_TREE, path=path, user=user)
        await trees.download(self._keeper, request, pathlib.Path(destination), limit)


class AsyncForks(list[AsyncSandbox]):
    """A list of sandboxes that `async with` closes."""

    async def __aenter__(self) -> AsyncForks:
        return self

    async def __aexit__(self, *_: object) -> None:
        closing = (child.close() for child in self)
        for failure in await asyncio.gather(*closing, return_exceptions=True):
            if failure:
                raise failure
