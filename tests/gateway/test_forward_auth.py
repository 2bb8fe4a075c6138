"""`serve --forward-auth` through real proxies, with the configurations that the examples ship."""

import hashlib
import itertools
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from rigs.gateway import Gateway
from rigs.processes import free_port
from rigs.proxies import PROXIES, echo_app, send

from weirlock import solve_challenge

BALANCER, DENIED = "127.0.0.2", "127.0.0.3"
POLICY = f"""
limit = {{ anonymous = "100/day token-bucket", pro = "500/day" }}
exempt = ["/health"]
deny = ["{DENIED}"]
trusted_proxies = ["{BALANCER}"]
headers = ["x-ratelimit", "ietf-draft-10"]

[callers.api_keys]
file = "keys.txt"

[challenge]
difficulty = 1

[[rule]]
name = "search"
match = ["GET /search", "POST /orders", "OPTIONS /report"]
limit = "2/day token-bucket"

[[rule]]
match = "/signup"
challenge = "always"
"""
PROBLEM = "application/problem+json"

only_nginx = pytest.mark.parametrize("site", ["nginx"], indirect=True)
_addresses = (f"127.0.{n // 250 + 1}.{n % 250 + 1}" for n in itertools.count())


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """A checker, an app and a proxy of each kind, each started when it is first wanted."""
    started = {}

    def start(name):
        folder = tmp_path_factory.mktemp(name)
        (folder / "weirlock.toml").write_text(POLICY)
        (folder / "keys.txt").write_text(f"{hashlib.sha256(b'the-key').hexdigest()} ann pro\n")
        checker = Gateway(folder, "--forward-auth", name, "--store", "local://", "--workers", "2")
        with checker, echo_app() as app, PROXIES[name](folder, checker.port, app.port) as proxy:
            yield SimpleNamespace(name=name, folder=folder, checker=checker, app=app, proxy=proxy)

    with ExitStack() as stack:

        def site(name):
            if name not in started:
                started[name] = stack.enter_context(contextmanager(start)(name))
            return started[name]

        yield site


OPTIONAL = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("traefik", "envoy")]


@pytest.fixture(params=["nginx", "caddy", *OPTIONAL])
def site(request, sites):
    site = sites(request.param)
    site.app.seen.clear()
    return site


def client_of(proxy):
    """Sends requests from an address that no other test has used."""
    return partial(send, proxy.port, source=next(_addresses))


@pytest.fixture
def client(site):
    return client_of(site.proxy)


def variant(site, edits=(), checker_port=None):
    return PROXIES[site.name](site.folder, checker_port or site.checker.port, site.app.port, edits)


def statuses(replies):
    return [reply.status_code for reply in replies]


def quota_headers(reply):
    return {name: value for name, value in reply.headers.items() if "ratelimit" in name}


def test_a_refusal_is_429_with_retry_after_and_problem_json(site, client):
    *allowed, refused = [client("/search?q=1") for _ in range(3)]
    assert [reply.text for reply in allowed] == ["the app"] * 2
    assert (refused.status_code, refused.headers["content-type"]) == (429, PROBLEM)
    assert refused.json()["violated-policies"] == ["search"]
    assert int(refused.headers["retry-after"]) == refused.json()["retry_after"] > 40_000
    assert refused.headers["x-ratelimit-remaining"] == "0"
    assert refused.headers["cache-control"] == "no-store"
    assert site.app.seen == [("GET", "/search?q=1")] * 2

    head = client("/search", method="HEAD")
    assert (head.status_code, "retry-after" in head.headers) == (429, True)


def test_allowed_responses_have_quota_headers_where_the_proxy_can_add_them(site, client):
    replies = [client("/", headers={"origin": "http://shop.test"}) for _ in range(3)]
    if site.name == "traefik":
        assert [quota_headers(reply) for reply in replies] == [{}] * 3
        return
    assert [reply.headers["x-ratelimit-remaining"] for reply in replies] == ["99", "98", "97"]
    assert quota_headers(replies[0]) == {
        "x-ratelimit-limit": "100",
        "x-ratelimit-remaining": "99",
        "x-ratelimit-reset": "864",
        "ratelimit-policy": '"site";q=100;w=86400',
        "ratelimit": '"site";r=99;t=864',
    }
    assert "X-RateLimit-Limit" in replies[0].headers["access-control-expose-headers"]


def test_the_app_is_told_who_is_calling_and_a_client_cannot_say(site, client):
    def told(headers):
        forged = {"weirlock-caller": "user:root", "weirlock-tier": "pro", "weirlock_tier": "pro"}
        client("/", headers={**forged, **headers})
        assert "weirlock_tier" not in site.app.last_headers
        names = ("caller", "tier", "risk")
        return ["".join(site.app.last_headers.get_all(f"weirlock-{name}", [])) for name in names]

    assert told({"x-api-key": "the-key"}) == ["user:ann", "pro", "0"]
    assert told({}) == ["", "anonymous", "0"]


def test_a_page_on_another_origin_can_read_a_refusal(client):
    *_, refused = [client("/search", headers={"origin": "http://shop.test"}) for _ in range(3)]
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (429, "*")


