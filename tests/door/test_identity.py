"""Whom a request counts as."""

import ipaddress
import threading
import uuid
from typing import Annotated

import pytest
from fastapi import Depends, Header, HTTPException
from fastapi.responses import JSONResponse
from rigs.asgi import call, ok, shielded, statuses
from rigs.processes import wait_until

from weirlock import BadCredential, Caller, PolicyError, Shield


async def by_key(request):
    key = request.headers.get("x-api-key")
    if key is None:
        return None
    if key in ("free", "pro"):
        return Caller.from_key(f"secret-{key}", tier=key)
    raise BadCredential


def from_peers(app, *peers, **options):
    return [call(app, peer=peer, **options).status_code for peer in peers]


def test_one_client_does_not_use_up_another():
    app, _ = shielded(limit="1/minute")
    assert from_peers(app, "192.0.2.1", "192.0.2.1", "192.0.2.2") == [200, 429, 200]


def test_each_tier_gets_its_limit():
    tiers = {"anonymous": "1/minute", "free": "3/minute", "pro": "unlimited"}
    app, _ = shielded(identify=by_key, limit=tiers)
    keys = [{}, {"x-api-key": "free"}, {"x-api-key": "pro"}]
    assert [statuses(app, *"/" * 9, headers=key).count(200) for key in keys] == [1, 3, 9]


def without_last_addresses(keys):
    """A thread writes those, so they may or may not be there yet."""
    return [key for key in keys if not key.endswith(b":AAAAAAAN")]


def test_made_up_keys_gain_no_quota_and_no_storage(redis):
    app, _ = shielded(identify=by_key, limit="3/minute", store=redis.url, store_timeout="10s")
    replies = [call(app, headers={"x-api-key": f"guess-{n}"}) for n in range(50)]
    assert [reply.status_code for reply in replies].count(200) == 3
    call(app, headers={"x-api-key": "free"})

    def counters():
        keys = without_last_addresses(redis.client.keys("*"))
        return [key for key in keys if b":key:" in key or b"}:" not in key]

    # A count for the address, and a count and a tier for the real key.
    wait_until(lambda: len(counters()) == 3)
    assert not redis.client.keys("*guess*") + redis.client.keys("*secret*")


def test_an_ipv6_network_is_one_client():
    app, _ = shielded(limit="1/minute")
    assert from_peers(app, "2001:db8::1", "2001:db8::2", "2001:db8:0:1::1") == [200, 429, 200]
    app, _ = shielded(limit="1/minute", ipv6_prefix=56, name="wider")
    assert from_peers(app, "2001:db8::1", "2001:db8:0:1::1") == [200, 429]


def test_ipv4_written_as_ipv6_is_ipv4():
    app, _ = shielded(limit="1/minute", deny=[ipaddress.ip_network("203.0.113.0/24")])
    peers = ["::ffff:192.0.2.1", "192.0.2.1", "::ffff:192.0.2.2", "::ffff:203.0.113.9"]
    assert from_peers(app, *peers) == [200, 429, 200, 403]


def test_peers_without_an_address_share_one_count():
    app, _ = shielded(limit="1/minute")
    assert from_peers(app, "junk", "other junk", None) == [200, 429, 429]


@pytest.mark.parametrize(("trusted", "peer"), [("10.0.0.0/8", "10.0.0.1"), ("unix", None)])
def test_only_a_trusted_proxy_names_the_client(trusted, peer):
    app, _ = shielded(limit="1/minute", trusted_proxies=[trusted])

    def status(peer, *lines):
        return call(app, peer=peer, headers=[("x-forwarded-for", x) for x in lines]).status_code

    assert [status(peer, "192.0.2.1"), status(peer, "192.0.2.2")] == [200, 200]
    assert status(peer, "198.51.100.1", "192.0.2.1") == 429
    assert [status("203.0.113.1", "192.0.2.3"), status("203.0.113.1", "192.0.2.4")] == [200, 429]


def test_only_the_chosen_header_is_read():
    app, _ = shielded(limit="1/minute", trusted_proxies="10.0.0.1", forwarded_header="X-Real-IP")
    for forged, status in [("192.0.2.8", 200), ("192.0.2.9", 429)]:
        headers = {"x-real-ip": "192.0.2.1", "x-forwarded-for": forged}
        assert call(app, peer="10.0.0.1", headers=headers).status_code == status


def test_a_forgotten_proxy_gets_one_warning(caplog):
    app, _ = shielded(limit="999/minute")
    for peer, warnings in [("203.0.113.1", 0), ("10.0.0.1", 1)]:
        for client in range(50):
            call(app, peer=peer, headers={"x-forwarded-for": f"192.0.2.{client}"})
        assert caplog.text.count("trusted_proxies") == warnings


def test_awkward_ids_are_bounded_and_apart(redis):
    ids = ["x" * 8000, "x" * 8001, "{a}", "}a{", "a:b", "a\nb", "a b", "\ud800", "\ud801", "*"]
    callers = iter(ids * 2)
    app, _ = shielded(
        identify=lambda _: Caller(next(callers)),
        limit="1/minute",
        store=redis.url,
        store_timeout="10s",
    )
    assert statuses(app, *"/" * 20) == [200] * 10 + [429] * 10
    keys = redis.client.keys("*:user:*")
    assert len(without_last_addresses(keys)) == 10
    assert all(len(key) < 110 and key.count(b"{") == key.count(b"}") == 1 for key in keys)


