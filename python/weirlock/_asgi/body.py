"""Reading some of a request's body before the app does."""

import anyio
from starlette.types import Message, Receive

_PATIENCE_SECONDS = 1
_SMALL_BYTES = 1 << 20


class ReadAhead:
    """Keeps what is read through `read`, so that `receive` still gives the app all of it."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._messages: list[Message] = []

    async def receive(self) -> Message:
        return self._messages.pop(0) if self._messages else await self._receive()

    def reader(self) -> Receive:
        """A `receive` that starts at the beginning, and takes nothing from the app."""
        place = 0

        async def read() -> Message:
            nonlocal place
            if place == len(self._messages):
                self._messages.append(await self._receive())
            place += 1
            return self._messages[place - 1]

        return read

    async def has_body(self) -> bool:
        """For when no header says so, as in HTTP/2."""
        with anyio.move_on_after(_PATIENCE_SECONDS):
            first = await self.reader()()
            return bool(first.get("body") or first.get("more_body"))
        return True

    async def is_all_here(self) -> bool:
        """Whether the body is small, and arrives soon."""
        read, size = self.reader(), 0
        with anyio.move_on_after(_PATIENCE_SECONDS):
            while size <= _SMALL_BYTES:
                message = await read()
                if not message.get("more_body"):
                    return True
                size += len(message.get("body", b""))
        return False
