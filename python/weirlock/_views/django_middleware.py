"""Django's middleware, and REST framework's throttle."""

import asyncio
import sys
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings
from django.core.handlers.exception import response_for_exception
from django.http import HttpResponse
from starlette.exceptions import HTTPException

from weirlock._asgi.uvicorn import keep_true_peers
from weirlock._core.refusal import ChallengedError, Refused
from weirlock._core.requests import state_of
from weirlock._views import django as requests
from weirlock._views.admission import Admission, plain_response
from weirlock._views.django_login import PUT_FIRST, confirm_login
from weirlock._views.django_routes import all_routes
from weirlock._views.django_settings import setting
from weirlock._views.late import INSIDE, STOP

_door = setting.shield._door
_BACKEND = "weirlock.django.LoginBackend"


class Middleware:
    """Applies the policy to each request. Put it first in `MIDDLEWARE`.

    It decides just before the view, when the other middleware has found the user. A request that
    reaches no view is decided on its way out.
    """

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        self._get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        self._has_started = False
        if self._is_async:
            markcoroutinefunction(self)
            keep_true_peers()
        # A store that can't be opened is an error now, rather than a 500 later.
        ours = [*_door.engine.quota_headers(), "Retry-After"]
        # django-cors-headers replaces the list of exposed headers, if it has one of its own.
        if exposed := getattr(settings, "CORS_EXPOSE_HEADERS", None):
            settings.CORS_EXPOSE_HEADERS = list(dict.fromkeys([*exposed, *ours]))

    def __call__(self, request: Any) -> Any:
        if _door.key in state_of(request):
            return self._get_response(request)
        request.META[INSIDE] = _door
        if self._is_async:
            return self._call_async(request)
        response = self._concluded(request, self._get_response(request))
        if admission := _respond(request, response):
            admission.finish()
        return response

    async def _call_async(self, request: Any) -> Any:
        try:
            response = await self._get_response(request)
            if _is_open(request):
                response = await sync_to_async(self._concluded)(request, response)
        except BaseException:
            if admission := Admission.of(_door, request):
                admission.fail()
                admission.leave()
            raise
        if admission := _respond(request, response):
            await admission.finish_on_the_loop()
        elif (streaming := Admission.of(_door, request)) and (task := asyncio.current_task()):
            # A client may go before the stream has begun.
            task.add_done_callback(lambda _: streaming.leave())
        return response

    def process_view(self, request: Any, view: Any, *_: object) -> Any:
        if INSIDE not in request.META:
            return None
        if self._admission(request).needs_caller and _waits_for_throttle(view):
            return None
        return self._decide(request)

    def process_exception(self, request: Any, error: Exception) -> Any:
        if isinstance(error, Refused | ChallengedError):
            return requests.answer(request, error)
        if isinstance(error, HTTPException):
            body, status, headers = plain_response(error)
            return HttpResponse(body, status=status, headers=headers)
        return None

    def _admission(self, request: Any) -> Admission:
        if not self._has_started:
            _start()
            self._has_started = True
        return Admission.of(_door, request) or requests.admit(_door, request)

    def _decide(self, request: Any) -> Any:
        try:
            requests.decide(self._admission(request), request)
        except (HTTPException, ChallengedError) as error:
            return self.process_exception(request, error)
        return None

    def _concluded(self, request: Any, response: HttpResponse) -> Any:
        """The response, or what takes its place if the request turns out to be refused."""
        if not _is_open(request):
            return response
        try:
            stop = request.META.pop(STOP, None)
            refusal = self._decide(request)
            own = requests.answer(request, stop) if stop else refusal
        except Exception as error:
            # `identify` may count on middleware that a rejection has kept from running.
            own = None if response.status_code >= 300 else response_for_exception(request, error)
        if own is None:
            return response
        for name, value in response.items():
            if name.lower().startswith("access-control-") or name.lower() == "vary":
                own[name] = value
        return own


class Throttle:
    """For REST framework's `DEFAULT_THROTTLE_CLASSES`: decides once it has found the user."""

    _wait: int | None = None

    def allow_request(self, request: Any, view: object) -> bool:
        confirm_login(request, has_succeeded=False)
        try:
            if admission := Admission.of(_door, request):
                requests.decide(admission, request)
            else:
                _door.visit_of(request)
        except (Refused, ChallengedError) as stop:
            self._wait = getattr(stop, "retry_after", None)
            if getattr(stop, "status_code", None) != 429 or not _has_own_exception_handler():
                request.META[STOP] = stop
            return False
        return True

    def wait(self) -> int | None:
        return self._wait


def _start() -> None:
    _door.event_log.repeat_unheard()
    backends = settings.AUTHENTICATION_BACKENDS
    if _BACKEND in backends:
        setting.login_guard()
    if _BACKEND in backends[1:]:
        _door.engine.warn(f"{_BACKEND} can't stop a right guess: put it first in the list")
    earlier = takewhile(lambda name: not name.startswith("weirlock."), settings.MIDDLEWARE)
    if any(name.endswith("FetchFromCacheMiddleware") for name in earlier):
        _door.engine.warn(f"cached pages are not limited: {PUT_FIRST}")
    _door.engine.find_logins([], _door.has_login_guard)
    for route in all_routes():
        for method in route.methods():
            route.rules(_door, method)


def _is_open(request: Any) -> bool:
    admission = Admission.of(_door, request)
    return admission is None or admission.is_pending or STOP in request.META


def _respond(request: Any, response: HttpResponse) -> Admission | None:
    """Return the request's admission, unless that ends only with the response's body."""
    confirm_login(request, has_succeeded=response.status_code < 400)
    admission = Admission.of(_door, request)
    return None if admission is None or requests.respond(admission, response) else admission


def _waits_for_throttle(view: Any) -> bool:
    """Whether the view is REST framework's, and is sure to call `Throttle`."""
    kind, views = getattr(view, "cls", None), sys.modules.get("rest_framework.views")
    if not (views and isinstance(kind, type) and issubclass(kind, views.APIView)):
        return False
    classes = view.initkwargs.get("throttle_classes", view.cls.throttle_classes)
    names = ("get_throttles", "check_throttles")
    is_usual = all(getattr(kind, name) is getattr(views.APIView, name) for name in names)
    if is_usual and Throttle in classes:
        return True
    _door.engine.warn(
        f"in {kind.__name__}, only users with a session count as callers: give it "
        "weirlock.django.Throttle in throttle_classes, and no get_throttles of its own"
    )
    return False


def _has_own_exception_handler() -> bool:
    return "EXCEPTION_HANDLER" in getattr(settings, "REST_FRAMEWORK", {})
