"""Finding out who pays for work: a `Caller`, a subject given as text, or a request's client."""

from typing import TypeAlias, cast

import anyio.from_thread

from weirlock._core.door import Door
from weirlock._core.driver import NEED_CALLER, RESPOND, drive, drive_blocking
from weirlock._core.identity import BadCredential, Identifier
from weirlock._core.requests import AnyRequest, is_request, state_of
from weirlock._native import Caller, Visit

Payer: TypeAlias = AnyRequest | Caller | str
_NOT_A_REQUEST = (Caller, str)


def visit_for(door: Door, payer: Payer) -> Visit:
    """A visit for the payer's work. Pass it to `find_payer` before it decides."""
    if isinstance(payer, _NOT_A_REQUEST):
        return Visit.for_payer(door.engine, payer)
    if is_request(payer):
        return door.visit_of(payer).aside()
    hint = ": an anonymous client has no Caller, so give its request" if payer is None else ""
    kind = type(payer).__name__
    raise TypeError(f"give a request, a Caller or a subject as a str, not {kind}{hint}")


def show_in_headers(door: Door, visit: Visit, payer: Payer) -> None:
    """If the payer is a request, give its response the quota headers of the visit's decision."""
    if not isinstance(payer, _NOT_A_REQUEST) and (of_request := state_of(payer).get(door.key)):
        of_request.show(visit)


async def find_payer(door: Door, visit: Visit, payer: Payer) -> None:
    """Fetch a text's tier and groups, or identify a request that no decision has identified."""
    identifier = _identifier_for(door, payer)
    visit.find_payer(identifier is not None)
    if identifier and visit.next == NEED_CALLER:
        try:
            visit.give_caller(await identifier(visit.request_scope()), is_bad=False)
        except BadCredential:
            visit.give_caller(None, is_bad=True)
    if visit.next > RESPOND:
        await drive(visit, door.mailboxes)


def find_payer_blocking(door: Door, visit: Visit, payer: Payer) -> None:
    identifier = _identifier_for(door, payer)
    visit.find_payer(identifier is not None)
    if identifier and visit.next == NEED_CALLER:
        try:
            visit.give_caller(_identify_blocking(identifier, visit, payer), is_bad=False)
        except BadCredential:
            visit.give_caller(None, is_bad=True)
    drive_blocking(visit)


def _identifier_for(door: Door, payer: Payer) -> Identifier | None:
    """In Flask and Django, `identify` gets the framework's own request."""
    if not isinstance(payer, _NOT_A_REQUEST) and (own := state_of(payer).get(door.admission_key)):
        return cast(Identifier | None, own.identifier)
    return door.identifier


def _identify_blocking(identifier: Identifier, visit: Visit, request: Payer) -> Caller | None:
    scope = visit.request_scope()
    environ = state_of(request)
    if "wsgi.version" in environ:
        return identifier.call_blocking({**scope, "wsgi_environ": environ})
    if _can_reach_the_loop():
        # An async `identify` may use connections that belong to the app's event loop.
        return anyio.from_thread.run(identifier, scope)
    return identifier.call_blocking(scope)


def _can_reach_the_loop() -> bool:
    try:
        anyio.from_thread.run_sync(bool)
    except RuntimeError:
        return False
    return True
