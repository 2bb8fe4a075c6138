"""The manual's recipes, in a new Django project with the admin, REST framework and Ninja."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rigs.manual import recipes
from rigs.postgres import PASSWORD
from rigs.server import AppServer

PAGE = "protect-flask-or-django.md"
OTHER_SETTINGS = """
WEIRLOCK["rules"] = [{"name": "words", "meter": "words", "limit": "5/day"}]
INSTALLED_APPS += ["rest_framework", "rest_framework.authtoken"]
MIDDLEWARE.insert(0, "corsheaders.middleware.CorsMiddleware")
CORS_ALLOW_ALL_ORIGINS, CORS_EXPOSE_HEADERS = True, ["X-Own"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
"""
FIND_ACCOUNT = """
from django.contrib.auth.models import User
def find_account(token): return User.objects.filter(auth_token__key=token).first()
"""


def run(folder, *command):
    done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def add(file, *texts):
    with file.open("a") as opened:
        opened.write("\n".join(texts))


@pytest.fixture
def site(tmp_path):
    run(tmp_path, "-m", "django", "startproject", "mysite", ".")
    site = shutil.copytree(
        Path(__file__).with_name("django_site"), tmp_path / "mysite", dirs_exist_ok=True
    )
    settings, view = recipes(PAGE, "Django")
    more = [*recipes(PAGE, "The admin, and other logins"), *recipes(PAGE, "Django REST framework")]
    add(site / "settings.py", settings, *more, OTHER_SETTINGS)
    add(site / "views.py", "from django.http import JsonResponse", view)
    add(site / "api.py", FIND_ACCOUNT, *recipes(PAGE, "Django Ninja"))
    return site


def test_the_projects_own_tests_pass_and_leave_no_table(site, tmp_path):
    assert "Ran 24 tests" in run(tmp_path, "manage.py", "test")
    assert not list(tmp_path.glob("tables/**/*.table"))


def test_the_routes_are_listed(site, weirlock):
    add(site / "settings.py", 'WEIRLOCK["rules"] += [{"match": "/typo", "limit": "1/day"}]')
    report = " ".join(weirlock("routes", "mysite.wsgi:application").stdout.split())
    assert "mysite.urls.item: 1/day" in report.partition("* /items/{id}")[2].partition(" /page")[0]
    assert "mysite.urls.Orders.post" in report.partition("POST /orders")[2]
    assert report.endswith("Rules that match no route: match /typo")


WRAPPED = """
from django.contrib.auth.models import User
from weirlock import Shield
def identify(request): User.objects.count()
async def identify_async(request): await User.objects.acount()
wrapped = Shield(limit="99/day", identify=identify).install(application)
wrapped_async = Shield(limit="99/day", identify=identify_async).install(application)
"""


@pytest.mark.parametrize("app", ["application", "wrapped", "wrapped_async"])
def test_identify_on_asgi_recovers_when_postgres_restarts(site, tmp_path, postgres, app):
    name = postgres.new_database().rpartition("/")[2]
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": name, "HOST": "127.0.0.1"}
    database |= {"PORT": postgres.port, "USER": "app", "PASSWORD": PASSWORD}
    add(site / "settings.py", f"DATABASES = {{'default': {database}}}\n")
    if app == "application":
        add(site / "settings.py", 'WEIRLOCK["identify"] = "mysite.asgi.identify"')
    add(site / "asgi.py", WRAPPED)
    run(tmp_path, "manage.py", "migrate")
    with AppServer(tmp_path, app=f"mysite.asgi:{app}") as server:
        assert server.get("/who").status_code == 200
        postgres.kill()
        postgres.start()
        assert server.get("/who").status_code == 200
