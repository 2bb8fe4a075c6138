"""The requests of the frameworks: Starlette's, FastAPI's, Flask's and Django's."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

from starlette.requests import HTTPConnection


class _OfAsgi(Protocol):
    @property
    def scope(self) -> Mapping[str, Any]: ...


class _OfWsgi(Protocol):
    @property
    def environ(self) -> Mapping[str, Any]: ...


class _OfDjango(Protocol):
    """Django's views are annotated with `HttpRequest`, which has neither `scope` nor `environ`."""

    @property
    def META(self) -> Mapping[str, Any]: ...


AnyRequest: TypeAlias = _OfAsgi | _OfWsgi | _OfDjango

CONNECTION = "weirlock.connection"
"""The key of a pair in a scope: the true `client`, and whether the server trusts every proxy."""


def state_of(request: object) -> Mapping[str, Any]:
    """The request's ASGI scope or WSGI environ."""
    for name in ("environ", "scope", "META"):
        if isinstance(state := getattr(request, name, None), dict):
            return state
    if isinstance(request, HTTPConnection):
        return request.scope
    raise TypeError(
        f"give a request of FastAPI, Starlette, Flask or Django, not {type(request).__name__}"
    )


def is_request(thing: object) -> bool:
    return any(hasattr(thing, name) for name in ("scope", "environ", "META"))
