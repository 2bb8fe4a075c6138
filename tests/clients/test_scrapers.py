"""Swarms, slow walkers and impostors, beside the people and bots that must get through."""

import base64
import hashlib
import html
import json
import re
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from rigs.processes import free_port
from rigs.publisher import Publisher
from rigs.shop import CHROME, IMAGE, NAVIGATION, SCRIPT, fetched
from rigs.visitors import address

from weirlock import PolicyError, Shield

GPTBOT = {"user-agent": "Mozilla/5.0 (compatible; GPTBot/1.2; +https://openai.com/gptbot)"}
HTTPS = {"x-forwarded-proto": "https"}


def budget(by, limit="100/hour sliding-log", **more):
    return [{"name": "budget", "by": by, "limit": limit, "on_exceed": "challenge", **more}]


@pytest.fixture
def crawlers(tmp_path):
    (tmp_path / "ranges.json").write_text('{"prefixes": [{"ipv4Prefix": "203.0.113.0/24"}]}')
    return {"GPTBot": tmp_path / "ranges.json"}


@pytest.mark.parametrize("shop", ["router in sight"], indirect=True)
def test_a_swarm_gets_its_budget_and_nobody_else_is_refused(shop, crawlers):
    site = shop(rules=budget("global"), bots={"crawlers": crawlers})
    swarm = [site.client(SCRIPT, address(number)) for number in range(2000)]
    assert [bot(after=0).status_code for bot in swarm].count(200) == 100
    assert site.client({"x-api-key": "valid-acme"})().status_code == 200
    assert site.client(GPTBOT, "203.0.113.9")().status_code == 200
    person = site.client(SCRIPT)
    assert {person.solving(person).status_code for _ in range(150)} == {200}
    assert person.challenges == 1


@pytest.mark.parametrize("peer", ["198.51.100.{}", "2001:db8:7:{}::1"])
def test_moving_about_in_a_network_gains_nothing(shop, peer):
    site = shop(rules=budget("network", "20/hour"))
    assert [site.client(SCRIPT, peer.format(n))().status_code for n in range(60)].count(200) == 20
    assert site.client(SCRIPT)().status_code == 200


def test_a_slow_walker_must_solve_again_for_each_quota(shop):
    walker = shop(rules=budget("caller", "30/day sliding-log")).client(SCRIPT)
    assert [walker(f"/repo/{n}", after=10).status_code for n in range(40)].count(200) == 30
    for number in range(90):
        assert walker.solving(lambda n=number: walker(f"/repo/{n}", after=10)).status_code == 200
    assert walker.challenges == 3


def test_a_swarm_that_shares_a_pass_shares_its_quota(shop):
    rules = [*budget("global", "0/hour"), {"name": "each", "limit": "5/day"}]
    site = shop(rules=rules, challenge={"difficulty": 1, "passes": "1/hour"})
    for solver in (site.client(SCRIPT), site.client(SCRIPT)):
        assert solver.solving(solver).status_code == 200
    swarm = [site.client(solver.headers, address(number)) for number in range(20)]
    assert [bot().status_code for bot in swarm].count(200) == 4


def agent(text):
    return {**CHROME, "user-agent": text}


def is_challenged_as(shop, category, headers, **bots):
    site = shop(bots={"categories": {category: "challenge"}, **bots})
    return site.client({**headers, "accept": "*/*"})().status_code == 429


HEADLESS = agent(CHROME["user-agent"].replace("Chrome/", "HeadlessChrome/"))
EDITOR = agent(CHROME["user-agent"].replace("Chrome/", "Code/1.99.0 Chrome/") + " Electron/34")


@pytest.mark.parametrize(
    "headers",
    [
        HEADLESS,
        {**SCRIPT, "sec-ch-ua": '"HeadlessChrome";v="140", "Chromium";v="140"'},
        {**SCRIPT, "signature-agent": '"https://agent.example"'},
    ],
)
def test_automation_is_only_scored_until_the_owner_chooses(shop, headers):
    assert shop().client(headers)().status_code == 200
    assert is_challenged_as(shop, "automation", headers)


def test_people_are_not_automation(shop):
    assert not any(is_challenged_as(shop, "automation", each) for each in (SCRIPT, EDITOR))


