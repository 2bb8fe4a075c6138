"""Budgets, slots and lines, shared by four real workers."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import httpx
import pytest
from rigs.load import burst
from rigs.processes import wait_until
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect


@contextmanager
def stream(server, path):
    with httpx.stream("GET", server.url + path, timeout=30) as response:
        yield response


def spent(server):
    return 1000 - server.get("/budget").json()


def test_streams_never_overspend_and_a_client_that_leaves_pays_for_what_it_used(serve, store):
    server = serve(workers=4, **store)
    with stream(server, "/words?reserve=300&count=300&stall_after=7") as leaving:
        lines = leaving.iter_lines()
        assert [next(lines) for _ in range(7)] == ["word"] * 7
        assert spent(server) == 300
    wait_until(lambda: spent(server) == 7)

    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda _: server.get("/words?reserve=90&count=60"), range(60)))
    admitted = sum(reply.status_code == 200 for reply in replies)
    assert {reply.status_code for reply in replies} == {200, 429}
    wait_until(lambda: spent(server) == 7 + 60 * admitted)
    assert 11 <= admitted <= 16


def test_streams_that_a_shutdown_cancels_pay_for_what_they_used(serve, store):
    server = serve(flags=["--timeout-graceful-shutdown 1"], **store)
    with ExitStack() as streams:
        for _ in range(5):
            path = "/words?reserve=200&count=200&stall_after=10"
            lines = streams.enter_context(stream(server, path)).iter_lines()
            assert [next(lines) for _ in range(10)] == ["word"] * 10
            streams.callback(lines.close)
        server.popen.terminate()
        server.popen.wait(30)
    assert spent(serve(**store)) == 50


def test_slots_are_shared_renewed_and_come_back_after_sigkill(serve, store):
    server = serve(workers=4, rules=[{"match": "/words", "concurrent": 3}], **store)
    with ExitStack() as streams:
        held = [streams.enter_context(stream(server, "/words?stall_after=0")) for _ in range(4)]
        assert [response.status_code for response in held] == [200, 200, 200, 429]
        pids = [int(response.headers["x-pid"]) for response in held[:3]]
        os.kill(pids[0], signal.SIGKILL)
        assert server.get("/words").status_code == 429
        wait_until(lambda: server.get("/words").status_code == 200)

        # The other workers' leases are as old as those that lapsed, and must still hold.
        wait_until(lambda: server.get("/slots").json() == 3 - pids.count(pids[0]))


def test_a_spike_reaches_the_app_at_the_steady_rate(serve, store):
    rule = {"match": "/", "limit": "10/second burst 1", "max_wait": "2s"}
    replies = burst(serve(workers=4, rules=[rule], **store).port, [{}] * 50)
    admitted = [reply for reply in replies if reply.status == 200]
    refused = [reply for reply in replies if reply.status == 429]
    # The line moves on while the spike is still being decided, by as long as that takes.
    took = max(r.sent + r.seconds for r in refused) - min(r.sent for r in replies)
    assert 21 <= len(admitted) <= 22 + took * 10
    assert len(admitted) + len(refused) == 50
    assert all(reply.seconds >= reply.body["delay"] - 0.002 for reply in admitted)
    assert len({reply.body["delay"] for reply in admitted}) >= 21
    ends = sorted(reply.sent + reply.seconds for reply in admitted)
    assert sorted(b - a for a, b in pairwise(ends))[10] == pytest.approx(0.1, abs=0.05)


def test_sockets_are_refused_with_429_and_closed_with_1008(serve, store):
    rule = {"match": "/echo", "concurrent": 1, "messages": "2/hour"}
    server = serve(workers=4, rules=[rule], **store)
    url = server.url.replace("http", "ws") + "/echo"
    with connect(url) as socket:
        with pytest.raises(InvalidStatus, match="429"):
            connect(url)
        for text in "abc":
            socket.send(text)
        with pytest.raises(ConnectionClosed, match="1008"):
            list(iter(socket.recv, None))
    wait_until(lambda: server.get("/slots").json() == 0)
    assert "Traceback" not in server.log
