"""The ledger, balances, holds, debts, profiles, the audit trail, and a host's other files."""

import gzip
import hashlib
import json
import shutil
import time
from pathlib import Path

import pytest
from fastapi import FastAPI, Response
from formats.billing import ANN, Api, app_of, open_shield, restore_ledger, run
from rigs.asgi import call, ok, statuses
from rigs.billing import charge, parts
from rigs.dashboard import Dashboard
from rigs.formats import MOMENT, restore
from rigs.gateway import command
from rigs.machine import Machine
from rigs.processes import wait_until
from rigs.publisher import Publisher

from weirlock import Caller, Shield

FOLDER = Path(__file__).with_name("1-billing")
HOUR = 3600
DAY = 24 * HOUR
INVOICED = {"user:ann": (1000, 20, 0), "user:bob": (200, 0, 30)}


@pytest.fixture(params=["local", "redis"])
def kind(request):
    return request.param


@pytest.fixture
def recorded_store(kind, request, rate_limits, tmp_path):
    rate_limits.move_to(MOMENT)
    return restore(FOLDER, tmp_path, request.getfixturevalue("redis") if kind == "redis" else None)


@pytest.fixture
def shield(recorded_store, kind, tmp_path):
    return open_shield(FOLDER, recorded_store, restore_ledger(FOLDER, kind, tmp_path))


@pytest.fixture
def ledger_alone(rate_limits, tmp_path):
    """A shield with the recorded ledger, and an empty store."""
    rate_limits.move_to(MOMENT)
    ledger = restore_ledger(FOLDER, "local", tmp_path)
    return open_shield(FOLDER, f"local://{tmp_path}/empty", ledger)


def standing(shield, payer):
    plan = next(usage for usage in shield.usage_sync(payer) if usage.rule == "plan")
    return plan.used, plan.remaining, plan.credits, plan.overage


def used(shield, subject):
    return {usage.rule: usage.used for usage in shield.usage_sync(subject)}


def test_the_ledger_reports_usage_by_subject_and_by_label(ledger_alone):
    assert parts(ledger_alone) == INVOICED
    by_model = ledger_alone.operator.report("plan", subject="user:ann", by="label.model")
    assert {row.part: row.used for row in by_model} == {"large": 900, "small": 120}


def test_the_ledger_restores_a_balance_and_knows_its_grants(ledger_alone):
    assert not ledger_alone.operator.grant("user:ann", "plan", 500, id="payment-1")
    wait_until(lambda: standing(ledger_alone, ANN) == (1020, 0, 550, 0))


def test_a_store_has_each_balance_without_its_ledger(recorded_store, tmp_path):
    shield = open_shield(FOLDER, recorded_store, tmp_path / "empty.db")
    assert standing(shield, ANN) == (1020, 0, 550, 0)


def test_billing_goes_on_with_the_credits_that_have_not_ended(shield, rate_limits):
    rate_limits.advance(3 * DAY)
    assert [charge(shield, cost, ANN).allowed for cost in (801, 800)] == [False, True]
    assert parts(shield) == {**INVOICED, "user:ann": (1000, 520, 300)}


def test_a_charge_with_an_id_is_not_repeated(shield):
    assert charge(shield, 900, ANN, id="job-1")
    assert (used(shield, ANN)["plan"], parts(shield)) == (1020, INVOICED)


def test_a_hold_counts_until_it_lapses(shield, rate_limits):
    cy = Caller("cy", tier="free")
    assert not charge(shield, 341, cy)
    rate_limits.advance(HOUR)
    assert charge(shield, 400, cy)


def test_a_profile_has_the_tier_groups_limits_and_billing_day(shield, rate_limits):
    assert shield.charge_sync("seats", "user:ann").remaining == 46
    assert charge(shield, 1, "user:ann").remaining == 849
    assert standing(shield, "user:bob") == (230, 0, 0, 30)
    rate_limits.advance(5 * DAY)
    assert standing(shield, "user:bob") == (0, 200, 0, 0)


def test_overrides_for_a_tier_and_for_everyone_hold(shield):
    overrides = {(o.subject, o.rule, o.limit, o.seconds_left) for o in shield.operator.overrides()}
    assert overrides == {
        ("everyone", "search", "2/day", HOUR),
        ("tier:pro", "search", "5/day", None),
    }
    assert statuses(app_of(shield), *["/search"] * 3) == [200, 200, 429]


