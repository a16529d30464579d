"""What the interpreter does for random, and for NumPy, matplotlib and pandas if they are there."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import io
import os
import random
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from .display import display

PRELOADED = "asyncio numpy.random matplotlib.pyplot pandas"

# The `seed` function of each global generator that the code has not given a seed of its own.
_unseeded: dict[str, Callable[[], object]] = {}


def reseed() -> None:
    for seed in _unseeded.values():
        seed()


def _watch_seed(module: Any) -> None:
    original = _unseeded[module.__name__] = module.seed

    @functools.wraps(original)
    def seed(*arguments: object, **named: object) -> None:
        original(*arguments, **named)
        given = arguments[:1] or (named.get("a"), named.get("seed"))
        if any(value is not None for value in given):
            _unseeded.pop(module.__name__, None)
        else:
            _unseeded[module.__name__] = original

    seed.__module__, seed.__qualname__ = module.__name__, "seed"  # where pickle looks for it
    module.seed = seed


def open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.figs if helpers else {}
    return [managers[number].canvas.figure for number in sorted(managers)]


def show_figures(*_arguments: object, **_named: object) -> None:
    """Shows every open figure as a PNG, and closes it."""
    try:
        display(*open_figures())
    finally:
        sys.modules["matplotlib.pyplot"].close("all")


def _adapt_pyplot(pyplot: Any) -> None:
    # Not by a backend of ours, which the code's own matplotlib.use("Agg") would replace.
    pyplot.show = show_figures
    pyplot.Figure.show = lambda figure, warn=True: display(figure)


class _AfterImport:
    """Changes a module as soon as it is loaded, whenever that is."""

    def __init__(self, changes: dict[str, Callable[[Any], None]]) -> None:
        self._changes = changes
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._changes or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.remove(name)
        loader: Any = spec and spec.loader
        if loader:
            load = loader.exec_module

            def load_and_change(module: Any) -> None:
                load(module)
                if module.__name__ == name:
                    self._changes[name](module)

            loader.exec_module = load_and_change
        return spec


def adapt() -> None:
    _watch_seed(random)
    changes = {"numpy.random": _watch_seed, "matplotlib.pyplot": _adapt_pyplot}
    sys.meta_path.insert(0, _AfterImport(changes))


def preload() -> None:
    chosen = os.environ.get("VMM_PY_PRELOAD")
    for name in (PRELOADED if chosen is None else chosen).replace(",", " ").split():
        try:
            if chosen or importlib.util.find_spec(name.partition(".")[0]):
                importlib.import_module(name)
        except Exception as error:
            message = f"py: cannot preload {name}: {error!r}"
            if chosen:
                sys.exit(message)
            print(message, file=sys.stderr)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        # This loads the backend, the fonts and the PNG writer.
        pyplot.switch_backend(os.environ.get("MPLBACKEND") or "Agg")
        pyplot.plot([0, 1])
        pyplot.savefig(io.BytesIO(), format="png", bbox_inches="tight")
        pyplot.close("all")