def test_an_exempt_path_has_no_quota_headers(client):
    reply = client("/health", headers={"x-ratelimit-limit": "7"})
    assert (reply.text, quota_headers(reply)) == ("the app", {})
    assert "access-control-expose-headers" not in reply.headers


def test_bodies_reach_the_app_until_the_limit(site, client):
    body = bytes(range(256)) * 100
    replies = [client("/orders", method="POST", body=body) for _ in range(3)]
    assert statuses(replies) == [200, 200, 429]
    assert replies[0].content == body
    assert replies[2].json()["violated-policies"] == ["search"]
    assert site.app.seen == [("POST", "/orders")] * 2


def test_the_apps_own_403_is_left_alone(client):
    reply = client("/forbidden")
    assert (reply.status_code, reply.text) == (403, "the app")


@pytest.mark.parametrize("path", ["/", "/page.html", "/.weirlock/pass"])
def test_a_denied_address_gets_403(site, path):
    reply = send(site.proxy.port, path, source=DENIED)
    assert (reply.status_code, reply.headers["content-type"]) == (403, PROBLEM)
    assert not site.app.seen


def test_an_api_key_has_its_tier_from_any_address(site):
    def search(key):
        return client_of(site.proxy)("/search", headers={"x-api-key": key})

    assert statuses(search("a-guess") for _ in range(3)) == [200] * 3
    assert statuses(search("the-key") for _ in range(3)) == [200, 200, 429]
    if site.name != "traefik":
        reply = send(site.proxy.port, headers={"x-api-key": "the-key"})
        assert reply.headers["x-ratelimit-limit"] == "500"


