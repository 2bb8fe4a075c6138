"""How often a host fetches a URL, and what `health` says of one that fails."""

import gzip
import time
from email.utils import formatdate

import pytest
from fastapi import FastAPI
from rigs.asgi import call
from rigs.inputs import MB
from rigs.processes import free_port, wait_until
from rigs.publisher import Publisher
from rigs.site import Site
from rigs.tokens import ACCEPTED, Key, jwks

from weirlock import PolicyError, Shield

PEST = "203.0.113.1"
KEY = Key()


@pytest.fixture
def publisher(rate_limits):
    with Publisher(PEST) as publisher:
        yield publisher


@pytest.fixture
def table(tmp_path):
    """It has a path, since other shields leave nothing on disk under pytest."""
    return {"store": f"local://{tmp_path}/table", "table_size": "4MB"}


@pytest.fixture
def start(publisher, table):
    def start(kind="list"):
        if kind == "list":
            return Site(deny=[{"url": publisher.url}], **table)
        return Site(callers={"jwt": {**ACCEPTED, "url": publisher.url}}, **table)

    return start


@pytest.fixture
def expect_fetch_after(publisher, rate_limits):
    def expect_fetch_after(seconds, *sites):
        before = publisher.fetches
        # The threads look twice a second. The first pause lets the last fetch end.
        for step in (0, seconds * 0.8):
            rate_limits.advance(step)
            assert all(site.get() for site in sites)
            time.sleep(0.6)
        assert publisher.fetches == before
        rate_limits.advance(seconds * 0.25)
        wait_until(lambda: publisher.fetches > before)

    return expect_fetch_after


def test_a_hosts_workers_fetch_once_between_them(publisher, start, expect_fetch_after):
    sites = [start() for _ in range(3)]
    assert ([site.status(peer=PEST) for site in sites], publisher.fetches) == ([403] * 3, 1)
    assert publisher.asked_with["user-agent"].startswith("weirlock/")
    publisher.body = "203.0.113.2"
    expect_fetch_after(3600, *sites)
    wait_until(lambda: [site.status(peer=PEST) for site in sites] == [200] * 3)
    assert publisher.fetches == 2


@pytest.mark.parametrize(
    ("kind", "max_age", "seconds"),
    [("keys", 0, 300), ("keys", 900, 900), ("keys", 10**9, 3600), ("list", 60, 60)],
)
def test_the_server_may_say_how_often(publisher, start, expect_fetch_after, kind, max_age, seconds):
    publisher.body = PEST if kind == "list" else jwks(KEY)
    publisher.headers = {"cache-control": f"public, Max-Age={max_age}"}
    expect_fetch_after(seconds, start(kind))


@pytest.mark.parametrize("is_a_date", [False, True])
def test_retry_after_holds_for_new_workers_and_unknown_keys(
    publisher, start, rate_limits, expect_fetch_after, is_a_date
):
    rate_limits.move_to(1_800_000_000)
    wait = formatdate(1_800_003_600, usegmt=True) if is_a_date else "3600"
    publisher.status, publisher.headers = 429, {"retry-after": wait}
    first = start("keys")
    rate_limits.advance(60)
    second = start("keys")
    second.get(KEY.bearer())
    expect_fetch_after(3540, first, second)
    assert publisher.fetches == 2


def test_a_restart_fetches_keys_but_no_list(publisher, table, rate_limits):
    with Publisher(jwks(KEY)) as issuer:
        keys = {"jwt": {**ACCEPTED, "url": issuer.url}}
        for _ in range(2):
            Site(deny=[{"url": publisher.url}], callers=keys, **table)
            rate_limits.advance(6)
        assert (publisher.fetches, issuer.fetches) == (1, 2)


def test_failures_are_tried_less_and_less_often(publisher, start, expect_fetch_after):
    publisher.status = 500
    site = start()
    for seconds in (10, 20, 40):
        expect_fetch_after(seconds, site)


def test_an_unchanged_list_is_not_sent_again(publisher, start, expect_fetch_after):
    publisher.headers = {"etag": '"v1"'}
    site = start()
    publisher.status, publisher.body = 304, ""
    for _ in range(2):
        expect_fetch_after(3600, site)
        assert publisher.asked_with["if-none-match"] == '"v1"'
    assert (site.status(peer=PEST), site.messages("download_failed")) == (403, [])


def test_a_gzipped_reply_is_read_within_the_limit_of_size(publisher, start, rate_limits):
    publisher.headers, publisher.body = {"content-encoding": "gzip"}, gzip.compress(PEST.encode())
    site = start()
    assert site.status(peer=PEST) == 403
    publisher.body = gzip.compress(b"#" * 17 * MB)
    rate_limits.advance(3610)
    assert "16 MB" in site.wait_for("download_failed")[0]


def test_loopback_is_not_asked_through_a_proxy(start, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    for name in ("ALL_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    assert start().status(peer=PEST) == 403


def test_health_fails_until_the_keys_have_come_and_then_only_warns(publisher, start, rate_limits):
    publisher.status, publisher.body = 500, jwks(KEY)
    shield = start("keys").shield
    assert (shield.health().healthy, shield.health().ready) == (False, False)
    assert "its callers count as anonymous" in shield.health().error
    publisher.status = 200
    wait_until(lambda: rate_limits.advance(10) or shield.health().healthy)

    def warnings():
        return [each for each in shield.health().warnings if "can't use http" in each]

    assert warnings() == []
    publisher.status = 500
    wait_until(lambda: rate_limits.advance(300) or warnings())
    assert (shield.health().healthy, shield.health().ready) == (True, True)


def test_the_policy_itself_may_be_a_url(publisher, table, rate_limits):
    def limit_of(app):
        return call(app).headers["x-ratelimit-limit"]

    publisher.body, events = 'limit = "1000/second"', []
    url = publisher.url
    app = Shield.from_file(url, on_event=events.append, **table).install(FastAPI())
    assert limit_of(app) == "1000"
    with Publisher(PEST) as block_list:
        publisher.body = f'limit = "2000/second"\ndeny = [{{ url = "{block_list.url}" }}]'
        wait_until(lambda: rate_limits.advance(61) or call(app, peer=PEST).status_code == 403)
    publisher.body = 'limit = "3000/secnod"'
    wait_until(lambda: rate_limits.advance(61) or (limit_of(app) and "secnod" in str(events)))
    assert "policy_reloaded" in [event.kind for event in events]
    assert limit_of(app) == "2000"


def test_an_app_does_not_start_without_its_policy(publisher, table):
    publisher.status = 404
    with pytest.raises(PolicyError, match="404") as error:
        Shield.from_file(publisher.url, **table)
    assert publisher.url in str(error.value)
    with pytest.raises(PolicyError, match="https"):
        Shield.from_file(publisher.url.replace("127.0.0.1", "0.0.0.0"), **table)


def test_the_commands_take_the_url_too(publisher, weirlock):
    publisher.body = 'limit = "77/second"'
    assert "77/second" in weirlock("check", publisher.url).stdout
