"""The ledger through outages of its database, losses of the store, crashes and a reboot."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from rigs import redis as redis_rig
from rigs.billing import ANN, charge, parts, standing
from rigs.machine import Machine
from rigs.postgres import PASSWORD, Postgres
from rigs.processes import wait_until
from rigs.relay import Relay

from weirlock import Caller, Shield, StoreError

RULES = [{"name": "plan", "meter": "tokens", "limit": "100/month"}]


def settings_for(store, ledger, **more):
    return {
        "store": store,
        "ledger": {"url": ledger},
        "store_timeout": "10s",
        "rules": RULES,
        **more,
    }


def job(settings, code):
    start = f"import os, weirlock\nshield = weirlock.Shield(**{settings!r})\n"
    start += "def charge(cost): assert shield.charge_sync('tokens', 'user:ann', cost=cost)\n"
    return [sys.executable, "-c", start + code]


def run_job(settings, code):
    subprocess.run(job(settings, code), check=True, timeout=60)


def ledger_warning(shield):
    return [warning for warning in shield.health().warnings if "ledger" in warning]


def balances_in(redis):
    """How many keys have the length of a balance without credits, or with one lot."""
    lengths = [redis.client.strlen(key) for key in redis.client.keys("*user:*")]
    return sum(length in (42, 54) for length in lengths)


def test_an_outage_of_the_ledger_loses_and_doubles_nothing(redis, postgres):
    shield = Shield(**settings_for(redis.url, postgres.new_database()))
    shield.operator.grant(ANN, "plan", 50, id=1)
    assert charge(shield, 60)
    postgres.kill()
    assert (charge(shield, 70).allowed, charge(shield, 30).allowed) == (True, False)
    (warning,) = wait_until(lambda: ledger_warning(shield))
    assert "reports may be behind" in warning
    assert PASSWORD not in warning
    with pytest.raises(StoreError, match="can't use the ledger"):
        shield.operator.grant(ANN, "plan", 50, id=2)
    postgres.start()
    wait_until(lambda: not ledger_warning(shield))
    assert (parts(shield), standing(shield)) == ({ANN: (100, 30, 0)}, (130, 0, 20, 0))


def test_a_report_says_that_another_host_is_behind(redis, postgres):
    url = postgres.new_database()
    with Relay(1) as broken:
        cut_off = Shield(
            **settings_for(redis.url, url.replace(str(postgres.port), str(broken.port)))
        )
        other = Shield(**settings_for(redis.url, url))
        assert not other.operator.report("plan").may_be_behind
        assert charge(cut_off, 60)
        wait_until(lambda: other.operator.report("plan").may_be_behind)
        broken.target = postgres.port
        wait_until(lambda: not other.operator.report("plan").may_be_behind)
        assert parts(other) == {ANN: (60, 0, 0)}


def test_a_batch_whose_commit_is_not_heard_of_counts_once(postgres):
    url = postgres.new_database()
    garbled = []

    def garble_a_commit(reply):
        if b"COMMIT\0" in reply and garbled == ["next"]:
            garbled.append("done")
            return b"?" * len(reply)
        return reply

    with Relay(postgres.port, rewrite=garble_a_commit) as relay:
        shield = Shield(
            **settings_for("local://", url.replace(str(postgres.port), str(relay.port)))
        )
        assert parts(shield) == {}
        garbled.append("next")
        assert charge(shield, 60)
        assert (parts(shield), garbled) == ({ANN: (60, 0, 0)}, ["next", "done"])


@pytest.mark.parametrize("loss", ["flush", "restart"])
def test_quotas_and_credits_come_back_unasked(redis, tmp_path, loss):
    shield = Shield(**settings_for(redis.url, f"sqlite://{tmp_path}/ledger"))
    shield.operator.grant(ANN, "plan", 50, id=1)
    shield.operator.grant("user:idle", "plan", 7, id=1)
    assert charge(shield, 120)
    if loss == "flush":
        redis("FLUSHALL")
    else:
        redis.kill()
        redis.start()
    wait_until(lambda: balances_in(redis) == 2)
    assert (standing(shield), standing(shield, "user:idle")[2]) == ((120, 0, 30, 0), 7)
    assert [charge(shield, 20).allowed for _ in "ab"] == [True, False]
    assert parts(shield) == {ANN: (100, 40, 0)}


def test_an_evicted_quota_comes_back_with_each_of_its_limits(redis, tmp_path):
    rules = [{**RULES[0], "limit": "70/day; 100/month"}]
    shield = Shield(**settings_for(redis.url, f"sqlite://{tmp_path}/ledger", rules=rules))
    assert charge(shield, 60)
    redis("DEL", *redis.client.keys("*user:ann*"))
    wait_until(lambda: [usage.used for usage in shield.usage_sync(ANN)] == [60, 60])
    assert not charge(shield, 11)


def test_usage_from_an_outage_of_redis_is_not_counted_twice(redis, tmp_path):
    shield = Shield(**settings_for(redis.url, f"sqlite://{tmp_path}/ledger"))
    shield.operator.grant(ANN, "plan", 100, id=1)
    assert charge(shield, 110)
    redis.kill()
    assert (charge(shield, 40).allowed, charge(shield, 60).allowed) == (True, False)
    assert shield.operator.grant(ANN, "plan", 5, id=2)
    assert parts(shield) == {ANN: (100, 50, 0)}
    redis.start()
    wait_until(lambda: shield.health().healthy and standing(shield) == (150, 0, 55, 0))
    assert (charge(shield, 56).allowed, charge(shield, 55).allowed) == (False, True)


def test_a_reset_that_does_not_know_the_ledger_is_not_undone_by_it(redis, tmp_path, weirlock):
    shield = Shield(**settings_for(redis.url, f"sqlite://{tmp_path}/ledger"))
    assert charge(shield, 90)
    weirlock("reset", ANN, on={"store": redis.url})
    assert charge(shield, 30)
    assert parts(shield) == {ANN: (120, 0, 0)}
    redis("FLUSHALL")
    wait_until(lambda: standing(shield)[0] > 0)
    assert standing(shield) == (30, 70, 0, 0)


def test_credits_work_on_a_cluster(tmp_path):
    rules = [
        {**RULES[0], "by": "group.org"},
        {"name": "key", "meter": "tokens", "limit": "999/day"},
    ]
    with redis_rig.cluster(tmp_path) as cluster:
        shield = Shield(**settings_for(cluster.url, f"sqlite://{tmp_path}/ledger", rules=rules))
        for n in range(8):
            caller = Caller(n, groups={"org": n})
            shield.operator.grant(f"group:org/{n}", "plan", 50, id=1)
            assert [charge(shield, 75, caller).allowed for _ in "abc"] == [True, True, False]
        assert set(parts(shield).values()) == {(100, 50, 0)}


def test_what_killed_processes_have_settled_is_posted_by_the_next(billing):
    settings = {**billing, "rules": RULES}
    forks = """
