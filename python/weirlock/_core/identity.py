"""Asking the app who a caller is."""

import asyncio
import inspect
import sys
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any, Protocol, TypeAlias, cast

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.types import Scope

from weirlock._core.test_runners import Tests
from weirlock._core.threads import blocking
from weirlock._native import Caller

Identify: TypeAlias = Callable[[Any], Caller | Awaitable[Caller | None] | None]


class Depends(Protocol):
    """What FastAPI's `Depends(...)` returns."""

    @property
    def dependency(self) -> Callable[..., Any] | None: ...


class BadCredential(HTTPException):
    """Raise this in your `identify` function for a wrong credential, such as an unknown API key.

    The client then counts as anonymous. With `bots` on, the request also counts as a failed login,
    and an address that keeps guessing is blocked: its unknown credentials are refused.

    If you raise it anywhere else, such as in a dependency, the client gets status 401.
    """

    def __init__(self, detail: str = "Invalid credentials") -> None:
        super().__init__(401, detail)


class Identifier:
    def __init__(self, identify: Identify) -> None:
        if not callable(identify):
            raise TypeError(f"identify must be a function, not {type(identify).__name__}")
        self.function = identify
        self._is_async = any(map(inspect.iscoroutinefunction, (identify, identify.__call__)))  # type: ignore[operator]

    async def __call__(self, scope: Scope) -> Caller | None:
        request = Request(scope) if scope["type"] == "http" else HTTPConnection(scope)
        if self._is_async:
            found = self.function(request)
        else:
            # A plain function may block, so it runs where FastAPI would run it.
            found = await run_in_threadpool(self._call_outside_django, request)
        try:
            return checked(await found if inspect.isawaitable(found) else found, "identify")
        finally:
            if inspect.isawaitable(found) and (recycle := _djangos_recycling()):
                await import_module("asgiref.sync").sync_to_async(recycle)()

    def call_blocking(self, scope: Scope) -> Caller | None:
        return finished(self._call_outside_django(Request(scope)))

    def _call_outside_django(self, request: HTTPConnection) -> Any:
        try:
            return self.function(request)
        finally:
            if recycle := _djangos_recycling():
                recycle()


def _djangos_recycling() -> Callable[[], None] | None:
    """Django closes a connection that is old or broken only on its own requests' threads."""
    database = sys.modules.get("django.db")
    if database and sys.modules["django.conf"].settings.configured and not Tests.are_running():
        return cast(Callable[[], None], database.close_old_connections)
    return None


def finished(found: object) -> Caller | None:
    """What `identify` has returned in sync code. If it is async, this waits for it."""
    if inspect.isawaitable(found):
        found = blocking(asyncio.run, _awaited(found))
    return checked(found, "identify")


async def _awaited(found: Awaitable[Caller | None]) -> Caller | None:
    return await found


def checked(found: object, source: str) -> Caller | None:
    if found is None or isinstance(found, Caller):
        return found
    raise TypeError(f"{source} must return a weirlock.Caller or None, not {type(found).__name__}")
