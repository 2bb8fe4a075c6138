"""Challenges and passes."""

import base64
import hashlib
import json
import os
import re
import time
from urllib.parse import urlencode

import pytest
from fastapi import Depends, FastAPI
from fastapi.responses import PlainTextResponse
from rigs import answers
from rigs.asgi import call, ok, shielded
from rigs.captcha import Provider
from rigs.processes import wait_until

from weirlock import PolicyError, solve_challenge

GATED = [{"name": "gate", "match": "/", "challenge": "always"}]
SECRET, OTHER_SECRET = "a" * 32, "b" * 32
PROVIDERS = [
    ("turnstile", "cf-turnstile-response", "timeout-or-duplicate"),
    ("hcaptcha", "h-captcha-response", "already-seen-response"),
    ("recaptcha", "g-recaptcha-response", "timeout-or-duplicate"),
]


def gated(challenge=(), **settings):
    return shielded(**{"rules": GATED, **settings}, challenge={"difficulty": 2, **dict(challenge)})


def submit(app, payload, field="altcha", headers=(), **options):
    form, headers = urlencode({field: payload}).encode(), {"host": "127.0.0.1:80", **dict(headers)}
    return call(app, "/.weirlock/pass", method="POST", body=form, headers=headers, **options)


def solved(app, **options):
    return solve_challenge(call(app, **options).json()["challenge"])


def earn(app, **options):
    return {"weirlock-pass": submit(app, solved(app, **options), **options).json()["pass"]}


def test_a_solution_earns_a_pass_for_the_header_or_the_cookie(store):
    app, _ = gated(limit="2/hour", **store)
    refused = call(app)
    assert (refused.status_code, refused.headers["cache-control"]) == (429, "no-store")
    assert refused.headers["content-type"] == "application/problem+json"
    assert refused.json()["submit"] == "/.weirlock/pass"
    assert "retry-after" not in refused.headers

    earned = submit(app, solved(app), headers={"origin": "https://shop.test"})
    cookie, *attributes = earned.headers["set-cookie"].split("; ")
    assert attributes == ["Max-Age=14400", "Path=/", "HttpOnly", "SameSite=Lax", "Secure"]
    shown = [{"weirlock-pass": earned.json()["pass"]}, {"cookie": f"a=b; {cookie}; c=d"}] * 2
    replies = [call(app, headers=each, peer=f"10.0.0.{n}") for n, each in enumerate(shown)]
    assert [reply.status_code for reply in replies] == [200, 200, 429, 429]
    assert replies[2].json()["detail"] == "Rate limit exceeded"
    assert call(app, headers=earn(app)).status_code == 200


def test_a_pass_stands_in_for_the_address_only_in_rules_by_caller():
    app, shield = gated(rules=[*GATED, {"name": "ip", "limit": "1/hour", "by": "ip"}])
    first, second = earn(app), earn(app)
    assert [call(app, headers=shown).status_code for shown in (first, second)] == [200, 429]
    shield.operator.ban("192.0.2.2")
    assert call(app, headers=first, peer="192.0.2.2").json()["detail"] == "Client is banned"


def test_a_pass_has_a_score_of_its_own(store, rate_limits):
    app, _ = shielded(bots=True, challenge={"difficulty": 2}, **store)
    tool = {"user-agent": "sqlmap/1.9"}
    one, other = ({**tool, **earn(app, headers=tool)} for _ in range(2))
    assert [call(app, f"/gone{n}", headers=one).status_code for n in range(14)][-2:] == [404, 429]
    assert call(app, headers=other).status_code == 200


def test_work_rises_with_risk_and_with_each_pass_up_to_a_cap(store, rate_limits):
    app, _ = gated({"difficulty": 10, "passes": "6/hour"}, bots=True, **store)

    def difficulty(agent="curl/8"):
        reply = call(app, headers={"user-agent": agent})
        return reply.json()["challenge"]["parameters"]["cost"]

    assert (difficulty(), difficulty("sqlmap/1")) == (10, 12)
    hoarded, seen = solved(app), []
    for _ in range(5):
        earn(app)
        seen.append(difficulty())
    assert seen == [15, 20, 25, 30, 35]

    harder = submit(app, hoarded)
    assert harder.status_code == 429
    assert submit(app, solve_challenge(harder.json()["challenge"])).status_code == 200
    assert difficulty("sqlmap/1") == 40
    past_the_cap = solved(app)
    assert [submit(app, past_the_cap).status_code for _ in range(2)] == [200, 400]
    rate_limits.advance(3600)
    assert difficulty() == 10


