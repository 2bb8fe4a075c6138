"""A meter's own headers, and a rule's `headers` and `status`."""

from functools import partial

import anyio
import pytest
from fastapi import Depends, Request, Response
from rigs.asgi import call, ok, shielded

from weirlock import PolicyError, Refused, Shield

TOKENS = {"name": "plan", "meter": "tokens", "limit": "1000/month"}


@pytest.fixture(autouse=True)
def _still(rate_limits):
    pass


def quota_headers(response):
    named = {name.removeprefix("x-ratelimit-"): value for name, value in response.headers.items()}
    return {name: int(named[name]) for name in named if name.startswith(("limit", "remaining"))}


def metered(rule=TOKENS, **settings):
    app, shield = shielded(**settings, rules=[rule])
    app.get("/chat", dependencies=[Depends(shield.reserve(meter="tokens", cost=600))])(ok)
    return app


def test_requests_and_tokens_each_have_their_own_headers():
    app = metered(limit="60/minute")
    tokens = {"limit-tokens": 1000, "remaining-tokens": 400}
    assert quota_headers(call(app, "/chat")) == {"limit": 60, "remaining": 59, **tokens}
    refused = call(app, "/chat")
    assert refused.status_code == 429
    assert tokens.items() <= quota_headers(refused).items()
    assert quota_headers(refused).get("limit", 60) == 60
    assert refused.headers["x-ratelimit-reset-tokens"] == refused.headers["retry-after"]


def test_a_limit_on_a_meters_calls_is_not_shown_as_tokens():
    calls = {"name": "calls", "meter": "tokens", "cost": 1, "limit": "2/minute"}
    app, shield = shielded(rules=[calls, TOKENS])
    app.get("/chat", dependencies=[Depends(shield.reserve(meter="tokens", cost=10))])(ok)
    assert quota_headers(call(app, "/chat")) == {"limit-tokens": 1000, "remaining-tokens": 990}


def test_a_rule_can_do_without_headers():
    app = metered({**TOKENS, "headers": False})
    assert quota_headers(call(app, "/chat")) == {}
    refused = call(app, "/chat")
    assert (quota_headers(refused), "retry-after" in refused.headers) == ({}, True)


def test_a_rule_chooses_the_status_of_its_own_refusals():
    app = metered({**TOKENS, "status": 402}, limit="2/hour")
    assert call(app, "/chat").status_code == 200
    refused = call(app, "/chat")
    assert (refused.status_code, refused.json()["status"]) == (402, 402)
    assert refused.json()["title"] == "Payment Required"
    assert [call(app).status_code for _ in range(2)][-1] == 429
    assert "402" in app.openapi()["paths"]["/chat"]["get"]["responses"]


def test_a_status_that_would_not_read_as_a_refusal_is_an_error():
    with pytest.raises(PolicyError, match="status"):
        Shield(rules=[{**TOKENS, "status": 200}])


def test_a_route_with_quota_headers_of_its_own_gets_no_mixture():
    app, _ = shielded(limit="60/minute")

    @app.get("/relayed")
    async def relayed():
        return Response(headers={"X-RateLimit-Remaining": "4999"})

    response = call(app, "/relayed")
    assert quota_headers(response) == {"remaining": 4999}
    assert "x-ratelimit-reset" not in response.headers


async def by_charge(shield, request):
    await shield.charge("tokens", request, cost=600)


async def by_charge_sync(shield, request):
    await anyio.to_thread.run_sync(partial(shield.charge_sync, "tokens", request, cost=600))


async def by_hold(shield, request):
    async with shield.hold("tokens", request, cost=600):
        pass


@pytest.mark.parametrize("use", [by_charge, by_charge_sync, by_hold])
def test_a_charge_to_a_request_gives_the_headers_that_reserve_gives(use):
    app, shield = shielded(limit="60/minute", rules=[TOKENS])

    @app.get("/chat")
    async def chat(request: Request):
        await use(shield, request)

    reserved = call(metered(limit="60/minute", store="memory://"), "/chat")
    assert quota_headers(call(app, "/chat")) == quota_headers(reserved)
    assert quota_headers(call(app, "/chat"))["remaining-tokens"] == 400


def test_a_check_of_a_request_shows_its_limit_and_leaves_the_answer_to_the_app():
    app, shield = shielded(limit="60/minute")

    @app.get("/mail")
    async def mail(request: Request):
        return bool(await shield.check("1/hour", request)), shield.decision(request).remaining

    first, second = call(app, "/mail"), call(app, "/mail")
    assert (first.json(), second.json()) == ([True, 59], [False, 58])
    assert quota_headers(first) == quota_headers(second) == {"limit": 1, "remaining": 0}
    assert (second.status_code, second.headers.get("retry-after")) == (200, None)


def test_a_charge_to_another_subject_stays_out_of_the_headers():
    app, shield = shielded(rules=[TOKENS])

    @app.get("/chat")
    async def chat():
        return bool(await shield.charge("tokens", "user:other", cost=600))

    response = call(app, "/chat")
    assert (response.json(), quota_headers(response)) == (True, {})


def test_a_check_in_a_refusals_handler_leaves_its_headers_alone():
    app, shield = shielded()
    app.get("/chat", dependencies=[Depends(shield.limit("5/hour", cost=lambda request: 3))])(ok)

    @app.exception_handler(Refused)
    async def alert_once(request, error):
        await shield.check("1/day", request)
        return Response(status_code=429)

    refused = [call(app, "/chat") for _ in range(2)][-1]
    assert (refused.status_code, quota_headers(refused)) == (429, {"limit": 5, "remaining": 2})
