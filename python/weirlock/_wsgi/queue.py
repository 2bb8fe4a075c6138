"""How long a request has waited for one of the server's workers, for `[overload]`."""

import socket
import struct
import sys
import time

from weirlock._native import Engine
from weirlock._wsgi.environ import Environ

QUEUE_TIME = "weirlock.queue_time"
"""The key of a function in a scope, which measures that time in seconds."""

# Linux's `tcp_info`, up to `tcpi_last_data_recv`: the milliseconds since data last arrived.
_TCP_INFO = struct.Struct("52xI")

_UNSEEN = (
    "[overload] can't see requests that wait for this server's workers: run gunicorn on Linux with "
    'a TCP port, or have the proxy at its Unix socket send X-Request-Start, as nginx\'s "t=$msec"'
)


def queue_time(environ: Environ, engine: Engine) -> float | None:
    """Ask the kernel or else a proxy. Only one on a Unix socket is sure to have our clock."""
    connection = environ.get("gunicorn.socket")
    if connection and connection.family != socket.AF_UNIX and sys.platform == "linux":
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        milliseconds: int = _TCP_INFO.unpack(info)[0]
        return milliseconds / 1000
    start = environ.get("HTTP_X_REQUEST_START")
    if start and connection and connection.family == socket.AF_UNIX:
        return max(time.time() - _seconds_in(start), 0)
    engine.warn(_UNSEEN)
    return None


def _seconds_in(header: str) -> float:
    """Proxies give the Unix time in seconds, milliseconds or microseconds."""
    number = float(header.removeprefix("t="))
    return min((number, number / 1e3, number / 1e6), key=lambda each: abs(each - time.time()))
