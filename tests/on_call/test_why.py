"""For each way to be stopped: `why` names it, and `unblock` lifts it or says what does."""

import json
import re
import time
from urllib.parse import urlencode

import pytest
from fastapi import HTTPException, Request
from rigs.asgi import call, shielded
from rigs.processes import wait_until

from weirlock import BadCredential, Caller, solve_challenge

ADDRESS = "192.0.2.1"
CURL = {"user-agent": "curl/8.9.1"}
ACME = {"x-api-key": "acme"}
BROWSER = {"accept": "text/html", "sec-fetch-mode": "navigate"}


async def identify(request):
    key = request.headers.get("x-api-key")
    if key and key.startswith("wrong"):
        raise BadCredential
    return key and Caller(key, groups={"org": "big"})


class App:
    def __init__(self, store, **settings):
        challenge = {"difficulty": 1}
        self.app, self.shield = shielded(
            identify=identify, challenge=challenge, **store, **settings
        )
        self.operator = self.shield.operator

    def get(self, path="/", headers=(), **options):
        return call(self.app, path, headers={**CURL, **dict(headers)}, **options)

    def asker(self, *arguments, times=0, **options):
        """Makes a request so many `times`, and returns a function that makes it again."""
        for _ in range(times):
            self.get(*arguments, **options)
        return lambda: self.get(*arguments, **options).status_code

    def earn_pass(self):
        problem = self.get("/signup").json()
        answer = urlencode({"altcha": solve_challenge(problem["challenge"])}).encode()
        headers = {"content-type": "application/x-www-form-urlencoded"}
        reply = self.get(problem["submit"], headers, method="POST", body=answer)
        return {"weirlock-pass": reply.json()["pass"]}

    def guard_logins(self):
        guard = self.shield.login_guard(per_account="3/hour", per_address="50/hour")

        @self.app.get("/login")
        async def login(request: Request, password: str):
            attempt = await guard.attempt(request, "ann")
            if password != "right":
                raise HTTPException(401)
            attempt.succeeded()


def own_limit(store):
    site = App(store, limit="2/hour")
    return site, ADDRESS, site.asker(times=2)


def daily_quota(store):
    site = App(store, limit="2/day")
    return site, "user:acme", site.asker("/", ACME, times=2)


def cost_that_does_not_fit(store):
    site = App(store, rules=[{"name": "a", "limit": "10/hour", "cost": 6}])
    return site, ADDRESS, site.asker(times=1)


def groups_limit(store):
    site = App(store, rules=[{"name": "a", "by": "group.org", "limit": "2/hour"}])
    site.asker("/", {"x-api-key": "colleague"}, times=2)
    return site, "user:acme", site.asker("/", ACME)


def callers_address(store):
    site = App(store, rules=[{"name": "a", "by": "ip", "limit": "2/hour"}])
    return site, "user:acme", site.asker("/", ACME, times=2)


def composite_key(store):
    site = App(store, rules=[{"name": "a", "by": ["caller", "query.q"], "limit": "2/hour"}])
    return site, "user:acme", site.asker("/?q=1", ACME, times=2)


def recipients_limit(store):
    site = App(store, rules=[{"name": "a", "by": "query.to", "limit": "2/hour"}])
    return site, "user:acme", site.asker("/?to=ann", ACME, times=2)


def everyones_limit(store):
    site = App(store, rules=[{"name": "a", "by": "global", "limit": "2/hour"}])
    site.asker(peer="198.51.100.1", times=2)
    return site, "user:acme", site.asker("/", ACME)


def networks_budget(store):
    rule = {"name": "a", "by": "network", "limit": "2/hour", "on_exceed": "challenge"}
    site = App(store, rules=[rule])
    site.asker(peer="192.0.2.99", times=2)
    return site, ADDRESS, site.asker()


def manual_ban(store):
    site = App(store)
    site.operator.ban("user:acme")
    return site, "user:acme", site.asker("/", ACME)


def ban_on_a_range(store):
    site = App(store)
    site.operator.ban("192.0.2.0/24")
    return site, ADDRESS, site.asker()


def automatic_ban(store):
    site = App(store, limit="2/hour", ban={"after": "1/minute"})
    wait_until(lambda: site.get() and site.operator.bans())
    return site, ADDRESS, site.asker()


def banned_pass(store):
    site = App(store, limit="100/hour", rules=[{"match": "/signup", "challenge": "always"}])
    # It earns its pass elsewhere, or that challenge would be on this address's record too.
    site.get = lambda *a, get=site.get, **k: get(*a, **{"peer": "198.51.100.1", **k})
    shown = site.earn_pass()

    @site.app.get("/me")
    async def me(request: Request):
        return site.shield.decision(request).subject

    site.operator.ban(site.get("/me", shown).json())
    return site, ADDRESS, site.asker("/", shown, peer=ADDRESS)


def denied(store):
    site = App(store, deny="192.0.2.0/24")
    return site, ADDRESS, site.asker()


