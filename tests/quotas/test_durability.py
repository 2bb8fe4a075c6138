"""Long limits through an outage of Redis, a restart and a crash of the machine."""

import random
import subprocess
import sys
import tempfile

import pytest
from rigs.processes import wait_until

from weirlock import Shield

ANN = "user:ann"


def shield_on(url, limit="100/month fixed-window", rule=(), **settings):
    rules = [{"name": "plan", "meter": "calls", "limit": limit, **dict(rule)}]
    return Shield(**{"store": url, "store_timeout": "10s", **settings}, rules=rules)


def admitted(shield, tries):
    return sum(shield.charge_sync("calls", ANN).allowed for _ in range(tries))


def stop(redis, shield):
    shield.usage_sync(ANN)
    redis("SAVE")
    redis.kill()
    wait_until(lambda: shield.check_sync("9/second", "probe", cost=0).degraded)


def restart(redis, shield):
    redis.start()
    wait_until(lambda: not shield.check_sync("9/second", "probe", cost=0).degraded)


@pytest.mark.parametrize(
    "algorithm", ["fixed-window", "token-bucket", "sliding-log", "sliding-window"]
)
def test_what_an_outage_admits_is_charged_once(redis, algorithm):
    shield = shield_on(redis.url, f"100/month {algorithm}")
    assert admitted(shield, 60) == 60
    stop(redis, shield)
    assert (admitted(shield, 25), shield.usage_sync(ANN)[0].used) == (25, 85)
    restart(redis, shield)
    assert admitted(shield, 10) == 10
    stop(redis, shield)
    assert admitted(shield, 50) == 5
    restart(redis, shield)
    assert (admitted(shield, 5), shield.usage_sync(ANN)[0].used) == (0, 100)


def test_a_call_that_timed_out_and_ran_later_is_not_charged_again(redis):
    shield = shield_on(redis.url, store_timeout="1s")
    assert admitted(shield, 60) == 60
    redis.freeze()
    assert admitted(shield, 25) == 25
    redis.thaw()
    wait_until(lambda: not shield.check_sync("9/second", "probe", cost=0).degraded)
    assert admitted(shield, 50) == 15


def test_an_idle_process_pays_its_debts_and_settlements(redis):
    shield = shield_on(redis.url)
    with shield.hold("calls", ANN, cost=50) as before:
        stop(redis, shield)
        with shield.hold("calls", ANN, cost=30) as during:
            during.settle(7)
        before.settle(20)
    with shield.hold("calls", ANN, cost=40) as across:
        redis.start()
        onlooker = Shield(store=redis.url).operator
        wait_until(lambda: [usage.used for usage in onlooker.why(ANN).limits] == [67])
        across.settle(3)
    wait_until(lambda: [usage.used for usage in onlooker.why(ANN).limits] == [30])


@pytest.mark.parametrize("limit", ["100/hour", "100/hour fixed-window"])
def test_no_debt_outlasts_its_period(redis, rate_limits, limit):
    shield = shield_on(redis.url, limit)
    stop(redis, shield)
    assert admitted(shield, 100) == 100
    rate_limits.advance(7200)
    assert admitted(shield, 5) == 5
    restart(redis, shield)
    assert admitted(shield, 120) == 95


@pytest.mark.parametrize("limit", ["100/hour", "100/hour fixed-window"])
def test_workers_do_not_each_pay_for_an_earlier_period(redis, rate_limits, limit):
    workers = [shield_on(redis.url, limit) for _ in range(2)]
    stop(redis, workers[0])
    for count in (50, 10):
        rate_limits.advance(3600)
        assert [admitted(worker, count) for worker in workers] == [count] * 2
    restart(redis, workers[0])
    wait_until(lambda: workers[1].health().healthy and workers[1].usage_sync(ANN))
    assert workers[0].usage_sync(ANN)[0].used == 20


def test_an_event_that_an_outage_holds_back_comes_once_afterwards(redis):
    events = []
    shield = shield_on(redis.url, rule={"notify_at": 80}, on_event=events.append)
    admitted(shield, 60)
    stop(redis, shield)
    admitted(shield, 25)
    assert "quota" not in [event.kind for event in events]
    restart(redis, shield)
    admitted(shield, 5)
    wait_until(lambda: shield.health() and [event.kind for event in events].count("quota") == 1)


@pytest.mark.parametrize(("limit", "is_warned"), [("9/day", True), ("9/hour", False)])
def test_a_table_in_memory_is_a_warning_for_long_limits(limit, is_warned, caplog):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        Shield(store=f"local://{folder}/table").limit(limit)
    assert ("a reboot or a deploy refills" in caplog.text) == is_warned


def test_a_table_opens_whichever_pages_a_crash_has_left(tmp_path):
    """A crash leaves each page as it was at the last sync, or as it was later."""
    table, snapshots = tmp_path / "table", []
    job = f"""
from weirlock import Shield
shield = Shield(store="local://{table}", table_size="4MB")
shield.operator.ban("192.0.2.1")
for n in range(500):
    shield.check_sync("100/year fixed-window", f"user:{{n}}", cost=10)
"""
    for _ in range(2):
        subprocess.run([sys.executable, "-c", job], check=True)
        snapshots.append(table.read_bytes())
    for seed in range(5):
        chance, crashed = random.Random(seed), bytearray(snapshots[1])
        # The manual entries follow the table, and are synced as they change.
        for start in range(0, 4 << 20, 4096):
            crashed[start : start + 4096] = chance.choice(snapshots)[start : start + 4096]
        (path := tmp_path / f"crashed-{seed}").write_bytes(crashed)
        shield = Shield(store=f"local://{path}", table_size="4MB")
        left = {
            shield.check_sync("100/year fixed-window", f"user:{n}", cost=0).remaining
            for n in range(500)
        }
        assert (left, len(shield.operator.bans())) == ({80, 90}, 1)
