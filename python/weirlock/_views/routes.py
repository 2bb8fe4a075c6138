"""A framework's routes as plain data, and the rules that their views' decorators stand for."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from weirlock._asgi.limit import DECORATORS, Limit
from weirlock._core.door import Door
from weirlock._native import Rule

ANY_METHOD = "*"

_bound = WeakKeyDictionary[Limit, dict[tuple[str, str], Rule]]()


class Decorator(NamedTuple):
    """One `@shield.limit(...)` on one function. `number` counts from the innermost."""

    limit: Limit
    module: str
    function: str
    number: int
    is_hidden: bool = False


@dataclass(frozen=True)
class Route:
    template: str
    """Such as "/users/{id}"."""
    view: Any

    def handler_of(self, method: str) -> object:
        """The method that answers, if the view is a class."""
        name = method.lower()
        name = (getattr(self.view, "actions", None) or {}).get(name, name)
        handler = getattr(self.view_class, name, None)
        return handler or (self.handler_of("GET") if method == "HEAD" else None)

    @property
    def view_class(self) -> Any:
        return getattr(self.view, "view_class", None) or getattr(self.view, "cls", None)

    def methods(self) -> list[str]:
        raise NotImplementedError

    def name_for(self, decorator: Decorator, method: str | None) -> str:
        """The name of a limit that has none. `method` is set if it is on that method of a class."""
        raise NotImplementedError

    def rules(self, door: Door, method: str) -> dict[Limit, Rule]:
        """Those of the decorators that can be seen from outside the view."""
        handler = self.handler_of(method)
        places = [(self.view, None), (handler, getattr(handler, "__name__", None))]
        return {
            each.limit: self._bound(each, place)
            for function, place in places
            for each in getattr(function, DECORATORS, ())
            if each.limit.door is door
        }

    def early_rules(self, door: Door, method: str) -> dict[Limit, Rule]:
        """Those that can be decided together with the policy's."""
        rules = self.rules(door, method)
        return {limit: rule for limit, rule in rules.items() if not limit.is_late}

    def rule_of(self, decorator: Decorator, method: str) -> Rule:
        """For a decorator that is running. Another decorator may have hidden it."""
        seen = self.rules(decorator.limit.door, method)
        hidden = decorator._replace(number=decorator.number + len(seen), is_hidden=True)
        return seen.get(decorator.limit) or self._bound(hidden, None)

    def _bound(self, decorator: Decorator, method: str | None) -> Rule:
        limit = decorator.limit
        number = f" #{decorator.number + 1}" if decorator.number else ""
        name = limit.rule.name or self.name_for(decorator, method) + number
        known = _bound.setdefault(limit, {})
        if (rule := known.get((name, self.template))) is None:
            rule = known[name, self.template] = limit.rule.renamed(name).on_route(self.template)
            limit.door.expect(rule, has_own_name=False)
        return rule


def template_of(pattern: str) -> str:
    """Turn Flask's or Django's `<int:id>` into `{id}`."""
    pattern = re.sub(r"<path:(\w+)>", r"{\1:path}", pattern)
    return re.sub(r"<(?:[^<>]*:)?(\w+)>", r"{\1}", pattern)
