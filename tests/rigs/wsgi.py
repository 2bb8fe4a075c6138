"""One shop as a Flask app and as a Django app, and gunicorn around either."""

import json
import os
import sys
import time
from functools import partial
from importlib import import_module
from types import ModuleType

import flask
from rigs.manual import ROOT
from rigs.processes import Process, accepts, free_port

from weirlock import BadCredential, Caller, Shield


class Gunicorn(Process):
    """`app` is the call of a factory in this module."""

    def __init__(self, folder, app, kind="gthread", workers=1, env=None, threads=16, **settings):
        self.port, self.workers = free_port(), workers
        self.url = f"http://127.0.0.1:{self.port}"
        flags = f"--preload -k {kind} -w {workers} -b 127.0.0.1:{self.port}"
        flags += f" --threads {threads}" * (kind == "gthread")
        variables = {"SETTINGS": json.dumps(settings), "PYTHONPATH": f"{ROOT}/tests", **(env or {})}
        super().__init__(
            [sys.executable, "-m", "gunicorn", *flags.split(), f"rigs.wsgi:{app}"],
            folder / f"gunicorn-{self.port}.log",
            cwd=folder,
            env={**os.environ, "HOME": str(folder), **variables},
        )

    def is_ready(self):
        return self.log.count("Booting worker") >= self.workers and accepts(self.port)


def shielded():
    """Like `rigs.upstream.shielded`: it answers every path, and `/status/CODE` with that status."""
    app = flask.Flask(__name__)

    @app.before_request
    def answer():
        code = flask.request.path.removeprefix("/status/")
        status = 200 if code == flask.request.path else int(code) if code.isdigit() else 400
        return {"method": flask.request.method}, status

    return Shield.from_file("weirlock.toml").wsgi(app)


def ten_a_second_for_each_thread():
    app = flask.Flask(__name__)
    app.get("/slow")(lambda: time.sleep(0.1) or "")
    return Shield(**json.loads(os.environ["SETTINGS"])).wsgi(app)


def identify(request):
    if (user := request.headers.get("x-user")) == "nobody":
        raise BadCredential
    return Caller(user, tier="pro") if user else None


def settings_of_shop():
    return {"identify": identify, **json.loads(os.environ["SETTINGS"])}


class Shop:
    """Each view takes its framework's request and the query, and returns JSON or a generator."""

    def __init__(self, shield=None):
        self.shield = shield or Shield(**settings_of_shop())
        self.guard = self.shield.login_guard(per_account="2/hour")

    def who(self, request, query):
        caller, decision = self.shield.caller(request), self.shield.decision(request)
        return {"caller": caller and caller.subject, "degraded": decision.degraded}

    def check(self, request, query):
        limits = {"anonymous": "1/day", "pro": "2/day"}
        return {"allowed": self.shield.check_sync(limits, request, name="checked").allowed}

    def charge(self, request, query):
        return {"left": self.shield.charge_sync("words", request, cost=int(query["n"])).remaining}

    def hold(self, request, query):
        with self.shield.hold("words", request, cost=int(query["n"])) as held:
            held.settle(1)
        return {}

    def login(self, request, query):
        self.guard.attempt_sync(request, "ann")
        return {}

    def fail(self, request, query):
        raise RuntimeError("the view has failed")

    def stream(self, request, query):
        """It goes on until there is a file of this name, or its client has gone."""
        name = query["until"]

        def chunks():
            yield "first\n"
            while not os.path.exists(name):
                time.sleep(0.02)
                yield "more\n"

        return chunks()

    VIEWS = ("who", "check", "charge", "hold", "login", "fail", "stream")


def flask_shop(is_wrapped=False):
    app, shop = flask.Flask(__name__), Shop()
    for name in shop.VIEWS:
        view = getattr(shop, name)
        app.add_url_rule(
            f"/{name}", name, lambda view=view: view(flask.request, flask.request.args)
        )
    if not is_wrapped:
        return shop.shield.install(app)
    app.wsgi_app = shop.shield.wsgi(app.wsgi_app)
    return app


def _set_up_django(is_wrapped):
    from django.conf import settings
    from django.http import JsonResponse, StreamingHttpResponse
    from django.urls import path

    def respond(view, request):
        result = view(request, request.GET)
        return JsonResponse(result) if isinstance(result, dict) else StreamingHttpResponse(result)

    async def charge_async(request):
        return JsonResponse({"left": (await shop.shield.charge("words", request)).remaining})

    urls = ModuleType("urls")
    own = {"MIDDLEWARE": ["weirlock.django.Middleware"], "WEIRLOCK": settings_of_shop()}
    settings.configure(
        ROOT_URLCONF=urls, ALLOWED_HOSTS=["*"], SECRET_KEY="unused", **({} if is_wrapped else own)
    )
    shop = Shop(None if is_wrapped else import_module("weirlock.django").shield)
    urls.urlpatterns = [path(name, partial(respond, getattr(shop, name))) for name in shop.VIEWS]
    urls.urlpatterns.append(path("charge-async", charge_async))
    return shop.shield


def django_shop(is_wrapped=False):
    from django.core.wsgi import get_wsgi_application

    shield, app = _set_up_django(is_wrapped), get_wsgi_application()
    return shield.wsgi(app) if is_wrapped else app


def django_asgi_shop(is_wrapped=False):
    from django.core.asgi import get_asgi_application

    shield, app = _set_up_django(is_wrapped), get_asgi_application()
    return shield.install(app) if is_wrapped else app


wrapped_django_asgi_shop = partial(django_asgi_shop, True)
