"""Deciding on all requests that arrived together, before the app runs for any of them."""

import asyncio
import types
from collections.abc import Generator

# With fewer requests than this, a turn of the event loop costs more than it saves.
MIN_SIZE = 4
# After too small a batch, this many requests go straight on. The next one tries again.
SKIPPED_REQUESTS = 16


class Batch:
    """The requests that were decided without a wait, in one turn of the event loop.

    The app pushes Weirlock's code out of the CPU's caches, so a busy worker is faster if it makes
    its decisions in a row. A worker that isn't busy would only lose time, and so rarely waits.
    """

    def __init__(self) -> None:
        self._size = 0
        self._to_skip = 0

    @types.coroutine
    def join(self, always: bool = False) -> Generator[None, None, None]:
        """Wait for the loop's next turn, if that is worth it or the caller needs it `always`."""
        if self._to_skip > 0 and not always:
            self._to_skip -= 1
            return
        if asyncio._get_running_loop() is None:
            return
        self._size += 1
        yield
        # The first request to go on sees the whole batch.
        if self._size:
            if self._size < MIN_SIZE:
                self._to_skip = SKIPPED_REQUESTS
            self._size = 0
