"""Counts the instructions that a request costs: `python -m bench.count [--keep FOLDER] [CASE ...]`.

Each server runs under callgrind, with all threads but the ledger's. Counting starts after a
warm-up. The run fails if a case is over its budget in `budgets.toml`.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import tomllib
from rigs import redis as redis_rig
from rigs.processes import Process, accepts, free_port, program

from bench import api_cost, gateway_cost
from bench.load import ROOT

CONNECTIONS = 32
WARM_UP_ROUNDS = 20
COUNTED_ROUNDS = 15
BARE = "bare FastAPI"

HEADERS = {
    "Host": "api.example.com",
    "User-Agent": "example-client/1.0",
    "Accept": "*/*",
}


def visit_of(client: int) -> str:
    high, low = divmod(client, 256)
    headers = {**HEADERS, "X-Forwarded-For": f"198.18.{high}.{low}"}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"GET / HTTP/1.1\r\n{lines}\r\n"


def charge_of(client: int) -> str:
    body = json.dumps({"meter": "tokens", "subject": f"user:{client}", "cost": 7})
    head = f"POST /v1/charge HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {api_cost.TOKEN}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}"


class Counted(Process):
    """A server under callgrind. `command` holds {port}."""

    def __init__(self, name: str, command: str, folder: Path, **env: str) -> None:
        self.port = free_port()
        self.profile = folder / f"{re.sub(r'[^a-zA-Z]+', '-', name).strip('-')}.callgrind"
        words = [program("valgrind"), "--tool=callgrind", "--instr-atstart=no", "--fair-sched=yes"]
        words += ["--separate-threads=yes"]
        words += [f"--callgrind-out-file={self.profile}", *command.format(port=self.port).split()]
        env = {**os.environ, "PYTHONHASHSEED": "0", **env}
        super().__init__(words, folder / f"{self.port}.log", cwd=ROOT, env=env)

    def is_ready(self) -> bool:
        return accepts(self.port)

    def instructions_per_request(
        self, status: int = 200, clients: int = 10_000, request_of: Callable[[int], str] = visit_of
    ) -> int:
        def send(number: int) -> set[int]:
            numbers = range(number * CONNECTIONS, (number + 1) * CONNECTIONS)
            return send_round(connections, [request_of(each % clients) for each in numbers])

        with ExitStack() as stack:
            address = ("127.0.0.1", self.port)
            connections = [
                stack.enter_context(socket.create_connection(address, timeout=60))
                for _ in range(CONNECTIONS)
            ]
            for number in range(WARM_UP_ROUNDS):
                send(number)
            self._control("--instr=on")
            for number in range(WARM_UP_ROUNDS, WARM_UP_ROUNDS + COUNTED_ROUNDS):
                if (statuses := send(number)) != {status}:
                    sys.exit(f"expected {status}, and got {statuses}:\n{self.log[-2000:]}")
            self._control("--dump")
        dumps = [each.read_text() for each in self.profile.parent.glob(f"{self.profile.name}.1-*")]
        # The ledger's thread works by the clock, and callgrind stretches time fifty-fold.
        counted = "".join(dump for dump in dumps if "sqlite3" not in dump)
        totals = re.findall(r"^totals: (\d+)", counted, re.M)
        assert totals, "callgrind has written no profile"
        return sum(map(int, totals)) // (COUNTED_ROUNDS * CONNECTIONS)

    def _control(self, option: str) -> None:
        command = [program("callgrind_control"), option, str(self.popen.pid)]
        subprocess.run(command, check=True, capture_output=True)


def send_round(connections: list[socket.socket], requests: list[str]) -> set[int]:
    """Sends a request on each connection. Returns the statuses."""
    for connection, request in zip(connections, requests, strict=True):
        connection.sendall(request.encode())
    return {read_response(connection) for connection in connections}


def read_response(connection: socket.socket) -> int:
    with connection.makefile("rb") as response:
        status = int(response.readline().split()[1])
        head = b"".join(iter(response.readline, b"\r\n"))
        (length,) = re.findall(rb"(?i)content-length: (\d+)", head)
        response.read(int(length))
    return status


def fastapi(variant: str, folder: Path, redis_url: str) -> int:
    command = f"{sys.executable} -m uvicorn --factory bench.apps:create --port {{port}}"
    command += " --no-access-log --loop uvloop --http httptools --timeout-keep-alive 120"
    tables = tempfile.mkdtemp(dir=folder)
    # The default table's copy is saved by the clock, and callgrind stretches time fifty-fold. A
    # table that is named has no copy.
    env = {"LOCAL_URL": f"local://{tables}/table", "WEIRLOCK_TABLE_DIR": tables}
    env |= {"REDIS_URL": redis_url, "STORE_TIMEOUT": "10s", "APP_NAME": Path(tables).name}
    with Counted(variant, command, folder, VARIANT=variant, **env) as server:
        return server.instructions_per_request()


def gateway(name: str, folder: Path, _: str, *, refuses: bool) -> int:
    home = Path(tempfile.mkdtemp(dir=folder))
    limit = "1/day" if refuses else "1000/minute"
    policy = f'limit = "{limit}"\ntrusted_proxies = ["127.0.0.1"]\nstore = "local://{home}/table"'
    (home / "policy.toml").write_text(policy)
    with gateway_cost.nginx(home, gateway_cost.UPSTREAM) as upstream:
        command = f"{sys.executable} -m weirlock serve --listen {{port}} --workers 1"
        command += f" --upstream {upstream.url} --policy {home}/policy.toml"
        with Counted(name, command, folder) as server:
            return server.instructions_per_request(*((429, 100) if refuses else ()))


def api(name: str, folder: Path, _: str) -> int:
    home = Path(tempfile.mkdtemp(dir=folder))
    (home / "policy.toml").write_text(f'store = "local://{home}/table"\n{api_cost.POLICY}')
    command = f"{sys.executable} -m weirlock serve --api --listen {{port}} --workers 1"
    command += f" --policy {home}/policy.toml"
    with Counted(name, command, folder, WEIRLOCK_API_TOKEN=api_cost.TOKEN) as server:
        return server.instructions_per_request(clients=100, request_of=charge_of)


GATEWAY: dict[str, Callable[[str, Path, str], int]] = {
    "Gateway, allowed": partial(gateway, refuses=False),
    "Gateway, refused": partial(gateway, refuses=True),
    "API, a charge": api,
}


def count(cases: list[str], folder: Path) -> dict[str, int]:
    """For the gateway, a request's whole count. For FastAPI, what is added to the bare app's."""
    with redis_rig.Server(folder) as redis, ThreadPoolExecutor(os.cpu_count()) as pool:
        names = [BARE, *cases]
        totals = pool.map(lambda name: GATEWAY.get(name, fastapi)(name, folder, redis.url), names)
        counts = dict(zip(names, totals, strict=True))
    for name in set(cases) - GATEWAY.keys():
        counts[name] -= counts[BARE]
    return counts


def main() -> None:
    budgets: dict[str, int] = tomllib.loads((ROOT / "bench/budgets.toml").read_text())
    parser = argparse.ArgumentParser(prog="python -m bench.count")
    parser.add_argument("--keep", type=Path, help="keep the profiles here, for callgrind_annotate")
    parser.add_argument("cases", nargs="*", default=list(budgets))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        counts = count(options.cases, Path(folder))
        for dump in Path(folder).glob("*.callgrind.1-*") if options.keep else ():
            options.keep.mkdir(parents=True, exist_ok=True)
            (options.keep / dump.name).write_bytes(dump.read_bytes())

    print("| Case | Instructions | Budget |\n|---|---|---|")
    for name, instructions in counts.items():
        budget = f"{budgets[name]:,}" if name in budgets else ""
        print(f"| {name} | {instructions:,} | {budget} |")
    if over := [name for name in budgets if counts.get(name, 0) > budgets[name]]:
        sys.exit(f"Over budget: {'; '.join(over)}")


main()
