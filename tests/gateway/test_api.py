"""`serve --api`: charges, holds and usage for a program in any language."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import jsonschema
import pytest
from rigs.gateway import Gateway, ask, command, connect
from rigs.manual import ROOT
from rigs.processes import Process, free_port, program, wait_until

TOKEN = "a-token-of-some-length"
BEARER = {"authorization": f"Bearer {TOKEN}"}
POLICY = """
store = "{store}"
name = "{name}"
store_timeout = "10s"
ledger = {{ url = "sqlite://{folder}/ledger.db" }}

[[rule]]
name = "tokens"
meter = "tokens"
limit = {{ free = "1000/month", pro = "9000/month" }}
status = 402

[[rule]]
name = "calls"
meter = "tokens"
limit = "500/month"
cost = 1

[[rule]]
name = "org"
meter = "seats"
by = "group.org"
limit = "5/month"
"""
ANN = {"meter": "tokens", "subject": "user:ann"}


class Api(Gateway):
    def __init__(self, folder):
        super().__init__(folder, "--api", env={"WEIRLOCK_API_TOKEN": TOKEN})

    def post(self, call, status=200, **fields):
        reply = ask(self, f"/v1/{call}", method="POST", headers=BEARER, body=json.dumps(fields))
        assert reply.status_code == status, reply.text
        return reply.json()

    def usage(self, rule="tokens", subject="user:ann"):
        """What is used with holds, and what is held."""
        limits = ask(self, f"/v1/usage?subject={subject}", headers=BEARER).json()["limits"]
        return next((each["used"], each["held"]) for each in limits if each["rule"] == rule)


@pytest.fixture
def start_api(store, tmp_path, stack):
    """On Redis, each server is a host of its own."""

    def start_api(host="first"):
        folder = tmp_path / (host if store["store"] != "local://" else "first")
        folder.mkdir(exist_ok=True)
        (folder / "weirlock.toml").write_text(POLICY.format(folder=tmp_path, **store))
        return stack.enter_context(Api(folder))

    return start_api


@pytest.fixture
def api(start_api):
    return start_api()


def invoiced(tmp_path, *flags):
    report = command(tmp_path / "first", "usage", "tokens", "--json", *flags)
    return [(row["part"], row["used"]) for row in json.loads(report.stdout)["rows"]]


def test_a_charge_answers_with_what_the_client_should_get(api, tmp_path):
    allowed = api.post("charge", **ANN, cost=700, tier="free", labels={"model": "big"})
    assert (allowed["allowed"], allowed["status"], allowed["retry_after"]) == (True, 200, 0)
    assert allowed["headers"]["X-RateLimit-Remaining-Tokens"] == "300"
    refused = api.post("charge", **ANN, cost=700)
    assert (refused["verdict"], refused["status"], refused["rule"]) == ("throttle", 402, "tokens")
    assert int(refused["headers"]["Retry-After"]) >= refused["retry_after"] > 0
    assert api.post("charge", **ANN, cost=5000)["retry_after"] is None
    assert api.post("charge", **ANN, cost=400, force=True, labels={"model": "big"})["allowed"]
    assert api.usage() == (1100, 0)
    wait_until(lambda: invoiced(tmp_path, "--by", "label.model") == [("big", 1100)])


def test_what_a_call_leaves_out_stays_as_it_was(api):
    seats = {"meter": "seats", "subject": "user:ann"}
    assert "its groups" in api.post("charge", 400, **seats, tier="pro")["detail"]
    assert api.post("charge", **seats, groups={"org": 7})["subject"] == "group:org/7"
    assert api.post("charge", **ANN, cost=5000)["allowed"]
    assert api.post("charge", **seats, tier="free")["remaining"] == 3


def test_two_servers_admit_what_one_would_and_an_id_counts_once(start_api):
    apis = [start_api(), start_api("second")]

    def charge(number):
        return apis[number % 2].post("charge", **ANN, tier="free", cost=30, id=number // 2)

    with ThreadPoolExecutor(8) as threads:
        assert all(answer["allowed"] for answer in threads.map(charge, range(20)))
        assert apis[0].usage() == (300, 0)
        assert sum(each["allowed"] for each in threads.map(charge, range(100, 200, 2))) == 23


@pytest.mark.parametrize("own", [{}, {"id": "job-7"}], ids=["our id", "own id"])
@pytest.mark.parametrize("where", ["here", "elsewhere", "after the lease", "after a crash"])
def test_a_settlement_counts_once_wherever_it_arrives(start_api, tmp_path, own, where):
    api = start_api()
    lease = "1s" if where == "after the lease" else "1h"
    hold = api.post("hold", **ANN, **own, tier="free", cost=800, lease=lease)
    assert hold["id"] == own.get("id", hold["id"])
    assert not api.post("hold", **ANN, cost=800)["allowed"]
    if where == "after the lease":
        wait_until(lambda: api.usage() == (0, 0))
    elif where == "after a crash":
        wait_until(lambda: api.usage("calls") == (1, 0))
        api.kill()
        api = start_api()
    elif where == "elsewhere":
        api = start_api("second")
    for _ in range(2):
        api.post("settle", id=hold["id"], total=120)
    wait_until(lambda: api.usage() == (120, 0))
    assert api.usage("calls") == (1, 0)
    wait_until(lambda: invoiced(tmp_path) == [(None, 120)])


def test_a_late_settlement_goes_by_the_plan_of_its_time_and_changes_none(api):
    seats = {"meter": "seats", "subject": "user:ann"}
    api.post("charge", **seats, tier="free", groups={"org": "a"})
    hold = api.post("hold", **seats, tier="free")
    api.post("settle", id=hold["id"], total=2)
    api.post("charge", **seats, tier="pro", groups={"org": "b"})
    api.post("settle", id=hold["id"], total=2)
    assert [api.usage("org", f"group:org/{name}") for name in "ab"] == [(3, 0), (1, 0)]
    assert api.post("charge", **ANN, cost=5000)["allowed"]


def test_a_settlement_at_zero_elsewhere_ends_a_long_lease(start_api):
    first, second = start_api(), start_api("second")
    hold = first.post("hold", **ANN, tier="free", cost=800, lease="1h")
    second.post("settle", id=hold["id"], total=0)
    wait_until(lambda: first.usage() == (0, 0))


def test_a_stop_charges_no_open_hold(start_api):
    api = start_api()
    api.post("hold", **ANN, tier="free", cost=800)
    api.popen.terminate()
    assert api.popen.wait(30) == 0
    assert start_api().usage() == (0, 0)


def test_a_hold_that_is_sent_again_is_held_once(api):
    assert all(api.post("hold", **ANN, tier="free", cost=800, id=7)["allowed"] for _ in range(3))
    assert api.usage() == (800, 800)
    api.post("charge", **ANN, cost=500, force=True)
    assert api.post("hold", **ANN, cost=800, id=7)["allowed"]
    assert api.post("hold", **ANN, cost=100, id=7)["allowed"]
    assert api.usage() == (600, 100)
    assert "Weirlock makes" in api.post("hold", 400, **ANN, id="hold1_mine")["detail"]
    other = {"meter": "tokens", "subject": "user:bob"}
    assert "another subject" in api.post("hold", 400, **other, id=7)["detail"]


@pytest.mark.parametrize("store", ["local"], indirect=True)
def test_bad_input_is_named_and_charges_nothing(api):
    for call, status, fields, cause in [
        ("charge", 400, {"subject": "user:ann"}, "give a meter"),
        ("charge", 400, {**ANN, "meter": "token"}, "tokens"),
        ("charge", 400, {**ANN, "subject": " "}, "blank"),
        ("charge", 400, {**ANN, "cots": 5}, "cost"),
        *(("charge", 400, {**ANN, "cost": cost}, "whole number") for cost in (-1, 1.5, "5", None)),
        ("charge", 400, {**ANN, "groups": ["acme"]}, "groups is an object"),
        ("charge", 400, {**ANN, "subject": "192.0.2.1", "tier": "pro"}, "an address"),
        ("charge", 400, {**ANN, "billing_anchor": "soon"}, "soon"),
        ("charge", 413, {**ANN, "id": "x" * 20_000}, "16 KB"),
        ("hold", 400, {**ANN, "lease": "2h"}, "an hour"),
        ("settle", 400, {"id": "x"}, "total"),
        ("settle", 404, {"id": "x", "total": 1}, "no hold"),
        ("settle", 404, {"id": "hold1_x", "total": 1}, "no hold"),
        ("usage", 405, {}, "GET"),
    ]:
        assert cause in api.post(call, status, **fields)["detail"], fields
    for headers in ({}, {"authorization": "Bearer wrong"}):
        reply = ask(api, "/v1/charge", method="POST", headers=headers, body=json.dumps(ANN))
        assert reply.status_code == 401
    assert api.usage() == (0, 0)


@pytest.mark.parametrize("store", ["local"], indirect=True)
def test_the_answers_are_as_the_document_describes_them(api):
    schemas = ask(api, "/v1/openapi.json").json()["components"]["schemas"]
    hold = api.post("hold", **ANN)
    usage = ask(api, "/v1/usage?subject=user:ann", headers=BEARER).json()["limits"][0]
    for name, answer in [("Decision", hold), ("LimitUsage", usage)]:
        jsonschema.validate(answer, schemas[name])
        assert answer.keys() == schemas[name]["properties"].keys()


def test_it_needs_a_token(tmp_path):
    (tmp_path / "weirlock.toml").touch()
    assert "WEIRLOCK_API_TOKEN" in command(tmp_path, "serve", "--api", status=2).stderr


class Node(Process):
    def __init__(self, folder, api):
        self.port = free_port()
        env = {"PORT": str(self.port), "WEIRLOCK_URL": api.url, "WEIRLOCK_API_TOKEN": TOKEN}
        script = ROOT / "examples/node/server.mjs"
        super().__init__([program("node"), script], folder / "node.log", env=os.environ | env)

    def is_ready(self):
        return "Listening" in self.log


def test_the_node_example_meters_a_stream(tmp_path):
    shutil.copy(ROOT / "examples/node/weirlock.toml", tmp_path)
    ann = {"x-user": "ann"}
    with Api(tmp_path) as api, Node(tmp_path, api) as node:
        assert ask(node, "/?words=40", headers=ann).text == "word " * 40
        assert api.usage() == (40, 0)

        with closing(connect(node)) as leaving:
            leaving.request("GET", "/?words=500", headers=ann)
            with leaving.getresponse() as stream:
                assert stream.read(5) == b"word "
                refused = ask(node, "/?words=1", headers=ann)
        assert (refused.status_code, "retry-after" in refused.headers) == (429, True)
        wait_until(lambda: api.usage()[1] == 0)
        assert 40 < api.usage()[0] < 540
