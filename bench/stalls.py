"""The longest wait of a request while something slow goes on: `python -m bench.stalls [PART ...]`.

One client sends a request a millisecond after each reply. No process is pinned to a core, since
work in the background is meant to use another one. The quiet stretch shows the machine's own noise.
"""

import base64
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPResponse
from ipaddress import IPv4Address
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI
from rigs import redis as redis_rig
from rigs.processes import Process, accepts, free_port
from rigs.publisher import Publisher

from bench.apps import hello
from bench.gateway_cost import COMMAND
from bench.load import ROOT
from weirlock import Shield

BANS, PATTERNS, ROUTERS, ROUTES_IN_EACH = 240_000, 10_000, 40, 50
PATIENCE = 5
"""The seconds after which a request counts as hanging."""
HANGS = float("inf")
AMOUNT = 1_000_000
CLIENT = "192.0.2.1"
UVICORN = f"{sys.executable} -m uvicorn --port {{port}} --no-access-log --no-proxy-headers"
UVICORN += " --loop uvloop --http httptools --factory bench.stalls:"

Row = tuple[str, float, float, str]
"""What went on, the longest wait in ms then and in a quiet stretch, and a remark."""


def plain_app() -> FastAPI:
    app = Shield.from_file(os.environ["POLICY"]).install(FastAPI())
    app.get("/")(hello)
    app.get("/logged")(hello)
    return app


def routed_app(shield: Shield | None = None) -> FastAPI:
    app = FastAPI()
    for area in range(ROUTERS):
        router = APIRouter(prefix=f"/area{area}")
        for number in range(ROUTES_IN_EACH):
            limits = [Depends(shield.limit(f"{AMOUNT}/day"))] if shield else []
            router.get(f"/kind{number}/{{id}}", dependencies=limits)(hello)
        app.include_router(router)
    return app


def limited_routed_app() -> FastAPI:
    shield = Shield.from_file(os.environ["POLICY"])
    return shield.install(routed_app(shield))


class Server(Process):
    """`command` holds {port}."""

    def __init__(self, command: str, policy: Path, stderr: Path | None = None) -> None:
        self.port = free_port()
        words = command.format(port=self.port).split()
        if stderr:
            words = ["sh", "-c", 'exec "$@" 2>"$0"', str(stderr), *words]
        env = {**os.environ, "POLICY": str(policy)}
        super().__init__(words, policy.with_name(f"{self.port}.log"), cwd=ROOT, env=env)

    def is_ready(self) -> bool:
        return accepts(self.port)

    def megabytes(self, field: str) -> float:
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024

    def forget_peak_memory(self) -> None:
        Path(f"/proc/{self.popen.pid}/clear_refs").write_text("5")

    def longest_wait(
        self,
        until: Callable[[HTTPResponse], object] = lambda _: True,
        then: float = 1,
        path: str = "/",
        headers: dict[str, str] | None = None,
    ) -> float:
        """In ms, up to the first reply for which `until` holds, and `then` for so many seconds."""
        headers = {"x-forwarded-for": CLIENT, "user-agent": "curl/8.5.0", **(headers or {})}
        longest, end, give_up = 0.0, float("inf"), time.perf_counter() + 30
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            connection.connect()
            while (sent := time.perf_counter()) < end:
                if sent > give_up:
                    sys.exit(f"the change never came into force: this run is void\n{self.log}")
                try:
                    connection.request("GET", path, headers=headers)
                    reply = connection.getresponse()
                    reply.read()
                except TimeoutError:
                    return HANGS
                longest = max(longest, time.perf_counter() - sent)
                if reply.status not in (200, 429):
                    sys.exit(f"a request got {reply.status}: this run is void\n{self.log}")
                if until(reply):
                    end = min(end, time.perf_counter() + then)
                time.sleep(0.001)
        return longest * 1000

    def quiet_wait(self, path: str = "/") -> float:
        self.longest_wait(then=0.3, path=path)
        return self.longest_wait(path=path)


def write_policy(folder: Path, name: str, store: str = "local://", more: str = "") -> Path:
    """`name` keeps each part's counts and bans apart."""
    policy = folder / f"{name}.toml"
    keys = f'name = "{name}"\nstore = "{store}"\nlimit = "{AMOUNT}/day"\n'
    policy.write_text(f'{keys}trusted_proxies = ["127.0.0.1"]\n{more}')
    return policy


def bans(folder: Path) -> Iterator[Row]:
    addresses = [str(IPv4Address("240.0.0.0") + 2 * number) for number in range(BANS)]
    with redis_rig.Server(folder) as redis:
        for name, label, store in (
            ("local", "`local://`", "local://"),
            ("redis", "Redis", redis.url),
        ):
            policy = write_policy(folder, f"bans-{name}", store)
            operator = Shield.from_file(policy, store_timeout="30s").operator
            for third in range(3):
                (folder / "list").write_text("\n".join(addresses[third::3]))
                operator.ban_list(folder / "list")
            del operator
            with Server(UVICORN + "plain_app", policy) as server:
                last = {"x-forwarded-for": addresses[-1]}
                server.longest_wait(lambda reply: reply.status == 429, then=0, headers=last)
                quiet = server.quiet_wait()
                server.forget_peak_memory()
                before = server.megabytes("VmRSS")
                # It is the client that is banned, and so sees when the ban is in force.
                ban = [COMMAND, "ban", CLIENT, "--policy", policy]
                with subprocess.Popen(ban, stdout=subprocess.DEVNULL):
                    wait = server.longest_wait(lambda reply: reply.status == 429, then=0)
                # Another follows, since a banned client's requests don't reach the store.
                wait = max(wait, server.longest_wait(headers={"x-forwarded-for": "192.0.2.2"}))
                peak, kept = (server.megabytes(field) - before for field in ("VmHWM", "VmRSS"))
            growth = f"The worker had {before:.0f} MB: {peak:+.0f} at the peak, {kept:+.0f} after"
            yield f"One ban added to {BANS:,}, {label}", wait, quiet, growth


