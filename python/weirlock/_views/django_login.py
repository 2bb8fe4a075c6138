"""The login guard, as one of Django's authentication backends."""

from typing import Any, cast

from asgiref.sync import sync_to_async
from django.contrib.auth import get_user_model
from django.contrib.auth.signals import user_logged_in, user_login_failed
from django.core.exceptions import PermissionDenied
from django.utils.functional import SimpleLazyObject

from weirlock._core.refusal import Refused
from weirlock._core.requests import state_of
from weirlock._native import Visit
from weirlock._views import django as requests
from weirlock._views.admission import Admission
from weirlock._views.django_settings import setting
from weirlock._views.late import INSIDE, STOP

PUT_FIRST = 'put "weirlock.django.Middleware" first in MIDDLEWARE'
_ATTEMPT = "weirlock.login_attempt"
_door = setting.shield._door


class LoginBackend:
    """Limits failed logins. Put it first in `AUTHENTICATION_BACKENDS`. It signs nobody in."""

    def authenticate(self, request: Any, **credentials: Any) -> None:
        if not hasattr(request, "META") or "password" not in credentials:
            return
        if INSIDE not in request.META:
            _door.engine.warn(f"a password was checked without the login guard: {PUT_FIRST}")
            return
        field = get_user_model().USERNAME_FIELD
        account = str(next(filter(None, map(credentials.get, ("username", field, "email"))), ""))
        try:
            attempt = setting.login_guard()._attempt(_visit_for_login(request), account)
        except Refused as refusal:
            request.META[STOP] = refusal
            # This tells Django to ask no other backend.
            raise PermissionDenied from None
        request.META[_ATTEMPT] = attempt, account

    async def aauthenticate(self, request: Any, **credentials: Any) -> None:
        await sync_to_async(self.authenticate)(request, **credentials)


def confirm_login(request: Any, *, has_succeeded: bool = True, **_: object) -> None:
    """An attempt that Django hasn't called a failure was right, if the request shows as much."""
    attempt, account = getattr(request, "META", {}).get(_ATTEMPT, (None, None))
    if attempt and (has_succeeded or _user_name_of(request) == account):
        del request.META[_ATTEMPT]
        attempt.succeeded()


def _user_name_of(request: Any) -> str | None:
    """That of a user whom REST framework has found. A session's user may need a query."""
    user = getattr(request, "user", None)
    return None if type(user) is SimpleLazyObject or not user else str(user.get_username())


def _visit_for_login(request: Any) -> Visit:
    """The request's own decision may still wait for the very caller that this login finds."""
    state = cast(dict[str, Any], state_of(request))
    if _door.key in state:
        return _door.visit_of(request)
    if admission := Admission.of(_door, request):
        return admission.visit.aside()
    # A middleware is checking the password, so the view isn't known yet.
    visit = requests.admit(_door, request).visit.aside()
    del state[_door.admission_key]
    return visit


def _note_failure(request: Any, **_: object) -> None:
    getattr(request, "META", {}).pop(_ATTEMPT, None)


user_logged_in.connect(confirm_login)
user_login_failed.connect(_note_failure)
