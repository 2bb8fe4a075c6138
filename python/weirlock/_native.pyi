from asyncio import Future
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime, timedelta
from os import PathLike
from typing import Any, TypeAlias, final
from uuid import UUID

from starlette.types import Message, Scope, Send

class PolicyError(ValueError):
    """Raised for an invalid policy or limit."""

class StoreError(RuntimeError):
    """Raised when the store can't be opened or reached.

    Deciding on a request never raises it: the policy's `on_store_error` decides instead.
    """

@final
class Caller:
    """A client whose identity your app has verified, such as `Caller(42, tier="pro")`.

    `tier` chooses the limit in each rule that has limits by tier.

    `groups`, such as `{"org": "acme"}`, are for rules that count by `group.org`.

    `limits` gives this caller its own limits by rule name, such as `{"reports": "500/minute"}`.

    `billing_anchor` is when the caller's monthly and yearly fixed windows begin. It must have a
    time zone.
    """

    def __new__(
        cls,
        id: str | int | UUID,
        *,
        tier: str | None = None,
        groups: Mapping[str, str | int | UUID | None] | None = None,
        limits: Mapping[str, str | None] | None = None,
        billing_anchor: datetime | None = None,
    ) -> Caller: ...
    @staticmethod
    def from_key(
        secret: str | bytes,
        *,
        tier: str | None = None,
        groups: Mapping[str, str | int | UUID | None] | None = None,
        limits: Mapping[str, str | None] | None = None,
        billing_anchor: datetime | None = None,
    ) -> Caller:
        """Make a caller from an API key that has no id. Only the key's digest is kept."""
    @property
    def subject(self) -> str:
        """The text under which this caller's counts and bans are kept, such as "user:42"."""
    @property
    def tier(self) -> str | None: ...
    @property
    def groups(self) -> dict[str, str]: ...

@final
class Decision:
    """Weirlock's answer to a request, check or charge. In an `if`, it is true when allowed.

    Its numbers describe the tightest limit: the one with the least left or, on a refusal, the one
    with the longest wait.
    """

    @property
    def allowed(self) -> bool: ...
    @property
    def verdict(self) -> str:
        """One of "allow", "throttle", "challenge", "ban", "deny", "shed" and "unavailable"."""
    @property
    def rule(self) -> str | None:
        """The name of the tightest limit's rule. None if no limit applies."""
    @property
    def subject(self) -> str:
        """Whom the tightest limit counts, such as "user:42" or "group:org/acme".

        If no limit applies, this is the client.
        """

    @property
    def limit(self) -> int | None:
        """The tightest limit's amount, or a token bucket's burst. None if no limit applies."""
    @property
    def remaining(self) -> int | None: ...
    @property
    def retry_after(self) -> float:
        """Seconds until a retry will pass: 0 if allowed, infinite if waiting won't help."""
    @property
    def reset_after(self) -> float:
        """Seconds until the limit is full again or, on a refusal, until a retry will pass."""
    @property
    def degraded(self) -> bool:
        """Whether the store failed, so that `on_store_error` decided."""
    @property
    def shadow_verdict(self) -> str | None:
        """The verdict that would have refused the request but for shadow mode, or None."""
    @property
    def delay(self) -> float:
        """Seconds that the request waited for its turn, under `max_wait`."""
    @property
    def risk(self) -> int:
        """The client's risk score, from 0 to 100. It is 0 for a client that isn't scored."""
    @property
    def reasons(self) -> dict[str, int]:
        """The points in `risk` by signal, the highest first, such as `{"probe": 60}`."""
    def __bool__(self) -> bool: ...

# All that follows is private to the package.

MAX_BLOCK_LIST_SIZE: int
VERSION: str

# A rule's name, its limits in words, and whether it is in shadow mode.
Description: TypeAlias = tuple[str, str, bool]
# A series' suffix, labels and value.
Sample: TypeAlias = tuple[str, list[tuple[str, str]], float]
# A metric's name, kind, help and series.
Metric: TypeAlias = tuple[str, str, str, list[Sample]]
# A response's status, headers and body.
Parts: TypeAlias = tuple[int, list[tuple[bytes, bytes]], bytes]

@final
class Rule:
    def __new__(cls, settings: Mapping[str, Any]) -> Rule: ...
    @property
    def name(self) -> str:
        """Empty if none was given."""
    def renamed(self, name: str) -> Rule: ...
    def with_cost(self, amount: object) -> Rule: ...
    def with_key(self, key: str) -> Rule: ...
    def on_route(self, template: str) -> Rule: ...
    @property
    def label(self) -> str | None:
        """The name of a label that the rule needs, such as "model" for `label.model`."""

    def reserving(self) -> Rule: ...

