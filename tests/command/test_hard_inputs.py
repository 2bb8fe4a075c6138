"""Files as people really save them, and input that is too large, too deep or endless."""

import gzip
import hashlib
import json
import resource
import textwrap

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi import FastAPI
from rigs.asgi import call, shielded, statuses

from weirlock import Caller, PolicyError, Shield

MB = 1 << 20
MEMORY = 1024 * MB
SAVED = {
    "plain": lambda text: text.encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16BE": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "stray spaces": lambda text: textwrap.indent(text, "  ").replace("\n", " \t\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
}

TIERS = {"anonymous": "10/day", "default": "20/day", "pro": "30/day"}
CLAIMS = {"sub": "ann", "tier": "pro", "iss": "us", "aud": "api", "exp": 2**32}
SECRET = "Correct horse, battery staple: été 2026"
SIGNER = ec.generate_private_key(ec.SECP256R1())
JWK = jwt.get_algorithm_by_name("ES256").to_jwk(SIGNER.public_key(), as_dict=True)
PEM = (
    SIGNER.public_key()
    .public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    .decode()
)
DIGEST = hashlib.sha256(b"sk-1").hexdigest()
LINE = '192.0.2.1 - - [01/Mar/2026:12:00:00 +0000] "GET /%s HTTP/1.1" 200 9 "-" "curl/8"\n'

# Policies that name a file.
NAMING = {
    "keys": '[callers.api_keys]\nfile = "%s"',
    "jwt": '[callers.jwt]\nfile = "%s"\nalgorithms = "ES256"\nissuer = "us"\naudience = "api"',
    "ranges": '[bots.crawlers]\nGooglebot = "%s"',
    "agents": '[bots]\nagents_file = "%s"',
    "template": '[challenge]\ntemplate = "%s"',
}


@pytest.fixture(params=SAVED)
def saved(request, write):
    """Writes a text in each of the ways that people save one."""
    return lambda text: write(SAVED[request.param](text))


@pytest.fixture
def write(tmp_path):
    def write(content, name="file"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def capped(weirlock):
    """The command, under a cap on memory."""
    return lambda *arguments, **options: weirlock(*arguments, preexec_fn=cap_memory, **options)


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))


def app_with(**settings):
    return shielded(store="memory://", limit=TIERS, **settings)[0]


def app_from(policy):
    return Shield.from_file(policy).install(FastAPI())


def capacity(app, headers):
    return int(call(app, headers=headers).headers["x-ratelimit-limit"])


def capacity_with_token(file, key, algorithm):
    table = {"file": file, "algorithms": algorithm, "issuer": "us", "audience": "api"}
    token = jwt.encode(CLAIMS, key, algorithm)
    return capacity(app_with(callers={"jwt": table}), {"authorization": f"Bearer {token}"})


def banned_by(file):
    operator = Shield(store="memory://").operator
    operator.ban_list(file)
    return sorted(ban.subject for ban in operator.bans())


def pretty(document):
    return json.dumps(document, indent=2) + "\n"


def test_a_policy_is_enforced_however_it_was_saved(saved):
    text = """\
        Store = " Memory:// "
        DENY = [
            " 2001:DB8::/32",
        ]
        [[Rule]]
        Match = "get /café "  # é
        Limit = " 1 Per DAY"
    """
    app = app_from(saved(textwrap.dedent(text)))
    assert statuses(app, "/café", "/café", "/cafe") == [404, 429, 404]
    assert statuses(app, "/", peer="2001:db8::1") == [403]


def test_a_policys_error_has_its_line_however_it_was_saved(saved, request):
    line = 4 if request.node.callspec.params["saved"] == "blank lines" else 2
    with pytest.raises(PolicyError, match=rf'(?s)did you mean "minute".*file:{line}:'):
        Shield.from_file(saved('name = "shop"\nlimit = "1/minuet"\n'))


def test_a_block_list_bans_the_same_however_it_was_saved(saved):
    text = '; feed\n192.0.2.1\n198.51.100.7/24 ; SBL1\nIP:2001:DB8::1 # x\n"192.0.2.1",\nUser:Ann\n'
    expected = ["ip:192.0.2.1", "ip:198.51.100.0/24", "ip:2001:db8::/64", "user:Ann"]
    assert banned_by(saved(text)) == expected