def test_a_caller_needs_a_real_id():
    some = uuid.UUID(int=7)
    assert [Caller(7).subject, Caller(some).subject] == ["user:7", f"user:{some}"]
    for wrong in (None, object(), True):
        with pytest.raises(TypeError, match="an id is"):
            Caller(wrong)


def test_a_plain_identify_runs_off_the_event_loop():
    threads = []
    app, _ = shielded(identify=lambda _: threads.append(threading.current_thread()), limit="1/day")
    assert from_peers(app, "192.0.2.1", "192.0.2.1", "192.0.2.2") == [200, 429, 200]
    assert threading.main_thread() not in threads


def test_identify_is_spared_exempt_and_denied_requests():
    seen = []
    app, _ = shielded(identify=seen.append, exempt="/", deny="192.0.2.9")
    assert from_peers(app, "192.0.2.1", "192.0.2.9") == [200, 403]
    assert not seen


@pytest.mark.parametrize(("error", "status"), [(HTTPException(401), 401), (KeyError(), 418)])
def test_an_error_in_identify_gets_the_usual_response_and_is_charged(error, status):
    async def identify(request):
        raise error

    app, _ = shielded(identify=identify, limit="2/minute")
    app.add_exception_handler(KeyError, lambda *_: JSONResponse({}, 418))
    assert statuses(app, "/", "/", "/") == [status, status, 429]


def test_an_unhandled_error_in_identify_reaches_the_server_and_is_charged():
    app, _ = shielded(identify=lambda _: "alice", limit="1/minute")
    with pytest.raises(TypeError, match=r"must return a weirlock\.Caller or None, not str"):
        call(app)
    assert statuses(app, "/") == [429]


def test_by_takes_any_dependency():
    app, shield = shielded(limit="9/minute")

    def current_user(user: Annotated[str | None, Header()] = None):
        if user == "forged":
            raise BadCredential
        return (
            Caller(user, limits={"reports": "2/minute"} if user == "vip" else {}) if user else None
        )

    app.get(
        "/a", dependencies=[Depends(shield.limit("1/minute", by=current_user, name="reports"))]
    )(ok)
    users = [{"user": name} for name in ("ann", "ann", "vip", "vip", "vip", "forged")] + [{}, {}]
    replies = [call(app, "/a", headers=user) for user in users]
    assert [reply.status_code for reply in replies] == [200, 429, 200, 200, 429, 401, 200, 429]
    assert replies[0].headers["x-ratelimit-limit"] == "1"
    assert replies[1].headers["content-type"] == "application/problem+json"
    assert replies[1].headers.get_list("retry-after") == ["60"]
    assert call(app).headers["x-ratelimit-remaining"] == "0"


def test_by_ip_and_by_global_ignore_the_caller():
    app, shield = shielded(identify=by_key)
    app.get("/ip", dependencies=[Depends(shield.limit("1/minute", by="ip"))])(ok)
    app.get("/all", dependencies=[Depends(shield.limit("1/minute", by="global"))])(ok)
    assert statuses(app, "/ip", "/all") == [200, 200]
    assert statuses(app, "/ip", headers={"x-api-key": "pro"}) == [429]
    assert statuses(app, "/ip", "/all", peer="192.0.2.2") == [200, 429]


def test_arguments_beat_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    policy = tmp_path / "weirlock.toml"
    policy.write_text('store = "redis://127.0.0.1:1"')
    monkeypatch.setenv("WEIRLOCK_STORE", "memory://")
    assert Shield.from_file(policy, store=None).health().store == "memory://"
    assert Shield.from_file(policy, store="local://").health().store == "local://"
    monkeypatch.setenv("WEIRLOCK_MODE", "shadwo")
    with pytest.raises(PolicyError, match=r'WEIRLOCK_MODE: .*did you mean "shadow"'):
        Shield.from_file(policy)


def test_an_allowance_holds_for_a_later_decision_too():
    app, shield = shielded(identify=lambda _: Caller(42), limit="1/hour")
    app.get("/a", dependencies=[Depends(shield.limit("1/hour", by=lambda: Caller("tenant")))])(ok)
    shield.operator.allow("user:42", duration="1h")
    assert statuses(app, "/a", "/a", "/a") == [200] * 3
    assert not shield.operator.why("user:tenant").limits


def test_a_known_caller_stays_clear_of_the_addresss_ban_in_a_later_decision(rate_limits):
    app, shield = shielded(identify=by_key, limit="1/hour", ban={"after": "1/hour"})
    app.get("/a", dependencies=[Depends(shield.limit("9/hour", by=lambda: None))])(ok)
    for _ in range(9):
        rate_limits.advance(1)
        refusal = call(app)
    assert refusal.json()["detail"] == "Client is banned"
    assert statuses(app, "/a", headers={"x-api-key": "pro"}) == [200]


def test_a_callers_limit_for_no_rule_gets_a_warning():
    names, events = ["site", "reports", "GET /plain", "reprots"], []
    caller = Caller("ann", limits=dict.fromkeys(names, "5/day"))
    app, shield = shielded(limit="9/day", identify=lambda _: caller, on_event=events.append)
    app.get("/reports", dependencies=[Depends(shield.limit("1/day", name="reports"))])(ok)
    app.get("/plain", dependencies=[Depends(shield.limit("1/day"))])(ok)
    assert statuses(app, "/", "/plain", "/plain") == [200] * 3
    assert [event.message for event in events if event.kind == "warning"] == [
        'a caller has a limit for "reprots", but no rule has that name'
    ]
