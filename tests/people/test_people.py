"""What a person sees, in Chromium and in Firefox."""

import httpx
import pytest
from rigs.gateway import Gateway
from rigs.processes import free_port, wait_until
from rigs.redis import certificates
from rigs.server import AppServer
from rigs.upstream import Upstream

RULES = [
    {"name": "gate", "match": "/gated/**", "challenge": "always"},
    {"name": "shut", "match": "/shut/**", "limit": "0/hour"},
]
EASY = {"difficulty": 5, "max_difficulty": 5, "passes": "1000/hour"}
POLICY = """
rule = [{ match = "/gated/**", challenge = "always" }, { match = "/once", limit = "1/hour" }]
challenge = { difficulty = 5, max_difficulty = 5 }
"""
UPLOAD = """{
  const files = new DataTransfer();
  files.items.add(new File([new Uint8Array(3 << 20)], "big"));
  document.forms[0].file.files = files.files;
  document.forms[0].action = "ACTION";
  document.forms[0].submit();
}"""
IS_STYLED = "getComputedStyle(document.querySelector('main')).textAlign == 'center'"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """It speaks HTTPS."""
    folder = tmp_path_factory.mktemp("site")
    tls = certificates(folder)
    flags = ["--factory", f"--ssl-certfile={tls.certificate}", f"--ssl-keyfile={tls.key}"]
    settings = {"store": "memory://", "rules": RULES, "challenge": EASY}
    with AppServer(folder, app="rigs.pages:shielded", flags=flags, **settings) as server:
        server.url = server.url.replace("http", "https")
        yield server


def see(tab, text):
    shown = "(document.querySelector('main') ?? document.body)?.innerText"
    wait_until(lambda: text in (tab.evaluate(shown) or ""), what=repr(text))
    return tab


def test_a_pass_is_earned_over_https_and_never_sent_without(site, open_tab, tmp_path):
    tab = see(open_tab(f"{site.url}/gated/page".replace("127.0.0.1", "shop.test")), "Welcome")
    with Upstream(tmp_path) as plain:
        tab.go(f"{plain.url}/text".replace("127.0.0.1", "shop.test"))
        assert "weirlock_pass" not in see(tab, "user-agent").evaluate("document.body.innerText")


@pytest.mark.parametrize("path", ["/shut/page", "/shut/strict"])
def test_a_refusal_is_a_styled_page_with_a_reference(site, open_tab, path):
    tab = see(open_tab(site.url + path), "ip:127.0.0.1")
    wait_until(lambda: tab.evaluate(IS_STYLED))


def test_the_challenge_works_under_the_apps_own_content_security_policy(site, open_tab):
    see(open_tab(f"{site.url}/gated/strict"), "Welcome")


def test_a_service_worker_that_passes_requests_on_is_no_obstacle(open_tab, tmp_path):
    flags = ["--factory"]
    with AppServer(
        tmp_path, app="rigs.pages:shielded", flags=flags, rules=RULES, challenge=EASY
    ) as app:
        tab = see(open_tab(app.url), "Welcome")
        tab.evaluate("navigator.serviceWorker.register('/worker.js').then(() => true)")
        wait_until(lambda: tab.evaluate("navigator.serviceWorker.controller != null"))
        tab.go(f"{app.url}/gated/page")
        wait_until(lambda: tab.evaluate("location.pathname + document.title") == "/gated/pageShop")


def test_a_challenged_form_says_that_it_is_unsent_and_goes_once(site, open_tab):
    before = site.get("/orders").json()
    tab = see(open_tab(site.url), "Welcome")
    tab.evaluate("document.forms[0].submit()")
    see(tab, "Send the form again")
    assert "been sent yet" in tab.evaluate("document.title")
    assert tab.evaluate("document.activeElement.id") == "weirlock-button"
    assert tab.evaluate("getComputedStyle(document.querySelector('.tick')).display") == "none"
    tab.evaluate(
        "for (const ms of [0, 9]) setTimeout((b) => b.click(), ms, document.activeElement)"
    )
    see(tab, "Ordered")
    assert site.get("/orders").json() == before + 1


def test_a_link_to_an_attachment_ends_with_an_explanation(site, open_tab):
    see(open_tab(f"{site.url}/gated/file"), "its download has begun")


def test_a_frame_in_another_site_gets_in(site, open_tab):
    outer = site.url.replace("127.0.0.1", "shop.test")
    see(open_tab(f"{outer}/frame?url={site.url}/gated/framed"), "The frame is in")


def test_the_recipe_keeps_a_requests_headers_and_body(site, open_tab):
    tab = see(open_tab(f"{site.url}/recipe"), "Welcome")
    request = "new Request('/gated/echo', { method: 'PUT', body: 'b', headers: { 'X-Mine': 'a' } })"
    assert tab.evaluate(f"api({request}).then((reply) => reply.text())") == '["a","b"]'


def test_the_recipe_works_where_storage_is_blocked(site, open_tab):
    tab = see(open_tab(f"{site.url}/recipe"), "Welcome")
    block = "{ get() { throw new DOMException('Blocked', 'SecurityError'); } }"
    tab.evaluate(f"Object.defineProperty(window, 'localStorage', {block}) && true")
    assert tab.evaluate("api('/gated/echo').then((reply) => reply.status)") == 200


def test_the_docs_page_passes_a_challenge(site, open_tab):
    tab = open_tab(f"{site.url}/docs")
    wait_until(
        lambda: tab.evaluate("document.readyState == 'complete' && /Swagger/.test(document.title)")
    )
    assert tab.evaluate("fetch('/gated/echo').then((reply) => reply.status)") == 200


@pytest.mark.parametrize(
    ("action", "text"), [("/gated/order", "Send the form again"), ("/once", "try again in 60 min")]
)
def test_an_upload_that_the_gateway_stops_ends_in_its_page(open_tab, tmp_path, action, text):
    (tmp_path / "weirlock.toml").write_text(POLICY)
    with (
        AppServer(tmp_path, app="rigs.pages:bare") as app,
        Gateway(tmp_path, "--upstream", app.url) as gateway,
    ):
        httpx.get(f"{gateway.url}/once")
        tab = see(open_tab(gateway.url), "Welcome")
        tab.evaluate(UPLOAD.replace("ACTION", action))
        see(tab, text)


def test_a_failed_upstream_is_explained(open_tab, tmp_path):
    flags = ["--upstream", f"http://127.0.0.1:{free_port()}", "--limit", "9/second"]
    with Gateway(tmp_path, *flags) as gateway:
        see(open_tab(gateway.url), "You did nothing wrong")
        assert gateway.get().json()["detail"] == "The upstream failed"


STRANGERS = {"name": "strangers", "limit": "2/hour", "by": "global", "on_exceed": "challenge"}


@pytest.mark.parametrize("host", ["127.0.0.1", "shop.test"], ids=["secure", "plain"])
@pytest.mark.parametrize(
    "rule",
    [
        {"name": "site", "limit": "20/hour"},
        {**STRANGERS, "match": ["/pictures/**", "/orders"]},
        {**STRANGERS, "limit": "3/hour"},
    ],
    ids=["site limit", "budget behind the page", "last of a budget"],
)
def test_a_page_arrives_whole(open_tab, tmp_path, rule, host):
    settings = {"rules": [rule], "challenge": EASY, "flags": ["--factory"]}
    with AppServer(tmp_path, app="rigs.pages:shielded", **settings) as app:
        for _ in range(2):
            app.get("/orders", source="127.0.0.2")
        for _ in range(3):
            see(open_tab(f"{app.url}/gallery".replace("127.0.0.1", host)), "30 images, 3 calls")
