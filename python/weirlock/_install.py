"""Putting the middleware into an app, on good terms with `CORSMiddleware`."""

import sys
import warnings
from collections.abc import Awaitable
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware as Entry
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from weirlock._door import Door
from weirlock._middleware import Middleware
from weirlock._openapi import document_refusals
from weirlock._refusal import add_default_handlers
from weirlock._route_tree import unwrapped


def _install(door: Door, app: Starlette) -> None:
    if any(installed is door for installed, _ in installations(app)):
        return
    # Two apps may have the same route, which must still count apart.
    label = f" (app {door.app_count + 1})" if door.app_count else ""
    app.add_middleware(Middleware, door=door, owner=app, label=label)
    door.app_count += 1
    entry, build = app.user_middleware[0], app.build_middleware_stack

    def build_middleware_stack() -> ASGIApp:
        add_default_handlers(app.exception_handlers)
        entries = app.user_middleware
        app.user_middleware = _with_cors(entries, entry, door)
        try:
            return build()
        finally:
            app.user_middleware = entries

    app.build_middleware_stack = build_middleware_stack  # type: ignore[method-assign]
    if hasattr(app, "openapi"):
        document_refusals(app, door)


def installations(app: Any) -> list[tuple[Door, str]]:
    """The doors that `app` has, each with the label of its routes."""
    if isinstance(app, Middleware):
        return [(app.door, "")]
    options = (e.kwargs for e in getattr(app, "user_middleware", ()) if e.cls is Middleware)
    return [(each["door"], each["label"]) for each in options]


def _with_cors(entries: list[Any], own: Any, door: Door) -> list[Any]:
    """The middleware, arranged so that a page's script can read a refusal in either order."""
    cors = next((entry for entry in entries if _is_cors(entry.cls)), None)
    if cors is None:
        return entries
    exposed = [*cors.kwargs.get("expose_headers", ()), *door.engine.quota_headers(), "Retry-After"]
    options = {**cors.kwargs, "expose_headers": list(dict.fromkeys(exposed))}
    if door.engine.uses_passes():
        options["allow_headers"] = [*options.get("allow_headers", ()), "Weirlock-Pass"]

    def dress(response: ASGIApp) -> ASGIApp:
        return _Fork(preflights=response, others=cors.cls(response, *cors.args, **options))

    def guard_preflights(app: ASGIApp) -> ASGIApp:
        return _Fork(preflights=Middleware(app, **own.kwargs), others=app)

    index = entries.index(cors)
    outer, inner = entries[:index], entries[index + 1 :]
    if own in inner:
        outer.append(Entry(guard_preflights))
    elif own in outer:
        outer[outer.index(own)] = Entry(Middleware, **own.kwargs, dress=dress)
    return [*outer, Entry(cors.cls, *cors.args, **options), *inner]


def _is_cors(middleware: object) -> bool:
    return isinstance(middleware, type) and issubclass(middleware, CORSMiddleware)


class _Fork:
    """Takes preflights past `CORSMiddleware`, which would answer them whatever we decide."""

    def __init__(self, *, preflights: ASGIApp, others: ASGIApp) -> None:
        self._preflights = preflights
        self.app = others

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        is_preflight = scope.get("method") == "OPTIONS" and {
            b"origin",
            b"access-control-request-method",
        } <= {name for name, _ in scope["headers"]}
        return (self._preflights if is_preflight else self.app)(scope, receive, send)


def protect(door: Door, app: ASGIApp) -> ASGIApp:
    """Install inside `app` if that is Starlette's, or only has CORS around it. Else wrap it."""
    inner = app
    while isinstance(inner, CORSMiddleware):
        inner = inner.app
    if isinstance(inner, Starlette):
        _install(door, inner)
        return app
    if isinstance(hidden := unwrapped(app), Starlette):
        add_default_handlers(hidden.exception_handlers)
    return _Wrapper(app, door)


class _Wrapper(Middleware):
    """Around an app that takes no middleware of its own."""

    def __del__(self) -> None:
        if not self._started and not sys.is_finalizing():
            warnings.warn(
                "this app is not limited: serve what shield.install(app) returns",
                RuntimeWarning,
                stacklevel=2,
            )
