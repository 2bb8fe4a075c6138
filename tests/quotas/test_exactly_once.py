"""What the app settled is what the customer pays, through a stop, a crash or an outage."""

import asyncio
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from rigs import redis as redis_rig
from rigs.manual import ROOT
from rigs.processes import wait_until
from rigs.relay import Relay

from weirlock import Caller, Refused, Shield

ANN = "user:ann"


def settings_for(url, limit="1000/month", rule=(), **settings):
    rules = [{"name": "plan", "meter": "calls", "limit": limit, **dict(rule)}]
    return {"store": url, "store_timeout": "10s", "rules": rules, **settings}


def run_job(settings, code):
    """Runs `code` in a process of its own, with a `shield`."""
    start = f"import os, signal, weirlock\nshield = weirlock.Shield(**{settings!r})\n"
    return subprocess.run([sys.executable, "-c", start + code], timeout=60).returncode


def in_the_store(url, subject=ANN):
    """What is used or held, as another host sees it."""
    return sum(usage.used for usage in Shield(store=url).operator.why(subject).limits)


def wait_for(shield, *, degraded):
    wait_until(lambda: shield.check_sync("9/second", "probe", cost=0).degraded == degraded)


def used(shield):
    return shield.usage_sync(ANN)[0].used


@pytest.mark.parametrize("algorithm", ["token-bucket", "sliding-window", "fixed-window"])
def test_overlapping_holds_cost_only_what_they_settle(metered, rate_limits, algorithm):
    shield = metered(f"100000/minute {algorithm}")
    with ExitStack() as stack:
        holds = [stack.enter_context(shield.hold("calls", ANN, cost=4000)) for _ in range(25)]
        assert not shield.charge_sync("calls", ANN)
        assert shield.usage_sync(ANN)[0].held == 100_000
        rate_limits.advance(3)
        for held in holds:
            held.settle(10)
    assert (used(shield), shield.usage_sync(ANN)[0].held) == (250, 0)


def test_jobs_that_end_without_any_clean_up_pay_what_they_settled(redis):
    job = """
shield.charge_sync("calls", "user:ann", cost=0)
for _ in range(40):
    if (child := os.fork()) == 0:
        with shield.hold("calls", "user:ann", cost=500) as held:
            held.settle(3)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""
    with Relay(redis.port, round_trip=0.01) as relay:
        assert run_job(settings_for(relay.url), job) == 0
    assert in_the_store(redis.url) == 120


def test_a_killed_workers_hold_lapses(store, rate_limits):
    settings = settings_for(store["store"], name=store["name"])
    if settings["store"] == "local://":
        settings["store"] += os.environ["WEIRLOCK_TABLE_DIR"] + "-table"
    job = """
shield.charge_sync("calls", "user:ann", cost=7)
with shield.hold("calls", "user:ann", cost=900):
    os.kill(os.getpid(), signal.SIGKILL)
"""
    # The job's clock is the system's.
    rate_limits.move_to(time.time())
    assert run_job(settings, job) == -signal.SIGKILL
    shield = Shield(**settings)
    rate_limits.move_to(time.time())
    assert used(shield) == 907
    rate_limits.advance(20)
    assert used(shield) == 7


def test_instances_that_are_frozen_after_each_request_leave_no_slot_taken(redis):
    instance = """
import os, signal, sys
from rigs.asgi import call, shielded
rules = [{"name": "one", "concurrent": 1}]
app, _ = shielded(store=sys.argv[1], store_timeout="10s", rules=rules)
while True:
    os.kill(os.getpid(), signal.SIGSTOP)
    print(call(app).status_code, flush=True)
