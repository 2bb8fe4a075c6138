"""The values of dependencies that were solved before routing, as FastAPI's cache for the route."""

from collections.abc import Mapping
from contextvars import copy_context
from typing import Any


class SolvedValues(dict[Any, Any]):
    """It can also hold an exception, for the dependency that has raised it.

    FastAPI looks for each key just before it runs that dependency. A key starts with the function.
    """

    def __init__(self) -> None:
        super().__init__()
        self._latest: Any = None
        self._failure: tuple[Any, Exception] | None = None
        self._unclaimed: set[Any] = set()
        self._state: Mapping[str, object] = {}
        self._surroundings: dict[object, object] | None = None

    def fail(self, error: Exception) -> None:
        if not super().__contains__(self._latest):
            self._failure = self._latest, error

    def functions(self) -> set[object]:
        return {key[0] for key in self}

    def forget(self, functions: set[object]) -> None:
        for key in [key for key in self if key[0] in functions]:
            del self[key]

    def offer(self, state: Mapping[str, object]) -> None:
        """From now on, a value holds only until the request's `state` or the context changes.

        One of the route's earlier dependencies may change those, as when it chooses a tenant.
        """
        self._unclaimed, self._state = set(self), state
        self._surroundings = self._look_around()

    def __contains__(self, key: object) -> bool:
        self._latest = key
        is_failure = self._failure is not None and key == self._failure[0]
        if (is_failure or key in self._unclaimed) and self._has_changed():
            self._failure = None
            while self._unclaimed:
                del self[self._unclaimed.pop()]
        self._unclaimed.discard(key)
        if is_failure and self._failure:
            raise self._failure[1]
        return super().__contains__(key)

    def __bool__(self) -> bool:
        """Older FastAPIs replace a cache that is empty."""
        return True

    def _look_around(self) -> dict[object, object]:
        return dict([*copy_context().items(), *self._state.items()])

    def _has_changed(self) -> bool:
        earlier, now = self._surroundings or {}, self._look_around()
        return now.keys() != earlier.keys() or any(now[key] is not earlier[key] for key in now)
