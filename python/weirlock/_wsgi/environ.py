"""Reading a request from its environ."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from starlette.types import Scope

from weirlock._core.refusal import REFUSAL_STATUSES
from weirlock._core.requests import CONNECTION
from weirlock._native import Visit

Environ = dict[str, Any]

_UNPREFIXED = ("CONTENT_LENGTH", "CONTENT_TYPE")
_DISCARD_SECONDS = 5
_DISCARD_PAUSE_SECONDS = 1


def scope_of(environ: Environ) -> Scope:
    """The request as ASGI has it, which is what the engine and `identify` read."""
    root = _text(environ.get("SCRIPT_NAME", ""))
    # Werkzeug's `ProxyFix` replaces the address, and keeps what it was.
    original = environ.get("werkzeug.proxy_fix.orig", environ)
    return {
        "type": "http",
        "scheme": environ.get("wsgi.url_scheme", "http"),
        "method": environ["REQUEST_METHOD"],
        "root_path": root,
        "path": root + _text(environ.get("PATH_INFO", "")) or "/",
        "query_string": _bytes(environ.get("QUERY_STRING", "")),
        # A Unix socket has no address.
        "client": (environ.get("REMOTE_ADDR") or "", 0),
        CONNECTION: ((original.get("REMOTE_ADDR") or "", 0), False),
        "headers": [
            (name, _bytes(str(value)))
            for key, value in environ.items()
            if (name := _header_in(key)) and (value or key not in _UNPREFIXED)
        ],
    }


def give_body(environ: Environ, visit: Visit) -> None:
    """Read the request's body for the visit."""
    most, seconds = visit.bounds()
    body, is_late = None, False
    try:
        with _time_limit(environ, seconds):
            body = _read(environ, most + 1)
    except (OSError, ValueError) as error:
        is_late = isinstance(error, TimeoutError)
    visit.give_body(body, is_late)


def discard_refused_upload(environ: Environ, status: int) -> None:
    """gunicorn resets a connection whose body is unread, and a browser then shows no response."""
    if status not in REFUSAL_STATUSES or "gunicorn.socket" not in environ:
        return
    if environ.get("CONTENT_LENGTH") or "HTTP_TRANSFER_ENCODING" in environ:
        end = time.monotonic() + _DISCARD_SECONDS
        with suppress(Exception), _time_limit(environ, _DISCARD_PAUSE_SECONDS):
            while time.monotonic() < end and environ["wsgi.input"].read(16384):
                pass


@contextmanager
def _time_limit(environ: Environ, seconds: float) -> Iterator[None]:
    """WSGI has no read timeout, so set one on the socket if the server is gunicorn or Werkzeug."""
    socket = environ.get("gunicorn.socket") or environ.get("werkzeug.socket")
    earlier = socket.gettimeout() if socket else None
    try:
        if socket:
            socket.settimeout(seconds)
        yield
    finally:
        if socket:
            socket.settimeout(earlier)


def _read(environ: Environ, most: int) -> bytes | None:
    """Up to `most` bytes, or None if the body breaks off."""
    body: bytes
    if not (length := environ.get("CONTENT_LENGTH")):
        body = environ["wsgi.input"].read(most) if environ.get("wsgi.input_terminated") else b""
        return body
    body = environ["wsgi.input"].read(wanted := min(max(int(length), 0), most))
    return body if len(body) == wanted else None


@lru_cache(maxsize=512)
def _header_in(key: str) -> bytes | None:
    if key.startswith("HTTP_") and key[5:] not in _UNPREFIXED:
        return _bytes(key[5:].replace("_", "-").lower())
    return _bytes(key.replace("_", "-").lower()) if key in _UNPREFIXED else None


def _bytes(text: str) -> bytes:
    return text.encode("latin-1", "replace")


def _text(text: str) -> str:
    return text if text.isascii() else _bytes(text).decode("utf-8", "replace")
