"""Waiting for a decision without blocking the event loop."""

import asyncio
import types
import weakref
from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeVar

import anyio.lowlevel
import anyio.to_thread

from weirlock._native import Engine, Mailbox, Visit

T = TypeVar("T")
_threads: anyio.lowlevel.RunVar[anyio.CapacityLimiter] = anyio.lowlevel.RunVar("weirlock")


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that waits for a store or a provider, without taking the app's threads."""
    if (limiter := _threads.get(None)) is None:
        _threads.set(limiter := anyio.CapacityLimiter(64))
    return await anyio.to_thread.run_sync(function, *arguments, limiter=limiter)


@types.coroutine
def next_turn() -> Generator[None, None, None]:
    """Let the other requests that are ready be decided before this one's app runs.

    A framework fills the processor's caches, so a decision that runs between two of its requests
    starts cold and costs several times as much. Decisions that run in a row don't.
    """
    if asyncio._get_running_loop() is not None:
        yield


class Handover:
    """Gives each event loop a mailbox, which lives as long as that loop's readers do."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._mailboxes: weakref.WeakValueDictionary[int, Mailbox] = weakref.WeakValueDictionary()

    def finish(self, visit: Visit) -> Awaitable[None]:
        """Complete a visit's pending decision."""
        try:
            loop = asyncio.get_running_loop()
            mailbox = self._mailboxes.get(id(loop)) or self._open(loop)
        except (RuntimeError, OSError):
            # The loop is trio's or has no `add_reader`, or the process is out of descriptors.
            return in_thread(visit.wait)
        future: asyncio.Future[None] = loop.create_future()
        if mailbox.post(visit, future):
            loop.call_soon(mailbox.flush)
        return future

    def _open(self, loop: asyncio.AbstractEventLoop) -> Mailbox:
        mailbox = Mailbox(self._engine)
        loop.add_reader(mailbox.fileno(), mailbox.collect)
        self._mailboxes[id(loop)] = mailbox
        # Another loop may get this one's id.
        weakref.finalize(loop, self._mailboxes.pop, id(loop), None)
        return mailbox
