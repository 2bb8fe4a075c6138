"""`Shield`: a policy and its store."""

import json
import weakref
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from importlib import import_module
from operator import methodcaller
from os import PathLike
from typing import Any, Protocol, TypeVar, overload

from starlette.applications import Starlette
from starlette.types import ASGIApp
from typing_extensions import Unpack

from weirlock import _native
from weirlock._asgi.caller_dependency import CallerDependency
from weirlock._asgi.install import protect
from weirlock._asgi.limit import Limit, MeterReservation, RuleOptions, decorator_error
from weirlock._core import work
from weirlock._core.door import Door
from weirlock._core.events import OnEvent
from weirlock._core.frameworks import is_flask
from weirlock._core.identity import Depends, Identifier, Identify
from weirlock._core.internals import is_a
from weirlock._core.login import LoginGuard
from weirlock._core.operator import Operator
from weirlock._core.payer import Payer, find_payer, find_payer_blocking, visit_for
from weirlock._core.requests import AnyRequest
from weirlock._core.reservation import Reservation
from weirlock._core.settings import PolicySettings
from weirlock._core.standing import LimitUsage
from weirlock._core.threads import blocking, in_thread
from weirlock._core.work import Id, Labels
from weirlock._native import Caller, Decision, PolicyError, Rule
from weirlock._views.decorator import LimitOrDecorator
from weirlock._views.late import admit_late
from weirlock._wsgi.middleware import Middleware as WsgiMiddleware
from weirlock._wsgi.middleware import WsgiApp

App = TypeVar("App", bound=Starlette)
FlaskApp = TypeVar("FlaskApp", bound="_Flask")
View = TypeVar("View", bound=Callable[..., Any])


class _Flask(Protocol):
    def preprocess_request(self) -> Any: ...


class _Limit(Protocol):
    @overload
    def __call__(self, view: View, /) -> View: ...
    @overload
    def __call__(self, **values: Any) -> Coroutine[Any, Any, Decision]: ...


class ShieldSettings(PolicySettings, total=False):
    identify: Identify | Depends | None
    on_event: OnEvent | None


@dataclass(frozen=True, kw_only=True)
class Health:
    """The store's state, as this process sees it."""

    healthy: bool
    ready: bool = True
    """For a readiness probe: false until the keys that verify callers have been downloaded."""
    store: str
    """The store's URL, without credentials."""
    error: str | None
    """Why the store can't be used. None while it is healthy."""
    degraded_for: float | None
    """For how many seconds the store has been unusable. None while it is healthy."""
    warnings: list[str] = field(default_factory=list)
    """What works now, but may lose counts or stop the wrong clients. Each says how to fix it."""


