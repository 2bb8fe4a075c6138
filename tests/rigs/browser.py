"""Headless Chromium that can reach loopback and nothing else."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright
from rigs.processes import program

# Browsers trust 127.0.0.1 as they do HTTPS. This name leads there too, without the trust.
INSECURE_HOST = "shop.test"

# Chromium draws parts of each window as pages of its own, which cost more than a test's page does.
WINDOW_PARTS = [
    "InitialWebUI",
    "PreloadTopChromeWebUI",
    "SpareRendererForSitePerProcess",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxFullPopup",
    "WebUIOmniboxPopup",
    "WebUIReloadButton",
]
# Only the last --disable-features counts, so this repeats those that Playwright relies on.
FOR_PLAYWRIGHT = [
    "AimEnabled",
    "AvoidCorsURLLoaderRestartOnRedirect",
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "DestroyProfileOnBrowserClose",
    "HttpsFirstBalancedModeAutoEnable",
    "HttpsUpgrades",
    "LensOverlay",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PaintHolding",
    "PreconnectToSearch",
    "ThirdPartyStoragePartitioning",
    "Translate",
]

FLAGS = [
    f"--disable-features={','.join(WINDOW_PARTS + FOR_PLAYWRIGHT)}",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) => {
  reportViolation(`${event.effectiveDirective} blocked ${event.blockedURI}`);
});
"""


@contextmanager
def chromium():
    """Keep it to one module: `asyncio.run` fails in this thread for as long as it is open."""
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)


class Visitor:
    """A fresh profile, and a record of what its tabs did."""

    def __init__(self, browser, **options):
        self.context = browser.new_context(**options)
        self.requests, self.faults = [], []
        self.context.on("request", lambda request: self.requests.append(request))
        self.context.on("weberror", lambda fault: self.faults.append(str(fault.error)))
        self.context.expose_function("reportViolation", lambda text: self.faults.append(text))
        self.context.add_init_script(REPORT_VIOLATIONS)

    def open(self, url):
        """Returns as soon as the new tab has a reply, since a challenge may reload at any time."""
        tab = self.context.new_page()
        tab.goto(url, wait_until="commit")
        return tab

    @property
    def navigations(self):
        return [request for request in self.requests if request.is_navigation_request()]

    @property
    def submissions(self):
        posts = (request for request in self.requests if request.method == "POST")
        return [post.post_data_json for post in posts if post.url.endswith("/.weirlock/pass")]

    def close(self):
        self.context.close()
