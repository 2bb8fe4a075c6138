"""Foreseeing which route will get a request, so that its limits can be decided in the middleware.

That makes one decision of all rules, and counts requests that never reach their dependencies, such
as a 401 or a malformed body.
"""

from collections.abc import Container, Sequence
from typing import Any

from starlette.datastructures import Headers
from starlette.types import Scope

from weirlock import _route_tree
from weirlock._door import Door
from weirlock._limit import Limit
from weirlock._native import Rule
from weirlock._route_tree import ANY, WEBSOCKET, Branch, Endpoint


class RouteLimits:
    """The limits of one method of one route."""

    def __init__(
        self, table: "RouteTable", name: str, chains: Sequence[tuple[object, ...]]
    ) -> None:
        self._table = table
        self._name = name
        self._chains = chains
        self.rules: dict[Limit, Rule] = {}
        for *_, limit in chains:
            if isinstance(limit, Limit) and limit.door is table.door and limit not in self.rules:
                self.rules[limit] = self._bind(limit)
        if len(self.rules) > 1 and any(limit.by or limit.cost for limit in self.rules):
            self.rules = {limit: rule.held() for limit, rule in self.rules.items()}
        self._decide_early([limit for limit in self.rules if not (limit.by or limit.cost)])

    def without(self, overridden: Container[object]) -> "RouteLimits":
        """These limits, less those that `dependency_overrides` keeps from running."""
        running = {chain[-1] for chain in self._chains if not any(c in overridden for c in chain)}
        rest = RouteLimits(self._table, self._name, ())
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
            return limit.rule
        earlier = sum(not other.rule.name for other in self.rules)
        rule = limit.rule.renamed(f"{self._name} #{earlier + 1}" if earlier else self._name)
        limit.door.engine.expect(rule)
        return rule


class RouteTable:
    """The limits of all of an app's routes."""

    def __init__(self, door: Door, app: Any, label: str) -> None:
        self.door = door
        self._app = app
        self._label = label
        self._unforeseen: dict[tuple[Limit, object, str], Rule] = {}
        self.none = RouteLimits(self, "", ())
        self.load()

    def load(self) -> None:
        self.nodes = _route_tree.read(getattr(self._app, "routes", ()))
        self._by_template: dict[str, list[Endpoint]] = {}
        for node in _route_tree.walk(self.nodes):
            if isinstance(node, Endpoint):
                self._by_template.setdefault(node.template, []).append(node)
        self._root = _Level(self, self._app, self.nodes)

    def find(self, scope: Scope) -> RouteLimits:
        if self._root.is_empty:
            return self.none
        path: str = scope["path"]
        root = scope.get("root_path")
        if root and path.startswith(root) and path[len(root) : len(root) + 1] in ("", "/"):
            path = path[len(root) :]
        return self._root.find(scope.get("method", WEBSOCKET), path, scope) or self.none

    def limits_of(self, endpoint: Endpoint, method: str) -> RouteLimits:
        name = f"{method} {endpoint.template}{self._label}"
        # A route class with its own `matches`, such as for versions, can serve one path twice.
        twins = [
            twin for twin in self._by_template.get(endpoint.template, ()) if method in twin.methods
        ]
        if endpoint in twins[1:]:
            name += f" (route {twins.index(endpoint) + 1})"
        return RouteLimits(self, name, endpoint.dependencies)

    def unforeseen(self, limit: Limit, scope: Scope) -> Rule:
        """The rule for a route that was added late, or that a rewritten path has reached."""
        function, method = scope.get("endpoint"), scope.get("method", WEBSOCKET)
        if (limit, function, method) not in self._unforeseen:
            self.load()
            endpoints = (n for n in _route_tree.walk(self.nodes) if isinstance(n, Endpoint))
            own = (self.limits_of(e, method) for e in endpoints if e.function is function)
            rule = next((each.rules[limit] for each in own if limit in each.rules), None)
            if rule is None:
                # The route is out of sight, behind a wrapper, so its function stands in for it.
                where = (getattr(function, name, "") for name in ("__module__", "__qualname__"))
                name = f"{method} {scope['route'].path} in {'.'.join(where)}"
                known = [(other,) for other, *key in self._unforeseen if key == [function, method]]
                rule = RouteLimits(self, name, [*known, (limit,)]).rules[limit]
            self._unforeseen[limit, function, method] = rule
        return self._unforeseen[limit, function, method]


class _Level:
    """One router's routes, in its order, up to the last that has a limit."""

    def __init__(self, table: RouteTable, app: object, nodes: Sequence[Endpoint | Branch]) -> None:
        self._app = app
        steps: list[tuple[Endpoint | Branch, _Level | dict[str, RouteLimits]]] = []
        needed = 0
        for node in nodes:
            if isinstance(node, Branch):
                inner = node.app if hasattr(node.app, "dependency_overrides") else app
                level = _Level(table, inner, node.children)
                steps.append((node, level))
                needed = needed if level.is_empty else len(steps)
            else:
                by_method = {method: table.limits_of(node, method) for method in node.methods}
                steps.append((node, by_method))
                needed = len(steps) if any(each.rules for each in by_method.values()) else needed
        del steps[needed:]
        self.is_empty: bool = not steps
        # Most requests are for a path without parameters, and need try only what can match that.
        statics = {n.static_path for n, _ in steps if isinstance(n, Endpoint) and n.static_path}
        self._open = [s for s in steps if isinstance(s[0], Branch) or not s[0].static_path]
        self._by_path = {
            path: [s for s in steps if isinstance(s[0], Branch) or s[0].pattern.match(path)]
            for path in statics
        }

    def find(self, method: str, path: str, scope: Scope) -> RouteLimits | None:
        # Older routers' patterns end in `$`, which lets a final newline by.
        for node, target in self._by_path.get(path.removesuffix("\n"), self._open):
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
