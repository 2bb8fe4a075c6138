"""A page's images, styles, scripts and fonts have a bound of their own."""

import pytest
from fastapi import Depends, Response
from flask import Flask
from rigs.asgi import call, shielded, statuses
from rigs.processes import wait_until
from rigs.shop import IMAGE, NAVIGATION

from weirlock import Caller, Shield


def image():
    return Response(b"", media_type="image/png")


def site(limit="5/hour", **settings):
    app, shield = shielded(limit=limit, **settings)
    app.get("/img/{name}")(image)
    app.get("/avatars/{number}")(image)
    app.get("/search/{words}")(lambda: {})
    app.get("/private/{name}")(lambda: Response(status_code=401))
    app.get("/thumbs/{name}", dependencies=[Depends(shield.limit("2/hour"))])(image)
    return app, shield


def left(app):
    return int(call(app).headers["x-ratelimit-remaining"])


def test_parts_get_ten_times_the_limit_and_use_none_of_it(store):
    app, shield = site(**store)
    paths = [f"/img/{number}.png" for number in range(52)]
    assert statuses(app, *paths, headers=IMAGE) == [200] * 50 + [429] * 2
    (blocker,) = shield.operator.why("192.0.2.1").blocked_by
    assert "used up 50/hour" in blocker.detail
    assert "for images" in blocker.detail
    assert statuses(app, *["/"] * 6, headers=NAVIGATION) == [200] * 5 + [429]
    shield.operator.unblock("192.0.2.1")
    assert statuses(app, "/img/0.png", headers=IMAGE) == [200]


def test_a_page_that_takes_the_last_of_the_limit_gets_its_parts():
    app, _ = site("1/hour")
    assert statuses(app, "/", headers=NAVIGATION) == [200]
    assert statuses(app, "/img/a.png", "/img/b.png", headers=IMAGE) == [200, 200]


def test_a_route_is_learnt_from_its_response(store):
    app, shield = site(**store)
    assert statuses(app, *(f"/avatars/{n}" for n in range(20)), headers=IMAGE) == [200] * 20
    wait_until(lambda: all("parts" in u.limit for u in shield.operator.why("192.0.2.1").limits))
    assert left(app) == 4


@pytest.mark.parametrize(
    "path", ["/", "/search/{}", "/search/{}.png", "/search/a{}.woff2", "/private/{}.png"]
)
def test_claiming_to_be_an_image_gains_nothing(path):
    app, _ = site()
    paths = [path.format(number) for number in range(9)]
    assert [status == 429 for status in statuses(app, *paths, headers=IMAGE)] == [0] * 5 + [1] * 4


def test_a_false_claim_does_not_cost_other_visitors_their_images():
    app, _ = site()
    call(app, "/search/a.png", headers=IMAGE, peer="192.0.2.9")
    assert statuses(app, *["/"] * 5, headers=NAVIGATION) == [200] * 5
    assert statuses(app, *(f"/img/{n}.png" for n in range(20)), headers=IMAGE) == [200] * 20


@pytest.mark.parametrize(
    "headers", [{}, {**IMAGE, "authorization": "Bearer a"}, {**IMAGE, "x-api-key": "a"}]
)
def test_a_program_that_fetches_images_has_the_limit_as_it_is_written(headers):
    app, _ = site()
    assert statuses(app, *["/img/a.png"] * 6, headers=headers) == [200] * 5 + [429]


@pytest.mark.parametrize("headers", [{"referer": "http://shop.test/"}, {"accept": "image/*"}])
def test_parts_are_known_over_plain_http(headers):
    assert statuses(site()[0], *["/img/a.png"] * 9, headers=headers) == [200] * 9


def test_a_limit_that_names_a_route_counts_its_images():
    assert statuses(site()[0], *["/thumbs/a.png"] * 3, headers=IMAGE) == [200, 200, 429]


def test_a_billed_quota_counts_everything():
    app, _ = site("5/month", ledger=True, store="local://", identify=lambda _: Caller("ann"))
    assert statuses(app, *["/img/a.png"] * 6, headers=IMAGE) == [200] * 5 + [429]


def test_flask_learns_its_routes_too():
    app = Flask(__name__)
    Shield(limit="5/hour").install(app)
    app.add_url_rule("/photo/<n>", "photo", lambda n: ("", {"content-type": "image/png"}))
    app.add_url_rule("/page/<n>", "page", lambda n: "")
    client = app.test_client()
    assert {client.get(f"/photo/{n}", headers=IMAGE).status_code for n in range(20)} == {200}
    pages = [client.get(f"/page/{n}.png", headers=IMAGE).status_code for n in range(6)]
    assert pages == [200] * 5 + [429]