@final
class Engine:
    def __new__(
        cls,
        settings: Mapping[str, Any],
        file: str | PathLike[str] | None,
        isolated: bool,
        listener: Callable[[str, str, str, list[tuple[str, str]]], None],
        key: str,
    ) -> Engine:
        """`key` is the key under which an ASGI scope holds this engine's `Visit`."""

    def is_ready(self) -> bool:
        """Whether the wait for the store's first connection is over. The first call starts it."""

    def warm_up(self) -> None:
        """Block until the store has connected, or the time for connecting has run out."""

    def health(self) -> tuple[bool, str, str | None, float | None, list[str]]: ...
    def finish(self) -> None: ...
    def has_overdue_events(self) -> bool:
        """Whether events have been waiting since the last call of this."""
    def deliver_events(self) -> None: ...
    def metrics(self) -> str: ...
    def samples(self) -> list[Metric]: ...
    def take_unexported_samples(self) -> list[Metric]:
        """Like `samples`, but counters leave out what any worker on this host already took."""
    def warn(self, message: str) -> None: ...
    def find_logins(self, declared: list[str], has_guard: bool) -> None: ...
    def quota_headers(self) -> list[str]: ...
    def answers_of(
        self, method: str, template: str, own: list[Rule], meters: list[str]
    ) -> tuple[list[str], list[int]]: ...
    def describe(self, rule: Rule) -> Description: ...
    def rules(self, meter: str | None = None) -> list[Description]: ...
    def rules_for(self, method: str, template: str) -> list[tuple[Description, bool]] | None:
        """The policy's rules that match a route, or None if the route is exempt.

        Each comes with whether it matches all of the route's paths, or only some.
        """
    def expect(self, rule: Rule) -> None:
        """Prepare for a rule that is written on a route."""
    def expect_check(self, rule: Rule) -> None: ...
    def expect_meter(self, meter: str) -> None: ...
    def is_shadow(self) -> bool: ...
    def has_bots(self) -> bool: ...
    def uses_passes(self) -> bool: ...
    def switch_off(self, off: bool) -> None: ...
    def clear(self, everywhere: bool) -> None: ...

@final
class Visit:
    """The engine's state machine for one request, or one check. `driver.py` moves it on."""

    @property
    def route(self) -> Any: ...
    @staticmethod
    def arrive(
        engine: Engine,
        scope: Scope,
        send: Send | None,
        own_rules: tuple[Rule, ...],
        router: object,
        can_identify: bool,
        has_body: bool,
    ) -> Visit:
        """Start a request's first decision. `router` is the app's `RouteTable`, or None."""

    def enter_at_once(self, route: Any) -> bool:
        """Set `route`. If nothing is left to do before the app, enter the scope and return True."""
    @staticmethod
    def for_payer(engine: Engine, payer: Caller | str) -> Visit:
        """Make a visit that charges `payer` for work outside HTTP. Drive it before it decides."""

    def find_payer(self, can_ask: bool) -> None:
        """Start looking for the request's caller, if no decision has needed it so far."""

    def request_scope(self) -> Scope: ...
    def settling(self) -> Visit | None:
        """A visit that waits for the store's answers to this one's settlements, if any are due."""

    def aside(self) -> Visit:
        """Make a visit for work during this request. Its decisions don't refuse the request."""

    def show(self, aside: Visit) -> None:
        """Have the response's quota headers describe the limits that `aside` has met."""

    def charge(
        self,
        meter: str,
        cost: object,
        is_reserved: bool,
        labels: object,
        id: object = None,
        force: bool = False,
    ) -> int:
        """Start a decision on a meter's rules. Return a number to pass as `charges` later."""

    def usage(self) -> list[str]: ...
    def caller(self) -> Caller | None: ...
    def decision_on(self, charges: str | int) -> Decision:
        """The decision, with the numbers of only the limits that `charges` names.

        `charges` is a rule's name, or a number that `charge` returned.
        """

    def end_work(self, has_failed: bool) -> Visit | None:
        """Settle any open charges, and return `settling()`."""

    def decide(self, rule: Rule, by: bool, caller: Caller | None, labels: object) -> None:
        """Start a further decision. If `by` is true, count `caller`, not the request's caller."""

    def message(self) -> Visit | None:
        """Start a visit for one WebSocket message. None if messages aren't limited."""

    @property
    def next(self) -> int:
        """What the door must do next: one of the steps in `driver.py`, such as `PROCEED`."""

    def bounds(self) -> tuple[int, float]:
        """The most bytes of the body to read, and the seconds to wait for them or to sleep."""

    def give_caller(self, caller: Caller | None, is_bad: bool) -> None: ...
    def give_body(self, body: bytes | None, is_late: bool) -> None: ...
    def slept(self) -> None: ...
    def block(self) -> None:
        """Ask the store, or run the job, on this thread. It delivers no events."""

    def deliver_events(self) -> None: ...
    def reply(self) -> Parts:
        """The engine's own response, such as a challenge, or the default one for a refusal."""

    def end_refused(self) -> tuple[Message, Message]:
        """The two ASGI messages of the default refusal. The response now counts as sent."""

    def send(self, message: Message) -> Awaitable[None]:
        """The server's `send`, adding the headers of the decision so far."""

    def start_wsgi_response(
        self, status: int, headers: list[tuple[str, str]]
    ) -> list[tuple[str, str]]:
        """Record the response's status, and return its headers with the decision's added."""

    @property
    def is_timed(self) -> bool:
        """Whether `[overload]` is timing the request."""
    def has_open_charges(self) -> bool: ...
    def responded(self, status: int) -> None:
        """Record the response's status, unless `send` has already done so."""

    def finish(self) -> Visit | None:
        """Settle any open charges, leave the ASGI scope, and return `settling()`."""

    def decision(self) -> Decision: ...
    def problem(self) -> tuple[int, str]:
        """A refusal's status and detail."""

    def headers(self) -> list[tuple[str, str]]: ...
    def note_no_login(self) -> None:
        """Say that the request tries no password, whatever its route and its status."""

    def add_risk(self, points: int) -> None: ...
    def spend(self, charges: str | int, amount: int) -> None: ...
    def settle(self, charges: str | int, total: int | None) -> None: ...
    def pause(self, charges: str | int, seconds: float) -> None: ...

