"""What the client raises, besides the OSError that matches an errno from the sandbox."""

from __future__ import annotations

import errno

MAX_MESSAGE = 1024
MAX_ERRNO = 4095


class Error(Exception):
    """vmm failed. The message gives the cause."""


class SandboxGone(Error):
    """The sandbox has been removed, has expired or has stopped."""


class Disconnected(Error):
    """A rollback, a pause, another client or the sandbox's end cut the request short."""


class ProtocolError(Error):
    """The guest broke the protocol."""


class TooLarge(Error):
    """The guest has more to send than the call's `limit`."""


def printable(text: str) -> str:
    """Text from a guest as one short line, which is safe on a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:MAX_MESSAGE])


def from_errno(code: int, message: str) -> Exception:
    message = printable(message)
    if code in (errno.ECONNRESET, errno.ECONNABORTED, errno.ECANCELED, errno.ESHUTDOWN):
        return Disconnected(message)
    if code == errno.EPROTO or not 0 < code <= MAX_ERRNO:
        return ProtocolError(message)
    return OSError(code, message)
