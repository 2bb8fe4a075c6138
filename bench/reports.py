"""How long `weirlock usage` takes, and how much memory, on a large ledger."""

import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from rigs.postgres import Postgres

from weirlock import Shield

ROWS_FOR_A_CUSTOMER = 10
MODELS = 2
DAY = 86_400_000


def fill(execute: Callable[[str], object], first: int, last: int) -> None:
    """Adds customers with these numbers, whose period is the current one."""
    start = int(time.time()) // 86_400 * DAY - DAY
    end = start + 30 * DAY
    customers = f"SELECT {first} UNION ALL SELECT n + 1 FROM customers WHERE n < {last}"
    hours = f"SELECT 1 UNION ALL SELECT h + 1 FROM hours WHERE h < {ROWS_FOR_A_CUSTOMER}"
    numbers = f"WITH RECURSIVE customers(n) AS ({customers}), hours(h) AS ({hours})"
    key = f"'default', 'plan', 'user:' || n, {end}"
    labels = f"""'{{"model":"m' || (h % {MODELS}) || '"}}'"""
    execute(
        f"{numbers} INSERT INTO weirlock_periods "
        f"SELECT {key}, {start}, {end + 30 * DAY}, 70, 70, 0, 0 FROM customers"
    )
    execute(
        f"{numbers} INSERT INTO weirlock_usage SELECT {key}, {start} + h * 3600000, 'user:' || n, "
        f"{labels}, 7, 7, 0, 0 FROM customers CROSS JOIN hours"
    )
    execute("ANALYZE")


def report(store: str, url: str, customers: int) -> str:
    command = [str(Path(sys.executable).with_name("weirlock")), "usage", "plan", "--csv"]
    command += ["--by", "label.model", "--store", store, "--ledger", url]
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        lines = sum(1 for _ in process.stdout or ())
        resources = os.wait4(process.pid, 0)[2]
    assert lines == 1 + customers * MODELS, lines
    return f"{time.monotonic() - began:.1f} s, {resources.ru_maxrss / 1024:.0f} MB"


def in_sqlite(path: str, statement: str) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


def run(folder: Path) -> Iterator[tuple[str, str]]:
    store = f"local://{folder}/reports"
    with Postgres() as postgres, tempfile.TemporaryDirectory() as disk:
        url = postgres.new_database()
        ledgers = {
            "SQLite": (f"sqlite://{disk}/ledger", partial(in_sqlite, f"{disk}/ledger")),
            "PostgreSQL": (url, partial(postgres.sql, database=url.rpartition("/")[2])),
        }
        for name, (url, execute) in ledgers.items():
            shield = Shield(
                store=store, ledger={"url": url}, rules=[{"name": "plan", "limit": "9/day"}]
            )
            # This makes the tables.
            shield.operator.report("plan")
            for first, last in ((1, 100_000), (100_001, 1_000_000)):
                fill(execute, first, last)
                rows = last * ROWS_FOR_A_CUSTOMER
                yield f"A report by label on {rows:,} rows, {name}", report(store, url, last)
