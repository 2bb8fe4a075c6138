"""Predicting which route will get a request, so that the middleware can decide the route's limits.

All rules are then decided together, in one decision. It also counts requests that never reach the
limit's dependency, such as those with a wrong credential (401) or a malformed body.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any

from starlette.datastructures import Headers
from starlette.types import Scope

from weirlock._asgi import route_tree
from weirlock._asgi.limit import DECORATORS, Limit, MeterReservation, decorator_error
from weirlock._asgi.route_tree import ANY, WEBSOCKET, Branch, Endpoint, folder_of
from weirlock._core.door import Door
from weirlock._core.internals import has_frontend
from weirlock._native import Rule


class RouteLimits:
    """The limits of one method of one route."""

    def __init__(
        self, table: "RouteTable", name: str, template: str, chains: Sequence[tuple[object, ...]]
    ) -> None:
        self._table = table
        self._name = name
        self._template = template
        self._chains = chains
        reservations = [last for *_, last in chains if isinstance(last, MeterReservation)]
        self.meters = {each.meter: None for each in reservations if each.door is table.door}
        self.rules: dict[Limit, Rule] = {}
        for *_, limit in chains:
            if isinstance(limit, Limit) and limit.door is table.door and limit not in self.rules:
                self.rules[limit] = self._bind(limit)
        self._decide_early([limit for limit in self.rules if not limit.is_late])

    def without(self, overridden: Container[object]) -> "RouteLimits":
        """These limits, less those that `dependency_overrides` keeps from running."""
        running = {chain[-1] for chain in self._chains if not any(c in overridden for c in chain)}
        rest = RouteLimits(self._table, self._name, self._template, ())
        rest.rules = self.rules
        rest._decide_early([limit for limit in self.decided if limit in running])
        return rest

    def rule_of(self, limit: Limit, scope: Scope) -> Rule:
        return self.rules.get(limit) or self._table.unforeseen(limit, scope)

    def _decide_early(self, limits: list[Limit]) -> None:
        self.decided = dict.fromkeys(limits)
        self.early = tuple(self.rules[limit] for limit in limits)

    def _bind(self, limit: Limit) -> Rule:
        if limit.rule.name:
            return limit.rule.on_route(self._template)
        earlier = sum(not other.rule.name for other in self.rules)
        rule = limit.rule.renamed(f"{self._name} #{earlier + 1}" if earlier else self._name)
        limit.door.expect(rule := rule.on_route(self._template), has_own_name=False)
        return rule


class RouteTable:
    """The limits of all of an app's routes. `on_change` gets the routes whenever they change."""

    def __init__(
        self,
        door: Door,
        app: Any,
        label: str,
        on_change: Callable[[Sequence[Endpoint | Branch]], None] = lambda _: None,
    ) -> None:
        self._on_change = on_change
        self.door = door
        self._app = app
        self._label = label
        self._unforeseen: dict[tuple[Limit, object, str], Rule] = {}
        self.none = RouteLimits(self, "", "", ())
        self.nodes: list[Endpoint | Branch] = []
        self._reader = route_tree.Reader()
        self._by_template: dict[str, list[Endpoint]] = {}
        self.by_method: dict[Endpoint, dict[str, RouteLimits]] = {}
        self._root = _Level(self, app, ())
        self.has_limits = False
        self.token_paths: frozenset[str] = frozenset()
        self.load()

    def load(self) -> None:
        """Read the app's routes again. This is cheap for routes that haven't changed."""
        self._has_frontend = has_frontend(getattr(self._app, "router", None))
        nodes = self._reader.read(getattr(self._app, "routes", ()))
        if nodes == self.nodes:
            return
        self.nodes, earlier, known = nodes, self._by_template, self.by_method
        self._by_template, self.by_method = {}, {}
        for node in route_tree.walk(nodes):
            if isinstance(node, Endpoint):
                if hasattr(node.function, DECORATORS):
                    raise decorator_error(reserves=False)
                self._by_template.setdefault(node.template, []).append(node)
        for template, twins in self._by_template.items():
            is_same = earlier.get(template) == twins
            for twin in twins:
                self.by_method[twin] = (
                    known[twin] if is_same else {m: self.limits_of(twin, m) for m in twin.methods}
                )
        self._root = _Level(self, self._app, nodes)
        self.has_limits = not self._root.is_empty
        self._on_change(nodes)

    def find(self, scope: Scope) -> RouteLimits:
        path = route_tree.route_path(scope) if scope.get("root_path") else scope["path"]
        return self._root.find(scope.get("method", WEBSOCKET), path, scope) or self.none

    def template_for(self, path: str) -> str | None:
        """The template of the route that serves `path`, or `ANY_PATH` if that can't be known."""
        router = getattr(self._app, "router", self._app)
        has_own_default = getattr(router, "default", None) != getattr(router, "not_found", ())
        if has_own_default or not self.nodes or self._has_frontend:
            return route_tree.ANY_PATH
        other = path.rstrip("/") if path.endswith("/") else f"{path}/"
        self.load()
        return route_tree.template_for(self.nodes, path) or route_tree.template_for(
            self.nodes, other
        )

    def limits_of(self, endpoint: Endpoint, method: str) -> RouteLimits:
        name = f"{method} {endpoint.template}{self._label}"
        # A route class with its own `matches`, such as for versions, can serve one path twice.
        twins = [
            twin for twin in self._by_template.get(endpoint.template, ()) if method in twin.methods
        ]
        if endpoint in twins[1:]:
            name += f" (route {twins.index(endpoint) + 1})"
        return RouteLimits(self, name, endpoint.template, endpoint.dependencies)

    def unforeseen(self, limit: Limit, scope: Scope) -> Rule:
        """The rule for a route that was added late, or that a rewritten path has reached."""
        function, method = scope.get("endpoint"), scope.get("method", WEBSOCKET)
        if (limit, function, method) not in self._unforeseen:
            self.load()
            rule = self._rule_in_sight(limit, function, method)
            if rule is None:
                # A wrapper hides the route from us, so name the rule after the route's function.
                where = (getattr(function, name, "") for name in ("__module__", "__qualname__"))
                name = f"{method} {scope['route'].path} in {'.'.join(where)}"
                template = scope.get("root_path", "") + scope["route"].path
                known = [(other,) for other, *key in self._unforeseen if key == [function, method]]
                rule = RouteLimits(self, name, template, [*known, (limit,)]).rules[limit]
            self._unforeseen[limit, function, method] = rule
        return self._unforeseen[limit, function, method]

    def _rule_in_sight(self, limit: Limit, function: object, method: str) -> Rule | None:
        for endpoint, by_method in self.by_method.items():
            if endpoint.function is function:
                for limits in by_method.values():
                    if limit in limits.rules:
                        return self.limits_of(endpoint, method).rules[limit]
        return None


