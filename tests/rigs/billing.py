"""Short ways to charge the meter "tokens", and to read the rule "plan"."""

ANN = "user:ann"


def charge(shield, cost, payer=ANN, **options):
    return shield.charge_sync("tokens", payer, cost=cost, **options)


def parts(shield, period="current", **options):
    """Each row's included, credits and overage, by its part if it has one, or else its subject."""
    report = shield.operator.report("plan", period, **options)
    assert all(row.used == row.included + row.credits + row.overage for row in report)
    key = "part" if "by" in options else "subject"
    return {getattr(row, key): (row.included, row.credits, row.overage) for row in report}


def standing(shield, payer=ANN):
    (usage,) = shield.usage_sync(payer)
    return usage.used, usage.remaining, usage.credits, usage.overage
