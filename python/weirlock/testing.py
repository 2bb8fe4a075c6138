"""The pytest plugin, which pytest finds by itself.

Under pytest the default store lives in memory, and each test starts with fresh limits. The
`rate_limits` fixture moves the clock, resets the limits or switches them off.
"""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta

import pytest

from weirlock import _native
from weirlock._core.test_runners import Tests

__all__ = ["RateLimits", "rate_limits"]


class RateLimits:
    """The value of the `rate_limits` fixture, which controls every shield in the process.

    Weirlock's clock stands still until you call `advance` or `move_to`.
    """

    def __init__(self) -> None:
        self.move_to(time.time())

    def advance(self, span: float | timedelta, /) -> None:
        """Move the clock on by a `timedelta`, or by a number of seconds."""
        seconds = span.total_seconds() if isinstance(span, timedelta) else span
        self.move_to(self._milliseconds / 1000 + seconds)

    def move_to(self, moment: float | datetime, /) -> None:
        """Set the clock to a `datetime`, or to a Unix time."""
        seconds = moment.timestamp() if isinstance(moment, datetime) else moment
        self._milliseconds = round(seconds * 1000)
        _native.set_time(self._milliseconds)

    def reset(self) -> None:
        """Forget all counts, bans and risk.

        On Redis, this deletes every key under each shield's `name`.
        """
        for engine in list(Tests.engines):
            engine.clear(everywhere=True)

    def disable(self) -> None:
        """Let everything pass, uncounted, for the rest of the test."""
        _switch_off(True)

    def enable(self) -> None:
        """Undo `disable`."""
        _switch_off(False)


@pytest.fixture
def rate_limits() -> Iterator[RateLimits]:
    """Stop Weirlock's clock, and give a test control of it and of the limits."""
    yield RateLimits()
    _native.set_time(None)
    _switch_off(False)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # Isolate the store this early, because a conftest.py may import the app.
    _isolate(early_config)


def pytest_configure(config: pytest.Config) -> None:
    _isolate(config)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup() -> None:
    Tests.start_afresh()


def _isolate(config: pytest.Config) -> None:
    earlier, Tests.are_announced = Tests.are_announced, True
    config.add_cleanup(lambda: setattr(Tests, "are_announced", earlier))


def _switch_off(off: bool) -> None:
    Tests.switched_off = off
    for engine in list(Tests.engines):
        engine.switch_off(off)
