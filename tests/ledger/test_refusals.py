"""A request that a route's dependency refuses isn't billed under the site's quota."""

import pytest
from fastapi import Depends
from rigs.asgi import call, ok, shielded
from rigs.billing import ANN, parts

from weirlock import Caller

RULES = [
    {"name": "plan", "limit": "100/month"},
    {"name": "flood", "limit": "50/hour"},
    {"name": "tokens", "meter": "tokens", "limit": "10/month"},
]


def by_meter(shield):
    return shield.reserve(meter="tokens", cost=6)


def by_computed_cost(shield):
    return shield.limit("10/hour", cost=lambda request: 6)


@pytest.mark.parametrize("has_ledger", [True, False])
@pytest.mark.parametrize("dependency", [by_meter, by_computed_cost])
def test_a_late_refusal_gives_the_quota_back(billing, rate_limits, dependency, has_ledger):
    settings = {key: value for key, value in billing.items() if has_ledger or key != "ledger"}
    app, shield = shielded(**settings, rules=RULES, identify=lambda request: Caller("ann"))
    app.get("/chat", dependencies=[Depends(dependency(shield))])(ok)
    assert [call(app, "/chat").status_code for _ in range(3)] == [200, 429, 429]
    used = {usage.rule: usage.used for usage in shield.usage_sync(ANN)}
    assert (used["plan"], used["flood"]) == (1, 3)
    if has_ledger:
        assert parts(shield) == {ANN: (1, 0, 0)}
