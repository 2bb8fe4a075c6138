"""Real workers, limiting as one."""

import itertools
import os
import signal
import time
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families
from rigs.load import burst
from rigs.processes import wait_until

ALGORITHMS = ["token-bucket", "fixed-window", "sliding-log", "sliding-window"]
USERS = itertools.count()
SERVERS = {
    "uvicorn": {},
    "gunicorn": {"gunicorn": True},
    "gunicorn after a decision": {"gunicorn": True, "env": {"DECIDE_AT_IMPORT": "1"}},
}


def admitted_in_one_go(server, headers):
    """The replies to a burst during which neither the hour ended nor a token came back."""
    for _ in range(3):
        started = time.time()
        replies = burst(server.port, [{**headers, "x-user": next(USERS)}] * 1000)
        if started // 3600 == time.time() // 3600 and time.time() - started < 36:
            return replies
    raise AssertionError("no burst fitted in 36 seconds")


@pytest.mark.parametrize("kind", SERVERS)
def test_exactly_100_of_1000_pass_under_each_algorithm(serve, store, kind):
    rules = [
        {"name": name, "limit": f"100/hour {name}", "when": {"header.x-algorithm": name}}
        for name in ALGORITHMS
    ]
    server = serve(workers=4, rules=rules, **store, **SERVERS[kind])
    for algorithm in ALGORITHMS:
        # The kernel may hand a whole burst to one worker, which would prove nothing.
        for _ in range(20):
            replies = admitted_in_one_go(server, {"x-algorithm": algorithm})
            assert Counter(reply.status for reply in replies) == {200: 100, 429: 900}, algorithm
            passed = [reply.body for reply in replies if reply.status == 200]
            assert not any(body["degraded"] for body in passed)
            if len(workers := {body["pid"] for body in passed}) > 1:
                break
        assert len(workers) > 1


def test_1024_connections_need_no_pool(serve, shared_redis):
    server = serve(store=shared_redis.url, store_timeout="10s", limit="9/day", name="pool")
    before = shared_redis.client.info()["total_connections_received"]
    replies = burst(server.port, [{"x-user": user} for user in range(4096)], connections=1024)
    assert {(reply.status, reply.body["degraded"]) for reply in replies} == {(200, False)}
    assert shared_redis.client.info()["total_connections_received"] == before


def test_counts_outlive_a_killed_worker_and_a_restart(serve, store):
    settings = {"limit": "10/day", **store}
    server = serve(workers=2, **settings)
    os.kill(server.get().json()["pid"], signal.SIGKILL)
    wait_until(lambda: len(server.lines("startup complete")) == 3)
    assert server.get().headers["x-ratelimit-remaining"] == "8"
    server.kill()
    assert serve(**settings).get().headers["x-ratelimit-remaining"] == "7"


def test_one_scrape_covers_all_workers(serve, store):
    shadow = {"name": 'a "new" \\rule', "limit": "10/day", "mode": "shadow"}
    server = serve(workers=4, limit="50/day", rules=[shadow], **store)
    burst(server.port, [{}] * 200)
    families = text_string_to_metric_families(server.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    decisions = {
        (sample.labels["rule"], sample.labels["mode"], sample.labels["verdict"]): sample.value
        for sample in samples
        if sample.name == "weirlock_rule_decisions_total"
    }
    assert decisions == {
        ("site", "enforce", "allow"): 50,
        ("site", "enforce", "throttle"): 150,
        (shadow["name"], "shadow", "allow"): 10,
        (shadow["name"], "shadow", "throttle"): 40,
    }
    trips = next(s.value for s in samples if s.name == "weirlock_store_latency_seconds_count")
    assert (trips > 0) == store["store"].startswith("redis")
    assert "127.0.0.1" not in repr(samples)


@pytest.mark.parametrize(
    ("env", "level"), [({}, "INFO"), ({"KUBERNETES_SERVICE_HOST": "x"}, "WARN")]
)
def test_start_up_says_how_far_the_default_store_reaches(serve, env, level):
    server = serve(env=env)
    server.wait_for_log("this host or container only")
    (line,) = server.lines("this host or container only")
    assert line.startswith(level)
