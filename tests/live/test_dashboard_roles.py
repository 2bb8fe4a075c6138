"""Names and roles on the dashboard's API."""

import pytest
from rigs.staff import ROLES, bearer, digest, staffed, token

from weirlock import Caller

ONE = {"subject": "user:ann"}
LIMIT = {"rule": "site", "limit": "50/hour", "duration": "1h"}
GRANT = {"subject": "group:org/anns", "rule": "tokens", "amount": 500, "id": "goodwill"}
# Each change, and the least role that may make it.
CHANGES = [
    ("unblock", ONE, "support"),
    ("unblock", {"subject": "192.0.2.7"}, "support"),
    ("limit", {**ONE, **LIMIT}, "support"),
    ("limit", {**ONE, "rule": "site", "limit": None}, "support"),
    ("grant", GRANT, "support"),
    ("unblock", {"subject": "192.0.2.0/24"}, "admin"),
    ("unblock", {"subject": "global"}, "admin"),
    ("limit", {"subject": "tier:free", **LIMIT}, "admin"),
    ("limit", {"subject": " Everyone ", **LIMIT}, "admin"),
    ("limit", {"subject": "192.0.2.0/24", **LIMIT}, "admin"),
    ("mode", {"rule": "site", "mode": "shadow"}, "admin"),
    ("ban", ONE, "admin"),
    ("unban", ONE, "admin"),
    ("allow", {**ONE, "duration": "1h"}, "admin"),
    ("disallow", ONE, "admin"),
    ("reset", ONE, "admin"),
]


@pytest.fixture
def site(tmp_path):
    with staffed(tmp_path) as both:
        yield both


@pytest.mark.parametrize("name", ROLES)
def test_each_role_against_every_route(site, name):
    dashboard, shield = site
    paths = dashboard.description["paths"]
    posts = {path for path in paths if "post" in paths[path]}
    assert posts == {f"/api/{action}" for action, *_ in CHANGES} | {"/api/undo"}
    for path in set(paths) - posts:
        query = {"subject": "group:org/anns", "rule": "tokens"}
        dashboard.check_reply(dashboard.call("get", path, query, bearer(name)), 200)

    ranks = list(ROLES.values())
    for action, body, least in CHANGES:
        before = shield.operator.audit()
        may = ranks.index(ROLES[name]) >= ranks.index(least)
        reply = dashboard.call("post", f"/api/{action}", body, bearer(name))
        dashboard.check_reply(reply, 200 if may else 403)
        assert may or shield.operator.audit() == before
    assert {change.who for change in shield.operator.audit()} == ({name} - {"vera"})


def test_support_undoes_only_what_it_could_do(site):
    dashboard, shield = site
    limit = dashboard.change("limit", "user:ann", **LIMIT)["undo"]
    ban = dashboard.change("ban", "user:ann")["undo"]
    for name, change, status in [("vera", limit, 403), ("sam", ban, 403), ("sam", limit, 200)]:
        reply = dashboard.call("post", "/api/undo", {"id": change}, bearer(name))
        dashboard.check_reply(reply, status)
    assert (shield.operator.overrides(), len(shield.operator.bans())) == ([], 1)


def test_a_token_is_withdrawn_without_a_restart_even_by_a_broken_edit(site, tmp_path):
    dashboard, _ = site
    (tmp_path / "tokens.csv").write_text(f"{digest('ada')},ada,admin\n{digest('new')},new,bos\n")
    statuses = [dashboard.call("get", "/api/me", None, bearer(n)).status_code for n in ROLES]
    assert statuses == [401, 401, 200]
    assert "line 2" in str(dashboard.call("get", "/api/health").json()["notices"])


def test_a_broken_edit_of_ones_own_line_withdraws_the_token(site, tmp_path):
    lines = [f"# {digest('ada')},ada,admin", f"{digest('sam')},sam,veiwer"]
    (tmp_path / "tokens.csv").write_text("\n".join(lines))
    for name in ("ada", "sam"):
        assert site[0].call("get", "/api/me", None, bearer(name)).status_code == 401


