"""`weirlock serve --upstream`, as a proxy."""

import hashlib
import select
import socket
from contextlib import suppress
from functools import partial
from http.client import IncompleteRead

import httpx
import pytest
from rigs.gateway import PLENTY, Gateway, ask, new_client, receive
from rigs.processes import wait_until
from rigs.redis import certificates
from rigs.upstream import MEGABYTE, Upstream
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect as open_websocket

from weirlock import solve_challenge

PROXY = "127.0.0.2"
POLICY = f"""
limit = "{PLENTY}"
exempt = ["/static/**"]
trusted_proxies = ["{PROXY}"]
challenge = {{ difficulty = 1 }}
callers.proxy = {{ id_header = "X-User", tier_header = "X-Tier" }}
rule = [
    {{ name = "streams", match = ["/echo", "/events/**", "/hold/**"], concurrent = 1 }},
    {{ name = "two", match = "/two", limit = "2/day" }},
    {{ name = "signup", match = "/signup", challenge = "always" }},
]
"""
FORWARDING = {
    "x-forwarded-for": "192.0.2.1",
    "x-forwarded-host": "shop.test",
    "x-forwarded-proto": "https",
    "x-forwarded-prefix": "/shop",
    "x_forwarded_for": "192.0.2.1",
    "forwarded": "for=192.0.2.1",
    "x-real-ip": "192.0.2.1",
    "x-user": "ann",
    "x_user": "ann",
    "x-tier": "pro",
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, upstream):
    folder = tmp_path_factory.mktemp("gateway")
    (folder / "weirlock.toml").write_text(POLICY)
    with Gateway(folder, "--upstream", upstream.url) as server:
        yield server


@pytest.fixture
def http2(gateway):
    transport = httpx.HTTPTransport(http1=False, http2=True, local_address=new_client())
    with httpx.Client(transport=transport, base_url=gateway.url, timeout=30) as client:
        yield client


def seen(response):
    """The headers that the upstream got."""
    return httpx.Headers([tuple(line) for line in response.json()["headers"]])


def status_on(peer):
    return int(peer.recv(65536).split()[1])


def is_closed(peer):
    try:
        return bool(select.select([peer], [], [], 0)[0]) and peer.recv(65536) == b""
    except ConnectionError:
        return True


def digest(body):
    return hashlib.sha256(body).hexdigest()


def test_a_request_and_its_response_pass_unchanged(gateway):
    headers = {"host": "shop.test", "authorization": "Basic YTpi", "x-own": "a, b"}
    path = "/a%20b//../c%2Fd?q=%26&q=+"
    reply = ask(gateway, path, method="PATCH", headers=headers, body=MEGABYTE)
    got = reply.json()
    assert (got["method"], f"{got['path']}?{got['query']}") == ("PATCH", path)
    assert got["body"] == digest(MEGABYTE)
    assert {name: seen(reply)[name] for name in headers} == headers

    assert ask(gateway, "/status/418").status_code == 418
    assert int(ask(gateway, method="HEAD").headers["content-length"]) > 0
    cookies = ask(gateway, "/headers?set-cookie=a%3D1&set-cookie=b%3D2").headers
    assert cookies.get_list("set-cookie") == ["a=1", "b=2"]


@pytest.mark.parametrize("method", ["POST", "DELETE", "GET"])
def test_a_body_of_unknown_length_arrives(gateway, method):
    reply = ask(gateway, method=method, body=iter([b"one, ", b"two"]))
    assert reply.json()["body"] == digest(b"one, two")


def test_a_client_that_expects_100_is_told_to_continue(gateway, send):
    head = b"POST /upload HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    peer = send(gateway, head)
    assert status_on(peer) == 100
    peer.sendall(b"ab")
    assert status_on(peer) == 200


def test_http_1_0_needs_no_host(gateway, send):
    assert status_on(send(gateway, b"GET / HTTP/1.0\r\n\r\n")) == 200


def test_http2_is_passed_on_with_its_host_and_one_cookie_line(gateway, http2):
    reply = http2.post("/", content=MEGABYTE, headers=[("cookie", "a=1"), ("cookie", "b=2")])
    assert (reply.http_version, reply.json()["body"]) == ("HTTP/2", digest(MEGABYTE))
    assert seen(reply).get_list("cookie") == ["a=1; b=2"]
    assert seen(reply)["host"] == seen(reply)["x-forwarded-host"] == f"127.0.0.1:{gateway.port}"


def test_each_http2_stream_is_counted(http2):
    assert [http2.get("/two").status_code for _ in range(3)] == [200, 200, 429]


def test_a_pass_is_found_among_split_cookies(http2):
    answer = solve_challenge(http2.get("/signup").json()["challenge"])
    earned = http2.post("/.weirlock/pass", data={"altcha": answer})
    http2.cookies.clear()
    cookies = ["a=1", earned.headers["set-cookie"].split(";")[0], "b=2"]
    assert http2.get("/signup", headers=[("cookie", each) for each in cookies]).status_code == 200


