"""Each proxy with its shipped forward-auth configuration, and an app behind it."""

import http.client
import os
import re
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from rigs.manual import ROOT
from rigs.processes import Process, accepts, free_port, program


class _Echo(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.command, self.path))
        self.server.last_headers = self.headers
        reply = body or b"the app"
        self.send_response(403 if self.path == "/forbidden" else 200)
        if self.path == "/moved":
            self.send_header("X-Accel-Redirect", "/")
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_OPTIONS = answer

    def log_message(self, *_):
        pass


@contextmanager
def echo_app():
    """An app without Weirlock. It returns a request's body, and lists what it has `seen`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Echo) as server:
        server.seen, server.port = [], server.server_port
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def send(port, target="/", *, method="GET", headers=(), body=None, source="127.0.0.1"):
    """One request with its target as it is spelt, which httpx would tidy."""
    options = {"timeout": 30, "source_address": (source, 0)}
    with closing(http.client.HTTPConnection("127.0.0.1", port, **options)) as connection:
        connection.request(method, target, body, dict(headers))
        reply = connection.getresponse()
        return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


class _Proxy(Process):
    """Only the ports differ from the example, and any `edits` that the manual suggests."""

    def __init__(self, folder, checker_port, app_port, edits=()):
        self.port, self.edits = free_port(), dict(edits)
        self.url = f"http://127.0.0.1:{self.port}"
        self.ports = {":8080": self.port, ":9000": checker_port, ":8000": app_port}
        self.folder = folder / f"proxy-{self.port}"
        self.folder.mkdir()
        command = self.configure()
        assert not self.edits, "the example has no such text"
        homes = dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(self.folder))
        super().__init__(command, self.folder / "log", cwd=self.folder, env=os.environ | homes)

    def copy(self, name):
        text = (ROOT / "examples/forward-auth" / name).read_text()
        for old in [old for old in self.edits if old in text]:
            text = text.replace(old, self.edits.pop(old))
        text = re.sub("|".join(self.ports), lambda old: f"{old[0][:-4]}{self.ports[old[0]]}", text)
        (self.folder / name).write_text(text)
        return self.folder / name

    def is_ready(self):
        return accepts(self.port)


class Nginx(_Proxy):
    def configure(self):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {self.folder}/{kind};" for kind in kinds)
        top = f"daemon off; master_process off; pid {self.folder}/nginx.pid; events {{}}"
        main, site = self.folder / "main.conf", self.copy("nginx.conf")
        main.write_text(f"{top} http {{ access_log off; {paths} include {site}; }}")
        return [program("nginx"), "-e", "stderr", "-c", main]


class Caddy(_Proxy):
    def configure(self):
        return [program("caddy"), "run", "--config", self.copy("Caddyfile")]


class Traefik(_Proxy):
    def configure(self):
        assert "TRAEFIK" in os.environ, "TRAEFIK isn't set: `make test-traefik` sets it"
        self.copy("traefik-routes.yml")
        return [os.environ["TRAEFIK"], "--configFile", self.copy("traefik.yml")]

    def is_ready(self):
        # It listens before it has read its routes, and until then has a 404 of its own.
        return super().is_ready() and "page not found" not in send(self.port, "/.weirlock/").text


class Envoy(_Proxy):
    def configure(self):
        self.ports = {f"port_value: {old[1:]}": new for old, new in self.ports.items()}
        binary = program(os.environ.get("ENVOY", "envoy"))
        return [binary, "--disable-hot-restart", "--concurrency", "1", "-c", self.copy("envoy.yml")]


PROXIES = {"nginx": Nginx, "caddy": Caddy, "traefik": Traefik, "envoy": Envoy}
