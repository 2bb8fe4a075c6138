"""Tokens in the shapes that identity providers give them, and the settings that read those."""

import json
import re

import pytest
from rigs.publisher import Publisher
from rigs.redis import certificates
from rigs.site import Site
from rigs.tokens import ACCEPTED, CLAIMS, Key, bearer, jwks

from weirlock import Caller, PolicyError

SECRET = "a secret of thirty-two bytes or more"
SIGNERS = {algorithm: Key(algorithm, algorithm) for algorithm in ("RS256", "ES256")}
UUID = "7d1c2f0e-5b7a-4c53-9a41-0c6f3e8b2d19"

# The settings less `url` and `issuer`, and a token's claims less `exp`.
PROVIDERS = {
    "Auth0": (
        {"audience": "https://api.example.com", "tier_claim": "https://example.com/plan"},
        {
            "iss": "https://shop.eu.auth0.com/",
            "sub": "auth0|64f1c2",
            "aud": ["https://api.example.com", "https://shop.eu.auth0.com/userinfo"],
            "azp": "client-1",
            "https://example.com/plan": "pro",
        },
    ),
    "Cognito": (
        {"audience": "client-1", "audience_claim": "client_id", "tier_claim": "cognito:groups"},
        {
            "iss": "https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_AbC123",
            "sub": UUID,
            "client_id": "client-1",
            "token_use": "access",
            "cognito:groups": ["eu-west-1_AbC123_Google", "pro"],
        },
    ),
    "Clerk": (
        {"audience": "https://example.com", "audience_claim": "azp", "tier_claim": "pla"},
        {
            "iss": "https://clerk.example.com",
            "sub": "user_2abC",
            "azp": "https://example.com",
            "sid": "sess_2deF",
            "nbf": 1,
            "pla": "u:pro",
        },
    ),
    "Supabase": (
        {"algorithms": "ES256", "audience": "authenticated", "tier_claim": "app_metadata.plan"},
        {
            "iss": "https://shop.supabase.co/auth/v1",
            "sub": UUID,
            "aud": "authenticated",
            "role": "authenticated",
            "app_metadata": {"provider": "email", "plan": "pro"},
            "user_metadata": {"plan": "team"},
        },
    ),
    "Entra": (
        {"audience": "client-1", "id_claim": "oid", "tier_claim": "roles"},
        {
            "iss": "https://login.microsoftonline.com/tenant-1/v2.0",
            "sub": "AAAAAAAAAAAAAAAAAAAAAIkzqFVrSaSaFHy782bbtaQ",
            "oid": UUID,
            "aud": "client-1",
            "roles": ["Reports.Read", "pro"],
            "ver": "2.0",
        },
    ),
    "Keycloak": (
        {"audience": "client-1", "audience_claim": "azp", "tier_claim": "realm_access.roles"},
        {
            "iss": "https://login.example.com/realms/shop",
            "sub": UUID,
            "aud": "account",
            "azp": "client-1",
            "realm_access": {"roles": ["offline_access", "default-roles-shop", "pro"]},
        },
    ),
}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_providers_token_names_its_caller_and_tier(provider):
    settings, claims = PROVIDERS[provider]
    settings = {"algorithms": "RS256", "issuer": claims["iss"], **settings}
    claims, key = {**claims, "exp": 2**32}, SIGNERS[settings["algorithms"]]
    with Publisher(jwks(*SIGNERS.values())) as issuer:
        site = Site(callers={"jwt": {"url": issuer.url, **settings}})
        assert site.tier(key.bearer(claims)) == "pro"
        assert site.used_by(Caller(claims[settings.get("id_claim", "sub")]).subject) == 1
        assert site.messages() == []
        for_another_app = {**claims, settings.get("audience_claim", "aud"): "another"}
        assert site.tier(key.bearer(for_another_app)) == "anonymous"


@pytest.fixture
def site_with(write):
    def site_with(**keys):
        table = {**ACCEPTED, "algorithms": "HS256", "file": write(SECRET), **keys}
        return Site(callers={"jwt": table})

    return site_with


def token(**changes):
    return bearer(SECRET, {**CLAIMS, **changes})


def test_a_secret_stands_in_for_a_file(site_with):
    site = site_with(file=None, secret=SECRET)
    assert [site.tier(token()), site.tier(bearer(SECRET.upper()))] == ["pro", "anonymous"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"file": None, "secret": "hunter2"}, "32 bytes"),
        ({"file": None, "secret": "hunter2" * 9, "algorithms": "RS256"}, "HMAC|HS256"),
        ({"secret": "hunter2" * 9}, r"(?s)^(?!.*unknown key).*\bfile\b"),
        ({"file": None}, r"(?s)^(?=.*\burl\b).*\bsecret\b"),
        ({"issuer": None}, r"(?s)issuer.*false"),
        ({"audience": None}, r"(?s)audience.*false"),
        ({"issuer": True}, "issuer"),
    ],
    ids=["short", "for RSA", "two sources", "no source", "no iss", "no aud", "true"],
)
def test_settings_that_cannot_work_are_refused(site_with, keys, cause):
    with pytest.raises(PolicyError, match=cause) as error:
        site_with(**keys)
    assert "hunter2" not in str(error.value)


