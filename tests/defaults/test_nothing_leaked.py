"""No credential is stored or shown, and no text takes over a terminal."""

import stat

import pytest
from rigs.asgi import call, shielded
from rigs.processes import wait_until
from rigs.publisher import Publisher

from weirlock import PolicyError, Shield

SECRET = "sk_live_0123456789"
REQUESTS = {
    "header.x-api-key": {"headers": {"x-api-key": SECRET}},
    "cookie.sessionid": {"headers": {"cookie": f"sessionid={SECRET}"}},
    "query.token": {"path": f"/?token={SECRET}"},
}


def keyed(by, **settings):
    rule = {"name": "keyed", "by": by, "limit": "2/day", "notify_at": [100]}
    return shielded(limit="100/day", rules=[rule], **settings)


def admitted(app, tries, **request):
    return [call(app, **request).status_code for _ in range(tries)].count(200)


@pytest.mark.parametrize("by", REQUESTS)
def test_a_key_never_reaches_redis_an_event_or_a_page(redis, by):
    events, request = [], REQUESTS[by]
    app, shield = keyed(by, store=redis.url, store_timeout="10s", on_event=events.append)
    redis("CONFIG", "SET", "slowlog-log-slower-than", 0, "slowlog-max-len", 10_000)
    assert admitted(app, 3, **request) == 2
    browser = {**request.get("headers", {}), "accept": "text/html"}
    page = call(app, request.get("path", "/"), headers=browser).text
    wait_until(lambda: call(app, peer="192.0.2.9") and any(e.kind == "quota" for e in events))
    why = shield.operator.why("192.0.2.1")
    assert "by:~" in page
    assert "by:~" in why.summary
    commands = redis.client.slowlog_get(10_000)
    assert "by:~" in str(commands)
    assert SECRET not in str([page, why, events, commands])


def test_a_key_never_reaches_the_table(tmp_path):
    app, shield = keyed("header.x-api-key", store=f"local://{tmp_path}/table")
    assert admitted(app, 3, **REQUESTS["header.x-api-key"]) == 2
    shield.operator.set_limit(f"by:{SECRET}", "keyed", "5/day")
    assert b"by:~" in (tmp_path / "table").read_bytes()
    assert SECRET.encode() not in (tmp_path / "table").read_bytes()


@pytest.mark.parametrize(
    ("by", "value", "typed"),
    [
        ("header.x-api-key", SECRET, SECRET),
        ("header.x-api-key", f"7|{SECRET}", f"7|{SECRET}"),
        ("header.x-api-key", f"Bearer {SECRET * 5}", f"Bearer {SECRET * 5}"),
        (["caller", "header.x-api-key"], SECRET, f"ip:127.0.0.1|{SECRET}"),
    ],
)
def test_commands_take_the_plain_value(serve, store, weirlock, by, value, typed):
    server = serve(**store, rules=[{"name": "keyed", "by": by, "limit": "2/day"}])

    def passes():
        return server.get(headers={"x-api-key": value}).status_code == 200

    def run(command, *more):
        output = weirlock(command, f"by:{typed}", *more, on=store).stdout
        assert SECRET not in output
        return output

    assert [passes() for _ in range(3)] == [True, True, False]
    wait_until(lambda: "2 used" in weirlock("why", f"by:{typed}", on=store).stdout)
    run("why")
    run("limit", "keyed", "3/day")
    wait_until(passes)
    assert not passes()
    assert SECRET not in weirlock("overrides", on=store).stdout
    run("reset")
    wait_until(passes)


def test_a_saved_download_is_private(tmp_path):
    with Publisher("203.0.113.7\n") as publisher:
        Shield(store=f"local://{tmp_path}/table", deny=[{"url": publisher.url}])
    modes = [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("tables/download-*")]
    assert modes == [0o600] * 3


def test_a_captchas_secret_travels_only_over_https():
    captcha = {"provider": "turnstile", "site_key": "public", "secret_key": "private"}
    with pytest.raises(PolicyError, match="https://"):
        Shield(challenge={**captcha, "verify_url": "http://captcha.example/verify"})


def test_a_reason_stays_on_its_line_and_in_order():
    operator = Shield().operator
    operator.ban("192.0.2.1", reason="a\u202eb\u2028c\x1b[2Jd\u2066e")
    assert operator.bans()[0].reason == "a b c [2Jd e"
