"""Telling a password apart from the other things that OAuth clients post to a token URL."""

from urllib.parse import parse_qs

from starlette.types import Message, Receive

from weirlock._native import Visit

_MOST_BYTES = 16384
# A device polls until its user agrees, and a refresh token merely expires. Both get status 400.
_NO_GUESSES = {
    "urn:ietf:params:oauth:grant-type:device_code",
    "urn:openid:params:grant-type:ciba",
    "refresh_token",
}


def watching_the_grant(receive: Receive, visit: Visit) -> Receive:
    """Wrap `receive`, and tell the visit if the form that the app reads is no login."""
    body = bytearray()

    async def watch() -> Message:
        message = await receive()
        if len(body) <= _MOST_BYTES:
            body.extend(message.get("body", b""))
        if len(body) <= _MOST_BYTES and not message.get("more_body") and _is_no_login(bytes(body)):
            visit.note_no_login()
        return message

    return watch


def _is_no_login(body: bytes) -> bool:
    # Any other kind of body could hide a password from this parser.
    if not body.isascii() or any(byte in body for byte in b'"\r\n'):
        return False
    form = parse_qs(body.decode())
    return "password" not in form and set(form.get("grant_type", ["password"])) <= _NO_GUESSES
