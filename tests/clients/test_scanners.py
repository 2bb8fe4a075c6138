"""What is still caught, and what the operator is told of logins."""

import itertools
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.security import OAuth2PasswordBearer
from fastapi.testclient import TestClient
from rigs.asgi import call, shielded
from rigs.shop import IMAGE, NAVIGATION

from weirlock import Shield


@pytest.mark.parametrize("path", ["/.env", "/api/.git/config", "/repo/../../etc/passwd"])
def test_a_secret_is_refused_at_once(shop, path):
    assert shop().client()(path).status_code == 429


@pytest.mark.parametrize("path", ["/wp-login.php", "/blog/xmlrpc.php", "/dump.sql", "/app/.env"])
def test_a_suspect_path_is_refused_at_once_if_it_is_known_to_be_lacking(shop, path, request):
    site = shop()
    first, second = site.client(), site.client(peer="192.0.2.2")
    assert first(path).status_code == (404 if "out of" in request.node.name else 429)
    assert [first().status_code, second(path).status_code] == [429, 429]


def test_a_mount_that_hides_its_routes_may_serve_anything():
    app, _ = shielded(bots=True)
    inner = FastAPI()
    inner.get("/wp-login.php")(lambda: "")
    app.mount("/blog", lambda *arguments: inner(*arguments))
    assert call(app, "/blog/wp-login.php").status_code == 200


def started(prepare, **settings):
    """The app, and the notices of its start-up."""
    events, app = [], FastAPI()
    shield = Shield(on_event=events.append, **settings)
    prepare(shield.install(app), shield)
    with TestClient(app):
        return app, " ".join(event.message for event in events if event.kind == "notice")


@pytest.mark.parametrize("url", ["token", "/v1/token", "./token", "https://a.test/v1/token"])
def test_the_token_url_is_a_login_route(url, rate_limits):
    def prepare(app, _):
        @app.post("/v1/token")
        def token():
            raise HTTPException(401)

        @app.get("/me")
        def me(_: Annotated[str, Depends(OAuth2PasswordBearer(url))]): ...

    app, notices = started(prepare, bots=True)
    tries = [call(app, "/v1/token", method="POST", headers={"user-agent": "a/1"}) for _ in range(6)]
    assert [reply.status_code for reply in tries] == [401] * 5 + [429]
    assert "login" not in notices


def test_an_undefended_login_is_named_at_start_up():
    assert "defends no login route" in started(lambda *_: None, bots=True)[1]
    assert "login" not in started(lambda _, shield: shield.login_guard(), bots=True)[1]
    assert "login" not in started(lambda *_: None, bots={"login": "POST /in"})[1]
    assert "login" not in started(lambda *_: None)[1]


def test_a_probe_is_stopped_whenever_it_is_repeated(shop):
    scanner = shop().client()
    assert {scanner("/.env", after=60 * wait).status_code for wait in (0, 20, 14, 60, 20)} == {429}


@pytest.mark.parametrize("query", ["f=../../etc/passwd", "q=%3CScript%3E", "id=1+UNION+SELECT+2"])
def test_an_injection_is_a_probe_unless_it_may_be_a_search(shop, query):
    site = shop()
    person, customer = site.client(NAVIGATION), site.client(peer="192.0.2.2")
    assert (person(f"/?{query}").status_code, customer(f"/repo/a?{query}").status_code) == (
        200,
        200,
    )
    assert (person.risk, customer.risk) == (0, 0)
    assert site.client(peer="192.0.2.3")(f"/?{query}").status_code == 429


def test_a_missing_script_is_a_probe_unless_a_person_or_a_link_asks(shop):
    site = shop()
    headers = [None, NAVIGATION, {"user-agent": "a/1", "referer": "https://old.example/"}]
    clients = [site.client(each, peer=f"192.0.2.{n}") for n, each in enumerate(headers, 1)]
    assert {client("/index.php").status_code for client in clients} == {404}
    assert [client().status_code for client in clients] == [429, 200, 200]


@pytest.mark.parametrize(
    ("agent", "status"),
    [
        ("libredtail-http", 429),
        ("Custom-AsyncHttpClient", 429),
        ("ExampleScanner/1.0", 429),
        ("https://scan.example/about", 429),
        ("BarcodeScanner/2.1 CFNetwork/1492 Darwin/23.3", 200),
        ("Mozilla/5.0 (compatible; Let's Encrypt validation server; +https://a.example)", 200),
        ("WordPress/6.7; https://blog.example", 200),
    ],
)
def test_scanners_are_known_by_name(shop, agent, status):
    site = shop(bots={"categories": {"seo": "challenge"}})
    assert site.client({"user-agent": agent})().status_code == status


