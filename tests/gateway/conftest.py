import socket
from contextlib import ExitStack, closing

import pytest
from rigs.gateway import PLENTY, Gateway, connect
from rigs.upstream import Upstream


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    with Upstream(tmp_path_factory.mktemp("upstream")) as server:
        yield server


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(tmp_path, upstream, stack):
    """Starts a gateway of the test's own."""

    def start(*flags, to=upstream.url, limit=PLENTY, env=None):
        flags = [*flags, "--limit", limit] if limit else flags
        return stack.enter_context(Gateway(tmp_path, "--upstream", to, *flags, env=env))

    return start


@pytest.fixture
def send(stack):
    """Opens a connection, and sends these bytes on it."""

    def send(server, data=b""):
        peer = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
        peer.sendall(data)
        return peer

    return send


@pytest.fixture
def begin(stack):
    """Sends a request, and leaves its response to the test."""

    def begin(server, path="/", source="127.0.0.1"):
        connection = stack.enter_context(closing(connect(server, source)))
        connection.request("GET", path)
        return connection

    return begin
