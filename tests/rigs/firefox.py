"""Headless Firefox that reaches only loopback, driven through WebDriver BiDi."""

import itertools
import json
import os
import shutil
from contextlib import contextmanager

from rigs.browser import INSECURE_HOST
from rigs.processes import Process, free_port, program
from websockets.sync.client import connect


class Firefox(Process):
    def __init__(self, folder):
        self.port = free_port()
        # Everything but loopback goes to a proxy that is not there.
        closed = {"type": 1, "http": "127.0.0.1", "ssl": "127.0.0.1"}
        closed |= dict.fromkeys(["http_port", "ssl_port"], free_port())
        settings = {f"network.proxy.{name}": value for name, value in closed.items()}
        settings |= dict.fromkeys(
            ["network.dns.localDomains", "network.proxy.no_proxies_on"], INSECURE_HOST
        )
        settings |= {"devtools.jsonview.enabled": False, "network.proxy.failover_direct": False}
        settings |= {"network.proxy.allow_bypass": False, "network.trr.mode": 5}
        settings["dom.confirm_repost.testing.always_accept"] = True
        lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in settings.items())
        (folder / "user.js").write_text("".join(lines))
        command = [
            shutil.which("firefox-esr") or program("firefox"),
            "--headless",
            "--no-remote",
            "--profile",
            folder,
        ]
        command += ["--remote-debugging-port", self.port]
        super().__init__(command, folder / "log", env={**os.environ, "HOME": str(folder)})

    def is_ready(self):
        return "WebDriver BiDi listening" in self.log


@contextmanager
def firefox(folder):
    """Gives a function that opens a URL in a tab without cookies."""
    numbers = itertools.count()
    with (
        Firefox(folder) as process,
        connect(f"ws://127.0.0.1:{process.port}/session", proxy=None) as socket,
    ):

        def send(method, **parameters):
            socket.send(
                json.dumps({"id": (own := next(numbers)), "method": method, "params": parameters})
            )
            while (reply := json.loads(socket.recv(60))).get("id") != own:
                pass
            return reply.get("result", {})

        wanted = {"acceptInsecureCerts": True, "unhandledPromptBehavior": "accept"}
        send("session.new", capabilities={"alwaysMatch": wanted})
        yield lambda url: FirefoxTab(send, url)


class FirefoxTab:
    def __init__(self, send, url):
        self._send, profile = send, send("browser.createUserContext")["userContext"]
        self._context = send("browsingContext.create", type="tab", userContext=profile)["context"]
        self.go(url)

    def go(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="none")

    def evaluate(self, expression):
        """A text, a number or a flag. `None` while one page gives way to the next."""
        target = {"context": self._context}
        reply = self._send(
            "script.evaluate",
            expression=expression,
            target=target,
            awaitPromise=True,
            userActivation=True,
        )
        return reply.get("result", {}).get("value")

    def close(self):
        self._send("browsingContext.close", context=self._context)
