"""What each limiter costs a FastAPI app.

Solo runs drift with the machine, so the main figure comes from a pair: the bare app and the
variant are loaded at the same time on one core, and their CPU time per request is compared.
Each pair has new processes, because two processes of one app can differ by several points.
"""

import os
import re
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from rigs import redis as redis_rig

from bench.apps import VARIANTS
from bench.load import Server, cpu_micros, load

PAIRS = int(os.environ.get("PAIRS", 5))
SERVE = f"{sys.executable} -m uvicorn --factory bench.apps:create --port {{port}} --backlog 4096"
SERVE += " --no-access-log --no-proxy-headers --loop uvloop --http httptools"
REFUSING = "Weirlock refusing, local://"
AT_ONE_CONNECTION = ("Weirlock middleware, Redis", "hand-written Lua, Redis")


class App(Server):
    def __init__(self, variant: str, folder: Path, redis_url: str, routes: int = 0) -> None:
        super().__init__(SERVE, folder, VARIANT=variant, REDIS_URL=redis_url, ROUTES=str(routes))
        self.variant = variant

    def check_that_it_used_its_store(self) -> None:
        if self.variant.startswith("Weirlock"):
            with urllib.request.urlopen(f"{self.url}metrics") as page:
                errors = re.findall(rb"store_errors_total{[^}]*} (\d+)", page.read())
            if missed := sum(map(int, errors)):
                sys.exit(f"{self.variant}: {missed} decisions missed the store: this run is void")


@dataclass
class Cost:
    """Medians over the pairs."""

    shares: list[float]
    per_second: float
    p99_ms: float
    redis_micros: float
    added_p50_ms: float

    @property
    def share(self) -> float:
        return median(self.shares)


def measure(variant: str, redis: redis_rig.Server, folder: Path) -> Cost:
    redis("FLUSHALL")
    rows = []
    for _ in range(PAIRS):
        with App("bare FastAPI", folder, "") as bare, App(variant, folder, redis.url) as app:
            refusing = app if "refusing" in variant else None
            load(bare, app, seconds=1, refusing=refusing)
            load(app, seconds=2, refusing=refusing)
            plain, limited = load(bare, app, refusing=refusing)
            before = cpu_micros(redis)
            (solo,) = load(app, seconds=1, refusing=refusing)
            on_redis, added = (cpu_micros(redis) - before) / solo.requests, 0.0
            if variant in AT_ONE_CONNECTION:
                slow, quick = (load(one, seconds=1, connections=1)[0] for one in (app, bare))
                added = slow.p50_ms - quick.p50_ms
            app.check_that_it_used_its_store()
        share = 100 * plain.cpu_micros / limited.cpu_micros
        rows.append((share, solo.per_second, solo.p99_ms, on_redis, added))
    if variant.endswith("Redis") and redis.client.dbsize() < 1000:
        sys.exit(f"{variant} did not use Redis")
    shares, *others = zip(*rows, strict=True)
    return Cost(sorted(shares), *map(median, others))


def run(folder: Path, only: str = "") -> dict[str, Cost]:
    print(
        "\n| Variant | Share of bare | Solo req/s | p99 ms | Redis µs/req |\n|---|---|---|---|---|"
    )
    costs = {}
    with redis_rig.Server(folder) as redis:
        for variant in (name for name in VARIANTS if only in name):
            cost = costs[variant] = measure(variant, redis, folder)
            share = f"{cost.share:.0f}% ({cost.shares[0]:.0f}-{cost.shares[-1]:.0f})"
            on_redis = f"{cost.redis_micros:.1f}" if variant.endswith("Redis") else ""
            cells = [variant, share, f"{cost.per_second:,.0f}", f"{cost.p99_ms:.1f}", on_redis]
            print(f"| {' | '.join(cells)} |", flush=True)
    return costs