class _Level:
    """One router's routes, in its order, up to the last that has a limit."""

    def __init__(self, table: RouteTable, app: object, nodes: Sequence[Endpoint | Branch]) -> None:
        self._app = app
        steps: list[_Step] = []
        for node in nodes:
            if isinstance(node, Branch):
                inner = node.app if hasattr(node.app, "dependency_overrides") else app
                steps.append((node, _Level(table, inner, node.children)))
            else:
                steps.append((node, table.by_method[node]))
        while steps and not _has_limits(steps[-1][1]):
            steps.pop()
        self.is_empty: bool = not steps
        self._steps = steps
        # Index the routes, so that a request tries only those that can match its exact path or,
        # failing that, its nearest folder. Each entry is filled in at its first request, because
        # filling all of them now would take quadratic time.
        endpoints = [node for node, _ in steps if isinstance(node, Endpoint)]
        self._by_path: _Index = dict.fromkeys(e.static_path for e in endpoints if e.static_path)
        self._by_folder: _Index = dict.fromkeys(["", *(e.folder for e in endpoints)])
        self._longest_folder = max(map(len, self._by_folder))

    def find(self, method: str, path: str, scope: Scope) -> RouteLimits | None:
        # Older routers' patterns end in `$`, which also matches before a final newline.
        plain = path.removesuffix("\n")
        steps = self._for_path(plain) if plain in self._by_path else self._for_folder(plain)
        for node, target in steps:
            if isinstance(target, dict):
                limits = target.get(method) or (method != WEBSOCKET and target.get(ANY))
                if limits and node.pattern.match(path):
                    overrides = getattr(self._app, "dependency_overrides", None)
                    return limits.without(overrides) if overrides else limits
            elif isinstance(node, Branch) and node.by_host:
                if node.pattern.match(Headers(scope=scope).get("host", "").split(":")[0]):
                    return target.find(method, path, scope)
            elif match := node.pattern.match(path):
                return target.find(method, "/" + match["path"], scope)
        return None

    def _for_path(self, path: str) -> list["_Step"]:
        if (steps := self._by_path[path]) is None:
            steps = self._by_path[path] = [
                (node, target)
                for node, target in self._steps
                if isinstance(node, Branch) or node.pattern.match(path)
            ]
        return steps

    def _for_folder(self, path: str) -> list["_Step"]:
        folder = folder_of(path[: self._longest_folder])
        while folder not in self._by_folder:
            folder = folder_of(folder[:-1])
        if (steps := self._by_folder[folder]) is None:
            steps = self._by_folder[folder] = [
                (node, target)
                for node, target in self._steps
                if isinstance(node, Branch)
                or (not node.static_path and folder.startswith(node.folder))
            ]
        return steps


_Step = tuple[Endpoint | Branch, _Level | dict[str, RouteLimits]]
_Index = dict[str, list[_Step] | None]


def _has_limits(target: _Level | dict[str, RouteLimits]) -> bool:
    if isinstance(target, _Level):
        return not target.is_empty
    return any(limits.rules for limits in target.values())
