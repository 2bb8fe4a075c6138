"""`shield.install(app)` in Flask, and with its extensions."""

import subprocess
import sys

import flask
import flask_login
import flask_restful
import flask_restx
import pytest
from flask.views import MethodView
from flask_cors import CORS
from rigs.manual import recipes

from weirlock import BadCredential, Caller, Refused, Shield

WORDS = [{"name": "words", "meter": "words", "limit": "5/day"}]


def shielded(**settings):
    app, shield = flask.Flask(__name__), Shield(**settings)
    assert shield.install(app) is app
    app.add_url_rule("/", "home", lambda: "home")
    return app, shield


def statuses(app, *requests, **options):
    client, split = app.test_client(), (each.rpartition(" ") for each in requests)
    return [
        client.open(path, method=method or "GET", **options).status_code
        for method, _, path in split
    ]


def test_the_recipe_for_flask_login(rate_limits):
    app = flask.Flask(__name__)
    app.secret_key = "unused"
    user = type("User", (flask_login.UserMixin,), {"id": 7})()
    flask_login.LoginManager(app).user_loader(lambda _: user)
    app.add_url_rule("/login", "login", lambda: str(flask_login.login_user(user)))
    app.add_url_rule("/me", "me", flask_login.login_required(lambda: "me"))
    exec(*recipes("protect-flask-or-django.md", "With Flask-Login"), names := {"app": app})
    assert set(statuses(app, "/login", *["/me"] * 60)) == {200}
    assert [each.used for each in names["shield"].usage_sync("user:7")] == [60]
    assert statuses(app, *["/me"] * 30)[-2:] == [401, 429]


def test_a_views_limit_is_decided_with_the_sites_and_has_one_count_for_all_methods():
    app, shield = shielded(limit="3/day")

    @app.route("/items/<int:id>", methods=["GET", "POST"])
    @shield.limit("1/day", by="path.id")
    def item(id):
        return "item"

    assert statuses(app, "/items/1", "POST /items/1", "HEAD /items/1") == [200, 429, 429]
    assert statuses(app, "/items/2", "/", "/missing") == [200, 200, 429]
    assert app.test_client().get("/items/1").json["status"] == 429


def test_decorators_stack_stand_anywhere_and_compute():
    app, shield = shielded()

    @shield.limit("1/day")
    @app.get("/above")
    def above():
        return ""

    @app.get("/costly")
    @shield.limit("2/day", by=lambda request: request.args["team"])
    @shield.limit("9/day", cost=lambda request: 3)
    def costly():
        return ""

    class Notes(MethodView):
        def get(self):
            return ""

        @shield.limit("1/day")
        def post(self):
            return ""

    app.add_url_rule("/notes", view_func=Notes.as_view("notes"))
    assert statuses(app, "/above", "/above") == [200, 429]
    assert statuses(app, *(f"/costly?team={team}" for team in "aaabb")) == [200, 200, 429, 200, 429]
    assert statuses(app, "POST /notes", "/notes", "POST /notes") == [200, 200, 429]


def test_identify_reads_what_before_request_has_found_and_rejections_count():
    limit = {"anonymous": "1/day", "default": "9/day"}
    app, _ = shielded(limit=limit, identify=lambda request: Caller(flask.g.user))

    @app.before_request
    def authenticate():
        flask.g.user = flask.request.args.get("user") or flask.abort(401)

    assert statuses(app, "/", "/", "/?user=ann", "/?user=ann") == [401, 429, 200, 200]


@pytest.mark.parametrize("key", [429, Refused])
def test_the_apps_handler_and_cors_see_a_refusal(key):
    app, _ = shielded(limit="1/day")
    CORS(app)
    app.register_error_handler(Exception, lambda error: ("oops", 500))
    app.register_error_handler(key, lambda error: (error.description, error.code))
    for _ in "ab":
        response = app.test_client().get("/", headers={"origin": "https://shop.example"})
    assert (response.status_code, response.text) == (429, "Rate limit exceeded")
    assert response.headers["access-control-allow-origin"] == "https://shop.example"
    assert "retry-after" in str(response.headers.getlist("access-control-expose-headers")).lower()
    assert "retry-after" in response.headers


@pytest.mark.parametrize("extension", [flask_restful, flask_restx])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_rest_extensions_answer_a_refusal(extension, is_wrapped):
    app, shield = flask.Flask(__name__), Shield(rules=WORDS)
    if is_wrapped:
        app.wsgi_app = shield.wsgi(app.wsgi_app)
    else:
        shield.install(app)

    class Summary(extension.Resource):
        def get(self):
            with shield.hold("words", flask.request, cost=3):
                return {}

    extension.Api(app).add_resource(Summary, "/summary")
    first, second = (app.test_client().get("/summary") for _ in "ab")
    assert (first.status_code, second.status_code, second.json["status"]) == (200, 429, 429)
    assert "retry-after" in second.headers


def test_a_view_that_raises_under_test_frees_its_slot():
    app, shield = shielded()
    app.testing = True
    app.add_url_rule("/fail", "fail", shield.limit(concurrent=1)(lambda: 1 / 0))
    for _ in "ab":
        with pytest.raises(ZeroDivisionError):
            app.test_client().get("/fail")


def test_an_empty_login_form_counts_and_a_bad_credential_is_a_401():
    app, shield = shielded()
    guard = shield.login_guard(per_account="1/hour")

    @app.post("/login")
    def login():
        guard.attempt_sync(flask.request, flask.request.form.get("username"))
        raise BadCredential

    assert statuses(app, "POST /login", "POST /login") == [401, 429]


def test_a_view_can_be_called_in_a_test_request_context():
    app, shield = shielded(rules=WORDS)
    with app.test_request_context("/"):
        assert shield.charge_sync("words", flask.request, cost=2).remaining == 3


APP = """
import unittest, flask, weirlock
app, shield = flask.Flask("app"), weirlock.Shield(rules=[{"match": "/typo", "limit": "1/day"}])
shield.install(app)

@app.get("/users/<int:id>")
@shield.limit("1/day")
def user(id): return ""

class Tests(unittest.TestCase):
    def test_one(self):
        self.assertEqual([app.test_client().get("/users/1").status_code for _ in "ab"], [200, 429])
    test_two = test_one
"""


def test_unittest_starts_each_test_afresh_and_leaves_no_table(tmp_path):
    (tmp_path / "main.py").write_text(APP)
    subprocess.run([sys.executable, "-m", "unittest", "main"], cwd=tmp_path, check=True)
    assert not list(tmp_path.glob("tables/**/*.table"))


def test_the_routes_are_listed(tmp_path, weirlock):
    (tmp_path / "main.py").write_text(APP)
    report = " ".join(weirlock("routes", "main:app").stdout.split())
    assert "GET /users/{id} GET /users/{id}: 1/day" in report
    assert "Rules that match no route: match /typo" in report


def test_a_blueprints_handler_for_every_error_does_not_get_a_refusal():
    (app, _), api = shielded(limit="1/day"), flask.Blueprint("api", __name__)
    api.add_url_rule("/api", "api", lambda: "")
    api.register_error_handler(Exception, lambda error: ("oops", 500))
    app.register_blueprint(api)
    assert statuses(app, "/api", "/api") == [200, 429]
