"""Each way to reach Redis, and what is said when one doesn't work."""

import tempfile
import time
from pathlib import Path

import pytest
from rigs import redis as redis_rig
from rigs.processes import wait_until
from rigs.redis import PASSWORD, as_user, documented_acl

from weirlock import PolicyError, Shield

EVERY_ALGORITHM = "9/day; 9/day fixed-window; 9/day sliding-log; 9/day sliding-window"


def works(url):
    return not Shield(store=url, store_timeout="5s").check_sync(EVERY_ALGORITHM, "job").degraded


def failure(url, caplog):
    shield = Shield(store=url, store_timeout="1s")
    assert all(shield.check_sync("9/day", "job").degraded for _ in range(5))
    error = wait_until(lambda: shield.health().error)
    assert len(wait_until(lambda: caplog.records)) == 1
    assert "hunter2" not in caplog.text + repr(shield.health())
    caplog.clear()
    return error


def test_a_password_and_a_database_number(redis):
    redis("CONFIG", "SET", "requirepass", PASSWORD)
    assert works(as_user(redis.url.replace("redis", "valkey"), "") + "/3")
    assert list(redis.client.info("keyspace")) == ["db3"]


def test_a_unix_socket(tmp_path):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "redis.sock")
        with redis_rig.Server(tmp_path, f"unixsocket {path}") as server:
            wait_until(path.exists)
            assert works(f"redis+unix://{path}?db=2")
            assert list(server.client.info("keyspace")) == ["db2"]


@pytest.mark.parametrize("arrange", [redis_rig.sentinel, redis_rig.cluster])
def test_sentinel_and_cluster_over_tls(tmp_path, arrange):
    with arrange(tmp_path, redis_rig.certificates(tmp_path)) as rig:
        assert works(rig.url)


def test_sentinels_with_a_password_of_their_own(tmp_path, redis, caplog):
    settings = [f"sentinel monitor main 127.0.0.1 {redis.port} 1", "requirepass hunter2"]
    with redis_rig.Server(tmp_path, *settings, arguments=["--sentinel"]) as sentinel:
        url = f"redis+sentinel://127.0.0.1:{sentinel.port}"
        assert "wants a password" in failure(f"{url}/main", caplog)
        assert 'no service "mian"' in failure(f"{url}/mian?sentinel_password=hunter2", caplog)
        assert works(f"{url}/main/1?sentinel_password=hunter2")


def test_tls_trusts_the_system_or_the_named_authority_and_nobody_else(
    tmp_path, weirlock, monkeypatch, caplog
):
    tls = redis_rig.certificates(tmp_path)
    identity = f"ssl_certfile={tls.certificate}&ssl_keyfile={tls.key}"
    with redis_rig.Server(tmp_path, tls=tls) as server:
        assert "TLS failed" in failure(f"{server.url}?{identity}", caplog)
        assert failure(f"{server.url}?ssl_ca_certs={tls.ca}", caplog)
        by_name = server.url.replace("127.0.0.1", "localhost")
        assert "TLS failed" in failure(f"{by_name}?{tls.query}", caplog)
        monkeypatch.setenv("SSL_CERT_FILE", str(tls.ca))
        weirlock("doctor", "--store", f"{server.url}?{identity}")


def test_a_missing_certificate_fails_at_start_up(tmp_path):
    with pytest.raises(PolicyError, match=r"ca\.pem: No such file"):
        Shield(store=f"rediss://127.0.0.1:1?ssl_ca_certs={tmp_path}/ca.pem")


def test_a_wrong_password_is_named(redis, caplog):
    redis("CONFIG", "SET", "requirepass", "right")
    assert "wrong password" in failure(as_user(redis.url, ""), caplog)
    assert "wants a password" in failure(redis.url, caplog)


def test_a_replica_is_named(redis, tmp_path, caplog):
    with redis_rig.Server(tmp_path, f"replicaof 127.0.0.1 {redis.port}") as replica:
        assert "replica" in failure(replica.url, caplog)


@pytest.mark.parametrize("missing", ["-time", "-eval", "-zadd", "resetkeys"])
def test_a_missing_permission_is_named(redis, caplog, missing):
    redis(*documented_acl("weirlock"), missing)
    assert "ACL permission is missing" in failure(as_user(redis.url, "weirlock"), caplog)


def test_the_documented_acls_are_enough(tmp_path, weirlock, caplog):
    with redis_rig.cluster(tmp_path) as rig:
        for node in rig.primaries:
            node(*documented_acl("weirlock"), "+cluster|slots", "+asking")
            node(*documented_acl("oncall"), "+cluster|slots")
        on = {"store": as_user(rig.url, "oncall")}
        shield = Shield(store=as_user(rig.url, "weirlock"), store_timeout="5s", ban=True)
        assert not shield.check_sync(EVERY_ALGORITHM, "user:7").degraded
        weirlock("ban", "user:7", on=on)
        wait_until(lambda: shield.check_sync("999/second", "user:7").verdict == "ban")
        for command in (
            ["doctor"],
            ["bans"],
            ["why", "user:7"],
            ["reset", "user:7"],
            ["unban", "user:7"],
        ):
            assert "hunter2" not in weirlock(*command, on=on).stdout
        assert [node("ACL", "LOG") for node in rig.primaries] == [[]] * 3
        wait_until(lambda: caplog.records)
        assert [record.message.split()[0] for record in caplog.records] == ["ban"]


def test_every_counter_has_a_ttl_even_after_an_error_mid_script(redis):
    redis(*documented_acl("weirlock"))
    shield = Shield(store=as_user(redis.url, "weirlock"), store_timeout="5s")
    assert not shield.check_sync(EVERY_ALGORITHM, "before").degraded
    wait_until(lambda: redis.client.keys("*rules"))
    redis("ACL", "SETUSER", "weirlock", "-pexpire")
    assert shield.check_sync(EVERY_ALGORITHM, "during").degraded
    # The log is written last and fails. It takes itself away; the other three stay.
    assert [redis.client.type(key) for key in redis.client.keys("*during*")] == [b"string"] * 3
    counters = redis.client.keys("*before*") + redis.client.keys("*during*")
    assert len(counters) == 7
    assert all(redis.client.pttl(key) != -1 for key in counters)


def test_time_comes_from_redis(redis):
    """So two hosts whose clocks differ decide as one."""
    Shield(store=redis.url, store_timeout="5s").check_sync("1/day", "warm")
    redis("CONFIG", "RESETSTAT")
    shield = Shield(store=redis.url, store_timeout="5s")
    with redis.client.monitor() as monitor:
        shield.check_sync("1/day sliding-log", "job")
        commands = iter(lambda: monitor.next_command()["command"], None)
        sent = next(command for command in commands if ":id:job:" in command)
        assert next(command for command in commands if command.isupper()) == "TIME"
    assert str(int(time.time()))[:7] not in sent


def test_a_user_who_may_not_read_single_entries_reads_them_all(redis):
    redis(*documented_acl("oncall"), "-hmget", "-hlen")
    operator = Shield(store=as_user(redis.url, "oncall"), store_timeout="5s").operator
    operator.ban("192.0.2.0/24")
    assert operator.unban("192.0.2.1").still_covered_by.subject == "ip:192.0.2.0/24"
