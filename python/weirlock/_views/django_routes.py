"""Django's routes."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from django.urls import URLResolver, get_resolver

from weirlock._views.routes import ANY_METHOD, Decorator, Route, template_of

_GROUP = re.compile(r"\(\?P<(\w+)>((?:[^()]|\([^()]*\))*)\)")

_owners = WeakValueDictionary[tuple[str, int], Any]()
"""The first limit with each name. A generic view may have a limit of its own at each URL."""


class DjangoRoute(Route):
    def methods(self) -> list[str]:
        names = getattr(self.view_class, "http_method_names", ())
        own = [name.upper() for name in names if name not in ("head", "options")]
        return [method for method in own if self.handler_of(method)] or [ANY_METHOD]

    def name_for(self, decorator: Decorator, method: str | None) -> str:
        """By the view, which several URLs may lead to, as in each of a site's languages."""
        name = self._name_of_view(decorator, method)
        first = _owners.setdefault((name, decorator.number), decorator.limit)
        return name if first is decorator.limit else f"{name} at {self.template}"

    def _name_of_view(self, decorator: Decorator, method: str | None) -> str:
        function = decorator.function.rpartition(".")[2]
        if not self.view_class:
            return f"{decorator.module}.{function}"
        if decorator.is_hidden and function != self.view_class.__name__:
            method = function
        return ".".join(
            filter(None, (self.view_class.__module__, self.view_class.__name__, method))
        )


def route_of(request: Any) -> DjangoRoute:
    match = request.resolver_match
    return _route(match.route, match.func) if match else _route("<path:path>", None)


def all_routes() -> Iterator[DjangoRoute]:
    return _routes_in(get_resolver().url_patterns, "")


def _routes_in(patterns: Iterable[Any], prefix: str) -> Iterator[DjangoRoute]:
    for each in patterns:
        pattern = prefix + str(each.pattern).removeprefix("^")
        if isinstance(each, URLResolver):
            yield from _routes_in(each.url_patterns, pattern)
        else:
            yield _route(pattern, each.callback)


@lru_cache(maxsize=4096)
def _route(pattern: str, view: object) -> DjangoRoute:
    pattern = _GROUP.sub(_parameter, pattern)
    pattern = re.sub(r"^\^|\$$|\\Z$|(?<=/)\?|\\", "", pattern)
    return DjangoRoute("/" + template_of(pattern), view)


def _parameter(group: re.Match[str]) -> str:
    return f"<path:{group[1]}>" if group[2] in (".*", ".+") else f"<{group[1]}>"
