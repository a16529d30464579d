"""A snapshot that is held with HOLD 2, so that the keeper rolls back if this process dies."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from . import wire
from .connection import Connection
from .errors import Error
from .keeper import Keeper

HOLD_UNDO = 2


async def _settle(hold: Connection, verdict: int) -> None:
    with hold:
        hold.send(wire.message(verdict))
        await hold.receive(wire.OK)


async def _withdraw(hold: Connection) -> None:
    """Merely to hang up would roll back, at some later time."""
    with hold, suppress(Error, OSError):
        if not hold.has_ended:
            await hold.receive(wire.OK)
            await _settle(hold, wire.OK)


class AsyncTransaction:
    """Undoes what happened in the sandbox since it was entered, if it is left by an exception."""

    def __init__(self, keeper: Keeper, on_rollback: Callable[[], None]) -> None:
        self._keeper, self._on_rollback = keeper, on_rollback
        self._holds: list[Connection] = []

    async def __aenter__(self) -> None:
        hold = await self._keeper.dial()
        hold.send(wire.message(wire.SNAPSHOT, hold=HOLD_UNDO))
        try:
            await hold.receive(wire.OK)
        except BaseException:
            await self._keeper.store.waiter.finish(_withdraw(hold))
            raise
        self._holds.append(hold)

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self._on_rollback()
        verdict = wire.ROLLBACK if failure else wire.OK
        await self._keeper.store.waiter.finish(_settle(self._holds.pop(), verdict))
