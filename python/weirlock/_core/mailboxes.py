"""Waiting for the store without blocking the event loop."""

import asyncio
import contextvars
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress

from weirlock._core.threads import in_thread, run_step
from weirlock._native import Engine, Mailbox, Visit

_ByLoop = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[Mailbox]]
_Entry = tuple[Callable[[], object], Callable[[], Mailbox | None]]


class Mailboxes:
    """Gives each event loop a `Mailbox`, through which the store's answers wake that loop.

    A mailbox lives until its loop closes, or until this object is garbage-collected.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # The references are weak: the callback given to `loop.add_reader` keeps each mailbox alive.
        self._by_loop: _ByLoop = weakref.WeakKeyDictionary()
        # The entry that was used last. A look-up in a weak dictionary is slow.
        self._latest: _Entry = (lambda: None, lambda: None)
        weakref.finalize(self, _remove_readers, self._by_loop).atexit = False

    def ask(self, visit: Visit) -> Awaitable[None]:
        """Send the visit's call to the store, and give the visit the answer."""
        loop = asyncio._get_running_loop()
        known_loop, known = self._latest
        mailbox = known() if loop is known_loop() else None
        if loop is None or (mailbox := mailbox or self.open()) is None:
            return in_thread(run_step, visit)
        future: asyncio.Future[None] = loop.create_future()
        if mailbox.post(visit, future):
            loop.call_soon(mailbox.flush)
        return future

    def has_running_loop(self) -> bool:
        return any(loop.is_running() for loop in self._by_loop)

    def open(self) -> Mailbox | None:
        """The running loop's mailbox, or None. It also delivers events while the app is idle."""
        try:
            loop = asyncio.get_running_loop()
            if (known := self._by_loop.get(loop)) and (mailbox := known()):
                self._latest = (weakref.ref(loop), known)
                return mailbox
            mailbox = Mailbox(self._engine)
            # `add_reader` keeps the current context, where the first request may have stored the
            # app. An empty context doesn't keep the app alive.
            contextvars.Context().run(loop.add_reader, mailbox.fileno(), mailbox.collect)
        except (RuntimeError, OSError):
            # The loop is trio's or has no `add_reader`, or the process is out of descriptors.
            return None
        self._by_loop[loop] = weakref.ref(mailbox)
        return mailbox


def _remove_readers(mailboxes: _ByLoop) -> None:
    """The garbage collector may call this on any thread."""
    for loop, known in list(mailboxes.items()):
        if mailbox := known():
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(_remove_reader, loop, mailbox)


def _remove_reader(loop: asyncio.AbstractEventLoop, mailbox: Mailbox) -> None:
    loop.remove_reader(mailbox.fileno())
