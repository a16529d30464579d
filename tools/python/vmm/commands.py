"""Running commands: EXEC, ATTACH, SIGNAL and COMMANDS."""

from __future__ import annotations

import codecs
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from signal import SIGKILL
from typing import Optional, Union

from . import wire
from .connection import Connection, Content, content_frames, patience
from .errors import Error, ProtocolError, printable
from .keeper import Keeper
from .options import Path, milliseconds

Arguments = Union[str, Sequence[Path]]
Callback = Optional[Callable[[str], object]]
Sink = Callable[[bytes], Awaitable[None]]

DEFAULT_TIMEOUT = 600.0
DEFAULT_CAPTURE = 16 << 20
OUTCOMES = ("exited", "signalled", "timed-out", "out-of-memory")
TIMED_OUT, NOT_EXECUTABLE, NOT_FOUND = 124, 126, 127
MAX_SIGNAL, MAX_DENIALS, MAX_COMMANDS, MAX_LISTING_BYTES = 64, 64, 1024, 16 << 10


@dataclass(frozen=True)
class Denial:
    """Something that the network refused, and the rule that would `allow` it."""

    host: str
    port: int
    protocol: str
    reason: str
    allow: str


@dataclass(frozen=True)
class Result:
    """How a command ended. `exit_code` is the exit status that `vmm exec` would have."""

    exit_code: int
    outcome: str = "exited"
    signal: int | None = None
    stdout_bytes: bytes = b""
    stderr_bytes: bytes = b""
    stdout_dropped: int = 0
    stderr_dropped: int = 0
    start_error: str | None = None
    wall_seconds: float = 0
    cpu_seconds: float = 0
    peak_memory_bytes: int = 0
    forks_refused: int = 0
    oom_kills: int = 0
    disk_full: bool = False
    denied: list[Denial] = field(default_factory=list)

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def _checked(self, check: bool) -> Result:
        if check and not self.ok:
            raise CommandFailed(self)
        return self