def test_support_can_neither_ban_nor_unban_a_range_by_a_detour(site):
    dashboard, shield = site
    dashboard.change("ban", "user:ann")
    unblock = dashboard.change("unblock", "user:ann")["undo"]
    dashboard.change("ban", "198.51.100.0/24")
    reference = {"subject": "user:ann ip:198.51.100.0/24"}
    for route, fields in [("undo", {"id": unblock}), ("unblock", reference)]:
        assert dashboard.call("post", f"/api/{route}", fields, bearer("sam")).status_code == 403
    assert [ban.subject for ban in shield.operator.bans()] == ["ip:198.51.100.0/24"]


def test_what_would_be_lost_is_named_first(site):
    dashboard, shield = site

    def asks(action, **body):
        reply = dashboard.call("post", f"/api/{action}", body)
        dashboard.check_reply(reply, 409)
        return reply.json()["detail"]

    dashboard.change("ban", "user:ann", reason="fraud")
    assert "no end: fraud" in asks("ban", subject="user:ann", duration="1h")
    assert "255.255.255.255" in asks("allow", subject="128.0.0.0/1", duration="1h")
    assert "700 used of 1000/month" in asks("reset", subject="group:org/anns", confirm=False)
    dashboard.change("ban", "user:ann", duration="1h", confirm=True)
    assert [ban.reason for ban in shield.operator.bans()] == ["fraud"]


def test_the_biggest_users_come_first_and_the_csv_has_everyone(site):
    dashboard, shield = site
    for name, cost in [("zed", 900), ("=cmd", 5)]:
        shield.charge_sync("tokens", Caller("x", groups={"org": name}), cost=cost)
    answer = dashboard.call("get", "/api/usage", {"rule": "tokens", "limit": 2}).json()
    assert (answer["total"], [row["used"] for row in answer["rows"]]) == (3, [900, 700])
    lines = dashboard.call("get", "/api/usage", {"rule": "tokens", "format": "csv"}).text
    assert [line.split(",")[3] for line in lines.splitlines()] == ["used", "5", "700", "900"]


def test_a_search_finds_an_ipv6_client_by_its_full_address(site):
    dashboard, _ = site
    dashboard.change("ban", "2001:db8:0:1::5")
    for name in ("bans", "audit"):
        found = dashboard.call("get", f"/api/{name}", {"search": "2001:DB8:0:1:0:0:0:5"}).json()
        assert [row["subject"] for row in found[name]] == ["ip:2001:db8:0:1::/64"]


ROW = f"{digest('sam')},Sam Lee,support"


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeffDIGEST,Name,Role\r\n\r\n{ROW}\r\n",
        ROW.replace(",", ";") + ";;",
        f"# Staff\n{ROW.upper().replace('SAM LEE', 'Sam Lee').replace(',', chr(9))}",
        f'role,name,digest\nsupport,"Sam Lee",{digest("sam")}  -',
    ],
)
def test_the_token_file_reads_as_people_save_it(site, tmp_path, text):
    (tmp_path / "tokens.csv").write_text(text)
    me = site[0].call("get", "/api/me", None, bearer("sam")).json()
    assert me == {"name": "Sam Lee", "role": "support"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{token('sam')},sam,admin", "not the token itself"),
        (f"{digest('sam')},sam,suport", 'did you mean "support"'),
        (f"{ROW}\n{digest('sam')},eve,admin", "an earlier line"),
        (f"{digest('sam')},sam", "a name and a role"),
        ("# nobody", "lists nobody"),
    ],
)
def test_a_token_file_that_cannot_work_is_refused(weirlock, tmp_path, text, cause):
    (tmp_path / "tokens.csv").write_text(text)
    error = weirlock("dashboard", "--tokens", "tokens.csv", status=2).stderr
    assert cause in error
    assert token("sam") not in error
