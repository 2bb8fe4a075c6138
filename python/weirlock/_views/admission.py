"""`Admission`: one request's way through Flask or Django."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, cast

from starlette.exceptions import HTTPException
from starlette.types import Scope

from weirlock._core.door import Door
from weirlock._core.driver import NEED_CALLER, PROCEED, REFUSE, drive, drive_blocking
from weirlock._core.frameworks import refusal_of
from weirlock._core.identity import BadCredential, Identifier
from weirlock._core.refusal import ChallengedError, Refused
from weirlock._core.requests import state_of
from weirlock._native import Caller, Rule, Visit
from weirlock._wsgi.environ import discard_refused_upload, scope_of
from weirlock._wsgi.queue import QUEUE_TIME, queue_time

Stop = Refused | ChallengedError
"""Why a request doesn't go on: a refusal, or a response of Weirlock's own."""


class Admission:
    """It lives in the request's environ or scope. `rules` are those of the view's decorators."""

    def __init__(
        self,
        door: Door,
        request: Any,
        template: str | None,
        rules: Mapping[Any, Rule],
        identifier: Identifier | None,
    ) -> None:
        self._door, self._template = door, template
        self.state = cast(dict[str, Any], state_of(request))
        self._annotate = door.tracing() if door.tracing else None
        self.identifier = identifier
        self.decided: Collection[object] = rules.keys()
        self.is_pending = True
        self.has_responded = False
        self._scope = self._scope_of(self.state)
        own_rules, can_identify = tuple(rules.values()), identifier is not None
        router = _Router(template)
        self.visit = Visit.arrive(
            door.engine, self._scope, None, own_rules, router, can_identify, False
        )
        self.state[door.admission_key] = self

    @staticmethod
    def of(door: Door, request: object) -> "Admission | None":
        return state_of(request).get(door.admission_key)

    @property
    def needs_caller(self) -> bool:
        return self.is_pending and self.visit.next == NEED_CALLER

    def decide(self, give_body: Callable[[Visit], None]) -> None:
        """Finish the first decision. This raises a `Stop`, or whatever `identify` has raised."""
        if not self.is_pending:
            return
        needs_caller, self.is_pending = self.needs_caller, False
        failure = self._identify() if needs_caller else None
        step = drive_blocking(self.visit, give_body)
        self.state[self._door.key] = self.visit
        if step != PROCEED:
            raise stop_of(self.visit)
        if failure:
            raise failure

    def respond(self, status: int, headers: list[tuple[str, str]]) -> list[tuple[str, str]]:
        """Take in the response's status, and return the headers that Weirlock adds."""
        self.has_responded = True
        self._trace()
        discard_refused_upload(self.state, status)
        return self.visit.start_wsgi_response(status, headers)[len(headers) :]

    def fail(self) -> None:
        self.visit.responded(500)
        self._trace()

    def finish(self) -> None:
        if settling := self.leave():
            drive_blocking(settling)

    async def finish_on_the_loop(self) -> None:
        if settling := self.leave():
            await drive(settling, self._door.mailboxes)

    def leave(self) -> Visit | None:
        """End the visit, and return the one that waits for its settlements."""
        return self.visit.finish()

    async def follow_on_the_loop(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            async for chunk in chunks:
                yield chunk
            await self.finish_on_the_loop()
        finally:
            self.leave()

    def _identify(self) -> Exception | None:
        assert self.identifier is not None
        caller: Caller | None = None
        is_bad, failure = False, None
        try:
            caller = self.identifier.call_blocking(self._scope)
        except BadCredential:
            is_bad = True
        except Exception as error:
            failure = error
        self.visit.give_caller(caller, is_bad)
        return failure

    def _scope_of(self, state: dict[str, Any]) -> Scope:
        if "REQUEST_METHOD" not in state:
            return dict(state)
        return {**scope_of(state), QUEUE_TIME: partial(queue_time, state, self._door.engine)}

    def _trace(self) -> None:
        if self._annotate:
            self._annotate(self.visit, lambda: None)


class Stream:
    """A response's body, which finishes its admission when it has been sent, or is closed."""

    def __init__(self, chunks: Iterable[Any], admission: Admission) -> None:
        self._chunks, self._admission = chunks, admission

    def __iter__(self) -> Iterator[Any]:
        try:
            # `yield from` would also close the body, which only the server may do.
            for chunk in self._chunks:  # noqa: UP028
                yield chunk
        finally:
            self._admission.finish()

    def close(self) -> None:
        try:
            if close := getattr(self._chunks, "close", None):
                close()
        finally:
            self._admission.finish()


class _Router:
    """Tells the engine which route the framework has found."""

    def __init__(self, template: str | None) -> None:
        self._template = template

    def template_for(self, _: str) -> str | None:
        return self._template


def stop_of(visit: Visit) -> Stop:
    return refusal_of(visit) if visit.next == REFUSE else ChallengedError(visit)


def plain_response(error: HTTPException) -> tuple[str, int, dict[str, str]]:
    """The body, status and headers for Starlette's exception, such as `BadCredential`."""
    headers = {"Content-Type": "text/plain; charset=utf-8", **(error.headers or {})}
    return str(error.detail), error.status_code, headers
