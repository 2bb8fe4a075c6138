"""Refusals and challenges in FastAPI's OpenAPI document, and on its page at /docs."""

import copy
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route, request_response
from starlette.types import ASGIApp

from weirlock._asgi import route_tree
from weirlock._asgi.route_limits import RouteTable
from weirlock._core.door import Door
from weirlock._core.refusal import PROBLEM_JSON

_HEADERS = {
    "X-RateLimit-Limit": ("integer", "The capacity of the tightest limit."),
    "X-RateLimit-Remaining": ("integer", "What is left of it."),
    "X-RateLimit-Reset": ("integer", "Seconds until it is full again or, on a 429, until a retry."),
    "RateLimit-Policy": ("string", "The tightest limit, as the IETF's draft 10 gives it."),
    "RateLimit": ("string", "What is left of it, as the IETF's draft 10 gives it."),
    "Retry-After": ("integer", "Seconds until a retry will pass. Absent if waiting won't help."),
}

_PROBLEM = {
    "title": "RateLimitProblem",
    "type": "object",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        "type": {"type": "string", "format": "uri"},
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "detail": {"type": "string", "examples": ["Rate limit exceeded"]},
        "violated-policies": {"type": "array", "items": {"type": "string"}},
        "retry_after": {"type": "integer"},
        "challenge": {
            "type": "object",
            "description": "A proof of work in ALTCHA's version 2 format, if a pass is needed.",
        },
        "captcha": {"type": "object", "description": "The CAPTCHA that takes its place."},
        "submit": {"type": "string", "description": "Where to post the answer, to get a pass."},
    },
}


def document_refusals(app: Any, door: Door) -> None:
    generate, amended = app.openapi, None

    def openapi() -> Any:
        nonlocal amended
        document = generate()
        if document is not amended:
            _amend(document, RouteTable(door, app, ""))
            amended = document
        return document

    app.openapi = openapi


def let_docs_pass_challenges(app: Any, door: Door) -> None:
    """Give the page at /docs a `fetch` that solves challenges."""

    def with_solver(page: Callable[[Request], Awaitable[Response]]) -> ASGIApp:
        async def respond(request: Request) -> Response:
            response = await page(request)
            if not door.engine.uses_passes():
                return response
            root = quote(request.scope.get("root_path", "").rstrip("/"))
            script = f'<script src="{root}/.weirlock/fetch.js"></script></head>'
            return HTMLResponse(bytes(response.body).replace(b"</head>", script.encode(), 1))

        return request_response(respond)

    for route in app.routes:
        if getattr(route, "name", None) == "swagger_ui_html" and type(route) is Route:
            route.app = with_solver(route.endpoint)


def _amend(document: dict[str, Any], table: RouteTable) -> None:
    engine = table.door.engine
    for endpoint in table.nodes:
        if not isinstance(endpoint, route_tree.Endpoint):
            continue
        path = route_tree.without_converters(endpoint.template)
        for method in endpoint.methods:
            operation = document.get("paths", {}).get(path, {}).get(method.lower())
            if operation and (
                (own := table.limits_of(endpoint, method)).rules
                or own.meters
                or engine.rules_for(method, endpoint.template)
                or (engine.has_bots() and engine.rules_for(method, endpoint.template) is not None)
            ):
                answers = engine.answers_of(
                    method, endpoint.template, list(own.rules.values()), list(own.meters)
                )
                _add_responses(operation.setdefault("responses", {}), *answers)
                schemas = document.setdefault("components", {}).setdefault("schemas", {})
                schemas.setdefault("RateLimitProblem", copy.deepcopy(_PROBLEM))


def _add_responses(
    responses: dict[str, Any], quota_headers: list[str], statuses: list[int]
) -> None:
    refusals = [str(status) for status in sorted({429, *statuses})]
    for status in refusals:
        content = {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/RateLimitProblem"}}}
        description = HTTPStatus(int(status)).phrase
        responses.setdefault(status, {"description": description, "content": content})
    for status, response in responses.items():
        if status in refusals or str(status).startswith("2"):
            for name in [*quota_headers, "Retry-After"] if status in refusals else quota_headers:
                response.setdefault("headers", {}).setdefault(name, _header(name))


def _header(name: str) -> dict[str, Any]:
    if name in _HEADERS:
        kind, description = _HEADERS[name]
    else:
        *start, meter = name.split("-", 3)
        kind, description = "integer", f"As {'-'.join(start)}, for the meter {meter.lower()}."
    return {"description": description, "schema": {"type": kind}}
