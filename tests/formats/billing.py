"""The app whose files are kept in `1-billing`, and the traffic that made them.

`python -m formats.billing FOLDER`, in `tests`, records them beside that folder's `billing.toml`.
The audit trail names the host, so record on one that is called `shop`.
What a release has recorded is never changed.
"""

import gzip
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from fastapi import FastAPI
from rigs import redis as redis_rig
from rigs.asgi import call, ok
from rigs.formats import MOMENT, record_stores, restore
from rigs.gateway import Gateway, ask
from rigs.machine import Machine
from rigs.processes import wait_until
from rigs.publisher import Publisher

from weirlock import Caller, Shield
from weirlock.testing import RateLimits

ANN = Caller("ann", tier="pro", groups={"org": "acme"})
ANCHOR = datetime.fromisoformat("2025-03-20T09:00:00+00:00")
BOB = Caller("bob", tier="free", limits={"plan": "200/month"}, billing_anchor=ANCHOR)
API_TOKEN = "the-token-of-the-fixtures"
API_POLICY = """
ledger = true
rule = [{ name = "plan", meter = "tokens", limit = { free = "100/month", pro = "1000/month" } }]
"""


def open_shield(folder, store, ledger=None):
    settings = {"ledger": {"url": f"sqlite://{ledger}"}} if ledger else {}
    return Shield.from_file(folder / "billing.toml", store=store, **settings)


def app_of(shield):
    app = shield.install(FastAPI())
    app.get("/{path:path}")(ok)
    return app


def restore_ledger(folder, kind, scratch):
    """Returns the path of a copy of the ledger that went with this `kind` of store."""
    path = scratch / "ledger.db"
    path.write_bytes(gzip.decompress((folder / f"ledger-{kind}.gz").read_bytes()))
    return path


def run(machine, script, **env):
    """Runs `script` at `MOMENT`, and returns what it prints. Under pytest, a host has no files."""
    start = "from formats.billing import *; RateLimits().move_to(MOMENT)\n"
    env["PYTHONPATH"] = str(Path(__file__).parents[1])
    return machine.command([sys.executable, "-c", start + script], env=env)


def spend_on_default_store(tries):
    shield = Shield(limit="10/month", table_size="4MB")
    print(sum(bool(shield.check_sync("10/month", "ann")) for _ in range(tries)))
    return shield


class Api(Gateway):
    def __init__(self, scratch):
        (scratch / "weirlock.toml").write_text(API_POLICY)
        super().__init__(scratch, "--api", env={"WEIRLOCK_API_TOKEN": API_TOKEN})

    def post(self, name, **fields):
        headers = {"authorization": f"Bearer {API_TOKEN}"}
        return ask(self, f"/v1/{name}", method="POST", headers=headers, body=json.dumps(fields))


def compress(source, target):
    target.write_bytes(gzip.compress(source.read_bytes(), mtime=0))


def play(shield):
    """Returns a hold that is still open."""
    operator = shield.operator
    call(app_of(shield), "/exports")
    operator.grant("user:ann", "plan", 500, id="payment-1")
    operator.grant("user:ann", "plan", 70, id="trial", duration="2d")
    shield.charge_sync("tokens", ANN, cost=900, labels={"model": "large"}, id="job-1")
    shield.charge_sync("tokens", ANN, cost=120, labels={"model": "small"})
    shield.charge_sync("seats", ANN, cost=3)
    shield.charge_sync("tokens", BOB, cost=230)
    hold = shield.hold("tokens", Caller("cy", tier="free"), cost=60)
    hold.__enter__()
    operator.set_limit("everyone", "search", "2/day", duration="1h")
    operator.set_limit("tier:pro", "search", "5/day")
    operator.set_mode("exports", "shadow", duration="2h")
    operator.ban("user:mallory", duration="1h", reason="first")
    operator.ban("user:mallory", duration="3h", reason="second")
    operator.report("plan")
    return hold


def record_stores_and_ledgers(folder, scratch):
    kept = []

    def fill(store):
        kind = store.partition(":")[0]
        ledger = scratch / f"{kind}.db"
        shield = open_shield(folder, store, ledger)
        kept.append((shield, play(shield)))
        # A second worker sees only what has reached the store.
        onlooker = open_shield(folder, store, ledger)
        wait_until(lambda: 30 in [each.overage for each in onlooker.usage_sync("user:bob")])
        # Two copies of SQLite in one process don't see each other's locks.
        vacuum = f"import sqlite3; sqlite3.connect('{ledger}').execute('VACUUM INTO ?', ['whole'])"
        subprocess.run([sys.executable, "-c", vacuum], cwd=scratch, check=True)
        compress(scratch / "whole", folder / f"ledger-{kind}.gz")
        (scratch / "whole").unlink()
        if kind == "local":
            lists = Path(f"{store.removeprefix('local://')}.lists")
            wait_until(lists.exists)
            shutil.copyfile(lists, folder / "table.lists")

    record_stores(folder, fill, last="203.0.113.7")


def record_journal(folder, scratch):
    shield = open_shield(folder, restore(folder, scratch), restore_ledger(folder, "local", scratch))
    shield.charge_sync("tokens", ANN, cost=40, labels={"model": "tiny"}, id="job-2")
    (batch,) = Path(os.environ["WEIRLOCK_TABLE_DIR"]).glob("*/*.batch")
    shutil.copyfile(batch, folder / "journal.batch")


def record_debts(folder, scratch):
    with redis_rig.Server(scratch) as redis:
        shield = open_shield(folder, restore(folder, scratch, redis))
        shield.usage_sync(ANN)
        redis.kill()
        wait_until(lambda: shield.check_sync("9/second", "probe", cost=0).degraded)
        shield.charge_sync("seats", ANN, cost=7)
    (table,) = Path(os.environ["WEIRLOCK_TABLE_DIR"]).glob("fallback-*.table")
    compress(table, folder / "debts.gz")


def record_hold_id(folder, scratch):
    order = {"meter": "tokens", "subject": "user:ann", "tier": "pro", "labels": {"model": "large"}}
    with Api(scratch) as api:
        (folder / "hold.txt").write_text(api.post("hold", **order, cost=800).json()["id"] + "\n")


def record_download(folder, scratch):
    with Publisher("203.0.113.0/24\n") as publisher:
        publisher.headers = {"etag": '"first"', "cache-control": "max-age=3600"}
        app = app_of(Shield(limit="9/minute", deny=[{"url": publisher.url}]))
        wait_until(lambda: call(app, peer="203.0.113.9").status_code == 403)
    (answer,) = Path(os.environ["WEIRLOCK_TABLE_DIR"]).glob("*.answer1")
    shutil.copyfile(answer, folder / "download.answer1")


def record_saved_copy(folder, scratch):
    with Machine(scratch) as machine:
        run(machine, "spend_on_default_store(6).operator.ban('192.0.2.1', reason='a scraper')")
        (copy,) = machine.home.rglob("*.saved")
        shutil.copyfile(copy, folder / "table.saved")


def record(folder):
    assert socket.gethostname() == "shop", "the audit trail would name this host"
    RateLimits().move_to(MOMENT)
    for step in (
        record_stores_and_ledgers,
        record_journal,
        record_debts,
        record_hold_id,
        record_download,
        record_saved_copy,
    ):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            os.environ["WEIRLOCK_TABLE_DIR"] = f"{scratch}/tables"
            step(folder, Path(scratch))


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
