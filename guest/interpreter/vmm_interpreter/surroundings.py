"""Gives the code what a fresh process would have: its caller's variables, and its own luck."""

from __future__ import annotations

import os
from contextlib import suppress

from . import libraries, wire

# It changes at each wake-up, and differs between clones.
BOOT_ID = "/proc/sys/kernel/random/boot_id"


def _parse(block: bytes) -> dict[bytes, bytes]:
    pairs = (entry.partition(b"=") for entry in block.split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def _assign(name: bytes, value: bytes | None) -> None:
    if value is None:
        os.environb.pop(name, None)
    else:
        os.environb[name] = value


class Surroundings:
    """Applies only what differs from the last caller's, so that the code's own changes last."""

    def __init__(self, fixed_cwd: str | None) -> None:
        self._fixed_cwd = fixed_cwd
        self._cwd = ""
        self._block = b""
        self._variables = dict(os.environb)
        self._overridden: dict[bytes, bytes | None] = {}
        self._boot_id_fd = os.open(BOOT_ID, os.O_RDONLY)
        self._boot_id = b""

    def enter(self, caller: wire.Caller) -> None:
        self._follow_variables(caller.fields.get(wire.ENVIRONMENT, b""))
        for name, value in _parse(caller.fields.get(wire.OVERRIDES, b"")).items():
            self._overridden[name] = os.environb.get(name)
            _assign(name, value)
        boot_id = os.pread(self._boot_id_fd, 64, 0)
        if boot_id != self._boot_id:
            self._boot_id = boot_id
            libraries.reseed()
            # A wake-up with --read-only or --protect may have mounted something over it.
            with suppress(OSError):
                os.chdir(os.getcwd())
        cwd = self._fixed_cwd or caller.text(wire.CWD)
        if cwd != self._cwd:
            os.chdir(cwd)
            self._cwd = cwd

    def leave(self) -> None:
        while self._overridden:
            _assign(*self._overridden.popitem())

    def _follow_variables(self, block: bytes) -> None:
        if block == self._block:
            return
        old, new = self._variables, _parse(block)
        for name in old.keys() | new.keys():
            if old.get(name) != new.get(name):
                _assign(name, new.get(name))
        self._block, self._variables = block, new
