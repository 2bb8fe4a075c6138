"""Keeping the connection's true peer, which uvicorn replaces with an address from a header.

uvicorn keeps no record of the peer where an app could find it, and any middleware in between may
wrap `receive` and `send`. So its own middleware is made to note the peer first.
"""

from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

from starlette.types import Scope

from weirlock._core.internals import before_uvicorn_rewrites
from weirlock._core.requests import CONNECTION

# An address that is reserved for documentation, so that no list of real proxies holds it.
_STRANGER = "192.0.2.255"


@cache
def keep_true_peers() -> None:
    """Have uvicorn, if it is installed, put `CONNECTION` in each scope."""
    if find_spec("uvicorn"):
        before_uvicorn_rewrites(_note_peer)


def _note_peer(scope: Scope, middleware: Any) -> None:
    # An app may add this middleware a second time, further in.
    peer = scope[CONNECTION][0] if CONNECTION in scope else scope.get("client")
    scope[CONNECTION] = (peer, _trusts_everyone(middleware))


@lru_cache(maxsize=8)
def _trusts_everyone(middleware: Any) -> bool:
    # Before version 0.31, `trusted_hosts` is a plain set of texts.
    return "*" in middleware.trusted_hosts or _STRANGER in middleware.trusted_hosts
