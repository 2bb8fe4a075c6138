"""What support and on-call staff do on the dashboard's page, in Chromium and in Firefox."""

import json

import pytest
from rigs.dashboard import MARKUP
from rigs.processes import wait_until
from rigs.staff import staffed, token


class Page:
    def __init__(self, tab):
        self.tab = tab

    def run(self, selector, code):
        """Waits until the element is shown, and runs `code` on it as `e`."""
        found = f"document.querySelector({json.dumps(selector)})"
        ready = "e?.checkVisibility() && !e.ariaDisabled"
        script = f"((e) => Boolean({ready} && (({code}), true)))({found})"
        wait_until(lambda: self.tab.evaluate(script), what=selector)

    def fill(self, selector, text):
        self.run(selector, f"e.value = {json.dumps(text)}")

    def press(self, selector):
        self.run(selector, "e.click()")

    def see(self, selector, text):
        shown = f"document.querySelector({json.dumps(selector)})?.innerText"
        wait_until(lambda: text in (self.tab.evaluate(shown) or ""), what=f"{text} in {selector}")

    def look_up(self, subject):
        self.fill("#look-up-subject", subject)
        self.press("#look-up button")

    def buttons(self):
        shown = (
            "[...document.querySelectorAll('#actions button')].filter((b) => b.checkVisibility())"
        )
        return self.tab.evaluate(f"{shown}.map((b) => b.textContent).join()")


@pytest.fixture
def site(tmp_path, open_tab):
    with staffed(tmp_path) as (dashboard, shield):
        yield lambda name: Page(open_tab(f"{dashboard.url}/#token={token(name)}")), shield.operator


def test_support_raises_a_limit_and_grants_credits(site):
    sign_in, operator = site
    page = sign_in("sam")
    page.see("#usage", "group:org/anns")
    page.look_up("user:ann")
    page.see("#plan", "Plan free")
    page.see("#limits", "1000/month: 700 used")
    page.see("#limits", "The busiest had 700")
    assert page.buttons() == "Unblock,Set limit,Grant"

    page.fill("[data-action=limit] [name=limit]", "50/hour")
    page.press("[data-action=limit] button")
    page.see("#own-overrides", "50/hour")
    page.see("#history", "sam")
    page.press("#own-overrides button")
    wait_until(lambda: operator.overrides() == [])

    page.press("#plan [data-subject='group:org/anns']")
    page.see("#subject-heading", "group:org/anns")
    page.fill("[data-action=grant] [name=amount]", "250")
    page.press("[data-action=grant] button")
    page.see("#limits", "250 credits left")


def test_an_admin_is_asked_before_a_reset_and_can_undo_it(site):
    sign_in, _ = site
    page = sign_in("ada")
    page.look_up("group:org/anns")
    page.press("[data-action=reset] button")
    page.see("#confirmation", "700 used of 1000/month")
    page.press("#confirm")
    page.see("#limits", "1000/month: 0 used")
    page.press("#outcome button")
    page.see("#limits", "1000/month: 700 used")


def test_an_admin_changes_a_rule_for_a_tier_and_switches_it(site):
    sign_in, operator = site
    page = sign_in("ada")
    page.see("#rule-now", "free 10/hour")
    page.fill("#rule-form [name=subject]", "tier:free")
    page.fill("#rule-form [name=limit]", "3/hour")
    page.press("#rule-form [value=limit]")
    page.see("#overrides", "tier:free")
    page.press("#switch-mode")
    page.see("#notices", '"site" to shadow')
    assert [(change.who, change.action) for change in operator.audit()] == [
        ("ada", "mode"),
        ("ada", "limit"),
    ]


def test_a_viewer_has_no_buttons_and_sees_markup_as_text(site):
    sign_in, operator = site
    operator.ban("user:ann", reason=MARKUP)
    page = sign_in("vera")
    page.see("#audit", MARKUP)
    page.look_up("user:ann")
    page.see("#history", MARKUP)
    assert (page.buttons(), page.tab.evaluate("!window.injected")) == ("", True)
