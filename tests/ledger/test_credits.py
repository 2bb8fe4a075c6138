"""A charge is paid from the period's amount, then from credits, then as overage."""

import random

import pytest
from fastapi import Depends
from rigs.asgi import call, ok, shielded
from rigs.billing import ANN, charge, parts, standing
from rigs.processes import wait_until

from weirlock import Caller, PolicyError, Shield

DAY = 86_400
PLANS = {"free": "100/month", "pro": "1000/month", "enterprise": "unlimited"}
FREE, PRO, ENTERPRISE = (Caller("ann", tier=tier) for tier in PLANS)


def test_the_amount_comes_first_then_credits_then_overage(billed):
    shield = billed(overage=30)
    assert shield.operator.grant(ANN, "plan", 50, id="payment-1")
    assert standing(shield) == (0, 100, 50, 0)
    assert charge(shield, 120).remaining == 60
    assert standing(shield) == (120, 0, 30, 0)
    assert not charge(shield, 61)
    assert charge(shield, 60)
    assert (standing(shield), parts(shield)) == ((180, 0, 0, 30), {ANN: (100, 50, 30)})
    assert not charge(shield, 1)


def test_a_grant_counts_once_and_does_not_pay_out_again_next_month(billed, rate_limits):
    shield = billed()
    assert [shield.operator.grant(ANN, "plan", 50, id=7) for _ in range(3)] == [True, False, False]
    assert charge(shield, 130)
    rate_limits.advance(31 * DAY)
    assert standing(shield) == (0, 100, 20, 0)
    assert (charge(shield, 121).allowed, charge(shield, 120).allowed) == (False, True)
    assert (parts(shield, "previous"), parts(shield)) == ({ANN: (100, 30, 0)}, {ANN: (100, 20, 0)})


def test_credits_that_end_soonest_go_first(billed, rate_limits):
    shield = billed("0/month")
    for id, duration in enumerate([None, "5d", "2d"]):
        shield.operator.grant(ANN, "plan", 100, id=id, duration=duration)
    assert charge(shield, 60)
    rate_limits.advance(3 * DAY)
    assert standing(shield)[2] == 200
    assert charge(shield, 150)
    rate_limits.advance(3 * DAY)
    assert (standing(shield)[2], parts(shield)) == (50, {ANN: (0, 210, 0)})
    assert (charge(shield, 51).allowed, charge(shield, 50).allowed) == (False, True)


def test_a_grant_does_not_pay_for_earlier_overage(billed):
    shield = billed(overage="unlimited")
    assert charge(shield, 150)
    shield.operator.grant(ANN, "plan", 100, id="late")
    assert charge(shield, 30)
    assert (parts(shield), standing(shield)) == ({ANN: (100, 30, 50)}, (180, 0, 70, 50))


def test_a_refusal_by_another_rule_takes_no_credits(billing, rate_limits):
    plan = {"name": "plan", "meter": "tokens", "by": "group.org", "limit": "0/month"}
    shield = Shield(**billing, rules=[plan, {"name": "key", "meter": "tokens", "limit": "9/hour"}])
    shield.operator.grant("group:org/acme", "plan", 20, id=1)
    ann, bob, eve = (Caller(name, groups={"org": "acme"}) for name in ("ann", "bob", "eve"))
    rules = [charge(shield, 9, each) for each in (ann, ann, bob, eve)]
    assert [each.allowed or each.rule for each in rules] == [True, "key", True, "plan"]
    assert parts(shield, by="caller") == {ANN: (0, 9, 0), "user:bob": (0, 9, 0)}
    assert charge(shield, 2, eve)


def test_holds_share_the_credits(billed):
    shield = billed("0/month")
    shield.operator.grant(ANN, "plan", 100, id=1)
    with shield.hold("tokens", ANN, cost=80) as held:
        assert charge(shield, 30).retry_after <= 10
        held.settle(10)
    assert charge(shield, 90)


@pytest.mark.parametrize(
    ("limit", "overage", "words", "waits"),
    [
        ("10/month", 0, "the quota is used up", True),
        ("0/month", 0, "the credits are used up", False),
        ("5/month", 5, "its overage are used up", True),
    ],
)
def test_a_refusal_says_what_has_run_out(billing, rate_limits, limit, overage, words, waits):
    rule = {"name": "plan", "meter": "tokens", "limit": limit, "overage": overage, "status": 402}
    app, shield = shielded(**billing, rules=[rule], identify=lambda _: Caller("ann"))
    app.get("/chat", dependencies=[Depends(shield.reserve(meter="tokens", cost=10))])(ok)
    if not waits:
        shield.operator.grant(ANN, "plan", 10, id=1)
    assert call(app, "/chat").status_code == 200
    refused = call(app, "/chat")
    assert (refused.status_code, "retry-after" in refused.headers) == (402, waits)
    assert refused.json()["detail"].endswith(words)
    (blocker,) = shield.operator.why(ANN).blocked_by
    assert (blocker.seconds_left is not None) == waits
    assert ("weirlock grant" in blocker.fix) == ("quota is" not in words)
    shield.operator.grant(ANN, "plan", 10, id=2)
    assert shield.operator.why(ANN).blocked_by == []
    assert call(app, "/chat").status_code == 200