def with_an_easy_prefix(payload):
    payload["challenge"]["parameters"]["keyPrefix"] = "0"
    return json.loads(base64.b64decode(solve_challenge(payload["challenge"])))


def with_the_right_key_for_another_counter(payload):
    given = payload["challenge"]["parameters"]
    password, salt = bytes.fromhex(given["nonce"]) + bytes(4), bytes.fromhex(given["salt"])
    key = hashlib.pbkdf2_hmac("sha256", password, salt, given["cost"])
    return {**payload, "solution": {"counter": 0, "derivedKey": key.hex()}}


def changed(**parameters):
    def change(payload):
        payload["challenge"]["parameters"].update(parameters)
        return payload

    return change


@pytest.mark.parametrize(
    "cheat",
    [
        with_an_easy_prefix,
        with_the_right_key_for_another_counter,
        changed(cost=1),
        changed(cost=2**32 - 1),
        changed(expiresAt=2**40),
        lambda payload: {**payload, "challenge": {**payload["challenge"], "signature": None}},
        lambda payload: [payload],
    ],
)
def test_a_changed_solution_is_refused(cheat):
    app, _ = gated()
    honest = solved(app)
    payload = cheat(json.loads(base64.b64decode(honest)))
    assert submit(app, base64.b64encode(json.dumps(payload).encode())).status_code == 400
    assert [submit(app, honest).status_code for _ in range(2)] == [200, 400]


def test_solutions_and_passes_expire(rate_limits):
    app, _ = gated({"pass_lifetime": "10m"})
    shown, late = earn(app), solved(app)
    rate_limits.advance(302)
    assert submit(app, late).json()["detail"] == "The challenge has expired"
    assert call(app, headers=shown).status_code == 200
    rate_limits.advance(298)
    assert call(app, headers=shown).status_code == 429


def test_a_forged_pass_is_no_pass():
    app, _ = gated()
    real = earn(app)["weirlock-pass"]
    forged = [real[:i] + ("B" if real[i] == "A" else "A") + real[i + 1 :] for i in range(len(real))]
    for text in [*forged, "", real[:-4], real + "AAAA", "é" * 9000]:
        assert call(app, headers={"weirlock-pass": text}).status_code == 429


def test_secrets_rotate_and_are_bound_to_the_app(monkeypatch):
    old, _ = gated(secret=SECRET, name="shop")
    shown, solution = earn(old), solved(old)
    monkeypatch.setenv("WEIRLOCK_SECRET", f"{OTHER_SECRET}, {SECRET}")
    both, _ = gated(name="shop")
    assert call(both, headers=shown).status_code == 200
    assert call(gated(secret=OTHER_SECRET, name="shop")[0], headers=earn(both)).status_code == 200
    for stranger, _ in (gated(secret=OTHER_SECRET, name="shop"), gated(name="blog")):
        assert call(stranger, headers=shown).status_code == 429
        assert submit(stranger, solution).status_code == 400
    assert submit(both, solution).status_code == 200


def test_wrong_answers_earn_a_ban_and_submissions_are_bounded(store, rate_limits):
    app, _ = gated(ban={"after": "3/minute"}, **store)
    assert submit(app, "x" * 17_000).status_code == 413
    replies, wrong = [], answers.wrong(call(app))
    for _ in range(4):
        replies.append(submit(app, wrong).status_code)
        rate_limits.advance(1)
    assert replies == [400, 400, 400, 429]
    flood = [submit(app, "junk", peer="192.0.2.2").status_code for _ in range(61)]
    assert flood[-2:] == [400, 429]


def test_a_navigation_gets_the_page_and_text_stays_text():
    app, _ = gated()
    page = call(app, root='//evil.test/"<x>', headers={"accept": "text/html,*/*"})
    assert (page.status_code, page.headers["content-type"]) == (429, "text/html; charset=utf-8")
    assert re.findall(r' src="(.*?)"', page.text) == ["/evil.test/%22%3Cx%3E/.weirlock/page.js"]
    assert page.headers["content-security-policy"].startswith("default-src 'none'; ")
    script = call(app, headers={"accept": "text/html", "sec-fetch-mode": "cors"})
    assert "challenge" in script.json()


@pytest.mark.parametrize("late", [False, True])
def test_a_route_is_gated_whatever_the_apps_own_429_is(late):
    app, shield = shielded(challenge={"difficulty": 2})
    gate = shield.limit(challenge="always", **({"by": lambda: None} if late else {}))
    app.api_route("/{path:path}", methods=["GET", "POST"], dependencies=[Depends(gate)])(ok)
    app.add_exception_handler(429, lambda *_: PlainTextResponse("slow down", 429))
    earned = submit(app, solved(app, path="/join")).json()["pass"]
    assert call(app, "/join", headers={"weirlock-pass": earned}).status_code == 200


