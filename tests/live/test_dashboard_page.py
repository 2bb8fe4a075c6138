"""What an operator does on the dashboard's page. Tests share the app, but not clients."""

import pytest
from playwright.sync_api import expect
from rigs.browser import Visitor
from rigs.dashboard import MARKUP, Dashboard, expect_totals, look_up, press, refresh, sign_in, visit
from rigs.processes import wait_until
from rigs.server import AppServer

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True},
}
DENIED = "203.0.113.9"
RULES = [
    {"name": "search", "match": "/search", "limit": "5/hour"},
    {"name": "export", "match": "/export", "limit": "2/year fixed-window"},
    {"name": "preview", "match": "/search", "limit": "1/hour", "mode": "shadow"},
    {"name": "feed", "match": "/feed", "limit": "8/hour"},
    {"name": "strict", "match": "/new", "limit": "2/hour", "mode": "shadow"},
    {"name": "lenient", "match": "/old", "limit": "10/hour", "mode": "shadow"},
]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    store = {"store": f"local://{folder}/table", "name": "page"}
    settings = {"rules": RULES, "deny": [DENIED], "trusted_proxies": ["127.0.0.1"], **store}
    with AppServer(folder, **settings) as app, Dashboard(folder, store) as dashboard:
        visit(app, times=1)
        yield app, dashboard


@pytest.fixture
def app(servers):
    return servers[0]


@pytest.fixture
def dashboard(servers):
    return servers[1]


@pytest.fixture
def visitor(browser, request):
    visitor = Visitor(browser, **SCREENS[getattr(request, "param", "desktop")])
    yield visitor
    visitor.close()
    assert visitor.faults == []


def posts(visitor):
    sent = (request for request in visitor.requests if request.method == "POST")
    return [request.url.split("/")[-1] for request in sent]


def wait_for_buttons(tab):
    expect(tab.locator("[data-changes][aria-disabled]")).to_have_count(0)


def test_the_look_up_says_what_stops_a_customer_and_unblock_lifts_it(app, dashboard, visitor):
    customer = {"client": "192.0.2.10", "user": "ann"}
    assert visit(app, "/search", **customer) == {200: 5, 429: 7}
    wait_until(lambda: dashboard.why("192.0.2.10")["related"])
    dashboard.change("ban", "192.0.2.10")

    tab = sign_in(visitor, dashboard)
    sheet = look_up(tab, "192.0.2.10")
    sheet.locator("#related").get_by_role("button", name="user:ann").click()
    expect(sheet.locator("#limits li", has_text="preview")).to_contain_text("refuses nothing")
    expect(sheet.locator("#limits li", has_text="search")).not_to_contain_text("shadow")
    sheet.get_by_role("button", name="Close").click()

    look_up(tab, "user:ann ip:192.0.2.10")
    expect(sheet.locator("#subject-body > :first-child")).to_have_id("summary")
    expect(sheet.locator("#summary")).to_have_class("bad")
    expect(sheet.locator("#standing strong")).to_have_text(["Banned", "Over a limit: search"])
    expect(sheet.locator("#standing")).to_contain_text("Unblock lifts this")
    expect(sheet.locator("#standing")).not_to_contain_text("weirlock")

    sheet.get_by_role("button", name="Unblock", exact=True).click()
    expect(tab.locator("#confirmation")).to_contain_text("everyone at the caller's address")
    answer = press(tab.locator("#confirmation"), "Unblock")
    expect(sheet.locator("#outcome .good")).to_have_text(answer["message"])
    expect(sheet.locator("#summary.good")).to_have_text(answer["summary"])
    wait_until(lambda: visit(app, "/search", **customer, times=1) == {200: 1})


def test_a_change_without_effect_does_not_look_like_success(app, dashboard, visitor):
    assert visit(app, "/export", client="192.0.2.20", times=3) == {200: 2, 429: 1}
    sheet = look_up(sign_in(visitor, dashboard), "192.0.2.20")
    expect(sheet.locator("#standing")).to_contain_text("t lift this")
    for button in ("Unblock", "Unban", "Disallow"):
        answer = press(sheet, button)
        assert not answer["changed"]
        expect(sheet.locator("#outcome .warning")).to_contain_text(answer["message"].split(".")[0])
        expect(sheet.locator("#outcome")).not_to_contain_text("weirlock")
        expect(sheet.locator("#summary")).to_have_class("bad")


