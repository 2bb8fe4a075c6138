"""What a decision costs in one process, and what it costs Redis, measured from Rust."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from rigs import redis as redis_rig

from bench.load import LOAD_CORE, ROOT, SERVER_CORE, cpu_micros

ENGINE = os.environ.get("ENGINE", ROOT / "target/release/engine")
CLIENTS = 100_000


def engine(folder: Path, *arguments: object, cores: str = str(SERVER_CORE)) -> dict[str, float]:
    command = ["taskset", "-c", cores, ENGINE, *map(str, arguments)]
    env = {**os.environ, "WEIRLOCK_TABLE_DIR": str(folder / "tables")}
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=env).stdout)


def check(folder: Path, keys: int, threads: int) -> list[dict[str, float]]:
    """Ours, then governor's."""
    both = f"{SERVER_CORE},{LOAD_CORE}"
    return [engine(folder, "check", w, keys, threads, cores=both) for w in ("weirlock", "governor")]


def on_redis(
    folder: Path,
    whose: str,
    url: str,
    servers: Sequence[redis_rig.Server],
    keys: int = CLIENTS,
    in_flight: int = 256,
) -> tuple[float, float]:
    """Redis's microseconds for a known client's decision, and its bytes for a client."""

    def memory() -> int:
        return sum(server.client.info()["used_memory"] for server in servers)

    def micros() -> float:
        before = sum(map(cpu_micros, servers))
        decisions = engine(folder, "redis", whose, url, keys, in_flight)["decisions"]
        return (sum(map(cpu_micros, servers)) - before) / decisions

    for server in servers:
        server("FLUSHALL")
    engine(folder, "redis", whose, url, 1, 256)
    empty = memory()
    engine(folder, "redis", whose, url, keys, 256)
    size = (memory() - empty) / keys
    return median(micros() for _ in range(3)), size