@pytest.mark.parametrize("name", ["Amazonbot/0.1", "meta-externalfetcher/1.1", "ClaudeBot/1.0"])
def test_ai_crawlers_are_known(shop, name):
    assert is_challenged_as(shop, "ai_crawler", agent(f"Mozilla/5.0 (compatible; {name})"))


def test_ai_robots_txts_list_is_read_by_whole_names(shop, tmp_path):
    names = ["Gobbler.ai", "Nibble Bot", "Code", "Spider"]
    file = tmp_path / "robots.json"
    file.write_text(json.dumps({name: {"operator": "Acme"} for name in names}), "utf-8-sig")
    texts = {
        "Mozilla/5.0 (compatible; gobbler.AI/2; +https://a.example)": True,
        "Nibble Bot": True,
        "Code/1.0": True,
        "Gobblerxai/2": False,
        "Sogou web spider/4.0": False,
        EDITOR["user-agent"]: False,
    }
    found = {t: is_challenged_as(shop, "ai_crawler", agent(t), agents_file=file) for t in texts}
    assert found == texts


SAFARI = agent("Mozilla/5.0 (Macintosh) AppleWebKit/605.1.15 Version/18.1 Safari/605.1.15")
WEBVIEW = "Mozilla/5.0 (Linux; Android 14; wv) AppleWebKit/537.36 Version/4.0 Chrome/140.0 Mobile"
CLAIMS = {
    "requests over HTTPS": ({**CHROME, **HTTPS, "accept": "*/*"}, True),
    "Node's fetch": ({**CHROME, "accept-language": "*", "sec-fetch-mode": "cors"}, True),
    "Node's fetch with a language": ({**CHROME, "sec-fetch-mode": "cors"}, True),
    "axios": ({**CHROME, "accept-encoding": "gzip, compress, deflate, br"}, True),
    "a script as Safari": ({"user-agent": SAFARI["user-agent"]}, True),
    "a browser": ({**SCRIPT, **HTTPS, "accept-encoding": "gzip, deflate, br, zstd"}, False),
    "plain HTTP": ({**CHROME, "accept": "*/*", "x-forwarded-proto": "http"}, False),
    "a WebSocket": ({**CHROME, **HTTPS, "sec-websocket-version": "13"}, False),
    "a webview whose app fetches": ({**agent(WEBVIEW), **HTTPS}, False),
    "Safari's media player": ({**SAFARI, **HTTPS, "range": "bytes=0-1"}, False),
    "an old Safari": ({**agent(SAFARI["user-agent"].replace("18.1", "15.6")), **HTTPS}, False),
    "an old Chrome": ({**agent(CHROME["user-agent"].replace("140", "49")), **HTTPS}, False),
}


@pytest.mark.parametrize("claim", CLAIMS)
def test_only_a_script_contradicts_its_browser(shop, claim):
    (headers, is_script), site = CLAIMS[claim], shop()
    site.client(headers)("/.env")
    assert ("contradiction" in site.shield.operator.why("192.0.2.1").reasons) == is_script


def test_a_verified_bot_has_one_quota_and_is_never_banned(shop, crawlers):
    rules = [{"name": "gptbot", "when": {"caller": "bot:GPTBot"}, "limit": "5/hour"}]
    site = shop(rules=rules, bots={"crawlers": crawlers})
    replies = [site.client(GPTBOT, f"203.0.113.{n}")(after=1) for n in range(40)]
    assert [reply.status_code for reply in replies] == [200] * 5 + [429] * 35
    assert replies[-1].json()["violated-policies"] == ["gptbot"]
    assert site.client(SCRIPT, "203.0.113.1")().status_code == 200
    assert "challenge" in site.client(GPTBOT)().json()

    operator = site.shield.operator
    assert {usage.rule: usage.remaining for usage in operator.why("bot:gptbot").limits}[
        "gptbot"
    ] == 0
    operator.reset("BOT:GPTBot")
    site.clock.advance(2)
    assert site.client(GPTBOT, "203.0.113.1")().status_code == 200


def test_a_list_that_cannot_be_fetched_makes_no_impostor(shop):
    site = shop(bots={"crawlers": {"GPTBot": f"http://127.0.0.1:{free_port()}/gptbot.json"}})
    assert site.client(GPTBOT, "203.0.113.1")().status_code == 200


def encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Signer:
    """It signs by the text of RFC 9421, with no library of Weirlock's."""

    def __init__(self):
        self.key = Ed25519PrivateKey.generate()
        jwk = {
            "crv": "Ed25519",
            "kty": "OKP",
            "x": encoded(self.key.public_key().public_bytes_raw()),
        }
        self.id = encoded(hashlib.sha256(json.dumps(jwk, separators=",:").encode()).digest())
        self.jwk = jwk
        self.directory = json.dumps({"keys": [{"kty": "unknown"}, {**jwk, "use": "sig"}]})

    def headers(self, *, host="shop.test", age=0, life=60, covers=(), url="https://a.test", key=""):
        created, name = int(time.time()) - age, '"signature-agent"' + f';key="{key}"' * bool(key)
        parts = {'"@authority"': host, name: f'"{url}"', **dict(covers)}
        inputs = f"({' '.join(parts)});created={created};expires={created + life}"
        inputs += f';keyid="{self.id}";alg="ed25519";tag="web-bot-auth"'
        lines = [*map(": ".join, parts.items()), f'"@signature-params": {inputs}']
        signature = base64.b64encode(self.key.sign("\n".join(lines).encode())).decode()
        return {
            **SCRIPT,
            "host": host,
            "signature-agent": f'{key}="{url}"' if key else f'"{url}"',
            "signature-input": f"sig1={inputs}",
            "signature": f"sig1=:{signature}:",
        }


def is_verified_as(name, shop, directories, headers):
    rules = [{"name": "bot", "when": {"caller": f"bot:{name}"}, "limit": "77/hour"}]
    site = shop(
        rules=rules, bots={"signatures": {"hosts": "shop.test", "directories": directories}}
    )
    return site.client(headers)("/").headers["x-ratelimit-limit"] == "77"


def test_a_directory_that_lists_anothers_key_gets_none_of_its_traffic(shop):
    signer = Signer()
    with Publisher(signer.directory) as thief, Publisher(signer.directory) as owner:
        directories = {"A": thief.url, "Owner": owner.url, "Z": f"{thief.url}?again"}
        origin = owner.url.rsplit("/", 2)[0]
        assert is_verified_as("owner", shop, directories, signer.headers(url=origin))
        assert not is_verified_as("a", shop, directories, signer.headers(url="https://a.test"))


@pytest.mark.parametrize(
    ("members", "is_good"),
    [
        ({"kid": "short"}, True),
        ({"nbf": 1, "exp": 2**32}, True),
        ({"exp": 1_700_000_000}, False),
        ({"exp": 1_700_000_000_000}, False),
        ({"nbf": 2**32}, False),
    ],
)
def test_a_key_goes_by_its_kid_and_its_dates(shop, members, is_good):
    signer = Signer()
    signer.id = members.get("kid", signer.id)
    with Publisher(json.dumps({"keys": [{**signer.jwk, **members}]})) as directory:
        assert is_verified_as("a", shop, {"A": directory.url}, signer.headers()) == is_good


def test_only_a_good_signature_from_a_listed_directory_makes_a_bot(shop):
    signer, stranger = Signer(), Signer()
    with Publisher(signer.directory) as listed, Publisher(stranger.directory) as named:
        signatures = {"hosts": "Shop.test", "directories": {"Agent": listed.url}}
        rules = [{"name": "bot", "when": {"caller": "bot:agent"}, "limit": "77/hour"}]
        site = shop(rules=rules, bots={"signatures": signatures})
        request = {'"@method"': "GET", '"@target-uri"': "https://shop.test/repo/a%20b?c=d"}
        good = [signer.headers(), signer.headers(key="sig1"), signer.headers(covers=request)]
        bad = [
            stranger.headers(url=named.url),
            signer.headers(host="other.test"),
            {**signer.headers(host="other.test"), "host": "shop.test"},
            signer.headers(age=600),
            signer.headers(age=-600),
            signer.headers(age=90_000, life=10**6),
            signer.headers(covers={'"@path"': "/other"}),
            {**signer.headers(), "signature": stranger.headers()["signature"]},
            {**signer.headers(), "signature-input": "sig1=(" * 100},
        ]
        replies = [site.client(headers)("/repo/a%20b?c=d") for headers in (*good, *bad)]
        assert named.fetches == 0
    limits = [reply.headers["x-ratelimit-limit"] for reply in replies]
    assert limits == ["77"] * len(good) + ["300"] * len(bad)


