"""That project's own tests, which `manage.py test` runs."""

import asyncio
import base64
from unittest import mock

from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.test import RequestFactory, TestCase, modify_settings, override_settings
from mysite import urls
from rest_framework.authentication import BasicAuthentication
from rest_framework.authtoken.models import Token
from rest_framework.test import APIRequestFactory, force_authenticate

from weirlock.django import shield

ORIGIN = {"origin": "https://shop.example"}


def policy(**keys):
    return override_settings(WEIRLOCK={**settings.WEIRLOCK, **keys})


class Site(TestCase):
    def setUp(self):
        self.ann = User.objects.create_superuser("ann", password="right")
        self.token = Token.objects.create(user=self.ann).key
        self.subject = f"user:{self.ann.pk}"

    def statuses(self, *requests, **headers):
        split = (each.rpartition(" ") for each in requests)
        send = self.client.generic
        return [
            send(method or "GET", path, headers=headers).status_code for method, _, path in split
        ]

    def log_in(self, password, username="ann"):
        form = {"username": username, "password": password}
        return self.client.post("/admin/login/", form).status_code


class Views(Site):
    def test_strangers_count_by_address_even_where_there_is_no_view(self):
        assert self.statuses(*["/missing"] * 31, "/who")[-3:] == [404, 429, 429]

    def test_a_signed_in_user_is_the_caller(self):
        self.client.force_login(self.ann)
        assert set(self.statuses(*["/who"] * 40)) == {200}
        shield.operator.ban(self.subject)
        assert self.statuses("/who") == [429]

    def test_decorators(self):
        assert self.statuses(*["/search"] * 5, "POST /search") == [200] * 5 + [429]
        assert self.statuses("/items/1", "/items/2", "/items/1") == [200, 200, 429]
        assert self.statuses("/page", "HEAD /page", "/prices", "/prices") == [200, 429, 200, 429]

    def test_each_of_a_list_of_method_decorators_counts_once(self):
        assert self.statuses(*["/notes"] * 3, "/page") == [200, 200, 429, 200]
        used = {each.limit: each.used for each in shield.usage_sync("127.0.0.1")}
        assert (used["2/day"], used["7/day"]) == (2, 2)

    async def test_the_async_client(self):
        await self.async_client.aforce_login(self.ann)
        assert (await self.async_client.get("/who")).json() == {"caller": self.subject}
        found = [await self.async_client.get(path) for path in ("/items/1", "/items/1", "/missing")]
        assert [each.status_code for each in found] == [200, 429, 404]
        assert found[2].headers["x-ratelimit-limit"] == "600"

    async def test_an_async_stream_keeps_its_slot_to_its_end(self):
        first, second = [await self.async_client.get("/stream") for _ in "ab"]
        assert [chunk async for chunk in first.streaming_content] == [b"chunk"]
        assert (second.status_code, (await self.async_client.get("/stream")).status_code) == (
            429,
            200,
        )

    def test_a_generic_view_has_a_count_at_each_url(self):
        assert self.statuses("/old", "/old", "/older") == [302, 429, 302]

    def test_a_public_page_does_not_come_to_vary_by_cookie(self):
        assert "cookie" not in self.client.get("/who").get("vary", "").lower()

    async def test_a_stream_that_never_begins_frees_its_slot(self):
        for _ in "ab":
            unread = await asyncio.create_task(self.async_client.get("/stream"))
            await asyncio.sleep(0)
            assert unread.status_code == 200

    def test_a_hold_is_refused_in_words(self):
        assert self.statuses("/summary") == [200]
        assert self.client.get("/summary").json()["violated-policies"] == ["words"]

    def test_a_request_factory_needs_no_middleware(self):
        assert urls.summary(RequestFactory().get("/summary")).status_code == 200
        found = [urls.search(RequestFactory().get("/search")).status_code for _ in range(6)]
        assert found[-2:] == [200, 429]

    @policy(mode="off")
    def test_limits_can_be_switched_off(self):
        assert self.statuses("/summary", "/summary", "/page", "/page") == [200] * 4

    @policy(limit="1/day")
    def test_cors_applies_wherever_the_middleware_stands(self):
        ours = "weirlock.django.Middleware"
        others = [each for each in settings.MIDDLEWARE if each != ours]
        self.statuses("/who")
        for middleware in ([ours, *others], [*others, ours]):
            for path in ("/who", "/missing"):
                with override_settings(MIDDLEWARE=middleware):
                    response = self.client_class().get(path, headers=ORIGIN)
                assert (response.status_code, response["access-control-allow-origin"]) == (429, "*")
                assert "retry-after" in response["access-control-expose-headers"].lower()

    def test_the_urlconf_may_have_a_handler(self):
        def handler(request, error):
            return HttpResponse(error.decision.rule, status=429)

        with mock.patch.object(urls, "handler429", handler, create=True):
            response = [self.client.get("/page") for _ in "ab"][1]
        assert (response.content, "retry-after" in response) == (b"mysite.urls.Page", True)


