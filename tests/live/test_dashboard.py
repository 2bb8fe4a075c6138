"""The dashboard in a real browser, over the store of real workers."""

import re

import pytest
from playwright.sync_api import expect
from rigs.browser import INSECURE_HOST
from rigs.dashboard import (
    BEARER,
    CLIENT,
    MARKUP,
    TOKEN,
    Dashboard,
    expect_totals,
    look_up,
    press,
    sign_in,
    visit,
)
from rigs.processes import wait_until
from rigs.server import AppServer

# A valid call of each operation: its query if it is a GET, else its body.
CALLS = {
    ("post", "/api/allow"): {"subject": "user:7", "duration": "1h"},
    ("post", "/api/ban"): {"subject": CLIENT, "duration": "1h", "reason": "scraper"},
    ("get", "/api/bans"): {"search": "192.0.2", "offset": 0, "limit": 50},
    ("get", "/api/allowances"): {"search": "user", "offset": 0, "limit": 50},
    ("get", "/api/overrides"): {"search": "user", "offset": 0, "limit": 50},
    ("get", "/api/why"): {"subject": CLIENT},
    ("get", "/api/traffic"): {"range": "live"},
    ("get", "/api/clients"): {},
    ("get", "/api/health"): {},
    ("get", "/api/openapi.json"): {},
    ("post", "/api/limit"): {"subject": "user:7", "rule": "search", "limit": "9/hour"},
    ("post", "/api/mode"): {"rule": "trial", "mode": "shadow", "duration": "1h"},
    ("get", "/api/me"): {},
    ("get", "/api/rules"): {},
    ("get", "/api/customer"): {"subject": "user:7"},
    ("get", "/api/audit"): {"search": "user", "offset": 0, "limit": 50},
    ("post", "/api/unban"): {"subject": CLIENT},
    ("post", "/api/unblock"): {"subject": f"user:8 ip:{CLIENT}"},
    ("post", "/api/reset"): {"subject": CLIENT},
    ("post", "/api/disallow"): {"subject": "user:7"},
}


@pytest.fixture
def app(serve, store):
    rules = [
        {"name": "search", "match": "/search", "limit": "5/hour"},
        {"name": "trial", "match": "/new", "limit": "5/hour", "mode": "shadow"},
    ]
    behind_a_proxy = {"trusted_proxies": ["127.0.0.1"]}
    return serve(workers=4, limit="9999/second", rules=rules, bots=True, **behind_a_proxy, **store)


@pytest.fixture
def dashboard(app, store, tmp_path):
    with Dashboard(tmp_path, store) as dashboard:
        yield dashboard


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """A dashboard for an app that gets no traffic. Shared, so no test changes its store."""
    folder = tmp_path_factory.mktemp("idle")
    # A module's fixtures start before the ones that give each test its own environment.
    store = {"store": f"local://{folder}/table", "name": "idle"}
    with AppServer(folder, limit="5/hour", **store), Dashboard(folder, store) as dashboard:
        yield dashboard


def test_the_page_and_the_api_add_up_four_workers(app, dashboard, visitor):
    tab = sign_in(visitor, dashboard)
    expect_totals(tab, allow=0)
    assert visit(app, "/new", client="192.0.2.1", times=80) == {200: 80}
    assert visit(app, "/search") == {200: 5, 429: 7}
    assert visit(app, client="192.0.2.9", agent="sqlmap/1.9", times=1) == {429: 1}

    expect_totals(tab, allow=85, throttle=7, challenge=1, ban=0, shadow=75)
    expect(tab.locator("#traffic")).to_contain_text("per 5 seconds")
    seconds = re.compile(r"^\d\d:\d\d:\d[05] to now")
    expect(tab.get_by_role("slider")).to_have_attribute("aria-valuetext", seconds)
    expect(tab.locator("#fleet")).to_have_text("4 workers on 1 host")
    expect(tab.locator("#refused li").first).to_contain_text(CLIENT)
    expect(tab.locator("#risky li", has_text="192.0.2.9")).to_contain_text("Scanner")
    tab.get_by_role("radio", name="Last day").check()
    expect(tab.get_by_role("slider")).to_have_attribute("aria-valuemax", "95")
    expect_totals(tab, allow=85, throttle=7)
    tab.locator("#rules").get_by_role("button", name="search").click()
    expect_totals(tab, allow=5, throttle=7)
    assert all(request.url.startswith(f"{dashboard.url}/") for request in visitor.requests)
    assert visitor.faults == []

    # Checked here, where every list has something in it.
    paths = dashboard.description["paths"]
    described = {(method, path) for path, item in paths.items() for method in item}
    # `test_dashboard_roles.py` checks these, as they need a ledger or an earlier change.
    others = {("get", "/api/usage"), ("post", "/api/grant"), ("post", "/api/undo")}
    assert described == set(CALLS) | others
    for (method, path), values in CALLS.items():
        dashboard.check_reply(dashboard.call(method, path, values), 200)


