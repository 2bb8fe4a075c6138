"""`Operator`: the `weirlock` command's actions, such as `ban` and `why`, from Python."""

import json
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Literal
from uuid import UUID

from weirlock import _native
from weirlock._core.door import Door
from weirlock._core.report import Report, read_row, read_time
from weirlock._core.standing import (
    Allowance,
    AuditEntry,
    Ban,
    Blocker,
    Explanation,
    LimitUsage,
    Override,
    RuleMode,
    Unbanned,
    Unblocked,
)


class Operator:
    """Bans, unbans, explains and resets subjects, for every worker that shares the store.

    Get it from `shield.operator`. A subject is text: an address, a range such as "192.0.2.0/24",
    "user:<id>" or "key:<digest>".

    Each call blocks while it talks to the store, so make it from a plain `def` route or a thread. A
    call raises `StoreError` if the store can't be reached.
    """

    def __init__(self, door: Door) -> None:
        # Keep the door alive: events reach `on_event` only while the door exists.
        self._door = door
        self._native = _native.Operator(door.engine)

    def ban(
        self, subject: str, *, duration: str | timedelta | None = None, reason: str = ""
    ) -> None:
        """Refuse all requests of `subject` for a `duration` such as "1h". None means no end."""
        self._native.ban(subject, duration, reason)

    def ban_list(
        self,
        path: str | PathLike[str],
        *,
        duration: str | timedelta | None = None,
        reason: str = "",
    ) -> int:
        """Ban each subject in the block list at `path`, and return how many were banned.

        If any line of the file is invalid, nobody is banned.
        """
        with Path(path).open("rb") as file:
            entries = file.read(_native.MAX_BLOCK_LIST_SIZE + 1)
        return self._native.ban_list(entries, duration, reason)

    def unban(self, subject: str) -> Unbanned:
        """Lift the ban on `subject`, and forget its strikes, earlier bans and risk."""
        lifted, covering = self._native.unban(subject)
        return Unbanned(
            lifted=lifted, still_covered_by=Ban(**json.loads(covering)) if covering else None
        )

    def allow(self, subject: str, *, duration: str | timedelta) -> None:
        """Exempt `subject` from limits, challenges and bans for a `duration` such as "1h".

        An address on the policy's `deny` list can't be exempted, and raises `ValueError`.
        """
        self._native.allow(subject, duration)

    def disallow(self, subject: str) -> bool:
        """End the allowance that `allow` gave to `subject`. Return whether there was one."""
        return self._native.disallow(subject)

    def allowances(self) -> list[Allowance]:
        """List the exemptions that `allow` has given, and that are still in force."""
        return [Allowance(**json.loads(each)) for each in self._native.allowances()]

    def unblock(self, subject: str) -> Unblocked:
        """Lift what would stop the next request of `subject`: bans, risk and short-term limits.

        Quotas of a day or more are not reset, nor is anything that a whole network or all clients
        share. The result lists what was lifted and what remains.
        """
        lists = json.loads(self._native.unblock(subject))
        return Unblocked(**{name: [Blocker(**each) for each in lists[name]] for name in lists})

    def reset(self, subject: str) -> None:
        """Give `subject` its full quota again. This does not lift a ban."""
        self._native.reset(subject)

    def set_limit(
        self, subject: str, rule: str, limit: str, *, duration: str | timedelta | None = None
    ) -> None:
        """Give `subject` its own `limit` under `rule`, for a `duration`. None means no end.

        The override beats both the tier's limit and `Caller(limits=)`. If it has the same period as
        one of the rule's limits, it replaces that limit alone, and the subject keeps its count.
        Otherwise it replaces them all. An invalid rule or limit raises `ValueError`.

        The subject may also be "tier:NAME" or "everyone". Each client then has this limit by
        itself, unless it has its own.
        """
        self._native.set_limit(subject, rule, limit, duration)

    def clear_limit(self, subject: str, rule: str) -> bool:
        """Remove the override that `set_limit` has set. Return whether there was one."""
        return self._native.clear_limit(subject, rule)

    def set_mode(
        self,
        rule: str,
        mode: Literal["enforce", "shadow"],
        *,
        duration: str | timedelta | None = None,
    ) -> None:
        """Put `rule` in this `mode` on every host, for a `duration`. None means no end."""
        self._native.set_mode(rule, mode, duration)

    def clear_mode(self, rule: str) -> bool:
        """Give `rule` the policy's mode again. Return whether `set_mode` had set another."""
        return self._native.clear_mode(rule)

    def modes(self) -> list[RuleMode]:
        """List the modes that `set_mode` has set, and that are still in force."""
        return [RuleMode(**json.loads(each)) for each in self._native.modes()]

    def audit(self, subject: str | None = None) -> list[AuditEntry]:
        """List the latest 5,000 changes, the newest first: only those for `subject`, if given."""
        rows = map(json.loads, self._native.audit(subject))
        return [AuditEntry(**{**row, "when": read_time(row["when"])}) for row in rows]

    def grant(
        self,
        subject: str,
        rule: str,
        amount: int,
        *,
        id: str | int | UUID,
        duration: str | timedelta | None = None,
    ) -> bool:
        """Give `subject` credits under `rule`, for a `duration` such as "30d". None means no end.

        The same `id` counts once for a subject and a rule, so a payment's webhook may repeat.
        Returns whether the id was new. The grant is safe once this has returned. It needs a ledger.
        """
        return self._native.grant(subject, rule, amount, id, duration)

    def report(
        self,
        rule: str,
        period: Literal["current", "previous"] = "current",
        subject: str | None = None,
        by: str | None = None,
    ) -> Report:
        """What each subject has used under `rule`, in its own billing `period`. It needs a ledger.

        `by` splits each row: by "caller", "day" or a label, such as "label.model".
        """
        may_be_behind, rows = self._native.report(rule, period, subject, by)
        return Report(map(read_row, rows), may_be_behind=may_be_behind)

    def overrides(self) -> list[Override]:
        """List the overrides that `set_limit` has set, and that are still in force."""
        return [Override(**json.loads(each)) for each in self._native.overrides()]

    def bans(self) -> list[Ban]:
        """The bans in force."""
        return [Ban(**json.loads(ban)) for ban in self._native.bans()]

    def why(self, subject: str) -> Explanation:
        """Explain what would stop the next request of `subject`. Nothing is charged.

        The result also has the subject's usage, risk, strikes and bans.
        """
        encoded, words = self._native.why(subject)
        fields = json.loads(encoded)
        fields["bans"] = [Ban(**ban) for ban in fields["bans"]]
        fields["blocked_by"] = [Blocker(**block) for block in fields["blocked_by"]]
        fields["limits"] = [LimitUsage(**usage) for usage in fields["limits"]]
        explanation = Explanation(**fields)
        # `_words` is not a dataclass field, so `asdict` gives exactly what `--json` prints.
        vars(explanation)["_words"] = words
        return explanation
