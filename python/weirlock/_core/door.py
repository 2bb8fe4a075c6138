"""`Door`: the engine and settings that one shield's middleware and dependencies share."""

import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from os import PathLike
from typing import Any

from weirlock._core import event_thread
from weirlock._core.events import EventLog, starting
from weirlock._core.identity import Identifier
from weirlock._core.mailboxes import Mailboxes
from weirlock._core.requests import AnyRequest, state_of
from weirlock._core.test_runners import Tests
from weirlock._native import Engine, Rule, Visit, check_environment

_numbers = itertools.count()

Annotate = Callable[[Visit, Callable[[], str | None]], None]
"""Writes a visit's decision on a span. Its second argument looks up a refused request's route."""


class Door:
    """`make_identifier` turns the setting `identify` into what asks the app. `admit_late` makes the
    visit of a request that has none yet. A door that `waits` opens its store at first use.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        file: str | PathLike[str] | None,
        make_identifier: Callable[[Any, "Door"], Identifier],
        admit_late: Callable[["Door", Any], Visit | None],
        *,
        waits: bool = False,
    ) -> None:
        self.key = sys.intern(f"weirlock.{next(_numbers)}")
        """The key under which an ASGI scope or a WSGI environ holds this shield's `Visit`."""
        self.admission_key = f"{self.key}.admission"
        """The same for the `Admission` of a request in Flask or Django."""
        self.decorates_views = False
        self.is_isolated = Tests.are_running()
        """Whether the default store is in memory, and so leaves no trace."""
        self._make_identifier, self._admit_late = make_identifier, admit_late
        self.app_count = 0
        self.has_login_guard = False
        self.tracing: Callable[[], Annotate] | None = None
        """Called as each request arrives."""
        self.event_log = EventLog(None, self.is_isolated)
        self._file = file
        self._settings: Mapping[str, Any] = {}
        self._rules = weakref.WeakKeyDictionary[Rule, bool]()
        self._meters: dict[str, None] = {}
        self._limits_by_name: dict[str, str] = {}
        self.is_open = self._was_configured = False
        self._lock = threading.RLock()
        if not waits and (file is not None or _policy_in(settings)):
            self._open(settings)
        else:
            check_environment()
            self._take(settings, self._identifier_in(settings))

    @cached_property
    def engine(self) -> Engine:
        """A `Shield()` with no settings opens its store late: `configure` may choose another."""
        with self._lock:
            return self.engine if self.is_open else self._open(self._settings)

    @cached_property
    def mailboxes(self) -> Mailboxes:
        return Mailboxes(self.engine)

    def configure(self, given: Mapping[str, Any]) -> None:
        replaced = {*given, *(("rule", "rules") if given.keys() & {"rule", "rules"} else ())}
        with self._lock:
            kept = {key: value for key, value in self._settings.items() if key not in replaced}
            if self.is_open and not _policy_in(given):
                return self._take({**kept, **given}, self._identifier_in({**kept, **given}))
            self._open({**kept, **given})
            # An app factory that runs again makes the same app. Restart the numbering of apps, so
            # that its routes' rules keep their names.
            if self._was_configured:
                self.app_count = 0
            self._was_configured = True

    def isolate(self) -> None:
        """For an app that says that it is under test."""
        with self._lock:
            if not self.is_isolated:
                self.is_isolated = True
                self._open(self._settings)

    def visit_of(self, request: AnyRequest) -> Visit:
        state = state_of(request)
        visit: Visit | None = state.get(self.key) or self._admit_late(self, request)
        if visit is not None:
            return visit
        if any(isinstance(each, Visit) for each in state.values()):
            raise RuntimeError(
                "this app is protected by another Shield, not the one used here: make one Shield "
                "and import it everywhere, or call shield.install(app) for this one too"
            )
        how = "call shield.install(app)"
        if "wsgi.version" in state:
            how += " or, outside Flask, serve shield.wsgi(app)"
        if hasattr(request, "META"):
            how = 'add "weirlock.django.Middleware" to MIDDLEWARE, and use weirlock.django.shield'
        raise RuntimeError(f"the request is not inside the shield's middleware: {how}")

    def expect(self, rule: Rule, *, has_own_name: bool = True) -> None:
        """Prepare for a rule that is written in code, for as long as it lives."""
        self._rules[rule] = has_own_name
        if self.is_open:
            self._announce(rule, has_own_name)

    def expect_meter(self, meter: str) -> None:
        if self.is_open:
            self.engine.expect_meter(meter)
        self._meters[meter] = None

    def deliver_overdue_events(self) -> None:
        """Deliver the events that no call and no event loop has come for."""
        if self.engine.has_overdue_events() and not self.mailboxes.has_running_loop():
            self.engine.deliver_events()

    def finish(self) -> None:
        """At the exit: wait for the store's last answers, and deliver their events."""
        self.engine.finish()
        self.engine.deliver_events()

    def _open(self, settings: Mapping[str, Any]) -> Engine:
        """Build an engine for `settings`, and start using it. If this raises, nothing changes."""
        identifier, log = self._identifier_in(settings), self.event_log
        self.is_isolated |= Tests.are_running()
        earlier, log.on_event = log.on_event, settings.get("on_event")
        try:
            with starting():
                engine = Engine(
                    _policy_in(settings), self._file, self.is_isolated, log.weakly(), self.key
                )
            for meter in self._meters:
                engine.expect_meter(meter)
        finally:
            log.on_event = earlier
        engine.switch_off(Tests.switched_off)
        Tests.engines.add(engine)
        self._take(settings, identifier)
        self.engine, self.mailboxes, self.is_open = engine, Mailboxes(engine), True
        event_thread.sources.add(self)
        self._limits_by_name = {name: limits for name, limits, _ in engine.rules()}
        for rule, has_own_name in list(self._rules.items()):
            self._announce(rule, has_own_name)
        return engine

    def _identifier_in(self, settings: Mapping[str, Any]) -> Identifier | None:
        identify = settings.get("identify")
        return None if identify is None else self._make_identifier(identify, self)

    def _take(self, settings: Mapping[str, Any], identifier: Identifier | None) -> None:
        self._settings, self.identifier = settings, identifier
        self.event_log.on_event = settings.get("on_event")

    def _announce(self, rule: Rule, has_own_name: bool) -> None:
        """Register `rule` with the engine, and warn if another of its name has other limits.

        Rules with the same name share one count, so the most generous would refill the others.
        """
        with starting():
            self.engine.expect(rule)
        name, limits, _ = self.engine.describe(rule)
        if name and has_own_name and self._limits_by_name.setdefault(name, limits) != limits:
            with starting():
                self.engine.warn(
                    f'rules named "{name}" share their counts, but not their limits '
                    f"({self._limits_by_name[name]} and {limits}): give each its own name"
                )


def _policy_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in ("identify", "on_event")}
