"""Limits for a tier or for everyone, switched modes, and the audit trail."""

import json

import pytest
from rigs.asgi import call, ok, shielded, statuses
from rigs.processes import wait_until

from weirlock import Caller

LIMIT = {"anonymous": "5/hour", "free": "10/hour", "default": "20/hour", "pro": "unlimited"}


def identify(request):
    if name := request.headers.get("x-user"):
        own = {"site": "77/hour"} if name == "own" else None
        return Caller(name, tier=name.rstrip("2"), limits=own)


def limits(app, *names):
    replies = [call(app, headers={"x-user": name} if name else {}) for name in names]
    return [int(reply.headers.get("x-ratelimit-limit", 0)) for reply in replies]


def test_a_subject_beats_its_tier_which_beats_everyone(store, weirlock):
    app, shield = shielded(limit=LIMIT, identify=identify, **store)
    everybody = ["", "free", "free2", "gold", "pro", "own"]
    assert limits(app, *everybody) == [5, 10, 10, 20, 0, 77]
    wait_until(lambda: "site" in weirlock("why", "user:free", on=store).stdout)
    weirlock("limit", "user:free2", "site", "40/hour", on=store)
    weirlock("limit", "TIER:Free", "site", "30/hour", "--for", "1h", on=store)
    weirlock("limit", "everyone", "site", "8/hour", "--for", "1h", on=store)
    wait_until(lambda: limits(app, "pro") == [8])
    assert limits(app, *everybody) == [8, 30, 40, 8, 8, 77]
    (usage,) = json.loads(weirlock("why", "user:free", "--json", on=store).stdout)["limits"]
    assert (usage["limit"], usage["used"]) == ("30/hour", 2)

    shield.operator.set_limit("tier:default", "site", "50/hour")
    assert shield.operator.clear_limit("everyone", "site")
    assert limits(app, *everybody) == [5, 30, 40, 50, 0, 77]
    assert [each.subject for each in shield.operator.overrides()][:2] == [
        "tier:default",
        "tier:free",
    ]


def test_a_tier_has_a_limit_under_a_rule_without_tiers(store):
    app, shield = shielded(limit="9/hour", identify=identify, **store)
    shield.operator.set_limit("tier:free", "site", "1/hour")
    assert limits(app, "free", "pro", "") == [1, 9, 9]
    assert [block.cause for block in shield.operator.why("user:free").blocked_by] == ["limit"]


def test_what_could_have_no_effect_is_refused():
    _, shield = shielded(limit=LIMIT)
    with pytest.raises(ValueError, match='did you mean "free"'):
        shield.operator.set_limit("tier:fre", "site", "1/hour")
    with pytest.raises(ValueError, match='did you mean "site"'):
        shield.operator.set_mode("sit", "shadow")
    with pytest.raises(ValueError, match="not a subject"):
        shield.operator.ban("everyone")


def test_a_rule_is_switched_for_a_while(store, weirlock, rate_limits):
    rules = [
        {"name": "strict", "match": "/", "limit": "1/day"},
        {"name": "trial", "match": "/new", "limit": "1/day", "mode": "shadow"},
    ]
    app, shield = shielded(rules=rules, **store)
    app.get("/new")(ok)
    assert statuses(app, "/", "/", "/new", "/new") == [200, 429, 200, 200]
    shield.operator.set_mode("strict", "shadow", duration="1m")
    shield.operator.set_mode("trial", "enforce")
    assert statuses(app, "/", "/new") == [200, 429]
    assert [block.rule for block in shield.operator.why("192.0.2.1").blocked_by] == ["trial"]

    rate_limits.advance(61)
    assert shield.operator.clear_mode("trial")
    assert (statuses(app, "/", "/new"), shield.operator.modes()) == ([429, 200], [])


def test_the_command_switches_a_rule_on_every_host(store, weirlock):
    app, _ = shielded(limit="1/day", **store)
    assert statuses(app, "/", "/") == [200, 429]
    wait_until(lambda: "site" in weirlock("why", "192.0.2.1", on=store).stdout)
    said = weirlock("mode", "site", "shadow", "--for", "1h", on=store).stdout
    assert said == 'The rule "site" is in shadow mode for 1h.\n'
    wait_until(lambda: statuses(app, "/") == [200])
    assert "shadow" in weirlock("mode", on=store).stdout
    weirlock("mode", "site", "--clear", on=store)
    weirlock("mode", "site", "--clear", on=store, status=1)