@pytest.mark.parametrize(
    "line", ["address", "192.0.2.2,spam", "192.0.2.2-192.0.2.9", "192.0.2.010", "192.0.2.0/33"]
)
def test_a_wrong_line_in_a_block_list_is_named_and_nobody_is_banned(write, line):
    operator = Shield(store="memory://").operator
    with pytest.raises(ValueError, match=f'line 3: "{line}" is not a subject'):
        operator.ban_list(write(SAVED["PowerShell"](f"192.0.2.1\n\n{line}\n")))
    assert operator.bans() == []


@pytest.mark.parametrize(
    "text",
    [
        "# Googlebot\n192.0.2.0/28\n2001:DB8::/32 # new\n",
        pretty({"Prefixes": [{"IPv4Prefix": " 192.0.2.0/28"}, {"ipv6Prefix": "2001:db8::/32"}]}),
    ],
    ids=["lines", "JSON"],
)
def test_a_crawlers_ranges_hold_however_they_were_saved(saved, text):
    app = app_with(bots={"crawlers": {"Googlebot": saved(text)}})
    peers = ["192.0.2.15", "2001:db8::1", "192.0.2.16"]
    replies = [call(app, peer=peer, headers={"user-agent": "Googlebot/2.1"}) for peer in peers]
    assert [reply.status_code for reply in replies] == [200, 200, 429]


def test_an_agents_file_holds_however_it_was_saved(saved):
    file = saved(pretty([{"Pattern": "Gobbler/", "Tags": ["AI-Crawler"]}]))
    app = app_with(bots={"agents_file": file, "categories": {"ai_crawler": "5/day"}})
    assert [capacity(app, {"user-agent": agent}) for agent in ("Gobbler/1", "curl/8")] == [5, 10]


@pytest.mark.parametrize(
    ("text", "key", "algorithm"),
    [(pretty({"keys": [JWK]}), SIGNER, "ES256"), (SECRET, SECRET, "HS256")],
    ids=["JWKS", "secret"],
)
def test_a_jwt_key_verifies_however_it_was_saved(saved, text, key, algorithm):
    assert capacity_with_token(saved(text + "\n"), key, algorithm) == 30


@pytest.mark.parametrize("way", [way for way in SAVED if way != "blank lines"])
def test_a_pem_key_verifies_however_it_was_saved(write, way):
    assert capacity_with_token(write(SAVED[way](PEM)), SIGNER, "ES256") == 30


def test_a_template_is_served_as_utf_8_however_it_was_saved(saved):
    template = saved("<!doctype html>\n<h1>Café</h1>\n{{weirlock}}\n")
    app = app_with(challenge={"template": template}, rules=[{"name": "a", "challenge": "always"}])
    page = call(app, headers={"accept": "text/html"}).content.decode()
    assert page.lstrip().startswith("<!doctype html>")
    assert "<h1>Café</h1>" in page


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        ("keys", f"digest,id,tier\n{DIGEST},ann,pro", "line 1: give the 64 hex digits"),
        ("jwt", "", "give a JWK set, PEM public keys"),
        ("jwt", pretty({"keys": [JWK]})[:-9], "not JSON: EOF"),
        ("ranges", "", "it lists no ranges"),
        ("ranges", "<html>Not found</html>", "is not an address or a range"),
        ("agents", '[{"pattern": "a", "tags": ["seo"]},]', "not JSON: trailing comma at line 1"),
        ("agents", '["Gobbler"]', 'objects with a "pattern" and "tags"'),
        ("template", "", "put {{weirlock}} at the end"),
        ("jwt", '{"a":' * 100_000, "recursion limit"),
        ("ranges", '{"a":' * 100_000, "recursion limit"),
        ("agents", "[" * 100_000, "recursion limit"),
    ],
    ids=lambda value: value[:12],
)
def test_a_named_file_that_cannot_work_is_named_with_the_cause(write, kind, content, cause):
    write(content, "named")
    with pytest.raises(PolicyError, match=f'"named": .*{cause}'):
        Shield.from_file(write(NAMING[kind] % "named"))


def test_a_log_from_powershell_can_be_zipped_and_joined_to_another(weirlock, write):
    write('limit = "3/minute"', "weirlock.toml")
    write(gzip.compress(SAVED["PowerShell"](LINE % "a" * 2)), "old")
    write(SAVED["BOM"](LINE % "b") * 2, "joined")
    done = weirlock("replay", "old", "joined", "--each")
    verdicts = [json.loads(line)["verdict"] for line in done.stdout.splitlines()]
    assert (verdicts, done.stderr) == (["allow"] * 3 + ["throttle"], "")