def test_events_go_past_a_hundred_percent_and_say_what_pays(billed):
    events = []
    shield = billed(overage=100, notify_at=[100, 120, 200], settings={"on_event": events.append})
    shield.operator.grant(ANN, "plan", 50, id=1)
    for cost in (100, 20, 80):
        assert charge(shield, cost)

    def heard():
        shield.health()
        quotas = [event.fields for event in events if event.kind == "quota"]
        return [(fields["percent"], fields["paid_from"]) for fields in quotas]

    wait_until(lambda: heard() == [(100, "included"), (120, "credits"), (200, "overage")])


def test_an_upgrade_adds_to_the_amount_and_returns_nothing(billed):
    shield = billed(PLANS)
    shield.operator.grant(ANN, "plan", 80, id=1)
    assert charge(shield, 150, FREE)
    assert standing(shield, PRO) == (150, 900, 30, 0)
    assert charge(shield, 930, PRO)
    assert parts(shield) == {ANN: (1000, 80, 0)}


def test_a_downgrade_makes_no_overage_of_earlier_use(billed):
    shield = billed(PLANS, overage={"free": 10})
    assert charge(shield, 800, PRO)
    shield.operator.grant(ANN, "plan", 50, id=1)
    assert (charge(shield, 61, FREE).allowed, charge(shield, 60, FREE).allowed) == (False, True)
    assert parts(shield) == {ANN: (800, 50, 10)}


def test_an_unlimited_tier_is_counted_and_keeps_its_credits(billed):
    shield = billed(PLANS)
    shield.operator.grant(ANN, "plan", 50, id=1)
    decision = charge(shield, 10**12, ENTERPRISE)
    assert (decision.allowed, decision.limit) == (True, None)
    assert [(u.limit, u.used) for u in shield.usage_sync(ENTERPRISE)] == [("unlimited", 10**12)]
    assert (parts(shield), standing(shield, FREE)[2]) == ({ANN: (10**12, 0, 0)}, 50)


def test_a_tier_that_a_meter_does_not_list_gets_its_smallest_plan(billed):
    shield = billed(PLANS)
    assert [charge(shield, 60, Caller("eve", tier="gold")).allowed for _ in "ab"] == [True, False]


def test_a_reset_refills_the_amount_and_changes_no_recorded_usage(billed):
    shield = billed()
    shield.operator.grant(ANN, "plan", 50, id=1)
    assert charge(shield, 120)
    shield.operator.reset(ANN)
    assert (standing(shield), parts(shield)) == ((0, 100, 30, 0), {ANN: (100, 20, 0)})
    assert charge(shield, 110)
    shield.operator.grant(ANN, "plan", 1, id=2)
    assert (standing(shield), parts(shield)) == ((110, 0, 21, 0), {ANN: (200, 30, 0)})


def test_overage_needs_no_ledger_and_credits_do(store, rate_limits):
    rule = {"name": "plan", "meter": "tokens", "limit": PLANS, "overage": {"free": 20}}
    shield = Shield(**store, rules=[rule])
    assert [charge(shield, 60, FREE).allowed for _ in range(3)] == [True, True, False]
    assert standing(shield, FREE) == (120, 0, 0, 20)
    shield.operator.reset(ANN)
    assert charge(shield, 120, FREE)
    with pytest.raises(ValueError, match=r"credits need a ledger: add \[ledger\]"):
        shield.operator.grant(ANN, "plan", 1, id=1)


