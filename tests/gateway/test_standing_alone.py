"""The gateway by itself: TLS, a Unix socket, other origins, and its own headers."""

import hashlib
import json
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from rigs.dashboard import TOKEN, Dashboard
from rigs.gateway import ask, command, receive
from rigs.processes import free_port, program, wait_until
from rigs.redis import certificates
from rigs.scripted import OK, chunked, scripted

KEYS = 'exempt = ["/free"]\nlimit = "99/day"\n[callers.api_keys]\nfile = "keys.txt"\n'
TOKENS = """
[[rule]]
name = "tokens"
limit = "1000/day"
cost = 400
cost_header = "X-Tokens-Used"
refund_on = "5xx"
"""


@pytest.fixture(scope="module")
def authorities(tmp_path_factory):
    return [certificates(tmp_path_factory.mktemp("tls")) for _ in range(2)]


@pytest.fixture
def tls_flags(authorities, tmp_path):
    shutil.copy(authorities[0].certificate, tmp_path)
    shutil.copy(authorities[0].key, tmp_path)
    return ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]


def usage(folder):
    limits = json.loads(command(folder, "why", "127.0.0.1", "--json").stdout)["limits"]
    return sum(each["used"] for each in limits), sum(each["held"] for each in limits)


def curl(server, authority, *flags, path="/"):
    """The body, and the version of HTTP, which is "0" if there was no response."""
    trusting = [program("curl"), "-s", "--noproxy", "*", "--cacert", authority.ca]
    url = f"https://127.0.0.1:{server.port}{path}"
    done = subprocess.run([*trusting, "-w", "\n%{http_version}", *flags, url], capture_output=True)
    return done.stdout.decode().rsplit("\n", 1)


@pytest.mark.parametrize(("flag", "version"), [("--http2", "2"), ("--http1.1", "1.1")])
def test_it_serves_https(start, tls_flags, authorities, flag, version):
    gateway = start(*tls_flags)
    body, used = curl(gateway, authorities[0], flag, path="/a?b")
    seen = json.loads(body)
    headers = dict(seen["headers"])
    assert (used, seen["path"], seen["query"]) == (version, "/a", "b")
    assert (headers["x-forwarded-proto"], headers["host"]) == ("https", f"127.0.0.1:{gateway.port}")
    assert "listening on https://" in gateway.log


def test_a_plain_client_cannot_claim_https(start):
    seen = ask(start(), "https://shop.test/").json()
    assert dict(seen["headers"])["x-forwarded-proto"] == "http"


def test_a_renewed_certificate_is_used_and_a_broken_one_is_not(
    start, tls_flags, authorities, tmp_path
):
    old, new = authorities
    gateway = start(*tls_flags)
    shutil.copy(new.certificate, tmp_path)
    gateway.wait_for_log("the last good certificate stays: key.pem: it isn't the key of cert.pem")
    assert [curl(gateway, each)[1] for each in (old, new)] == ["2", "0"]
    shutil.copy(new.key, tmp_path)
    wait_until(lambda: curl(gateway, new)[1] == "2")


def test_a_stalled_handshake_is_closed(start, tls_flags, send):
    assert send(start(*tls_flags, "--header-timeout", "1s"), b"\x16\x03").recv(1) == b""


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tls-cert", "cert.pem"], "--tls-key"),
        (["--tls-cert", "key.pem", "--tls-key", "key.pem"], "no certificate"),
        (["--tls-cert", "cert.pem", "--tls-key", "cert.pem"], "no unencrypted private key"),
        (["--tls-cert", "gone.pem", "--tls-key", "key.pem"], "can't read gone.pem"),
    ],
)
def test_files_that_cannot_serve_are_named(tmp_path, tls_flags, flags, cause):
    serve = ["serve", "--limit", "1/day", "--upstream", "unix:app.sock"]
    assert cause in command(tmp_path, *serve, *flags, status=2).stderr


