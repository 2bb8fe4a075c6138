"""`shield.install(app)` for Flask."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from flask import Flask, Response, current_app, request
from starlette.exceptions import HTTPException
from starlette.types import Scope

from weirlock._core.door import Door
from weirlock._core.frameworks import answer_refusals_in, for_flask
from weirlock._core.identity import Identifier, finished
from weirlock._core.internals import flask_error_handlers, flask_request
from weirlock._core.refusal import ChallengedError, Refused
from weirlock._native import Caller
from weirlock._views.admission import Admission, Stop, Stream, plain_response
from weirlock._views.routes import Decorator, Route, template_of
from weirlock._wsgi.environ import give_body

decorated = WeakValueDictionary[Any, Any]()
"""What each decorated function has become, as long as that lives."""
doors = WeakKeyDictionary[Flask, list[Door]]()


@dataclass(frozen=True)
class FlaskRoute(Route):
    declared: frozenset[str]

    def methods(self) -> list[str]:
        implied = {"OPTIONS", "HEAD"} if "GET" in self.declared else {"OPTIONS"}
        return sorted(self.declared - implied or self.declared)

    def name_for(self, decorator: Decorator, method: str | None) -> str:
        methods = method.upper() if method else ",".join(self.methods())
        hidden = f" in {decorator.function}" if decorator.is_hidden else ""
        return f"{methods} {self.template}{hidden}"


class _InRequest(Identifier):
    """Calls `identify` with Flask's request."""

    async def __call__(self, scope: Scope) -> Caller | None:
        return self.call_blocking(scope)

    def call_blocking(self, scope: Scope) -> Caller | None:
        return finished(self.function(request))


class _Extension:
    """Goes around all of the app's `before_request` and `after_request` functions."""

    def __init__(self, door: Door, app: Flask) -> None:
        self._door, self._app = door, app
        self._preprocess, self._process = app.preprocess_request, app.process_response
        self._has_started = False

    def preprocess(self) -> Any:
        current = flask_request(request)
        if self._door.key in current.environ:
            return self._preprocess()
        if not self._has_started:
            self._start()
        admission = admit(self._door, current)
        if not admission.needs_caller:
            return self._decide(admission) or self._preprocess()
        # The app's own functions may find the user. If they reject the request, it still counts.
        try:
            early = self._preprocess()
        except Exception:
            if refusal := self._decide(admission, is_rejected=True):
                return refusal
            raise
        return self._decide(admission, is_rejected=early is not None) or early

    def process(self, response: Response) -> Response:
        response = self._process(response)
        if admission := Admission.of(self._door, flask_request(request)):
            for name, value in admission.respond(response.status_code, list(response.headers)):
                response.headers.add(name, value)
            if admission.visit.has_open_charges() and response.is_streamed:
                response.response = Stream(response.response, admission)
            else:
                admission.finish()
        return response

    def tear_down(self, error: BaseException | None) -> None:
        admission = Admission.of(self._door, flask_request(request))
        if admission and not admission.has_responded:
            admission.fail()
            admission.finish()

    def _decide(self, admission: Admission, *, is_rejected: bool = False) -> Response | None:
        try:
            decide(admission)
        except (Refused, ChallengedError) as stop:
            return answer(request, stop)
        except Exception:
            # `identify` may count on what the rejection has kept from running.
            if not is_rejected:
                raise
        return None

    def _start(self) -> None:
        door, app = self._door, self._app
        if app.testing:
            door.isolate()
        # A blueprint's handler for `Exception` would come before the app's for `Refused`.
        for blueprint in app.blueprints:
            own = flask_error_handlers(app, blueprint)
            own.setdefault(Refused, flask_error_handlers(app)[Refused])
        door.event_log.repeat_unheard()
        door.engine.find_logins([], door.has_login_guard)
        for route in routes_of(app):
            for method in route.methods():
                route.rules(door, method)
        self._has_started = True


def install(door: Door, app: Flask) -> None:
    if door in doors.setdefault(app, []):
        return
    if app.testing:
        door.isolate()
    # A store that can't be opened is an error now, rather than a 500 later.
    _ = door.engine
    doors[app].append(door)
    door.decorates_views = True
    extension = _Extension(door, app)
    app.preprocess_request = extension.preprocess  # type: ignore[method-assign]
    app.process_response = extension.process  # type: ignore[method-assign]
    app.teardown_request(extension.tear_down)
    answer_refusals_in(app)
    app.register_error_handler(ChallengedError, for_flask)
    app.register_error_handler(HTTPException, plain_response)


def admit(door: Door, request: Any) -> Admission:
    identifier = door.identifier and _InRequest(door.identifier.function)
    if request.url_rule is None:
        is_missed = getattr(request.routing_exception, "code", None) == 404
        return Admission(door, request, None if is_missed else request.path, {}, identifier)
    route = route_of(request)
    rules = route.early_rules(door, request.method)
    return Admission(door, request, route.template, rules, identifier)


def decide(admission: Admission) -> None:
    admission.decide(partial(give_body, admission.state))


def answer(_: object, stop: Stop) -> Response:
    """The response of the app's handler for `Refused` or for the status, or else Weirlock's."""
    if isinstance(stop, ChallengedError):
        response: Response = for_flask(stop)
        return response
    handled = current_app.handle_http_exception(stop)  # type: ignore[arg-type]
    return current_app.make_response(handled)


def route_of(request: Any) -> FlaskRoute:
    rule = request.url_rule
    if rule is None:
        return _route(request.path, None, frozenset([request.method]))
    return _route(rule.rule, current_app.view_functions.get(rule.endpoint), _methods_of(rule))


def routes_of(app: Flask) -> Iterator[FlaskRoute]:
    _mend_decorators_above_routes(app)
    for rule in app.url_map.iter_rules():
        yield _route(rule.rule, app.view_functions.get(rule.endpoint), _methods_of(rule))


@lru_cache(maxsize=4096)
def _route(pattern: str, view: object, methods: frozenset[str]) -> FlaskRoute:
    return FlaskRoute(template_of(pattern), view, methods)


def _methods_of(rule: Any) -> frozenset[str]:
    return frozenset(rule.methods or ["*"])


def _mend_decorators_above_routes(app: Flask) -> None:
    """Under a limit that stands above `@app.route`, Flask has registered the bare function."""
    registered = set(app.view_functions.values())
    for endpoint, view in app.view_functions.items():
        while (limited := decorated.get(view)) and limited not in registered:
            app.view_functions[endpoint] = view = limited
