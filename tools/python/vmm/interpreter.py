"""Running Python through the guest's `py --json`; see docs/interpreter.md."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass, field, replace
from typing import Any

from .commands import NOT_FOUND, Capture, Denial, Launch, Result, execute
from .errors import Error, ProtocolError, printable
from .keeper import Keeper
from .store import find_program
from .trees import upload

ON_DISK = "/usr/local/bin/py"
MEMORY_TREE = "/run/vmm/interpreter"
IN_MEMORY = MEMORY_TREE + "/bin/py"
START_SECONDS = 120
PY_FAILED = 125
MAX_COMPLAINT = 4096
MAX_LINE = 49 << 20
MAX_RESULTS_BYTES = 64 << 20
# About what a result takes in memory, besides its line.
RESULT_BYTES = 1024


@dataclass(frozen=True)
class PythonError:
    """An exception in the guest."""

    name: str
    value: str
    traceback: str = ""


@dataclass
class Execution:
    """What a piece of Python gave. `value` is the repr of its last expression."""

    value: str | None = None
    stdout: str = ""
    stderr: str = ""
    error: PythonError | None = None
    figures: list[bytes] = field(default_factory=list, repr=False)
    results: list[dict[str, Any]] = field(default_factory=list, repr=False)
    dropped: int = 0
    exit_code: int = 0
    denied: list[Denial] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


def _text(event: dict[str, Any], key: str) -> str:
    if not isinstance(value := event.get(key, ""), str):
        raise ValueError(f"{key} is no text")
    return value


class Transcript:
    """Reads the lines of `py --json` into an Execution."""

    def __init__(self, stdout: Capture, stderr: Capture) -> None:
        self._streams = {"stdout": stdout, "stderr": stderr}
        self._partial = bytearray()
        self._room = MAX_RESULTS_BYTES
        self._execution = Execution()
        self._has_begun = False

    async def add(self, data: bytes) -> None:
        *whole, rest = data.split(b"\n")
        for end in whole:
            line, self._partial = self._partial + end, bytearray()
            try:
                stream, text = self._read(line)
            except (ValueError, RecursionError):
                raise ProtocolError("the guest's py printed a malformed line") from None
            if text:
                await self._streams[stream].add(text.encode(errors="replace"))
        self._partial += rest
        if len(self._partial) > MAX_LINE:
            raise ProtocolError("the guest's py printed a line that is too long")

    def _read(self, line: bytearray) -> tuple[str, str]:
        """Returns the line's type, and its text if it is output."""
        if not isinstance(event := json.loads(line), dict):
            raise ValueError("it is no object")
        self._has_begun = True
        if (kind := _text(event, "type")) in self._streams:
            return kind, _text(event, "text")
        if kind == "error":
            name, value = _text(event, "name"), _text(event, "value")
            self._execution.error = PythonError(name, value, _text(event, "traceback"))
        elif kind == "result":
            self._read_result(event, len(line))
        return kind, ""

    def _read_result(self, event: dict[str, Any], size: int) -> None:
        execution = self._execution
        if event.get("is_main_result"):
            execution.value = _text(event, "text")
        if size + RESULT_BYTES > self._room:
            execution.dropped += size
            return
        self._room -= size + RESULT_BYTES
        execution.results.append(event)
        if png := _text(event, "png"):
            execution.figures.append(base64.b64decode(png))

    def finish(self, result: Result, complaint: Capture) -> Execution:
        said = complaint.kept.decode(errors="replace")
        if result.start_error or (result.exit_code == PY_FAILED and not self._has_begun):
            raise Error(f"cannot run Python: {result.start_error or printable(said.strip())}")
        execution, (stdout, stderr) = self._execution, self._streams.values()
        execution.stdout = stdout.kept.decode(errors="replace")
        execution.stderr = said + stderr.kept.decode(errors="replace")
        execution.dropped += stdout.dropped + stderr.dropped
        execution.exit_code, execution.denied = result.exit_code, result.denied
        if result.outcome == "timed-out":
            execution.error = PythonError("Timeout", "the code was interrupted at its timeout")
        elif result.signal:
            execution.error = PythonError("Killed", f"py was ended by signal {result.signal}")
        elif not result.ok and not execution.error:
            execution.error = PythonError("SystemExit", str(result.exit_code))
        return execution


class Interpreter:
    def __init__(self) -> None:
        self._programs: dict[str | None, str] = {}  # the path of py, for users whose server runs

    def forget(self) -> None:
        self._programs.clear()

    async def _try_start(self, keeper: Keeper, program: str, user: str | None) -> bool:
        said = Capture(MAX_COMPLAINT)
        launch = Launch([program, "--start"], user=user, timeout=START_SECONDS)
        result = await execute(keeper, launch, None, said.add, said.add)
        if result.start_error and result.exit_code == NOT_FOUND:
            return False
        if not result.ok:
            cause = result.start_error or said.kept.decode(errors="replace").strip()
            raise Error(f"cannot start Python: {printable(cause or result.outcome)}")
        return True

    async def _start(self, keeper: Keeper, user: str | None) -> str:
        """By itself, because a server that a call starts would end at that call's timeout."""
        for program in ON_DISK, IN_MEMORY:
            if await self._try_start(keeper, program, user):
                return program
        tree = find_program().parent.parent / "lib/vmm/interpreter"
        await upload(keeper, tree, MEMORY_TREE, "0:0")
        await self._try_start(keeper, IN_MEMORY, user)
        return IN_MEMORY

    async def run(
        self, keeper: Keeper, code: str, launch: Launch, transcript: Transcript
    ) -> Execution:
        complaint = Capture(MAX_COMPLAINT)
        for _ in range(2):  # another client's rollback may have taken the files away
            program = self._programs.get(launch.user) or await self._start(keeper, launch.user)
            self._programs[launch.user] = program
            call = replace(launch, command=[program, "--json", "-"])
            result = await execute(keeper, call, code, transcript.add, complaint.add)
            if not result.start_error:
                break
            self.forget()
        return transcript.finish(result, complaint)
