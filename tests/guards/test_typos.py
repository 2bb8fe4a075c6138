"""A successful login forgives the owner's typos, and nobody's guesses."""

import pytest
from fastapi import HTTPException, Request
from rigs.asgi import call, shielded
from rigs.processes import wait_until

AGENT = {"user-agent": "python-requests/2.32"}


@pytest.fixture
def site(store):
    app, shield = shielded(bots=True, **store)
    guard = shield.login_guard(per_account="4/hour sliding-log", per_address="6/hour sliding-log")

    @app.post("/login")
    async def log_in(request: Request, name: str, password: str):
        attempt = await guard.attempt(request, name)
        if password != "right":
            raise HTTPException(401)
        attempt.succeeded()

    def attempts(name, *passwords):
        urls = [f"/login?name={name}&password={password}" for password in passwords]
        return [call(app, url, method="POST", headers=AGENT).status_code for url in urls]

    return attempts, lambda: shield.operator.why("192.0.2.1")


def test_typos_are_forgiven_each_time(site):
    attempts, why = site
    for _ in range(4):
        assert attempts("ann", "a", "b", "c", "right") == [401, 401, 401, 200]
        wait_until(lambda: why().risk == 0 and not why().limits)


def test_guesses_at_other_accounts_are_not_forgiven(site):
    attempts, why = site
    assert attempts("bob", "a", "b", "c") == [401] * 3
    assert attempts("eve", "typo", "right", "right") == [401, 200, 200]
    wait_until(lambda: [usage.used for usage in why().limits] == [3])
    assert why().risk > 0
    assert attempts("bob", "d", "e") == [401, 429]