def test_allowing_a_denied_address_does_not_look_like_success(app, dashboard, visitor):
    visit(app, client=DENIED, times=1)
    sheet = look_up(sign_in(visitor, dashboard), DENIED)
    expect(sheet.locator("#standing")).to_contain_text("On the deny list")
    answer = press(sheet, "Allow")
    dashboard.change("disallow", DENIED)
    assert not answer.get("changed"), answer["message"]
    expect(sheet.locator("#outcome :is(.warning, .bad)")).to_contain_text("deny")


def test_allowances_are_listed_and_a_double_click_ends_only_one(app, dashboard, visitor):
    tab = sign_in(visitor, dashboard)
    dashboard.change("allow", "192.0.2.31", duration="1h")
    press(look_up(tab, "192.0.2.30"), "Allow")
    expect(tab.locator("#standing")).to_contain_text("Has an allowance")
    tab.keyboard.press("Escape")
    rows = tab.locator("#allowances tbody tr")
    expect(rows).to_have_count(2)

    rows.first.get_by_role("button", name="End").click()
    expect(rows).to_have_count(1)
    wait_for_buttons(tab)
    expect(tab.get_by_role("heading", name="Allowances")).to_be_focused()
    # The second click of a slow double click finds the next row under the pointer.
    rows.first.get_by_role("button", name="End").hover()
    tab.mouse.down(click_count=2)
    tab.mouse.up(click_count=2)
    expect(tab.locator("#allowances-outcome .good")).to_be_visible()
    expect(tab.get_by_role("heading", name="Allowances")).to_be_focused()
    assert posts(visitor) == ["allow", "disallow"]
    left = [dashboard.why(f"192.0.2.{n}")["allowed_for"] for n in (30, 31)]
    assert left.count(None) == 1


def test_a_ban_on_a_very_wide_range_needs_a_confirmation(dashboard, visitor):
    wide = "8.0.0.0/6"
    dashboard.check_reply(dashboard.call("post", "/api/ban", {"subject": wide}), 409)
    tab = sign_in(visitor, dashboard)
    sheet, question = look_up(tab, wide), tab.get_by_role("alertdialog")
    problem = press(sheet, "Ban")
    expect(question).to_contain_text(problem["detail"].replace("`", ""), ignore_case=True)
    expect(question.get_by_role("button", name="Cancel")).to_be_focused()
    tab.keyboard.press("Enter")
    expect(sheet.locator("#outcome")).to_contain_text("Nothing was changed")
    expect(sheet.get_by_role("button", name="Ban", exact=True)).to_be_focused()
    assert dashboard.why(wide)["bans"] == []

    press(sheet, "Ban")
    assert press(question, "Ban the range")["changed"]
    expect(sheet.locator("#standing")).to_contain_text("Banned")
    assert dashboard.change("unban", wide)["changed"]


def test_a_shadow_rule_has_its_own_view_and_a_rule_filters_the_clients(app, dashboard, visitor):
    for number, times in ((41, 12), (42, 5), (43, 3), (44, 2)):
        assert visit(app, "/new", client=f"192.0.2.{number}", times=times) == {200: times}
    assert visit(app, "/old", client="192.0.2.41") == {200: 12}
    assert visit(app, "/feed", client="192.0.2.41") == {200: 8, 429: 4}

    tab = sign_in(visitor, dashboard)
    tab.get_by_role("radio", name="Last hour").check()
    expect(tab.locator("#shadow-rules li", has_text="strict")).to_contain_text("3 clients")
    expect(tab.locator("#shadow-rules li", has_text="lenient")).to_contain_text("1 client")
    tab.locator("#shadow-rules").get_by_role("button", name="strict").click()
    expect_totals(tab, allow=8, throttle=14, clients=3)
    rows = tab.locator("#shadow ol li")
    expect(rows.get_by_role("button")).to_have_text([f"ip:192.0.2.{n}" for n in (41, 42, 43)])
    expect(rows.locator(".figure")).to_have_text(["10", "3", "1"])
    expect(rows.first).to_contain_text("Would throttle by strict")
    expect(tab.locator("#refused")).to_be_hidden()

    tab.locator("#rules").get_by_role("button", name="feed").click()
    expect(tab.get_by_role("heading", name="Refused most by feed")).to_be_visible()
    expect(tab.locator("#refused li .figure")).to_have_text(["4"])
    expect(tab.locator("#shadow")).to_be_hidden()
    expect(tab.locator("#risky")).to_be_hidden()
    tab.get_by_role("button", name="Show all requests").click()
    expect(tab.locator("#shadow")).to_be_visible()


