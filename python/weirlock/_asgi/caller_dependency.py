"""`identify=Depends(...)`: solving a dependency before routing, and sharing it with the route."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from functools import cache
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request, empty_receive, empty_send
from starlette.types import Receive, Scope
from starlette.websockets import WebSocket

from weirlock._asgi import route_tree
from weirlock._asgi.body import ReadAhead
from weirlock._asgi.route_tree import Branch, Endpoint
from weirlock._asgi.solved_values import SolvedValues
from weirlock._core import internals
from weirlock._core.identity import BadCredential, Identifier, checked
from weirlock._native import Caller, PolicyError

_SOLUTION = "weirlock.solution"


class CallerDependency(Identifier):
    """`warn` gets a message when the dependency fails in a way that no credential explains."""

    def __init__(self, depends: Any, warn: Callable[[str], None]) -> None:
        async def root(found: object = depends) -> None: ...

        super().__init__(self._solve_alone)
        self.warn = warn
        self.tree_for = cache(lambda template: internals.dependant_for(root, template))
        if any(node.body_params for node in _walk(self.tree_for(""))):
            raise PolicyError(
                "the dependency in identify takes a form or a body as a parameter, but runs before "
                "FastAPI reads that: have it call request.form() or request.json()"
            )
        _hand_solutions_to_routes()

    async def _solve_alone(self, request: Request) -> Caller | None:
        solution = Solution(self, request.scope, (), empty_receive)
        try:
            return await solution.find_caller()
        finally:
            await solution.close()


class Solution:
    """What the dependency and its own dependencies have given for one request.

    The route gets those values in place of running them again. But one that comes from a `yield`,
    such as a database session, stays open only for a route that authenticates with it too.
    """

    def __init__(
        self,
        dependency: CallerDependency,
        scope: Scope,
        routes: Sequence[Endpoint | Branch],
        receive: Receive,
    ) -> None:
        self._dependency, self._scope = dependency, scope
        self.body = ReadAhead(receive)
        self._values = SolvedValues()
        self._exits, self._function_exits = AsyncExitStack(), AsyncExitStack()
        self._effects: dict[str, Any] = {}
        self._app, self._template = scope.get("app"), ""
        if internals.is_a(scope.get("route"), "fastapi.routing", "APIRoute"):
            self._template = scope["route"].path
        self._path_params = dict(scope.get("path_params", {}))
        self._of_route: dict[str, object] = {}
        self._routes_own: set[object] = set()
        is_same_request = True
        for node, parameters in route_tree.way_to(routes, scope):
            self._path_params |= parameters
            if isinstance(node, Branch):
                self._app = node.app if _has_overrides(node.app) else self._app
                # A mounted app's middleware may change what the dependency would find.
                is_same_request &= not _has_middleware(node)
            else:
                self._template = node.template
                self._of_route = {"route": node.declared, "endpoint": node.function}
                self._routes_own = {chain[-1] for chain in node.dependencies if is_same_request}

    async def find_caller(self) -> Caller | None:
        tree = self._dependency.tree_for(self._template)
        overrides = getattr(self._app, "dependency_overrides", {})
        calls = {node.call for node in _walk(tree)}
        # An override may have a `yield` too.
        needy = _users_of({call for call in calls if call in overrides or _yields(call)}, tree)
        shares_exits = any(not _yields(call) for call in needy & self._routes_own)
        # Nothing must stay open while the route waits for a slow upload.
        if shares_exits and self._scope["type"] == "http":
            shares_exits = await self.body.is_all_here()
        found = failure = None
        try:
            found = await self._solve(tree)
        except Exception as error:
            failure = error
            if isinstance(error, HTTPException):
                self._values.fail(error)
        if failure or not shares_exits:
            await self.close(failure)
            self._values.forget(needy)
        # A cookie or a background task must reach only a route that would have had it.
        with_effects = {node.call for node in _walk(tree) if _has_effects(node)}
        if not with_effects <= self._routes_own & self._values.functions():
            self._effects = {}
            self._values.forget(_users_of(with_effects, tree))
        if calls & self._routes_own:
            self._scope[_SOLUTION] = self
        if isinstance(failure, BadCredential):
            raise failure
        if failure and not isinstance(failure, HTTPException):
            self._warn_of(failure)
        return checked(found, "the dependency in identify")

    async def close(self, error: Exception | None = None) -> None:
        """End whatever no route has taken over."""
        self._scope.pop(_SOLUTION, None)
        try:
            async with self._exits, self._function_exits:
                if error:
                    raise error
        except Exception as raised:
            if not error:
                self._warn_of(raised)

    async def hand_over(self, arguments: dict[str, Any]) -> None:
        exits = arguments["async_exit_stack"]
        function_exits = arguments["request"].scope.get(internals.FUNCTION_STACK, exits)
        await exits.enter_async_context(self._exits.pop_all())
        await function_exits.enter_async_context(self._function_exits.pop_all())
        self._values.offer(arguments["request"].scope.setdefault("state", {}))
        arguments |= {**self._effects, "dependency_cache": self._values}

    async def _solve(self, tree: Any) -> object:
        self._scope.setdefault("state", {})
        stacks = internals.stacks_in_scope(self._exits, self._function_exits)
        scope = {**self._scope, **stacks, **self._of_route}
        scope |= {"app": self._app, "path_params": self._path_params}
        kind = Request if scope["type"] == "http" else WebSocket
        solved = await internals.dependency_solver()(
            request=kind(scope, self.body.reader(), empty_send),
            dependant=tree,
            dependency_overrides_provider=self._app if _has_overrides(self._app) else None,
            dependency_cache=self._values,
            async_exit_stack=self._exits,
            embed_body_fields=False,
        )
        self._effects = {"response": solved.response, "background_tasks": solved.background_tasks}
        return solved.values.get("found")

    def _warn_of(self, error: Exception) -> None:
        kind = type(error).__name__
        self._dependency.warn(
            f"the dependency in identify has raised {kind}, so the request counts as its address"
        )


@cache
def _hand_solutions_to_routes() -> None:
    async def prepare(arguments: dict[str, Any]) -> None:
        request = arguments["request"]
        if request is not None and (solution := request.scope.pop(_SOLUTION, None)):
            await solution.hand_over(arguments)

    internals.dependency_solver()
    internals.before_routes_solve(prepare)


def _walk(tree: Any) -> Iterator[Any]:
    for node in tree.dependencies:
        yield node
        yield from _walk(node)


def _users_of(functions: set[object], tree: Any) -> set[object]:
    """Those functions, and all in the tree that depend on one."""
    uses = (n for n in _walk(tree) if any(each.call in functions for each in _walk(n)))
    return functions | {node.call for node in uses}


def _has_effects(node: Any) -> bool:
    return bool(node.response_param_name or node.background_tasks_param_name)


@cache
def _yields(call: Any) -> bool:
    functions = (call, inspect.unwrap(call), type(call).__call__)
    return any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in functions)


def _has_overrides(app: object) -> bool:
    return hasattr(app, "dependency_overrides")


def _has_middleware(mount: Branch) -> bool:
    return mount.route.app is not mount.app or bool(getattr(mount.app, "user_middleware", None))
