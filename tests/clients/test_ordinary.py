"""Ordinary clients that a defence against bots must not hurt. The manual has their table."""

import pytest
from fastapi import Response
from rigs.asgi import call, shielded, statuses
from rigs.shop import CHROME, COLLECTIONS, DOWNLOAD, IMAGE, NAVIGATION, SCRIPT

NEVER_STOPPED = {
    "an API customer with eight resources and some 404s": [
        f"/api/{COLLECTIONS[n % 8]}/{'gone' if n % 10 == 9 else n}" for n in range(200)
    ],
    "a sync of sixty collections": [f"/api/{name}/all" for name in COLLECTIONS] * 2,
    "pip with a private index": [
        "/simple/ours/",
        *(f"/simple/gone{name}/" for name in COLLECTIONS),
        "/simple/adminer",
    ],
    "a single-page app with four empty lists": [
        f"/api/{name}/{'gone' if n % 5 == 0 else 'mine'}" for n, name in enumerate(COLLECTIONS[:20])
    ]
    * 3,
    "a code browser": [
        f"/repo/{name}"
        for name in (".env.example", ".vscode/tasks.json", ".npmrc", "db.sql", "gone/.env", "a.md")
    ],
    "pages with missing avatars": [
        path for name in COLLECTIONS for path in ("/", f"/avatars/{name}")
    ],
}


@pytest.mark.parametrize("kind", NEVER_STOPPED)
def test_is_never_stopped_or_slowed(shop, kind):
    client = shop().client()
    replies = [client(path) for path in NEVER_STOPPED[kind]]
    assert {reply.status_code for reply in replies} <= {200, 404}
    assert {reply.headers["x-ratelimit-limit"] for reply in replies} == {"300"}


@pytest.mark.parametrize("weights", [{}, {"unanswered": 2}])
def test_a_script_that_keeps_polling_is_back_when_it_was_told(shop, weights):
    client = shop(bots={"weights": weights}).client()
    replies = [client(f"/{name}") for name in COLLECTIONS[:16]]
    assert replies[-1].status_code == 429
    polls = [client(after=10).status_code for _ in range(60)]
    assert 10 * polls.index(200) <= (600 if weights else int(replies[-1].headers["retry-after"]))
    assert set(polls[polls.index(200) :]) == {200}


def test_challenged_logins_do_not_prolong_the_challenge(shop):
    client = shop().client()
    tries = [client.log_in("dead", after=30) for _ in range(120)]
    waits = [int(reply.headers["retry-after"]) for reply in tries if reply.status_code == 429]
    assert waits[-1] <= max(waits) < 1200
    assert client.log_in("right", after=waits[-1]).status_code == 200


def test_a_crowd_at_one_address_gets_one_challenge_each_at_most(shop):
    site = shop(limit="6000/minute")
    people = [site.client(SCRIPT) for _ in range(200)]
    for number, person in enumerate(people):
        if number < 8 or number % 5 == 0:
            assert person.solving(lambda p=person: p.log_in("typo")).status_code == 401
        assert person.solving(lambda p=person: p.log_in("right")).status_code == 200
    assert {person.solving(person).status_code for person in people} == {200}
    assert max(person.challenges for person in people) == 1
    assert sum(person.challenges for person in people) > 100


def test_passes_past_the_cap_give_a_bot_no_quota(shop):
    rules = [{"name": "gate", "match": "/", "challenge": "always", "limit": "2/hour"}]
    site = shop(rules=rules, challenge={"difficulty": 1, "passes": "2/hour"})
    bots = [site.client() for _ in range(6)]
    served = [[bot.solving(bot).status_code for _ in range(3)].count(200) for bot in bots[:3]]
    assert served == [2, 2, 2]
    assert {bot.solving(bot).status_code for bot in bots[3:]} == {429}


def test_a_customer_who_retries_past_a_daily_quota_loses_only_that_route(shop):
    site = shop(rules=[{"match": "/repo/x", "limit": "3/day"}])
    customer = site.client({"x-api-key": "valid-acme"})
    replies = [customer("/repo/x", after=1) for _ in range(120)]
    assert {reply.json()["detail"] for reply in replies[3:]} == {"Rate limit exceeded"}
    assert customer("/").status_code == 200


