"""A subject that is given as text has the tier, groups and billing day that it last had."""

from datetime import datetime, timezone

import pytest
from fastapi import Request
from rigs.asgi import call, shielded
from rigs.processes import wait_until

from weirlock import Caller, Shield

PLANS = {"default": "10/month", "pro": "1000/month"}
ANN = Caller("ann", tier="pro", groups={"org": "acme"})


def test_a_job_that_is_first_in_a_period_keeps_the_billing_day(metered, rate_limits):
    shield = metered("1000/month")
    ann = Caller("ann", billing_anchor=datetime(2026, 1, 20, tzinfo=timezone.utc))
    rate_limits.move_to(datetime(2027, 1, 19, tzinfo=timezone.utc))
    assert shield.charge_sync("calls", ann)
    rate_limits.move_to(datetime(2027, 1, 21, tzinfo=timezone.utc))
    assert shield.charge_sync("calls", "user:ann", cost=1000)
    rate_limits.move_to(datetime(2027, 2, 2, tzinfo=timezone.utc))
    assert not shield.charge_sync("calls", ann)


def test_it_has_its_latest_tier(metered):
    shield = metered(PLANS)
    assert shield.charge_sync("calls", ANN)
    assert shield.charge_sync("calls", "user:ann", cost=500)
    assert [(each.tier, each.used) for each in shield.usage_sync("user:ann")] == [("pro", 501)]
    shield.charge_sync("calls", Caller("ann"))
    assert shield.usage_sync("user:ann")[0].tier == "default"


def test_another_host_knows_its_tier_and_group(redis, tmp_path, monkeypatch):
    rules = [{"name": "org", "meter": "calls", "by": "group.org", "limit": PLANS}]
    first = Shield(store=redis.url, store_timeout="10s", rules=rules)
    assert first.charge_sync("calls", ANN)
    monkeypatch.setenv("WEIRLOCK_TABLE_DIR", str(tmp_path / "other"))
    other = Shield(store=redis.url, store_timeout="10s", rules=rules)
    wait_until(lambda: other.usage_sync("user:ann"))
    assert other.charge_sync("calls", "user:ann", cost=500).remaining == 499
    assert other.charge_sync("calls", "group:org/acme", cost=400).remaining == 99


def test_a_group_that_is_not_known_is_an_error(metered):
    shield = metered(PLANS, rule={"by": "group.org"})
    with pytest.raises(ValueError, match='needs the "org" group of user:ann'):
        shield.charge_sync("calls", "user:ann", cost=999_999)
    with pytest.raises(ValueError, match=r'needs the "org" group of .*192\.0\.2\.1'):
        shield.charge_sync("calls", "192.0.2.1", cost=999_999)
    assert shield.charge_sync("calls", ANN)
    assert not shield.charge_sync("calls", "user:ann", cost=999_999)


def test_a_flood_of_addresses_does_not_push_out_its_tier():
    rules = [{"name": "plan", "meter": "calls", "limit": PLANS}]
    shield = Shield(store="memory://", table_size="4MB", rules=rules)
    for n in range(50):
        assert shield.charge_sync("calls", Caller(n, tier="pro"), cost=500)
    for n in range(150_000):
        shield.check_sync("10/hour", f"flood-{n}")
    assert all(shield.charge_sync("calls", f"user:{n}", cost=100) for n in range(50))


@pytest.mark.parametrize("is_async", [True, False])
def test_usage_on_an_exempt_route_is_the_callers(store, is_async):
    app, shield = shielded(**store, limit=PLANS, exempt=["/usage"], identify=lambda request: ANN)

    async def usage(request: Request):
        return await shield.usage(request)

    def usage_sync(request: Request):
        return shield.usage_sync(request)

    app.get("/usage")(usage if is_async else usage_sync)
    call(app)
    found = call(app, "/usage").json()
    assert [(row["subject"], row["tier"], row["used"]) for row in found] == [("user:ann", "pro", 1)]


def test_a_subject_reads_the_same_in_a_check_and_in_a_command(store):
    shield = Shield(**store)
    assert shield.check_sync("9/hour", "id:x").subject == "id:x"
    assert shield.check_sync("9/hour", "x").remaining == 7
    shield.operator.ban("id:x")
    wait_until(lambda: shield.check_sync("9/hour", "id:x").verdict == "ban")


@pytest.mark.parametrize("address", ["203.0.113.7", "ip:203.0.113.0/25", "2001:db8::7"])
def test_the_policys_lists_apply_to_an_address(metered, address):
    listed = ["203.0.113.0/24", "2001:db8::7"]
    denying = metered(deny=listed)
    # The second check with the same limit may take a shorter path.
    assert all(denying.check_sync("9/minute", "198.51.100.1") for _ in range(2))
    assert denying.check_sync("9/minute", address).verdict == "deny"
    assert denying.charge_sync("calls", address).verdict == "deny"
    assert denying.check_sync("9/minute", f"id:{address}")

    allowing = metered("1/month", allow=listed)
    assert all(allowing.check_sync("1/minute", address) for _ in range(3))
    assert all(allowing.charge_sync("calls", address) for _ in range(3))
    assert allowing.usage_sync(address)[0].used == 3
