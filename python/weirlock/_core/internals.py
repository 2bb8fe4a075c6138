"""All that Weirlock uses of other packages that they don't document.

If a version lacks one of these, the app fails at start-up: a protection must not go off silently.
"""

import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import wraps
from importlib import import_module
from importlib.metadata import version
from typing import Any

from starlette.types import Receive, Scope, Send

FUNCTION_STACK = "fastapi_function_astack"
"""The key in a scope for the exits of dependencies with `scope="function"`, in later FastAPIs."""


def _need(owner: object, name: str, package: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise RuntimeError(
            f"Weirlock {version('weirlock')} doesn't work with {package} {version(package)}, "
            f"which has no {name}: upgrade Weirlock, or go back to an earlier {package}"
        ) from None


def is_a(thing: object, module: str, name: str) -> bool:
    """Whether `thing` is of that class. This imports nothing."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(thing, kind)


def flask_error_handlers(app: object, blueprint: str | None = None) -> dict[type, Any]:
    """The app's or a blueprint's own handlers for exceptions that have no status."""
    handlers: dict[type, Any] = _need(app, "error_handler_spec", "flask")[blueprint][None]
    return handlers


def flask_request(proxy: object) -> Any:
    """The request behind `flask.request`, each of whose attributes is slow to reach."""
    return _need(proxy, "_get_current_object", "flask")()


def django_exception_middleware(handler: object) -> list[Any]:
    methods: list[Any] = _need(handler, "_exception_middleware", "django")
    return methods


def has_frontend(router: object) -> bool:
    """FastAPI keeps the routes of `app.frontend()` apart."""
    return hasattr(router, "frontend") and bool(_need(router, "_low_priority_routes", "fastapi"))


def routes_in(route: Any) -> list[tuple[Any, Any]]:
    """The routes that `route` stands for, each as it is served and as it was declared.

    FastAPI before 0.137 copies an included router's routes into the app. Later versions keep
    routers as nodes, and give each route's full path and dependencies through a context.
    """
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", None)
    if flatten is not None:
        return [(each, _need(each, "original_route", "fastapi")) for each in flatten([route])]
    if type(route).__module__.startswith("fastapi."):
        _need(route, "endpoint", "fastapi")
    return [(route, route)]


def included_router(route: object) -> Any:
    is_fastapis = type(route).__module__.startswith("fastapi.")
    return _need(route, "original_router", "fastapi") if is_fastapis else None


def dependant_of(route: object, declared: object) -> Any:
    """The tree of a FastAPI route's dependencies. None for any other route."""
    kinds = ("APIRoute", "APIWebSocketRoute")
    is_fastapis = any(is_a(declared, "fastapi.routing", kind) for kind in kinds)
    return _need(route, "dependant", "fastapi") if is_fastapis else None


def dependant_for(function: Callable[..., Any], template: str) -> Any:
    make = _need(import_module("fastapi.dependencies.utils"), "get_dependant", "fastapi")
    return make(path=template, call=function)


def stacks_in_scope(request: AsyncExitStack, function: AsyncExitStack) -> dict[str, object]:
    """What a scope needs, so that FastAPI can solve dependencies on it."""
    return {"fastapi_inner_astack": request, FUNCTION_STACK: function}


def dependency_solver() -> Callable[..., Awaitable[Any]]:
    utilities = import_module("fastapi.dependencies.utils")
    solve: Callable[..., Awaitable[Any]] = _need(utilities, "solve_dependencies", "fastapi")
    return solve


def before_routes_solve(prepare: Callable[[dict[str, Any]], Awaitable[None]]) -> None:
    """Let `prepare` change the arguments with which each route solves its dependencies."""
    routing: Any = import_module("fastapi.routing")
    solve = _need(routing, "solve_dependencies", "fastapi")

    @wraps(solve)
    async def prepare_and_solve(**arguments: Any) -> Any:
        await prepare(arguments)
        return await solve(**arguments)

    routing.solve_dependencies = prepare_and_solve


def before_uvicorn_rewrites(note: Callable[[Scope, Any], None]) -> None:
    """Call `note` with each scope and uvicorn's middleware, before that replaces the peer."""
    module = import_module("uvicorn.middleware.proxy_headers")
    middleware = _need(module, "ProxyHeadersMiddleware", "uvicorn")
    _need(middleware(None), "trusted_hosts", "uvicorn")
    rewrite = middleware.__call__

    @wraps(rewrite)
    async def note_and_rewrite(self: Any, scope: Scope, receive: Receive, send: Send) -> None:
        note(scope, self)
        await rewrite(self, scope, receive, send)

    middleware.__call__ = note_and_rewrite
