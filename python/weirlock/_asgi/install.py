"""Adding Weirlock's middleware to an app, and ordering it around CORS and authentication."""

import sys
import warnings
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware as Entry
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from weirlock._asgi.caller_dependency import CallerDependency
from weirlock._asgi.cors import Fork, is_cors, let_scripts_read, with_our_headers
from weirlock._asgi.installation import Installation, installations
from weirlock._asgi.middleware import Middleware
from weirlock._asgi.openapi import document_refusals, let_docs_pass_challenges
from weirlock._asgi.rejections import MarkArrival, RejectionLimiter, may_authenticate
from weirlock._asgi.route_tree import unwrapped
from weirlock._asgi.uvicorn import keep_true_peers
from weirlock._core.door import Door
from weirlock._core.frameworks import answer_refusals_in, is_wsgi
from weirlock._core.refusal import add_default_handlers


def _install(door: Door, app: Starlette) -> None:
    if any(installed.door is door for installed in installations(app)):
        return
    # Two apps may have the same route. The label gives each its own count.
    label = f" (app {door.app_count + 1})" if door.app_count else ""
    installation = Installation(door, app, label)
    app.add_middleware(Middleware, installation=installation)
    door.app_count += 1
    entry, build = app.user_middleware[0], app.build_middleware_stack

    def build_middleware_stack() -> ASGIApp:
        add_default_handlers(app.exception_handlers)
        entries = app.user_middleware
        if entry in entries:
            arranged = entries
            if isinstance(door.identifier, CallerDependency):
                # A dependency expects all of the app's middleware to have run.
                arranged = [*(each for each in entries if each is not entry), entry]
            if door.identifier:
                # Only `identify` is a reason for authentication to run before the shield.
                arranged = _with_rejections(arranged, entry)
            app.user_middleware = _with_cors(arranged, installation)
        try:
            return build()
        finally:
            app.user_middleware = entries

    app.build_middleware_stack = build_middleware_stack  # type: ignore[method-assign]
    if hasattr(app, "openapi"):
        document_refusals(app, door)
        let_docs_pass_challenges(app, door)


def _with_rejections(entries: list[Any], own: Any) -> list[Any]:
    """Arrange the middleware so that requests count even if an outer middleware rejects them."""
    end = entries.index(own)
    start = next((i for i, entry in enumerate(entries[:end]) if may_authenticate(entry)), None)
    if start is None:
        return entries
    limiter, mark = Entry(RejectionLimiter, **own.kwargs), Entry(MarkArrival, **own.kwargs)
    return [*entries[:start], limiter, *entries[start:end], mark, *entries[end:]]


def _with_cors(entries: list[Any], installation: Installation) -> list[Any]:
    """Arrange the middleware so that refusals get CORS headers, whether CORS is outer or inner."""
    index = next((i for i, entry in enumerate(entries) if is_cors(entry)), None)
    if index is None:
        return entries
    cors = with_our_headers(entries[index], installation.door.engine)
    outer, inner = entries[:index], entries[index + 1 :]

    def is_own(entry: Any, *kinds: type) -> bool:
        return entry.cls in kinds and entry.kwargs["installation"] is installation

    def guard_preflights(app: ASGIApp) -> ASGIApp:
        guard = MarkArrival(Middleware(app, installation), installation)
        return Fork(preflights=guard, others=app)

    for place, entry in enumerate(outer):
        if is_own(entry, Middleware, RejectionLimiter):
            built = cors.cls(installation.app, *cors.args, **cors.kwargs)
            outer[place] = Entry(entry.cls, **entry.kwargs, cors=built)
    if any(is_own(entry, Middleware) for entry in inner):
        outer.append(Entry(guard_preflights))
    return [*outer, cors, *inner]


def protect(door: Door, app: ASGIApp) -> ASGIApp:
    """Add the middleware to a Starlette app, even one inside `CORSMiddleware`. Wrap other apps."""
    if is_wsgi(app):
        raise TypeError("this is a WSGI app: serve shield.wsgi(app)")
    # A store that can't be opened is an error now, rather than a 500 later.
    engine = door.engine
    keep_true_peers()
    inner = app
    while isinstance(inner, CORSMiddleware):
        inner = inner.app
    if isinstance(inner, Starlette):
        _install(door, inner)
        return app
    if isinstance(hidden := unwrapped(app), Starlette):
        add_default_handlers(hidden.exception_handlers)
    answer_refusals_in(app)
    let_scripts_read(app, engine)
    return _Wrapper(app, Installation(door, app))


class _Wrapper(Middleware):
    """Wraps an app that has no `add_middleware`. It warns if the wrapper is never served."""

    def __del__(self) -> None:
        if not self._started and not sys.is_finalizing():
            warnings.warn(
                "this app is not limited: serve what shield.install(app) returns",
                RuntimeWarning,
                stacklevel=2,
            )
