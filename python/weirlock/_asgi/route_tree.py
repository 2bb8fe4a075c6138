"""An app's routes, as plain data."""

import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from re import Pattern
from typing import Any

from starlette.routing import Host, Match, Mount, WebSocketRoute
from starlette.types import Scope

from weirlock._core import internals

WEBSOCKET = "WEBSOCKET"
ANY = "*"
ANY_PATH = "/{path:path}"


@dataclass(frozen=True, eq=False)
class Endpoint:
    template: str
    """The full path, with the prefixes of routers and mounts."""
    pattern: Pattern[str]
    """Matches what the enclosing mount leaves of the path."""
    static_path: str | None
    """The one text that `pattern` is meant to match, if it has no parameters."""
    folder: str
    """The fixed start of the path, up to a slash: "/users/" for "/users/{id}"."""
    methods: frozenset[str]
    function: object
    declared: object
    """The framework's route object."""
    dependencies: Sequence[tuple[object, ...]]
    """One chain for each dependency: `(a, b)` if the route depends on `a`, and `a` on `b`."""


@dataclass(frozen=True, eq=False)
class Branch:
    """A `Mount` or a `Host`. A request that it matches never reaches a later route."""

    template: str
    pattern: Pattern[str]
    by_host: bool
    route: Any
    """Starlette's route object. Unlike `app` below, `route.app` includes any middleware."""
    app: object
    children: Sequence["Endpoint | Branch"]


class Reader:
    """Turns routes into nodes. Later calls reuse the nodes of routes that haven't changed."""

    def __init__(self) -> None:
        # Routes can't be hashed, so the key has their `id`. The value keeps the route alive, so
        # that no other object gets the same `id`.
        self._known: dict[tuple[int, str], tuple[Any, list[Any], list[Endpoint | Branch]]] = {}

    def read(self, routes: Iterable[Any], prefix: str = "") -> list[Endpoint | Branch]:
        nodes: list[Endpoint | Branch] = []
        for route in list(routes):
            known, contents = self._known.get((id(route), prefix)), _contents(route)
            if known is None or not _are_same(known[1], contents):
                inner = internals.routes_in(route)
                found = [node for each in inner if (node := self._node(*each, prefix))]
                known = self._known[id(route), prefix] = route, contents, found
            nodes += known[2]
        return nodes

    def _node(self, route: Any, original: Any, prefix: str) -> Endpoint | Branch | None:
        if isinstance(original, Host | Mount):
            by_host = isinstance(original, Host)
            template = route.host + prefix if by_host else prefix + route.path
            pattern = route.host_regex if by_host else route.path_regex
            children = self.read(_routes_in(route), template)
            return Branch(template, pattern, by_host, route, unwrapped(route.app), children)
        if (pattern := getattr(route, "path_regex", None)) is None:
            return None
        is_websocket = isinstance(original, WebSocketRoute)
        ignores_case = getattr(pattern, "flags", 0) & re.IGNORECASE
        return Endpoint(
            template=prefix + route.path,
            pattern=pattern,
            static_path=None if pattern.groups else route.path,
            folder="" if ignores_case else folder_of(route.path.partition("{")[0]),
            methods=frozenset([WEBSOCKET] if is_websocket else route.methods or [ANY]),
            function=route.endpoint,
            declared=original,
            dependencies=list(_chains(internals.dependant_of(route, original), ())),
        )


def _routes_in(mount: Any) -> Any:
    return mount.routes or getattr(unwrapped(mount.app), "routes", ())


def _contents(route: Any) -> list[Any]:
    """The routes in a mount or an included router: a cheap way to see if it has changed."""
    if hasattr(route, "endpoint"):
        return []
    if isinstance(route, Host | Mount):
        routes = _routes_in(route)
    elif router := internals.included_router(route):
        routes = router.routes
    else:
        # We can't tell whether it has changed. A new object makes it count as changed.
        return [object()]
    return [*routes, *(inner for each in routes for inner in _contents(each))]


def _are_same(earlier: list[Any], later: list[Any]) -> bool:
    return len(earlier) == len(later) and all(map(operator.is_, earlier, later))


def walk(nodes: Iterable[Endpoint | Branch]) -> Iterator[Endpoint | Branch]:
    for node in nodes:
        yield node
        if isinstance(node, Branch):
            yield from walk(node.children)


def branches(nodes: Iterable[Endpoint | Branch]) -> Iterator[Branch]:
    return (node for node in walk(nodes) if isinstance(node, Branch))


def template_for(nodes: Iterable[Endpoint | Branch], path: str, method: str = ANY) -> str | None:
    for node in nodes:
        if isinstance(node, Branch) and node.by_host:
            return ANY_PATH
        if match := node.pattern.match(path):
            if isinstance(node, Branch):
                inner = "/" + match["path"]
                return template_for(node.children, inner, method) if node.children else ANY_PATH
            if method == ANY or node.methods & {method, ANY}:
                return node.template
    return None


def way_to(
    nodes: Iterable[Endpoint | Branch], scope: Scope
) -> Iterator[tuple[Endpoint | Branch, Scope]]:
    """The mounts that the request will enter, and then its route, each with its path parameters."""
    path, method = route_path(scope), scope.get("method", WEBSOCKET)
    methods = {method} if method == WEBSOCKET else {method, ANY}
    for node in nodes:
        if isinstance(node, Branch):
            kind, changes = node.route.matches(scope)
            if kind == Match.FULL:
                yield node, changes["path_params"]
                yield from way_to(node.children, {**scope, **changes})
                return
        elif node.methods & methods and (match := node.pattern.match(path)):
            yield node, match.groupdict()
            return


def folder_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


def without_converters(template: str) -> str:
    return re.sub(r":\w+}", "}", template)


def route_path(scope: Scope) -> str:
    """What a router matches: the path without the root path."""
    path: str = scope["path"]
    root = scope.get("root_path")
    if root and path.startswith(root) and path[len(root) : len(root) + 1] in ("", "/"):
        return path[len(root) :]
    return path


def layers(app: Any) -> list[Any]:
    """`app` and each app inside it, outermost first. A middleware usually keeps it as `.app`."""
    found = [app]
    while len(found) <= 32 and not hasattr(app, "routes") and hasattr(app, "app"):
        found.append(app := app.app)
    return found


def unwrapped(app: Any) -> object:
    """The app inside any middleware."""
    return layers(app)[-1]


def _chains(dependant: Any, chain: tuple[object, ...]) -> Iterator[tuple[object, ...]]:
    for child in dependant.dependencies if dependant else ():
        yield (*chain, child.call)
        yield from _chains(child, (*chain, child.call))
