"""Redis failing in each way that it can, under load. `bench/delays.py` times the outages."""

import asyncio
import re
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from rigs import redis as redis_rig
from rigs.asgi import call, shielded, statuses
from rigs.load import SteadyLoad, burst
from rigs.network import Network
from rigs.processes import free_port, wait_until

from weirlock import Shield

LIMIT = "100000/minute; 10000/minute sliding-log"


class Trial:
    def __init__(self, server, load):
        self.server, self.load = server, load

    def is_healthy(self):
        return self.server.get("/health").json()["healthy"]

    def logged_changes(self):
        return re.findall(r"the store \S+ (failed|recovered)", self.server.log)

    def degrades(self):
        """Redis stays broken until this returns, so a request that waits for Redis fails it."""
        replies = burst(self.server.port, [{"x-user": number} for number in range(50)])
        assert {reply.status for reply in replies} == {200}
        assert any(reply.body["degraded"] for reply in replies)
        wait_until(lambda: not self.is_healthy())
        assert "weirlock_store_degraded 1" in self.server.get("/metrics").text

    def stays_degraded(self, replies=200):
        """Attempts to reconnect neither end the outage nor log it again."""
        wait_until(lambda: self.logged_changes()[-1:] == ["failed"])
        changes = self.logged_changes()
        moment = time.monotonic()
        wait_until(lambda: len(self.load.since(moment)) >= replies, 60)
        assert all(reply.body["degraded"] for reply in self.load.since(moment))
        assert self.logged_changes() == changes

    def is_shared_again(self):
        moment = time.monotonic()

        def latest_are_shared():
            # So many callers in a row include some on each primary of a cluster.
            latest = self.load.since(moment)[-100:]
            return len(latest) == 100 and not any(reply.body["degraded"] for reply in latest)

        wait_until(latest_are_shared)
        wait_until(self.is_healthy)

    def has_logged_each_outage_once(self, cause):
        wait_until(lambda: self.logged_changes()[-1:] == ["recovered"])
        changes = self.logged_changes()
        assert set(changes[0::2]) == {"failed"}, self.server.log
        assert set(changes[1::2]) == {"recovered"}, self.server.log
        assert any(cause in line for line in self.server.lines("failed:")), self.server.log


@contextmanager
def under_load(serve, url):
    """Whatever the test does meanwhile, every request must get its 200."""
    server = serve(store=url, store_timeout="1s", limit=LIMIT)
    with SteadyLoad(server.port) as load:
        wait_until(lambda: len(load.since(0)) > 50)
        yield Trial(server, load)
    assert {reply.status for reply in load.replies} == {200}
    assert "Traceback" not in server.log


def test_frozen(serve, redis):
    with under_load(serve, redis.url) as trial:
        redis.freeze()
        trial.degrades()
        # A frozen Redis still accepts connections. This is long enough for one to time out.
        trial.stays_degraded(replies=2000)
        redis.thaw()
        trial.is_shared_again()
        trial.has_logged_each_outage_once("timed out")


def test_killed_and_restarted(serve, redis):
    with under_load(serve, redis.url) as trial:
        redis.kill()
        trial.degrades()
        trial.stays_degraded()
        redis.start()
        trial.is_shared_again()
        trial.has_logged_each_outage_once("the connection failed")


def test_down_at_start_up(serve, tmp_path):
    late = redis_rig.Server(tmp_path)
    with under_load(serve, late.url) as trial:
        trial.degrades()
        trial.stays_degraded()
        with late:
            trial.is_shared_again()
            trial.has_logged_each_outage_once("refused")


def test_an_outage_at_start_up_is_logged_without_any_request(serve):
    server = serve(store=f"redis://127.0.0.1:{free_port()}", limit=LIMIT)
    wait_until(lambda: server.lines("refused"))


def test_scripts_flushed(serve, redis):
    with under_load(serve, redis.url) as trial:
        for _ in range(10):
            sent = redis.calls().get("eval", 0)
            redis("SCRIPT", "FLUSH")
            wait_until(lambda sent=sent: redis.calls().get("eval", 0) > sent)
    assert not trial.server.lines("NOSCRIPT")


def test_out_of_memory(serve, redis):
    with under_load(serve, redis.url) as trial:
        redis("CONFIG", "SET", "maxmemory", 1)
        trial.degrades()
        trial.stays_degraded()
        redis("CONFIG", "SET", "maxmemory", 0)
        trial.is_shared_again()
        trial.has_logged_each_outage_once("out of memory")


def test_connections_silently_dropped(serve, redis):
    with Network(redis.port) as network, under_load(serve, network.url) as trial:
        network.cut()
        trial.degrades()
        network.mend()
        trial.is_shared_again()


def set_quorum(sentinels, quorum):
    for sentinel in sentinels:
        sentinel("SENTINEL", "SET", "main", "quorum", quorum)


@pytest.mark.parametrize("how", ["killed", "frozen", "planned"])
def test_sentinel_failover(serve, tmp_path, how):
    with redis_rig.sentinel(tmp_path) as rig, under_load(serve, rig.url) as trial:
        if how == "planned":
            # The old primary is never demoted, so only the sentinels can lead the app away.
            rig.primary("ACL", "SETUSER", "default", "-replicaof", "-slaveof")
            rig.sentinels[1]("SENTINEL", "FAILOVER", "main")
        else:
            rig.sentinels[0].kill()
            # Two sentinels can't reach this quorum, so the outage lasts until it is lowered.
            set_quorum(rig.sentinels[1:], 3)
            rig.primary.kill() if how == "killed" else rig.primary.freeze()
            trial.degrades()
            set_quorum(rig.sentinels[1:], 2)
        promoted = ("127.0.0.1", rig.replica.port)
        for sentinel in rig.sentinels[1:]:
            ask = sentinel.client.sentinel_master
            wait_until(lambda ask=ask: (ask("main")["ip"], ask("main")["port"]) == promoted, 60)
        trial.is_shared_again()
        wait_until(lambda: rig.replica.calls().get("evalsha"))


