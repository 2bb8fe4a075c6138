"""Finding the shields and the routes of a Flask or Django app."""

from importlib import import_module
from typing import Any

from weirlock._core.door import Door
from weirlock._core.frameworks import is_django, is_flask, layers_of
from weirlock._views.routes import Route
from weirlock._wsgi.middleware import Middleware


def views_of(app: Any) -> tuple[list[Door], list[Route]]:
    """Both are empty for any other app."""
    layers = list(layers_of(app))
    for layer in layers:
        if is_flask(layer):
            flask = import_module("weirlock._views.flask")
            around = _doors_in([*layers, *layers_of(layer.wsgi_app)])
            return [*flask.doors.get(layer, ()), *around], list(flask.routes_of(layer))
        if is_django(layer):
            doors = _doors_in(layers)
            if "weirlock.django.Middleware" in import_module("django.conf").settings.MIDDLEWARE:
                doors.append(import_module("weirlock.django").shield._door)
            return doors, list(import_module("weirlock._views.django_routes").all_routes())
    return [], []


def _doors_in(layers: list[Any]) -> list[Door]:
    return list(dict.fromkeys(each.door for each in layers if isinstance(each, Middleware)))
