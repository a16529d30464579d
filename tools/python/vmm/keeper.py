"""Reaching a sandbox's keeper, and the requests of docs/control-protocol.md that end it."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterable
from contextlib import suppress

from . import wire
from .connection import Connection, patience
from .errors import Disconnected, Error, SandboxGone
from .store import Guard, Store

MAX_RESUMES = 10
BACKLOG_RETRY_SECONDS = 0.01
REMOVAL_SECONDS = 10


class Keeper:
    def __init__(self, store: Store, sandbox: str, guard: Guard | None) -> None:
        self.store, self.id = store, sandbox
        self.guard = guard  # if the sandbox ends with this process
        self._folder = store.folder(sandbox)

    def _connect(self) -> Connection:
        # Through a descriptor, because a socket's path holds only 107 bytes.
        folder = os.open(self._folder, os.O_PATH)
        try:
            made = socket.socket(socket.AF_UNIX)
            try:
                made.setblocking(False)
                made.connect(f"/proc/self/fd/{folder}/socket")
            except BaseException:
                made.close()
                raise
        finally:
            os.close(folder)
        return Connection(made, self.store.waiter)

    async def dial_if_running(self) -> Connection | None:
        while True:
            try:
                return self._connect()
            except (FileNotFoundError, ConnectionRefusedError):
                return None
            except BlockingIOError:
                await self.store.waiter.sleep(BACKLOG_RETRY_SECONDS)

    async def dial(self) -> Connection:
        """A paused sandbox is resumed first."""
        for _ in range(MAX_RESUMES):
            if connection := await self.dial_if_running():
                return connection
            try:
                if not self._folder.exists():
                    raise Error(f"there is no sandbox {self.id} any more (vmm ls lists them)")
                (await self.store.run("resume", "--", self.id)).keep()
            except Error as error:
                if self._has("stopped") or not self._folder.exists():
                    raise SandboxGone(str(error)) from None
                raise
        raise Error(f"sandbox {self.id} pauses as soon as it is resumed (raise its idle_pause)")

    async def ask_agent(self, request: bytes, more: Iterable[bytes] = ()) -> Connection:
        connection = await self.dial()
        connection.silence = patience()
        connection.send(request, more)
        return connection

    async def call_agent(self, request: bytes, more: Iterable[bytes] = ()) -> wire.Frame:
        with await self.ask_agent(request, more) as connection:
            return await connection.receive(wire.OK)

    async def call(self, request: bytes) -> None:
        """It has no deadline: the keeper is trusted, and has its own for the guest."""
        with await self.dial() as connection:
            connection.send(request)
            await connection.receive(wire.OK)

    def _has(self, mark: str) -> bool:
        return os.path.lexists(self._folder / mark)

    async def pause(self) -> None:
        if self._has("paused") and not self._has("socket"):
            return
        try:
            await self.call(wire.message(wire.PAUSE))
        except Disconnected:
            if not self._has("paused"):  # someone else's pause may have come first
                raise

    async def remove(self) -> None:
        if connection := await self.dial_if_running():
            with connection, suppress(Disconnected, TimeoutError):
                connection.silence = REMOVAL_SECONDS
                connection.send(wire.message(wire.REMOVE_SANDBOX))
                await connection.receive(wire.OK)
        try:
            if self._folder.exists():  # it is paused or stopped, or its keeper is stuck
                (await self.store.run("rm", "--", self.id)).keep()
        except Error:
            if self._folder.exists():
                raise
        if guard := self.guard:
            self.guard = None
            await guard.release(self.id)
