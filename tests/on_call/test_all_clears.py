"""`why` says that a subject would pass only if it would, with or without the policy's file."""

import json
import time

import pytest
from fastapi import FastAPI
from rigs.asgi import call, shielded
from rigs.processes import wait_until

from weirlock import BadCredential, Caller, Shield

ADDRESS = "192.0.2.1"


def identify(request):
    name = request.headers.get("x-api-key")
    if name and name.startswith("wrong"):
        raise BadCredential
    return name and Caller(name, groups={"org": "acme"})


def get(app, name=None, **options):
    headers = {"user-agent": "curl/8.9.1"} | ({"x-api-key": name} if name else {})
    return call(app, headers=headers, **options)


@pytest.fixture
def why(store, weirlock):
    return lambda subject: json.loads(weirlock("why", subject, "--json", on=store).stdout)


@pytest.mark.parametrize(
    "text", ["user:77 ip:192.0.2.1.", "user:77 192.0.2.1", "(user:77, ip:192.0.2.1)"]
)
def test_a_reference_is_read_as_it_is_pasted(text):
    operator = shielded()[1].operator
    assert operator.why(text).reference == "user:77 ip:192.0.2.1"


def test_a_subject_that_was_never_seen_gets_no_all_clear(store, weirlock, why):
    app, _ = shielded(identify=identify, **store)
    get(app, "ann")
    wait_until(lambda: why("user:ann")["would_pass"])
    unknown = why("user:anne")
    assert (unknown["would_pass"], "would pass" in unknown["summary"]) == (False, False)
    assert "check the spelling" in weirlock("ban", "user:anne", on=store).stdout
    assert "check the spelling" not in weirlock("ban", "user:ann", on=store).stdout


def test_a_caller_is_stopped_by_its_latest_address(store, why, tmp_path):
    policy = tmp_path / "app.toml"
    policy.write_text('limit = "9999/second"')
    app = Shield.from_file(policy, identify=identify, **store).install(FastAPI())
    get(app, "ann")
    policy.write_text(f'limit = "9999/second"\ndeny = "{ADDRESS}"')
    wait_until(lambda: get(app, "ann").status_code == 403)
    wait_until(lambda: [block["cause"] for block in why("user:ann")["blocked_by"]] == ["deny"])


def test_a_member_is_stopped_by_what_its_colleagues_have_used(store, why):
    rule = {"name": "org", "limit": "2/day", "by": "group.org"}
    app, _ = shielded(identify=identify, rules=[rule], **store)
    assert [get(app, name).status_code for name in ("ann", "bob")] == [200, 200]
    wait_until(lambda: "group:org/acme has used up" in why("user:ann")["summary"])


def test_an_address_names_its_caller_who_is_stopped(store, why):
    app, _ = shielded(identify=identify, limit="1/day", **store)
    assert [get(app, "ann").status_code for _ in range(2)] == [200, 429]
    wait_until(lambda: "its caller user:ann would be refused" in why(ADDRESS)["summary"])
    assert not why(ADDRESS)["would_pass"]


def test_the_command_knows_the_apps_lists_and_prefix(store, weirlock, why):
    many = [f"10.{n // 250}.{n % 250}.0/24" for n in range(20_000)]
    app, _ = shielded(allow=ADDRESS, deny=[*many, "2001:db8::/32"], ipv6_prefix=48, **store)
    get(app, peer="192.0.2.9")
    wait_until(lambda: why(ADDRESS)["listed"] == "allow")
    assert "no effect" in weirlock("ban", ADDRESS, on=store).stdout
    assert "deny list" in weirlock("allow", "10.79.1.1", "--for=1h", on=store, status=2).stderr
    found = why("2001:db8:1:2::3")
    assert (found["subject"], found["listed"]) == ("ip:2001:db8:1::/48", "deny")


def test_why_agrees_with_the_bar(store):
    app, shield = shielded(identify=identify, bots={"challenge_at": False}, **store)

    def bars():
        blocks = shield.operator.why(ADDRESS).blocked_by
        return [block for block in blocks if block.cause == "bad_credentials"]

    for number in range(8):
        get(app, f"wrong{number}")
    assert bars() == []
    wait_until(lambda: get(app, f"wrong{time.time()}") and bars())
    reply = wait_until(lambda: (r := get(app, "wrong")).status_code == 429 and r)
    assert abs(bars()[0].seconds_left - int(reply.headers["retry-after"])) < 5


def test_a_quiet_app_hears_that_a_bar_is_lifted(redis, weirlock):
    store = {"store": redis.url, "store_timeout": "10s"}
    bots = {"bad_credentials": "2/hour", "challenge_at": False, "tighten_at": False}
    app, _ = shielded(identify=identify, bots=bots, **store)
    wait_until(lambda: get(app, "wrong").status_code == 429)
    # Long enough for a worker that only refuses to count as idle.
    end = time.monotonic() + 2
    wait_until(lambda: get(app, "new").status_code == 429 and time.monotonic() > end)
    weirlock("unblock", ADDRESS, on=store)
    wait_until(lambda: get(app, "new").status_code == 200, seconds=10)


@pytest.mark.parametrize("text", [ADDRESS, "user:ann", f"user:ann ip:{ADDRESS}"])
def test_each_form_of_the_look_up_lifts_a_ban_on_the_address(store, text):
    app, shield = shielded(identify=identify, **store)
    get(app, "ann")
    shield.operator.ban(ADDRESS)
    assert [block.cause for block in shield.operator.unblock(text).lifted] == ["ban"]
    assert get(app, "ann").status_code == 200


def test_an_allowance_on_the_last_address_hides_no_ban(store):
    app, shield = shielded(identify=identify, **store)
    get(app, "ann")
    shield.operator.allow(ADDRESS, duration="1h")
    shield.operator.ban("user:ann")
    assert [block.cause for block in shield.operator.why("user:ann").blocked_by] == ["ban"]


def test_an_override_does_not_make_a_typo_a_customer(store, weirlock, why):
    app, _ = shielded(identify=identify, limit="9/day", **store)
    get(app, "ann")
    wait_until(lambda: why("user:ann")["limits"])
    for limit in ("20/day", "30/day"):
        assert "check the spelling" in weirlock("limit", "user:anm", "site", limit, on=store).stdout
    assert not why("user:anm")["would_pass"]


def test_an_override_says_what_else_it_changes(store, weirlock, why):
    rules = [{"name": "org", "limit": "9/day", "by": "group.org"}]
    app, shield = shielded(identify=identify, rules=rules, **store)
    get(app, "ann")
    wait_until(lambda: why("user:ann")["would_pass"] and why("group:org/acme")["limits"])
    said = weirlock("limit", "user:ann", "org", "50/day", on=store).stdout
    assert "set the limit for group:org/acme" in said
    assert "9/day no longer" in weirlock("limit", "everyone", "org", "3/second", on=store).stdout
    assert "no longer" not in weirlock("limit", "everyone", "org", "3/day", on=store).stdout
    assert [entry.can_undo for entry in shield.operator.audit()] == [True, False, True]
