"""A rule's `cost_header` works in Python as it does in the gateway."""

import flask
import pytest
from fastapi import FastAPI, Response
from rigs.asgi import call

from weirlock import PolicyError, Shield

RULE = {"name": "tokens", "limit": "1000/day", "cost": 400, "cost_header": "X-Tokens-Used"}


def test_asgi(store):
    app = FastAPI()
    app.get("/")(lambda: Response(headers={"X-Tokens-Used": "250"}))
    Shield(rules=[RULE], **store).install(app)
    assert [call(app).status_code for _ in range(4)] == [200, 200, 200, 429]


def test_wsgi(store):
    app = flask.Flask(__name__)
    app.get("/")(lambda: ("", {"X-Tokens-Used": "250"}))
    Shield(rules=[RULE], **store).install(app)
    assert [app.test_client().get("/").status_code for _ in range(4)] == [200, 200, 200, 429]


@pytest.mark.parametrize(
    ("more", "cause"), [({"meter": "m"}, "the app's code"), ({"cost_header": "a b"}, "header")]
)
def test_a_rule_that_cannot_work_is_refused(more, cause):
    with pytest.raises(PolicyError, match=cause):
        Shield(rules=[{**RULE, **more}])