def test_false_says_that_tokens_have_no_issuer_or_no_audience(site_with):
    tokens = [token(iss=None), token(aud=None), token(iss=None, aud=None)]

    def accepted(**keys):
        site = site_with(**keys)
        return [site.tier(each) == "pro" for each in tokens]

    assert accepted(issuer=False) == [True, False, False]
    assert accepted(audience=False) == [False, True, False]
    assert accepted(issuer=False, audience=False) == [True, True, True]


def test_audience_claim_takes_the_place_of_aud(site_with):
    site = site_with(audience_claim="client_id")
    tokens = [token(client_id="api", aud=None), token(client_id="api", aud="other"), token()]
    assert [site.tier(each) for each in tokens] == ["pro", "pro", "anonymous"]


def test_a_claims_name_is_tried_whole_and_then_as_a_path(site_with):
    site, nested = site_with(tier_claim="app.plan"), {"app": {"plan": "pro"}}
    shapes = [nested, {"app.plan": "team"}, {**nested, "app.plan": "team"}, {"app": "pro"}]
    assert [site.tier(token(**shape)) for shape in shapes] == ["pro", "team", "team", "default"]


def test_the_id_may_be_nested(site_with):
    site = site_with(id_claim="act.org.id")
    assert site.tier(token(act={"org": {"id": 7}})) == "pro"
    assert site.used_by("user:7") == 1


@pytest.mark.parametrize(
    ("tiers", "expected"),
    [
        (["admins", "pro", "team"], "pro"),
        (["team", "pro"], "team"),
        ([7, None, {"a": 1}, "pro"], "pro"),
        (["admins"], "default"),
        ([], "default"),
    ],
    ids=str,
)
def test_of_a_list_of_tiers_the_first_that_the_policy_knows_counts(site_with, tiers, expected):
    assert site_with().tier(token(tier=tiers)) == expected


@pytest.mark.parametrize(
    ("claim", "value"),
    [("iss", "them"), ("iss", None), ("aud", "web"), ("aud", None), ("exp", None), ("sub", None)],
)
def test_a_well_signed_token_that_is_not_accepted_gets_one_warning(site_with, claim, value):
    site = site_with()
    assert {site.tier(token(**{claim: value})) for _ in range(3)} == {"anonymous"}
    assert [bool(re.search(rf"\b{claim}\b", each)) for each in site.messages()] == [True]


def test_the_warning_names_the_claim_that_the_policy_chose(site_with):
    site = site_with(id_claim="org_id")
    assert site.tier(token()) == "anonymous"
    assert ["org_id" in message for message in site.messages()] == [True]


def test_a_forged_token_gets_no_warning(site_with):
    site = site_with()
    assert site.tier(bearer(SECRET.upper(), {**CLAIMS, "iss": "them"})) == "anonymous"
    assert site.messages() == []


@pytest.mark.parametrize(
    ("claim", "tier"),
    [("read pro", "pro"), ("read,pro", "pro"), ("u:pro,o:team", "team"), ("u:free", "default")],
)
def test_a_tier_may_be_one_of_several_words(site_with, claim, tier):
    assert site_with().tier(token(tier=claim)) == tier


def test_a_token_that_anyone_can_get_names_no_caller(site_with):
    site = site_with()
    assert site.tier(token(is_anonymous=False)) == "pro"
    assert site.tier(token(is_anonymous=True)) == "anonymous"
    assert site.tier(token(firebase={"sign_in_provider": "anonymous"})) == "anonymous"


def test_firebase_publishes_certificates(tmp_path):
    signer = certificates(tmp_path)
    published = {"other": signer.ca.read_text(), "abc": signer.certificate.read_text()}
    with Publisher(json.dumps(published)) as issuer:
        site = Site(callers={"jwt": {**ACCEPTED, "algorithms": "RS256", "url": issuer.url}})
        tokens = [bearer(signer.key.read_text(), CLAIMS, "RS256", kid) for kid in ("abc", "other")]
        assert [site.tier(each) for each in tokens] == ["pro", "anonymous"]


def test_the_apps_own_tokens_are_no_guesses(write):
    table = {**ACCEPTED, "algorithms": "HS256", "file": write(SECRET)}
    site = Site(callers={"jwt": table}, bots=True)
    for number in range(30):
        assert site.tier({"authorization": f"Bearer pat-{number}"}) == "anonymous"
        assert site.tier(bearer("another" + SECRET, {**CLAIMS, "iss": "app"})) == "anonymous"
    assert site.shield.operator.why("192.0.2.1").blocked_by == []


def test_unlimited_bad_credentials_bring_no_challenge_either(write):
    keys = {"api_keys": {"file": write(""), "header": "Authorization"}}
    site = Site(callers=keys, bots={"bad_credentials": "unlimited"})
    assert {site.status({"authorization": f"Bearer pat-{n}"}) for n in range(30)} == {200}