def test_one_file_as_windows_saves_it_may_hold_both(start, authorities, tmp_path):
    text = authorities[0].key.read_text() + authorities[0].certificate.read_text()
    (tmp_path / "both.pem").write_text(text, encoding="utf-8-sig", newline="\r\n")
    gateway = start("--tls-cert", "both.pem", "--tls-key", "both.pem")
    assert ssl.get_server_certificate(("127.0.0.1", gateway.port)) in text


def test_the_dashboard_serves_https(tmp_path, tls_flags, authorities, shared_redis):
    with Dashboard(tmp_path, {"store": shared_redis.url, "name": "tls"}, *tls_flags) as dashboard:
        bearer = ["-H", f"authorization: Bearer {TOKEN}"]
        body, version = curl(dashboard, authorities[0], *bearer, path="/api/me")
        assert (json.loads(body)["role"], version) == ("admin", "2")


def test_the_upstream_may_be_a_unix_socket(start, stack):
    # pytest's folders are too long for a socket's name.
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "app.sock")
    gateway = start(to=f"unix:{path}")
    assert ask(gateway).status_code == 502
    with scripted(socket=path):
        assert ask(gateway).text == "ok"


@pytest.mark.parametrize(("timeout", "is_cut"), [("1s", True), ("1h", False)])
def test_a_stream_gets_the_shutdown_timeout(start, stack, begin, timeout, is_cut):
    may_end = threading.Event()
    upstream = stack.enter_context(scripted(may_end, OK))
    gateway = start("--shutdown-timeout", timeout, to=upstream.url)
    connection = begin(gateway)
    wait_until(lambda: upstream.requests)
    gateway.popen.terminate()
    if is_cut:
        gateway.wait_for_log("--shutdown-timeout")
    else:
        with pytest.raises(subprocess.TimeoutExpired):
            gateway.popen.wait(2)
        may_end.set()
        assert receive(connection).text == "ok"
    assert gateway.popen.wait(10) == 0


def test_a_page_on_another_origin_can_read_a_refusal(start):
    gateway = start(limit="1/day")
    ours, other = {"origin": "https://app.test"}, {"origin": "https://other.test"}
    trusting = "access-control-allow-origin=https://app.test&access-control-allow-credentials=true"
    assert ask(gateway, f"/headers?{trusting}", headers=ours).status_code == 200

    def cors(headers):
        reply = ask(gateway, headers=headers)
        assert reply.status_code == 429
        return [reply.headers.get(f"access-control-allow-{n}") for n in ("origin", "credentials")]

    assert cors(ours) == ["https://app.test", "true"]
    assert cors(other) == ["*", None]
    assert cors({}) == [None, None]
    assert "Retry-After" in ask(gateway, headers=other).headers["access-control-expose-headers"]


def test_the_upstreams_own_errors_stay_closed_to_other_origins(start):
    reply = ask(start(), "/status/403", headers={"origin": "https://other.test"})
    assert "access-control-allow-origin" not in reply.headers


@pytest.mark.parametrize("path", ["/", "/free"])
def test_the_upstream_is_told_who_is_calling_and_a_client_cannot_say(start, tmp_path, path):
    (tmp_path / "weirlock.toml").write_text(KEYS + "[bots]\nchallenge_at = false")
    (tmp_path / "keys.txt").write_text(f"{hashlib.sha256(b'k').hexdigest()} ann prö\n")
    gateway = start(limit=None)
    forged = {"weirlock-caller": "user:root", "Weirlock_Tier": "pro", "connection": "weirlock-risk"}

    def told(headers):
        seen = ask(gateway, path, headers={**forged, **headers}).json()["headers"]
        return sorted(": ".join(line) for line in seen if line[0].startswith("weirlock"))

    caller = ["weirlock-caller: user:ann", "weirlock-risk: 0", "weirlock-tier: pr%C3%B6"]
    assert told({"x-api-key": "k"}) == caller
    ask(gateway, "/.env")
    risk, tier = told({})
    assert tier == "weirlock-tier: anonymous"
    assert (risk == "weirlock-risk: 0") == (path == "/free")