@pytest.mark.parametrize("how", ["killed", "frozen", "planned"])
def test_cluster_failover(serve, tmp_path, how):
    with redis_rig.cluster(tmp_path, with_replica=True) as rig, under_load(serve, rig.url) as trial:
        if how == "planned":
            rig.replica("CLUSTER", "FAILOVER")
        else:
            rig.replica("CONFIG", "SET", "cluster-replica-no-failover", "yes")
            rig.primaries[0].kill() if how == "killed" else rig.primaries[0].freeze()
            trial.degrades()
            rig.replica("CONFIG", "SET", "cluster-replica-no-failover", "no")
        wait_until(lambda: rig.replica.client.info()["role"] == "master", 60)
        trial.is_shared_again()
        wait_until(lambda: rig.replica.calls().get("evalsha"))


def test_slot_migration(serve, tmp_path):
    with redis_rig.cluster(tmp_path) as rig, under_load(serve, rig.url) as trial:
        source, target, _ = rig.primaries
        slots = wait_until(
            lambda: (
                len(keys := source.client.keys("*user*")) > 300
                and {source("CLUSTER", "KEYSLOT", key) for key in keys}
            )
        )
        for slot in slots:
            target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
            source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
            while keys := source("CLUSTER", "GETKEYSINSLOT", slot, 3):
                source("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "REPLACE", "KEYS", *keys)
                time.sleep(0.005)
            # The first slot stays in migration until a decision has followed its keys.
            wait_until(lambda: target.calls().get("asking"))
            for node in (target, source):
                node("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        trial.is_shared_again()


def test_only_requests_that_need_redis_wait(redis):
    app, shield = shielded(store=redis.url, store_timeout="60s", limit="99/day", exempt="/docs")
    call(app)
    redis.freeze()

    async def run():
        waiting = asyncio.create_task(shield.check("1/day", "job"))
        assert (await asyncio.to_thread(call, app, "/docs")).status_code == 200
        assert not waiting.done()
        redis.thaw()
        assert not (await waiting).degraded

    asyncio.run(run())


def test_no_request_waits_once_the_breaker_is_open(redis):
    app, shield = shielded(store=redis.url, store_timeout="1s", limit="99/day")
    call(app)
    redis.freeze()
    assert shield.check_sync("1/day", "job").degraded
    wait_until(lambda: not shield.health().healthy)

    async def run():
        for _ in range(200):
            assert (await shield.check("999/day", "job")).degraded

    # If each waited for the deadline, they would take 200 seconds.
    asyncio.run(asyncio.wait_for(run(), 60))
    assert statuses(app, *"/" * 20) == [200] * 20


def test_a_cold_start_is_no_outage(redis):
    redis("CONFIG", "SET", "requirepass", "secret")
    with Network(redis.port, delay=0.04) as network:
        url = network.url.replace("//", "//:secret@") + "/1"
        events = []
        shield = Shield(store=url, store_timeout="400ms", on_event=events.append)
        assert not shield.check_sync("1/day", "job").degraded
        assert not events


def test_each_mode_does_what_it_says():
    down = f"redis://127.0.0.1:{free_port()}"
    rules = [
        {"match": f"/{mode}", "limit": "1/day", "on_store_error": mode}
        for mode in ("local", "allow")
    ]
    rules += [
        {"match": "/deny", "limit": "1/day"},
        {"match": "/shadow", "limit": "1/day", "mode": "shadow"},
    ]
    app, _ = shielded(store=down, on_store_error="deny", rules=rules)
    assert statuses(app, "/local", "/local") == [404, 429]
    assert statuses(app, "/allow", "/allow", "/shadow", "/") == [404, 404, 404, 200]
    refusal = call(app, "/deny")
    assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")


def test_in_an_outage_a_host_still_counts_as_one(serve):
    server = serve(workers=4, store=f"redis://127.0.0.1:{free_port()}", limit="100/day")
    assert sum(reply.status == 200 for reply in burst(server.port, [{}] * 500)) == 100


@pytest.mark.parametrize("is_async", [False, True])
def test_an_idle_app_hears_of_failure_and_recovery(redis, is_async):
    kinds = []

    def listen(event):
        kinds.append(event.kind)
        raise RuntimeError("a listener's fault stays its own")

    async def listen_async(event):
        listen(event)

    shield = Shield(
        store=redis.url, store_timeout="1s", on_event=listen_async if is_async else listen
    )

    async def run():
        await shield.check("1/day", "job")
        for change, count in ((redis.kill, 1), (redis.start, 2)):
            change()
            await asyncio.to_thread(wait_until, lambda count=count: len(kinds) == count)

    asyncio.run(run())
    assert kinds == ["store_failed", "store_recovered"]


def test_memory_stays_flat_through_an_outage(serve, redis):
    server = serve(store=redis.url, limit=LIMIT, table_size="4MB")
    redis.freeze()

    def megabytes_after(first):
        burst(server.port, [{"x-user": first + n} for n in range(25_000)], connections=64)
        status = Path(f"/proc/{server.popen.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]) / 1024

    before = megabytes_after(0)
    assert megabytes_after(100_000) - before < 2


def test_manual_bans_that_redis_lost_are_reported(redis, caplog):
    shield = Shield(store=redis.url, store_timeout="1s")
    shield.operator.ban("user:5")
    redis("FLUSHALL")
    wait_until(lambda: shield.check_sync("unlimited", "user:5"))
    wait_until(lambda: "has lost its manual bans" in caplog.text)