def test_a_ban_and_an_unban_take_effect_and_markup_stays_text(app, dashboard, visitor):
    assert 429 in visit(app, "/search", client="192.0.2.66", agent=MARKUP)
    tab = sign_in(visitor, dashboard)
    expect(tab.locator("#refused")).to_contain_text(MARKUP)

    sheet = look_up(tab, CLIENT)
    sheet.get_by_label("Reason").fill(MARKUP)
    expect(sheet.locator("#outcome .good")).to_have_text(press(sheet, "Ban")["message"])
    expect(sheet.locator("#standing")).to_contain_text(MARKUP)
    expect(tab.locator("#bans")).to_contain_text(MARKUP)
    expect(tab.locator("img, #injected")).to_have_count(0)
    wait_until(lambda: set(visit(app)) == {429})
    wait_until(lambda: dashboard.has_logged("ban", CLIENT))
    row = tab.locator("#refused li", has_text=CLIENT)
    expect(row).to_contain_text("Banned")

    tab.keyboard.press("Escape")
    tab.locator("#bans").get_by_role("button", name=CLIENT).click()
    sheet.get_by_role("button", name="Unban").click()
    expect(sheet.locator("#standing li")).to_have_count(0)
    expect(tab.locator("#bans")).to_contain_text("Nobody is banned")
    expect(row).to_contain_text("Was banned")
    wait_until(lambda: set(visit(app)) == {200})
    wait_until(lambda: dashboard.has_logged("unban", CLIENT))
    assert visitor.faults == []


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"authorization": f"Bearer {TOKEN[:-1]}"}, 401),
        ({**BEARER, "host": INSECURE_HOST}, 403),
        ({**BEARER, "origin": f"http://{INSECURE_HOST}"}, 403),
    ],
    ids=["no token", "wrong token", "foreign host", "foreign origin"],
)
def test_every_call_needs_the_token_and_the_dashboards_own_site(idle, headers, status):
    for (method, path), values in CALLS.items():
        idle.check_reply(idle.call(method, path, values, headers), status)
    assert idle.why("user:7")["allowed_for"] is None
    assert not idle.has_logged("ban", CLIENT)


def test_the_page_asks_for_the_token_until_it_is_right(idle, visitor):
    tab = visitor.open(idle.url)
    field = tab.get_by_label("Token")
    expect(field).to_be_focused()
    assert not any("/api/" in request.url for request in visitor.requests)

    field.fill("not-the-dashboards-token")
    field.press("Enter")
    expect(tab.get_by_role("alert")).to_contain_text("accepted")
    expect(tab.locator("#dashboard")).to_be_hidden()

    field.fill(TOKEN)
    field.press("Enter")
    expect(tab.locator("#traffic")).to_contain_text("No requests in the last 5 minutes")


def test_the_token_leaves_the_address_and_lasts_until_signing_out(idle, visitor):
    tab = sign_in(visitor, idle)
    assert tab.url == f"{idle.url}/"
    tab.reload()
    expect(tab.locator("#connection")).to_have_text("Live")
    tab.get_by_role("button", name="Sign out").click()
    tab.reload()
    expect(tab.get_by_label("Token")).to_be_visible()


def test_bad_input_is_explained(idle, visitor):
    idle.check_reply(idle.call("get", "/api/traffic", {"range": "week"}), 400)
    soon = {"subject": CLIENT, "duration": "soon"}
    idle.check_reply(idle.call("post", "/api/ban", soon), 400)
    idle.check_reply(reply := idle.call("get", "/api/why", {"subject": "192.0.2"}), 400)

    sheet = look_up(sign_in(visitor, idle), "192.0.2")
    expect(sheet).to_contain_text(reply.json()["detail"], ignore_case=True)
    expect(sheet.get_by_role("button", name="Unblock")).to_be_hidden()


def test_says_when_it_is_disconnected_and_recovers(idle, visitor, tmp_path):
    with Dashboard(tmp_path, idle.store) as dashboard:
        tab = sign_in(visitor, dashboard)
        dashboard.kill()
        expect(tab.get_by_role("alert")).to_contain_text("Disconnected")
        expect(tab.locator("#total-allow")).to_be_visible()

        dashboard.start()
        expect(tab.locator("#connection")).to_have_text("Live")
        expect(tab.get_by_role("alert")).to_be_hidden()
    assert visitor.faults == []
