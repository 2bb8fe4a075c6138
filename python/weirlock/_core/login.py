"""The login guard."""

from weirlock import _native
from weirlock._core.door import Door
from weirlock._core.driver import REFUSE
from weirlock._core.frameworks import refusal_of
from weirlock._core.requests import AnyRequest
from weirlock._core.threads import blocking, in_thread


class LoginAttempt:
    """One login attempt. It counts as a failed login unless you call `succeeded`."""

    def __init__(self, native: _native.Attempt) -> None:
        self._native = native

    def succeeded(self) -> None:
        """Report that the password was right, so that this attempt doesn't count as a failure.

        Weirlock also forgives the typos that this address has just made on the account, and
        remembers that the account's owner uses this address.
        """
        self._native.succeeded()


class LoginGuard:
    """Limits failed logins, by account and by address. Get one from `shield.login_guard()`."""

    def __init__(self, door: Door, native: _native.LoginGuard) -> None:
        door.has_login_guard = True
        self._door = door
        self._native = native

    async def attempt(self, request: AnyRequest, account: str | None) -> LoginAttempt:
        """Count a login attempt on `account`, or raise `Refused` if there were too many.

        Call this before you check the password. If the password is right, call `succeeded()` on the
        result. An `account` of None, as from an empty form, counts as an empty name.
        """
        return await in_thread(self.attempt_sync, request, account)

    def attempt_sync(self, request: AnyRequest, account: str | None) -> LoginAttempt:
        """Like `attempt`, for a plain `def` route."""
        return self._attempt(self._door.visit_of(request), account)

    def _attempt(self, visit: _native.Visit, account: str | None) -> LoginAttempt:
        attempt = self._native.attempt(visit, "" if account is None else account)
        blocking(attempt.decide)
        visit.deliver_events()
        if visit.next == REFUSE:
            raise refusal_of(visit)
        return LoginAttempt(attempt)
