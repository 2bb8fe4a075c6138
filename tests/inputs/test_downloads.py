"""Wherever a policy names a file it may name a URL, which is fetched in the background."""

import hashlib
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from rigs.inputs import MB
from rigs.processes import wait_until
from rigs.publisher import Publisher
from rigs.site import Site
from rigs.tokens import ACCEPTED, Key, jwks

from weirlock import PolicyError

PAST_A_REFRESH = 3610
# They share a `kid`, so that no token is the cue for a fetch.
SIGNERS = {1: Key(), 2: Key()}
GOOGLEBOT = {"user-agent": "Googlebot/2.1"}
BARRING = {"bad_credentials": "2/day"}
_visitors = (f"2001:db8:{number:x}::1" for number in itertools.count())


@dataclass
class Document:
    """Something that a policy may name, in versions 1 and 2."""

    settings: Callable[[str], dict]
    text: Callable[[int], str]
    is_in_force: Callable[[Site, int], bool]


def ranges(version):
    return f"203.0.113.{16 * version}/28\n"


def inside(version):
    return f"203.0.113.{16 * version + 1}"


def challenge_page(site):
    return site.get({"accept": "text/html"}, path="/gated", peer=next(_visitors)).text


DOCUMENTS = {
    "JWT keys": Document(
        lambda url: {"callers": {"jwt": {**ACCEPTED, "url": url}}},
        lambda n: jwks(SIGNERS[n]),
        lambda site, n: site.tier(SIGNERS[n].bearer()) == "pro",
    ),
    "API keys": Document(
        lambda url: {"callers": {"api_keys": {"file": url}}},
        lambda n: f"{hashlib.sha256(b'sk-%d' % n).hexdigest()} ann pro\n",
        lambda site, n: site.tier({"x-api-key": f"sk-{n}"}) == "pro",
    ),
    "crawlers": Document(
        lambda url: {"bots": {"crawlers": {"Googlebot": url}}},
        ranges,
        lambda site, n: [site.status(GOOGLEBOT, peer=inside(m)) for m in (n, 9)] == [200, 429],
    ),
    "agents_file": Document(
        lambda url: {"bots": {"agents_file": url, "categories": {"seo": "5000/day"}}},
        lambda n: json.dumps([{"pattern": f"Gobbler{n}/", "tags": ["seo"]}]),
        lambda site, n: site.tier({"user-agent": f"Gobbler{n}/1"}) == 5000,
    ),
    "template": Document(
        lambda url: {
            "challenge": {"template": url},
            "rules": [{"match": "/gated", "challenge": "always"}],
        },
        lambda n: f"<!doctype html><h1>Shop {n}</h1>{{{{weirlock}}}}",
        lambda site, n: f"Shop {n}" in challenge_page(site),
    ),
    "allow": Document(
        lambda url: {
            "allow": [{"url": url}],
            "rules": [{"match": "/gated", "challenge": "always"}],
        },
        ranges,
        lambda site, n: site.status(path="/gated", peer=inside(n)) == 404,
    ),
    "deny": Document(
        lambda url: {"deny": [{"url": url}]},
        ranges,
        lambda site, n: site.status(peer=inside(n)) == 403,
    ),
    "trusted_proxies": Document(
        lambda url: {"trusted_proxies": [{"url": url}], "deny": "198.51.100.1"},
        ranges,
        lambda site, n: site.status({"x-forwarded-for": "198.51.100.1"}, peer=inside(n)) == 403,
    ),
}
each_document = pytest.mark.parametrize("document", DOCUMENTS.values(), ids=DOCUMENTS)


@pytest.fixture
def document():
    """For a test to which it makes no difference."""
    return DOCUMENTS["deny"]


@pytest.fixture
def publisher(document, rate_limits):
    with Publisher(document.text(1)) as publisher:
        yield publisher


@pytest.fixture
def start(document, publisher, tmp_path):
    # A table with a path, since other shields leave nothing on disk under pytest.
    table = {"store": f"local://{tmp_path}/table", "table_size": "4MB"}
    return lambda **settings: Site(**table, **document.settings(publisher.url), **settings)


@pytest.fixture
def in_force(document):
    return lambda site: [version for version in (1, 2) if document.is_in_force(site, version)]


@each_document
def test_a_url_is_fetched_at_the_start_and_followed(
    document, publisher, start, in_force, rate_limits
):
    site = start()
    assert in_force(site) == [1]
    publisher.body = document.text(2)
    rate_limits.advance(PAST_A_REFRESH)
    wait_until(lambda: in_force(site) == [2])
    assert (publisher.fetches, site.messages("download_failed")) == (2, [])