for _ in range(10):
    if os.fork() == 0:
        charge(3)
        os._exit(0)
    assert os.wait()[1] == 0
"""
    run_job(settings, forks)
    run_job(settings, "assert [row.used for row in shield.operator.report('plan')] == [30]")


def test_workers_start_at_once_on_an_empty_database_with_one_connection_each(redis, postgres):
    url = postgres.new_database()
    settings = settings_for(redis.url, url)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: run_job(settings, "charge(5)"), range(6)))
    database = url.rpartition("/")[2]
    assert postgres.sql("SELECT SUM(used) FROM weirlock_usage", database) == "30"
    shield = Shield(**settings)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: shield.operator.grant(ANN, "plan", 1, id=n), range(12)))
    connections = "SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = 'weirlock'"
    assert postgres.sql(connections) == "1"
    postgres.sql("UPDATE weirlock_ledger SET version = 2", database)
    with pytest.raises(StoreError, match="of version 2, and this release reads 1"):
        Shield(**settings).operator.report("plan")


def test_a_reboot_during_an_outage_of_the_ledger_loses_nothing(tmp_path, postgres):
    settings = settings_for("local://", postgres.new_database())
    postgres.kill()
    with Machine(tmp_path) as machine:
        machine.command(job(settings, "charge(60)"))
        assert len(list(machine.home.glob("**/*.batch"))) == 1
        machine.reboot()
        postgres.start()
        report = "print(*[row.used for row in shield.operator.report('plan')])"
        assert machine.command(job(settings, report)) == "60"


def test_postgres_is_reached_over_tls(tmp_path):
    tls = redis_rig.certificates(tmp_path)
    with Postgres(tls) as server:
        url = server.new_database()

        def grant(query):
            return Shield(**settings_for("local://", url + query)).operator.grant(
                ANN, "plan", 1, id=query
            )

        assert grant("?sslmode=require")
        assert grant(f"?sslmode=verify-full&sslrootcert={tls.ca}")
        with pytest.raises(StoreError, match="UnknownIssuer"):
            grant("?sslmode=verify-full")
        with pytest.raises(StoreError, match="no encryption"):
            grant("?sslmode=disable")


def test_after_a_loss_the_ledger_erases_no_payment_that_it_lacks(redis, postgres):
    url = postgres.new_database()
    shield = Shield(**settings_for(redis.url, url))
    assert charge(shield, 60)
    assert parts(shield) == {ANN: (60, 0, 0)}
    redis("FLUSHALL")
    wait_until(lambda: balances_in(redis) == 1)
    with Relay(1) as broken:
        cut_off = url.replace(str(postgres.port), str(broken.port))
        other = Shield(**settings_for(redis.url, cut_off))
        assert charge(other, 30)
        shield.operator.grant(ANN, "plan", 1, id=1)
        assert standing(shield) == (90, 10, 1, 0)


def test_a_host_learns_of_credits_while_redis_is_down(redis, tmp_path):
    rules = [{**RULES[0], "limit": "0/month"}]
    shield = Shield(**settings_for(redis.url, f"sqlite://{tmp_path}/ledger", rules=rules))
    shield.operator.grant(ANN, "plan", 10, id=1)
    redis.kill()
    wait_until(lambda: charge(shield, 6))
    assert not charge(shield, 6)


def test_usage_follows_a_ledger_that_has_moved_in_an_outage(redis, postgres):
    url = postgres.new_database()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        former = url.replace(str(postgres.port), str(silent.getsockname()[1]))
        run_job(settings_for(redis.url, former), "charge(60)")
    shield = Shield(**settings_for(redis.url, url))
    assert shield.operator.report("plan").may_be_behind
    code = "charge(1)\nwhile shield.operator.report('plan').may_be_behind: pass"
    run_job(settings_for(redis.url, url), code)
    assert parts(shield) == {ANN: (61, 0, 0)}


def test_a_child_that_is_forked_during_a_transaction_can_use_sqlite(tmp_path):
    code = """
import threading, time
def grant():
    for number in range(60):
        shield.operator.grant("user:bob", "plan", 1, id=number)
        time.sleep(0.002)
thread = threading.Thread(target=grant)
thread.start()
children = []
for number in range(10):
    time.sleep(0.011)
    if not (child := os.fork()):
        os._exit(not shield.operator.grant("user:ann", "plan", 1, id=number))
    children.append(child)
thread.join()
assert [os.waitpid(child, 0)[1] for child in children] == [0] * 10
"""
    run_job(settings_for(f"local://{tmp_path}/table", f"sqlite://{tmp_path}/ledger"), code)
