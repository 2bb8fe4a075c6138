"""Answering challenges: the server's side, and the client's."""

import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

from weirlock import _native
from weirlock._handover import in_thread
from weirlock._refusal import Reply


def gate_app(visit: _native.Visit) -> ASGIApp | None:
    """What answers the request, if it is for the gate."""
    found = visit.at_gate()
    if not isinstance(found, _native.Submission):
        return found and Reply(*found)

    async def judge(scope: Scope, receive: Receive, send: Send) -> None:
        body, more = b"", True
        while more and len(body) <= found.MAX_BODY:
            message = await receive()
            if message["type"] != "http.request":
                return
            body, more = body + message.get("body", b""), message.get("more_body", False)
        await Reply(*await in_thread(found.judge, body))(scope, receive, send)

    return judge


def solve_challenge(challenge: Mapping[str, Any], *, timeout: float = 60) -> str:
    """Solve the `challenge` of a refusal's JSON, and return the value for the form field `altcha`.

    It blocks this thread, usually for a fraction of a second, or raises `TimeoutError`.
    """
    payload = _native.solve(json.dumps(challenge), timedelta(seconds=timeout))
    if payload is None:
        raise TimeoutError(f"the challenge was not solved in {timeout} seconds")
    return payload