def test_the_start_waits_for_a_slow_server(publisher, start, in_force):
    publisher.delay = 0.5
    assert in_force(start()) == [1]


def test_the_start_gives_up_on_a_server_that_hangs(publisher, start, in_force):
    publisher.hang()
    site = start()
    assert (publisher.fetches > 0, in_force(site)) == (True, [])
    publisher.is_down = True
    publisher.resume()
    site.wait_for("download_failed")


@each_document
def test_an_app_starts_without_a_url_and_gets_it_later(publisher, start, in_force, rate_limits):
    publisher.status = 500
    site = start()
    assert "127.0.0.1" in site.wait_for("download_failed")[0]
    assert (site.status(), in_force(site)) == (200, [])
    publisher.status = 200
    wait_until(lambda: rate_limits.advance(10) or in_force(site) == [1])


@pytest.mark.parametrize(
    "document", [DOCUMENTS["JWT keys"], DOCUMENTS["API keys"]], ids=["JWT", "key"]
)
def test_no_credential_is_bad_while_the_keys_are_missing(publisher, start, in_force):
    publisher.is_down = True
    site = start(bots=BARRING)
    assert [in_force(site) for _ in range(5)] == [[]] * 5
    assert site.tier(SIGNERS[1].bearer(with_kid=False)) == "anonymous"
    assert "login_failure" not in site.shield.operator.why("192.0.2.1").reasons


@pytest.mark.parametrize("document", [DOCUMENTS["crawlers"]], ids=["crawlers"])
def test_no_crawler_is_an_impostor_while_its_ranges_are_missing(publisher, start):
    publisher.is_down = True
    assert start().tier(GOOGLEBOT, peer=inside(1)) == "anonymous"


@each_document
def test_a_saved_copy_serves_a_new_shield_while_the_server_is_down(publisher, start, in_force):
    assert in_force(start()) == [1]
    publisher.is_down = True
    assert in_force(start()) == [1]


def test_copies_are_kept_in_the_tables_folder(publisher, start, in_force, monkeypatch, tmp_path):
    assert in_force(start()) == [1]
    publisher.is_down = True
    monkeypatch.setenv("WEIRLOCK_TABLE_DIR", str(tmp_path / "elsewhere"))
    assert in_force(start()) == []


@each_document
def test_junk_replaces_neither_the_copy_in_force_nor_the_saved_one(
    publisher, start, in_force, rate_limits
):
    site = start()
    publisher.body = "<html><h1>Please sign in to the guest network</h1></html>"
    rate_limits.advance(PAST_A_REFRESH)
    site.wait_for("download_failed")
    assert in_force(site) == [1]
    publisher.is_down = True
    assert in_force(start()) == [1]


@pytest.mark.parametrize("fault", ["status 500", "over 16 MB", "broken off", "no answer"])
def test_a_failed_download_keeps_the_last_good_copy(
    document, publisher, start, in_force, rate_limits, fault
):
    site = start()
    publisher.body = (document.text(2) + "#").ljust(16 * MB + 1 if fault == "over 16 MB" else 0)
    publisher.status = 500 if fault == "status 500" else 200
    publisher.breaks_off, publisher.is_down = fault == "broken off", fault == "no answer"
    rate_limits.advance(PAST_A_REFRESH)
    site.wait_for("download_failed")
    assert in_force(site) == [1]


def test_no_request_waits_for_a_download(document, publisher, start, in_force, rate_limits):
    site = start()
    publisher.hang()
    rate_limits.advance(PAST_A_REFRESH)
    wait_until(lambda: site.get() and publisher.fetches == 2)
    assert [in_force(site) for _ in range(5)] == [[1]] * 5
    # That very download still ends well, so no request sat it out.
    publisher.body = document.text(2)
    publisher.resume()
    wait_until(lambda: in_force(site) == [2])
    assert (publisher.fetches, site.messages("download_failed")) == (2, [])


@each_document
@pytest.mark.parametrize("host", ["0.0.0.0", "127.0.0.1@0.0.0.0"])
def test_plain_http_is_for_loopback_only(document, publisher, host):
    # 0.0.0.0 is no loopback address, yet a fetch from it would reach only this test's server.
    with pytest.raises(PolicyError, match="https"):
        Site(**document.settings(publisher.url.replace("127.0.0.1", host)))
    assert publisher.fetches == 0
