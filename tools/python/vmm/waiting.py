"""
The one place where the two APIs differ. Every operation is a coroutine that waits only through a
Waiter: asyncio's suspends it, and the blocking one never does, so it needs no event loop.
"""

from __future__ import annotations

import asyncio
import select
import time
from collections.abc import Coroutine
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Waiter(Protocol):
    async def ready(self, fd: int, writing: bool, seconds: float | None) -> None:
        """Returns when `fd` can be read, or written if that is asked, or when the time is up."""

    async def sleep(self, seconds: float) -> None: ...

    async def finish(self, cleanup: Coroutine[Any, Any, None]) -> None:
        """Runs `cleanup`, which goes on to its end even if the caller is cancelled meanwhile."""


class BlockingWaiter:
    async def ready(self, fd: int, writing: bool, seconds: float | None) -> None:
        poll = select.poll()
        poll.register(fd, select.POLLIN | (select.POLLOUT if writing else 0))
        poll.poll(None if seconds is None else min(seconds, 86400) * 1000)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def finish(self, cleanup: Coroutine[Any, Any, None]) -> None:
        await cleanup


def run(operation: Coroutine[Any, Any, T]) -> T:
    """Runs an operation whose Waiter is the blocking one."""
    try:
        operation.send(None)
        operation.throw(TypeError("an async callback needs AsyncSandbox"))
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking operation was suspended twice")


# The event loop refers to its tasks only weakly.
_cleanups: set[asyncio.Task[None]] = set()


class AsyncioWaiter:
    async def ready(self, fd: int, writing: bool, seconds: float | None) -> None:
        loop = asyncio.get_running_loop()
        woken = asyncio.Event()
        timer = None if seconds is None else loop.call_later(seconds, woken.set)
        loop.add_reader(fd, woken.set)
        if writing:
            loop.add_writer(fd, woken.set)
        try:
            await woken.wait()
        finally:
            loop.remove_reader(fd)
            loop.remove_writer(fd)
            if timer:
                timer.cancel()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def finish(self, cleanup: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(cleanup)
        _cleanups.add(task)
        task.add_done_callback(_cleanups.discard)
        await asyncio.shield(task)
