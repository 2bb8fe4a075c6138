"""`suggest`, on a made-up shop's traffic."""

import json
import random
import sys
from collections import Counter
from datetime import datetime, timedelta

import pytest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CHROME = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36"


def traffic(wrong_password):
    """Each request's second, kind of sender, address, request, status, referer and agent."""
    chance = random.Random(1)
    for number in range(200):
        start, person = chance.randrange(7200), ("person", f"198.51.100.{number}")
        pages = ["/", f"/items/{number}", "/search"]
        for step, path in enumerate(pages + [f"/static/{n}.png" for n in range(20)]):
            yield start + step, *person, f"GET {path}", 200, "https://shop.test/", CHROME
        if number % 10 == 0:
            yield start + 25, *person, "GET /login", 200, "https://shop.test/", CHROME
            yield start + 30, *person, "POST /login", wrong_password, "https://shop.test/", CHROME
            yield start + 40, *person, "POST /login", 303, "https://shop.test/", CHROME
    for second in range(900):
        yield second / 3, "customer", "192.0.2.1", f"GET /items/{second}", 200, "-", "sync/2"
        yield second * 8, "probe", "192.0.2.2", "GET /healthz", 200, "-", "kube-probe/1.33"
    for number in range(300):
        yield number * 2, "guesser", "203.0.113.1", "POST /login", wrong_password, "-", CHROME
    for number in range(50):
        yield number, "scanner", "203.0.113.2", f"GET /.env.{number}", 404, "-", "curl/8"
        yield number, "vandal", "203.0.113.3", 'GET /a\\"]%0Aallow=1/b.png', 200, "-", "curl/8"


def log(requests):
    def line(second, _, address, request, status, referer, agent):
        time = f"{datetime(2026, 3, 1) + timedelta(seconds=second):%d/%b/%Y:%H:%M:%S} +0000"
        rest = f'"{request} HTTP/1.1" {status} 9 "{referer}" "{agent}" "{address}"'
        return f"10.3.0.{int(second) % 2 + 1} - - [{time}] {rest}\n"

    return "".join(line(*each) for each in requests)


@pytest.mark.parametrize("wrong_password", [401, 200])
def test_the_policy_fits_the_traffic_and_stops_only_abusers(wrong_password, weirlock, tmp_path):
    requests = sorted(traffic(wrong_password))
    done = weirlock("suggest", input=log(requests))
    policy = tomllib.loads(done.stdout)
    assert policy["limit"] == "600/minute"
    assert policy["exempt"] == ["GET /static/**", "GET /healthz"]
    assert policy["trusted_proxies"] == ["10.3.0.0/16"]
    assert [rule.get("match") or rule["on_exceed"] for rule in policy["rule"]] == [
        "GET /search",
        "challenge",
    ]
    assert policy["bots"]["login"] == ["POST /login"]
    assert set(policy["bots"]["login_failure"]) == {400, 401, 403, wrong_password}
    assert "Of 200 clients that look like people, it would have stopped 0." in done.stderr
    assert "ip:203.0.113.1" in done.stderr

    (tmp_path / "weirlock.toml").write_text(done.stdout)
    assert weirlock("check").stderr == ""
    lines = weirlock("replay", "--each", input=log(requests)).stdout.splitlines()
    verdicts = (json.loads(line)["verdict"] for line in lines)
    stopped = Counter(
        r[1] for r, verdict in zip(requests, verdicts, strict=True) if verdict != "allow"
    )
    assert stopped.keys() == {"guesser", "scanner"}
    assert f"stopped {stopped.total()} of {len(requests)} requests" in done.stderr


def test_an_apis_customers_and_dynamic_routes_are_left_alone(weirlock):
    def calls():
        for n in range(250):
            app = (n, "app", f"192.0.2.{n}")
            for request in (
                "POST /auth/login",
                "GET /v1/items/7",
                "GET /render/7.png",
                "GET /v1/jobs/ready",
            ):
                yield *app, request, 200, "-", CHROME
            yield *app, "POST /v1/devices/register", 400, "-", CHROME
        for n in range(1200):
            yield (
                n / 10,
                "big",
                "198.51.100.1",
                f"GET /v1/items/{n}",
                404 if n % 4 else 200,
                "-",
                "app/3",
            )

    done = weirlock("suggest", input=log(sorted(calls())))
    policy = tomllib.loads(done.stdout)
    assert (policy["limit"], "exempt" in policy, len(policy["rule"])) == ("2000/minute", False, 1)
    assert policy["bots"]["login"] == ["POST /auth/login"]
    assert policy["bots"]["login_failure"] == [400, 401, 403]
    assert (
        "Of 251 programs that behave well, and may be customers, it would have stopped 0"
        in done.stderr
    )
    assert "these logs are short" in done.stderr


def test_a_proxy_that_the_log_hides_is_pointed_out(weirlock):
    lines = log((n, "", "", "GET /", 200, "-", "app/3") for n in range(0, 400, 2))
    assert "most requests come from ip:10.3.0.1" in weirlock("suggest", input=lines).stderr


def test_what_is_no_log_is_an_error_that_names_it(weirlock):
    assert "no line of standard input" in weirlock("suggest", input="hello\n", status=1).stderr


def test_scanners_are_taken_for_neither_people_nor_customers(weirlock):
    def others():
        scanner, site = ("scanner", "203.0.113.9"), "https://shop.test/"
        yield from ((9, *scanner, f"GET /static/{n}.png", 200, site, CHROME) for n in range(2))
        yield from ((9, *scanner, f"GET /a{n}/.env", 404, "-", CHROME) for n in range(2000))
        yield 9, *scanner, "POST /cms/login", 401, "-", CHROME
        for number in range(50):
            yield number, "bot", f"203.0.113.{100 + number}", "POST /xmlrpc.php", 200, "-", "a/1"

    def suggested(requests):
        return json.loads(weirlock("suggest", "--json", input=log(sorted(requests))).stdout)

    alone, mixed = suggested(traffic(401)), suggested([*traffic(401), *others()])
    policy = tomllib.loads(mixed["policy"])
    assert (policy["limit"], "POST /cms/login" in policy["bots"]["login"]) == ("600/minute", False)
    for kind in ("people", "programs"):
        assert mixed["trial"][kind] == alone["trial"][kind]
