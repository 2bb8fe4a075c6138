"""The challenge page in a real browser."""

import json
import re

import pytest
from playwright.sync_api import expect
from rigs.browser import INSECURE_HOST
from rigs.captcha import Provider
from rigs.processes import free_port
from rigs.server import AppServer

GATE = [{"name": "gate", "match": "/gated/**", "challenge": "always"}]
PASS = "**/.weirlock/pass"
PROVIDERS = {
    "turnstile": ("turnstile", "cf-turnstile-response"),
    "hcaptcha": ("hcaptcha", "h-captcha-response"),
    "recaptcha": ("grecaptcha", "g-recaptcha-response"),
}
PROVIDER_SCRIPT = re.compile(r"^https://.*/api\.js\?render=explicit&onload=")
WIDGET = """
window[GLOBAL] = {
  render(container, { sitekey, callback }) {
    const button = container.appendChild(document.createElement("button"));
    button.textContent = `Widget for ${sitekey}`;
    button.onclick = () => callback("good");
  },
};
window[new URL(document.currentScript.src).searchParams.get("onload")]();
"""
HOLD_THE_SOLVER = """
window.Worker = class extends Worker {
  postMessage(message) { window.release = () => super.postMessage(message); }
};
"""
NO_STORAGE = """
Object.defineProperty(window, "sessionStorage", {
  get() { throw new DOMException("blocked", "SecurityError"); },
});
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Shared, so its work stays light and its passes can't run out."""
    folder = tmp_path_factory.mktemp("site")
    challenge = {"difficulty": 10, "max_difficulty": 10, "passes": "1000/hour"}
    # A module's fixtures start before the ones that give each test its own environment.
    with AppServer(
        folder, store=f"local://{folder}/table", rules=GATE, challenge=challenge
    ) as site:
        yield site


def captcha(provider, verify_url):
    keys = {"site_key": "the-site-key", "secret_key": "the-secret-key"}
    return {"provider": provider, "verify_url": verify_url, **keys}


def expect_app(tab):
    expect(tab.locator("body")).to_contain_text('"pid"')


def expect_status(tab, text):
    expect(tab.get_by_role("status")).to_contain_text(text)


def answer_submissions(visitor, status, body):
    visitor.context.route(PASS, lambda route: route.fulfill(status=status, json=body))


def post_a_form(visitor, *, on, to):
    form = f'<form method="post" action="{to}"><button name="item" value="weir">Buy</button></form>'
    visitor.context.route(
        f"{on}/shop", lambda route: route.fulfill(content_type="text/html", body=form)
    )
    tab = visitor.open(f"{on}/shop")
    tab.get_by_role("button", name="Buy").click()
    return tab


def test_lands_on_the_page_asked_for_with_no_click(serve, visitor):
    server = serve(app="api:app", workers=4)
    url = f"{server.url}/signup?plan=a%20b&from=ad#terms"
    tab = visitor.open(url)
    expect(tab.get_by_role("heading")).to_have_text("Sign up")
    assert tab.url == url
    assert [request.response().status for request in visitor.navigations] == [429, 200]
    assert tab.evaluate("history.length") == 2, "the blank tab, and this page"
    assert all(request.url.startswith(f"{server.url}/") for request in visitor.requests)
    assert visitor.faults == []


@pytest.mark.parametrize("query", ["", "?", "?a=1"])
def test_scrolls_to_the_fragment(site, visitor, query):
    def long_page(route):
        if not visitor.context.cookies():
            return route.fallback()
        route.fulfill(content_type="text/html", body="<br>" * 500 + "<p id=far>Far down</p>")

    visitor.context.route(re.compile("/gated/long"), long_page)
    tab = visitor.open(url := f"{site.url}/gated/long{query}#far")
    expect(tab.get_by_text("Far down")).to_be_in_viewport()
    assert tab.url == url


def test_two_tabs_at_once_both_get_in(site, visitor):
    # The solvers wait for a signal, so that each tab has a challenge before either has a pass.
    visitor.context.add_init_script(HOLD_THE_SOLVER)
    tabs = {url: visitor.open(url) for url in (f"{site.url}/gated/a", f"{site.url}/gated/b")}
    for tab in tabs.values():
        expect(tab.get_by_role("progressbar")).to_be_visible()
    for tab in tabs.values():
        tab.evaluate("release()")
    for url, tab in tabs.items():
        expect_app(tab)
        assert tab.url == url
    assert len(visitor.navigations) == 4


def test_plain_http_needs_no_secure_context(site, visitor):
    tab = visitor.open(f"http://{INSECURE_HOST}:{site.port}/gated/page")
    expect_app(tab)
    assert not tab.evaluate("isSecureContext")
    assert len(visitor.submissions) == 1


