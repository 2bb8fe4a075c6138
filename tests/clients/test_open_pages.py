"""A page that was let in gets its calls, and a scraper that poses as one gains little."""

from urllib.parse import urlencode

import pytest
from rigs import answers
from rigs.asgi import call, ok, shielded, statuses
from rigs.processes import wait_until
from rigs.shop import NAVIGATION, SCRIPT
from rigs.visitors import address

CALL = {**SCRIPT, "sec-fetch-site": "same-origin"}
BUDGET = {"match": "/api", "limit": "3/hour", "by": "global", "on_exceed": "challenge"}


def site(rule=BUDGET, **settings):
    app, shield = shielded(rules=[rule], challenge={"difficulty": 1}, **settings)
    app.get("/api")(ok)
    return app, shield


def use_up(app):
    assert statuses(app, *["/api"] * 4, peer="203.0.113.1") == [200, 200, 200, 429]


def test_only_an_open_page_gets_its_calls_past_a_budget(store):
    app, _ = site(**store)
    use_up(app)
    assert statuses(app, "/api", headers=CALL) == [429]
    assert statuses(app, "/", headers=NAVIGATION) == [200]
    replies = [call(app, "/api", headers=CALL) for _ in range(40)]
    assert {(r.status_code, r.headers["x-ratelimit-limit"]) for r in replies} == {(200, "3")}
    assert statuses(app, "/api", headers=NAVIGATION) == [429]
    assert statuses(app, "/api") == [429]


def test_another_host_knows_of_the_page(redis, tmp_path, monkeypatch):
    first, _ = site(store=redis.url, store_timeout="10s")
    monkeypatch.setenv("WEIRLOCK_TABLE_DIR", str(tmp_path / "another host"))
    second, _ = site(store=redis.url, store_timeout="10s")
    use_up(second)
    assert statuses(second, "/api", headers=CALL) == [429]
    assert statuses(first, "/", headers=NAVIGATION) == [200]
    wait_until(lambda: statuses(second, "/api", headers=CALL) == [200])


@pytest.mark.parametrize("limit", ["2/day", "2/hour", "2/minute", "2/hour sliding-log"])
def test_a_page_that_takes_the_last_of_a_limit_gets_its_calls(limit, store):
    app, _ = site({"name": "all", "limit": limit, "on_exceed": "challenge"}, **store)
    assert statuses(app, "/", "/", headers=NAVIGATION) == [200, 200]
    assert statuses(app, *["/api"] * 20, headers=CALL) == [200] * 20
    assert "weirlock-data" in call(app, "/", headers=NAVIGATION).text


def test_scrapers_that_pose_as_pages_share_one_overdraft_and_then_pages_are_challenged():
    app, _ = site()
    for number in range(30):
        assert statuses(app, "/", headers=NAVIGATION, peer=address(number)) == [200]
    passed = [statuses(app, *["/api"] * 10, headers=CALL, peer=address(n)) for n in range(30)]
    assert sum(each.count(200) for each in passed) == 3 + 200

    assert "weirlock-data" in call(app, "/", headers=NAVIGATION).text
    crawler = {"accept": "text/html", "user-agent": "Googlebot"}
    assert statuses(app, "/", headers=crawler) == [200]


def test_a_plain_limit_has_no_overdraft():
    app, shield = site({"match": "/api", "limit": "3/hour"})
    shield.limit("9/hour", on_exceed="challenge")
    assert statuses(app, "/", headers=NAVIGATION) == [200]
    assert statuses(app, *["/api"] * 4, headers=CALL) == [200, 200, 200, 429]


def test_a_pass_that_has_ended_still_serves_an_open_page(shop):
    site = shop(rules=[{"name": "gate", "challenge": "always"}])
    person = site.client(CALL)
    form = urlencode({"altcha": answers.right(person("/"))}).encode()
    cookie = person("/.weirlock/pass", method="POST", body=form).headers["set-cookie"]
    assert f"Max-Age={28 * 3600}" in cookie
    person.headers["cookie"] = cookie.partition(";")[0]

    assert person("/", after=5 * 3600).status_code == 200
    assert person("/", headers=NAVIGATION).status_code == 429
    assert person("/", headers={"sec-fetch-site": "cross-site"}).status_code == 429
    assert [person("/").status_code for _ in range(1000)].count(200) == 999
    assert person("/.weirlock/pass").json() == {"valid": False}
