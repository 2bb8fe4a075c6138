"""`@shield.limit(...)` on a view of Flask or Django."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any, cast

from weirlock._asgi.limit import DECORATORS, Limit, decorator_error
from weirlock._core.driver import PROCEED, drive, drive_blocking
from weirlock._core.frameworks import is_in_flask
from weirlock._core.refusal import ChallengedError, Refused
from weirlock._native import Visit
from weirlock._views.admission import Admission, stop_of
from weirlock._views.routes import Decorator

_WITH_DECORATORS = {"flask", "django", "rest_framework", "ninja"}


class LimitOrDecorator(Limit):
    """What `shield.limit` returns: a dependency in FastAPI, and a decorator elsewhere.

    Usually the limit is decided before the view is called, together with every other rule.
    """

    def __call__(self, *decorated: Any, **values: Any) -> Any:
        if not decorated or _is_among_fastapi(decorated[0]):
            return super().__call__(*decorated, **values)
        (view,) = decorated
        if inspect.isclass(view) or not callable(view):
            raise TypeError(
                "shield.limit decorates a function, such as a class's method. For a blueprint, "
                'give the policy a rule such as {"match": "/api/**", "limit": "60/minute"}'
            )
        earlier = getattr(view, DECORATORS, ())
        decorator = Decorator(self, view.__module__, view.__qualname__, len(earlier))
        # Django marks the view of an async class in a way that only asgiref knows.
        is_async = sys.modules.get("asgiref.sync", inspect).iscoroutinefunction(view)
        wrap = self._wrap_async if is_async else self._wrap
        limited = wraps(view)(wrap(view, decorator))
        setattr(limited, DECORATORS, (*earlier, decorator))
        if inspect.isfunction(view) and "flask" in sys.modules:
            import_module("weirlock._views.flask").decorated[view] = limited
        return limited

    def _wrap(self, view: Callable[..., Any], decorator: Decorator) -> Callable[..., Any]:
        def limited(*arguments: Any, **named: Any) -> Any:
            framework, request = _find_request(arguments)
            try:
                visit = self._begin_if_due(decorator, framework, request)
                if visit and drive_blocking(visit) != PROCEED:
                    raise stop_of(visit)
            except (Refused, ChallengedError) as stop:
                return framework.answer(request, stop)
            return view(*arguments, **named)

        return limited

    def _wrap_async(self, view: Callable[..., Any], decorator: Decorator) -> Callable[..., Any]:
        async def limited(*arguments: Any, **named: Any) -> Any:
            framework, request = _find_request(arguments)
            try:
                visit = self._begin_if_due(decorator, framework, request)
                if visit and await drive(visit, self.door.mailboxes) != PROCEED:
                    raise stop_of(visit)
            except (Refused, ChallengedError) as stop:
                return framework.answer(request, stop)
            return await view(*arguments, **named)

        return limited

    def _begin_if_due(self, decorator: Decorator, framework: Any, request: Any) -> Visit | None:
        # Outside REST framework's dispatch, that decision is still waiting for its user.
        if self._is_with_the_policy(request):
            return None
        visit = self.door.visit_of(request)
        if self._is_with_the_policy(request):
            return None
        computed = {name: f(request) for name, f in self._values.items() if callable(f)}
        rule = framework.route_of(request).rule_of(decorator, request.method)
        self._begin(visit, rule, computed)
        return visit

    def _is_with_the_policy(self, request: Any) -> bool:
        admission = Admission.of(self.door, request)
        return admission is not None and self in admission.decided


def _is_among_fastapi(view: Any) -> bool:
    """Whether the view's module has FastAPI in it, and no framework that takes decorators."""
    things = getattr(inspect.unwrap(view), "__globals__", {}).values()
    packages = {_package_of(each) for each in things}
    return bool(packages & {"fastapi", "starlette"} and not packages & _WITH_DECORATORS)


def _package_of(thing: object) -> str:
    if issubclass(type(thing), ModuleType):
        return cast(ModuleType, thing).__name__.partition(".")[0]
    kind = thing if issubclass(type(thing), type | FunctionType) else type(thing)
    return str(kind.__module__).partition(".")[0]


def _find_request(arguments: tuple[Any, ...]) -> tuple[Any, Any]:
    """The module for the view's framework, and the request."""
    for argument in arguments[:2]:
        if hasattr(argument, "META"):
            return import_module("weirlock._views.django"), argument
    if is_in_flask():
        return import_module("weirlock._views.flask"), sys.modules["flask"].request
    raise decorator_error(reserves=False)
