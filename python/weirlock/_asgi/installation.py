"""`Installation`: one shield on one app, with the routes that it has read from that app."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from starlette.applications import Starlette

from weirlock._asgi import route_tree
from weirlock._asgi.cors import let_scripts_read
from weirlock._asgi.mounts import Mounts
from weirlock._asgi.review import review
from weirlock._asgi.route_limits import RouteTable
from weirlock._asgi.route_tree import Branch, Endpoint
from weirlock._core.door import Door
from weirlock._core.frameworks import answer_refusals_in
from weirlock._core.refusal import add_default_handlers


class Installation:
    """The state that all of one shield's middleware on `app` share.

    `label`, such as " (app 2)", is appended to the rule names that are made from routes.
    """

    def __init__(self, door: Door, app: Any, label: str = "") -> None:
        self.door = door
        self.app = app
        self._label = label
        self.mounts = Mounts(())
        """The app's mounts, as they were when `routes` was last read."""

    @cached_property
    def routes(self) -> RouteTable:
        """The app's routes. They are read on first use, since start-up code may still add some."""
        return RouteTable(self.door, route_tree.unwrapped(self.app), self._label, self._prepare)

    def read_ahead(self) -> None:
        """Read the routes now, so that the first request doesn't have to.

        Do the same for any other shield on a mounted app, which gets no start-up event.
        """
        self.routes.load()
        self.routes.token_paths = review(self.door, self.routes.nodes)
        for branch in route_tree.branches(self.routes.nodes):
            for inner in installations(branch.route.app) or installations(branch.app):
                if inner.door is not self.door:
                    inner.routes.load()

    def _prepare(self, nodes: Sequence[Endpoint | Branch]) -> None:
        for branch in route_tree.branches(nodes):
            let_scripts_read(branch.route.app, self.door.engine)
            if isinstance(branch.app, Starlette):
                add_default_handlers(branch.app.exception_handlers)
            answer_refusals_in(branch.route.app)
        self.mounts = Mounts(nodes)


def installations(app: Any) -> list[Installation]:
    """The installations in the middleware of `app`, and its own if `app` is a shield's wrapper."""
    entries = getattr(app, "user_middleware", ())
    found = [getattr(app, "installation", None), *(e.kwargs.get("installation") for e in entries)]
    return [each for each in found if isinstance(each, Installation)]
