"""What each release has stored still opens, whole. `rigs/formats.py` says how it was made."""

import json
from pathlib import Path

import pytest
from fastapi import FastAPI
from rigs.asgi import call, ok
from rigs.formats import ACME, MOMENT, SECRET, hammer, restore, shop

from weirlock import Shield

VERSIONS = sorted(policy.parent for policy in Path(__file__).parent.glob("*/app.toml"))
COUNTED = dict.fromkeys(["token-bucket", "fixed-window", "sliding-log", "sliding-window"], 3)
COUNTED |= {"monthly": 3, "tokens": 15_000}


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def folder(request, rate_limits):
    rate_limits.move_to(MOMENT)
    return request.param


@pytest.fixture(params=["local", "redis"])
def kind(request):
    return request.param


@pytest.fixture
def reopened(folder, kind, tmp_path, request):
    redis = request.getfixturevalue("redis") if kind == "redis" else None
    return shop(folder, restore(folder, tmp_path, redis))


def test_counts_are_explained(reopened):
    def used(subject):
        return {usage.rule: usage.used for usage in reopened[1].operator.why(subject).limits}

    assert used("192.0.2.1") == {**COUNTED, "passes": 1, "submissions": 1}
    assert used("2001:db8::2") == COUNTED
    assert used("user:acme") == {**COUNTED, "GET /items/{id}": 3}
    assert used("global") == {"everyone": 9}
    assert used("account:ann") == {"login per account": 3}


def test_counting_goes_on(reopened):
    app, shield = reopened
    assert [call(app, "/counted", headers=ACME).status_code for _ in range(8)] == [200] * 7 + [429]
    assert call(app, "/items/8", headers=ACME).headers["x-ratelimit-remaining"] == "6"
    assert shield.check_sync("10/day", "a job").remaining == 6
    call(app, "/login", method="POST")
    assert shield.operator.why("account:ann").limits[0].used == 4
    used = {usage.rule: usage.used for usage in shield.operator.why("user:acme").limits}
    assert (used["monthly"], used["tokens"]) == (10, 50_000)


def test_bans_and_allowances_hold(reopened):
    app, shield = reopened
    assert [(ban.subject, ban.reason, ban.seconds_left) for ban in shield.operator.bans()] == [
        ("ip:192.0.2.2", "ignored Retry-After on match /hammered (ban 1)", 600),
        ("ip:198.51.100.0/24", "a scraper, über alles", None),
        ("user:mallory", "", 7200),
    ]
    peers = ["192.0.2.2", "198.51.100.8", "198.51.100.9"]
    assert [call(app, "/counted", peer=peer).status_code for peer in peers] == [429, 429, 200]


def test_the_next_ban_is_a_second_one(reopened, rate_limits):
    app, shield = reopened
    rate_limits.advance(602)
    hammer(app, "192.0.2.2", rate_limits)
    assert shield.operator.why("192.0.2.2").bans[0].seconds_left == 1200


def test_risk_is_kept_with_what_the_client_has_asked_for(reopened):
    app, shield = reopened
    # This was the weight. Under a higher one, the probe would count as faded, and so again.
    shield.configure(bots={"weights": {"probe": 25}})
    before = shield.operator.why("192.0.2.3").reasons
    call(app, "/.env", peer="192.0.2.3", headers={"user-agent": "curl/8"})
    assert shield.operator.why("192.0.2.3").reasons == before == {"probe": 25, "miss": 8, "walk": 1}


def test_a_pass_from_the_stores_secret_holds(reopened, folder, kind):
    passes = json.loads((folder / "store-passes.json").read_text())
    for whose, shown in passes.items():
        reply = call(reopened[0], "/gated", headers={"cookie": f"weirlock_pass_shop={shown}"})
        assert reply.status_code == (200 if whose == kind else 429)


def test_a_pass_holds_until_it_expires(folder, rate_limits):
    app, _ = shop(folder, "memory://", secret=SECRET)
    shown = {"weirlock-pass": (folder / "pass.txt").read_text().strip()}
    rate_limits.advance(4 * 3600 - 1)
    assert call(app, "/gated", headers=shown).status_code == 200
    rate_limits.advance(1)
    assert call(app, "/gated", headers=shown).status_code == 429


def test_a_policy_with_every_key_means_the_same(folder, weirlock):
    policy = folder / "every-key.toml"
    rules = json.loads(weirlock("check", policy, "--json").stdout)["rules"]
    assert {rule["rule"]: rule["shadow"] for rule in rules} == {
        "site": False,
        "search": False,
        "match POST /signup": False,
        "trial": True,
    }

    app = Shield.from_file(policy).install(FastAPI())
    app.get("/{path:path}")(ok)

    def quota(path, **options):
        reply = call(app, path, **options)
        return reply.status_code, reply.headers.get("ratelimit")

    assert quota("/users/7/posts/1") == (200, '"search";r=8;t=60')
    assert quota("/search", headers={"x-key": "the key"}) == (200, '"site";r=5999;t=1')
    assert quota("/static/a.css") == quota("/", peer="198.51.100.1") == (200, None)
    assert quota("/", peer="10.0.0.1", headers={"forwarded": "for=203.0.113.7"}) == (403, None)
    assert quota("/", headers={"user-agent": "Gobbler/1"}) == (200, '"bots ai_crawler";r=0;t=60')
    assert call(app, "/signup", method="POST").json()["captcha"]["provider"] == "turnstile"
    shown = {"weirlock-pass": (folder / "pass.txt").read_text().strip()}
    assert call(app, "/signup", method="POST", headers=shown).status_code == 405
