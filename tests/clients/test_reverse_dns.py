"""Crawlers that publish no ranges are verified by forward-confirmed reverse DNS."""

import socket

import pytest
from rigs.asgi import call, shielded
from rigs.processes import wait_until
from rigs.resolver import resolver

from weirlock import PolicyError, Shield

AGENT = {"user-agent": "Mozilla/5.0 (compatible; Baiduspider/2.0)"}
NAMES = {
    "192.0.2.1": "a.crawl.example",
    "2001:db8::1": "b.crawl.example",
    "192.0.2.2": "a.crawl.example",
    "192.0.2.3": "a.notcrawl.example",
}
ADDRESSES = {
    "a.crawl.example": "192.0.2.1",
    "b.crawl.example": "2001:db8::1",
    "a.notcrawl.example": "192.0.2.3",
}
OWN_LIMIT = {"name": "spider", "when": {"caller": "bot:Baiduspider"}, "limit": "9999/hour"}


def site(server):
    crawlers = {"Baiduspider": {"domains": "crawl.example"}}
    app, _ = shielded(rules=[OWN_LIMIT], bots={"crawlers": crawlers, "resolver": server})

    def standing(peer):
        reply = call(app, peer=peer, headers=AGENT)
        if reply.status_code == 429:
            return "impostor"
        return "crawler" if "x-ratelimit-limit" in reply.headers else "unknown"

    return standing


@pytest.mark.parametrize(
    ("peer", "verdict"),
    [
        ("192.0.2.1", "crawler"),
        ("2001:db8::1", "crawler"),
        ("192.0.2.2", "impostor"),
        ("192.0.2.3", "impostor"),
        ("192.0.2.9", "impostor"),
    ],
)
def test_the_name_must_be_the_crawlers_and_lead_back(peer, verdict):
    with resolver(NAMES, ADDRESSES) as server:
        standing = site(server)
        assert standing(peer) == "unknown"
        wait_until(lambda: standing(peer) == verdict)


def test_a_silent_resolver_stops_nobody_and_is_logged(caplog):
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        standing = site(f"127.0.0.1:{silent.getsockname()[1]}")
        wait_until(lambda: standing("192.0.2.1") and "can't be verified by DNS" in caplog.text)
        assert standing("192.0.2.1") == "unknown"


@pytest.mark.parametrize("domains", ["com", [], "https://crawl.example"])
def test_a_domain_that_cannot_be_meant_is_refused(domains):
    with pytest.raises(PolicyError, match="domain"):
        Shield(bots={"crawlers": {"Baiduspider": {"domains": domains}}})
