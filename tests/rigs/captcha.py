"""A CAPTCHA provider's verification endpoint on loopback, as the three of them document it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


class Provider:
    """Accepts the token "good" once. Set `reply` to a status and a body to force an answer."""

    def __init__(self, spent="timeout-or-duplicate"):
        self.forms, self.reply, self.hangs = [], None, False
        self._spent, self._closed = spent, threading.Event()
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                assert self.headers["content-type"] == "application/x-www-form-urlencoded"
                form = dict(
                    parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode())
                )
                if provider.hangs:
                    provider._closed.wait(60)
                    return
                status, body = provider.reply or (200, provider._judge(form["response"]))
                provider.forms.append(form)
                body = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.send_response(status)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/siteverify"

    def _judge(self, token):
        if token != "good":
            return {"success": False, "error-codes": ["invalid-input-response"]}
        if any(form["response"] == token for form in self.forms):
            return {"success": False, "error-codes": [self._spent]}
        return {"success": True, "challenge_ts": "2026-01-01T00:00:00Z", "hostname": "127.0.0.1"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()
