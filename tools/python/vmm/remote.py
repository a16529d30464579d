"""Moving sandboxes, snapshots and images through a bucket. vmm reads AWS's variables itself."""

from __future__ import annotations

import json
from dataclasses import dataclass

from .options import Path
from .store import Store
from .waiting import AsyncioWaiter, BlockingWaiter, run


@dataclass(frozen=True)
class Transfer:
    """What was pushed or pulled. It holds no credential, and can be pickled."""

    name: str  # in the bucket after a push, and in the store after a pull
    url: str  # for `pull`
    digest: str  # of its manifest, which names everything else by its hash


async def _transfer(store: Store, verb: str, *operands: str, **options: str | None) -> Transfer:
    words = [f"--{name}={value}" for name, value in options.items() if value is not None]
    result = json.loads(await store.output(verb, "--json", *words, "--", *operands))
    return Transfer(result["name"], result["url"], result["digest"])


async def _remove_snapshot(store: Store, name: str) -> None:
    await store.output(*(["rm"] if name.startswith("s3://") else ["snapshot", "rm"]), "--", name)


def push(source: str, place: str, *, name: str | None = None, home: Path | None = None) -> Transfer:
    """Copies a sandbox, a snapshot or an image to s3://BUCKET/PREFIX, under its name or `name`."""
    return run(_transfer(Store(home, BlockingWaiter()), "push", source, place, **{"as": name}))


def pull(url: str, *, digest: str | None = None, home: Path | None = None) -> Transfer:
    """Fetches what the store lacks of it. With `digest`, anything but that push is refused."""
    return run(_transfer(Store(home, BlockingWaiter()), "pull", url, digest=digest))


def remove_snapshot(name: str, *, home: Path | None = None) -> None:
    """From the store, or from a bucket if `name` is a Transfer's url."""
    run(_remove_snapshot(Store(home, BlockingWaiter()), name))


async def async_push(
    source: str, place: str, *, name: str | None = None, home: Path | None = None
) -> Transfer:
    return await _transfer(Store(home, AsyncioWaiter()), "push", source, place, **{"as": name})


async def async_pull(url: str, *, digest: str | None = None, home: Path | None = None) -> Transfer:
    return await _transfer(Store(home, AsyncioWaiter()), "pull", url, digest=digest)


async def async_remove_snapshot(name: str, *, home: Path | None = None) -> None:
    await _remove_snapshot(Store(home, AsyncioWaiter()), name)
