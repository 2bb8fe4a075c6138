"""The default store through a reboot, a deploy and a change of size, and what `health` warns of."""

import stat
import sys
import tempfile
from pathlib import Path

import httpx
import pytest
from rigs.asgi import call, shielded
from rigs.machine import Machine
from rigs.processes import wait_until
from rigs.server import AppServer

from weirlock import Shield, solve_challenge

WEIRLOCK = Path(sys.executable).with_name("weirlock")
STANDING = "spend(12); print(len(shield.operator.bans()), len(shield.operator.overrides()))"
BUSY_DAY = "spend(6); ban(); shield.operator.set_limit('user:bob', 'site', '20/month')"
GATED = [{"name": "gate", "match": "/gated", "challenge": "always"}]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.delenv("WEIRLOCK_TABLE_DIR")
    with Machine(tmp_path) as machine:
        yield machine


def server_on(machine, **settings):
    return AppServer(machine.folder, env=machine.env, limit="10/month", **settings)


def admitted(server, tries):
    return [server.get().status_code for _ in range(tries)].count(200)


def test_a_reboot_keeps_quotas_bans_and_overrides(machine):
    machine.run(BUSY_DAY)
    machine.reboot()
    assert machine.run(STANDING) == "4 1 1"
    (copy,) = machine.home.glob("**/*.saved")
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600


def test_a_reboot_during_an_outage_of_redis_loses_no_usage(machine, redis):
    env = {"WEIRLOCK_STORE": redis.url}
    redis.kill()
    assert machine.run("spend(6)", env=env) == "6"
    machine.reboot()
    redis.start()
    paid = """
import pathlib, time
spend(12)
while list(pathlib.Path.home().glob("**/*.saved")):
    time.sleep(0.1)
"""
    assert machine.run(paid, env=env) == "4"


def test_uvicorn_saves_its_last_request_and_the_secret(machine):
    settings = {"rules": GATED, "challenge": {"difficulty": 1}, "exempt": [], "workers": 2}
    with server_on(machine, **settings) as server:
        answer = solve_challenge(server.get("/gated").json()["challenge"])
        earned = httpx.post(f"{server.url}/.weirlock/pass", data={"altcha": answer}).json()["pass"]
        assert admitted(server, 6) == 6
        server.popen.terminate()
        server.popen.wait()
    machine.reboot()
    with server_on(machine, **settings) as server:
        assert admitted(server, 12) == 4
        assert server.get("/gated", headers={"weirlock-pass": earned}).status_code == 200


def test_a_worker_that_is_killed_has_saved_in_the_background(machine):
    with server_on(machine) as server:
        assert admitted(server, 1) == 1
        wait_until(lambda: list(machine.home.glob("**/*.saved")))
        (copy,) = machine.home.glob("**/*.saved")
        wait_until(lambda: b"10/month" in copy.read_bytes())
    machine.reboot()
    with server_on(machine) as server:
        assert admitted(server, 12) == 9


def test_a_command_works_and_is_kept_before_the_app_is_back(machine):
    machine.run("spend(6)")
    machine.reboot()
    machine.command([WEIRLOCK, "ban", "192.0.2.1"])
    machine.reboot()
    assert machine.run(STANDING) == "4 1 0"


def test_a_damaged_copy_is_an_error_and_not_an_empty_table(machine):
    machine.run("spend(6)")
    machine.reboot()
    (copy,) = machine.home.glob("**/*.saved")
    whole = copy.read_bytes()
    copy.write_bytes(whole[:-1])
    with pytest.raises(AssertionError, match="is damaged"):
        machine.run("")
    copy.write_bytes(whole)
    assert machine.run("spend(12)") == "4"


@pytest.mark.parametrize("starter", ["a shell", "systemd"])
def test_a_deploy_behind_a_link_keeps_everything(machine, starter):
    env = {"PWD": str(machine.folder / "app/current")} if starter == "a shell" else {}
    machine.run(BUSY_DAY, machine.deploy("a1f"), env)
    assert machine.run(STANDING, machine.deploy("9c2"), env) == "4 1 1"


@pytest.mark.parametrize(("before", "after"), [("4MB", "32MB"), ("32MB", "4MB")])
def test_a_change_of_size_keeps_everything(machine, before, after):
    machine.run(BUSY_DAY, env={"SIZE": before})
    assert machine.run(STANDING, env={"SIZE": after}) == "4 1 1"
    (table,) = (file for file in machine.own_files() if file.suffix == ".table")
    assert f"{table.stat().st_size >> 20}MB" == after


def test_a_running_worker_follows_a_table_that_grows(serve):
    old = serve(limit="10/month", table_size="4MB")
    assert admitted(old, 3) == 3
    new = serve(limit="10/month", table_size="8MB")
    assert sum(admitted(server, 1) for _ in range(8) for server in (old, new)) == 7
    assert "keeps its size" not in new.log


def test_a_running_worker_makes_a_deleted_file_again(serve, tmp_path):
    old = serve(limit="10/month")
    assert admitted(old, 3) == 3
    (table,) = tmp_path.glob("tables/*.table")
    table.unlink()
    wait_until(table.exists)
    new = serve(limit="10/month")
    assert sum(admitted(server, 1) for _ in range(8) for server in (old, new)) == 7


def test_health_says_when_a_deleted_file_cannot_be_made_again(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    shield = Shield(store=f"local://{folder}/table")
    (folder / "table").unlink()
    folder.rmdir()
    assert "was deleted" in shield.health().warnings[0]


def test_health_says_when_no_folder_outlasts_the_app(machine):
    report = "print(shield.health().warnings)"
    assert machine.run(report) == "[]"
    assert "no folder here outlasts the app" in machine.run(report, env={"DYNO": "web.1"})
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert "a reboot or a deploy" in machine.run(report, env={"WEIRLOCK_TABLE_DIR": folder})


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru"])
def test_health_says_when_redis_evicts(redis, policy):
    redis("CONFIG", "SET", "maxmemory-policy", policy)
    app, shield = shielded(store=redis.url, store_timeout="10s", limit="10/month")
    call(app)
    health = shield.health()
    assert health.healthy
    assert [policy in warning for warning in health.warnings] == [True] * (policy != "noeviction")


@pytest.mark.parametrize(
    ("rules", "is_another_app"),
    [(["site", "reports"], True), (["site"], False), (["site", "orders", "new"], False)],
)
def test_health_says_when_another_app_has_the_same_name(redis, rules, is_another_app):
    def start(names, limit):
        rules = [{"name": name, "limit": limit} for name in names]
        app, shield = shielded(store=redis.url, store_timeout="10s", rules=rules)
        call(app)
        return shield

    first = start(["site", "orders"], "10/day")
    warnings = start(rules, "20/day").health().warnings
    assert ['"orders"' in warning for warning in warnings] == [True] * is_another_app
    assert first.health().healthy
