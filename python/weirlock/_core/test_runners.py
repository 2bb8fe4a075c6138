"""Knowing that tests are running, which must leave no trace in the default store."""

import sys
import weakref
from functools import cache, wraps
from typing import Any, ClassVar

from weirlock._native import Engine


class Tests:
    engines: ClassVar[weakref.WeakSet[Engine]] = weakref.WeakSet()
    """Every engine in the process."""
    are_announced: ClassVar[bool] = False
    """Set by the pytest plugin, and by commands that import an app only to look at it."""
    switched_off: ClassVar[bool] = False

    @classmethod
    def are_running(cls) -> bool:
        if cls.are_announced:
            return True
        if is_running := _is_unittest() or _is_djangos_runner():
            _start_each_unittest_afresh()
        return is_running

    @classmethod
    def start_afresh(cls) -> None:
        for engine in list(cls.engines):
            engine.clear(everywhere=False)


def _is_unittest() -> bool:
    return getattr(sys.modules["__main__"], "__package__", None) == "unittest"


def _is_djangos_runner() -> bool:
    """It is the command, or has set up Django's test environment."""
    if "django.core.management" in sys.modules and sys.argv[1:2] == ["test"]:
        return True
    has_outbox = hasattr(sys.modules.get("django.core.mail"), "outbox")
    return has_outbox and "testserver" in sys.modules["django.conf"].settings.ALLOWED_HOSTS


@cache
def _start_each_unittest_afresh() -> None:
    from unittest import TestCase

    run = TestCase.run

    @wraps(run)
    def run_afresh(self: TestCase, result: Any = None) -> Any:
        Tests.start_afresh()
        return run(self, result)

    TestCase.run = run_afresh  # type: ignore[method-assign]
