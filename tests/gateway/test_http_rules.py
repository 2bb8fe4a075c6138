"""What RFC 9110 and RFC 9112 ask of a gateway."""

import threading

import pytest
from rigs.gateway import ask
from rigs.scripted import OK, chunked, read_all, scripted

LAST = b"connection: close\r\n\r\n"


def test_a_request_needs_one_valid_host(start, send, stack):
    upstream = stack.enter_context(scripted())
    gateway = start(to=upstream.url)

    def status(hosts, version=b"1.1"):
        lines = b"".join(b"host: %s\r\n" % host for host in hosts)
        return read_all(send(gateway, b"GET / HTTP/%s\r\n" % version + lines + LAST)).split()[1]

    wrong = [b"", b"a b", b"a/b", b"ann@a", b"a:b", b"a:1:2", b"[::1", b"a,b", b"\xe9.test", b":80"]
    for hosts in [[], [b"a", b"a"], *([host] for host in wrong)]:
        assert status(hosts) == "400", hosts
    assert upstream.requests == []
    for host in (b"a.test", b"A_b.test.:8080", b"[::1]", b"[::1]:80", b"192.0.2.1", b"a:"):
        assert status([host]) == "200", host
    assert status([], version=b"1.0") == "200"


def test_a_transfer_coding_is_never_lost(start, send, stack):
    upstream = stack.enter_context(scripted(chunked().replace(b"chunked", b"gzip, chunked")))
    gateway = start(to=upstream.url)
    head = b"POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: gzip, chunked\r\n"
    assert read_all(send(gateway, head + LAST + b"0\r\n\r\n")).split()[1] == "501"
    assert upstream.requests == []
    assert ask(gateway).status_code == 502


def test_the_upstream_gets_the_host_and_via(start, stack):
    upstream = stack.enter_context(scripted())
    headers = {"host": "shop.test", "connection": "host", "via": "1.1 cdn"}
    assert ask(start(to=upstream.url), headers=headers).text == "ok"
    lines = upstream.requests[0].splitlines()
    assert "host: shop.test" in lines
    assert [line for line in lines if line.startswith("via")] == [
        "via: 1.1 cdn",
        "via: 1.1 weirlock",
    ]


@pytest.mark.parametrize(("name", "arrives"), [(b"digest", True), (b"weirlock-caller", False)])
def test_trailers_pass_both_ways_unless_they_pose_as_ours(start, send, stack, name, arrives):
    upstream = stack.enter_context(scripted(chunked(b"trailer: x-sum", trailers=b"x-sum: 7\r\n")))
    head = b"POST / HTTP/1.1\r\nhost: a\r\nte: trailers\r\ntransfer-encoding: chunked\r\n"
    body = b"2\r\nhi\r\n0\r\n%s: mine\r\n\r\n" % name
    reply = read_all(send(start(to=upstream.url), head + b"trailer: %s\r\n" % name + LAST + body))
    assert reply.endswith("0\r\nx-sum: 7\r\n\r\n")
    assert "te: trailers" in upstream.requests[0]
    assert ("mine" in upstream.requests[0]) == arrives


def test_early_hints_arrive_before_the_response_is_ready(start, send, stack):
    is_ready = threading.Event()
    hints = b"HTTP/1.1 103 Early Hints\r\nlink: </a.css>; rel=preload\r\n\r\n"
    gateway = start(to=stack.enter_context(scripted(hints, is_ready, OK)).url)
    peer = send(gateway, b"GET / HTTP/1.1\r\nhost: a\r\n" + LAST)
    peer.settimeout(10)
    assert peer.recv(1000) == hints
    is_ready.set()
    assert read_all(peer).startswith("http/1.1 200")
    assert read_all(send(gateway, b"GET / HTTP/1.0\r\n\r\n")).startswith("http/1.0 200")
