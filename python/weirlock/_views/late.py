"""Deciding on a request of Flask or Django when the app's code needs the decision first."""

from importlib import import_module
from typing import Any

from weirlock._core.door import Door
from weirlock._core.frameworks import is_in_flask
from weirlock._native import Visit
from weirlock._views.admission import Admission

INSIDE = "weirlock.inside"
"""A key in `request.META`: Weirlock's middleware will see the response. Its value is the door."""
STOP = "weirlock.stop"
"""Another: a refusal whose response is to replace the one that the app makes of it."""


def admit_late(door: Door, request: Any) -> Visit | None:
    """The request is waiting for its caller, or comes from a test's request factory."""
    admission = Admission.of(door, request)
    if admission and not admission.is_pending:
        raise RuntimeError("identify can't use the shield on its request, which isn't decided yet")
    if hasattr(request, "META") and (door.is_isolated or request.META.get(INSIDE) is door):
        django = import_module("weirlock._views.django")
        admission = admission or django.admit(door, request)
        django.decide(admission, request)
    elif is_in_flask() and (admission or (door.is_isolated and door.decorates_views)):
        flask = import_module("weirlock._views.flask")
        flask.decide(admission := admission or flask.admit(door, flask.request))
    return admission.visit if admission else None
