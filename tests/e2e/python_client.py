"""The Python client from this checkout, and a way to drive both of its APIs with one test."""

import asyncio
import inspect
import os
import sys
from contextlib import contextmanager
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "tools/python"
sys.path.insert(0, str(SOURCE))

import vmm as client  # noqa: E402

ASYNC_TYPES = client.AsyncSandbox, client.AsyncCommand, client.AsyncTransaction, client.AsyncForks


class Driven:
    """An object of the asyncio API, whose every call is run to its end on `loop`."""

    def __init__(self, loop, inner):
        self.loop, self.inner = loop, inner

    def settle(self, value):
        if inspect.isawaitable(value):
            value = self.loop.run_until_complete(asyncio.ensure_future(value, loop=self.loop))
        if type(value) is list:
            return [self.settle(item) for item in value]
        return Driven(self.loop, value) if isinstance(value, ASYNC_TYPES) else value

    def __call__(self, *args, **keywords):
        return self.settle(self.inner(*args, **keywords))

    def __getattr__(self, name):
        found = getattr(self.inner, name)
        return Driven(self.loop, found) if callable(found) else found

    def __iter__(self):
        return map(self.settle, self.inner)

    def __enter__(self):
        return self.settle(self.inner.__aenter__())

    def __exit__(self, *failure):
        return self.settle(self.inner.__aexit__(*failure))


@contextmanager
def sandbox_class(api):
    if api == "sync":
        yield client.Sandbox
        return
    loop = asyncio.new_event_loop()
    try:
        yield Driven(loop, client.AsyncSandbox)
        assert not asyncio.all_tasks(loop)
    finally:
        loop.close()


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))
