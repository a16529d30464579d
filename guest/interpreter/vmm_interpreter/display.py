"""Showing values, in the forms that they offer."""

from __future__ import annotations

import base64
import io
import json
import os
import sys
import tempfile
import threading
from contextlib import suppress
from typing import Any

from . import wire

MAX_TEXT_CHARACTERS = 1 << 20

# Each is a key of the result, and names a method `_repr_KEY_`.
MEDIA_TYPES = {
    "png": "image/png",
    "jpeg": "image/jpeg",
    "svg": "image/svg+xml",
    "pdf": "application/pdf",
    "html": "text/html",
    "markdown": "text/markdown",
    "latex": "text/latex",
    "json": "application/json",
    "javascript": "application/javascript",
}
PICTURES = ("png", "jpeg", "svg", "pdf")

_audience: wire.Caller | None = None
_turn = threading.RLock()


def show_to(caller: wire.Caller | None) -> None:
    """Waits for any thread that is showing something to the caller before."""
    global _audience  # noqa: PLW0603
    with _turn:
        _audience = caller


def forget_threads() -> None:
    global _turn  # noqa: PLW0603
    _turn = threading.RLock()


os.register_at_fork(after_in_child=forget_threads)


def shorten(text: str) -> str:
    """Keeps both ends, since a traceback's last line says the most."""
    excess, half = len(text) - MAX_TEXT_CHARACTERS, MAX_TEXT_CHARACTERS // 2
    return text if excess <= 0 else f"{text[:half]}[{excess} characters cut]{text[-half:]}"


def display(*values: object) -> None:
    """Shows each value as if it were the last of the code."""
    for value in values:
        with _turn:
            if not _audience:
                print(repr(value))
                continue
            caller = _audience
            present(caller, value, is_main=False)
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            caller.sync()


def present(caller: wire.Caller, value: object, is_main: bool) -> None:
    text = shorten(repr(value))
    forms = _forms_of(caller, value, tuple(MEDIA_TYPES) if caller.wants_json else PICTURES)
    if not caller.wants_json:
        picture = next((key for key in PICTURES if key in forms), None)
        caller.print(_save(picture, forms[picture]) if picture else text)
        return
    result = {"type": "result", "is_main_result": is_main, "text": text}
    line = json.dumps(result | {key: _encode(key, form) for key, form in forms.items()})
    if len(line) >= wire.MAX_REPLY_BYTES:
        caller.warn(f"a result of over {wire.MAX_REPLY_BYTES >> 20} MiB is given only as text")
        line = json.dumps(result)
    caller.print(line)


def _forms_of(caller: wire.Caller, value: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    if isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
        return {"png": _draw(value)}
    bundle = _offered(caller, value, "mimebundle", include=None, exclude=None)
    forms = {}
    for key in keys:
        form = bundle.get(MEDIA_TYPES[key]) if isinstance(bundle, dict) else None
        form = _offered(caller, value, key) if form is None else form
        if _is_valid(key, form):
            forms[key] = form
    return forms


def _offered(caller: wire.Caller, value: object, key: str, **arguments: None) -> object:
    name = f"_repr_{key}_"
    # Asking the type leaves out classes, and proxies that claim to have every attribute.
    if not hasattr(type(value), name):
        return None
    try:
        form = getattr(value, name)(**arguments)
    except NotImplementedError:
        return None
    except Exception as error:
        caller.warn(shorten(f"{type(value).__name__}.{name} failed: {error!r}"))
        return None
    return form[0] if isinstance(form, tuple) and form else form  # the rest is metadata


def _is_valid(key: str, form: object) -> bool:
    if key != "json" or form is None:
        return isinstance(form, (str, bytes))
    try:
        json.dumps(form, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def _is_binary(key: str) -> bool:
    return key in PICTURES and key != "svg"


def _encode(key: str, form: object) -> object:
    if not isinstance(form, bytes):
        return form
    return base64.b64encode(form).decode() if _is_binary(key) else form.decode(errors="replace")


def _save(key: str, form: str | bytes) -> str:
    if isinstance(form, str):
        form = base64.b64decode(form) if _is_binary(key) else form.encode()
    fd, path = tempfile.mkstemp(prefix="figure-", suffix=f".{key}")
    with open(fd, "wb") as file:
        file.write(form)
    return path


def _draw(figure: Any) -> bytes:
    """Closes it too, so that it is not shown again when the call ends."""
    picture = io.BytesIO()
    try:
        figure.savefig(picture, format="png", bbox_inches="tight")
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(figure)
    return picture.getvalue()