@pytest.mark.parametrize(
    ("bots", "complaint"),
    [
        ({"signatures": {"directories": {"A": "keys.json"}}}, 'give its "hosts"'),
        ({"signatures": {"hosts": "https://a.test", "directories": {}}}, "your site's names"),
        ({"signatures": {"hosts": "a.test", "directories": {"A": __file__}}}, "JSON"),
        ({"traps": "/**"}, "front page"),
    ],
)
def test_what_cannot_work_is_an_error(bots, complaint):
    with pytest.raises(PolicyError, match=complaint):
        Shield(bots=bots)


def test_a_trap_stops_whoever_walks_into_it(shop):
    scraper = shop(bots={"traps": "/repo/private/**"}).client(SCRIPT)
    assert [scraper(path).status_code for path in ("/", "/repo/private/1", "/")] == [200, 429, 429]
    assert scraper.solving(scraper).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {**NAVIGATION, "sec-purpose": "prefetch;prerender"},
        {**SCRIPT, "x-moz": "prefetch"},
        IMAGE,
        {**fetched("navigate", "iframe", "text/html"), "sec-fetch-site": "cross-site"},
        {**SCRIPT, "sec-fetch-site": "cross-site"},
        {**CHROME, "accept": "*/*", "host": "shop.test", "referer": "http://other.test/"},
    ],
)
def test_a_trap_spares_a_browser_that_was_sent_there(shop, headers):
    person = shop(bots={"traps": "/trap/**"}).client(headers)
    assert {person(f"/trap/{name}").status_code for name in "abcd"} == {404}
    assert person.risk == 0


@pytest.fixture
def waiter(shop):
    site = shop(rules=[{"name": "gate", "challenge": "always"}], challenge={"no_script_wait": "5s"})
    return site.client({**NAVIGATION, "sec-fetch-site": "same-origin"})


def ticket_in(page):
    return re.search(r'content="5; url=(/\.weirlock/wait\?[\w-]+)"', page.text)[1]


def test_waiting_earns_a_pass_once_and_not_early(waiter):
    ticket = ticket_in(waiter("/repo/caf%C3%A9?q=%22x"))
    early = waiter(ticket, after=2)
    assert (early.status_code, early.headers["refresh"]) == (429, "3")
    granted = waiter(ticket, after=3)
    cookie = {"cookie": granted.headers["set-cookie"].partition(";")[0]}
    target = waiter(granted.headers["location"], headers=cookie).headers["location"]
    assert target == "/repo/caf%C3%A9?q=%22x"
    assert waiter(target, headers=cookie).status_code == 200

    again = waiter(ticket)
    assert (again.headers["location"], again.headers.get("set-cookie")) == (target, None)


def test_a_browser_that_has_blocked_cookies_can_start_again(waiter):
    check = waiter(ticket_in(waiter("/repo/a")), after=5).headers["location"]
    page = waiter(check).text
    assert "Allow cookies" in page
    link = html.unescape(re.search(r'<a href="([^"]+)">Try again', page)[1])
    assert waiter(link).headers["location"] == "/repo/a"


def test_a_form_is_not_told_that_a_page_will_open(waiter):
    page = waiter("/login", method="POST").text
    without_scripts = re.search(r"<noscript><p>(.*?)</p>", page)[1]
    assert "gone through" in without_scripts
    assert "open" not in without_scripts.lower()


def test_a_ticket_that_is_old_or_changed_earns_nothing(waiter):
    ticket = ticket_in(waiter("/"))
    assert waiter(ticket[:-2] + "AA", after=5).status_code == 400
    assert "set-cookie" not in waiter(ticket, after=600).headers


@pytest.mark.parametrize("path", ["//evil.test/", "/%5Cevil.test", "/%09/evil.test"])
def test_a_ticket_leads_to_no_other_site(waiter, path):
    target = waiter(ticket_in(waiter(path)), after=600).headers["location"]
    assert re.fullmatch(r"/[\w%][\w%./]+", target)


def test_there_is_no_waiting_unless_it_is_turned_on(shop):
    client = shop(rules=[{"name": "gate", "challenge": "always"}]).client(NAVIGATION)
    assert "refresh" not in client().text
    assert client("/.weirlock/wait?x").status_code == 404
