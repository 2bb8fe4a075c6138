"""A limit that is written on a route, as a FastAPI dependency."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any, TypedDict

from starlette.requests import HTTPConnection

from weirlock._core.door import Door
from weirlock._core.driver import PROCEED, drive
from weirlock._core.identity import checked
from weirlock._core.payer import find_payer
from weirlock._core.refusal import exception_for
from weirlock._core.reservation import Reservation
from weirlock._native import Rule, Visit

DECORATORS = "weirlock_limits"
"""The attribute in which a view of Flask or Django has the limits that decorate it."""


class RuleOptions(TypedDict, total=False):
    """A limit's options: `labels`, and a rule's keys except `match`, `limit` and `meter`."""

    by: str | Sequence[str] | Callable[..., Any]
    when: Mapping[str, Any] | None
    unless: Mapping[str, Any] | None
    labels: Mapping[str, str] | Callable[..., Any] | None
    on_exceed: str | None
    strikes: bool
    name: str | None
    algorithm: str | None
    cost: int | Callable[..., Any]
    shared: bool
    cost_header: str | None
    refund_on: int | str | Sequence[int | str] | None
    status: int
    overage: int | str | Mapping[str, int | str]
    headers: bool
    concurrent: int | Mapping[str, int | str] | None
    max_wait: str | timedelta | None
    messages: str | Mapping[str, str] | None
    challenge: str | None
    deny: bool
    mode: str | None
    on_store_error: str | None
    prefetch: bool | None
    notify_at: int | Sequence[int] | None
    timezone: str | None


class Dependency:
    """A callable for `Depends`. Each function in `values` becomes a sub-dependency."""

    reserves = True

    def __init__(self, door: Door, values: Mapping[str, object]) -> None:
        self.door = door
        self._values = values
        self._fixed = {name: value for name, value in values.items() if not callable(value)}
        # FastAPI inspects the instance's `__call__` to see whether it must await. Python itself
        # calls the class's `__call__`.
        vars(self)["__call__"] = self._decide

    @cached_property
    def __signature__(self) -> inspect.Signature:
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [inspect.Parameter("connection", keyword, annotation=HTTPConnection)]
        for name, value in self._values.items():
            if callable(value):
                parameters.append(inspect.Parameter(name, keyword, default=_depends(value)))
        return inspect.Signature(parameters)

    def __call__(self, *decorated: Any, **values: Any) -> Any:
        """Not `async`, so that use as a decorator raises at import, not at the first request."""
        if decorated:
            raise decorator_error(reserves=self.reserves)
        return self._decide(**values)

    async def _decide(self, *, connection: HTTPConnection, **computed: Any) -> Any:
        raise NotImplementedError


class Limit(Dependency):
    """What `shield.limit` and `shield.reserve` return.

    Usually the middleware has already decided this limit, before routing and together with every
    other rule. The dependency decides it only if `by` or `cost` is a function, if it has `labels`,
    or if the middleware could not predict the route.
    """

    def __init__(
        self, door: Door, rule: Rule, values: Mapping[str, object], *, reserves: bool
    ) -> None:
        super().__init__(door, values)
        self.rule = rule.reserving() if reserves else rule
        self.reserves = reserves
        door.expect(self.rule)
        self.is_late = any(value is not None for value in values.values())

    async def _decide(self, *, connection: HTTPConnection, **computed: Any) -> Any:
        route = (visit := self.door.visit_of(connection)).route
        if self not in route.decided:
            self._begin(visit, route.rule_of(self, connection.scope), computed)
            if await drive(visit, self.door.mailboxes) != PROCEED:
                raise exception_for(visit)
        if self.reserves:
            return Reservation(visit, route.rule_of(self, connection.scope).name)
        return visit.decision()

    def _begin(self, visit: Visit, rule: Rule, computed: Mapping[str, Any]) -> None:
        """Start a decision on this limit alone."""
        rule = rule.with_cost(computed["cost"]) if "cost" in computed else rule
        by, labels = computed.get("by"), computed.get("labels", self._fixed.get("labels"))
        if isinstance(by, str):
            visit.decide(rule.with_key(by), False, None, labels)
        else:
            visit.decide(rule, "by" in computed, checked(by, "the dependency in by="), labels)


class MeterReservation(Dependency):
    """What `shield.reserve` returns for a meter."""

    def __init__(self, door: Door, meter: str, cost: object, labels: object) -> None:
        door.expect_meter(meter)
        super().__init__(door, {"cost": cost, "labels": labels})
        self.meter = meter

    async def _decide(self, *, connection: HTTPConnection, **computed: Any) -> Reservation:
        visit, values = self.door.visit_of(connection), {**self._fixed, **computed}
        await find_payer(self.door, visit, connection)
        charges = visit.charge(self.meter, values["cost"], True, values["labels"])
        if await drive(visit, self.door.mailboxes) != PROCEED:
            raise exception_for(visit)
        return Reservation(visit, charges)


def decorator_error(*, reserves: bool) -> TypeError:
    if reserves:
        return TypeError(
            "shield.reserve is a dependency, not a decorator: give the route a parameter such as "
            '`tokens: Annotated[Reservation, Depends(shield.reserve("9000/day", cost=500))]`'
        )
    return TypeError(
        "in FastAPI, shield.limit is a dependency, not a decorator: write "
        '`@app.get("/path", dependencies=[Depends(shield.limit("30/minute"))])`'
    )


def _depends(function: Callable[..., Any]) -> Any:
    """Wrap `function` in `Depends`.

    If it has just one parameter, with no annotation or default, as in `lambda request: ...`, it
    gets the request. FastAPI would treat that parameter as a query parameter.
    """
    from fastapi import Depends

    match list(inspect.signature(function).parameters.values()):
        case [only] if only.annotation is only.empty and only.default is only.empty:

            async def of_request(connection: HTTPConnection) -> object:
                result = function(connection)
                return await result if inspect.isawaitable(result) else result

            return Depends(of_request)
    return Depends(function)
