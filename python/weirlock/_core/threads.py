"""Keeping the event loop free: work on threads."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import anyio.lowlevel
import anyio.to_thread

from weirlock._native import Visit

T = TypeVar("T")
_MAX_THREADS = 64
_threads: anyio.lowlevel.RunVar[anyio.CapacityLimiter] = anyio.lowlevel.RunVar("weirlock")


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Run a blocking call, such as to the store, in a thread outside the app's thread limit.

    A task that is cancelled doesn't wait for the thread.
    """
    if (limiter := _threads.get(None)) is None:
        _threads.set(limiter := anyio.CapacityLimiter(_MAX_THREADS))
    return await anyio.to_thread.run_sync(
        function, *arguments, abandon_on_cancel=True, limiter=limiter
    )


def blocking(function: Callable[..., T], *arguments: Any) -> T:
    """Make a blocking call from sync code. Under gevent, other greenlets keep running meanwhile."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("socket"):
        pool = _gevent_pool(sys.modules["gevent"].get_hub())
        return cast(T, pool.apply(function, arguments))
    return function(*arguments)


def run_step(visit: Visit) -> None:
    """Ask the store, or run the visit's job. Then deliver events here, outside gevent's pool."""
    blocking(visit.block)
    visit.deliver_events()


@cache
def _gevent_pool(hub: Any) -> Any:
    """A thread pool for Weirlock. gevent's own pool is small, and is needed for DNS look-ups."""
    return hub.threadpool_class(_MAX_THREADS, hub)
