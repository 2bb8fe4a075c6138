"""`weirlock serve` and the axum example on free loopback ports, and a client for them."""

import itertools
import os
import re
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import httpx
from rigs.manual import ROOT
from rigs.processes import Process, free_port
from rigs.server import get

PLENTY = "1000000/day"
COMMAND = os.environ.get("WEIRLOCK_COMMAND", Path(sys.executable).with_name("weirlock"))
AXUM_EXAMPLE = Path(os.environ.get("AXUM_EXAMPLE", ROOT / "target/quick/examples/axum"))

_clients = itertools.count(1)


def own_tables(folder):
    return {"WEIRLOCK_TABLE_DIR": str(folder / "tables")}


class Gateway(Process):
    """It runs in `folder`, and so reads any weirlock.toml there."""

    def __init__(self, folder, *flags, env=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__(
            [COMMAND, "serve", "--listen", f"127.0.0.1:{self.port}", *flags],
            folder / f"gateway-{self.port}.log",
            cwd=folder,
            env={**os.environ, **own_tables(folder), **(env or {})},
        )

    def is_ready(self):
        return "listening on" in self.log

    def get(self, path="/", **options):
        return get(self.url + path, **options)

    def peak_memory(self):
        """In bytes."""
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


class AxumExample(Process):
    def __init__(self, folder):
        assert AXUM_EXAMPLE.exists(), "`cargo build --profile quick --example axum` builds it"
        self.port = free_port()
        super().__init__(
            [AXUM_EXAMPLE, "weirlock.toml", f"127.0.0.1:{self.port}"],
            folder / f"axum-{self.port}.log",
            cwd=folder,
            env={**os.environ, **own_tables(folder)},
        )

    def is_ready(self):
        return "Listening on" in self.log


def command(folder, *arguments, status=0):
    """Runs the command on the policy and the tables of the servers in `folder`."""
    options = {"cwd": folder, "env": {**os.environ, **own_tables(folder)}, "timeout": 30}
    done = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def new_client():
    """A loopback address that no other test has used."""
    high, low = divmod(next(_clients), 250)
    return f"127.1.{high}.{low + 1}"


def connect(server, source="127.0.0.1"):
    return HTTPConnection("127.0.0.1", server.port, timeout=30, source_address=(source, 0))


def receive(connection) -> httpx.Response:
    reply = connection.getresponse()
    return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


def ask(server, path="/", *, method="GET", source="127.0.0.1", headers=(), body=None):
    """One request on a connection of its own. Its path is sent just as it is spelt."""
    with closing(connect(server, source)) as connection:
        connection.request(method, path, body, {"user-agent": "curl/8.5.0", **dict(headers)})
        return receive(connection)