class Shield:
    """A rate limiter: a policy, and the store that keeps its counts.

    Make one, such as `Shield(limit="300/minute")`, and call `shield.install(app)`.

    `settings` are the policy file's keys, such as `limit`, `exempt`, `store` and `rules`. They
    override `WEIRLOCK_STORE`, `WEIRLOCK_MODE` and `WEIRLOCK_SECRET`. An invalid policy raises
    `PolicyError`.

    `identify` is a function that gets each request and returns a `Caller`, or None for an anonymous
    client. In FastAPI it may be a dependency, as `Depends(function)`. `on_event` is a function that
    gets each `Event`. Either may be async.
    """

    def __init__(
        self,
        *,
        identify: Identify | Depends | None = None,
        on_event: OnEvent | None = None,
        **settings: Unpack[PolicySettings],
    ) -> None:
        self._door = _door_for({**settings, "identify": identify, "on_event": on_event}, None)

    @classmethod
    def from_file(
        cls,
        path: str | PathLike[str],
        *,
        identify: Identify | Depends | None = None,
        on_event: OnEvent | None = None,
        **settings: Unpack[PolicySettings],
    ) -> "Shield":
        """Make a shield from a TOML policy file, which is read again whenever it changes.

        `settings` and the `WEIRLOCK_*` environment variables override the file.
        """
        shield = cls.__new__(cls)
        shield._door = _door_for({**settings, "identify": identify, "on_event": on_event}, path)
        return shield

    @classmethod
    def _waiting(cls, settings: Mapping[str, Any], path: str | PathLike[str] | None) -> "Shield":
        shield = cls.__new__(cls)
        shield._door = _door_for(settings, path, waits=True)
        return shield

    def configure(self, **settings: Unpack[ShieldSettings]) -> None:
        """Replace the settings that you give, and keep the others. `None` restores a default.

        This is for app factories. Your routers import a `Shield()` with no settings, which opens no
        store yet, and the factory calls `configure`. An invalid policy raises `PolicyError`, and
        changes nothing.
        """
        self._door.configure(settings)

    @overload
    def install(self, app: App) -> App: ...
    @overload
    def install(self, app: ASGIApp) -> ASGIApp: ...
    @overload
    def install(self, app: FlaskApp) -> FlaskApp: ...
    def install(self, app: Any) -> Any:
        """Protect a FastAPI, Starlette, Flask or other ASGI app, and return the app to serve.

        A FastAPI or Starlette app gains a middleware, as with `add_middleware`. For those and for
        Flask, the same app is returned. Any other is wrapped, so you must serve the wrapper.
        """
        if not is_flask(app):
            return protect(self._door, app)
        if isinstance(self._door.identifier, CallerDependency):
            raise TypeError("in Flask, identify is a function of the request, not a dependency")
        import_module("weirlock._views.flask").install(self._door, app)
        return app

    def wsgi(self, app: WsgiApp) -> WsgiApp:
        """Protect any other WSGI app. Serve what this returns."""
        return WsgiMiddleware(self._door, app)

    def limit(
        self, limit: str | Mapping[str, str] | None = None, **options: Unpack[RuleOptions]
    ) -> _Limit:
        """Make a limit for a route or, in FastAPI, for a router or the whole app.

        In FastAPI, use it as `Depends(shield.limit("30/minute"))`, whose value is the `Decision`.
        In Flask and Django, decorate the view with `@shield.limit("30/minute")`.

        `limit` is text such as "30/minute", or a mapping from tiers to such limits.

        `options` are a rule's other keys. `by`, `cost` and `labels` may be dependencies, or
        functions of the request. By default each route has its own count. Limits with the same
        `name` share one count.
        """
        return self._limit(limit, options, reserves=False)

    def reserve(
        self,
        limit: str | Mapping[str, str] | None = None,
        *,
        meter: str | None = None,
        **options: Unpack[RuleOptions],
    ) -> Callable[..., Coroutine[Any, Any, Reservation]]:
        """Like `limit`, for a cost that you know only afterwards, such as an LLM's tokens.

        `cost` is the worst case, and is held while the route runs. The dependency's value is a
        `Reservation`, to which you report the true cost.

        Give `meter` in place of `limit` to charge the policy's rules that have that meter. The only
        options are then `cost` and `labels`.
        """
        if meter is None:
            return self._limit(limit, options, reserves=True)
        if extra := [*(["limit"] if limit else []), *options.keys() - {"cost", "labels"}]:
            raise TypeError(
                "shield.reserve(meter=...) takes only cost and labels: "
                f"a meter's {extra[0]!r} belongs in its rules, in the policy"
            )
        return MeterReservation(self._door, meter, options.get("cost", 1), options.get("labels"))

    def login_guard(
        self,
        *,
        per_account: str = "10/hour sliding-log",
        per_address: str = "30/hour sliding-log",
        name: str = "login",
    ) -> LoginGuard:
        """Make a `LoginGuard`, which limits failed logins by account name and by address."""
        return LoginGuard(self._door, _native.LoginGuard(name, per_account, per_address))

    def check(
        self,
        limit: str | Mapping[str, str],
        subject: Payer,
        *,
        cost: int = 1,
        name: str | None = None,
        max_wait: str | timedelta | None = None,
    ) -> Coroutine[Any, Any, Decision]:
        """Charge `subject` against `limit`, for work outside HTTP. Await it to get the `Decision`.

        A refusal raises nothing, so test the decision:
        `if await shield.check("5/minute", "user:42")`.

        `subject` is text, a `Caller` or a request. `limit` may be a mapping from tiers to limits.
        The count is kept under `name`, which defaults to the limit's text. With `max_wait`, a call
        over the limit waits for its turn, if that turn comes within `max_wait`.
        """
        return work.MustAwait("check", work.check(self._door, limit, subject, cost, name, max_wait))

    def check_sync(
        self,
        limit: str | Mapping[str, str],
        subject: Payer,
        *,
        cost: int = 1,
        name: str | None = None,
        max_wait: str | timedelta | None = None,
    ) -> Decision:
        """Like `check`, but blocks this thread, at most for `store_timeout` plus `max_wait`."""
        return work.check_blocking(self._door, limit, subject, cost, name, max_wait)

    def charge(
        self,
        meter: str,
        subject: Payer,
        *,
        cost: int = 1,
        labels: Labels | None = None,
        id: Id | None = None,
        force: bool = False,
    ) -> Coroutine[Any, Any, Decision]:
        """Charge every rule of the policy that has this `meter`. Await it to get the `Decision`.

        If one rule refuses, none is charged. A refusal raises nothing, so test the decision.

        `subject` is a request, a `Caller` or text such as "user:42". `labels` gives the values for
        the rules that use `label.NAME`. A charge with an `id` counts once for its subject, however
        often you make it. With `force`, it records what was used already, and is never refused.
        """
        begin = methodcaller("charge", meter, cost, False, labels, id, force)
        return work.MustAwait("charge", work.decide(self._door, subject, begin))

    def charge_sync(
        self,
        meter: str,
        subject: Payer,
        *,
        cost: int = 1,
        labels: Labels | None = None,
        id: Id | None = None,
        force: bool = False,
    ) -> Decision:
        """Like `charge`, but blocks this thread."""
        begin = methodcaller("charge", meter, cost, False, labels, id, force)
        return work.decide_blocking(self._door, subject, begin)

    def hold(
        self, meter: str, subject: Payer, *, cost: int = 1, labels: Labels | None = None
    ) -> work.Hold:
        """Like `charge`, for `async with` or `with`. It gives a `Reservation`, or raises `Refused`.

        `cost` is the worst case, and is held from the start of the block to its end. So are any
        `concurrent` slots.

        When the block ends, the subject pays what you passed to `spend`. If you never called
        `spend`, the subject pays the whole `cost`, or nothing if the block raised an exception.
        """
        return work.Hold(self._door, meter, subject, cost, labels)

    async def usage(self, subject: Payer) -> list[LimitUsage]:
        """Return how much of each limit a caller and its groups have used. Nothing is charged.

        `subject` is a request, a `Caller`, or text such as "user:42". A subject given as text has
        the tier, groups and billing day that it last had.
        """
        await find_payer(self._door, visit := visit_for(self._door, subject), subject)
        return _usages(await in_thread(visit.usage))

    def usage_sync(self, subject: Payer) -> list[LimitUsage]:
        """Like `usage`, but blocks this thread."""
        find_payer_blocking(self._door, visit := visit_for(self._door, subject), subject)
        return _usages(blocking(visit.usage))

    def caller(self, request: AnyRequest) -> Caller | None:
        """The caller of a request that the app is handling, or None for an anonymous client."""
        return self._door.visit_of(request).caller()

    def decision(self, request: AnyRequest) -> Decision:
        """The decision on a request that the app is handling."""
        return self._door.visit_of(request).decision()

    def add_risk(self, request: AnyRequest, points: int) -> None:
        """Add `points`, from 0 to 100, to the client's risk score, from its next request on.

        This never waits for the store, and does nothing for a client that isn't scored.
        """
        self._door.visit_of(request).add_risk(points)

    def health(self) -> Health:
        """The store's state, for a health endpoint. This never waits for the store."""
        ready, store, error, degraded_for, warnings = self._door.engine.health()
        return Health(
            healthy=error is None,
            ready=ready,
            store=store,
            error=error,
            degraded_for=degraded_for,
            warnings=warnings,
        )

    def metrics(self) -> str:
        """The metrics of all of this host's workers, in Prometheus's text format."""
        return self._door.engine.metrics()

    @property
    def operator(self) -> Operator:
        """The `weirlock` command's actions as methods: `ban`, `unban`, `why` and so on."""
        return Operator(self._door)

    def _limit(self, limit: object, options: RuleOptions, *, reserves: bool) -> Limit:
        if callable(limit):
            raise decorator_error(reserves=reserves)
        if unknown := options.keys() - RuleOptions.__annotations__:
            known = ", ".join(RuleOptions.__annotations__)
            raise TypeError(f"a limit has no option {min(unknown)!r} (use one of: {known})")
        computed = {key: f for key in ("by", "cost") if callable(f := options.get(key))}
        fixed = {key: value for key, value in options.items() if key not in (*computed, "labels")}
        rule, labels = Rule({"limit": limit, **fixed}), options.get("labels")
        if rule.label and labels is None:
            raise PolicyError(f"label.{rule.label} comes from the app's code: give labels= too")
        kind = Limit if reserves else LimitOrDecorator
        return kind(self._door, rule, {**computed, "labels": labels}, reserves=reserves)


def _door_for(
    settings: Mapping[str, Any], path: str | PathLike[str] | None, *, waits: bool = False
) -> Door:
    return Door(settings, path, _identifier_for, admit_late, waits=waits)


def _identifier_for(identify: Any, door: Door) -> Identifier:
    if not is_a(identify, "fastapi.params", "Depends"):
        return Identifier(identify)
    weak_door = weakref.proxy(door)
    return CallerDependency(identify, lambda message: weak_door.engine.warn(message))


def _usages(found: list[str]) -> list[LimitUsage]:
    return [LimitUsage(**json.loads(each)) for each in found]
