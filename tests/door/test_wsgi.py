"""The WSGI door's corners, in this process."""

import gc
from wsgiref.validate import validator

import flask
import pytest
from fastapi import FastAPI, HTTPException
from werkzeug.test import Client

from weirlock import Caller, Refused, Shield

WORDS = [{"meter": "words", "name": "words", "limit": "5/day"}]


def hello(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain"), ("x-ratelimit-limit", "own")])
    return [b"hello"]


def get(app, path="/", method="GET", peer="192.0.2.1", **options):
    base = {"REMOTE_ADDR": peer}
    return Client(app).open(path, method=method, environ_base=base, buffered=True, **options)


def test_it_follows_the_specification_and_keeps_the_apps_own_header():
    app = validator(Shield(limit="1/day").wsgi(validator(hello)))
    first, second, head = get(app), get(app), get(app, method="HEAD")
    assert first.headers.getlist("x-ratelimit-limit") == ["own"]
    assert "x-ratelimit-remaining" not in first.headers
    assert (second.status, head.status_code, head.data) == ("429 Too Many Requests", 429, b"")


def test_a_body_with_nothing_to_settle_is_the_apps_own():
    body = [b"a file"]

    def app(environ, start_response):
        start_response("200 OK", [])
        return body

    shielded = Shield(limit="9/day", bots=True).wsgi(app)
    assert shielded({"REQUEST_METHOD": "GET"}, lambda *_: None) is body


def test_a_generator_that_starts_late_is_refunded():
    def app(environ, start_response):
        start_response("503 Service Unavailable", [])
        yield b""

    shielded = Shield(rules=[{"name": "all", "limit": "1/day", "refund_on": 503}]).wsgi(app)
    assert [get(shielded).status_code for _ in range(2)] == [503, 503]


def test_a_redirect_to_the_final_slash_is_given_back():
    app = flask.Flask(__name__)
    app.post("/signup/")(lambda: "welcome")
    shielded = Shield(limit="1/day").wsgi(app)
    paths = ["/signup", "/signup/", "/signup/"]
    assert [get(shielded, path, "POST").status_code for path in paths] == [308, 200, 429]


def test_a_route_matches_by_its_text_under_a_prefix():
    app = Shield(rules=[{"match": "/café", "limit": "1/day"}]).wsgi(hello)
    paths = ["/caf%C3%A9", "/caf%C3%A9", "/caf%FF"]
    found = [get(app, path, base_url="http://a/shop").status_code for path in paths]
    assert found == [200, 429, 200]


def test_a_unix_socket_can_be_a_trusted_proxy():
    app = Shield(limit="1/day", trusted_proxies="unix").wsgi(hello)
    replies = [get(app, peer="", headers={"x-forwarded-for": f"192.0.2.{n}"}) for n in (1, 2, 1)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]


def test_identify_may_be_async_and_reads_the_environ():
    async def identify(request):
        return Caller(flask.Request(request.scope["wsgi_environ"]).args["user"])

    app = Shield(limit="1/day", identify=identify).wsgi(hello)
    assert [get(app, f"/?user={name}").status_code for name in "aba"] == [200, 200, 429]


def test_an_identify_that_fails_still_charges_the_address():
    def identify(request):
        raise HTTPException(401) if request.url.path == "/" else KeyError("broken")

    app = Shield(limit="2/day", identify=identify).wsgi(hello)
    assert get(app).status_code == 401
    with pytest.raises(KeyError):
        get(app, "/other")
    assert get(app).status_code == 429


def test_a_refusal_that_no_framework_takes_is_answered():
    shield = Shield(rules=WORDS)

    def app(environ, start_response):
        with shield.hold("words", flask.Request(environ), cost=5):
            return hello(environ, start_response)

    shielded = shield.wsgi(app)
    assert [get(shielded).status_code for _ in range(2)] == [200, 429]


def test_flasks_own_handler_for_a_refusal_wins():
    app, shield = flask.Flask(__name__), Shield(rules=WORDS)
    app.errorhandler(Refused)(lambda error: (error.decision.rule, 402))

    @app.get("/")
    def view():
        with shield.hold("words", flask.request, cost=6):
            return ""

    app.wsgi_app = shield.wsgi(app.wsgi_app)
    assert (get(app).status_code, get(app).text) == (402, "words")


def test_the_wrong_door_is_an_error_that_names_the_right_one():
    app = flask.Flask(__name__)
    for wsgi_app in (app.wsgi_app, hello):
        with pytest.raises(TypeError, match=r"shield\.wsgi\(app\)"):
            Shield().install(wsgi_app)
    with pytest.raises(TypeError, match=r"shield\.install\(app\)"):
        Shield().wsgi(FastAPI())
    with app.test_request_context(), pytest.raises(RuntimeError, match=r"shield\.install\(app\)"):
        Shield().caller(flask.request)


def test_dropping_the_result_gets_a_warning():
    def forget():
        Shield().wsgi(hello)
        gc.collect()

    with pytest.warns(RuntimeWarning, match="not limited"):
        forget()


def test_a_status_without_a_phrase_is_answered():
    def app(environ, start_response):
        raise HTTPException(499, "The client has gone")

    response = Client(Shield(limit="1/day").wsgi(app)).get("/")
    assert (response.status_code, response.text) == (499, "The client has gone")
