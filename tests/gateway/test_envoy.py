"""`serve --forward-auth envoy`, asked as Envoy's HTTP ext_authz filter asks.

`make test-envoy` runs the tests of forward-auth through a real Envoy.
"""

import pytest
from rigs.gateway import Gateway, ask, command
from rigs.processes import free_port

POLICY = """
[[rule]]
name = "orders"
match = "POST /orders/{id}"
when = { host = "shop.test", "query.fast" = "1" }
limit = "1/day"

[[rule]]
match = "/signup"
challenge = "always"
"""

COST_FROM_THE_RESPONSE = """
[[rule]]
name = "tokens"
match = "/chat"
limit = "1000/day"
cost = 600
cost_header = "X-Tokens-Used"
"""


@pytest.fixture
def checker(tmp_path, stack):
    (tmp_path / "weirlock.toml").write_text(POLICY)
    return stack.enter_context(Gateway(tmp_path, "--forward-auth", "envoy"))


def check(checker, target, method="GET", peer="192.0.2.1", **headers):
    sent = {"host": "shop.test", "content-length": "0", "x-forwarded-for": peer, **headers}
    return ask(checker, f"/check{target}", method=method, headers=sent)


def test_the_request_itself_is_judged(checker):
    allowed, refused = (check(checker, "/orders/7?fast=1", "POST") for _ in range(2))
    assert (allowed.status_code, allowed.headers["x-ratelimit-remaining"]) == (200, "0")
    assert (allowed.headers["weirlock-caller"], allowed.headers["weirlock-tier"]) == (
        "",
        "anonymous",
    )
    assert (refused.status_code, refused.json()["violated-policies"]) == (429, ["orders"])
    assert check(checker, "/orders/7?fast=1").status_code == 200
    assert check(checker, "/orders/7?fast=1", "POST", peer="192.0.2.2").status_code == 200


def test_a_client_cannot_describe_another_request(checker):
    check(checker, "/orders/7?fast=1", "POST")
    forged = {"x-forwarded-uri": "/", "x-forwarded-method": "GET", "x-forwarded-host": "a.test"}
    reply = check(checker, "/orders/7?fast=1", "POST", "192.0.2.9, 192.0.2.1", **forged)
    assert reply.status_code == 429


@pytest.mark.parametrize("proxy", ["envoy", "nginx", "caddy"])
def test_a_cost_that_could_never_be_reported_stops_the_start(tmp_path, proxy):
    (tmp_path / "weirlock.toml").write_text(COST_FROM_THE_RESPONSE)
    flags = ["--forward-auth", proxy, "--listen", f"127.0.0.1:{free_port()}"]
    assert "remove cost_header" in command(tmp_path, "serve", *flags, status=2).stderr


def test_a_reload_cannot_bring_in_such_a_cost(checker, tmp_path):
    check(checker, "/")
    (tmp_path / "weirlock.toml").write_text(COST_FROM_THE_RESPONSE)
    checker.wait_for_log("remove cost_header")
    assert [check(checker, "/chat").status_code for _ in range(2)] == [200, 200]


def test_the_gate_is_served_and_is_no_way_round(checker):
    assert "challenge" in check(checker, "/signup").json()
    assert ask(checker, "/.weirlock/page.js", headers={"x-forwarded-for": "192.0.2.1"}).is_success
    assert check(checker, "/.weirlock/../signup").status_code == 404


def test_a_wrong_set_up_is_named(checker):
    assert "path_prefix" in ask(checker, "/orders/7").json()["detail"]
    assert "use_remote_address" in ask(checker, "/check/orders/7").json()["detail"]


def test_no_refusal_looks_like_a_failed_check(tmp_path):
    (tmp_path / "weirlock.toml").write_text('limit = "9/day"\non_store_error = "deny"')
    down = f"redis://127.0.0.1:{free_port()}"
    with Gateway(tmp_path, "--forward-auth", "envoy", "--store", down) as checker:
        refused = check(checker, "/")
    assert (refused.status_code, "retry-after" in refused.headers) == (429, True)
