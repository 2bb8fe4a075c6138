"""A worker of the last release and one of this checkout, on one store. See `make test-upgrade`."""

import os

import httpx
import pytest
from rigs.machine import Machine
from rigs.manual import ROOT
from rigs.processes import wait_until

from weirlock import solve_challenge

pytestmark = pytest.mark.upgrade

ANN = {"x-user": "ann"}
PLAN = {"name": "plan", "limit": "10/year fixed-window"}


@pytest.fixture
def workers(serve, store):
    """Starts the old worker and the new one, which may have `added` to each rule.

    The old one serves `first` requests before the new one starts.
    """
    paths = f"{os.environ['RELEASED_PACKAGE']}:{ROOT}/tests"

    def workers(rules, added=(), first=0):
        old = serve(**store, rules=rules, env={"PYTHONPATH": paths})
        assert admitted([old], first) == first
        new = serve(**store, rules=[{**rule, **dict(added)} for rule in rules])
        with open(f"/proc/{old.get('/', source='127.0.0.9').json()['pid']}/maps") as libraries:
            assert os.environ["RELEASED_PACKAGE"] in libraries.read()
        return old, new

    return workers


def admitted(servers, rounds):
    replies = [server.get(headers=ANN) for _ in range(rounds) for server in servers]
    assert {reply.status_code for reply in replies} <= {200, 429}
    return sum(reply.status_code == 200 for reply in replies)


@pytest.mark.parametrize("algorithm", ["token-bucket", "fixed-window", "sliding-log"])
def test_they_share_a_count(workers, algorithm):
    assert admitted(workers([{**PLAN, "limit": f"10/year {algorithm}"}]), 12) == 10


@pytest.mark.parametrize("by", ["caller", "header.x-user"])
@pytest.mark.parametrize("limit", ["10/hour", "10/year", "10/year sliding-window"])
class TestALimitWhoseCountHasChanged:
    def test_the_new_one_goes_on_from_the_old_ones_count(self, workers, limit, by):
        old, new = workers([{**PLAN, "limit": limit, "by": by}], first=6)
        assert admitted([new], 12) == 4
        assert admitted([old, new], 12) <= 10

    def test_side_by_side_they_admit_twice_the_limit_at_most(self, workers, limit, by):
        old, new = workers([{**PLAN, "limit": limit, "by": by}], first=1)
        assert 9 <= admitted([old, new], 30) <= 19
        assert admitted([old, new], 5) == 0


@pytest.mark.parametrize("added", [{"notify_at": [50]}, {"timezone": "Asia/Tokyo"}], ids=str)
@pytest.mark.parametrize("order", [1, -1], ids=["old first", "new first"])
def test_a_key_that_only_the_new_one_has_keeps_the_count(workers, added, order):
    assert admitted(workers([PLAN], added)[::order], 12) == 10


def test_both_apply_an_override_and_a_ban(workers, store, weirlock):
    servers = workers([PLAN])
    weirlock("limit", "user:ann", "plan", "15/year", on=store)
    weirlock("ban", "127.0.0.2", on=store)
    for server in servers:
        wait_until(lambda s=server: "anned" in s.get(source="127.0.0.2").text)
    assert admitted(servers, 12) == 15


def test_each_takes_the_others_passes(workers):
    servers = workers([{"name": "gate", "match": "/gated", "challenge": "always"}])
    for issuer, other in (servers, servers[::-1]):
        answer = solve_challenge(issuer.get("/gated").json()["challenge"])
        earned = httpx.post(f"{other.url}/.weirlock/pass", data={"altcha": answer}).json()["pass"]
        assert issuer.get("/gated", headers={"weirlock-pass": earned}).status_code == 200


def test_the_old_ones_table_is_adopted_behind_a_link(tmp_path):
    old = {"PYTHONPATH": os.environ["RELEASED_PACKAGE"]}
    with Machine(tmp_path) as machine:
        assert machine.run("spend(6); ban()", machine.deploy("1"), env=old) == "6"
        second = machine.deploy("2")
        machine.run("", second)
        machine.reboot()
        assert machine.run("spend(12); print(len(shield.operator.bans()))", second) == "4 1"


def test_each_pays_for_its_own_streams_on_one_count(workers):
    servers = workers([])
    for server in servers * 3:
        assert server.get("/words?reserve=100&count=7").status_code == 200
    wait_until(lambda: [server.get("/budget").json() for server in servers] == [958, 958])