class CommandFailed(Error):
    """With `check`, a command's exit code was not 0."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        said = result.start_error or printable(result.stderr.rstrip()[-500:])
        text = f"the command ended with status {result.exit_code} ({result.outcome})"
        return f"{text}: {said}" if said else text


def _read_denial(record: bytes) -> Denial:
    fields = wire.Fields(record, wire.DENIAL_TAGS)
    host, protocol, reason, fix = map(fields.string, ("host", "protocol", "reason", "fix"))
    return Denial(host, fields.integer("port", 65535), protocol, reason, fix)


def read_exit(fields: wire.Fields) -> Result:
    outcome = OUTCOMES[fields.integer("outcome", len(OUTCOMES) - 1)]
    signal = fields.integer("signal", MAX_SIGNAL)
    if not signal and (outcome == "signalled" or "exit_code" not in fields):
        raise ProtocolError("the guest did not say how the command ended")
    status = 128 + signal if signal else fields.integer("exit_code", 255)
    return Result(
        exit_code=TIMED_OUT if outcome == "timed-out" else status,
        outcome=outcome,
        signal=signal or None,
        wall_seconds=fields.integer("wall_us") / 1e6,
        cpu_seconds=fields.integer("cpu_us") / 1e6,
        peak_memory_bytes=fields.integer("peak_bytes"),
        forks_refused=fields.integer("forks_refused"),
        oom_kills=fields.integer("oom_kills"),
        disk_full=bool(fields.integer("disk_full")),
        denied=[_read_denial(record) for record in fields.all("denied")[:MAX_DENIALS]],
    )


class Capture:
    """Keeps the start of a stream, counts the rest, and gives all of it to a callback as text."""

    def __init__(self, limit: int, callback: Callback = None) -> None:
        self._limit, self._callback = limit, callback
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.kept = bytearray()
        self.dropped = 0

    async def add(self, data: bytes) -> None:
        """Empty `data` ends the stream."""
        room = max(self._limit - len(self.kept), 0)
        self.kept += data[:room]
        self.dropped += max(len(data) - room, 0)
        if self._callback and (text := self._decoder.decode(data, final=not data)):
            returned = self._callback(text)
            if inspect.isawaitable(returned):
                await returned


async def with_output(result: Result, stdout: Capture, stderr: Capture) -> Result:
    await stdout.add(b"")
    await stderr.add(b"")
    return replace(
        result,
        stdout_bytes=bytes(stdout.kept),
        stderr_bytes=bytes(stderr.kept),
        stdout_dropped=result.stdout_dropped + stdout.dropped,
        stderr_dropped=result.stderr_dropped + stderr.dropped,
    )


@dataclass(frozen=True)
class Launch:
    """What EXEC takes."""

    command: Arguments
    env: Mapping[str, str] | None = None
    cwd: Path | None = None
    user: str | None = None
    timeout: float | None = None
    no_net: bool = False
    writable: Sequence[Path] | None = None

    def argv(self) -> list[Path]:
        if isinstance(self.command, str):
            return ["/bin/sh", "-c", "--", self.command]
        return list(self.command)

    def request(self, stdin: bool = False, detach: bool = False) -> bytes:
        if self.timeout is not None and not self.timeout > 0:
            raise ValueError("timeout must be more than 0, or None for no limit")
        if any(not name or "=" in name for name in self.env or {}):
            raise ValueError("the name of a variable cannot be empty, or hold a =")
        # The protocol would read an empty list as no restriction, and a string's "/" as the root.
        if self.writable is not None and (isinstance(self.writable, str) or not self.writable):
            raise ValueError("writable must be a list of one or more directories, or None")
        return wire.message(
            wire.EXEC,
            arg=self.argv(),
            env=[f"{name}={value}" for name, value in (self.env or {}).items()],
            cwd=self.cwd,
            user=None if self.user is None else str(self.user),
            timeout_ms=self.timeout and milliseconds(self.timeout),
            no_net=self.no_net,
            writable=list(self.writable or ()),
            stdin=stdin,
            detach=detach,
        )


async def _follow(connection: Connection, stdout: Sink, stderr: Sink) -> Result:
    """Reads from after STARTED to the end."""
    streams = wire.STDOUT, wire.STDERR, wire.EXIT
    frame = await connection.receive(wire.DROPPED, *streams)
    dropped = wire.Fields(b"")
    if frame.kind == wire.DROPPED:
        dropped, frame = frame.fields(), await connection.receive(*streams)
    while frame.kind != wire.EXIT:
        began = time.monotonic()
        await (stdout if frame.kind == wire.STDOUT else stderr)(frame.payload)
        if connection.deadline is not None:  # a slow callback is no fault of the guest's
            connection.deadline += time.monotonic() - began
        frame = await connection.receive(*streams)
    return replace(
        read_exit(frame.fields()),
        stdout_dropped=dropped.integer("stdout_bytes"),
        stderr_dropped=dropped.integer("stderr_bytes"),
    )


async def _abort(keeper: Keeper, connection: Connection, number: int | None) -> None:
    """Kills a command that nobody waits for. To hang up would only detach it."""
    with connection, suppress(Error, OSError):
        connection.send(b"")
        connection.silence, connection.deadline = None, time.monotonic() + patience()
        if number is None:
            number = (await connection.receive(wire.STARTED)).fields().integer("command")
        # On the command's own connection, the signal would wait behind unread input.
        if other := await keeper.dial_if_running():
            with other, suppress(ProcessLookupError):
                other.deadline = connection.deadline
                other.send(wire.message(wire.SIGNAL, command=number, signal=SIGKILL))
                await other.receive(wire.OK)
        while not connection.has_ended:  # the agent keeps a result until it is collected
            await connection.receive(wire.STDOUT, wire.STDERR, wire.EXIT, wire.OK)


async def _give_up(
    keeper: Keeper, connection: Connection, number: int | None, cause: BaseException
) -> None:
    if connection.has_ended or isinstance(cause, GeneratorExit):
        connection.close()
    else:
        await keeper.store.waiter.finish(_abort(keeper, connection, number))


def _input_frames(stdin: Content | None) -> Iterator[bytes]:
    if stdin is not None:
        yield from content_frames(wire.STDIN, stdin)
        yield wire.frame(wire.END)


def _read_refusal(frame: wire.Frame) -> Result:
    """For an ERROR in place of STARTED."""
    fields = frame.fields()
    if (status := fields.integer("exit_code")) not in (NOT_EXECUTABLE, NOT_FOUND):
        frame.expect(wire.STARTED)
    return Result(status, start_error=printable(fields.string("message")))


async def execute(
    keeper: Keeper, launch: Launch, stdin: Content | None, stdout: Sink, stderr: Sink
) -> Result:
    request = launch.request(stdin=stdin is not None)
    connection = await keeper.ask_agent(request, _input_frames(stdin))
    number = None
    try:
        frame = await connection.receive(wire.STARTED, wire.ERROR)
        if frame.kind == wire.ERROR:
            result = _read_refusal(frame)
        else:
            number = frame.fields().integer("command")
            connection.silence = None
            if launch.timeout:
                connection.deadline = time.monotonic() + launch.timeout + patience()
            result = await _follow(connection, stdout, stderr)
    except BaseException as cause:
        await _give_up(keeper, connection, number, cause)
        raise
    connection.close()
    return result


class AsyncCommand:
    """A command in the background."""

    def __init__(self, keeper: Keeper, fields: wire.Fields, argv: list[str]) -> None:
        self._keeper = keeper
        self._result: Result | None = None
        self.number = fields.integer("command")
        self.pid = fields.integer("pid")
        self.argv = argv

    async def wait(
        self,
        *,
        check: bool = False,
        on_stdout: Callback = None,
        on_stderr: Callback = None,
        limit: int = DEFAULT_CAPTURE,
    ) -> Result:
        """Follows it to its end. If the wait is cancelled, the command runs on."""
        if not self._result:
            stdout, stderr = Capture(limit, on_stdout), Capture(limit, on_stderr)
            request = wire.message(wire.ATTACH, command=self.number)
            with await self._keeper.ask_agent(request) as connection:
                await connection.receive(wire.STARTED)
                connection.silence = None
                ended = await _follow(connection, stdout.add, stderr.add)
            self._result = await with_output(ended, stdout, stderr)
        return self._result._checked(check)

    async def kill(self, signal: int = SIGKILL) -> bool:
        """Signals it, and says whether it was still running. SIGKILL ends its descendants too."""
        if self._result:
            return False
        try:
            await self._keeper.call_agent(
                wire.message(wire.SIGNAL, command=self.number, signal=signal)
            )
        except ProcessLookupError:
            return False
        return True


async def start(keeper: Keeper, launch: Launch) -> AsyncCommand:
    connection = await keeper.ask_agent(launch.request(detach=True))
    number = None
    try:
        fields = (await connection.receive(wire.STARTED)).fields()
        number = fields.integer("command")
        await connection.receive(wire.OK)
    except BaseException as cause:
        await _give_up(keeper, connection, number, cause)
        raise
    connection.close()
    return AsyncCommand(keeper, fields, [str(word) for word in launch.argv()])


async def list_commands(keeper: Keeper) -> list[AsyncCommand]:
    found: list[AsyncCommand] = []
    with await keeper.ask_agent(wire.message(wire.COMMANDS)) as connection:
        while (frame := await connection.receive(wire.COMMAND, wire.OK)).kind != wire.OK:
            if len(found) == MAX_COMMANDS or len(frame.payload) > MAX_LISTING_BYTES:
                raise ProtocolError("the guest lists more commands than it can have")
            fields = frame.fields()
            found.append(AsyncCommand(keeper, fields, fields.strings("arg")))
    return found
