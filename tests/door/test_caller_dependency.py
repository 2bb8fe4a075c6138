"""`identify=Depends(...)`: the app's own authentication names the caller."""

from contextvars import ContextVar
from typing import Annotated

import pytest
from fastapi import (
    BackgroundTasks,
    Depends,
    FastAPI,
    Form,
    Header,
    HTTPException,
    Request,
    Response,
    WebSocket,
)
from fastapi.testclient import TestClient
from rigs.asgi import call, ok, statuses
from starlette.middleware.sessions import SessionMiddleware

from weirlock import BadCredential, Caller, PolicyError, Shield

ANN = {"authorization": "ann"}
LIMIT = {"anonymous": "2/day", "pro": "9/day"}


class Site:
    """An app whose `current_user` uses a database session. `log` has what has run."""

    def __init__(self, **settings):
        log = self.log = []

        def database():
            log.append("open")
            try:
                yield object()
            except HTTPException:
                log.append("rollback")
                raise
            finally:
                log.append("close")

        async def current_user(
            response: Response,
            tasks: BackgroundTasks,
            session=Depends(database),
            authorization: Annotated[str | None, Header()] = None,
        ):
            log.append("user")
            if authorization == "crash":
                raise OSError("the database is down")
            if authorization != "ann":
                raise HTTPException(401, "Who are you?")
            response.set_cookie("seen", "yes")
            tasks.add_task(log.append, "task")
            return "ann"

        async def caller(user=Depends(current_user)):
            return Caller(user, tier="pro", groups={"org": "acme"})

        self.current_user = current_user
        self.shield = Shield(identify=Depends(caller), **{"limit": LIMIT, **settings})
        app = self.app = self.shield.install(FastAPI())

        @app.api_route("/private", methods=["GET", "POST"])
        async def private(request: Request, user=Depends(current_user), _=Depends(database)):
            log.append("route")
            if "fail" in request.query_params:
                raise HTTPException(409)
            return {"user": user, "length": len(await request.body())}

        @app.get("/public")
        async def public(_=Depends(database)):
            log.append("route")


def test_the_caller_counts_for_the_site_groups_meters_and_bans():
    site = Site(rules=[{"name": "tokens", "meter": "tokens", "by": "group.org", "limit": "9/day"}])
    shield, app = site.shield, site.app
    app.get("/team", dependencies=[Depends(shield.limit("1/day", by="group.org"))])(ok)
    app.get("/chat", dependencies=[Depends(shield.reserve(meter="tokens", cost=5))])(ok)
    paths = ["/team", "/team", "/chat", "/chat", "/public", "/missing"]
    assert statuses(app, *paths, headers=ANN) == [200, 429, 200, 429, 200, 404]
    used = {each.rule: (each.subject, each.used) for each in shield.usage_sync("user:ann")}
    assert (used["site"], used["tokens"]) == (("user:ann", 4), ("group:org/acme", 5))
    shield.operator.ban("user:ann")
    assert (statuses(app, "/public", headers=ANN), statuses(app, "/public")) == ([429], [200])


def test_it_runs_once_and_keeps_its_effects():
    site = Site()
    response = call(site.app, "/private", method="POST", headers=ANN, body=b"abc")
    assert (response.json(), response.headers["set-cookie"][:8]) == (
        {"user": "ann", "length": 3},
        "seen=yes",
    )
    assert (site.log[:3], sorted(site.log[3:])) == (["open", "user", "route"], ["close", "task"])


def test_the_routes_error_reaches_the_session():
    site = Site()
    assert statuses(site.app, "/private?fail", headers=ANN) == [409]
    assert site.log == ["open", "user", "route", "rollback", "close"]


def test_a_public_route_gets_a_session_of_its_own():
    site = Site()
    assert "set-cookie" not in call(site.app, "/public", headers=ANN).headers
    assert site.log == ["open", "user", "close", "open", "route", "close"]


