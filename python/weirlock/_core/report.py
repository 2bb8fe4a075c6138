"""The result of `Operator.report`."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class UsageRow:
    """What a subject has used in one billing period, or one part of that."""

    subject: str
    """Who pays, such as "user:42" or "group:org/acme"."""
    period_start: datetime
    period_end: datetime
    part: str | None
    """The label's value, the caller or the day, if the report is split by that."""
    used: int
    """All that was settled. It is the sum of `included`, `credits` and `overage`."""
    included: int
    credits: int
    overage: int


class Report(list[UsageRow]):
    """A list of rows, in the order of their subjects."""

    def __init__(self, rows: Iterable[UsageRow] = (), *, may_be_behind: bool = False) -> None:
        super().__init__(rows)
        self.may_be_behind = may_be_behind
        """Whether some host has usage that it has not been able to write to the ledger yet."""


def read_row(encoded: str) -> UsageRow:
    fields = json.loads(encoded)
    for name in ("period_start", "period_end"):
        fields[name] = read_time(fields[name])
    return UsageRow(**fields)


def read_time(text: str) -> datetime:
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S" + (".%f%z" if "." in text else "%z"))
