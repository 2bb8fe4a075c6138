"""Shedding in real servers. The figures are in the benchmark, and the controller's in core."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import flask
import pytest
from rigs.flood import Crowd, play
from rigs.gateway import Gateway
from rigs.processes import wait_until
from rigs.server import AppServer
from rigs.wsgi import Gunicorn

from weirlock import PolicyError, Shield
from weirlock._wsgi.queue import queue_time

# The pool serves 50 requests a second, so even a starved machine has the time to refuse the rest.
BEFORE = Crowd("before", "/small-pool", 5, 15, 0, 2)
FLOOD = [
    Crowd("pro", "/small-pool", 2, 5, 0, 3, tier="pro"),
    Crowd("strangers", "/small-pool", 5, 100, 0, 3),
    Crowd("elsewhere", "/connections", 5, 3, 0, 3),
]
STRANGERS = [f"10.1.0.{number}" for number in range(5)]
# Clients wait this many seconds, so that a slow machine delays a reply and doesn't lose it.
PATIENCE = 60


def app(folder, **settings):
    return AppServer(folder, app="rigs.flood:create", flags=["--factory"], **settings)


@contextmanager
def flooding(port):
    """Floods in the background. Yields the requests' fates, which are complete after the block."""
    fates = play(port, [BEFORE], patience=PATIENCE)
    stop = threading.Event()

    def flood():
        while not stop.is_set():
            fates.extend(play(port, FLOOD, seed=len(fates), patience=PATIENCE))

    with ThreadPoolExecutor() as pool:
        running = pool.submit(flood)
        try:
            yield fates
        finally:
            stop.set()
            running.result()


def wait_for_shedding(fates):
    wait_until(lambda: sum(fate.status != 200 for fate in fates) >= 150, PATIENCE)


def share_shed(fates, crowd):
    own = [fate for fate in fates if fate.crowd == crowd]
    return sum(fate.status != 200 for fate in own) / len(own)


def assert_strangers_were_shed_first(fates, status):
    assert {fate.status for fate in fates} == {200, status}
    strangers = share_shed(fates, "strangers")
    assert 0 < strangers < 1
    # A starved machine is short of CPU too, and may then shed a few of the others.
    assert share_shed(fates, "pro") < strangers / 2
    assert share_shed(fates, "elsewhere") < strangers / 2
    shed = [fate for fate in fates if fate.status == status]
    heads, bodies = zip(*(fate.reply.decode().split("\r\n\r\n") for fate in shed), strict=True)
    assert {json.loads(body)["detail"] for body in bodies} == {"Server is overloaded"}
    assert {head.lower().split("retry-after: ")[1][0] for head in heads} == set("123")


def test_fastapi_sheds_before_identify_and_charges_nothing(tmp_path, weirlock):
    def why(address):
        return json.loads(weirlock("why", address, "--json").stdout)

    settings = {"overload": {"tiers": ["pro"]}, "limit": "9999/year fixed-window", "ban": True}
    with app(tmp_path, **settings) as server:
        with flooding(server.port) as fates:
            wait_for_shedding(fates)
            blocks = wait_until(lambda: why(STRANGERS[0])["blocked_by"])
        assert [block["cause"] for block in blocks] == ["overload"]
        assert_strangers_were_shed_first(fates, 429)
        assert server.get("/identified").json() < len(fates) - 50
        wait_until(lambda: server.lines('overload began cause=queue route="GET /small-pool"'))
    reports = [why(address) for address in STRANGERS]
    assert {report["strikes"] for report in reports} == {0}
    served = sum(fate.crowd == "strangers" and fate.status == 200 for fate in fates)
    assert sum(report["limits"][0]["used"] for report in reports) == served


def test_the_gateway_sheds_for_its_upstream(tmp_path):
    (tmp_path / "weirlock.toml").write_text(
        'trusted_proxies = "127.0.0.1"\noverload.status = 503\ncallers.proxy.id_header = "X-Tier"'
    )
    with (
        app(tmp_path) as upstream,
        Gateway(tmp_path, "--upstream", upstream.url) as gateway,
        flooding(gateway.port) as fates,
    ):
        wait_for_shedding(fates)
    assert_strangers_were_shed_first(fates, 503)


@pytest.mark.parametrize("kind", ["sync", "gthread"])
def test_gunicorn_sheds_what_waits_for_its_workers(tmp_path, kind):
    settings = {"overload": True, "trusted_proxies": "127.0.0.1", "store": "memory://"}
    crowds = [Crowd("light", "/slow", 3, 3, 0, 8), Crowd("heavy", "/slow", 2, 80, 2, 8)]
    with Gunicorn(tmp_path, "ten_a_second_for_each_thread()", kind, threads=2, **settings) as app:
        fates = play(app.port, crowds, patience=PATIENCE)
        assert "overload began cause=workers" in app.log
    assert {fate.status for fate in fates} == {200, 429}
    assert share_shed(fates, "heavy") > 0.5 > 2 * share_shed(fates, "light")


@pytest.mark.parametrize("unit", [1, 1000, 1_000_000])
def test_a_proxy_on_a_unix_socket_can_tell_the_wait(unit):
    environ = {"HTTP_X_REQUEST_START": f"t={(time.time() - 600) * unit:.3f}"}
    with socket.socket(socket.AF_UNIX) as environ["gunicorn.socket"]:
        assert 599 < queue_time(environ, None) < 700


def test_a_wsgi_server_whose_queue_is_hidden_gets_a_warning(caplog):
    app = flask.Flask(__name__)
    app.wsgi_app = Shield(overload=True).wsgi(app.wsgi_app)
    app.test_client().get("/", headers={"X-Request-Start": "t=1"})
    wait_until(lambda: "can't see requests that wait" in caplog.text)


@pytest.mark.parametrize(
    "settings",
    [
        {"overload": {"mode": "shadow"}},
        {"overload": {"protect": "GET /small-pool"}},
        {"overload": True, "allow": "10.0.0.0/8"},
    ],
    ids=["shadow", "protected", "allowed"],
)
def test_some_requests_are_never_shed(tmp_path, settings):
    with app(tmp_path, **settings) as server:
        fates = play(server.port, [BEFORE, Crowd("all", "/small-pool", 5, 100, 2, 7)])
        assert {fate.status for fate in fates} == {200, 0}
        assert ("overload began" in server.log) == ("shadow" in str(settings))


@pytest.mark.parametrize(
    ("overload", "message"),
    [
        ({"status": 500}, "429 or 503"),
        ({"tiers": ["pro,free"]}, "give a list"),
        ({"tiers": ["anonymous"]}, "leave it out"),
        ({"protect": "health"}, "a path starts with"),
    ],
)
def test_a_mistake_is_named(overload, message):
    with pytest.raises(PolicyError, match=message):
        Shield(overload=overload)