def test_every_change_is_recorded_with_what_it_replaced(store, weirlock):
    app, shield = shielded(limit="2/day", **store)
    statuses(app, "/", "/")
    operator = shield.operator
    operator.ban("user:a", reason="<fraud>")
    assert "--yes" in weirlock("ban", "user:a", "--for", "1h", on=store, status=2).stderr
    weirlock("ban", "user:a", "--for", "1h", "--yes", on=store)
    operator.unblock("user:a")
    operator.allow("user:a", duration="1h")
    operator.disallow("user:a")
    operator.set_limit("user:a", "site", "5/day")
    operator.set_limit("user:a", "site", "6/day")
    operator.set_mode("site", "shadow")
    operator.reset("192.0.2.1")

    changes = operator.audit()
    actions = ["reset", "mode", "limit", "limit", "disallow", "allow", "unblock", "ban", "ban"]
    assert [change.action for change in changes] == actions
    assert changes[0].replaced == '2 used of 2/day under "site"'
    assert (changes[2].detail, changes[2].replaced) == ("6/day without end", "5/day without end")
    assert changes[-2].replaced == "a ban without end (<fraud>)"
    assert (changes[-1].who[:4], changes[-2].who[:4] != "app@") == ("app@", True)
    assert operator.audit("192.0.2.1") == changes[:1]
    listed = json.loads(weirlock("audit", "--json", on=store).stdout)["audit"]
    assert [each["id"] for each in listed] == [change.id for change in changes]


def test_the_trail_outlasts_the_journal_and_is_bounded(redis):
    operator = shielded(store=redis.url, store_timeout="10s")[1].operator
    for number in range(5010):
        operator.unban(f"user:{number}")
    changes = operator.audit()
    assert (len(changes), changes[0].subject) == (5000, "user:5009")


def test_a_change_is_undone_once_and_not_over_a_later_one(store, weirlock):
    app, shield = shielded(limit="3/month", **store)
    operator = shield.operator
    operator.ban("user:a", reason="fraud")
    operator.ban("user:a", duration="1h", reason="oops")
    second, first = (str(change.id) for change in operator.audit())
    assert "later change" in weirlock("undo", first, on=store, status=2).stderr
    weirlock("undo", second, on=store)
    assert [(ban.reason, ban.seconds_left) for ban in operator.bans()] == [("fraud", None)]
    assert "undone already" in weirlock("undo", second, on=store, status=2).stderr

    statuses(app, "/", "/")
    operator.reset("192.0.2.1")
    assert statuses(app, "/") == [200]
    weirlock("undo", str(operator.audit()[0].id), on=store)
    assert statuses(app, "/") == [429]


def test_a_refusal_counts_once_under_its_cause():
    rules = [
        {"name": "search", "match": "/search", "limit": "1/hour"},
        {"name": "gate", "match": "/gate", "challenge": "always"},
        {"name": "shut", "match": "/shut", "deny": True},
    ]
    app, shield = shielded(limit="999/hour", rules=rules, ban={"after": "1/minute"})
    statuses(app, "/gate", "/shut", "/search")
    wait_until(lambda: call(app, "/search") and shield.operator.bans())
    statuses(app, "/", "/")

    counts = {"decisions": {}, "rule_decisions": {}}
    for line in shield.metrics().splitlines():
        name, _, rest = line.removeprefix("weirlock_").partition("_total{")
        if name in counts and '"allow"' not in rest and not rest.endswith(" 0"):
            labels, count = rest.split("} ")
            counts[name][tuple(labels.split('"')[1::4])] = int(count)
    assert sum(counts["rule_decisions"].values()) == sum(counts["decisions"].values())
    causes = [("ban", "search"), ("challenge", "gate"), ("deny", "shut"), ("throttle", "search")]
    assert sorted(counts["rule_decisions"]) == causes
