"""The results of `Operator`'s methods and of `shield.usage`."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class Ban:
    """A ban in force."""

    subject: str
    kind: str
    """It is "automatic" if strikes earned it, or "manual" if an operator set it."""
    reason: str
    seconds_left: float | None
    """None if it has no end."""


@dataclass(frozen=True, kw_only=True)
class Unbanned:
    """What `unban` did."""

    lifted: bool
    """Whether the subject had a ban of its own."""
    still_covered_by: Ban | None
    """A ban on a range that still covers the subject."""


@dataclass(frozen=True, kw_only=True)
class LimitUsage:
    """What a subject has used of one limit."""

    subject: str = ""
    """Whose count it is, such as "user:42" or "group:org/acme"."""
    rule: str
    tier: str
    """The tier that `limit` is for. "own" means `Caller(limits=)`, and "override" an override."""
    limit: str
    used: int
    held: int = 0
    """How much of `used` is in open reservations."""
    remaining: int
    """What is left of `limit`, without credits and overage."""
    credits: int = 0
    """How many credits are left."""
    overage: int = 0
    """How much of `used` has gone past the limit and the credits."""
    reset_after: float
    shadow: bool = False
    """Whether its rule is in shadow mode, and so refuses nothing."""


@dataclass(frozen=True, kw_only=True)
class Override:
    """A limit that an operator has set for one subject, a tier or everyone."""

    subject: str
    rule: str
    limit: str
    seconds_left: float | None
    """None if it has no end."""


@dataclass(frozen=True, kw_only=True)
class RuleMode:
    """A rule whose mode an operator has set."""

    rule: str
    mode: str
    seconds_left: float | None
    """None if it has no end."""


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    """One change that an operator, the dashboard or the app has made."""

    id: int
    when: datetime
    who: str
    """A name from the dashboard's tokens, or else such as "ann@host" or "app@host"."""
    action: str
    """The command that makes such a change, such as "ban" or "limit"."""
    subject: str
    rule: str | None
    detail: str
    """What was set, such as "9000/month for 30d"."""
    replaced: str | None
    """What it has replaced or ended, if anything."""
    can_undo: bool
    """Whether `weirlock undo` can take it back, unless something has replaced it since."""


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """An exemption from limits and bans that an operator has given."""

    subject: str
    seconds_left: float


@dataclass(frozen=True, kw_only=True)
class Blocker:
    """Something that would stop a subject's next request."""

    cause: str
    """Such as "ban", "limit", "quota" or "risk"."""
    subject: str
    """Whose ban, count or risk this is. It may be a pass at an address, or a caller's group."""
    rule: str | None
    detail: str
    """A description of the problem, for people to read."""
    seconds_left: float | None
    """None if it has no end, or if the end is unknown."""
    fix: str
    """What to do to let the subject in, for people to read."""
    can_unblock: bool
    """Whether `unblock` lifts it."""


@dataclass(frozen=True, kw_only=True)
class Unblocked:
    """What `unblock` did."""

    lifted: list[Blocker]
    remaining: list[Blocker]


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """What `why` found: a subject's blockers, bans, risk and usage. `str()` gives it in words."""

    subject: str
    reference: str = ""
    """The subject, followed by the address if you gave `why` a refusal page's reference."""
    summary: str = ""
    """One sentence: whether the subject's next request would pass and, if not, what stops it."""
    would_pass: bool = False
    """Whether `summary` says so. It doesn't for a subject of which nothing is on record."""
    blocked_by: list[Blocker] = field(default_factory=list)
    related: list[str] = field(default_factory=list)
    """If the subject is an address, the callers that were recently refused at that address."""
    listed: str | None
    """Which of the policy's lists holds the subject: "deny", "allow" or None."""
    allowed_for: float | None
    """The seconds left of the subject's exemption by `allow`, or None if it has none."""
    bans: list[Ban]
    strikes: int
    ban_count: int
    """How many automatic bans the subject has had that are not yet forgotten."""
    risk: int
    """The subject's risk score, including the points for the headers of its latest request."""
    reasons: dict[str, int]
    limits: list[LimitUsage]

    def __str__(self) -> str:
        return str(vars(self).get("_words") or repr(self))