@pytest.mark.parametrize(("name", "field", "spent"), PROVIDERS)
def test_a_captcha_is_verified_with_its_provider(name, field, spent):
    with Provider(spent) as provider:
        keys = {"site_key": "public", "secret_key": "private", "verify_url": provider.url}
        app, _ = gated({"provider": name, **keys})
        problem = call(app).json()
        assert (problem["captcha"]["field"], "challenge" in problem) == (field, False)
        assert "private" not in json.dumps(problem)

        shown = {"weirlock-pass": submit(app, "good", field).json()["pass"]}
        assert call(app, headers=shown).status_code == 200
        site_key = {"sitekey": "public"} if name == "hcaptcha" else {}
        assert provider.forms == [{"secret": "private", "response": "good", **site_key}]
        assert "expired" in submit(app, "good", field).json()["detail"]
        assert "wrong" in submit(app, "bad", field).json()["detail"]

        provider.reply = 200, {"success": True, "hostname": "evil.test"}
        assert submit(app, "good", field).status_code == 400
        provider.reply = 200, {"success": True, "hostname": "127.0.0.1", "score": 0.1}
        assert submit(app, "good", field).status_code == (400 if name == "recaptcha" else 200)


@pytest.mark.parametrize(
    ("name", "secret", "hostname"),
    [
        ("turnstile", "1x0000000000000000000000000000000AA", "example.com"),
        ("hcaptcha", "0x0000000000000000000000000000000000000000", "dummy-key-pass"),
        ("recaptcha", "6LeIxAcTAAAAAGG-vFI1TnRWxMZNFuojJ4WifJWe", "testkey.google.com"),
    ],
)
def test_test_keys_pass_and_a_real_key_needs_its_hostname(name, secret, hostname, caplog):
    with Provider() as provider:
        provider.reply = 200, {"success": True, "hostname": hostname}
        for key, status, warning in [(secret, 200, "keys for tests"), ("real", 400, hostname)]:
            keys = {"site_key": "public", "secret_key": key, "verify_url": provider.url}
            app, _ = gated({"provider": name, **keys})
            field = call(app).json()["captcha"]["field"]
            assert submit(app, "good", field).status_code == status
            wait_until(lambda app=app, warning=warning: call(app) and warning in caplog.text)


@pytest.mark.parametrize(("name", "field", "_"), PROVIDERS)
@pytest.mark.parametrize(
    "reply",
    [
        None,
        (503, "<html>down</html>"),
        (200, {"success": False, "error-codes": ["internal-error"]}),
        (400, {"success": False, "error-codes": ["invalid-input-secret"]}),
    ],
)
def test_proof_of_work_stands_in_for_a_failing_provider(name, field, _, reply, rate_limits, caplog):
    with Provider() as provider:
        provider.reply, provider.hangs = reply, reply is None
        keys = {"site_key": "public", "secret_key": "private", "verify_url": provider.url}
        app, _ = gated({"provider": name, "timeout": "10s" if reply else "50ms", **keys})
        fallback = submit(app, "good", field).json()["challenge"]
        assert submit(app, solve_challenge(fallback)).status_code == 200
        assert "challenge" in call(app).json()
        wait_until(lambda: f"{name} can't be used" in caplog.text)
        assert "private" not in caplog.text
        rate_limits.move_to(time.time() + 61)
        assert "captcha" in call(app).json()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"secret": "hunter2"}, "16 characters at least"),
        ({"challenge": {"provider": "turnstile"}}, 'needs its "site_key"'),
        ({"challenge": {"difficulty": 9, "max_difficulty": 8}}, "from 9 to 10000"),
        ({"challenge": {"template": os.devnull}}, re.escape("put {{weirlock}}")),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(PolicyError, match=message) as caught:
        shielded(**settings)
    assert "hunter2" not in str(caught.value)


def test_a_mounted_app_names_the_gate_of_its_shield():
    app, shield = shielded(challenge={"difficulty": 2})
    inner = FastAPI(dependencies=[Depends(shield.limit(challenge="always", by=lambda: None))])
    inner.get("/join")(ok)
    app.mount("/v1", inner)
    assert call(app, "/v1/join").json()["submit"] == "/.weirlock/pass"


def test_a_rule_shares_no_count_with_a_built_in_limit_of_its_name():
    app, _ = gated(
        rules=[*GATED, {"name": "submissions", "limit": "1/minute", "match": "/", "by": "ip"}]
    )
    shown = earn(app)
    assert [call(app, headers=shown).status_code for _ in range(2)] == [200, 429]
