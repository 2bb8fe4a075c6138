"""`[networks]`: rules by country and by network owner, and rules that deny."""

import pytest
from rigs.asgi import call, shielded
from rigs.maxmind import database
from rigs.processes import free_port

from weirlock import PolicyError, Shield

GERMAN, FRENCH, UNKNOWN = "192.0.2.1", "198.51.100.1", "203.0.113.1"
MAXMIND = {
    "192.0.2.0/24": {"country": {"iso_code": "DE"}, "autonomous_system_number": 64500},
    "198.51.100.0/24": {"country": {"iso_code": "FR"}, "autonomous_system_number": 64501},
}
IPINFO = {
    "192.0.2.0/24": {"country": "Germany", "country_code": "DE", "asn": "AS64500"},
    "198.51.100.0/24": {"country": "FR", "asn": "AS64501"},
}


@pytest.fixture(params=[MAXMIND, IPINFO], ids=["MaxMind", "IPinfo"])
def networks(request, tmp_path):
    (file := tmp_path / "both.mmdb").write_bytes(database(request.param))
    return {"country": file, "asn": file}


def statuses(app, *peers, **options):
    return [call(app, peer=peer, **options).status_code for peer in peers]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ({"when": {"country": "de"}}, [403, 200, 200]),
        ({"when": {"asn": ["AS64501", 7]}}, [200, 403, 200]),
        ({"unless": {"country": "DE"}}, [200, 403, 403]),
        ({"when": {"country": "DE"}, "mode": "shadow"}, [200, 200, 200]),
    ],
)
def test_a_rule_denies(networks, condition, expected):
    app, shield = shielded(networks=networks, rules=[{"name": "closed", "deny": True, **condition}])
    assert statuses(app, GERMAN, FRENCH, UNKNOWN) == expected
    assert ("a rule with `deny`" in str(shield.operator.why(GERMAN))) == (expected[0] == 403)


def test_a_network_shares_one_count(networks):
    app, _ = shielded(networks=networks, rules=[{"name": "owner", "by": "asn", "limit": "1/day"}])
    peers = (GERMAN, "192.0.2.2", FRENCH, UNKNOWN, "203.0.113.2")
    assert statuses(app, *peers) == [200, 429, 200, 200, 200]


def test_a_header_counts_only_from_a_trusted_proxy():
    rules = [{"name": "closed", "deny": True, "unless": {"country": "DE"}}]
    networks = {"country": {"header": "CF-IPCountry"}}
    app, _ = shielded(networks=networks, rules=rules, trusted_proxies=["10.0.0.1"])
    assert statuses(app, "10.0.0.1", FRENCH, headers={"cf-ipcountry": "DE"}) == [200, 403]


def test_nobody_is_denied_before_the_database_is_downloaded():
    rules = [{"name": "closed", "deny": True, "unless": {"country": "DE"}}]
    app, _ = shielded(networks={"country": f"http://127.0.0.1:{free_port()}/a"}, rules=rules)
    assert statuses(app, FRENCH) == [200]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rules": [{"name": "a", "deny": True, "when": {"asn": 7}}]}, "asn needs a source"),
        ({"rules": [{"name": "a", "deny": True, "when": {"country": "UK"}}]}, 'is "GB"'),
        ({"rules": [{"name": "a", "deny": True, "limit": "1/day"}]}, "can have no limit"),
        ({"networks": {"country": {"header": "X-Country"}}}, "any client could send"),
        ({"networks": {"country": __file__}}, "not in MaxMind's format"),
    ],
)
def test_a_policy_that_cannot_work_fails(settings, words):
    with pytest.raises(PolicyError, match=words):
        Shield(**settings)