def barred(store):
    site = App(store, bots={"bad_credentials": "3/hour", "weights": {"login_failure": 0}})
    wait_until(lambda: site.get("/", {"x-api-key": "wrong"}).status_code == 429)
    return site, ADDRESS, site.asker("/", ACME)


def risky(store):
    site = App(store, bots=True)
    for path in ("/.env", "/.git/config", "/wp-config.php"):
        site.get(path)
    return site, ADDRESS, site.asker()


def tightened(store):
    site = App(store, limit="100/hour", bots={"tighten_at": 10, "challenge_at": 100})
    site.get("/.env")
    return site, ADDRESS, site.asker(times=20)


def scanners_headers(store):
    site = App(store, bots=True)
    return site, ADDRESS, site.asker("/", {"user-agent": "sqlmap/1.9"})


def always_challenged(store):
    site = App(store, rules=[{"match": "/", "challenge": "always"}])
    return site, ADDRESS, site.asker()


def surge(store):
    site = App(store, bots={"login": "GET /login", "login_surge": "5/hour"})
    site.app.get("/login", status_code=401)(lambda: None)
    for number in range(10):
        site.get("/login?password=x", peer=f"198.51.100.{number}")
    wait_until(lambda: site.operator.why(ADDRESS).blocked_by)
    return site, ADDRESS, site.asker("/login")


def failed_logins_from_elsewhere(store):
    site = App(store)
    site.guard_logins()
    site.asker("/login?password=x", peer="198.51.100.1", times=3)
    return site, "account:ann", site.asker("/login?password=right")


def failed_logins_at_home(store):
    site = App(store)
    site.guard_logins()
    site.get("/login?password=right")
    site.asker("/login?password=x", times=3)
    return site, "account:Ann", site.asker("/login?password=right")


def too_many_keys(store):
    site = App(store, rules=[{"name": "a", "by": "query.q", "limit": "9/hour"}])
    return site, ADDRESS, site.asker("/?" + "&".join(f"q={n}" for n in range(40)))


