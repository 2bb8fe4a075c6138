"""A cost that is reserved now and settled later."""

import asyncio
from datetime import timedelta

from weirlock._core.driver import drive_blocking
from weirlock._native import Decision, Visit


class Reservation:
    """A worst-case cost that is held for you. Report the true cost with `spend` or `settle`.

    You get one from `shield.reserve` or `shield.hold`. If you don't call `settle`, Weirlock settles
    when the request or the `with` block ends, however it ends: the subject pays what you passed to
    `spend`.

    If you never called `spend`, the subject pays the whole reservation. But it pays nothing if the
    block raised, or if the request failed before it got a response with a status under 400.
    """

    __slots__ = ("_charges", "_visit")

    def __init__(self, visit: Visit, charges: str | int) -> None:
        self._visit = visit
        self._charges = charges

    @property
    def decision(self) -> Decision:
        """The decision. Its numbers show this reservation's limits with the worst case taken."""
        return self._visit.decision_on(self._charges)

    def spend(self, amount: int) -> None:
        """Add `amount` to the true cost.

        This only adds to a number in memory, so you can call it for each chunk of a stream.
        """
        self._visit.spend(self._charges, amount)

    def settle(self, total: int | None = None) -> None:
        """Set the final cost now: `total` or, by default, the sum of your calls to `spend`.

        Only the first call counts. A total above the reservation is charged in full, which delays
        the subject's later requests.
        """
        self._visit.settle(self._charges, total)
        self._wait_outside_an_event_loop()

    def pause(self, seconds: float | timedelta) -> None:
        """Hold back this meter and subject on every host, as after a provider's own 429.

        For that time, of up to a day, new charges wait under `max_wait` or are refused.
        """
        length = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        self._visit.pause(self._charges, length)
        self._wait_outside_an_event_loop()

    def _wait_outside_an_event_loop(self) -> None:
        """On a loop, the end of the request or of the `async with` block waits for the store."""
        if asyncio._get_running_loop() is None and (settling := self._visit.settling()):
            drive_blocking(settling)