def test_a_switched_mode_holds_until_it_ends(shield, rate_limits):
    (mode,) = shield.operator.modes()
    assert (mode.rule, mode.mode, mode.seconds_left) == ("exports", "shadow", 2 * HOUR)
    app = app_of(shield)
    assert statuses(app, "/exports") == [200]
    rate_limits.advance(2 * HOUR + 1)
    assert statuses(app, "/exports") == [429]


def test_the_audit_trail_is_whole(shield):
    trail = shield.operator.audit()
    assert [(entry.action, entry.subject, entry.rule) for entry in trail] == [
        ("ban", "user:mallory", None),
        ("ban", "user:mallory", None),
        ("mode", "everyone", "exports"),
        ("limit", "tier:pro", "search"),
        ("limit", "everyone", "search"),
        ("grant", "user:ann", "plan"),
        ("grant", "user:ann", "plan"),
    ]
    assert ({entry.who for entry in trail}, trail[-1].when) == ({"app@shop"}, MOMENT)
    assert (trail[0].detail, trail[0].replaced) == ("for 3h (second)", "a ban for 1h (first)")
    assert [entry.can_undo for entry in trail[:3]] == [True, False, True]


def test_a_command_without_the_policy_reads_the_lists(recorded_store, kind, rate_limits, tmp_path):
    if kind == "local":
        # The command has the real clock, by which the table's line with the lists' id has expired.
        rate_limits.move_to(time.time())
        (tmp_path / "table.lists").touch()
        shield = open_shield(FOLDER, recorded_store)
        call(app_of(shield))
        wait_until((tmp_path / "table.lists").read_text)
        shutil.copyfile(FOLDER / "table.lists", tmp_path / "table.lists")

    def causes():
        target = ["--name=billing", f"--store={recorded_store}"]
        why = json.loads(command(tmp_path, "why", "203.0.113.7", "--json", *target).stdout)
        return [blocker["cause"] for blocker in why["blocked_by"]]

    assert wait_until(causes) == ["deny"]


def test_a_journal_file_is_posted_once(rate_limits, tmp_path):
    rate_limits.move_to(MOMENT)
    ledger = restore_ledger(FOLDER, "local", tmp_path)
    shield = open_shield(FOLDER, restore(FOLDER, tmp_path), ledger)
    (journal,) = tmp_path.glob("tables/ledger-*")
    for _ in range(2):
        shutil.copyfile(FOLDER / "journal.batch", tmp_path / "whole")
        (tmp_path / "whole").rename(journal / f"{1:036x}.batch")
        wait_until(lambda: parts(shield) and not any(journal.glob("*.batch")))
        assert parts(shield, subject="user:ann", by="label.model")["tiny"] == (0, 40, 0)


def test_a_hosts_debts_are_paid_once(redis, rate_limits, tmp_path):
    rate_limits.move_to(MOMENT)
    url, tables = restore(FOLDER, tmp_path, redis), tmp_path / "tables"
    start = f"shield = open_shield(Path({str(FOLDER)!r}), {url!r})\n"
    pay = "wait_until(lambda: 10 in [each.used for each in shield.usage_sync(ANN)])"
    with Machine(tmp_path) as machine:
        run(machine, start, WEIRLOCK_TABLE_DIR=str(tables))
        (fallback,) = tables.glob("fallback-*.table")
        for _ in range(2):
            fallback.write_bytes(gzip.decompress((FOLDER / "debts.gz").read_bytes()))
            run(machine, start + pay, WEIRLOCK_TABLE_DIR=str(tables))
    assert used(open_shield(FOLDER, url), ANN)["seats"] == 10


def test_a_saved_copy_fills_a_new_table(tmp_path):
    with Machine(tmp_path) as machine:
        run(machine, "spend_on_default_store(1)")
        machine.reboot()
        (copy,) = machine.home.rglob("*.saved")
        shutil.copyfile(FOLDER / "table.saved", copy)
        script = "print(spend_on_default_store(12).operator.bans()[0].reason)"
        assert run(machine, script) == "4 a scraper"


