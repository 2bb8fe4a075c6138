"""What the ledger records, and its reports in Python and from the command."""

import csv
import json
import sqlite3
from contextlib import closing
from datetime import datetime, timezone

import pytest
from rigs.asgi import call, shielded
from rigs.billing import ANN, charge, parts

from weirlock import Caller, Shield

DAY = 86_400


def utc(*fields):
    return datetime(*fields, tzinfo=timezone.utc)


def periods(shield, period):
    report = shield.operator.report("plan", period)
    return {row.subject: (row.period_start, row.period_end, row.used) for row in report}


def test_each_subject_has_its_own_billing_period(billed, rate_limits):
    shield = billed()
    bob = Caller("bob", billing_anchor=utc(2026, 3, 31, 9))
    assert charge(shield, 1)
    assert charge(shield, 2, bob)
    rate_limits.move_to(utc(2027, 1, 31, 9))
    assert charge(shield, 4, bob)
    assert periods(shield, "current") == {
        ANN: (utc(2027, 1, 1), utc(2027, 2, 1), 1),
        "user:bob": (utc(2027, 1, 31, 9), utc(2027, 2, 28, 9), 4),
    }
    assert periods(shield, "previous") == {
        "user:bob": (utc(2026, 12, 31, 9), utc(2027, 1, 31, 9), 2)
    }
    rate_limits.move_to(utc(2027, 3, 2))
    assert periods(shield, "current") == {}
    assert list(periods(shield, "previous")) == ["user:bob"], "Ann used nothing in February"


def test_a_stream_that_spans_the_billing_instant_is_paid_from_the_new_period(billed, rate_limits):
    shield = billed()
    rate_limits.move_to(utc(2027, 1, 31, 23, 59, 59))
    assert charge(shield, 40)
    with shield.hold("tokens", ANN, cost=60) as held:
        rate_limits.advance(2)
        held.settle(25)
    assert (parts(shield, "previous"), parts(shield)) == ({ANN: (40, 0, 0)}, {ANN: (25, 0, 0)})
    assert shield.usage_sync(ANN)[0].used == 25


@pytest.mark.parametrize(
    ("limit", "renewal"),
    [("{}/week", utc(2027, 1, 20, 9)), ("{}/week; 9000/month", utc(2027, 1, 16, 9))],
)
def test_a_renewal_on_a_smaller_plan_does_not_begin_locked_out(billed, rate_limits, limit, renewal):
    shield = billed({"pro": limit.format(1000), "free": limit.format(100)})
    anchor = utc(2026, 12, 16, 9)
    rate_limits.move_to(renewal.timestamp() - 60)
    assert charge(shield, 900, Caller("ann", tier="pro", billing_anchor=anchor))
    rate_limits.move_to(renewal)
    free = Caller("ann", tier="free", billing_anchor=anchor)
    assert charge(shield, 100, free)
    assert charge(shield, 1, free).retry_after == 7 * DAY


def test_rows_are_split_by_label_caller_and_day(billed, rate_limits):
    shield = billed(by="group.org", overage="unlimited")
    ann, bob = (Caller(name, groups={"org": "acme"}) for name in ("ann", "bob"))
    assert charge(shield, 90, ann, labels={"model": "small", "region": "eu"})
    rate_limits.advance(DAY)
    assert charge(shield, 30, bob, labels={"model": "large"})
    assert charge(shield, 5, ann)
    assert charge(shield, 1, Caller("eve", groups={"org": "other"}))
    acme = {"subject": "group:org/acme"}
    by_model = {"small": (90, 0, 0), "large": (10, 0, 20), None: (0, 0, 5)}
    assert parts(shield, by="label.model", **acme) == by_model
    assert parts(shield, by="caller", **acme) == {ANN: (90, 0, 5), "user:bob": (10, 0, 20)}
    assert parts(shield, by="day", **acme) == {"2027-01-15": (90, 0, 0), "2027-01-16": (10, 0, 25)}


def test_a_rule_on_requests_records_callers_and_no_strangers(billing, rate_limits):
    limit = {"anonymous": "9/day", "default": "5/second; 99/month", "staff": "unlimited"}

    def identify(request):
        return request.headers.get("x-user") and Caller("ann", tier=request.headers["x-user"])

    rules = [{"name": "plan", "limit": limit, "refund_on": [404]}]
    app, shield = shielded(**billing, rules=rules, identify=identify)
    for tier in ["free"] * 7 + ["staff"] * 2:
        response = call(app, headers={"x-user": tier})
    assert "x-ratelimit-limit" not in response.headers
    call(app, "/missing", headers={"x-user": "staff"})
    call(app)
    assert parts(shield) == {ANN: (7, 0, 0)}


def test_a_meter_without_a_quota_is_recorded_by_the_month(billed):
    shield = billed("50/minute")
    assert [charge(shield, 30).allowed for _ in "ab"] == [True, False]
    assert periods(shield, "current") == {ANN: (utc(2027, 1, 1), utc(2027, 2, 1), 30)}
    assert [usage.limit for usage in shield.usage_sync(ANN)] == ["50/minute"]


