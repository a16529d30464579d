"""What a context's process shares with the supervisor.

A call that goes well never wakes the supervisor, each of whose pages would cost a fault. The
context puts its caller's socket in an epoll set that both hold, and so the supervisor hears only
of a caller that hangs up.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import select
import signal

RUNNING, INTERRUPTED = range(2)
PIPE_BYTES = 1 << 16


class Link:
    def __init__(self) -> None:
        self.hang_ups = select.epoll()
        # The number of the step whose code runs now, or 0; and of the last one to be interrupted.
        self.steps = memoryview(mmap.mmap(-1, 16)).cast("Q")
        # These outlast a call, so that its background jobs never meet a closed pipe.
        stdout, stderr = os.pipe(), os.pipe()
        self.readers = [stdout[0], stderr[0]]
        self.writers = [stdout[1], stderr[1]]
        self._lifeline, self._supervisor_end = os.pipe()
        for reader in self.readers:
            os.set_blocking(reader, False)

    def die_with_supervisor(self) -> None:
        """The kernel kills this process when the pipe closes, whatever the code is doing."""
        os.close(self._supervisor_end)
        fcntl.fcntl(self._lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self._lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(self._lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def discard_output(self) -> None:
        for reader in self.readers:
            try:
                os.read(reader, PIPE_BYTES)
            except BlockingIOError:
                continue

    def close(self) -> None:
        self.hang_ups.close()
        self.steps.release()
        for fd in (*self.readers, *self.writers, self._lifeline, self._supervisor_end):
            os.close(fd)
