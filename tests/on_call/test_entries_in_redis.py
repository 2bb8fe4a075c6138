"""A change to the entries costs its own size in Redis, and not that of the list."""

from rigs.processes import wait_until

from weirlock import Caller, Shield


def host(redis, monkeypatch, folder):
    monkeypatch.setattr("weirlock._core.test_runners.Tests.are_announced", False)
    folder.mkdir(mode=0o700)
    monkeypatch.setenv("WEIRLOCK_TABLE_DIR", str(folder))
    return Shield(store=redis.url, store_timeout="10s")


def is_banned(shield, subject):
    return shield.check_sync("1000/second", subject).verdict == "ban"


def test_one_ban_beside_a_long_list_moves_few_bytes(redis, weirlock, monkeypatch, tmp_path):
    on = {"store": redis.url}
    shield = host(redis, monkeypatch, tmp_path / "host")
    listed = "".join(f"user:{number}\n" for number in range(50_000))
    weirlock("ban", "--from", "-", on=on, input=listed)
    wait_until(lambda: is_banned(shield, "user:49999") and is_banned(shield, "user:0"), 30)

    def bytes_sent():
        return redis.client.info("stats")["total_net_output_bytes"]

    before = bytes_sent()
    weirlock("ban", "user:new", on=on)
    weirlock("unban", "user:7", on=on)
    wait_until(lambda: is_banned(shield, "user:new") and not is_banned(shield, "user:7"), 30)
    assert is_banned(shield, "user:8")
    # The list has about a megabyte.
    assert bytes_sent() - before < 200_000


def test_a_host_that_has_missed_the_edits_fetches_all(redis, weirlock, monkeypatch, tmp_path):
    on = {"store": redis.url}
    shield = host(redis, monkeypatch, tmp_path / "host")
    shield.operator.ban("user:1")
    # As a command of version 1 does it.
    [entries] = redis.client.keys("*:manual")
    [stamp] = redis.client.keys("*:stamp")
    redis.client.pipeline().hset(entries, "ban user:2", "0 ").set(stamp, "42").execute()
    weirlock("ban", "user:3", on=on)
    wait_until(lambda: all(is_banned(shield, f"user:{number}") for number in (1, 2, 3)))


def test_ended_entries_and_old_changes_are_swept(redis, rate_limits):
    operator = Shield(store=redis.url, store_timeout="10s").operator
    for number in range(300):
        operator.ban(f"user:{number}", duration="1s")
    rate_limits.advance(2)
    for _ in range(20):
        operator.ban("user:last")
    [entries] = redis.client.keys("*:manual")
    kinds = [key.split()[0] for key in map(bytes.decode, redis.client.hkeys(entries))]
    assert [kinds.count(kind) for kind in ("ban", "change", "log")] == [1, 100, 100]


def test_old_edits_are_dropped_while_changes_go_on(redis, rate_limits):
    operator = Shield(store=redis.url, store_timeout="10s").operator
    for number in range(10):
        operator.ban(f"user:{number}")
        rate_limits.advance(240)
    [edits] = redis.client.keys("*:edits")
    assert redis.client.zcard(edits) == 3


def test_a_callers_tier_comes_back_after_redis_has_lost_it(redis, rate_limits):
    rule = {"name": "plan", "meter": "jobs", "limit": {"default": "9/day", "free": "5/day"}}
    shield = Shield(store=redis.url, store_timeout="10s", rules=[rule])

    def has_tier():
        keys = redis.client.keys("*user:ann:*")
        return b"free" in redis.client.mget(keys)

    for _ in range(2):
        assert shield.charge_sync("jobs", Caller("ann", tier="free"))
        wait_until(has_tier)
        redis("FLUSHALL")
        rate_limits.advance(301)