"""
    with Relay(redis.port, round_trip=0.002) as relay, ExitStack() as stack:
        instances = []
        for name in "ab":
            env = {**os.environ, "PYTHONPATH": f"{ROOT}/tests"}
            env["WEIRLOCK_TABLE_DIR"] += name
            command = [sys.executable, "-c", instance, relay.url]
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, env=env)
            )
            stack.callback(process.kill)
            os.waitpid(process.pid, os.WUNTRACED)
            instances.append(process)
        statuses = []
        for process in instances * 30:
            process.send_signal(signal.SIGCONT)
            os.waitpid(process.pid, os.WUNTRACED)
            statuses.append(int(process.stdout.readline()))
    assert statuses == [200] * 60


def test_a_hold_that_is_refused_while_redis_stalls_costs_nothing(redis):
    shield = Shield(**settings_for(redis.url, rule={"on_store_error": "deny"}, store_timeout="1s"))
    assert shield.charge_sync("calls", ANN, cost=100)
    redis.freeze()
    with pytest.raises(Refused), shield.hold("calls", ANN, cost=800):
        pass
    redis.thaw()
    wait_for(shield, degraded=False)
    assert used(shield) == 100


def test_a_settlement_outlasts_a_redis_that_hangs_and_is_killed(redis):
    shield = Shield(**settings_for(redis.url, store_timeout="1s"))
    assert shield.charge_sync("calls", ANN, cost=500)
    redis("SAVE")
    redis.freeze()
    with shield.hold("calls", ANN, cost=500) as held:
        held.settle(10)
    redis.kill()
    redis.start()
    wait_for(shield, degraded=False)
    assert used(shield) == in_the_store(redis.url) == 510


def test_holds_across_a_failover_from_a_hung_primary_are_exact(tmp_path):
    with redis_rig.sentinel(tmp_path) as rig:
        shield = Shield(**settings_for(rig.url, "100000/month", store_timeout="1s"))
        assert shield.charge_sync("calls", ANN, cost=20_000)
        with ExitStack() as stack:

            def hold():
                return stack.enter_context(shield.hold("calls", ANN, cost=1000))

            holds = [hold() for _ in range(5)]
            rig.primary("WAIT", 1, 5000)
            wait_until(lambda: rig.replica("DBSIZE") == rig.primary("DBSIZE"))
            rig.primary.freeze()
            holds += [hold() for _ in range(5)]
            for held in holds[::2]:
                held.settle(10)
            wait_for(shield, degraded=False)
            for held in holds[1::2]:
                held.settle(10)
        wait_until(lambda: in_the_store(rig.replica.url) == 20_100)


def test_what_an_outage_admits_outlasts_the_app(redis):
    settings = settings_for(redis.url)
    assert run_job(settings, 'assert shield.charge_sync("calls", "user:ann", cost=300)') == 0
    redis("SAVE")
    redis.kill()
    job = 'assert shield.charge_sync("calls", "user:ann", cost=400).degraded; os._exit(0)'
    assert run_job(settings, job) == 0
    assert run_job(settings, 'assert shield.usage_sync("user:ann")[0].used == 700') == 0
    redis.start()
    assert run_job(settings, 'assert not shield.charge_sync("calls", "user:ann", cost=301)') == 0
    assert in_the_store(redis.url) == 700


def test_a_copy_of_a_hosts_table_pays_for_itself(redis, tmp_path, monkeypatch):
    settings = settings_for(redis.url, "9000/month", table_size="4MB")
    assert run_job(settings, 'shield.charge_sync("calls", "user:ann", cost=100)') == 0
    shutil.copytree(tmp_path / "tables", tmp_path / "copy")
    for folder in ("tables", "copy"):
        monkeypatch.setenv("WEIRLOCK_TABLE_DIR", str(tmp_path / folder))
        assert run_job(settings, 'shield.charge_sync("calls", "user:ann", cost=1000)') == 0
    assert in_the_store(redis.url) == 2100


def test_a_forked_child_does_not_settle_its_parents_hold(redis):
    job = """
with shield.hold("calls", "user:ann", cost=500) as held:
    held.spend(10)
    if os.fork() == 0:
        try:
            held.settle(3)
        except ValueError as error:
            raise SystemExit(0 if "parent process" in str(error) else 1)
        raise SystemExit(2)
    assert os.wait()[1] == 0
"""
    assert run_job(settings_for(redis.url), job) == 0
    assert in_the_store(redis.url) == 10


def test_a_settlement_after_a_reset_takes_nothing_off_later_use(metered):
    shield = metered("2000/month")
    with shield.hold("calls", ANN, cost=800) as held:
        shield.operator.reset(ANN)
        assert shield.charge_sync("calls", ANN, cost=900)
        held.settle(10)
    assert used(shield) == 910


def test_a_reset_holds_through_an_outage_that_follows_it(redis, weirlock):
    shield = Shield(**settings_for(redis.url))
    assert shield.charge_sync("calls", ANN, cost=1000)
    weirlock("reset", ANN, on={"store": redis.url})
    # Entries reach a host in order.
    weirlock("ban", "user:probe", on={"store": redis.url})
    wait_until(lambda: not shield.check_sync("9/second", "user:probe", cost=0))
    redis.kill()
    decision = shield.charge_sync("calls", ANN, cost=600)
    assert (decision.allowed, decision.degraded) == (True, True)


def test_a_clean_exit_gives_prefetched_blocks_back(redis):
    settings = {"store": redis.url, "store_timeout": "10s", "limit": "1000000/month"}
    job = """
