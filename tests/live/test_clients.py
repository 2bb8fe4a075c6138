"""Real clients and a real proxy, against the example and the test app."""

import subprocess

import pytest
import urllib3
from rigs.processes import program
from rigs.server import Nginx, get

FORWARDED = "x-forwarded-for"


@pytest.fixture
def example(serve):
    server = serve(app="api:app", workers=4)
    assert any(server.get("/search").status_code == 429 for _ in range(20))
    return server


def test_urllib3_gets_through_by_waiting(example):
    # With one retry and no back-off, only an honest Retry-After gets it through.
    retries = [urllib3.request("GET", f"{example.url}/search", retries=1) for _ in range(2)]
    assert [response.status for response in retries] == [200, 200]
    assert [past.status for past in retries[1].retries.history] == [429]


def test_curl_gets_through_by_waiting(example, tmp_path):
    command = [program("curl"), "--fail", "--retry", "1", "-o", tmp_path / "body", "-D", "-"]
    runs = [
        subprocess.run([*command, f"{example.url}/search"], capture_output=True, text=True)
        for _ in range(2)
    ]
    assert [run.returncode for run in runs] == [0, 0]
    assert "429 Too Many Requests" in runs[1].stdout


def test_the_example_knows_its_callers(example):
    keys = ["a-guess", "demo-free-key", "demo-paid-key"]
    replies = [example.get("/search", headers={"x-api-key": key}) for key in keys]
    assert [reply.headers["x-ratelimit-limit"] for reply in replies] == ["5", "20", "200"]
    wrong = {"username": "demo", "password": "guess"}
    logins = [urllib3.request("POST", f"{example.url}/login", json=wrong) for _ in range(6)]
    # The wrong key was the first failure.
    assert [login.status for login in logins] == [401] * 4 + [429] * 2


@pytest.mark.parametrize("flags", [["--no-proxy-headers"], []])
def test_behind_nginx_clients_are_told_apart_and_forgery_gains_nothing(
    serve, tmp_path, weirlock, flags
):
    server = serve(app="api:app", flags=flags)
    with Nginx(tmp_path, server) as nginx:

        def attempt(source, forged):
            return get(f"{nginx.url}/login", source=source, headers={FORWARDED: forged})

        def remaining(source, forged):
            return int(attempt(source, forged).headers["x-ratelimit-remaining"])

        forgeries = ["192.0.2.1", "192.0.2.2, 127.0.0.1", "127.0.0.3", "junk"] * 3
        assert [remaining("127.0.0.2", forged) for forged in forgeries][-1] < 115
        assert remaining("127.0.0.3", "127.0.0.2") == 119
    on = {"name": "example"}
    assert "site:" in weirlock("why", "127.0.0.2", on=on).stdout
    assert "full quota" in weirlock("why", "192.0.2.1", on=on).stdout
    assert not server.lines("WARNING")


def test_without_a_trusted_proxy_the_header_is_ignored(serve):
    server = serve(limit="1/day")
    forged = [{FORWARDED: f"192.0.2.{n}"} for n in range(9)]
    statuses = [server.get(source="127.0.0.2", headers=each).status_code for each in forged]
    assert statuses == [200] + [429] * 8
    server.wait_for_log("trusted_proxies")
    assert len(server.lines("trusted_proxies")) == 1
