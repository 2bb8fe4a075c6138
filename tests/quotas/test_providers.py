"""Keeping to a provider's limit: holds that wait their turn, and pauses."""

import asyncio
import heapq
import time
from datetime import timedelta

import pytest
from rigs.processes import wait_until

from weirlock import Refused, Shield

PROVIDER = "provider"


def run_jobs(shield, rate_limits, seconds):
    """Starts a job whenever there is room. Each reserves 40,000, uses 4,000, and takes 5 s.

    Returns when each one started, in tenths of a second.
    """
    starts, running = [], []
    for tick in range(seconds * 10):
        while running and running[0][0] <= tick:
            _, _, hold, held = heapq.heappop(running)
            held.settle(4000)
            hold.__exit__(None, None, None)
        while shield.charge_sync("calls", PROVIDER, cost=0).remaining >= 40_000:
            hold = shield.hold("calls", PROVIDER, cost=40_000)
            heapq.heappush(running, (tick + 50, len(starts), hold, hold.__enter__()))
            starts.append(tick)
        rate_limits.advance(0.1)
    return starts


def test_jobs_that_use_a_tenth_of_their_hold_get_the_whole_rate(metered, rate_limits):
    starts = run_jobs(metered("2000000/minute"), rate_limits, 130)
    assert sum(start >= 700 for start in starts) * 4000 >= 0.9 * 2_000_000


def test_a_cap_is_never_exceeded_in_any_period(metered, rate_limits):
    starts = run_jobs(metered("2000000/minute sliding-window"), rate_limits, 130)
    in_a_minute = [sum(first <= start < first + 600 for start in starts) for first in starts]
    assert 1_200_000 <= max(in_a_minute) * 4000 <= 2_000_000


def test_holds_wait_in_order_for_others_to_settle(metered):
    shield = metered("1000/hour sliding-window", rule={"max_wait": "60s"})
    order, running = [], set()

    async def job(number):
        async with shield.hold("calls", PROVIDER, cost=600) as held:
            order.append((number, len(running)))
            running.add(number)
            await asyncio.sleep(0.1)
            running.remove(number)
            held.settle(10)

    async def jobs():
        tasks = []
        for number in range(8):
            tasks.append(asyncio.create_task(job(number)))
            await asyncio.sleep(0.02)
        await asyncio.gather(*tasks)

    asyncio.run(jobs())
    assert order == [(number, 0) for number in range(8)]
    assert shield.usage_sync(PROVIDER)[0].used == 80


def test_a_hold_that_finds_no_room_in_time_is_refused(metered):
    shield = metered("1000/hour", rule={"max_wait": "100ms"})
    with shield.hold("calls", PROVIDER, cost=600):
        assert not shield.charge_sync("calls", PROVIDER, cost=600)


def test_a_pause_holds_back_one_meter_and_subject_on_every_host(metered, rate_limits):
    first, second = metered(), metered()
    with first.hold("calls", PROVIDER, cost=10) as held:
        held.pause(30)
        held.settle(0)
    refused = second.charge_sync("calls", PROVIDER)
    assert (refused.allowed, refused.retry_after) == (False, 30)
    assert second.charge_sync("calls", "another")
    rate_limits.advance(29)
    with pytest.raises(Refused), second.hold("calls", PROVIDER):
        pass
    rate_limits.advance(1)
    assert second.charge_sync("calls", PROVIDER).remaining == 99


def test_a_charge_under_max_wait_waits_a_pause_out(metered):
    shield = metered(rule={"max_wait": "30s"})
    began = time.time()
    with shield.hold("calls", PROVIDER) as held:
        held.pause(timedelta(seconds=0.5))
    assert shield.charge_sync("calls", PROVIDER)
    assert time.time() - began >= 0.499


@pytest.mark.parametrize("seconds", [-1, float("nan"), 86_401])
def test_a_pause_is_up_to_a_day(metered, seconds):
    with metered().hold("calls", PROVIDER) as held, pytest.raises(ValueError, match="pause"):
        held.pause(seconds)


def test_a_pause_holds_through_both_ends_of_an_outage(redis):
    rules = [{"name": "plan", "meter": "calls", "limit": "100/minute"}]
    shield = Shield(store=redis.url, store_timeout="10s", rules=rules)
    with shield.hold("calls", "before") as held:
        held.pause(600)
    redis.kill()
    assert not shield.charge_sync("calls", "before")
    with shield.hold("calls", "during") as held:
        held.pause(600)
    redis.start()
    wait_until(lambda: not shield.charge_sync("calls", "probe", cost=0).degraded)
    refused = shield.charge_sync("calls", "during")
    assert (refused.allowed, refused.degraded) == (False, False)
    assert 500 < refused.retry_after <= 600
