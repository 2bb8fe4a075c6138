"""An upstream that answers every request with the same bytes, and keeps what it was sent."""

import threading
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer, ThreadingUnixStreamServer

OK = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\nok"


class _Handler(StreamRequestHandler):
    def handle(self):
        request = self.read_section()
        if b"transfer-encoding: chunked" in request:
            while (line := self.rfile.readline()) not in (b"0\r\n", b""):
                request += line
            request += self.read_section()
        self.server.requests.append(request.decode().lower())
        with suppress(OSError):
            for part in self.server.reply:
                part.wait(30) if isinstance(part, threading.Event) else self.wfile.write(part)

    def read_section(self):
        section = b""
        while (line := self.rfile.readline()).strip():
            section += line
        return section


@contextmanager
def scripted(*reply, socket=None):
    """Each part of the `reply` is bytes, or an event to wait for."""
    kind = ThreadingUnixStreamServer if socket else ThreadingTCPServer
    with kind(str(socket) if socket else ("127.0.0.1", 0), _Handler) as server:
        server.daemon_threads = True
        server.reply, server.requests = reply or [OK], []
        server.url = f"unix:{socket}" if socket else f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def chunked(*headers, trailers=b""):
    head = b"".join(line + b"\r\n" for line in (b"HTTP/1.1 200 OK", b"connection: close", *headers))
    return head + b"transfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n" + trailers + b"\r\n"


def read_all(peer):
    return peer.makefile("rb").read().decode().lower()
