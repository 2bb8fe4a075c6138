"""`weirlock routes`: each of an app's routes, with the limits that apply."""

import inspect
import json
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from weirlock._asgi import route_tree
from weirlock._asgi.installation import Installation, installations
from weirlock._asgi.route_limits import RouteTable
from weirlock._asgi.route_tree import ANY, WEBSOCKET, Branch, Endpoint
from weirlock._core.door import Door
from weirlock._core.frameworks import is_django, is_flask, is_wsgi, takes
from weirlock._core.login import LoginGuard
from weirlock._core.test_runners import Tests
from weirlock._native import Engine, PolicyError
from weirlock._views.listing import views_of
from weirlock._views.routes import Route as View


@dataclass
class Applied:
    rule: str
    limit: str
    shadow: bool
    some_paths: bool

    def __str__(self) -> str:
        notes = ["shadow"] * self.shadow + ["some paths only"] * self.some_paths
        return f"{self.rule}: {self.limit}" + "".join(f" ({note})" for note in notes)


@dataclass
class Route:
    method: str
    path: str
    exempt: bool = False
    limits: list[Applied] = field(default_factory=list)


def report_routes(target: str, is_factory: bool, as_json: bool) -> int:
    """Print the report for `module:app`, and return the exit status."""
    # Importing the app builds its shield, which must not make a store.
    Tests.are_announced = True
    sys.path.insert(0, "")
    try:
        with redirect_stdout(sys.stderr):
            app = pkgutil.resolve_name(target if ":" in target else f"{target}:app")
            if is_factory and not takes(app, 0):
                print(
                    f"error: {target} is not a function without arguments, as --factory requires",
                    file=sys.stderr,
                )
                return 2
            app = app() if is_factory else app
    except (ImportError, AttributeError, ValueError) as error:
        cause = "" if isinstance(error, PolicyError) else f"can't import {target}: "
        print(f"error: {cause}{error}", file=sys.stderr)
        return 2
    if tables := [installation.routes for installation in _installations(app)]:
        doors, routes = [table.door for table in tables], list(_routes(tables))
    else:
        doors, views = views_of(app)
        routes = [_view(doors, view, method) for view in views for method in view.methods()]
    if not doors:
        print(f"error: {target} {_why_no_routes(app)}", file=sys.stderr)
        return 1

    used = {applied.rule for route in routes for applied in route.limits}
    unused = [name for door in doors for name, *_ in door.engine.rules() if name not in used]
    report = {"routes": [*map(asdict, routes)], "unmatched_rules": unused}
    text = json.dumps(report, indent=2) if as_json else "\n".join(_lines(routes, unused))
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Keep Python from flushing to it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _why_no_routes(app: object) -> str:
    if takes(app, 0):
        return "is a function: if it makes the app, add --factory"
    if is_django(app):
        return 'has no shield: add "weirlock.django.Middleware" to MIDDLEWARE'
    if is_wsgi(app) and not is_flask(app):
        return "is a WSGI app, whose routes can't be listed: `weirlock check` lists the rules"
    return "has no shield: call shield.install(app)"


def _installations(app: object) -> list[Installation]:
    return installations(app) or installations(route_tree.unwrapped(app))


def _routes(tables: list[RouteTable]) -> Iterator[Route]:
    for node in route_tree.walk(tables[0].nodes):
        if isinstance(node, Endpoint):
            implied = {"HEAD"} if "GET" in node.methods else set()
            for method in sorted(node.methods - implied):
                yield _route(tables, Route(method, node.template), node)
        elif isinstance(node, Branch) and not node.children:
            yield _route(tables, Route(ANY, node.template + "/{path:path}"), None)


def _route(tables: list[RouteTable], route: Route, endpoint: Endpoint | None) -> Route:
    for table in tables:
        engine = table.door.engine
        _add_policys_rules(engine, route)
        own = table.limits_of(endpoint, route.method) if endpoint else table.none
        metered = [rule for meter in own.meters for rule in engine.rules(meter)]
        guards = [each for each in _login_guards(endpoint) if each._door is table.door]
        guarded = [(*rule, engine.is_shadow()) for each in guards for rule in each._native.rules()]
        described = [*map(engine.describe, own.rules.values()), *metered, *guarded]
        route.limits += [Applied(*rule, some_paths=False) for rule in described]
    return route


def _view(doors: list[Door], view: View, method: str) -> Route:
    route = Route(method, view.template)
    for door in doors:
        _add_policys_rules(door.engine, route)
        own = map(door.engine.describe, view.rules(door, method).values())
        route.limits += [Applied(*rule, some_paths=False) for rule in own]
    return route


def _add_policys_rules(engine: Engine, route: Route) -> None:
    method = "GET" if route.method == WEBSOCKET else route.method
    matching = engine.rules_for(method, route.path[route.path.find("/") :])
    route.exempt |= matching is None
    route.limits += [Applied(*rule, some_paths=not wholly) for rule, wholly in matching or ()]


def _login_guards(endpoint: Endpoint | None) -> list[LoginGuard]:
    """Find a route's login guards. They aren't dependencies, so search its functions' variables."""
    if endpoint is None:
        return []
    functions = [endpoint.function, *(chain[-1] for chain in endpoint.dependencies)]
    named = (each for function in functions for each in _named_by(function, depth=2))
    return list(dict.fromkeys(each for each in named if isinstance(each, LoginGuard)))


def _named_by(function: Any, depth: int) -> Iterator[object]:
    """Yield the globals and closure variables that `function` uses, and their attributes.

    Functions among them are searched too, `depth` levels deep.
    """
    if not inspect.isfunction(function := inspect.unwrap(getattr(function, "__func__", function))):
        return
    names = function.__code__.co_names
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value.
            found.append(cell.cell_contents)
    found += [inspect.getattr_static(each, name, None) for each in found for name in names]
    for each in found:
        yield each
        if depth and inspect.isfunction(each):
            yield from _named_by(each, depth - 1)


def _lines(routes: list[Route], unused: list[str]) -> Iterator[str]:
    width = max((len(f"{route.method} {route.path}") for route in routes), default=0)
    for route in routes:
        lines = [*map(str, route.limits)] or ["exempt" if route.exempt else "NO LIMIT"]
        for index, line in enumerate(lines):
            yield f"{'' if index else f'{route.method} {route.path}':{width}}  {line}"
    if unused:
        yield f"\nRules that match no route: {', '.join(unused)}"