@final
class LoginGuard:
    def __new__(cls, name: str, per_account: str, per_address: str) -> LoginGuard: ...
    def rules(self) -> list[tuple[str, str]]: ...
    def attempt(self, visit: Visit, account: str) -> Attempt: ...

@final
class Attempt:
    def decide(self) -> None:
        """Decide on this thread, and merge the result into the visit. No events are delivered."""
    def succeeded(self) -> None: ...

@final
class Mailbox:
    def __new__(cls, engine: Engine) -> Mailbox: ...
    def fileno(self) -> int:
        """A file descriptor that becomes readable when `collect` has work to do."""
    def post(self, visit: Visit, future: Future[None]) -> bool:
        """Queue the visit's store call. Return whether it is the first since the last `flush`."""
    def flush(self) -> None: ...
    def collect(self) -> None: ...

@final
class Operator:
    def __new__(cls, engine: Engine) -> Operator: ...
    def ban(self, subject: str, length: str | timedelta | None, reason: str) -> None: ...
    def ban_list(self, list: bytes, length: str | timedelta | None, reason: str) -> int: ...
    def allow(self, subject: str, length: str | timedelta) -> None: ...
    def disallow(self, subject: str) -> bool: ...
    def allowances(self) -> list[str]: ...
    def unblock(self, subject: str) -> str: ...
    def reset(self, subject: str) -> None: ...
    def unban(self, subject: str) -> tuple[bool, str | None]: ...
    def set_limit(
        self, subject: str, rule: str, limit: str, length: str | timedelta | None
    ) -> None: ...
    def clear_limit(self, subject: str, rule: str) -> bool: ...
    def grant(
        self,
        subject: str,
        rule: str,
        amount: int,
        id: str | int | UUID,
        length: str | timedelta | None,
    ) -> bool: ...
    def report(
        self, rule: str, period: str, subject: str | None, by: str | None
    ) -> tuple[bool, list[str]]: ...
    def set_mode(self, rule: str, mode: str, length: str | timedelta | None) -> None: ...
    def clear_mode(self, rule: str) -> bool: ...
    def modes(self) -> list[str]: ...
    def audit(self, subject: str | None) -> list[str]: ...
    def overrides(self) -> list[str]: ...
    def bans(self) -> list[str]: ...
    def why(self, subject: str) -> tuple[str, str]: ...

def check(
    engine: Engine,
    limit: str,
    subject: str,
    cost: int,
    name: str | None,
    max_wait: str | timedelta | None,
) -> Decision | Visit:
    """The decision if it is known at once. Otherwise a visit, to drive to the decision."""

def check_environment() -> None:
    """Raise `PolicyError` if a `WEIRLOCK_*` environment variable is invalid. No store is opened."""

def empty_metrics() -> list[Metric]: ...
def solve(challenge: str, timeout: timedelta) -> str | None: ...
def set_time(milliseconds: int | None) -> None: ...
def run_command(arguments: list[str], routes: Callable[[str, bool, bool], int]) -> int: ...
