"""The WSGI middleware."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from http.client import responses
from typing import Any

from starlette.exceptions import HTTPException
from starlette.types import Scope

from weirlock._core.door import Annotate, Door
from weirlock._core.driver import NEED_CALLER, PROCEED, drive_blocking
from weirlock._core.frameworks import answer_refusals_in, is_asgi
from weirlock._core.identity import BadCredential
from weirlock._core.refusal import Refused, response_to
from weirlock._native import Visit
from weirlock._wsgi.environ import Environ, discard_refused_upload, give_body, scope_of
from weirlock._wsgi.queue import QUEUE_TIME, queue_time

Headers = list[tuple[str, str]]
StartResponse = Callable[..., Callable[[bytes], object]]
WsgiApp = Callable[[Environ, StartResponse], Iterable[bytes]]


class Middleware:
    """Decides on each request before `app` sees it."""

    _is_unused = False

    def __init__(self, door: Door, app: WsgiApp) -> None:
        if is_asgi(app):
            raise TypeError("this is an ASGI app: call shield.install(app)")
        # A store that can't be opened is an error now, rather than a 500 later.
        _ = door.engine
        answer_refusals_in(app)
        self.app, self.door, self._is_unused = app, door, True

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        door = self.door
        if self._is_unused:
            self._start()
        if door.key in environ:
            return self.app(environ, start_response)
        annotate, scope = door.tracing() if door.tracing else None, scope_of(environ)
        scope[QUEUE_TIME] = partial(queue_time, environ, door.engine)
        can_identify = door.identifier is not None
        visit = Visit.arrive(door.engine, scope, None, (), None, can_identify, False)
        response = _Response(visit, environ, start_response, annotate)
        try:
            error = self._identify(visit, scope, environ) if visit.next == NEED_CALLER else None
            step = drive_blocking(visit, partial(give_body, environ))
            environ[door.key] = visit
            if step != PROCEED:
                status, headers, body = visit.reply()
                text = [(name.decode(), value.decode("latin-1")) for name, value in headers]
                return response.send(status, text, body)
            if error:
                raise error
            return response.follow(self.app(environ, response.start))
        except HTTPException as raised:
            return response.send(*_response_to(raised), sys.exc_info())
        except BaseException:
            response.fail()
            raise

    def __del__(self) -> None:
        if self._is_unused and not sys.is_finalizing():
            message = "this app is not limited: serve what shield.wsgi(app) returns"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _start(self) -> None:
        self._is_unused = False
        self.door.event_log.repeat_unheard()
        self.door.engine.find_logins([], self.door.has_login_guard)

    def _identify(self, visit: Visit, scope: Scope, environ: Environ) -> Exception | None:
        """Give the visit its caller. Return the error of an `identify` that has failed."""
        assert self.door.identifier is not None
        caller, is_bad, failure = None, False, None
        try:
            caller = self.door.identifier.call_blocking({**scope, "wsgi_environ": environ})
        except BadCredential:
            is_bad = True
        except Exception as error:
            failure = error
        visit.give_caller(caller, is_bad)
        return failure


class _Response:
    """Reports a response to its visit. It can also wrap the body, to finish the visit after it."""

    __slots__ = ("_annotate", "_body", "_environ", "_has_started", "_start_response", "_visit")

    def __init__(
        self,
        visit: Visit,
        environ: Environ,
        start_response: StartResponse,
        annotate: Annotate | None,
    ) -> None:
        self._visit, self._start_response, self._annotate = visit, start_response, annotate
        self._environ, self._has_started = environ, False

    def start(self, status: str, headers: Headers, *error: Any, **named: Any) -> Any:
        self._has_started = True
        self._trace()
        discard_refused_upload(self._environ, int(status[:3]))
        headers = self._visit.start_wsgi_response(int(status[:3]), headers)
        return self._start_response(status, headers, *error, **named)

    def send(
        self, status: int, headers: Headers, body: bytes, error: Any = None
    ) -> Iterable[bytes]:
        """Send a whole response. With an `error`, it replaces any that the app has begun."""
        replaced = [error] if error and self._has_started else []
        try:
            self.start(f"{status} {responses.get(status, 'Unknown')}", headers, *replaced)
        finally:
            self._finish()
        return [] if self._environ["REQUEST_METHOD"] == "HEAD" else [body]

    def follow(self, body: Iterable[bytes]) -> Iterable[bytes]:
        """Wrap `body` only if there may be charges to settle, so a server can use sendfile."""
        if self._has_started and not self._visit.has_open_charges():
            return body
        self._body = body
        return self

    def fail(self) -> None:
        self._visit.responded(500)
        self._trace()
        self._finish()

    def __iter__(self) -> Iterator[bytes]:
        try:
            # `yield from` would also close the body. Only the server may close it, and only once.
            for chunk in self._body:  # noqa: UP028
                yield chunk
        except Exception:
            self._visit.responded(500)
            raise
        finally:
            self._finish()

    def close(self) -> None:
        try:
            if close := getattr(self._body, "close", None):
                close()
        finally:
            self._finish()

    def _finish(self) -> None:
        if settling := self._visit.finish():
            drive_blocking(settling)

    def _trace(self) -> None:
        if self._annotate:
            self._annotate(self._visit, lambda: None)


def _response_to(error: HTTPException) -> tuple[int, Headers, bytes]:
    """The response to an `HTTPException` that `identify` raised, or that no framework handled."""
    if isinstance(error, Refused):
        return response_to(error)
    headers = {"Content-Type": "text/plain; charset=utf-8", **(error.headers or {})}
    return error.status_code, [*headers.items()], str(error.detail).encode()
