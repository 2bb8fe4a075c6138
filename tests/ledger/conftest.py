import itertools
from datetime import datetime, timezone

import pytest
from rigs.postgres import Postgres

from weirlock import Shield

_names = itertools.count()


@pytest.fixture(scope="session")
def shared_postgres():
    with Postgres() as server:
        server.url = server.new_database()
        yield server


@pytest.fixture(params=["sqlite-local", "postgres-redis"])
def billing(request, tmp_path):
    """The settings for a fresh store and ledger: those of one host, and those of a fleet."""
    settings = {"name": f"ledger-{next(_names)}", "store_timeout": "10s"}
    if request.param == "sqlite-local":
        return {**settings, "store": f"local://{tmp_path}/table", "ledger": True}
    ledger = {"url": request.getfixturevalue("shared_postgres").url}
    return {**settings, "store": request.getfixturevalue("shared_redis").url, "ledger": ledger}


@pytest.fixture
def billed(billing, rate_limits):
    """Makes a shield with one rule, "plan", on the meter "tokens". It is 15 January 2027."""
    rate_limits.move_to(datetime(2027, 1, 15, 12, tzinfo=timezone.utc))

    def billed(limit="100/month", settings=(), **rule):
        rules = [{"name": "plan", "meter": "tokens", "limit": limit, **rule}]
        return Shield(**{**billing, **dict(settings)}, rules=rules)

    return billed