import asyncio, httpx, fastapi
app = shield.install(fastapi.FastAPI())
async def main():
    transport = httpx.ASGITransport(app, client=("192.0.2.1", 1))
    async with httpx.AsyncClient(transport=transport, base_url="http://app") as client:
        for _ in range(700):
            await client.get("/")
asyncio.run(main())
"""
    for _ in range(3):
        assert run_job({**settings, "prefetch": True}, job) == 0
    assert in_the_store(redis.url, "192.0.2.1") == 2100
    assert redis.calls()["evalsha"] < 1500, "no block was taken"


def test_an_allowance_lifts_refusals_and_usage_is_still_counted(metered):
    shield = metered("400/month")
    shield.operator.allow(ANN, duration="1h")
    assert shield.charge_sync("calls", ANN, cost=42)
    with shield.hold("calls", ANN, cost=5000) as held:
        held.settle(400)
    assert used(shield) == 442


def test_a_charge_with_an_id_counts_once_for_each_payer(metered):
    shields = [metered(), metered()]
    assert all(shield.charge_sync("calls", ANN, cost=70, id="job-7") for shield in shields * 3)
    assert used(shields[0]) == 70
    assert not shields[0].charge_sync("calls", ANN, cost=70, id="job-8")
    assert shields[0].charge_sync("calls", ANN, cost=30, id="job-8"), "a refusal uses up no id"
    assert shields[0].charge_sync("calls", "user:bob", cost=5, id="job-7").remaining == 95


def test_a_charge_with_an_id_counts_once_across_an_outage(redis):
    shield = Shield(**settings_for(redis.url))
    assert shield.charge_sync("calls", ANN, cost=70, id="before")
    redis("SAVE")
    redis.kill()
    assert all(shield.charge_sync("calls", ANN, cost=70, id=id) for id in ["before", "during"] * 2)
    redis.start()
    wait_for(shield, degraded=False)
    assert shield.charge_sync("calls", ANN, cost=70, id="during")
    assert in_the_store(redis.url) == 140


def test_repeats_of_an_id_at_one_moment_do_not_refuse_each_other(metered):
    shield = metered()

    async def repeats():
        return await asyncio.gather(*(shield.charge("calls", ANN, cost=60, id=1) for _ in "abc"))

    assert all(asyncio.run(repeats()))
    assert used(shield) == 60


def test_a_customers_ids_may_fill_much_of_the_table():
    shield = Shield(**settings_for("memory://", "1000000/month", table_size="4MB"))
    for job in [*range(10_000)] * 2:
        shield.charge_sync("calls", ANN, cost=10, id=job)
    assert used(shield) == 100_000


def test_thousands_of_ids_in_an_outage_are_all_paid(redis):
    shield = Shield(**settings_for(redis.url, "1000000/month"))
    redis.kill()
    for job in range(5000):
        assert shield.charge_sync("calls", ANN, id=job)
    redis.start()
    wait_for(shield, degraded=False)
    wait_until(lambda: used(shield) == 5000 and in_the_store(redis.url) == 5000)


def test_a_forced_charge_is_recorded_past_the_limit_and_a_ban(metered):
    shield = metered()
    assert shield.charge_sync("calls", ANN, cost=90)
    shield.operator.ban(ANN)
    for _ in range(2):
        assert asyncio.run(shield.charge("calls", Caller("ann"), cost=250, force=True, id=7))
    assert used(shield) == 340


def test_a_refusal_can_be_pickled(metered):
    with pytest.raises(Refused) as raised, metered().hold("calls", ANN, cost=101):
        pass
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.status_code) == (Refused, str(raised.value), 429)
    assert (copy.decision.rule, copy.decision.allowed) == ("plan", False)