@pytest.mark.parametrize(
    ("reply", "used"),
    [
        (chunked(b"X-Tokens-Used: 70"), 70),
        (chunked(b"x-tokens-used: 0"), 0),
        (chunked(b"x-tokens-used: 900"), 900),
        (chunked(b"trailer: x-tokens-used", trailers=b"X-Tokens-Used: 30\r\n"), 30),
        (chunked(), 400),
        (chunked(b"x-tokens-used: -5"), 400),
        (chunked().replace(b"200", b"404"), 0),
        (chunked(b"x-tokens-used: 70").replace(b"200", b"500"), 0),
    ],
)
def test_a_response_gives_its_true_cost(start, stack, tmp_path, begin, reply, used):
    (tmp_path / "weirlock.toml").write_text(TOKENS)
    may_answer = threading.Event()
    upstream = stack.enter_context(scripted(may_answer, reply))
    gateway = start(to=upstream.url, limit=None)

    connection = begin(gateway)
    wait_until(lambda: usage(tmp_path) == (400, 400))
    may_answer.set()
    assert receive(connection).text == "ok"
    wait_until(lambda: usage(tmp_path) == (used, 0))
    assert "te: trailers" in upstream.requests[0]
    if b"-5" in reply:
        gateway.wait_for_log("x-tokens-used is no whole number")


@pytest.mark.parametrize(("who", "used"), [("the client", 400), ("the gateway", 0)])
def test_hanging_up_is_not_free_and_a_deploy_is(start, stack, tmp_path, begin, who, used):
    (tmp_path / "weirlock.toml").write_text(TOKENS)
    upstream = stack.enter_context(scripted(threading.Event()))
    gateway = start("--workers", "1", "--shutdown-timeout", "1s", to=upstream.url, limit=None)
    connection = begin(gateway)
    wait_until(lambda: upstream.requests)
    if who == "the client":
        connection.close()
    else:
        gateway.popen.terminate()
        assert gateway.popen.wait(30) == 0
    wait_until(lambda: usage(tmp_path) == (used, 0), seconds=8)


def test_a_busy_http2_connection_is_told_of_a_stop(start, tls_flags, upstream, authorities, stack):
    gateway = start(*tls_flags, "--shutdown-timeout", "1h")
    context = ssl.create_default_context(cafile=authorities[0].ca)
    context.set_alpn_protocols(["h2"])
    plain = socket.create_connection(("127.0.0.1", gateway.port), 20)
    peer = stack.enter_context(context.wrap_socket(plain, server_hostname="127.0.0.1"))
    # GET, https, and then a path and an authority as literals.
    head = b"\x82\x87\x04\x08/hold/h2\x01\x01a"
    settings = bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
    headers = bytes([0, 0, len(head), 1, 5, 0, 0, 0, 1]) + head
    peer.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + headers)
    upstream.wait_for("h2")
    gateway.popen.terminate()

    def read_until(kind):
        while (frame := frames.read(9))[3] != kind:
            frames.read(int.from_bytes(frame[:3], "big"))
        return frames.read(int.from_bytes(frame[:3], "big"))

    go_away, data = 7, 0
    with peer.makefile("rb") as frames:
        read_until(go_away)
        upstream.release("h2")
        assert read_until(data) == b'"h2"'


def test_a_customers_quota_doesnt_pay_while_the_upstream_is_down(start, tmp_path):
    policy = 'limit = "99/month; 3/hour"\n[callers.api_keys]\nfile = "keys.txt"\n'
    (tmp_path / "weirlock.toml").write_text(policy)
    (tmp_path / "keys.txt").write_text(f"{hashlib.sha256(b'secret').hexdigest()},ann\n")
    gateway = start(to=f"http://127.0.0.1:{free_port()}", limit=None)
    statuses = [ask(gateway, headers={"x-api-key": "secret"}).status_code for _ in range(4)]
    assert statuses == [502, 502, 502, 429]
    limits = json.loads(command(tmp_path, "why", "user:ann", "--json").stdout)["limits"]
    assert sum(each["used"] for each in limits) == 3