@pytest.mark.parametrize(
    ("headers", "peer", "status"),
    [
        ({"host": "Shop.example:443"}, "192.0.2.1", 200),
        ({"host": "eu.cdn.example"}, "192.0.2.1", 200),
        ({"host": "203.0.113.5"}, "192.0.2.1", 429),
        ({"host": "notcdn.example"}, "192.0.2.1", 429),
        ({"host": "10.0.0.5"}, "10.0.0.1", 200),
        ({"host": "localhost:8000"}, "127.0.0.1", 200),
        ({"host": "203.0.113.5", "user-agent": "GoogleHC/1.0"}, "192.0.2.1", 200),
    ],
)
def test_a_request_for_another_host_is_challenged(shop, headers, peer, status):
    site = shop(bots={"hosts": ["shop.example", "*.cdn.example"]})
    assert site.client(peer=peer)(headers=headers).status_code == status


def test_a_list_adds_its_points_and_is_no_verdict(shop, tmp_path):
    (file := tmp_path / "cloud.txt").write_text("192.0.2.0/24\n")
    site = shop(bots={"list": [{"file": file, "points": 30}]})
    assert {site.client()().status_code for _ in range(5)} == {200}
    assert site.shield.operator.why("192.0.2.1").reasons == {"listed": 30}
    junk = {"user-agent": "Mozilla/5.0"}
    assert [site.client(junk, peer)().status_code for peer in ("192.0.2.9", "203.0.113.9")] == [
        429,
        200,
    ]


@pytest.mark.parametrize(
    ("path", "agent", "status", "is_stopped"),
    [
        ("/wp-login.php", "a/1", 200, True),
        ("/blog/xmlrpc.php", "a/1", 200, True),
        ("/users/sign_in", "a/1", 422, True),
        ("/wp-login.php", "a/1", 302, False),
        ("/wp-login.php?action=postpass", "a/1", 200, False),
        ("/xmlrpc.php", "Jetpack by WordPress.com", 200, False),
    ],
)
def test_well_known_logins_are_defended_unlisted(path, agent, status, is_stopped, rate_limits):
    app, _ = shielded(bots=True)
    app.post(path.partition("?")[0])(lambda: Response(status_code=status))
    tries = [call(app, path, method="POST", headers={"user-agent": agent}) for _ in range(8)]
    assert tries[-1].status_code == (429 if is_stopped else status)


@pytest.mark.parametrize(
    ("form", "last"),
    [
        ("grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Adevice_code&device_code=a", 400),
        ("grant_type=refresh_token&refresh_token=a", 400),
        ("grant_type=refresh_token&username=ann&pass%77ord=a", 429),
        ("username=ann&password=a", 429),
    ],
)
def test_only_a_password_at_the_token_url_can_fail(form, last, rate_limits):
    app, _ = shielded(bots=True)
    app.get("/me", dependencies=[Depends(OAuth2PasswordBearer("token"))])(lambda: "")

    @app.post("/token")
    async def token(request: Request):
        await request.body()
        raise HTTPException(400)

    options = {"method": "POST", "headers": {"user-agent": "a/1"}, "body": form.encode()}
    assert [call(app, "/token", **options).status_code for _ in range(9)][-1] == last


@pytest.mark.parametrize(
    ("path", "status"), [("/wp-admin/", 429), ("/actuator/health", 200), ("/files/a.sql", 200)]
)
def test_a_junk_agent_needs_no_404_to_show_a_probe(path, status):
    app = Shield(bots=True).install(PlainTextResponse("").__call__)
    assert call(app, path, headers={"user-agent": "Mozlila/5.0"}).status_code == status
    assert call(app, path, peer="192.0.2.2", headers={"user-agent": "a/1"}).status_code == 200


def site_behind_the_gateway(*existing):
    async def app(scope, receive, send):
        status = 200 if scope["path"].startswith(existing) else 404
        await send({"type": "http.response.start", "status": status, "headers": []})
        await send({"type": "http.response.body"})

    shielded_app, numbers = Shield(bots=True).install(app), itertools.count(1)

    def first_request(path, peer=None):
        peer = peer or f"192.0.2.{next(numbers)}"
        return call(shielded_app, path, peer=peer, headers={"user-agent": "curl/8"}).status_code

    return first_request


def test_a_search_for_a_product_below_a_real_folder_is_stopped():
    get = site_behind_the_gateway("/blog/post")
    assert get("/blog/post") == 200
    guesses = [f"/blog/{folder}/fckeditor/" for folder in ("js", "inc", "admin", "lib")]
    assert [get(path, peer="203.0.113.1") for path in guesses] == [404, 404, 404, 429]
    assert [get(path, peer="203.0.113.2") for path in ("/blog/fckeditor", "/blog/post")] == [
        404,
        200,
    ]


def test_a_product_that_the_site_lacks_is_a_probe_wherever_it_is_looked_for():
    get = site_behind_the_gateway("/blog/")
    assert [get("/phpMyAdmin/"), get("/sql/phpMyAdmin-5.2/")] == [404, 429]
    assert [get("/blog/"), get("/wp-admin/"), get("/blog/wp-login.php")] == [200, 404, 200]
    assert get("/old/wp-admin/") == 404


def test_a_challenged_scanner_gets_no_scripts_but_a_page_beside_it_does(shop):
    site = shop()
    scanner, page = site.client(), site.client(IMAGE)
    assert [scanner(path).status_code for path in ("/.env", "/repo/config.js")] == [429, 429]
    assert page("/repo/logo.png").status_code == 200