def test_a_revoked_key_does_not_stop_those_beside_it(shop):
    site = shop()
    customer, script = site.client({"x-api-key": "valid-ann"}), site.client({"x-api-key": "old"})
    assert customer().status_code == 200
    for _ in range(60):
        script()
        assert customer().status_code == 200
    assert script().json()["detail"] == "Rate limit exceeded"
    stranger = site.client(SCRIPT)
    assert stranger.solving(stranger).status_code == 200


def test_a_barred_address_learns_nothing_from_its_guesses(shop):
    site = shop()
    assert site.client({"x-api-key": "valid-own"})().status_code == 200
    for number in range(25):
        site.client({"x-api-key": f"guess{number}"})(after=0)
    for other in ({}, {"x-other-token": "1"}):
        right, wrong = (site.client({"x-api-key": k, **other})(after=0) for k in ("valid-b", "c"))
        assert (right.status_code, right.headers, right.text) == (429, wrong.headers, wrong.text)


def test_reloading_by_hand_is_not_hammering_but_a_browsers_headers_shelter_no_flood(shop):
    site = shop(limit="2/hour")
    person, flood = site.client(NAVIGATION), site.client(NAVIGATION, peer="192.0.2.2")
    for _ in range(60):
        person(after=0.5)
        person("/a.png", headers=IMAGE, after=0)
    for _ in range(400):
        flood(after=0.04)
    assert [ban.subject for ban in site.shield.operator.bans()] == ["ip:192.0.2.2"]


def test_another_sites_images_give_its_visitors_no_risk(shop):
    person = shop().client(IMAGE)
    for path in ("/.env", "/.git/config", "/wp-login.php", *(f"/{n}" for n in COLLECTIONS[:20])):
        person(path)
    assert person.risk == 0


def test_a_person_who_mistypes_a_suspect_path_solves_once(shop):
    person = shop().client(CHROME)
    assert [person.solving(lambda: person("/.env")).status_code for _ in range(3)] == [404] * 3
    assert (person().status_code, person.challenges) == (200, 1)


def test_a_download_link_works_beside_a_scanner_within_a_budget(shop):
    client = shop().client(DOWNLOAD)
    assert [client(path).status_code for path in ("/.env", "/.git/x")] == [429, 429]
    statuses = [client("/repo/report").status_code for _ in range(20)]
    assert statuses == [200] * 18 + [429] * 2


def test_typos_bring_a_challenge_on_the_login_alone(shop):
    site = shop()
    person = site.client()
    assert [person.log_in("typo").status_code for _ in range(7)][-1] == 429
    assert (person().status_code, person().headers["x-ratelimit-limit"]) == (200, "300")
    assert "on login routes only" in str(site.shield.operator.why(person.peer))


@pytest.mark.parametrize(("headers", "last"), [({}, 401), ({"authorization": "Basic YTpi"}, 429)])
def test_gits_opening_401_is_no_failed_login(headers, last, rate_limits):
    app, _ = shielded(bots={"login": "/code.git/**"})
    app.get("/code.git/info/refs")(lambda: Response(status_code=401))
    path, headers = (
        "/code.git/info/refs?service=git-upload-pack",
        {"user-agent": "git/2", **headers},
    )
    assert [call(app, path, headers=headers).status_code for _ in range(20)][-1] == last


def test_an_image_push_may_ask_for_many_blobs(rate_limits):
    app, _ = shielded(bots=True)
    app.head("/v2/{rest:path}")(lambda rest: Response(status_code=404))
    paths = [f"/v2/{name}/blobs/sha256:{'a' * 64}" for name in COLLECTIONS]
    assert set(statuses(app, *paths, method="HEAD", headers={"user-agent": "docker/27"})) == {404}


@pytest.mark.parametrize(
    "rule", [{"challenge": "always"}, {"by": "global", "limit": "1/day", "on_exceed": "challenge"}]
)
def test_robots_txt_and_acme_are_never_challenged(shop, rule):
    client = shop(rules=[{"name": "gate", **rule}]).client()
    acme = "/.well-known/acme-challenge/"
    paths = ["/", "/", "/robots.txt", f"{acme}a-B_1", f"{acme}a/b"]
    assert [client(path).status_code for path in paths][1:] == [429, 404, 404, 429]
