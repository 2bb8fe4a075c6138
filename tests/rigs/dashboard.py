"""The dashboard's process, the steps that a person takes on its page, and its API's description."""

import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import httpx
from jsonschema import Draft202012Validator
from playwright.sync_api import expect
from rigs.processes import Process, accepts, free_port

TOKEN = "the-dashboards-test-token"
BEARER = {"authorization": f"Bearer {TOKEN}"}
FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
MARKUP = "<img src=x onerror=alert(1)><b id=injected>bold</b> &amp;"
CLIENT = "192.0.2.5"


class Dashboard(Process):
    def __init__(self, folder, store, *flags):
        self.port, self.store = free_port(), store
        self.url = f"http://127.0.0.1:{self.port}"
        command = [Path(sys.executable).with_name("weirlock"), "dashboard"]
        options = ["--listen", f"127.0.0.1:{self.port}", "--token", TOKEN]
        target = [f"--store={store['store']}", f"--name={store['name']}"]
        log = folder / f"dashboard-{self.port}.log"
        super().__init__([*command, *options, *target, *flags], log, cwd=folder)

    def is_ready(self):
        return accepts(self.port)

    def call(self, method, path, values=None, headers=BEARER):
        payload = {"params" if method == "get" else "json": values}
        with httpx.Client(trust_env=False, verify=False, timeout=30) as client:
            return client.request(method, self.url + path, headers=headers, **payload)

    def change(self, action, subject, **fields):
        reply = self.call("post", f"/api/{action}", {"subject": subject, **fields})
        assert reply.status_code == 200, reply.text
        return reply.json()

    def why(self, subject):
        return self.call("get", "/api/why", {"subject": subject}).json()

    def check_reply(self, reply, status):
        """Checks a reply against what `openapi.json` says of it."""
        method, path = reply.request.method.lower(), reply.url.path
        assert reply.status_code == status, f"{path}: {reply.text}"
        components = self.description["components"]
        response = self.description["paths"][path][method]["responses"][str(status)]
        if "$ref" in response:
            response = components["responses"][response["$ref"].split("/")[-1]]
        schema = response["content"][reply.headers["content-type"].split(";")[0]]["schema"]
        Draft202012Validator({**schema, "components": components}).validate(reply.json())

    @cached_property
    def description(self):
        return self.call("get", "/api/openapi.json").json()

    def has_logged(self, action, subject):
        lines = self.log.splitlines()
        return any(re.search(rf"\b{action}\b", line) and subject in line for line in lines)


def visit(app, path="/", *, client=CLIENT, agent=FIREFOX, user=None, times=12):
    """Counts the statuses. Each request has its own connection, so they spread over the workers."""
    headers = {"x-forwarded-for": client, "user-agent": agent, "accept-language": "en"}
    headers |= {"x-user": user} if user else {}
    with ThreadPoolExecutor(8) as pool:
        return Counter(pool.map(lambda _: app.get(path, headers=headers).status_code, range(times)))


def sign_in(visitor, dashboard, state="Live", token=TOKEN):
    tab = visitor.open(f"{dashboard.url}/#token={token}")
    expect(tab.locator("#connection")).to_have_text(state)
    return tab


def refresh(tab):
    """Saves waiting for the page's timers: it asks again at once when its tab comes into view."""
    tab.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def look_up(tab, subject):
    tab.get_by_role("textbox", name="Subject").fill(subject)
    tab.get_by_role("button", name="Look up").click()
    return tab.get_by_role("dialog")


def expect_totals(tab, **totals):
    for verdict, total in totals.items():
        expect(tab.locator(f"#total-{verdict}")).to_have_text(str(total))


def press(sheet, name):
    """Presses a button of the look-up, and returns the server's answer."""
    with sheet.page.expect_response(lambda reply: reply.request.method == "POST") as posted:
        sheet.get_by_role("button", name=name, exact=True).click()
    return posted.value.json()
