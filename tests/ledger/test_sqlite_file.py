"""The app's own code may query a SQLite ledger while Weirlock writes to it."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from rigs.billing import ANN, charge, parts

from weirlock import Shield, StoreError

RULES = [{"name": "plan", "meter": "tokens", "limit": "900000/month"}]
TOTAL = "SELECT SUM(used) FROM weirlock_periods"


@pytest.fixture
def shield(tmp_path):
    shield = Shield(ledger={"url": f"sqlite://{tmp_path}/ledger"}, rules=RULES)
    charge(shield, 1)
    shield.operator.report("plan")
    return shield


@pytest.fixture
def database(shield, tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger", timeout=30, isolation_level=None)) as opened:
        yield opened


def test_a_write_waits_for_a_reader_in_the_same_process(shield, database):
    database.execute("BEGIN")
    assert database.execute("SELECT COUNT(*) FROM weirlock_grants").fetchone() == (0,)
    with ThreadPoolExecutor() as pool:
        granted = pool.submit(shield.operator.grant, ANN, "plan", 5, id="payment")
        assert not wait([granted], timeout=0.5).done
        database.execute("COMMIT")
        assert granted.result()


def test_queries_in_the_same_process_disturb_no_write(shield, database):
    def write():
        for number in range(40):
            charge(shield, 1, f"user:{number}")
            shield.operator.grant(ANN, "plan", 5, id=number)

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        while not writing.done():
            assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        writing.result()
    shield.operator.report("plan")
    assert database.execute(TOTAL).fetchone() == (41,)
    assert database.execute("SELECT SUM(amount) FROM weirlock_grants").fetchone() == (200,)


def test_a_backup_tool_may_switch_it_to_wal_mode(shield, database):
    assert database.execute("PRAGMA journal_mode = WAL").fetchone() == ("wal",)
    database.close()
    charge(shield, 2)
    assert parts(shield) == {ANN: (3, 0, 0)}


def test_a_long_transaction_keeps_its_lock_when_weirlock_gives_up(shield, database, tmp_path):
    database.execute("BEGIN EXCLUSIVE")
    with pytest.raises(StoreError, match="database is locked"):
        shield.operator.grant(ANN, "plan", 5, id="payment")
    query = f"import sqlite3; sqlite3.connect('ledger', timeout=0).execute('{TOTAL}')"
    other = subprocess.run([sys.executable, "-c", query], cwd=tmp_path, capture_output=True)
    assert b"database is locked" in other.stderr
    database.execute("COMMIT")
    assert shield.operator.grant(ANN, "plan", 5, id="payment")
