"""The views of a project that `test_django.py` makes with `startproject`."""

from django.contrib import admin
from django.contrib.auth import authenticate
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path, re_path
from django.utils.decorators import method_decorator
from django.views import View
from django.views.generic import RedirectView
from mysite.api import api
from mysite.views import search
from rest_framework.decorators import api_view
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.views import APIView

from weirlock.django import shield


def who(request):
    caller = shield.caller(request)
    return JsonResponse({"caller": caller and caller.subject})


def summary(request):
    with shield.hold("words", request, cost=3):
        return HttpResponse()


@shield.limit("1/day", by="path.id")
async def item(request, id):
    return HttpResponse()


@method_decorator(shield.limit("1/day"), name="dispatch")
class Page(View):
    def get(self, request):
        return HttpResponse()


@shield.limit(concurrent=1)
async def stream(request):
    async def chunks():
        yield "chunk"

    return StreamingHttpResponse(chunks())


class Notes(View):
    @method_decorator([shield.limit("2/day"), shield.limit("7/day")])
    async def get(self, request):
        return HttpResponse()


class Orders(APIView):
    permission_classes = (IsAuthenticated,)

    def get(self, request):
        return Response({"caller": shield.caller(request).subject})

    @shield.limit("1/day")
    def post(self, request):
        with shield.hold("words", request, cost=3):
            return Response()


@api_view()
@shield.limit("1/day")
def prices(request):
    return Response()


@shield.limit("1/day")
@api_view()
def outside(request):
    return Response()


def checks_passwords(get_response):
    def middleware(request):
        user = authenticate(request, username="ann", password=request.headers["password"])
        return get_response(request) if user else HttpResponse(status=401)

    return middleware


class RaisingBackend:
    def authenticate(self, request, username, password):
        raise AuthenticationFailed


urlpatterns = [
    path("outside", outside),
    path("old", shield.limit("1/day")(RedirectView.as_view(url="/"))),
    path("older", shield.limit("1/day")(RedirectView.as_view(url="/"))),
    path("admin/", admin.site.urls),
    path("api/", api.urls),
    path("search", search),
    path("who", who),
    path("summary", summary),
    re_path(r"^items/(?P<id>\d+)$", item),
    path("page", Page.as_view()),
    path("notes", Notes.as_view()),
    path("stream", stream),
    path("orders", Orders.as_view()),
    path("prices", prices),
]
