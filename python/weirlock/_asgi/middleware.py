"""The ASGI middleware."""

import asyncio
from functools import cached_property

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from weirlock._asgi.batch import Batch
from weirlock._asgi.body import ReadAhead
from weirlock._asgi.caller_dependency import CallerDependency, Solution
from weirlock._asgi.installation import Installation
from weirlock._asgi.lifespan import with_lifespan_work
from weirlock._asgi.responder import Responder
from weirlock._asgi.route_limits import RouteTable
from weirlock._asgi.route_tree import route_path
from weirlock._asgi.token_route import watching_the_grant
from weirlock._asgi.tracing import Traced
from weirlock._asgi.websocket import with_message_limits
from weirlock._core.driver import ASK_STORE, NEED_CALLER, PROCEED, REFUSE, RESPOND, drive
from weirlock._core.events import starting
from weirlock._core.identity import BadCredential
from weirlock._core.threads import in_thread
from weirlock._native import Visit


class Middleware:
    """Decides on each request before `app` sees it.

    `cors` is the app's, if it is further in: our own responses must not miss it.
    """

    def __init__(
        self,
        app: ASGIApp,
        installation: Installation,
        cors: CORSMiddleware | None = None,
        *,
        identifies: bool = True,
    ) -> None:
        self.app = app
        self.installation = installation
        self.door = installation.door
        self._identifies = identifies
        self._responder = Responder(installation, cors)
        self._batch = Batch()
        self._started = False

    @cached_property
    def routes(self) -> RouteTable:
        """Asked for at the first request. A server with a lifespan has had them read by then."""
        self.door.event_log.serve()
        if not self._started:
            self._start()
        self.installation.read_ahead()
        return self.installation.routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        door, kind = self.door, scope["type"]
        if kind not in ("http", "websocket") or door.key in scope:
            if kind == "lifespan":
                await self._warm_up()
                send = with_lifespan_work(send, self.installation.read_ahead, door.engine)
            await self.app(scope, receive, send)
            return

        routes, has_body, traced = self.routes, False, None
        route = routes.find(scope) if routes.has_limits else routes.none
        if scope.get("method") == "OPTIONS" and scope.get("http_version") in ("2", "3"):
            # A preflight is free, and has no body.
            body = ReadAhead(receive)
            has_body, receive = await body.has_body(), body.receive
        can_identify = door.identifier is not None and self._identifies
        if door.tracing:
            send = traced = Traced(door, scope, send, routes)
        visit = Visit.arrive(door.engine, scope, send, route.early, routes, can_identify, has_body)
        app, solution = self.app, None
        try:
            if visit.enter_at_once(route):
                await self._batch.join()
            else:
                step = visit.next
                if step == NEED_CALLER:
                    if isinstance(door.identifier, CallerDependency):
                        solution = Solution(door.identifier, scope, routes.nodes, receive)
                        receive = solution.body.receive
                    app = await self._identify(visit, scope, solution)
                    step = visit.next
                has_waited = step > RESPOND
                # The usual wait needs no coroutine of its own.
                if step == ASK_STORE:
                    await door.mailboxes.ask(visit)
                    step = visit.next
                if step > RESPOND:
                    step = await drive(visit, door.mailboxes, receive)
                refusal = None
                if step == REFUSE and kind == "http" and self._responder.answers_alone:
                    refusal = visit.end_refused()
                if not has_waited:
                    # Otherwise `[overload]` could not see that requests queue for the loop.
                    await self._batch.join(always=visit.is_timed)

                scope[door.key] = visit
                if refusal:
                    await send(refusal[0])
                    await send(refusal[1])
                    return
                if step != PROCEED:
                    app = self._responder.response(visit, scope)
            if kind == "websocket" and visit.next == PROCEED:
                app = with_message_limits(app, visit, door.mailboxes)
            elif routes.token_paths and route_path(scope) in routes.token_paths:
                receive = watching_the_grant(receive, visit)
            await app(scope, receive, visit.send)
        except Exception:
            # That response comes from further out, and doesn't pass through `send`.
            visit.responded(500)
            if traced:
                traced.annotate()
            if settling := visit.finish():
                await drive(settling, door.mailboxes)
            raise
        finally:
            settling = visit.finish()
            if solution:
                await solution.close()
        # The response has gone, but a serverless host may freeze the process once this returns.
        if settling:
            await drive(settling, door.mailboxes)

    async def _identify(self, visit: Visit, scope: Scope, solution: Solution | None) -> ASGIApp:
        """Give the visit its caller. Return the app, or what answers if `identify` has failed."""
        assert self.door.identifier is not None
        app, caller, is_bad = self.app, None, False
        try:
            caller = await (solution.find_caller() if solution else self.door.identifier(scope))
        except BadCredential:
            is_bad = True
        except Exception as error:
            app = self._responder.answer_to(error, scope)
        visit.give_caller(caller, is_bad)
        return app

    def _start(self) -> None:
        self._started = True
        self.door.event_log.serving_loop = asyncio._get_running_loop()
        self.door.event_log.repeat_unheard()

    async def _warm_up(self) -> None:
        with starting():
            self._start()
        self.door.mailboxes.open()
        if not self.door.engine.is_ready():
            await in_thread(self.door.engine.warm_up)
