"""The manual's examples run."""

import json
import re
from types import SimpleNamespace

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from flask import Flask
from rigs.manual import PAGES, examples
from rigs.maxmind import database

from weirlock import Shield

# The files that the pages' policies name.
LISTS = {
    "keys.txt": "0" * 64 + " acme pro",
    "jwks.json": json.dumps({"kty": "OKP", "crv": "Ed25519", "x": "A" * 43}),
    "agents.json": '[{"pattern": "Gobbler/", "tags": ["ai-crawler"]}]',
    "googlebot.json": '{"prefixes": [{"ipv4Prefix": "192.0.2.0/28"}]}',
    "bingbot.json": '{"prefixes": [{"ipv6Prefix": "2001:db8::/32"}]}',
    "data-centres.txt": "192.0.2.0/24",
    "more-bing.txt": "198.51.100.0/24 # a comment",
}
# Routes with `concurrent` alone, which has no quota to show.
ONLY_SLOTS = ("/report",)


def run(page):
    """The names that a page's Python defines."""
    # What the pages leave to the reader's own app.
    names = {
        "__name__": "main",
        "accounts": SimpleNamespace(verify=verify),
        "current_user": lambda: {"id": 1, "plan": "pro", "tenant": 1},
        "model": SimpleNamespace(generate=generate),
        "shield": Shield(),
    }
    for code in examples("python")[page]:
        exec(code, names)
    return names


async def verify(_, password):
    return password == "right"


async def generate(prompt):
    for word in prompt.text.split():
        yield word


@pytest.mark.parametrize("page", examples("toml"))
def test_policies_are_valid(page, tmp_path, weirlock):
    for name, text in {
        **LISTS,
        "challenge.html": examples("html")["challenge-clients.md"][0],
    }.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "GeoLite2-ASN.mmdb").write_bytes(database({}))
    for policy in examples("toml")[page]:
        (tmp_path / "weirlock.toml").write_text(policy)
        assert "is valid" in weirlock("check").stdout


@pytest.mark.parametrize("page", examples("python"))
def test_code_runs(page, rate_limits):
    names = run(page)
    for name, test in list(names.items()):
        if name.startswith("test_"):
            test(rate_limits)
    assert names["shield"].health().store
    for app in (each for each in names.values() if isinstance(each, FastAPI)):
        assert_serves(app)
    for app in (each for each in names.values() if isinstance(each, Flask)):
        assert "x-ratelimit-limit" in app.test_client().get("/search").headers
        assert app.test_client().post("/summary").status_code == 200


def assert_serves(app):
    """Each route answers, and a limit that the app's document promises is there."""
    client, paths = TestClient(app), app.openapi()["paths"]
    for path, method in [(each, method) for each in paths for method in paths[each]]:
        response = client.request(method, re.sub(r"{.*?}", "1", path))
        assert response.status_code in (200, 401, 422, 429), (method, path)
        if response.status_code == 200 and "429" in paths[path][method]["responses"]:
            promised = paths[path][method]["responses"]["200"]["headers"]
            is_there = any(name in response.headers for name in promised if "Remaining" in name)
            assert is_there or path in ONLY_SLOTS, path


def test_the_client_earns_a_pass():
    names = run("challenge-clients.md")
    client = TestClient(names["app"])
    assert client.get("/signup").status_code == 429
    assert names["get"](client, "/signup").status_code == 200


def test_the_handler_reads_and_adds_risk(rate_limits):
    client = TestClient(run("detect-bots.md")["app"])
    replies = [client.post("/comments?honeypot=x").json() for _ in range(2)]
    assert [reply["held_for_review"] for reply in replies] == [False, True]


def test_guessing_passwords_is_challenged(rate_limits):
    client = TestClient(run("detect-bots.md")["app"])
    replies = [client.post("/login", json={"username": "ann", "password": "x"}) for _ in range(6)]
    assert [reply.status_code for reply in replies] == [401] * 5 + [429]


def test_the_recipes_charge_what_they_say(rate_limits):
    client = TestClient(run("limit-costs-and-concurrency.md")["app"])

    def left(path, **options):
        return int(client.post(path, **options).headers["x-ratelimit-remaining"])

    assert [client.get("/export?rows=6000").status_code for _ in range(2)] == [200, 429]
    assert [left("/complete", json={"text": "a b c"}) for _ in range(2)] == [99_500, 99_497]
    assert [left(f"/orders?product={product}") for product in ("x", 1, 1)] == [9, 9, 8]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
