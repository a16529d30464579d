"""Paying for a fork's page faults once, in the template, and not in each of its clones."""

from __future__ import annotations

import functools

MADV_POPULATE_WRITE = 23


@functools.cache
def unshare_heap() -> None:
    """Copies what this process shares with its parent, since Python writes to all that it reads."""
    try:
        import ctypes
    except ImportError:
        return
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
    with open("/proc/self/smaps", "rb") as file:
        lines = [line.split() for line in file]
    start = end = 0
    for key, value, *_ in (words for words in lines if len(words) > 1):
        if not key.endswith(b":"):
            start, end = (int(address, 16) for address in key.split(b"-"))
        # The rest are code, or reserves that nothing has used. Read-only ones are refused.
        elif key == b"Anonymous:" and int(value) * 1024 * 2 >= end - start:
            madvise(start, end - start, MADV_POPULATE_WRITE)
