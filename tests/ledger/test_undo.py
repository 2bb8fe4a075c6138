"""Undoing a reset brings the quota's use back, and bills nothing twice."""

import pytest

from weirlock import Shield


@pytest.mark.parametrize("has_ledger", [True, False])
def test_an_undone_reset_counts_again(billing, weirlock, has_ledger):
    rule = {"name": "plan", "meter": "tokens", "limit": "100/month", "overage": 10}
    shield = Shield(**{**billing, "ledger": has_ledger and billing["ledger"]}, rules=[rule])
    assert shield.charge_sync("tokens", "user:ann", cost=70)
    shield.operator.reset("user:ann")
    assert shield.charge_sync("tokens", "user:ann", cost=20)

    is_named = has_ledger and billing["ledger"] is not True
    flags = ["--ledger", billing["ledger"]["url"]] if is_named else []
    weirlock("undo", str(shield.operator.audit()[0].id), *flags, on=billing)
    assert not shield.charge_sync("tokens", "user:ann", cost=21)
    assert shield.charge_sync("tokens", "user:ann", cost=20)
    if has_ledger:
        assert [row.used for row in shield.operator.report("plan")] == [110]