@pytest.mark.parametrize("kind", ["policy", *NAMING])
def test_an_endless_file_is_refused(capped, write, kind):
    policy = "/dev/zero" if kind == "policy" else write(NAMING[kind] % "/dev/zero")
    error = capped("check", policy, status=2).stderr
    assert "can't read /dev/zero" in error
    assert "16 MB at most" in error


def test_a_named_file_may_have_16_mb_and_no_more(write):
    policy, keys = write('store = "memory://"\n' + NAMING["keys"] % "keys"), f"{DIGEST} ann #"
    write(keys.ljust(16 * MB, "x"), "keys")
    assert Shield.from_file(policy).health().healthy
    write(keys.ljust(16 * MB + 1, "x"), "keys")
    with pytest.raises(PolicyError, match="16 MB at most"):
        Shield.from_file(policy)


@pytest.mark.parametrize("source", ["/dev/zero", "-"])
def test_an_endless_block_list_is_refused(capped, tmp_path, source):
    on = {"store": f"local://{tmp_path}/table"}
    operator = Shield(**on).operator
    with open("/dev/zero") as zeros:
        done = capped("ban", "--from", source, on=on, stdin=zeros, status=2)
    assert "a list is 64 MB at most" in done.stderr
    assert operator.bans() == []


@pytest.mark.parametrize(
    ("template", "piece", "cause"),
    [
        ("deny = %s", "[", "max recursion depth"),
        ("limit = %s", "{a=", "max recursion depth"),
        ("%sa = 1", "a.", "max recursion depth"),
        ("%s = 1", "key", "unknown key"),
        ('name = "%s"', "a", "use 1 to 64"),
        ('limit = "%s"', "1/s;", "at most 16 limits"),
        ('limit = "%s/s"', "9", "numbers go up to"),
        ('deny = "%s"', "1.", "is not an address"),
    ],
)
def test_a_huge_or_deep_policy_gets_a_short_message(capped, write, template, piece, cause):
    error = capped("check", write(template % (piece * 200_000)), status=2).stderr
    assert cause in error
    assert len(error) < 1000


def rule(**keys):
    return {"rules": [{"name": "a", "limit": "1/second", **keys}]}


def tiers(count):
    return {"default": "1/second"} | {f"t{n}": "1/second" for n in range(count - 1)}


# The settings for a size, the greatest size, and the message past it.
SIZES = {
    "rules": (
        lambda n: {"rules": [{"match": f"/{i}", "limit": "1/second"} for i in range(n)]},
        10_000,
        "10000 rules at most",
    ),
    "tiers": (lambda n: {"limit": tiers(n)}, 1000, "1000 tiers at most"),
    "limits": (
        lambda n: {"limit": ";".join(f"1/{i + 1}s" for i in range(n))},
        16,
        "at most 16 limits",
    ),
    "amount": (lambda n: {"limit": f"{n}/day"}, 10**12, "numbers go up to"),
    "log": (lambda n: {"limit": f"{n}/day sliding-log"}, 10_000, "up to 10000 per window"),
    "period": (lambda n: {"limit": f"1/{n} years"}, 10, "10 years"),
    "refill": (lambda n: {"limit": f"1/year burst {n}"}, 100, "over 100 years"),
    "concurrent": (lambda n: rule(concurrent=n), 10_000, "from 0 to 10000"),
    "max_wait": (lambda n: rule(max_wait=f"{n}s"), 600, "max_wait: .*10 ?m"),
    "rule's name": (lambda n: rule(name="é" * n), 100, "1 to 100 printable"),
    "tier's name": (lambda n: {"limit": tiers(1) | {"t" * n: "1/s"}}, 100, "1 to 100 printable"),
    "name": (lambda n: {"name": "a" * n}, 64, "use 1 to 64"),
    "segments": (lambda n: {"exempt": "/a" * n}, 64, "64 segments at most"),
    "secrets": (lambda n: {"secret": [f"{i:016}" for i in range(n)]}, 8, "8 secrets at most"),
    "difficulty": (lambda n: {"challenge": {"difficulty": n}}, 10_000, "from 1 to 10000"),
    "store_timeout": (lambda n: {"store_timeout": f"{n}s"}, 60, "more than a minute"),
}


@pytest.mark.parametrize("size", SIZES)
def test_a_setting_may_reach_its_limit_and_not_pass_it(size):
    settings, most, cause = SIZES[size]
    assert Shield(store="memory://", **settings(most)).health().healthy
    with pytest.raises(PolicyError, match=cause):
        Shield(store="memory://", **settings(most + 1))