def test_an_https_upstream_needs_a_trusted_certificate(start, stack, tmp_path):
    tls = certificates(tmp_path)
    secure = stack.enter_context(Upstream(tmp_path, tls))
    trusting = start(to=secure.url, env={"SSL_CERT_FILE": str(tls.ca)})
    assert ask(trusting, headers={"host": "shop.test"}).status_code == 200

    (tmp_path / "other").mkdir()
    wary = start(to=secure.url, env={"SSL_CERT_FILE": str(certificates(tmp_path / "other").ca)})
    assert ask(wary).status_code == 502
    wary.wait_for_log("certificate")


def test_clients_share_pooled_connections(start):
    gateway = start("--workers", "1")
    assert len({ask(gateway).json()["port"] for _ in range(20)}) <= 3


def test_hop_by_hop_headers_stop_here(gateway):
    hop = {"keep-alive": "timeout=5", "proxy-authorization": "Basic YTpi", "te": "gzip"}
    hop |= {"connection": "X-Named, upgrade", "x-named": "1", "upgrade": "h2c"}
    got = seen(ask(gateway, headers={**hop, "x-kept": "1"}))
    assert [name for name in [*hop, "x-kept"] if name in got] == ["x-kept"]

    hop = {"connection": "x-named", "x-named": "1", "keep-alive": "1", "proxy-authenticate": "a"}
    got = ask(gateway, f"/headers?{httpx.QueryParams(hop)}&x-kept=1").headers
    assert [name for name in [*hop, "x-kept"] if name in got] == ["x-kept"]


def test_a_client_cannot_forge_forwarding_headers(gateway):
    address = new_client()
    got = seen(ask(gateway, source=address, headers={**FORWARDING, "host": "real.test"}))
    assert {name: got[name] for name in FORWARDING if name in got} == {
        "x-forwarded-for": address,
        "x-forwarded-host": "real.test",
        "x-forwarded-proto": "http",
    }


def test_a_trusted_proxys_forwarding_headers_are_kept(gateway):
    got = seen(ask(gateway, source=PROXY, headers=FORWARDING))
    expected = {**FORWARDING, "x-forwarded-for": f"192.0.2.1, {PROXY}"}
    assert {name: got[name] for name in FORWARDING} == expected


def test_the_host_is_rewritten_on_request(start, upstream):
    got = seen(ask(start("--rewrite-host"), headers={"host": "shop.test"}))
    assert (got["host"], got["x-forwarded-host"]) == (f"127.0.0.1:{upstream.port}", "shop.test")


def test_a_request_cannot_choose_another_upstream(gateway, stack):
    other = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    name = f"127.0.0.1:{other.getsockname()[1]}"
    assert ask(gateway, f"http://{name}/a").json()["path"] == "/a"
    assert ask(gateway, name, method="CONNECT").status_code == 400
    assert select.select([other], [], [], 0)[0] == []


@pytest.mark.parametrize("climb", ["..;/", "..\\", "..%5c"])
def test_an_exemption_does_not_hold_where_an_upstream_may_climb_out_of_it(gateway, climb):
    """Servlet containers drop a segment's `;parameters`, and IIS takes a backslash for a slash."""
    assert "x-ratelimit-limit" not in ask(gateway, "/static/site.css").headers
    assert "x-ratelimit-limit" in ask(gateway, f"/static/{climb}search").headers


def test_an_event_arrives_before_its_stream_ends_and_the_stream_holds_a_slot(
    gateway, upstream, begin
):
    address = new_client()
    stream = begin(gateway, "/events/live", address).getresponse()
    assert stream.readline() == b"data: first\n"
    assert ask(gateway, "/events/live", source=address).status_code == 429
    upstream.release("live")
    assert stream.read() == b"\ndata: last\n\n"
    assert ask(gateway, "/events/live", source=address).status_code == 200


@pytest.mark.parametrize("route", ["hold", "events"])
def test_a_client_that_leaves_frees_its_slot(gateway, upstream, begin, route):
    address = new_client()
    upstream.release("over")
    connection = begin(gateway, f"/{route}/left-{route}", address)
    upstream.wait_for(f"left-{route}")
    assert ask(gateway, "/hold/over", source=address).status_code == 429
    connection.close()
    wait_until(lambda: ask(gateway, "/hold/over", source=address).status_code == 200)


def test_a_response_that_breaks_off_does_not_look_whole(gateway, upstream, begin):
    stream = begin(gateway, "/events/broken?fails=1", new_client()).getresponse()
    upstream.release("broken")
    with pytest.raises(IncompleteRead):
        stream.read()


def test_a_websocket_is_tunnelled_and_holds_a_slot_until_it_closes(gateway):
    url = f"ws://127.0.0.1:{gateway.port}/echo"
    dial = partial(open_websocket, url, proxy=None, source_address=(new_client(), 0))

    def handshake():
        try:
            with dial():
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code

    with dial() as websocket:
        for text in ("hello", "x" * 500_000):
            websocket.send(text)
            assert websocket.recv(30) == text
        assert handshake() == 429
    wait_until(lambda: handshake() == 101)