def test_a_charge_with_an_id_is_recorded_once(billed):
    shields = [billed(), billed()]
    for shield in shields * 2:
        assert charge(shield, 10, id="job-7")
    assert parts(shields[0]) == {ANN: (10, 0, 0)}


def test_labels_that_a_client_chooses_are_bounded_and_lose_no_usage(billed):
    shield = billed("9000/month")
    for n in range(1500):
        labels = {"model": f"m{n % 2}", "trace": f"{n}\0" + "x" * 5000}
        assert charge(shield, 1, labels=labels)
    traces = parts(shield, by="label.trace")
    assert (len(traces), traces["(other)"]) == (201, (1300, 0, 0))
    assert max(map(len, traces)) == 100
    assert parts(shield, by="label.model") == {"m0": (750, 0, 0), "m1": (750, 0, 0)}


def test_a_report_of_many_pages_has_each_customer_once(billed):
    shield = billed()
    for n in range(1100):
        assert charge(shield, 1 + n % 3, f"user:{n}", labels={"model": "small"})
    expected = sorted((f"user:{n}", 1 + n % 3) for n in range(1100))
    for by in (None, "label.model"):
        assert [(r.subject, r.used) for r in shield.operator.report("plan", by=by)] == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"rule": "plna"}, 'did you mean "plan"'),
        ({"rule": "plan", "period": "last"}, "previous"),
        ({"rule": "plan", "by": "model"}, '"label.model"'),
    ],
)
def test_a_report_that_cannot_be_made_is_an_error(billed, arguments, words):
    with pytest.raises(ValueError, match=words):
        billed().operator.report(**arguments)


def test_the_commands_grant_and_report(billing, weirlock):
    rules = [{"name": "plan", "meter": "tokens", "limit": "10/month"}]
    shield = Shield(**billing, rules=rules)
    assert charge(shield, 0)
    ledger = [] if billing["ledger"] is True else ["--ledger", billing["ledger"]["url"]]

    def run(*arguments):
        return weirlock(*arguments, *ledger, on=billing).stdout

    assert "Nothing is recorded" in run("usage", "plan")
    assert "1000 more credits" in run("grant", ANN, "plan", "1_000", "--id", "p1", "--for", "30d")
    assert "nothing was changed" in run("grant", ANN, "plan", "1000", "--id", "p1")
    formulas = ["=1+1", "+1", "-1", "@A1", '\t=HYPERLINK("a,b")']
    for label in formulas:
        assert charge(shield, 5, labels={"model": label})
    shield.operator.report("plan")

    rows = list(csv.DictReader(run("usage", "plan", "--by=label.model", "--csv").splitlines()))
    assert {row["part"] for row in rows} == {"'" + text.replace("\t", " ") for text in formulas}
    (row,) = csv.DictReader(run("usage", "plan", "--csv").splitlines())
    assert [row[name] for name in ("subject", "used", "credits")] == [ANN, "25", "15"]
    assert row["period_start"].endswith("-01T00:00:00Z")
    assert json.loads(run("usage", "plan", "--json"))["rows"][0]["included"] == 10
    assert run("usage", "plan").splitlines()[1].split()[3:] == ["25", "10", "15", "0"]


def test_writes_follow_customers_and_not_requests(tmp_path):
    rules = [{"name": "plan", "meter": "tokens", "limit": "9000/month"}]
    shield = Shield(ledger={"url": f"sqlite://{tmp_path}/ledger"}, rules=rules)
    for _ in range(3000):
        charge(shield, 2)
    shield.operator.report("plan")
    with closing(sqlite3.connect(tmp_path / "ledger")) as database:
        rows, used = database.execute("SELECT COUNT(*), SUM(used) FROM weirlock_usage").fetchone()
        (batches,) = database.execute("SELECT COUNT(*) FROM weirlock_posted").fetchone()
    assert (rows <= 2, batches < 30, used) == (True, True, 6000)


def test_a_change_of_plan_hides_no_period(billed, rate_limits):
    shield = billed({"free": "10/day", "pro": "100/month"}, overage={"pro": 1000})
    assert charge(shield, 600, Caller("ann", tier="pro"))
    rate_limits.move_to(datetime(2027, 2, 1, 5, tzinfo=timezone.utc))
    assert charge(shield, 1, Caller("ann", tier="free"))
    rate_limits.advance(86400)
    for by in (None, "caller"):
        report = shield.operator.report("plan", "previous", by=by)
        assert [(row.period_end.day, row.used, row.overage) for row in report] == [
            (1, 600, 500),
            (2, 1, 0),
        ]


def test_an_unlimited_tier_is_recorded_by_the_month_beside_daily_plans(billed, rate_limits):
    shield = billed({"free": "10/day", "enterprise": "unlimited"})
    assert charge(shield, 600, Caller("ann", tier="enterprise"))
    rate_limits.move_to(datetime(2027, 2, 1, 5, tzinfo=timezone.utc))
    assert parts(shield, "previous") == {ANN: (600, 0, 0)}
