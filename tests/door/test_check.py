"""Limits outside HTTP, and waiting for Redis on any kind of event loop."""

import asyncio
import gc
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio
from fastapi.testclient import TestClient
from rigs.asgi import shielded
from rigs.processes import wait_until

from weirlock import Shield


def test_a_decision_has_its_numbers(store, rate_limits):
    shield = Shield(**store)
    first = asyncio.run(shield.check("5/10s", "user:42", cost=4))
    assert (bool(first), first.allowed, first.limit, first.remaining) == (True, True, 5, 1)
    assert (first.retry_after, first.reset_after, first.degraded) == (0.0, 8.0, False)
    rate_limits.advance(0.5)
    second = shield.check_sync("5/10s", "user:42", cost=2)
    assert (bool(second), second.verdict, second.retry_after) == (False, "throttle", 1.5)
    assert shield.check_sync("5/10s", "user:42", cost=6).retry_after == math.inf
    assert shield.check_sync("unlimited", "user:42").remaining is None


def test_the_name_defaults_to_the_text():
    shield = Shield()
    assert [bool(shield.check_sync(text, "job")) for text in ("1/day", "2/day", "2/day")] == [
        True
    ] * 3
    assert [bool(shield.check_sync(f"{n}/day", "job", name="a")) for n in (1, 2, 2)] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("cost", [-1, 10**12 + 1, 10**30, 1.5, math.nan, "2", None, True])
def test_a_bad_cost_is_an_error_and_refills_nothing(cost):
    shield = Shield()
    assert shield.check_sync("1/day", "job")
    with pytest.raises((TypeError, ValueError), match="a cost is a whole number"):
        shield.check_sync("1/day", "job", cost=cost)
    assert not shield.check_sync("1/day", "job")


def test_a_check_that_was_not_awaited_cannot_be_tested():
    with pytest.raises(TypeError, match="must be awaited"):
        bool(Shield().check("1/day", "job"))


def test_checks_work_as_tasks_and_survive_cancellation(store):
    shield = Shield(**store)

    async def run():
        tasks = [asyncio.create_task(shield.check("30/day", "job")) for _ in range(100)]
        doomed = asyncio.create_task(shield.check("30/day", "other"))
        await asyncio.sleep(0)
        doomed.cancel()
        return await asyncio.gather(*tasks)

    assert sum(map(bool, asyncio.run(run()))) == 30


def test_loops_on_several_threads_share_a_shield(store):
    shield = Shield(**store)

    async def run():
        return sum([bool(await shield.check("50/day", "job")) for _ in range(40)])

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: asyncio.run(run()), range(4))) == 50


def test_loops_without_add_reader_work(store):
    shield = Shield(**store)

    class Proactor(asyncio.SelectorEventLoop):
        def add_reader(self, *_):
            raise NotImplementedError

    async def check():
        return (await shield.check("5/day", "job")).remaining

    loop = Proactor()
    assert [loop.run_until_complete(check()), trio.run(check)] == [4, 3]
    loop.close()


def test_a_new_loop_for_each_request_works_and_leaks_nothing(store):
    client = TestClient(shielded(limit="100/day", **store)[0])
    client.get("/")
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    assert [client.get("/").status_code for _ in range(120)].count(200) == 99
    gc.collect()
    assert len(os.listdir("/dev/fd")) < before + 10


def test_redis_is_left_alone_until_first_use_and_after_the_last(redis):
    def connections():
        return redis.client.info()["connected_clients"] - 1

    shield = Shield(store=redis.url, store_timeout="10s")
    assert connections() == 0
    assert not shield.check_sync("1/day", "job").degraded
    assert connections() > 0
    del shield
    wait_until(lambda: connections() == 0)


def test_a_new_process_waits_for_the_current_manual_bans(redis):
    on = {"store": redis.url, "store_timeout": "10s"}
    operator = Shield(**on, name="job").operator
    for change, verdict in [(operator.ban, "ban"), (operator.unban, "allow")]:
        change("user:5")
        job = f"import weirlock; print(weirlock.Shield(**{on}, name='job')"
        job += ".check_sync('unlimited', 'user:5').verdict)"
        assert subprocess.check_output([sys.executable, "-c", job], text=True).strip() == verdict


def test_an_async_listener_runs_on_the_apps_loop():
    loops = []

    async def listen(event):
        loops.append(asyncio.get_running_loop())

    app, shield = shielded(on_event=listen)
    app.post("/ban")(lambda: shield.operator.ban("user:5"))
    with TestClient(app) as client:
        client.post("/ban")
        assert wait_until(lambda: loops) == [client.portal.call(asyncio.get_running_loop)]


def test_a_number_is_no_duration():
    with pytest.raises(TypeError, match='text with a unit like "90s", not 2'):
        Shield().check_sync("1/second", "job", max_wait=2)
