"""Refusals, as an exception for the app's handlers and as the default response."""

import json
from types import SimpleNamespace
from typing import Any, cast

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from weirlock._core.driver import REFUSE
from weirlock._native import Decision, Visit

PROBLEM_JSON = "application/problem+json"
REFUSAL_STATUSES = (402, 403, 429, 503)

_DECISION_FIELDS = [name for name in dir(Decision) if not name.startswith("_")]
_Facts = dict[str, Any]


class Refused(HTTPException):
    """Raised for a refused request. To send your own response, add an exception handler for it.

    Weirlock adds the quota headers and `Retry-After` to whatever your handler returns. A challenge
    never reaches the handler, because the client needs Weirlock's own response to solve it.
    """

    decision: Decision
    retry_after: int | None
    """The seconds that the `Retry-After` header gives, if there is one."""

    def __init__(self, visit: Visit | _Facts) -> None:
        facts = _facts_of(visit) if isinstance(visit, Visit) else visit
        headers = facts["headers"]
        super().__init__(facts["status"], facts["detail"], headers)
        # A task queue makes an exception again from these, after a trip through pickle or JSON.
        self.args = (facts,)
        self._visit = visit if isinstance(visit, Visit) else None
        self.decision = self._visit.decision() if self._visit else _copy_of(facts["decision"])
        self.retry_after = int(headers["Retry-After"]) if "Retry-After" in headers else None

    def __reduce__(self) -> tuple[type["Refused"], tuple[Any, ...]]:
        return Refused, self.args


class _DecisionCopy(SimpleNamespace):
    def __bool__(self) -> bool:
        return False


def _copy_of(fields: dict[str, Any]) -> Decision:
    return cast(Decision, _DecisionCopy(**fields))


def _facts_of(visit: Visit) -> _Facts:
    status, detail = visit.problem()
    decision = visit.decision()
    fields = {name: getattr(decision, name) for name in _DECISION_FIELDS}
    return {
        "status": status,
        "detail": detail,
        "headers": dict(visit.headers()),
        "decision": fields,
    }


class ChallengedError(Exception):
    """A challenge. It is not an `HTTPException`, so the app's handler for 429 doesn't catch it."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit


def exception_for(visit: Visit) -> Exception:
    return Refused(visit) if visit.next == REFUSE else ChallengedError(visit)


async def default_handler(_: HTTPConnection, error: Exception) -> Response:
    assert isinstance(error, Refused | ChallengedError)
    status, headers, body = response_to(error)
    return Response(body, status, dict(headers))


def response_to(error: Refused | ChallengedError) -> tuple[int, list[tuple[str, str]], bytes]:
    """The status, headers and body of the default response to a refusal or a challenge."""
    if error._visit is None:
        assert isinstance(error, Refused)
        problem = {"status": error.status_code, "detail": error.detail}
        own = {"content-type": PROBLEM_JSON, **(error.headers or {})}
        return error.status_code, [*own.items()], json.dumps(problem).encode()
    status, headers, body = error._visit.reply()
    # The middleware doesn't know a hold's Retry-After, or any headers of a hold on another subject.
    quota = {name.lower(): value for name, value in error._visit.headers()}
    own = {name.decode(): value.decode("latin-1") for name, value in headers}
    return status, [*(quota | own).items()], body


def add_default_handlers(handlers: dict[Any, Any]) -> None:
    handlers.setdefault(Refused, default_handler)
    handlers.setdefault(ChallengedError, default_handler)


def has_handler_for(handlers: dict[Any, Any], status: int) -> bool:
    """Whether an app replaces the response to a refusal with this `status`."""
    return status in handlers or handlers.get(Refused, default_handler) != default_handler


class ReplyApp:
    """A response of the engine's, as an ASGI app."""

    __slots__ = ("_body", "_headers", "status")

    def __init__(self, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
        self.status, self._headers, self._body = status, headers, body

    async def __call__(self, scope: Scope, _: Receive, send: Send) -> None:
        kind = "http.response"
        if scope["type"] == "websocket":
            kind = "websocket.http.response"
            if kind not in (scope.get("extensions") or {}):
                await send({"type": "websocket.close", "code": 1008})
                return
        await send({"type": f"{kind}.start", "status": self.status, "headers": self._headers})
        await send({"type": f"{kind}.body", "body": self._body})
