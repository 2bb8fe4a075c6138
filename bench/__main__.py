"""Runs the parts that are named, or all, and prints their figures as tables."""

import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from rigs import redis as redis_rig

from bench import (
    api_cost,
    chart,
    cluster,
    delays,
    engine_cost,
    fastapi_cost,
    floods,
    gateway_cost,
    growth,
    overload,
    prefetch,
    reports,
    solver,
    stalls,
    tiers,
    wsgi_cost,
)
from bench.load import LOAD_CORE, ROOT

Row = tuple[str, str]
"""What was measured, and the figure."""


def fastapi(folder: Path) -> Iterator[Row]:
    costs = fastapi_cost.run(folder)
    shares = {name: cost.share for name, cost in costs.items() if "refusing" not in name}
    (ROOT / "docs/images/benchmarks.svg").write_text(chart.draw(shares))
    ours, full = costs["Weirlock middleware, Redis"], costs["Weirlock full, Redis"]
    lua = costs["hand-written Lua, Redis"]
    for name in ("hand-written Lua", "slowapi"):
        times = ours.per_second / costs[f"{name}, Redis"].per_second
        yield f"Solo req/s on Redis, against {name}", f"{times:.2f}x"
    yield (
        "p50 added at one connection",
        f"{ours.added_p50_ms:.2f} ms, against {lua.added_p50_ms:.2f}",
    )
    ratios = {
        "p99 at 64 connections": ours.p99_ms / lua.p99_ms,
        "Redis CPU per request": ours.redis_micros / lua.redis_micros,
        "Redis CPU per request, full": full.redis_micros / lua.redis_micros,
    }
    for name, ratio in ratios.items():
        yield f"{name}, against hand-written Lua", f"{ratio:.2f}x"
    cheaper = costs[fastapi_cost.REFUSING].share / 100
    yield "A refusal in FastAPI is cheaper than bare by", f"{cheaper:.2f}x"


def wsgi(folder: Path) -> Iterator[Row]:
    costs = wsgi_cost.run(folder)
    peer = min(costs["Flask-Limiter"], costs["django-ratelimit"])
    for name in ("Flask", "Django"):
        ratio = costs[f"Weirlock on {name}"] / peer
        yield f"CPU added to {name}, against the faster peer", f"{ratio:.2f}x"


def redis(folder: Path) -> Iterator[Row]:
    with redis_rig.Server(folder) as server:
        for name, keys in (("many keys", engine_cost.CLIENTS), ("one hot key", 1)):
            (ours, size), (theirs, their_size) = (
                engine_cost.on_redis(folder, whose, server.url, [server], keys)
                for whose in ("weirlock", "script")
            )
            figure = f"{ours / theirs:.2f}x: {ours:.2f} µs, against {theirs:.2f}"
            yield f"Redis CPU at saturation, {name}", figure
            if keys > 1:
                yield "Redis memory per client", f"{size:.0f} bytes, against {their_size:.0f}"


def check(folder: Path) -> Iterator[Row]:
    cases = {
        "a million keys, 1 thread": (10**6, 1),
        "a million keys, 2 threads": (10**6, 2),
        "one key": (1, 1),
    }
    for name, (keys, threads) in cases.items():
        ours, theirs = engine_cost.check(folder, keys, threads)
        ratio = ours["nanos"] / theirs["nanos"]
        figure = f"{ratio:.2f}x: {ours['nanos']:.0f} ns, against governor's {theirs['nanos']:.0f}"
        yield f"In-process check, {name}", figure
        if (keys, threads) == (10**6, 1):
            yield (
                "Memory per key",
                f"{ours['bytes_per_key']} bytes, against {theirs['bytes_per_key']}",
            )


def gateway(folder: Path) -> Iterator[Row]:
    for name, refuses in (("allowed", False), ("refused", True)):
        for whose, (share, per_second) in gateway_cost.compare(folder, refuses).items():
            yield f"{whose}, {name}, share of nginx", f"{share:.0f}%, {per_second:,.0f} req/s"


def api(folder: Path) -> Iterator[Row]:
    share, ours, theirs = api_cost.compare(folder)
    yield (
        "API, charges as a share of nginx's hellos",
        f"{share:.0f}%, {ours:.1f} µs to {theirs:.1f}",
    )


def main() -> None:
    parts = {part.__name__: part for part in (fastapi, wsgi, redis, check, gateway, api)}
    parts |= {"prefetch": prefetch.run, "cluster": cluster.run, "reports": reports.run}
    parts |= {"delays": delays.run, "tiers": tiers.run, "floods": floods.run}
    wanted = sys.argv[1:] or [*parts, "growth", "overload", "solver", "stalls"]
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {LOAD_CORE})
    packages = ["fastapi", "uvicorn", "redis", "slowapi", "fastapi-limiter"]
    print(f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in packages), sep=", ")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        rows = [row for part in wanted if part in parts for row in parts[part](Path(name))]
        print("\n| What | Measured |\n|---|---|")
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)
        if "growth" in wanted:
            growth.run(Path(name))
        if "overload" in wanted:
            overload.run(Path(name))
    if "solver" in wanted:
        solver.run()
    if "stalls" in wanted:
        os.sched_setaffinity(0, cores)
        stalls.main([])


main()
