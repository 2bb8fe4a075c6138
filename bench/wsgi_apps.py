"""One trivial view in Flask and in Django, under each limiter. `REDIS_URL` names their Redis."""

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

AMOUNT = 1000
REDIS_URL = os.environ.get("REDIS_URL", "")
POLICY: dict[str, Any] = {
    "store": REDIS_URL,
    "limit": f"{AMOUNT}/day",
    "trusted_proxies": "127.0.0.1",
}


def flask_app() -> Any:
    from flask import Flask

    app = Flask(__name__)
    app.get("/")(lambda: {"hello": "world"})
    return app


def flask_weirlock() -> Any:
    from weirlock import Shield

    return Shield(**POLICY).install(flask_app())


def flask_limiter() -> Any:
    from flask import request
    from flask_limiter import Limiter

    app = flask_app()
    app.limiter = Limiter(
        lambda: request.headers["x-forwarded-for"],
        app=app,
        default_limits=[f"{AMOUNT}/day"],
        storage_uri=REDIS_URL,
    )
    return app


def django_app(decorate: Callable[[Any], Any] = lambda view: view, **more: Any) -> Any:
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import JsonResponse
    from django.urls import path

    def hello(request: Any) -> Any:
        return JsonResponse({"hello": "world"})

    urls = ModuleType("urls")
    cache = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": REDIS_URL}
    settings.configure(ROOT_URLCONF=urls, ALLOWED_HOSTS=["*"], CACHES={"default": cache}, **more)
    vars(urls)["urlpatterns"] = [path("", decorate(hello))]
    return get_wsgi_application()


def django_weirlock() -> Any:
    return django_app(MIDDLEWARE=["weirlock.django.Middleware"], WEIRLOCK=POLICY)


def django_ratelimit() -> Any:
    def decorate(view: Any) -> Any:
        from django_ratelimit.decorators import ratelimit

        return ratelimit(key="header:x-forwarded-for", rate=f"{AMOUNT}/d")(view)

    return django_app(decorate)


BARE: dict[str, Callable[[], Any]] = {"Flask": flask_app, "Django": django_app}
# Each one's framework and app.
VARIANTS: dict[str, tuple[str, Callable[[], Any]]] = {
    "Weirlock on Flask": ("Flask", flask_weirlock),
    "Weirlock on Django": ("Django", django_weirlock),
    "Flask-Limiter": ("Flask", flask_limiter),
    "django-ratelimit": ("Django", django_ratelimit),
}


def create() -> Any:
    name = os.environ["VARIANT"]
    return BARE[name]() if name in BARE else VARIANTS[name][1]()