def test_a_dead_upstream_gives_502(start, stack):
    # Bound, so that nothing else can listen there.
    dead = stack.enter_context(socket.socket())
    dead.bind(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{dead.getsockname()[1]}"
    gateway = start(to=url)
    replies = [ask(gateway) for _ in range(5)]
    assert {reply.status_code for reply in replies} == {502}
    assert replies[0].headers["content-type"] == "application/problem+json"
    assert url not in replies[0].text
    gateway.wait_for_log(f"{url} failed")
    assert gateway.log.count(f"{url} failed") <= 2


def test_a_timeout_blames_the_side_that_stalled(start, send):
    gateway = start("--upstream-timeout", "500ms")
    stalled = send(gateway, b"POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nab")
    assert ask(gateway, "/hold/for-good").status_code == 504
    assert status_on(stalled) == 408


@pytest.mark.parametrize(
    ("lines", "size", "status"), [(1, 60_000, 200), (1, 140_000, 431), (99, 1, 200), (100, 1, 431)]
)
def test_a_head_is_bounded(gateway, send, lines, size, status):
    head = "".join(f"x-{n}: {'a' * size}\r\n" for n in range(lines))
    peer = send(gateway)
    with suppress(ConnectionError):
        peer.sendall(f"GET /headers HTTP/1.1\r\nHost: a\r\n{head}\r\n".encode())
    assert status_on(peer) == status


def test_an_http2_head_is_bounded(http2):
    assert http2.get("/", headers={f"x-{n}": "a" * 7000 for n in range(10)}).status_code == 431


def test_a_head_must_arrive_in_time_however_it_trickles(start, send, begin):
    gateway = start("--header-timeout", "500ms", "--idle-timeout", "1h")
    resting = begin(gateway)
    receive(resting)
    silent, trickling = send(gateway), send(gateway, b"GET / HTTP/1.1\r\nx: ")

    def trickle():
        with suppress(ConnectionError):
            trickling.sendall(b"a")
        return is_closed(trickling) and is_closed(silent)

    # Less than the default, so that only the flag can explain it.
    wait_until(trickle, seconds=9)
    assert not is_closed(resting.sock)


def test_a_connection_that_carries_nothing_is_closed_but_a_tunnel_is_not(start, begin):
    gateway = start("--idle-timeout", "1s", "--header-timeout", "1h")
    with open_websocket(f"ws://127.0.0.1:{gateway.port}/echo", proxy=None) as websocket:
        resting, silent_stream = begin(gateway), begin(gateway, "/events/never")
        receive(resting)
        wait_until(lambda: is_closed(resting.sock))
        wait_until(lambda: is_closed(silent_stream.sock))
        websocket.send("still here")
        assert websocket.recv(30) == "still here"


def test_a_connection_too_many_waits_for_room(start, upstream, begin):
    gateway = start("--max-connections", "2")
    busy = [begin(gateway, f"/hold/{name}") for name in ("one", "other")]
    upstream.wait_for("one")
    upstream.wait_for("other")
    waiting = begin(gateway)
    assert select.select([waiting.sock], [], [], 0.5)[0] == []

    # Its client keeps the connection open, so the gateway must make room.
    upstream.release("one")
    assert [receive(busy[0]).status_code, receive(waiting).status_code] == [200, 200]
    upstream.release("other")
    assert receive(busy[1]).status_code == 200


def test_a_gigabyte_passes_each_way_in_flat_memory(start, begin):
    gateway = start()
    ask(gateway)
    before = gateway.peak_memory()
    uploaded = ask(gateway, "/upload", method="POST", body=(MEGABYTE for _ in range(1024)))
    assert uploaded.json() == 1 << 30

    download = begin(gateway, "/download?megabytes=1024").getresponse()
    assert sum(chunk == MEGABYTE for chunk in iter(lambda: download.read(1 << 20), b"")) == 1024
    assert gateway.peak_memory() - before < 32 << 20


@pytest.mark.parametrize("room", [2000, 900])
def test_a_thousand_slow_clients_do_not_starve_a_normal_one(start, send, room):
    gateway = start("--header-timeout", "1h", "--max-connections", room, "--workers", "1")
    for _ in range(1000):
        send(gateway, b"GET / HTTP/1.1\r\nx: ")
    assert [ask(gateway).status_code for _ in range(20)] == [200] * 20


def test_a_cap_on_concurrency_keeps_slow_uploads_from_taking_every_connection(
    start, send, tmp_path
):
    (tmp_path / "weirlock.toml").write_text('rule = [{ name = "few", concurrent = 2 }]')
    gateway = start("--max-connections", "5", "--upstream-timeout", "1h")
    # Waiting for each of so many to fall silent would outlast the next client's patience.
    for _ in range(30):
        send(gateway, b"POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 999\r\n\r\na")
    assert ask(gateway, source=new_client()).status_code == 200