def test_a_policy_lists_100_crawlers_at_most(write):
    def crawlers(count):
        return {"crawlers": dict.fromkeys((f"bot{n:03}" for n in range(count)), write("::1"))}

    reply = call(app_with(bots=crawlers(100)), headers={"user-agent": "bot099"})
    assert reply.json()["detail"] == "Challenge required"
    with pytest.raises(PolicyError, match="100 crawlers at most"):
        app_with(bots=crawlers(101))


def test_a_jwt_file_holds_32_keys_at_most(write):
    assert capacity_with_token(write(PEM * 32), SIGNER, "ES256") == 30
    with pytest.raises(PolicyError, match="1 to 32 keys"):
        capacity_with_token(write(PEM * 33), SIGNER, "ES256")


def test_a_deny_list_of_65_536_holds_each_address(write):
    entries = "".join(f'"10.{n >> 8}.{n & 255}.7",\n' for n in range(1 << 16))
    app = app_from(write(f'store = "memory://"\ndeny = [\n{entries}]'))
    peers = ["10.0.0.7", "10.255.255.7", "10.255.255.8"]
    assert [call(app, peer=peer).status_code for peer in peers] == [403, 403, 404]


def test_a_list_that_holds_itself_is_refused():
    itself = []
    itself.append(itself)
    with pytest.raises(PolicyError, match="expected an address, not a list"):
        Shield(deny=itself)


def test_huge_subjects_that_differ_only_at_the_end_count_apart():
    shield, start = Shield(store="memory://"), "user:" + "x" * 4 * MB
    assert [bool(shield.check_sync("1/day", start + end)) for end in "aba"] == [True, True, False]


def test_a_huge_tier_gets_the_default():
    assert capacity(app_with(identify=lambda _: Caller("ann", tier="x" * MB)), {}) == 20


@pytest.mark.parametrize(
    "changes",
    [
        {"path": "/a" * MB},
        {"path": "/.." * MB + "/a"},
        {"headers": {"x-forwarded-for": "10.0.0.1," * MB + "192.0.2.1"}, "peer": "10.0.0.1"},
        {"headers": {"x-forwarded-for": "192.0.2.1" + ",10.0.0.1" * MB}, "peer": "10.0.0.1"},
        {"headers": {"cookie": "weirlock_pass=A;" * MB, "weirlock-pass": "A" * MB}},
        {"headers": {"x-api-key": "k" * 4 * MB}},
        {"headers": [("x-other", "1")] * 50_000},
    ],
    ids=["path", "dots", "forged hops", "trusted hops", "pass", "key", "many headers"],
)
def test_a_huge_request_is_charged_like_any_other(write, changes):
    app, _ = shielded(
        store="memory://",
        trusted_proxies="10.0.0.1",
        callers={"api_keys": {"file": write(f"{DIGEST} ann")}},
        rules=[
            {"match": "/a/**", "limit": "1/day"},
            {"match": "/gated", "challenge": "always"},
        ],
    )
    assert call(app, **{"path": "/a", **changes}).status_code == 404
    assert call(app, "/a").json()["detail"] == "Rate limit exceeded"


@pytest.mark.parametrize(("length", "status"), [(1024, 200), (1025, 429), (4 * MB, 429)])
def test_a_user_agent_over_1024_bytes_is_junk(length, status):
    app = app_with(bots={"challenge_at": 20})
    assert statuses(app, "/", headers={"user-agent": "Shop/8 ".ljust(length, "x")}) == [status]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b"a" * 16 * MB) * 4, "it is longer than 128 KB"),
        (b'{"a":' + b"[" * 60_000 + b"]" * 60_000 + b"}", "it has no time"),
        (b"[" * 130_000, "it is neither JSON nor"),
    ],
    ids=["one line of 64 MB", "deep JSON", "brackets"],
)
def test_a_log_of_one_monstrous_line_gets_a_short_message(capped, write, content, cause):
    write('limit = "1/minute"', "weirlock.toml")
    error = capped("replay", write(content), status=1).stderr
    assert f"line 1: {cause}" in error
    assert len(error) < 1000


def test_a_log_line_may_have_128_kb_and_a_longer_one_is_left_out(capped, write):
    write('limit = "1/minute"', "weirlock.toml")
    room = (128 << 10) - len(LINE % "")
    log = "".join(LINE % ("a" * length) for length in (room, room + 1, 1))
    done = capped("replay", write(log), "--each")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(line["line"], line["verdict"]) for line in lines] == [(1, "allow"), (3, "throttle")]
    assert "line 2: it is longer than 128 KB" in done.stderr
