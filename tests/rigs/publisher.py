"""A server on loopback that publishes one document, as issuers and search engines do."""

import ssl
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Publisher:
    """Set `body`, `status`, `headers` or `delay` to change its answer. `fetches` counts requests.

    While it `is_down` it hangs up without an answer, and with `breaks_off` halfway through one.
    """

    def __init__(self, body="", tls=None):
        self.body, self.status, self.delay, self.fetches = body, 200, 0, 0
        self.headers, self.asked_with = {}, None
        self.is_down = self.breaks_off = False
        self._may_answer, self._closed = threading.Event(), threading.Event()
        self._may_answer.set()
        # An earlier test's shield may still ask at this port, but never for this path.
        path, publisher = f"/{uuid.uuid4().hex}/document", self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if self.path == path:
                    with suppress(OSError):
                        publisher._answer(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.certificate, tls.key)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}{path}"

    def hang(self):
        """Holds each request until `resume`."""
        self._may_answer.clear()

    def resume(self):
        self._may_answer.set()

    def _answer(self, handler):
        self.asked_with = handler.headers
        self.fetches += 1
        self._may_answer.wait(60)
        if self._closed.wait(self.delay) or self.is_down:
            return
        body = self.body if isinstance(self.body, bytes) else self.body.encode()
        handler.send_response(self.status)
        for name, value in self.headers.items():
            handler.send_header(name, value)
        handler.send_header("content-length", str(len(body) * (2 if self.breaks_off else 1)))
        handler.end_headers()
        handler.wfile.write(body)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self.resume()
        self._server.shutdown()
        self._server.server_close()