def reload(folder: Path) -> Iterator[Row]:
    agents = [{"pattern": rf"[Ss]omebot{n}x/\d", "tags": ["seo"]} for n in range(PATTERNS)]
    (folder / "agents.json").write_text(json.dumps(agents))
    policy, changed = write_policy(folder, "reload"), folder / "changed.toml"
    text = policy.read_text().replace(str(AMOUNT), str(AMOUNT + 1))
    changed.write_text(f'{text}[bots]\nagents_file = "agents.json"')
    with Server(UVICORN + "plain_app", policy) as server:
        quiet = server.quiet_wait()
        changed.replace(policy)
        wait = server.longest_wait(lambda r: r.headers["x-ratelimit-limit"] == str(AMOUNT + 1))
    yield f"A reload with {PATTERNS:,} patterns", wait, quiet, ""


def routes(folder: Path) -> Iterator[Row]:
    policy, last = write_policy(folder, "routes"), f"/area{ROUTERS - 1}/kind{ROUTES_IN_EACH - 1}/7"
    with Server(UVICORN + "routed_app", policy) as server:
        bare = server.longest_wait(then=0.3, path=last)
    with Server(UVICORN + "limited_routed_app", policy) as server:
        wait, quiet = server.longest_wait(then=0.3, path=last), server.longest_wait(path=last)
    what = f"The first request on {ROUTERS * ROUTES_IN_EACH:,} routes in routers"
    yield what, wait, quiet, f"FastAPI alone: {bare:,.0f} ms"


def download(folder: Path) -> Iterator[Row]:
    def encode(data: bytes) -> str:
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    key = {"kty": "OKP", "crv": "Ed25519", "kid": "old", "x": encode(b"\x58" + b"\x66" * 31)}
    # The issuer's unknown `kid` is the cue to fetch the keys again, whatever the signature.
    token = ".".join(map(encode, [b'{"alg":"EdDSA","kid":"new"}', b'{"iss":"us"}', bytes(64)]))
    with Publisher(json.dumps({"keys": [key]})) as issuer:
        keys = f'url = "{issuer.url}"\nalgorithms = "EdDSA"\nissuer = "us"\naudience = "api"'
        policy = write_policy(folder, "download", more=f"[callers.jwt]\n{keys}")
        with Server(UVICORN + "plain_app", policy) as server:
            quiet, fetches = server.quiet_wait(), issuer.fetches
            issuer.hang()
            headers = {"authorization": f"Bearer {token}"}
            wait = server.longest_wait(lambda _: issuer.fetches > fetches, headers=headers)
    yield "A download that hangs", wait, quiet, ""


def stderr(folder: Path) -> Iterator[Row]:
    # What this rule would have refused is a line for the log.
    logged = '[[rule]]\nmatch = "/logged"\nlimit = "1/day"\nmode = "shadow"'
    with (
        redis_rig.Server(folder) as redis,
        Server(UVICORN + "plain_app", write_policy(folder, "upstream")) as upstream,
    ):
        serve = f"{COMMAND} serve --listen {{port}} --upstream http://127.0.0.1:{upstream.port}"
        for door in ("uvicorn", "gateway"):
            policy, pipe = write_policy(folder, door, redis.url, logged), folder / f"{door}.pipe"
            command = UVICORN + "plain_app" if door == "uvicorn" else f"{serve} --policy {policy}"
            os.mkfifo(pipe)
            unread = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
            with Server(command, policy, stderr=pipe) as server:
                quiet = server.quiet_wait()
                with suppress(BlockingIOError):
                    while True:
                        os.write(unread, b"\n")
                wait = server.longest_wait(path="/logged")
            os.close(unread)
            yield f"A full stderr pipe, {door} on Redis", wait, quiet, ""


def milliseconds(wait: float) -> str:
    return f"over {PATIENCE * 1000:,}" if wait == HANGS else f"{wait:,.1f}"


def main(wanted: list[str]) -> None:
    parts = {part.__name__: part for part in (bans, reload, routes, download, stderr)}
    if unknown := set(wanted) - set(parts):
        sys.exit(f"there is no part {min(unknown)!r} (use one of: {', '.join(parts)})")
    logging.getLogger("weirlock").setLevel(logging.ERROR)
    print("\n| During | Longest wait, ms | When quiet | |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        os.environ["WEIRLOCK_TABLE_DIR"] = f"{name}/tables"
        for part in wanted or parts:
            for what, wait, quiet, remark in parts[part](Path(name)):
                cells = [what, milliseconds(wait), milliseconds(quiet), remark]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
