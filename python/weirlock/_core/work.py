"""Charges that the app's code makes: checks, meters and holds."""

from collections.abc import Callable, Coroutine, Generator, Mapping
from datetime import timedelta
from functools import lru_cache, partial
from types import TracebackType
from typing import Any, NoReturn, TypeAlias
from uuid import UUID

from weirlock import _native
from weirlock._core.door import Door
from weirlock._core.driver import PROCEED, drive, drive_blocking
from weirlock._core.frameworks import refusal_of
from weirlock._core.payer import Payer, find_payer, find_payer_blocking, show_in_headers, visit_for
from weirlock._core.reservation import Reservation
from weirlock._native import Decision, Rule, Visit

Id: TypeAlias = str | int | UUID
Labels: TypeAlias = Mapping[str, Id | None]
Wait: TypeAlias = str | timedelta | None
Begin: TypeAlias = Callable[[Visit], object]
"""Starts a decision on a visit whose payer is known."""


async def check(
    door: Door,
    limit: str | Mapping[str, str],
    payer: Payer,
    cost: int,
    name: str | None,
    wait: Wait,
) -> Decision:
    if not (isinstance(limit, str) and isinstance(payer, str)):
        return await decide(door, payer, partial(_begin_check, door, limit, cost, name, wait))
    begun = _native.check(door.engine, limit, payer, cost, name, wait)
    return begun if isinstance(begun, Decision) else await _finish(door, begun)


def check_blocking(
    door: Door,
    limit: str | Mapping[str, str],
    payer: Payer,
    cost: int,
    name: str | None,
    wait: Wait,
) -> Decision:
    if not (isinstance(limit, str) and isinstance(payer, str)):
        return decide_blocking(door, payer, partial(_begin_check, door, limit, cost, name, wait))
    begun = _native.check(door.engine, limit, payer, cost, name, wait)
    return begun if isinstance(begun, Decision) else _finish_blocking(begun)


def _begin_check(
    door: Door,
    limit: str | Mapping[str, str],
    cost: int,
    name: str | None,
    wait: Wait,
    visit: Visit,
) -> None:
    tiers = tuple(sorted(limit.items())) if isinstance(limit, Mapping) else limit
    rule = _rule_for(tiers, name, wait)
    door.engine.expect_check(rule)
    visit.decide(rule.with_cost(cost), False, None, None)


@lru_cache(maxsize=1024)
def _rule_for(limit: str | tuple[tuple[str, str], ...], name: str | None, wait: Wait) -> Rule:
    text = limit if isinstance(limit, str) else ", ".join(map(": ".join, limit))
    rule = Rule({"limit": limit if isinstance(limit, str) else dict(limit), "max_wait": wait})
    return rule.renamed(name or text)


async def decide(door: Door, payer: Payer, begin: Begin) -> Decision:
    visit = visit_for(door, payer)
    await find_payer(door, visit, payer)
    begin(visit)
    decision = await _finish(door, visit)
    show_in_headers(door, visit, payer)
    return decision


def decide_blocking(door: Door, payer: Payer, begin: Begin) -> Decision:
    visit = visit_for(door, payer)
    find_payer_blocking(door, visit, payer)
    begin(visit)
    decision = _finish_blocking(visit)
    show_in_headers(door, visit, payer)
    return decision


async def _finish(door: Door, visit: Visit) -> Decision:
    try:
        await drive(visit, door.mailboxes)
    finally:
        settling = visit.end_work(False)
    if settling:
        await drive(settling, door.mailboxes)
    return visit.decision()


def _finish_blocking(visit: Visit) -> Decision:
    try:
        drive_blocking(visit)
    finally:
        settling = visit.end_work(False)
    if settling:
        drive_blocking(settling)
    return visit.decision()


class Hold:
    """What `shield.hold` returns, for `async with` or `with`."""

    def __init__(
        self, door: Door, meter: str, payer: Payer, cost: int, labels: Labels | None
    ) -> None:
        door.engine.expect_meter(meter)
        self._door = door
        self._payer = payer
        self._visit = visit_for(door, payer)
        self._charge = partial(self._visit.charge, meter, cost, True, labels)
        self._was_entered = False

    async def __aenter__(self) -> Reservation:
        self._enter_once()
        try:
            await find_payer(self._door, self._visit, self._payer)
            reservation = Reservation(self._visit, self._charge())
            await drive(self._visit, self._door.mailboxes)
            return self._granted(reservation)
        except BaseException:
            self._visit.end_work(True)
            raise

    def __enter__(self) -> Reservation:
        self._enter_once()
        try:
            find_payer_blocking(self._door, self._visit, self._payer)
            reservation = Reservation(self._visit, self._charge())
            drive_blocking(self._visit)
            return self._granted(reservation)
        except BaseException:
            self._visit.end_work(True)
            raise

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        settling = self._visit.end_work(kind is not None)
        # A coroutine that is being cancelled or closed mustn't wait. Its host has the settlement.
        if settling and (kind is None or issubclass(kind, Exception)):
            await drive(settling, self._door.mailboxes)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if settling := self._visit.end_work(kind is not None):
            drive_blocking(settling)

    def _enter_once(self) -> None:
        if self._was_entered:
            raise RuntimeError("a hold can be entered once: call shield.hold() again")
        self._was_entered = True

    def _granted(self, reservation: Reservation) -> Reservation:
        show_in_headers(self._door, self._visit, self._payer)
        if self._visit.next != PROCEED:
            raise refusal_of(self._visit)
        return reservation


class MustAwait(Coroutine[Any, Any, Decision]):
    """A coroutine that raises `TypeError` when it is tested without `await`.

    A plain coroutine is always true, so `if shield.check(...)` would let everything through.
    """

    __slots__ = ("_inner", "_name")

    def __init__(self, name: str, inner: Coroutine[Any, Any, Decision]) -> None:
        self._name, self._inner = name, inner

    def __bool__(self) -> NoReturn:
        self._inner.close()
        name = self._name
        raise TypeError(f"shield.{name}() must be awaited; outside async code, use {name}_sync()")

    def __await__(self) -> Generator[Any, None, Decision]:
        return self._inner.__await__()

    def send(self, value: Any) -> Any:
        return self._inner.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._inner.throw(*exception)

    def close(self) -> None:
        self._inner.close()
