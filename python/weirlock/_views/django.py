"""Deciding on Django's requests."""

import inspect
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.http import HttpResponse, RawPostDataException, UnreadablePostError
from django.urls import get_resolver
from django.utils.functional import SimpleLazyObject
from django.utils.module_loading import import_string
from starlette.types import Scope

from weirlock._core.door import Door
from weirlock._core.frameworks import for_django
from weirlock._core.identity import Identifier, Identify, checked
from weirlock._core.refusal import Refused
from weirlock._native import Caller, Visit
from weirlock._views.admission import Admission, Stop, Stream
from weirlock._views.django_routes import route_of as route_of


class InRequest(Identifier):
    """Calls `identify` with the request: Django's, or REST framework's once there is one."""

    def __init__(self, identify: Identify, request: Any) -> None:
        self.function, self.request = identify, request

    async def __call__(self, scope: Scope) -> Caller | None:
        return await sync_to_async(self.call_blocking)(scope)

    def call_blocking(self, scope: Scope) -> Caller | None:
        found = self.function(self.request)
        if inspect.isawaitable(found):
            found = async_to_sync(_awaited)(found)
        return checked(found, "identify")


async def _awaited(found: Any) -> Any:
    return await found


def signed_in(request: Any) -> Caller | None:
    user = getattr(request, "user", None)
    # A look at a stranger's session would add `Vary: Cookie` to every public page.
    if type(user) is SimpleLazyObject and not _has_credential(request):
        return None
    if not getattr(user, "is_authenticated", False) or getattr(user, "pk", None) is None:
        return None
    return Caller(str(request.user.pk))


def _has_credential(request: Any) -> bool:
    return "HTTP_AUTHORIZATION" in request.META or settings.SESSION_COOKIE_NAME in request.COOKIES


def admit(door: Door, request: Any) -> Admission:
    identify = door.identifier.function if door.identifier else signed_in
    route = route_of(request)
    template = route.template if request.resolver_match else None
    rules = route.early_rules(door, request.method)
    return Admission(door, request, template, rules, InRequest(identify, request))


def decide(admission: Admission, request: Any) -> None:
    assert isinstance(admission.identifier, InRequest)
    admission.identifier.request = request
    admission.decide(partial(_give_body, request))


def answer(request: Any, stop: Stop) -> Any:
    """The response of the URLconf's handler for the status, such as `handler429`, or Weirlock's."""
    urls = get_resolver(getattr(request, "urlconf", None)).urlconf_module
    handler = isinstance(stop, Refused) and getattr(urls, f"handler{stop.status_code}", None)
    if not handler:
        return for_django(stop)
    response = (import_string(handler) if isinstance(handler, str) else handler)(request, stop)
    return response.render() if hasattr(response, "render") else response


def respond(admission: Admission, response: HttpResponse) -> bool:
    """Add Weirlock's headers. Return whether the admission ends only with the response's body."""
    for name, value in admission.respond(response.status_code, list(response.items())):
        # Django has one value for each name.
        response[name] = f"{response[name]}, {value}" if name in response else value
    if not (response.streaming and admission.visit.has_open_charges()):
        return False
    if response.is_async:
        response.streaming_content = admission.follow_on_the_loop(response.streaming_content)
    else:
        response.streaming_content = Stream(response.streaming_content, admission)
    return True


def _give_body(request: Any, visit: Visit) -> None:
    try:
        body = request.body[: visit.bounds()[0] + 1]
    except (UnreadablePostError, RawPostDataException, RequestDataTooBig):
        body = None
    visit.give_body(body, is_late=False)
