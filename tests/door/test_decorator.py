"""A limit that is written as a decorator, as slowapi's are."""

import pytest
from rigs.asgi import call, ok, shielded

from weirlock import Shield


@pytest.mark.parametrize("name", ["limit", "reserve"])
@pytest.mark.parametrize("has_arguments", [True, False])
def test_a_decorator_fails_at_import_and_shows_the_fix(name, has_arguments):
    method = getattr(Shield(), name)
    decorator = method("5/minute") if has_arguments else method
    with pytest.raises(TypeError, match=rf"not a decorator: .*Depends\(shield\.{name}\("):
        decorator(ok)


def test_a_decorator_from_another_module_fails_at_start_up():
    app, shield = shielded()
    app.get("/late")(shield.limit("5/minute")(lambda: None))
    with pytest.raises(TypeError, match="not a decorator"):
        call(app)
