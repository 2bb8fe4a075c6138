"""The dashboard doesn't say that all is well when it isn't."""

import time

import pytest
from fastapi import FastAPI
from rigs.asgi import call
from rigs.dashboard import Dashboard, visit
from rigs.processes import wait_until

from weirlock import Shield

PROXY = {"trusted_proxies": ["127.0.0.1"]}


def health(dashboard):
    return dashboard.call("get", "/api/health").json()


def notices(dashboard):
    return {notice["kind"]: notice["message"] for notice in health(dashboard)["notices"]}


def test_many_refusals_get_a_banner_and_the_current_attacker_comes_first(serve, store, tmp_path):
    app = serve(limit="2/hour", **PROXY, **store)
    with Dashboard(tmp_path, store) as dashboard:
        visit(app, client="192.0.2.1", times=200)
        assert "% of requests were refused" in wait_until(
            lambda: notices(dashboard).get("refusing")
        )

        def refused():
            time.sleep(0.3)
            visit(app, client="192.0.2.2", times=1)
            return dashboard.call("get", "/api/clients").json()["refused"]

        current, earlier = wait_until(
            lambda: (r := refused())[1:] and r[1]["seconds_ago"] > 10 and r
        )
        assert (current["subject"], earlier["subject"]) == ("ip:192.0.2.2", "ip:192.0.2.1")


@pytest.mark.parametrize("mode", ["shadow", "off"])
def test_a_mode_that_refuses_nobody_is_shown(store, tmp_path, weirlock, mode):
    if store["store"] == "local://":
        store["store"] = f"local://{tmp_path}/table"
    policy = tmp_path / "app.toml"
    policy.write_text('limit = "9/hour"')
    app = Shield.from_file(policy, **store).install(FastAPI())
    call(app)
    with Dashboard(tmp_path, store) as dashboard:
        wait_until(lambda: call(app) and notices(dashboard).keys() <= {"refusing"})
        policy.write_text(f'limit = "9/hour"\nmode = "{mode}"')
        wait_until(lambda: call(app) and mode in notices(dashboard))
        wait_until(lambda: "no effect" in weirlock("ban", "192.0.2.1", on=store).stdout)


def test_workers_that_have_stopped_are_not_listed(serve, store, tmp_path):
    app = serve(limit="9999/second", **store)
    visit(app, times=1)
    with Dashboard(tmp_path, store) as dashboard:
        wait_until(lambda: [host["workers"] for host in health(dashboard)["hosts"]] == [1])
        app.popen.terminate()
        app.popen.wait(30)
        assert health(dashboard)["hosts"] == []


def test_a_store_that_restarts_empty_is_told_from_a_missing_app(serve, redis, tmp_path):
    store = {"store": redis.url, "name": "shop", "store_timeout": "10s"}
    app = serve(limit="9999/second", **store)
    with Dashboard(tmp_path, store) as dashboard:
        dashboard.change("ban", "192.0.2.9")
        wait_until(lambda: visit(app, times=1) and notices(dashboard) == {})
        wait_until(lambda: visit(app, times=1) and "ban subject" in app.log)
        redis("FLUSHALL")
        assert list(notices(dashboard)) == ["loss"]
    with Dashboard(tmp_path, store) as later:
        wait_until(lambda: visit(app, times=1) and "Every ban" in notices(later).get("loss", ""))
