"""Flask and Django, under each of gunicorn's workers, and Django under uvicorn."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest
from rigs.doors import Client
from rigs.gateway import connect, new_client
from rigs.processes import wait_until
from rigs.server import AppServer
from rigs.wsgi import Gunicorn

from weirlock import solve_challenge

DENIED = "127.0.0.4"
POLICY = {
    "store_timeout": "10s",
    "limit": {"anonymous": "1000/day", "pro": "5000/day"},
    "deny": DENIED,
    "challenge": {"difficulty": 2},
    "rules": [
        {"match": "/who", "when": {"query.few": True}, "limit": "10/day"},
        {"match": "/who", "when": {"query.gated": True}, "challenge": "always", "name": "gated"},
        {"match": "/stream", "concurrent": 1},
        {"match": "/fail", "limit": "1/day", "refund_on": "5xx"},
        {"meter": "words", "name": "words", "limit": "100/year fixed-window"},
    ],
}
SERVERS = [
    *(f"{app} {kind}" for app in ("flask", "django") for kind in ("sync", "gthread", "gevent")),
    "django asgi",
    "flask gthread wrapped",
    "django sync wrapped",
    "django asgi wrapped",
]


@pytest.fixture(scope="module", params=SERVERS)
def server(request, tmp_path_factory, shared_redis):
    (app, kind, *wrapped), folder = request.param.split(), tmp_path_factory.mktemp("wsgi")
    settings = {**POLICY, "store": shared_redis.url, "name": request.param.replace(" ", "-")}
    settings["env"] = {"WEIRLOCK_TABLE_DIR": str(folder)}
    if kind == "asgi":
        flags = ["--factory"]
        server = AppServer(
            folder,
            app=f"rigs.wsgi:{'wrapped_' * len(wrapped)}django_asgi_shop",
            flags=flags,
            **settings,
        )
    else:
        server = Gunicorn(folder, f"{app}_shop({bool(wrapped)})", kind, workers=2, **settings)
    server.folder = folder
    with server:
        yield server


@pytest.fixture
def client(server):
    return Client(server, new_client())


def test_workers_share_one_count(client):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(client, ["/who?few"] * 30))
    assert sorted(reply.status_code for reply in replies) == [200] * 10 + [429] * 20
    refusal = client("/who?few")
    assert refusal.json()["detail"] == "Rate limit exceeded"
    assert refusal.headers["retry-after"] == refusal.headers["x-ratelimit-reset"]


def test_the_lists_and_callers_apply(server, client):
    assert Client(server, DENIED)("/who").status_code == 403
    replies = [client("/who", headers={"x-user": name}) for name in ("ann", "nobody")]
    assert [reply.json()["caller"] for reply in replies] == ["user:ann", None]
    assert [reply.headers["x-ratelimit-limit"] for reply in replies] == ["5000", "1000"]


def test_a_solved_challenge_lets_the_client_in(client):
    answer = client.submit(solve_challenge(client("/who?gated").json()["challenge"]))
    cookie = answer.headers["set-cookie"].partition(";")[0]
    assert client("/who?gated", headers={"cookie": cookie}).status_code == 200


def test_a_view_checks_and_charges_its_request(client):
    assert [client("/check").json()["allowed"] for _ in range(2)] == [True, False]
    caller = {"x-user": client.address}
    allowed = [client("/check", headers=caller).json()["allowed"] for _ in range(3)]
    assert allowed == [True, True, False]
    assert client("/charge?n=30").json() == {"left": 70}


def test_a_hold_is_settled_and_its_refusal_is_a_429(server, client):
    assert client("/hold?n=60").status_code == 200
    wait_until(lambda: client("/charge?n=0").json() == {"left": 99})
    refusal = client("/hold?n=100")
    assert (refusal.status_code, refusal.json()["violated-policies"]) == (429, ["words"])
    assert refusal.headers["x-ratelimit-remaining-words"] == "99"
    assert int(refusal.headers["retry-after"]) > 0
    assert "Refused" not in server.log


def test_the_login_guard_refuses_with_a_429(client):
    assert [client("/login").status_code for _ in range(3)] == [200, 200, 429]


def test_a_failure_is_refunded(client):
    assert client("/fail").status_code == 500
    wait_until(lambda: client("/fail").status_code == 500)


@pytest.mark.parametrize("server", [each for each in SERVERS if "asgi" not in each], indirect=True)
@pytest.mark.parametrize("ending", ["the stream ends", "the client goes"])
def test_a_slot_is_held_until_a_stream_is_over(server, client, ending):
    (server.folder / "done").touch()
    with closing(connect(server, client.address)) as connection:
        connection.request("GET", f"/stream?until={client.address}")
        with connection.getresponse() as response:
            assert response.readline() == b"first\n"
            assert client("/stream?until=done").status_code == 429
            if ending == "the stream ends":
                (server.folder / client.address).touch()
                response.read()
    wait_until(lambda: client("/stream?until=done").status_code == 200)


@pytest.mark.parametrize("server", [each for each in SERVERS if "asgi" in each], indirect=True)
def test_an_async_django_view_charges_its_request(client):
    assert client("/charge-async").json() == {"left": 99}


def test_under_gevent_a_wait_for_redis_holds_up_no_other_request(tmp_path, redis):
    settings = {"store": redis.url, "store_timeout": "50s", "limit": "9/day", "exempt": "/missing"}
    with Gunicorn(tmp_path, "flask_shop()", "gevent", **settings) as server:
        client = Client(server, new_client())
        assert client("/who").status_code == 200
        redis.freeze()
        with closing(connect(server, client.address)) as waiting:
            waiting.request("GET", "/who")
            assert [client("/missing").status_code for _ in range(20)] == [404] * 20
            redis.thaw()
            assert b'"degraded":false' in waiting.getresponse().read()


@pytest.mark.parametrize("kind", ["sync", "gthread", "gevent"])
def test_an_outage_is_survived_and_logged(tmp_path, redis, kind):
    with Gunicorn(tmp_path, "flask_shop()", kind, store=redis.url, limit="9000/day") as server:
        client = Client(server, new_client())
        wait_until(lambda: not client("/who").json()["degraded"])
        redis.kill()
        wait_until(lambda: client("/who").json()["degraded"] and str(redis.port) in server.log)


def test_a_refused_upload_gets_its_answer(server):
    """Like a browser, this client sends all of the body before it reads."""
    host, port = server.url.removeprefix("http://").split(":")
    with closing(HTTPConnection(host, port, timeout=30, source_address=(DENIED, 0))) as connection:
        connection.request("POST", "/who", b"x" * (20 << 20))
        assert connection.getresponse().status == 403