def test_a_path_that_looks_like_a_host_stays_on_the_site(serve, visitor):
    server = serve(rules=[{**GATE[0], "match": "/**"}])
    for url in (f"{server.url}//evil.test/", f"{server.url}//evil.test/#top"):
        visitor.context.clear_cookies()
        expect_app(tab := visitor.open(url))
        assert tab.url == url
    assert len(visitor.submissions) == 2
    assert all(request.url.startswith(f"{server.url}/") for request in visitor.requests)


def test_explains_itself_without_javascript(site, browser):
    with browser.new_context(java_script_enabled=False) as context:
        tab = context.new_page()
        tab.goto(f"{site.url}/gated/page")
        expect(tab.locator("noscript p")).to_be_visible()
        assert "needs JavaScript" in tab.locator("main").inner_text()
        expect(tab.get_by_role("progressbar")).to_be_hidden()
        tab.set_content(f'<form method=post action="{site.url}/gated/order"><button>Buy</button>')
        tab.get_by_role("button").click()
        expect(tab.locator("noscript p")).to_be_visible()
        assert "gone through" in tab.locator("main").inner_text()


def test_waiting_lets_a_browser_without_javascript_in(serve, browser):
    server = serve(rules=GATE, challenge={"no_script_wait": "1s"})
    with browser.new_context(java_script_enabled=False) as context:
        tab = context.new_page()
        tab.goto(url := f"{server.url}/gated/page?a=b", wait_until="commit")
        expect_app(tab)
        assert tab.url == url
        context.clear_cookies()
        tab.goto(f"{server.url}/", wait_until="load")
        tab.set_content(f'<form method=post action="{server.url}/gated/order"><button>Buy</button>')
        tab.get_by_role("button").click()
        expect(tab.locator("main")).to_contain_text("go back and send it again")


def test_does_no_work_when_cookies_are_off(site, visitor):
    visitor.context.add_init_script(
        "Object.defineProperty(navigator, 'cookieEnabled', { value: false })"
    )
    expect_status(visitor.open(f"{site.url}/gated/page"), "Allow cookies")
    assert visitor.submissions == []


def test_notices_a_cookie_that_is_silently_dropped(site, visitor):
    visitor.context.add_init_script(
        "{ const real = fetch; fetch = (url, init) => real(url, {...init, credentials: 'omit'}) }"
    )
    expect_status(visitor.open(f"{site.url}/gated/page"), "Allow cookies")
    assert (len(visitor.navigations), len(visitor.submissions)) == (1, 1)


def test_explains_a_worker_that_cannot_start(site, visitor):
    visitor.context.route("**/worker.js", lambda route: route.abort())
    expect_status(visitor.open(f"{site.url}/gated/page"), "web workers")


def test_a_network_failure_keeps_the_work_done(site, visitor):
    visitor.context.route(PASS, lambda route: route.abort(), times=1)
    tab = visitor.open(f"{site.url}/gated/page")
    expect_status(tab, "Check your connection")
    tab.get_by_role("button", name="Try again").click()
    expect_app(tab)
    lost, repeated = visitor.submissions
    assert lost == repeated


@pytest.mark.parametrize("fragment", ["", "#top"])
@pytest.mark.parametrize("storage", [True, False], ids=["storage", "no storage"])
def test_stops_after_three_rounds_until_asked_again(site, visitor, storage, fragment):
    if not storage:
        visitor.context.add_init_script(NO_STORAGE)
    answer_submissions(visitor, 400, {"detail": "expired"})
    tab = visitor.open(f"{site.url}/gated/page{fragment}")
    expect_status(tab, "it has stopped")
    assert len(visitor.submissions) == 3

    visitor.context.unroute(PASS)
    tab.get_by_role("button", name="Try again").click()
    expect_app(tab)


def test_a_success_clears_the_rounds(site, visitor):
    tab = visitor.open(f"{site.url}/gated/page")
    for _ in range(4):
        expect_app(tab)
        visitor.context.clear_cookies()
        tab.reload(wait_until="commit")
    expect_app(tab)
    assert len(visitor.submissions) == 5


def test_solves_three_challenges_in_a_row_at_most(site, visitor):
    page = site.get("/gated/page", headers={"accept": "text/html", "sec-fetch-mode": "navigate"})
    data = json.loads(re.search(r'id="weirlock-data">(.*?)</script>', page.text)[1])
    answer_submissions(visitor, 429, {"challenge": data["challenge"]})
    expect_status(visitor.open(f"{site.url}/gated/page"), "it has stopped")
    assert (len(visitor.navigations), len(visitor.submissions)) == (1, 3)


