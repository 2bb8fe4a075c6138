"""A token with an unknown `kid` is the cue to fetch the issuer's keys again."""

import json
import time

import pytest
from rigs.processes import wait_until
from rigs.publisher import Publisher
from rigs.site import Site, tier_of
from rigs.tokens import ACCEPTED, Key, jwks

OLD, NEW = Key("old"), Key("new")


@pytest.fixture
def issuer():
    with Publisher(jwks(OLD)) as issuer:
        yield issuer


@pytest.fixture
def site(issuer, rate_limits):
    site = Site(callers={"jwt": {**ACCEPTED, "url": issuer.url}}, bots={"bad_credentials": "2/day"})
    assert site.tier(OLD.bearer()) == "pro"
    rate_limits.advance(6)
    return site


def test_a_new_key_works_and_the_one_that_it_replaced_does_not(issuer, site):
    old, new = OLD.bearer(), NEW.bearer()
    assert site.tier(old) == "pro"
    issuer.body = jwks(NEW)
    wait_until(lambda: site.tier(new) == "pro")
    assert site.tier(old) == "anonymous"


def test_unknown_kids_cause_one_fetch_in_five_seconds(issuer, site, rate_limits):
    for fetches in (2, 3):
        wait_until(lambda due=fetches: site.get(NEW.bearer()) and issuer.fetches >= due)
        for number in range(20):
            site.get(Key(f"made-up-{number}").bearer())
            time.sleep(0.01)
            rate_limits.advance(0.2)
        assert issuer.fetches == fetches
        rate_limits.advance(2)


def test_an_unknown_kid_is_no_bad_credential_and_a_forged_signature_is(site):
    assert [site.tier(NEW.bearer()) for _ in range(5)] == ["anonymous"] * 5
    assert site.tier(OLD.bearer()) == "pro"
    for _ in range(3):
        site.get(Key("old").bearer())
    assert site.status(OLD.bearer()) == 429


def test_no_request_waits_for_the_new_keys(issuer, site):
    issuer.body = jwks(OLD, NEW)
    issuer.hang()
    wait_until(lambda: site.tier(NEW.bearer()) == "anonymous" and issuer.fetches == 2)
    assert [site.tier(key.bearer()) for key in (OLD, NEW)] == ["pro", "anonymous"]
    # That very download still ends well, so no request sat it out.
    issuer.resume()
    wait_until(lambda: site.tier(NEW.bearer()) == "pro")
    assert (issuer.fetches, site.messages("download_failed")) == (2, [])


def test_just_after_a_rotation_no_caller_is_refused(issuer):
    keys = {"jwt": {**ACCEPTED, "url": issuer.url}}
    site = Site(callers=keys, limit={"anonymous": "2/day", "pro": "30000/day"})
    issuer.body, issuer.delay = jwks(NEW), 0.2
    replies = [site.get(NEW.bearer()) for _ in range(50)]
    assert {reply.status_code for reply in replies} == {200}
    assert tier_of(replies[-1]) == "pro"
    assert [site.status(Key("made-up").bearer()) for _ in range(3)][-1] == 429


def test_a_refusal_stands_if_the_new_keys_do_not_come(issuer):
    site = Site(callers={"jwt": {**ACCEPTED, "url": issuer.url}}, limit={"anonymous": "0/day"})
    issuer.hang()
    assert site.status(NEW.bearer()) == 429


def test_an_empty_set_withdraws_every_key(issuer, site, rate_limits):
    issuer.body = jwks()
    rate_limits.advance(300)
    wait_until(lambda: site.tier(OLD.bearer()) == "anonymous")


def test_the_url_may_be_an_openid_configuration(issuer):
    with Publisher(json.dumps({"issuer": "us", "jwks_uri": issuer.url})) as configuration:
        site = Site(callers={"jwt": {**ACCEPTED, "url": configuration.url}})
        assert site.tier(OLD.bearer()) == "pro"
        issuer.body = jwks(NEW)
        wait_until(lambda: site.tier(NEW.bearer()) == "pro")
        assert (configuration.fetches, site.messages("download_failed")) == (1, [])
