"""E2B's Python SDKs behind one blocking face, so that the same scenarios try sync and async."""

import asyncio
import inspect
import os
import threading
import time

import e2b
import e2b_code_interpreter

FLAVOUR = os.environ["SDK_FLAVOUR"]
IS_ASYNC = FLAVOUR == "async"
# Only guards against hangs.
PATIENCE = 300

loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()


def on_loop(function, *args, **options):
    async def call():
        result = function(*args, **options)
        return await result if inspect.isawaitable(result) else result

    return asyncio.run_coroutine_threadsafe(call(), loop).result()


class Blocking:
    """An object of the async SDK, whose methods run on the loop and are waited for."""

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        value = getattr(self.target, name)
        if callable(value):
            return lambda *args, **options: blocking(on_loop(value, *args, **options))
        return blocking(value)

    def __iter__(self):
        async def gather():
            return [item async for item in self.target]

        return iter(on_loop(gather))


def blocking(value):
    if isinstance(value, list):
        return list(map(blocking, value))
    kind = type(value)
    is_async = "async" in f"{kind.__module__}.{kind.__name__}".lower()
    return Blocking(value) if is_async else value


def choose(module, name):
    return Blocking(getattr(module, f"Async{name}")) if IS_ASYNC else getattr(module, name)


Sandbox, Template, Volume, Secret = (
    choose(e2b, name) for name in ("Sandbox", "Template", "Volume", "Secret")
)
Interpreter = choose(e2b_code_interpreter, "Sandbox")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def raised(kind, function, *args, **options):
    try:
        function(*args, **options)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


def stream_input(module, pid, pieces):
    if not IS_ASYNC:
        module.stream_input(pid, pieces)
        return
    handle = module.stream_input(pid)
    for piece in pieces:
        handle.send(piece)
    handle.close()


class Terminal:
    """What `pty.create` or `pty.connect` shows. The sync SDK is read, and the async one calls."""

    def __init__(self, start, *args, **options):
        self.seen = bytearray()
        self.handle = start(*args, **options, **({"on_data": self.seen.extend} if IS_ASYNC else {}))
        self.events = None if IS_ASYNC else iter(self.handle)

    def expect(self, text):
        while self.events and text not in self.seen:
            self.seen.extend(next(self.events)[2])
        wait_until(lambda: text in self.seen)


class Watch:
    def __init__(self, files, path, **options):
        self.events = []
        callback = {"on_event": self.events.append} if IS_ASYNC else {}
        self.handle = files.watch_dir(path, **options, **callback)

    def expect(self, name, kind):
        def find():
            if not IS_ASYNC:
                self.events += self.handle.get_new_events()
            return next((e for e in self.events if (e.name, e.type) == (name, kind)), None)

        return wait_until(find)
