"""`weirlock serve` as a process: signals, the admin port, the log and flags."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from rigs.gateway import PLENTY, ask, command, receive
from rigs.load import SteadyLoad
from rigs.processes import accepts, free_port, wait_until


def test_sighup_reloads_and_drops_no_request(start, upstream, begin, tmp_path):
    policy = tmp_path / "weirlock.toml"
    policy.write_text(f'limit = "{PLENTY}"')
    gateway = start(limit=None)

    def hang_up(text):
        count = gateway.log.count(text)
        gateway.popen.send_signal(signal.SIGHUP)
        wait_until(lambda: gateway.log.count(text) > count)

    held = begin(gateway, "/hold/reload")
    with SteadyLoad(gateway.port) as load:
        # The file hasn't changed yet, so only the signal can cause these.
        for _ in range(10):
            hang_up("reloaded")
        for text, outcome in [("2000000/day", "reloaded"), ("1/dya", "the last good policy stays")]:
            (tmp_path / "next").write_text(f'limit = "{text}"')
            (tmp_path / "next").replace(policy)
            hang_up(outcome)
            assert ask(gateway).headers["x-ratelimit-limit"] == "2000000"
    assert {reply.status for reply in load.replies} == {200}
    upstream.release("reload")
    assert receive(held).status_code == 200


def test_sigterm_drains_and_drops_no_request(start, upstream, begin):
    admin = SimpleNamespace(port=free_port())
    gateway = start("--admin", admin.port)
    held, stream = begin(gateway, "/hold/drain"), begin(gateway, "/events/drain").getresponse()
    busy = [begin(gateway) for _ in range(4)]

    def until_told_to_close(connection):
        for _ in range(20_000):
            reply = receive(connection)
            assert reply.status_code == 200
            if reply.headers.get("connection") == "close":
                return True
            connection.request("GET", "/")
        return False

    with ThreadPoolExecutor(len(busy)) as pool:
        endings = pool.map(until_told_to_close, busy)
        assert ask(admin, "/health").status_code == 200
        gateway.popen.terminate()
        assert all(endings)
    wait_until(lambda: not accepts(gateway.port))
    assert [ask(admin, path).status_code for path in ("/health", "/ready")] == [503, 503]

    upstream.release("drain")
    assert (receive(held).json(), stream.read()) == ("drain", b"data: first\n\ndata: last\n\n")
    assert gateway.popen.wait(30) == 0
    assert "still open" not in gateway.log


def test_a_second_signal_ends_the_drain(start, upstream, begin):
    gateway = start()
    begin(gateway, "/hold/stuck")
    upstream.wait_for("stuck")
    gateway.popen.send_signal(signal.SIGINT)
    wait_until(lambda: "draining" in gateway.log)
    gateway.popen.send_signal(signal.SIGINT)
    gateway.popen.wait(20)
    assert "stopped with connections still open" in gateway.log


def test_health_and_metrics_are_only_on_the_admin_port(start):
    admin = SimpleNamespace(port=free_port())
    gateway = start("--admin", f"127.0.0.1:{admin.port}", limit="2/day")
    assert [ask(gateway, path).json()["path"] for path in ("/health", "/metrics")] == [
        "/health",
        "/metrics",
    ]
    assert ask(gateway).status_code == 429
    assert ask(admin, "/health").json()["healthy"] is True
    assert ask(admin, "/").status_code == 404
    families = text_string_to_metric_families(ask(admin, "/metrics").text)
    (verdicts,) = (family.samples for family in families if family.name == "weirlock_decisions")
    counts = {sample.labels["verdict"]: sample.value for sample in verdicts if sample.value}
    assert counts == {"allow": 2, "throttle": 1}


def test_it_serves_and_says_so_while_redis_is_down(start, redis):
    admin = SimpleNamespace(port=free_port())
    gateway = start("--admin", admin.port, "--store", redis.url, limit="2/day")
    redis.kill()
    wait_until(lambda: ask(gateway).status_code == 429)
    health = ask(admin, "/health")
    assert (health.status_code, health.json()["healthy"]) == (200, False)
    assert ask(admin, "/ready").status_code == 200


def test_every_line_of_a_json_log_is_json(start, tmp_path):
    (tmp_path / "weirlock.toml").write_text('limit = "9/day"')
    gateway = start("--json", "--upstream-timeout", "100ms", limit=None)
    ask(gateway, "/hold/for-good")
    gateway.wait_for_log("upstream_failed")
    (tmp_path / "weirlock.toml").write_text('limit = "9/dya"')
    gateway.popen.send_signal(signal.SIGHUP)
    wait_until(lambda: "policy_rejected" in gateway.log)
    gateway.popen.terminate()
    assert gateway.popen.wait(30) == 0
    lines = [json.loads(line) for line in gateway.log.splitlines()]
    assert {frozenset(line) for line in lines} == {frozenset(["time", "level", "kind", "message"])}
    assert ("ERROR", "upstream_failed") in [(line["level"], line["kind"]) for line in lines]


@pytest.mark.parametrize("policy", [None, 'limit = "9/day"'])
def test_the_limit_flag_needs_no_file_and_beats_one(start, tmp_path, policy):
    if policy:
        (tmp_path / "weirlock.toml").write_text(policy)
    gateway = start(limit="2/day")
    assert [ask(gateway).status_code for _ in range(3)] == [200, 200, 429]
    gateway.popen.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in gateway.log)
    assert ask(gateway).status_code == 429


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--limit 1/day", "--upstream"),
        ("--upstream http://{}", "give --limit 100/minute"),
        ("--upstream http://{} --limit 1/minuet", 'did you mean "minute"'),
        ("--upstream http://{} --policy missing.toml", "missing.toml"),
        ("--upstream {} --limit 1/day", "give a URL like"),
        ("--upstream ftp://{} --limit 1/day", "give a URL like"),
        ("--upstream http://{}/api --limit 1/day", "can't have one"),
        ("--upstream http://{} --limit 1/day --forward-auth nginx", "cannot be used with"),
        ("--upstream http://{} --limit 1/day --admin 99999", "give an address and a port"),
        ("--upstream http://{} --limit 1/day --workers 0", "--workers"),
        ("--upstream http://{} --limit 1/day --max-connections 0", "--max-connections"),
        ("--upstream http://{} --limit 1/day --header-timeout soon", "--header-timeout"),
        ("--upstream http://{} --limit 1/day --upstream-timeout 0s", "--upstream-timeout"),
    ],
)
def test_wrong_usage_is_explained(upstream, tmp_path, flags, cause):
    flags = flags.format(f"127.0.0.1:{upstream.port}").split()
    done = command(tmp_path, "serve", "--listen", str(free_port()), *flags, status=2)
    assert cause in done.stderr


def test_a_port_in_use_is_named(upstream, tmp_path):
    flags = ["--listen", str(upstream.port), "--upstream", upstream.url, "--limit", "1/day"]
    done = command(tmp_path, "serve", *flags, status=1)
    assert f"can't listen on 127.0.0.1:{upstream.port}" in done.stderr
