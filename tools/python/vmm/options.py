"""Keywords, as the options of `vmm create`."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import TypedDict, Union

Path = Union[str, "os.PathLike[str]"]
Size = Union[int, str]  # bytes, or such as "512M"
Time = Union[float, str]  # seconds, or such as "5m"
Several = Union[Path, Sequence[Path]]


class Options(TypedDict, total=False):
    """Those of docs/commands.md, with _ for -. None gives the default."""

    name: str | None
    cpus: int | None
    mem: Size | None
    disk: Size | None
    kernel: Path | None
    cpu_baseline: str | None
    ttl: Time | None
    idle_pause: Time | None
    cpu_limit: float | None
    pids: int | None
    disk_rate: Size | None
    net_rate: Size | None
    allow: Several | None
    allow_file: Several | None
    deny: Several | None
    ask: Path | None
    secret: Several | None
    header: Several | None
    dns: str | None
    ca: Several | None
    tap: str | None
    read_only: bool | None
    protect: Several | None
    copy: Several | None
    attach: Several | None
    waive: Several | None


def milliseconds(seconds: float) -> int:
    """Rounded up, because 0 would mean never."""
    return math.ceil(seconds * 1000)


def option_words(options: Mapping[str, object]) -> list[str]:
    """Each value is joined to its option, so that it cannot be read as another."""
    words = []
    for name, given in options.items():
        if name not in Options.__annotations__:
            raise TypeError(f"a sandbox has no option {name!r} (see: vmm create --help)")
        if given is None or given is False:
            continue
        values = list(given) if isinstance(given, (list, tuple, set, frozenset)) else [given]
        if name in ("ttl", "idle_pause") and isinstance(given, (int, float)):
            values = [f"{milliseconds(given)}ms"]
        elif name == "waive" and values:
            values = [",".join(map(str, values))]
        option = "--" + name.replace("_", "-")
        for value in values:
            text = os.fspath(value) if isinstance(value, os.PathLike) else value
            words.append(option if value is True else f"{option}={text}")
    return words
