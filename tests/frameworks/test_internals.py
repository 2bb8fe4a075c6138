"""A version of a framework that lacks something undocumented fails loudly."""

import flask
import pytest
from rigs.asgi import call, shielded

from weirlock import Shield


@pytest.mark.parametrize("name", ["_low_priority_routes", "dependant"])
def test_fastapi(name):
    app, _ = shielded()
    delattr(app.routes[-1] if name == "dependant" else app.router, name)
    with pytest.raises(RuntimeError, match=f"doesn't work with fastapi .*, which has no {name}"):
        call(app)


def test_flask():
    app = flask.Flask(__name__)
    del app.error_handler_spec
    with pytest.raises(RuntimeError, match="which has no error_handler_spec"):
        Shield().install(app)