# Each with its causes, and a word of the fix if `unblock` is not that.
CASES = {
    own_limit: ({"limit"}, None),
    daily_quota: ({"quota"}, "weirlock reset user:acme"),
    cost_that_does_not_fit: ({"limit"}, None),
    groups_limit: ({"limit"}, None),
    callers_address: ({"limit"}, None),
    composite_key: ({"limit"}, None),
    recipients_limit: ({"limit"}, "weirlock unblock 'by:~"),
    everyones_limit: ({"limit"}, "weirlock allow user:acme"),
    networks_budget: ({"budget"}, "weirlock allow ip:192.0.2.1"),
    manual_ban: ({"ban"}, None),
    ban_on_a_range: ({"ban"}, "weirlock unban ip:192.0.2.0/24"),
    automatic_ban: ({"ban", "limit"}, None),
    banned_pass: ({"ban"}, None),
    denied: ({"deny"}, "`deny`"),
    barred: ({"bad_credentials"}, None),
    risky: ({"risk"}, None),
    tightened: ({"limit"}, None),
    scanners_headers: ({"headers"}, "weirlock allow"),
    always_challenged: ({"challenge"}, "weirlock allow"),
    surge: ({"surge"}, "weirlock allow"),
    failed_logins_from_elsewhere: ({"login_guard"}, None),
    failed_logins_at_home: ({"login_guard"}, None),
    too_many_keys: ({"request"}, "fewer values"),
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_why_names_the_cause_and_unblock_lifts_it_or_says_what_does(case, store, weirlock):
    (causes, fix), (site, subject, ask) = CASES[case], case(store)
    assert ask() in (403, 429)
    assert {block.cause for block in site.operator.why(subject).blocked_by} == causes

    def seen_from_outside():
        """The command has no policy file. On Redis, notes come a moment after their refusal."""
        assert ask() in (403, 429)
        why = json.loads(weirlock("why", subject, "--json", on=store).stdout)
        return {block["cause"] for block in why["blocked_by"]} == causes and why

    why = wait_until(seen_from_outside)
    assert re.match("The next request would be (refused|challenged): ", why["summary"])
    assert (fix or "weirlock unblock") in why["blocked_by"][0]["fix"]

    said = weirlock("unblock", subject, on=store, status=int(fix is not None)).stdout
    if fix:
        assert ("Lifted" in said, fix in said) == (False, True)
        assert ask() in (403, 429)
    else:
        assert said.startswith("Lifted: ")
        assert said.endswith("The next request would pass.\n")
        # One at a time, as hammering would earn a new ban.
        wait_until(lambda: site.operator.why(subject).blocked_by == [] and ask() == 200)


@pytest.mark.parametrize("case", [own_limit, everyones_limit, surge, failed_logins_at_home])
def test_a_block_is_known_before_it_has_refused_the_subject(case, store):
    site, subject, _ = case(store)
    assert {block.cause for block in site.operator.why(subject).blocked_by} == CASES[case][0]


@pytest.mark.parametrize("case", [barred, failed_logins_at_home])
def test_reset_lifts_a_bar_and_the_login_guard(case, store, weirlock):
    site, subject, ask = case(store)
    wait_until(lambda: "full quota again" in weirlock("reset", subject, on=store).stdout)
    wait_until(lambda: ask() == 200)
    assert site.operator.why(subject).blocked_by == []


def test_unblock_leaves_the_months_quota_and_the_neighbours_alone(store):
    site = App(store, limit="2/hour; 100/month")
    site.operator.ban("user:evil")
    assert site.asker("/", {"x-api-key": "evil"})() in (403, 429)
    site.asker(times=2)
    assert site.operator.why(ADDRESS).related == ["user:evil"]
    done = site.operator.unblock(ADDRESS)
    assert ([block.rule for block in done.lifted], done.remaining) == (["site"], [])
    assert [usage.used for usage in site.operator.why(ADDRESS).limits] == [2]
    assert [ban.subject for ban in site.operator.bans()] == ["user:evil"]


@pytest.mark.parametrize(
    "settings",
    [
        {"limit": "2/hour", "mode": "shadow", "deny": ADDRESS},
        {"rules": [{"name": "a", "limit": "2/hour", "mode": "shadow"}]},
        {"rules": [{"name": "a", "limit": "2/minute", "max_wait": "1m"}]},
        {"rules": [{"name": "a", "by": "global", "limit": "2/hour", "on_exceed": "challenge"}]},
        {"bots": {"mode": "shadow"}, "limit": "9/hour"},
    ],
    ids=["shadow policy", "shadow rule", "waiting", "budget for strangers", "shadow score"],
)
def test_what_would_not_stop_a_customer_is_no_block(settings, store, weirlock):
    site = App(store, **settings)
    subject = "user:acme" if "global" in str(settings) else ADDRESS
    site.get("/.env")
    site.get("/.git/config")

    def seen_from_outside():
        return json.loads(weirlock("why", ADDRESS, "--json", on=store).stdout)

    why = wait_until(lambda: subject != ADDRESS or seen_from_outside()["limits"])
    assert site.operator.why(subject).blocked_by == []
    assert json.loads(weirlock("why", subject, "--json", on=store).stdout)["blocked_by"] == []
    if "'mode': 'shadow'" in str(settings) and "bots" not in settings:
        assert [usage["shadow"] for usage in why] == [True]


def test_an_allowance_lifts_every_block(store):
    site, subject, ask = automatic_ban(store)
    site.operator.allow(subject, duration="1h")
    assert (site.operator.why(subject).blocked_by, ask()) == ([], 200)


def test_the_reference_on_a_refusal_page_finds_the_subject_and_its_address(store, weirlock):
    site, _, ask = groups_limit(store)
    page = site.get("/", {**ACME, **BROWSER}).text
    reference = re.search(r"<code[^>]*>(.*?)</code>", page)[1]
    assert reference == f"group:org/big ip:{ADDRESS}"
    site.operator.ban(ADDRESS)
    blocks = site.operator.why(reference).blocked_by
    assert [block.cause for block in blocks] == ["ban", "limit"]
    assert f"unblock '{reference}'" in blocks[0].fix
    wait_until(lambda: "2/hour" in weirlock("why", *reference.split(), on=store).stdout)
    weirlock("unblock", *reference.split(), on=store)
    wait_until(lambda: ask() == 200)


def test_requests_in_flight_are_a_block(store):
    site = App(store, rules=[{"name": "a", "meter": "jobs", "concurrent": 1}])
    with site.shield.hold("jobs", "user:acme"):
        (block,) = site.operator.why("user:acme").blocked_by
        assert (block.cause, block.rule, block.seconds_left) == ("concurrency", "a", None)
    wait_until(lambda: site.operator.why("user:acme").blocked_by == [])


def test_a_fix_is_safe_to_paste_whatever_the_id(store):
    site = App(store)
    site.operator.ban("user:a|reboot")
    assert (
        site.operator.why("user:a|reboot").blocked_by[0].fix.endswith("unblock 'user:a|reboot'`.")
    )


def test_a_reference_finds_the_bar_on_its_address(store):
    site, _, ask = barred(store)
    (lifted,) = site.operator.unblock(f"user:acme ip:{ADDRESS}").lifted
    assert (lifted.cause, ask()) == ("bad_credentials", 200)


def test_an_idle_worker_knows_of_an_allowance_at_its_first_request(redis, weirlock):
    store = {"store": redis.url, "store_timeout": "10s"}
    site = App(store)
    site.operator.ban(ADDRESS)
    assert site.get("/", ACME).status_code == 429

    def is_idle():
        before = redis.client.info("commandstats")["cmdstat_get"]["calls"]
        time.sleep(1.2)
        return redis.client.info("commandstats")["cmdstat_get"]["calls"] == before

    wait_until(is_idle)
    weirlock("allow", "user:acme", "--for", "1h", on=store)
    assert site.get("/", ACME).status_code == 200
