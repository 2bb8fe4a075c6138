"""Handlers for `Refused` in Flask and Django, which would otherwise answer it with status 500."""

import inspect
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from weirlock._core import internals
from weirlock._core.refusal import ChallengedError, Refused, response_to
from weirlock._native import Visit

_MOST_LAYERS = 32


def answer_refusals_in(app: Any) -> None:
    """Make Flask or Django answer `Refused` with the default refusal, unless `app` handles it."""
    for layer in layers_of(app):
        if is_flask(layer):
            internals.flask_error_handlers(layer).setdefault(Refused, for_flask)
        elif is_django(layer):
            handlers = internals.django_exception_middleware(layer)
            handlers[:] = [*(each for each in handlers if each is not _for_django), _for_django]


def layers_of(app: Any) -> Iterator[Any]:
    """`app` and each app inside it, outermost first."""
    for _ in range(_MOST_LAYERS):
        # If `app` is a bound method, such as Flask's `wsgi_app`, use the object that it belongs to.
        yield (app := getattr(app, "__self__", app))
        # By convention, a middleware keeps its app under one of these names.
        if (app := getattr(app, "app", None) or getattr(app, "application", None)) is None:
            return


def refusal_of(visit: Visit) -> Refused:
    """In Flask it is also Werkzeug's exception, which extensions and `errorhandler(429)` know."""
    if not is_in_flask():
        return Refused(visit)
    error = _flasks_refusal(visit.problem()[0])(visit)
    error.description, error.response = error.detail, for_flask(error)
    # Flask-RESTX makes its own response from this.
    error.data = error.response.get_json(silent=True) or {}
    refused: Refused = error
    return refused


@cache
def _flasks_refusal(status: int) -> Any:
    from werkzeug.exceptions import HTTPException, default_exceptions

    base = default_exceptions.get(status, HTTPException)
    return type("Refused", (Refused, base), {"code": status, "__module__": "weirlock"})


def is_in_flask() -> bool:
    return "flask" in sys.modules and bool(sys.modules["flask"].has_request_context())


def is_flask(app: object) -> bool:
    return internals.is_a(app, "flask", "Flask")


def is_django(app: object) -> bool:
    return internals.is_a(app, "django.core.handlers.base", "BaseHandler")


def is_wsgi(app: Any) -> bool:
    return takes(app, 2) and not takes(app, 3)


def is_asgi(app: Any) -> bool:
    return takes(app, 3) and not takes(app, 2)


def takes(app: Any, count: int) -> bool:
    """Whether `app` can be called with so many arguments."""
    try:
        inspect.signature(app).bind(*[None] * count)
    except (TypeError, ValueError):
        return False
    return True


def for_flask(error: Refused | ChallengedError) -> Any:
    status, headers, body = response_to(error)
    return sys.modules["flask"].current_app.response_class(body, status, headers)


def for_django(error: Refused | ChallengedError) -> Any:
    status, headers, body = response_to(error)
    return sys.modules["django.http"].HttpResponse(body, status=status, headers=dict(headers))


def _for_django(_: object, error: Exception) -> object:
    return for_django(error) if isinstance(error, Refused) else None