@pytest.mark.parametrize("seed", range(3))
def test_the_store_and_the_ledger_agree_with_a_plain_account(billed, rate_limits, seed):
    chance = random.Random(seed)
    shield = billed(PLANS, overage={"free": 40, "pro": 400})
    lots, hour, paid = [], 0, [0, 0, 0]
    for step in range(150):
        if chance.random() < 0.1:
            amount, hours = chance.randint(1, 300), chance.randint(1, 40)
            shield.operator.grant(ANN, "plan", amount, id=step, duration=f"{hours}h")
            lots = sorted([*lots, [hour + hours, amount]])
        elif chance.random() < 0.2:
            rate_limits.advance(3600 * (hours := chance.randint(1, 6)))
            hour += hours
            lots = [lot for lot in lots if lot[0] > hour]
        caller, amount, overage = chance.choice([(FREE, 100, 40), (PRO, 1000, 400)])
        cost = chance.randint(1, 60)
        included = min(cost, max(amount - paid[0], 0))
        credits = min(cost - included, sum(left for _, left in lots))
        fits = cost - included - credits <= max(overage - paid[2], 0)
        assert charge(shield, cost, caller).allowed == fits, step
        if fits:
            paid = [paid[0] + included, paid[1] + credits, paid[2] + cost - included - credits]
            for lot in lots:
                credits, lot[1] = max(credits - lot[1], 0), max(lot[1] - credits, 0)
    assert parts(shield) == {ANN: tuple(paid)}
    assert min(paid) > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("user:ann", "plan", 5), "bills groups, such as group:org/acme"),
        (("group:org/acme", "plna", 5), 'did you mean "plan"'),
        (("group:org/acme", "plan", 0), "1 to 1000000000000 credits"),
        (("user:ann", "site", 5), "has no quota"),
    ],
)
def test_a_grant_that_would_have_no_effect_is_an_error(billed, arguments, words):
    shield = billed(by="group.org", settings={"limit": "9/second"})
    with pytest.raises(ValueError, match=words):
        shield.operator.grant(*arguments, id=1)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"ledger": True, "store": "redis://localhost"}, "all hosts must share one ledger"),
        ({"ledger": {"url": "mysql://a:hunter2@b/c"}}, "a ledger is a URL"),
        ({"ledger": {"url": "postgres://a:hunter2@b/c?sslmod=x"}}, "sslmod"),
        ({"rules": [{"name": "r", "limit": "9/hour", "overage": 1}]}, "needs a quota"),
        ({"rules": [{"name": "r", "limit": "9/day", "by": "ip", "overage": 1}]}, "a caller or a"),
        ({"rules": [{"name": "r", "meter": "m", "limit": PLANS, "overage": {"por": 1}}]}, '"pro"'),
    ],
)
def test_a_policy_that_cannot_bill_fails_at_start_up(settings, words):
    with pytest.raises(PolicyError, match=words) as raised:
        Shield(**settings)
    assert "hunter2" not in str(raised.value)


def test_a_new_ledger_goes_on_from_what_the_store_has_counted(billed, rate_limits):
    assert charge(billed(settings={"ledger": None}), 100)
    shield = billed()
    shield.operator.grant(ANN, "plan", 50, id=1)
    assert charge(shield, 30)
    assert (parts(shield), standing(shield)) == ({ANN: (0, 30, 0)}, (130, 0, 20, 0))


def test_a_hold_is_paid_from_the_credits_that_it_was_admitted_on(billed, rate_limits):
    shield = billed("0/month")
    shield.operator.grant(ANN, "plan", 50, id=1, duration="1h")
    rate_limits.advance(3598)
    with shield.hold("tokens", ANN, cost=40) as held:
        held.spend(40)
        rate_limits.advance(5)
    assert (parts(shield), charge(shield, 1).allowed) == ({ANN: (0, 40, 0)}, False)


def test_why_tells_of_a_prepaid_customer_who_has_never_paid(billed):
    shield = billed("0/month")
    assert not charge(shield, 1)
    words = str(shield.operator.why(ANN))
    assert "would be refused" in words
    assert "full again" not in words


def test_a_grant_that_reuses_an_id_for_another_amount_is_reported(billed, caplog):
    shield = billed()
    granted = [shield.operator.grant(ANN, "plan", amount, id=1) for amount in (5, 500)]
    assert (granted, standing(shield)[2]) == ([True, False], 5)
    wait_until(lambda: 'gets no 500 credits: the id "1" was used for 5' in caplog.text)


def test_a_rule_in_shadow_mode_takes_no_grant(billed):
    with pytest.raises(ValueError, match="is in shadow mode"):
        billed(mode="shadow").operator.grant(ANN, "plan", 5, id=1)


def test_a_rule_that_is_switched_to_shadow_mode_is_still_recorded(billed):
    shield = billed()
    shield.operator.grant(ANN, "plan", 50, id=1)
    shield.operator.set_mode("plan", "shadow")
    assert all(shield.charge_sync("tokens", "user:ann", cost=70) for _ in range(3))
    (row,) = shield.operator.report("plan")
    assert (row.used, row.credits, row.overage) == (210, 0, 0)
    shield.operator.clear_mode("plan")
    wait_until(lambda: shield.charge_sync("tokens", "user:ann", cost=50))
    assert not shield.charge_sync("tokens", "user:ann", cost=1)