class Logins(Site):
    def test_the_admin_stops_guesses_and_then_the_right_password(self):
        assert [self.log_in("wrong") for _ in range(11)][-2:] == [200, 429]
        assert (self.log_in("right"), self.log_in("wrong", "bob")) == (429, 200)

    @modify_settings(MIDDLEWARE={"append": "mysite.urls.checks_passwords"})
    def test_a_middleware_that_checks_passwords_is_guarded(self):
        assert self.statuses("/who", password="right") == [200]
        assert self.statuses(*["/who"] * 11, password="wrong")[-2:] == [401, 429]

    @override_settings(
        AUTHENTICATION_BACKENDS=["weirlock.django.LoginBackend", "mysite.urls.RaisingBackend"]
    )
    @mock.patch.object(urls.Orders, "authentication_classes", [BasicAuthentication])
    def test_a_backend_that_raises_is_guarded(self):
        header = "Basic " + base64.b64encode(b"ann:wrong").decode()
        assert self.statuses(*["/orders"] * 11, authorization=header)[-2:] == [401, 429]

    def test_right_passwords_are_free(self):
        assert {self.log_in("right") for _ in range(15)} == {302}

    @mock.patch.object(urls.Orders, "authentication_classes", [BasicAuthentication])
    def test_basic_authentication_is_guarded_too(self):
        def statuses(password, count):
            header = "Basic " + base64.b64encode(f"ann:{password}".encode()).decode()
            return self.statuses(*["/orders"] * count, authorization=header)

        assert set(statuses("right", 40)) == {200}
        assert statuses("wrong", 12)[::11] == [401, 429]


class RestFramework(Site):
    def test_a_token_names_the_caller_with_one_query(self):
        token = {"authorization": f"Token {self.token}"}
        with self.assertNumQueries(40):
            assert set(self.statuses(*["/orders"] * 40, **token)) == {200}
        assert self.statuses("POST /orders", **token) == [200]
        refusal = self.client.post("/orders", headers=token)
        assert refusal.json()["violated-policies"] == ["mysite.urls.Orders.post"]
        assert "retry-after" in refusal

    def test_wrong_tokens_count_as_the_address_and_stop_no_user(self):
        assert self.statuses(*["/orders"] * 31, authorization="Token wrong")[-2:] == [401, 429]
        assert self.statuses("/orders", authorization=f"Token {self.token}") == [200]

    def test_a_limit_outside_the_view_waits_for_the_token(self):
        assert self.statuses("/outside", "/outside") == [200, 429]
        assert self.statuses("/outside", authorization=f"Token {self.token}") == [200]

    def test_its_request_factory_works(self):
        def post():
            force_authenticate(request := APIRequestFactory().post("/orders"), self.ann)
            return urls.Orders.as_view()(request).status_code

        assert (post(), post()) == (200, 429)
        assert {each.rule: each.used for each in shield.usage_sync(self.subject)}["words"] == 3


@policy(identify="mysite.api.identify")
class Ninja(Site):
    def test_a_token_names_the_caller_with_one_query(self):
        with self.assertNumQueries(6):
            found = self.statuses(*["/api/reports"] * 6, authorization=f"Bearer {self.token}")
        assert found == [200] * 5 + [429]
        assert {each.rule: each.used for each in shield.usage_sync(self.subject)}["site"] == 6
        assert self.statuses("/api/reports", authorization="Bearer wrong") == [401]
