import itertools
import subprocess
import sys
import time
from pathlib import Path

import pytest
from rigs import redis as redis_rig
from rigs.postgres import Postgres
from rigs.server import AppServer

from weirlock._core import event_thread

_names = itertools.count()


@pytest.fixture(autouse=True)
def _own_environment(tmp_path, monkeypatch):
    for variable in (
        "WEIRLOCK_STORE",
        "WEIRLOCK_MODE",
        "WEIRLOCK_SECRET",
        "KUBERNETES_SERVICE_HOST",
    ):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("WEIRLOCK_TABLE_DIR", str(tmp_path / "tables"))
    # An earlier test's shield must not report its stopped Redis in this test's log.
    event_thread.sources.clear()


@pytest.fixture(autouse=True)
def _not_across_midnight():
    """Real servers have the real clock, and their daily quotas must not reset within a test."""
    seconds_left = -time.time() % 86_400
    if seconds_left < 60:
        time.sleep(seconds_left)


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with redis_rig.Server(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis(tmp_path):
    """A server that the test may break."""
    with redis_rig.Server(tmp_path) as server:
        yield server


@pytest.fixture
def postgres():
    """A server that the test may break."""
    with Postgres() as server:
        yield server


@pytest.fixture(params=["local", "redis"])
def store(request):
    """The settings for a fresh shared store, with a deadline that a busy machine can meet."""
    is_redis = request.param == "redis"
    url = request.getfixturevalue("shared_redis").url if is_redis else "local://"
    return {"store": url, "name": f"test-{next(_names)}", "store_timeout": "10s"}


@pytest.fixture
def serve(tmp_path, request):
    def serve(**options):
        server = AppServer(tmp_path, **options)
        request.addfinalizer(server.kill)
        return server.start()

    return serve


@pytest.fixture
def weirlock(tmp_path):
    """Runs the command in the test's folder, and checks its exit status."""

    def run(*arguments, status=0, on=None, **options):
        target = [f"--{key}={on[key]}" for key in ("store", "name") if key in on] if on else []
        command = [Path(sys.executable).with_name("weirlock"), *arguments, *target]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=180, **options
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