def test_no_session_waits_for_a_large_upload():
    site, size = Site(), 1 << 20
    messages = [{"type": "http.request", "body": b"x" * size, "more_body": n < 2} for n in range(3)]

    async def uploading(scope, _, send):
        async def receive():
            return messages.pop(0)

        await site.app(scope, receive, send)

    assert call(uploading, "/private", method="POST", headers=ANN).json()["length"] == 3 * size
    assert site.log[:4] == ["open", "user", "close", "open"]


def test_a_failure_counts_as_the_address_and_only_a_private_route_answers_it():
    site = Site()
    response = call(site.app, "/private")
    assert (response.status_code, response.json()) == (401, {"detail": "Who are you?"})
    assert site.log.count("user") == 1
    assert statuses(site.app, "/public", "/public") == [200, 429]
    assert site.log.count("open") == site.log.count("close")


def test_a_crash_leaves_public_routes_up_and_is_logged(caplog):
    assert statuses(Site().app, "/public", headers={"authorization": "crash"}) == [200]
    assert "the dependency in identify has raised OSError" in caplog.text


def test_overrides_apply():
    site = Site()
    site.app.dependency_overrides[site.current_user] = lambda: "bob"
    assert call(site.app, "/private").json()["user"] == "bob"
    assert [each.used for each in site.shield.usage_sync("user:bob")] == [1]


def test_a_denied_or_banned_address_never_reaches_it():
    site = Site(deny=["192.0.2.7"])
    site.shield.operator.ban("192.0.2.8")
    peers = ("192.0.2.7", "192.0.2.8")
    assert [call(site.app, "/private", peer=peer, headers=ANN).status_code for peer in peers] == [
        403,
        429,
    ]
    assert site.log == []


def test_it_sees_the_session_the_path_and_the_body():
    async def caller(request: Request, team: str):
        return Caller(f"{team}-{len(request.session)}-{(await request.body()).decode()}")

    app, shield = FastAPI(), Shield(identify=Depends(caller), limit="9/day")
    app.add_middleware(SessionMiddleware, secret_key="unused")
    shield.install(app)

    @app.post("/teams/{team}")
    async def post(request: Request):
        return [shield.caller(request).subject, (await request.body()).decode()]

    assert call(app, "/teams/red", method="POST", body=b"hi").json() == ["user:red-0-hi", "hi"]


def test_a_mounted_apps_middleware_still_decides_its_routes():
    async def current_user(request: Request):
        if "session" not in request.scope:
            raise BadCredential
        return Caller("ann")

    app = Shield(identify=Depends(current_user), limit="9/day").install(FastAPI())
    app.mount("/inner", inner := FastAPI())
    inner.add_middleware(SessionMiddleware, secret_key="unused")
    inner.get("/", dependencies=[Depends(current_user)])(ok)
    assert statuses(app, "/inner/") == [200]


def test_a_websocket_has_its_caller():
    site = Site()

    @site.app.websocket("/socket")
    async def socket(socket: WebSocket, _=Depends(site.current_user)):
        await socket.accept()
        await socket.send_text(site.shield.caller(socket).subject)
        await socket.close()

    with TestClient(site.app).websocket_connect("/socket", headers=dict(ANN)) as connection:
        assert (connection.receive_text(), site.log.count("user")) == ("user:ann", 1)


def test_a_form_parameter_is_an_error_at_start_up():
    def caller(token: Annotated[str, Form()]): ...

    with pytest.raises(PolicyError, match="takes a form or a body"):
        Shield(identify=Depends(caller))


def test_it_sees_its_route_and_what_an_earlier_dependency_has_set():
    tenant = ContextVar("tenant", default="public")

    async def choose_tenant():
        tenant.set("acme")

    async def current_user(request: Request):
        if request.scope["route"].path == "/admin":
            raise HTTPException(403)
        return Caller(tenant.get())

    app = Shield(identify=Depends(current_user), limit="9/day").install(FastAPI())
    app.get("/admin", dependencies=[Depends(current_user)])(ok)

    @app.get("/", dependencies=[Depends(choose_tenant)])
    async def home(user=Depends(current_user)):
        return user.subject

    assert (statuses(app, "/admin"), call(app).json()) == ([403], "user:acme")