def test_a_fresh_api_settles_a_hold_by_its_id_once(tmp_path):
    hold = (FOLDER / "hold.txt").read_text().strip()
    with Api(tmp_path) as api:
        assert [api.post("settle", id=hold, total=700).status_code for _ in range(2)] == [200, 200]
        arguments = ["usage", "plan", "--by", "label.model", "--json"]
        rows = wait_until(lambda: json.loads(command(tmp_path, *arguments).stdout)["rows"])
    # Only the tier in the id includes as much as 700.
    settled = [(row["subject"], row["part"], row["used"], row["included"]) for row in rows]
    assert settled == [("user:ann", "large", 700, 700)]


def test_a_downloads_answer_has_its_body_and_its_etag(tmp_path):
    tables = tmp_path / "tables"
    tables.mkdir()
    with Publisher() as publisher, Machine(tmp_path) as machine:
        publisher.status = 304
        name = f"download-{hashlib.sha256(publisher.url.encode()).hexdigest()}.answer1"
        shutil.copyfile(FOLDER / "download.answer1", tables / name)
        script = f"""
app = app_of(Shield(limit="9/minute", deny=[{{"url": "{publisher.url}"}}]))
wait_until(lambda: call(app, peer="203.0.113.9").status_code == 403)
"""
        run(machine, script, WEIRLOCK_TABLE_DIR=str(tables))
        assert publisher.fetches == 0
        for copy in set(tables.glob("download-*")) - {tables / name}:
            copy.unlink()
        later = f"RateLimits().move_to(MOMENT.timestamp() + {2 * DAY})"
        run(machine, later + script, WEIRLOCK_TABLE_DIR=str(tables))
        assert publisher.asked_with["if-none-match"] == '"first"'


def test_the_dashboards_tokens_keep_their_roles(tmp_path):
    store = {"store": restore(FOLDER, tmp_path), "name": "billing"}
    with Dashboard(tmp_path, store, "--tokens", FOLDER / "tokens.csv") as dashboard:

        def answers(name):
            headers = {"authorization": f"Bearer the-fixture-token-of-{name}"}
            calls = [("get", "/api/why"), ("post", "/api/unblock"), ("post", "/api/ban")]
            eve = {"subject": "user:eve"}
            return [dashboard.call(*each, eve, headers).status_code for each in calls]

        assert answers("dee") == [401, 401, 401]
        assert answers("cy") == [200, 403, 403]
        assert answers("bob") == [200, 200, 403]
        assert answers("ann") == [200, 200, 200]


def test_a_policy_with_every_added_key_means_the_same(monkeypatch, rate_limits, tmp_path):
    rate_limits.move_to(MOMENT)
    monkeypatch.setenv("FIXTURE_LEDGER", f"sqlite://{tmp_path}/ledger.db")
    shield = Shield.from_file(FOLDER / "added-keys.toml")
    app = shield.install(FastAPI())

    @app.get("/answer")
    async def answer():
        return Response(headers={"x-tokens-used": "25"})

    app.get("/{path:path}")(ok)

    def get(path="/", client="192.0.2.1", **headers):
        headers = {
            "host": "api.shop.test",
            "user-agent": "Shop/1",
            "x-forwarded-for": client,
            **headers,
        }
        return call(app, path, peer="172.16.0.1", headers=headers)

    assert get(**{"cf-ipcountry": "AQ"}).status_code == 403
    assert get(client="203.0.113.1").status_code == 403
    assert "challenge" in get(client="203.0.113.200").json()
    shared = [get("/shared", each) for each in ("192.0.2.1", "192.0.2.2", "198.51.100.1")]
    assert [reply.status_code for reply in shared] == [200, 503, 200]
    assert "ratelimit" not in shared[0].headers
    assert "ratelimit" in get("/answer").headers
    assert {each.rule: each.used for each in shield.operator.why("192.0.2.1").limits} == {
        "answers": 25
    }
    assert "challenge" in get(host="other.test").json()
    assert "challenge" in get(**{"user-agent": "Driver/1"}).json()
    assert [charge(shield, cost).allowed for cost in (151, 150)] == [False, True]
    assert charge(shield, 9000, Caller("bob", tier="pro"))
    assert parts(shield) == {"user:ann": (100, 0, 50), "user:bob": (100, 0, 8900)}
