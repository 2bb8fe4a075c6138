"""The gateway fetches what its policy names over https, from a server that it can trust."""

import signal
from types import SimpleNamespace

import pytest
from rigs.gateway import ask
from rigs.processes import free_port, wait_until
from rigs.publisher import Publisher
from rigs.redis import certificates
from rigs.site import tier_of
from rigs.tokens import Key, jwks

KEY = Key()
POLICY = """
limit = { anonymous = "10000/year", pro = "30000/year" }
trusted_proxies = ["127.0.0.1"]
deny = [{ url = "%s" }]

[callers.jwt]
url = "%s"
algorithms = "ES256"
issuer = "us"
audience = "api"
"""
FROM_A_PEST = {"x-forwarded-for": "203.0.113.1"}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def publishers(tmp_path, stack, tls):
    both = [stack.enter_context(Publisher(body, tls)) for body in ("203.0.113.0/24", jwks(KEY))]
    (tmp_path / "weirlock.toml").write_text(POLICY % tuple(each.url for each in both))
    return both


def standing(gateway):
    """A token's tier, and the status for an address on the list."""
    return tier_of(ask(gateway, headers=KEY.bearer())), ask(
        gateway, headers=FROM_A_PEST
    ).status_code


def test_downloads_hold_from_the_first_request_and_across_a_restart(start, publishers, tls):
    options = {"limit": None, "env": {"SSL_CERT_FILE": str(tls.ca)}}
    gateway = start(**options)
    assert standing(gateway) == ("pro", 403)
    gateway.kill()
    for publisher in publishers:
        publisher.is_down = True
    assert standing(start(**options)) == ("pro", 403)


def test_nothing_is_taken_from_a_server_of_another_authority(start, publishers, tmp_path):
    gateway = start(limit=None, env={"SSL_CERT_FILE": str(certificates(tmp_path).ca)})
    assert standing(gateway) == ("anonymous", 200)
    wait_until(lambda: "certificate" in gateway.log.lower())
    assert [publisher.fetches for publisher in publishers] == [0, 0]


def test_a_key_directorys_redirect_is_not_followed_and_a_lists_is(start, stack, tls, tmp_path):
    targets = [stack.enter_context(Publisher(body, tls)) for body in ('{"keys": []}', "192.0.2.1")]
    movers = [stack.enter_context(Publisher("", tls)) for _ in targets]
    for mover, target in zip(movers, targets, strict=True):
        mover.status, mover.headers = 302, {"location": target.url}
    (tmp_path / "weirlock.toml").write_text(
        f'deny = [{{ url = "{movers[1].url}" }}]\n'
        f'[bots.signatures]\nhosts = "a.test"\ndirectories = {{ A = "{movers[0].url}" }}'
    )
    start(env={"SSL_CERT_FILE": str(tls.ca)}).wait_for_log("302")
    assert [target.fetches for target in targets] == [0, 1]


@pytest.mark.parametrize("fault", ["down", "broken"])
def test_a_policys_last_good_copy_serves_a_restart(start, stack, fault):
    publisher = stack.enter_context(Publisher('limit = "77/day"'))
    gateway = start("--policy", publisher.url, limit=None)
    publisher.is_down, publisher.body = fault == "down", 'limit = "88/dya"'
    gateway.popen.send_signal(signal.SIGHUP)
    gateway.wait_for_log("its last good copy stays")
    gateway.kill()
    assert ask(start("--policy", publisher.url, limit=None)).headers["x-ratelimit-limit"] == "77"


def test_it_is_ready_only_once_it_has_the_keys(start, publishers, tls):
    admin = SimpleNamespace(port=free_port())
    publishers[1].status = 500
    gateway = start("--admin", admin.port, limit=None, env={"SSL_CERT_FILE": str(tls.ca)})
    assert [ask(admin, path).status_code for path in ("/health", "/ready")] == [200, 503]
    publishers[1].status = 200
    wait_until(lambda: ask(admin, "/ready").status_code == 200)
    assert standing(gateway) == ("pro", 403)