@pytest.mark.parametrize(
    ("visitor", "client"),
    [("desktop", "192.0.2.50"), ("phone", "192.0.2.51")],
    indirect=["visitor"],
)
def test_buttons_stay_put_act_once_and_keep_the_focus(dashboard, visitor, client):
    dashboard.change("ban", client, reason="a long story " * 15)
    tab = sign_in(visitor, dashboard)
    tab.locator("#bans").get_by_role("button", name=client).dblclick()
    sheet = tab.get_by_role("dialog")
    expect(sheet.locator("#standing")).to_contain_text("Banned")
    if (more := sheet.get_by_role("button", name="More actions")).is_visible():
        more.click()
    unban = sheet.get_by_role("button", name="Unban")
    unban.scroll_into_view_if_needed()

    def layout():
        buttons = sheet.locator("#actions button").all()
        return [(button.text_content(), button.bounding_box()) for button in buttons]

    before = layout()
    unban.dblclick()
    expect(sheet.locator("#outcome .good")).to_be_in_viewport(ratio=1)
    expect(sheet.locator("#summary.good")).to_be_in_viewport()
    assert layout() == before
    assert posts(visitor) == ["unban"]
    expect(unban).to_be_focused()

    message, findings, actions = (
        sheet.locator(part).bounding_box() for part in ("#outcome", "#subject-body", "#actions")
    )
    bottom, right = message["y"] + message["height"], message["x"] + message["width"]
    assert bottom <= findings["y"] + 1
    assert bottom <= actions["y"] + 1 or right <= actions["x"] + 1
    assert tab.evaluate("document.documentElement.scrollWidth") <= tab.viewport_size["width"]

    # The row that opened the look-up has left the list.
    expect(tab.locator("#bans")).not_to_contain_text(client)
    tab.keyboard.press("Escape")
    expect(tab.get_by_role("heading", name="Bans")).to_be_focused()


@pytest.mark.parametrize("visitor", ["phone"], indirect=True)
def test_back_closes_the_look_up_and_keeps_the_dashboard(dashboard, visitor):
    tab = sign_in(visitor, dashboard)
    sheet = look_up(tab, "user:bob")
    expect(sheet.locator("#summary")).to_be_visible()
    tab.go_back()
    expect(sheet).to_be_hidden()
    expect(tab.locator("#connection")).to_have_text("Live")
    tab.go_forward()
    expect(sheet.get_by_role("heading", name="user:bob")).to_be_visible()
    tab.reload()
    expect(sheet.get_by_role("heading", name="user:bob")).to_be_visible()

    # Close leaves no entry behind, so the next Back isn't wasted.
    sheet.get_by_role("button", name="Close").tap()
    wait_until(lambda: tab.evaluate("history.state") is None)
    tab.go_back()
    expect(tab).to_have_url("about:blank")


def test_notices_are_shown_as_text_for_as_long_as_they_last(dashboard, visitor):
    kinds = ("policy", "degraded", "surge", "shedding", "swarm", "of_a_later_version")
    notices = [{"kind": kind, "message": f"{kind}: {MARKUP}"} for kind in kinds]
    health = dashboard.call("get", "/api/health").json()
    visitor.context.route(
        "**/api/health", lambda route: route.fulfill(json={**health, "notices": notices})
    )
    tab = sign_in(visitor, dashboard)
    expect(tab.locator("#notices p")).to_contain_text([each["message"] for each in notices])
    expect(tab).to_have_title("Broken policy · page · Weirlock")
    notices.clear()
    refresh(tab)
    expect(tab.locator("#notices p")).to_have_count(0)


@pytest.mark.parametrize("visitor", ["phone"], indirect=True)
def test_a_phone_shows_every_action_without_scrolling(dashboard, visitor):
    sheet = look_up(sign_in(visitor, dashboard), "192.0.2.60")
    sheet.get_by_role("button", name="More actions").click()
    for name in ("Unblock", "Unban", "Disallow", "Reset", "Set limit", "Ban", "Allow"):
        expect(sheet.get_by_role("button", name=name, exact=True)).to_be_in_viewport(ratio=1)


def test_a_message_goes_when_it_is_no_longer_true(dashboard, visitor):
    dashboard.change("ban", "192.0.2.61")
    sheet = look_up(sign_in(visitor, dashboard), "192.0.2.61")
    press(sheet, "Unblock")
    expect(sheet.locator("#outcome")).to_contain_text("would pass")
    dashboard.change("ban", "192.0.2.61")
    expect(sheet.locator("#summary")).to_have_class("bad")
    expect(sheet.locator("#outcome")).to_be_empty()
