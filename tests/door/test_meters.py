"""Rules that the app's code charges."""

import asyncio
import os
from typing import Annotated

import pytest
from fastapi import Depends, HTTPException, Request
from rigs.asgi import call, ok, shielded, statuses

from weirlock import Caller, PolicyError, Refused, Reservation, Shield

RULES = [
    {"name": "org", "meter": "tokens", "by": "group.org", "limit": "150/day fixed-window"},
    {"name": "key", "meter": "tokens", "limit": "100/day fixed-window", "concurrent": 2},
    {"name": "calls", "meter": "tokens", "cost": 1, "limit": "9/day fixed-window"},
    {"name": "large", "meter": "tokens", "when": {"label.model": "large"}, "limit": "20/day"},
]
ANN, BOB = (Caller(name, groups={"org": "acme", "team": None}) for name in ("ann", "bob"))


@pytest.fixture(autouse=True)
def _still(rate_limits):
    pass


@pytest.fixture
def shield(store):
    return Shield(rules=RULES, **store)


def used(shield, subject="user:ann"):
    # A decision is answered after the settlements that were sent before it.
    shield.check_sync("1/second", subject, cost=0)
    return {limit.rule: limit.used for limit in shield.operator.why(subject).limits}


def test_one_charge_meets_every_rule_or_none(shield):
    assert shield.charge_sync("tokens", ANN, cost=90)
    refused = shield.charge_sync("tokens", BOB, cost=90)
    assert (refused.allowed, refused.rule, refused.subject) == (False, "org", "group:org/acme")
    assert shield.charge_sync("tokens", BOB, cost=30, labels={"model": "large"}).rule == "large"
    assert (used(shield), used(shield, "user:bob")) == ({"key": 90, "calls": 1}, {})
    shield.operator.reset(refused.subject)
    assert shield.charge_sync("tokens", BOB, cost=90)
    assert shield.charge_sync("tokens", Caller("eve"), cost=100), "who is in no organisation"


def test_a_charge_is_one_hold_and_one_payment_however_many_rules_it_meets(redis):
    shield = Shield(
        rules=[{**rule, "concurrent": None} for rule in RULES], store=redis.url, store_timeout="10s"
    )

    def trips():
        return int(shield.metrics().split("latency_seconds_count ")[1].split()[0])

    shield.charge_sync("tokens", ANN)
    before = trips()
    assert shield.charge_sync("tokens", ANN, labels={"model": "large"})
    assert trips() == before + 2


def test_a_hold_is_settled_however_it_ends(shield):
    def fail(spent):
        with shield.hold("tokens", ANN, cost=50) as held:
            if spent:
                held.spend(spent)
            raise KeyError

    with shield.hold("tokens", ANN, cost=50) as held:
        held.settle(7)
    with shield.hold("tokens", ANN, cost=10):
        pass
    for spent in (0, 3):
        with pytest.raises(KeyError):
            fail(spent)
    assert used(shield) == {"key": 20, "calls": 4}


def test_a_hold_takes_a_slot_and_cancelling_gives_all_back(shield):
    async def work(entered):
        async with shield.hold("tokens", ANN, cost=10):
            entered.set()
            await asyncio.Event().wait()

    async def run():
        events = [asyncio.Event() for _ in range(2)]
        tasks = [asyncio.create_task(work(event)) for event in events]
        await asyncio.gather(*(event.wait() for event in events))
        with pytest.raises(Refused):
            await work(asyncio.Event())
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    asyncio.run(run())
    assert used(shield) == {"calls": 2}


def test_a_hold_waits_for_its_turn():
    shield = Shield(
        rules=[{"name": "out", "meter": "m", "limit": "100/second burst 1", "max_wait": "1s"}]
    )
    delays = []
    for _ in range(3):
        with shield.hold("m", "provider") as held:
            delays.append(held.decision.delay)
    assert delays == [0, 0.01, 0.02]


def test_each_reservation_has_its_own_decision_and_settlement(store):
    app, shield = shielded(rules=RULES, identify=lambda _: ANN, **store)
    images = shield.reserve("5/day", name="images", cost=1)
    tokens = shield.reserve(
        meter="tokens", cost=lambda _: 15, labels=lambda r: dict(r.query_params)
    )

    @app.get("/both")
    def both(
        a: Annotated[Reservation, Depends(images)], b: Annotated[Reservation, Depends(tokens)]
    ):
        b.settle(10)
        return [(each.decision.rule, each.decision.remaining) for each in (a, b)]

    assert call(app, "/both").json() == [["images", 4], ["key", 85]]
    assert call(app, "/both?model=large").json() == [["images", 3], ["large", 5]]
    assert call(app, "/both?model=large").json()["violated-policies"] == ["large"]
    assert used(shield)["key"] == 20


def test_a_request_stands_for_its_caller_and_its_attributes():
    rules = [{"name": "r", "meter": "m", "by": ["caller", "query.p"], "limit": "1/hour"}]
    app, shield = shielded(rules=rules, identify=lambda _: ANN, ban={"after": "1/minute"})

    @app.get("/held")
    async def held(request: Request):
        assert shield.caller(request) == ANN
        async with shield.hold("m", request):
            return {}

    @app.get("/checked")
    def checked(request: Request):
        if not shield.check_sync({"anonymous": "0/hour", "default": "1/hour"}, request):
            raise HTTPException(418)

    assert statuses(app, "/held?p=1", "/held?p=2", "/checked", "/checked") == [200, 200, 200, 418]
    assert call(app, "/held?p=1").headers["retry-after"] == "3600"


def test_a_meter_that_no_rule_has_is_an_error(shield):
    for use in (lambda: shield.reserve(meter="token"), lambda: shield.charge_sync("token", ANN)):
        with pytest.raises(PolicyError, match='did you mean "tokens"'):
            use()
    with pytest.raises(TypeError, match="belongs in its rules"):
        shield.reserve("1/day", meter="tokens")


def test_a_reload_may_change_a_meter_in_use_but_not_remove_it(tmp_path, rate_limits):
    def write(meter, limit):
        policy.write_text(f'rule = [{{ name = "r", meter = "{meter}", limit = "{limit}" }}]')
        os.utime(policy, (1, 1))
        rate_limits.advance(2)

    policy, events = tmp_path / "weirlock.toml", []
    write("m", "5/day")
    shield = Shield.from_file(policy, on_event=events.append)
    shield.reserve(meter="m")
    write("m", "7/day")
    assert shield.charge_sync("m", ANN).limit == 7
    write("other", "9/day")
    assert shield.charge_sync("m", ANN).limit == 7
    assert [event.kind for event in events[-2:]] == ["policy_reloaded", "policy_rejected"]


def test_text_from_a_dependency_is_a_key_that_nobody_is_banned_for(rate_limits):
    app, shield = shielded(ban={"after": "1/minute"})
    codes = shield.limit("1/minute", by=lambda request: request.query_params["to"])
    app.get("/code", dependencies=[Depends(codes)])(ok)
    for _ in range(20):
        rate_limits.advance(1)
        call(app, "/code?to=ann@a.test")
    assert statuses(app, "/code?to=ann@a.test", "/code?to=bob@a.test", peer="192.0.2.2") == [
        429,
        200,
    ]
    assert shield.operator.bans() == []
    assert shield.operator.why("id:ann@a.test").limits[0].used == 1