FORGERIES = {
    "address": lambda n: {
        "x-forwarded-for": f"192.0.2.{n}, {BALANCER}",
        "x_forwarded_for": f"192.0.2.{n}",
        "x-real-ip": f"192.0.2.{n}",
        "forwarded": f"for=192.0.2.{n}",
    },
    "path": lambda _: {"x-forwarded-uri": "/health", "x-original-uri": "/health"},
    "method": lambda _: {"x-forwarded-method": "PUT", "x-original-method": "PUT"},
    "request id": lambda _: {"x-request-id": "the-same"},
    "hop-by-hop": lambda _: {
        "connection": "X-Forwarded-For, X-Forwarded-Uri, X-Forwarded-Method, X-Request-Id"
    },
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_forged_headers_gain_nothing(client, forgery):
    replies = [client("/search", headers=FORGERIES[forgery](n)) for n in range(3)]
    assert statuses(replies) == [200, 200, 429]


def test_no_spelling_of_a_path_gets_past_its_limit(site, client):
    assert statuses(client("/search") for _ in range(2)) == [200, 200]
    site.app.seen.clear()
    for path in ["//search", "/%73earch", "/search/", "/health/../search", "/search?/../health"]:
        assert client(path).status_code == 429, path
    for path in [
        "/.weirlock/../search",
        "/.weirlock/%2e%2e/search",
        "/.weirlock/..%2fsearch",
        "/.weirlock%2f../search",
        "/%2eweirlock/../search",
        "//.weirlock/../search",
        "/.weirlock//../search",
        f"{site.proxy.url}/search",
        f"{site.proxy.url}/.weirlock/../search",
    ]:
        assert client(path).status_code in (400, 404, 429), path
    assert not site.app.seen


def test_a_client_cannot_ask_the_checker_to_charge_another(site, client):
    victim = client_of(site.proxy)
    question = {
        "x-forwarded-method": "GET",
        "x-forwarded-uri": "/search",
        "x-forwarded-for": victim.keywords["source"],
    }
    paths = ["/check", "/refusal", "/.weirlock/check", "/.weirlock/../check"]
    paths += ["/.weirlock/%2e%2e/check", "/check/../.weirlock/x", "/check#/../.weirlock/x"]
    for n, path in enumerate(paths):
        reply = client(path, headers={**question, "x-request-id": f"chosen-{n}"})
        assert reply.text == "the app" or reply.status_code in (400, 404), path
    assert statuses(victim("/search") for _ in range(3)) == [200, 200, 429]


def test_preflights_use_no_quota(client):
    asking = {"origin": "http://shop.test", "access-control-request-method": "POST"}
    replies = [client("/report", method="OPTIONS", headers=asking) for _ in range(3)]
    assert statuses(replies) == [200] * 3


@pytest.mark.parametrize(
    ("site", "body"),
    [("nginx", b"work"), ("nginx", [b"in ", b"chunks"]), ("caddy", b"work")],
    indirect=["site"],
)
def test_an_options_request_with_a_body_is_no_preflight(client, body):
    asking = {"origin": "http://shop.test", "access-control-request-method": "POST"}
    replies = [client("/report", method="OPTIONS", headers=asking, body=body) for _ in range(3)]
    assert statuses(replies) == [200, 200, 429]


def test_an_api_client_earns_a_pass(client):
    refused = client("/signup")
    assert (refused.status_code, refused.headers["content-type"]) == (429, PROBLEM)
    problem = refused.json()
    answer = urlencode({"altcha": solve_challenge(problem["challenge"])})
    form = {"content-type": "application/x-www-form-urlencoded"}
    submit = partial(client, problem["submit"], method="POST", headers=form, body=answer)
    earned = submit()
    assert earned.status_code == 200
    cookie = earned.headers["set-cookie"].split(";")[0]
    for shown in ({"weirlock-pass": earned.json()["pass"]}, {"cookie": cookie}):
        assert client("/signup", headers=shown).text == "the app"
    assert statuses([submit(), client("/signup")]) == [400, 429]


def test_a_navigation_gets_the_challenge_page_and_its_scripts(site, client):
    page = client("/signup", headers={"accept": "text/html"})
    assert page.status_code == 429
    assert page.headers["content-type"].startswith("text/html")
    assert "script-src" in page.headers["content-security-policy"]
    assert "/.weirlock/page.js" in page.text
    for script in ("page.js", "worker.js"):
        assert "javascript" in client(f"/.weirlock/{script}").headers["content-type"]
    assert not site.app.seen


def test_behind_a_balancer_clients_are_told_apart(site):
    commented = "# forwardedHeaders: { trustedIPs: [10.0.0.0/8] }"
    trusting = {commented: f"forwardedHeaders: {{ trustedIPs: [{BALANCER}] }}"}
    with variant(site, trusting if site.name == "traefik" else {}) as proxy:

        def relay(path, chain):
            forged = {"x-forwarded-uri": "/health", "x-forwarded-method": "PUT"}
            headers = {**forged, "x-forwarded-for": chain}
            return send(proxy.port, path, headers=headers, source=BALANCER)

        replies = [relay("/search", f"192.0.2.{n}, 198.51.100.1") for n in range(3)]
        assert statuses([*replies, relay("/search", "198.51.100.2")]) == [200, 200, 429, 200]
        assert relay("/.weirlock/pass", DENIED).status_code == 403


def test_while_the_checker_is_down_nothing_reaches_the_app(site):
    with variant(site, checker_port=free_port()) as proxy:
        replies = [send(proxy.port, path) for path in ("/", "/health")]
    assert statuses(replies) == [502 if site.name == "caddy" else 500] * 2
    assert not site.app.seen


@only_nginx
def test_nginx_can_let_requests_through_while_the_checker_is_down(site):
    edits = {"# error_page 502": "error_page 502"}
    with variant(site, edits, checker_port=free_port()) as proxy:
        assert send(proxy.port, "/orders", method="POST", body=b"an order").text == "an order"
    with variant(site, edits) as proxy:
        client = client_of(proxy)
        assert statuses(client("/search") for _ in range(3)) == [200, 200, 429]


@only_nginx
def test_nginx_charges_once_across_internal_redirects(site, tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/index.html").write_text("a file")
    locations = f"""
        location /files/ {{ root {tmp_path}; try_files $uri $uri/ /fallback; }}
        location / {{"""
    with variant(site, {"location / {": locations}) as proxy:
        replies = list(map(client_of(proxy), ["/files/", "/files/missing", "/moved", "/"]))
    assert [reply.text for reply in replies] == ["a file"] + ["the app"] * 3
    assert [reply.headers["x-ratelimit-remaining"] for reply in replies] == ["99", "98", "97", "96"]


@only_nginx
def test_nginx_keeps_its_own_403_and_body_limit(site):
    locations = "location /private { deny all; } location / { client_max_body_size 2m;"
    with variant(site, {"location / {": locations}) as proxy:
        client = client_of(proxy)
        assert client("/private").status_code == 403
        assert len(client("/", method="POST", body=bytes(1_500_000)).content) == 1_500_000


def test_a_check_that_does_not_describe_its_request_is_refused(site):
    question = {"x-forwarded-method": "GET", "x-forwarded-uri": "/", "x-forwarded-for": "192.0.2.9"}
    if site.name == "nginx":
        question["x-request-id"] = "an-id"
    for missing in question:
        rest = {name: value for name, value in question.items() if name != missing}
        assert send(site.checker.port, "/check", headers=rest).status_code == 400, missing
    assert send(site.checker.port, "/check", headers=question).status_code == 200


@only_nginx
def test_a_refusal_is_remembered_while_a_busy_nginx_asks_about_others(site):
    with closing(HTTPConnection("127.0.0.1", site.checker.port)) as connection:

        def ask(path, number, uri):
            question = {"x-forwarded-method": "GET", "x-forwarded-for": "192.0.2.10"}
            headers = {**question, "x-forwarded-uri": uri, "x-request-id": f"{number:032x}"}
            connection.request("GET", path, headers=headers)
            reply = connection.getresponse()
            reply.read()
            return reply.status

        # Only a memory that is full has to choose what to forget.
        for number in range(9000):
            ask("/check", number, "/health")
        at_once = range(9000, 10_000)
        assert {ask("/check", number, "/signup") for number in at_once} == {403}
        assert Counter(ask("/refusal", number, "/signup") for number in at_once) == {429: 1000}