def test_a_person_gets_in_past_the_hourly_cap(serve, visitor):
    server = serve(rules=GATE, challenge={"passes": "1/hour"})
    for _ in range(2):
        expect_app(visitor.open(f"{server.url}/gated/page"))
        visitor.context.clear_cookies()
    assert len(visitor.submissions) == 2


def test_the_servers_words_are_shown_as_text(site, visitor):
    answer_submissions(visitor, 429, {"detail": "no <b>entry</b>", "retry_after": 601})
    tab = visitor.open(f"{site.url}/gated/page")
    expect_status(tab, "No <b>entry</b>. You can try again in 11 minutes.")


def test_a_form_is_sent_again_only_at_the_press_of_a_button(site, visitor):
    tab = post_a_form(visitor, on=site.url, to=f"{site.url}/gated/order")
    expect_status(tab, "The check is done")
    assert [request.method for request in visitor.navigations] == ["GET", "POST"]

    tab.get_by_role("button", name="Send the form again").click()
    expect_app(tab)
    assert [request.post_data for request in visitor.navigations[1:]] == ["item=weir"] * 2


def test_another_sites_form_is_never_sent_again_as_the_sites_own(site, visitor):
    elsewhere = f"http://{INSECURE_HOST}:{site.port}"
    tab = post_a_form(visitor, on=elsewhere, to=f"{site.url}/gated/order")
    expect_status(tab, "go back and send it again")
    expect(tab.get_by_role("button")).to_have_count(0)

    answer_submissions(visitor, 400, {"detail": "expired"})
    visitor.context.clear_cookies()
    tab = post_a_form(visitor, on=elsewhere, to=f"{site.url}/gated/order")
    expect_status(tab, "accepted")
    expect(tab.get_by_role("button")).to_have_count(0)


def test_a_template_needs_nothing_but_the_placeholder(serve, visitor, tmp_path):
    (template := tmp_path / "bare.html").write_text("{{weirlock}}")
    server = serve(rules=GATE, challenge={"template": str(template)})
    visitor.context.route(PASS, lambda route: route.abort(), times=1)
    tab = visitor.open(f"{server.url}/gated/page")
    expect_status(tab, "Check your connection")
    expect(tab.get_by_role("heading")).to_have_count(0)
    tab.get_by_role("button", name="Try again").click()
    expect_app(tab)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_captcha_earns_a_pass(serve, visitor, provider):
    name, field = PROVIDERS[provider]
    widget = WIDGET.replace("GLOBAL", json.dumps(name))
    visitor.context.route(
        PROVIDER_SCRIPT, lambda route: route.fulfill(content_type="text/javascript", body=widget)
    )
    with Provider() as verifier:
        server = serve(rules=GATE, challenge=captcha(provider, verifier.url))
        tab = visitor.open(f"{server.url}/gated/page")
        tab.get_by_role("button", name="Widget for the-site-key").click()
        expect_app(tab)
    assert visitor.submissions == [{field: "good"}]


def test_recaptcha_v3_needs_no_widget(serve, visitor):
    script = """
    window.grecaptcha = { execute: async (key) => key === "the-site-key" && "good" };
    window[new URL(document.currentScript.src).searchParams.get("onload")]();
    """
    visitor.context.route(
        re.compile(r"^https://.*/api\.js\?render=the-site-key&"),
        lambda route: route.fulfill(content_type="text/javascript", body=script),
    )
    with Provider() as verifier:
        server = serve(rules=GATE, challenge=captcha("recaptcha-v3", verifier.url))
        expect_app(visitor.open(f"{server.url}/gated/page"))
    assert visitor.submissions == [{"g-recaptcha-response": "good"}]


def test_blocking_the_captcha_is_no_way_round_it(serve, visitor):
    visitor.context.route(PROVIDER_SCRIPT, lambda route: route.abort())
    with Provider() as verifier:
        server = serve(rules=GATE, challenge=captcha("turnstile", verifier.url))
        expect_status(visitor.open(f"{server.url}/gated/page"), "script is blocked")
    assert (len(visitor.navigations), len(visitor.submissions)) == (1, 1)


def test_work_stands_in_for_a_provider_that_is_down(serve, visitor):
    visitor.context.route(PROVIDER_SCRIPT, lambda route: route.abort())
    server = serve(rules=GATE, challenge=captcha("turnstile", f"http://127.0.0.1:{free_port()}/"))
    expect_app(visitor.open(f"{server.url}/gated/page"))
    token, work = visitor.submissions
    assert (token, list(work)) == ({"cf-turnstile-response": "unreachable"}, ["altcha"])
