"""Rate limits and bot defence for FastAPI, exact across workers and hosts.

app = FastAPI()
shield = Shield(limit="300/minute", exempt=["/health", "/static/**"])
shield.install(app)

@app.get("/search", dependencies=[Depends(shield.limit("30/minute"))])
async def search(): ...
"""

import typing as _typing
from importlib import import_module as _import_module

from weirlock import _native

__version__ = _native.VERSION

if _typing.TYPE_CHECKING:
    from weirlock import otel as otel
    from weirlock import prometheus as prometheus
    from weirlock._core.events import Event
    from weirlock._core.identity import BadCredential
    from weirlock._core.login import LoginAttempt, LoginGuard
    from weirlock._core.operator import Operator
    from weirlock._core.refusal import Refused
    from weirlock._core.report import Report, UsageRow
    from weirlock._core.reservation import Reservation
    from weirlock._core.solve import solve_challenge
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
    from weirlock._native import Caller, Decision, PolicyError, StoreError
    from weirlock._shield import Health, Shield
else:
    _MODULES = {
        "_core.events": ["Event"],
        "_core.identity": ["BadCredential"],
        "_core.login": ["LoginAttempt", "LoginGuard"],
        "_core.operator": ["Operator"],
        "_core.refusal": ["Refused"],
        "_core.report": ["Report", "UsageRow"],
        "_core.reservation": ["Reservation"],
        "_core.solve": ["solve_challenge"],
        "_core.standing": [
            "Allowance",
            "Ban",
            "Blocker",
            "AuditEntry",
            "Explanation",
            "RuleMode",
            "LimitUsage",
            "Override",
            "Unbanned",
            "Unblocked",
        ],
        "_native": ["Caller", "Decision", "PolicyError", "StoreError"],
        "_shield": ["Health", "Shield"],
    }

    def __getattr__(name: str) -> object:
        """Import each name on first use, so that the `weirlock` command starts quickly."""
        if name in ("otel", "prometheus"):
            return _import_module(f"weirlock.{name}")
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(
                    name, getattr(_import_module(f"weirlock.{module}"), name)
                )
        raise AttributeError(f"module 'weirlock' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Allowance",
    "AuditEntry",
    "BadCredential",
    "Ban",
    "Blocker",
    "Caller",
    "Decision",
    "Event",
    "Explanation",
    "Health",
    "LimitUsage",
    "LoginAttempt",
    "LoginGuard",
    "Operator",
    "Override",
    "PolicyError",
    "Refused",
    "Report",
    "Reservation",
    "RuleMode",
    "Shield",
    "StoreError",
    "Unbanned",
    "Unblocked",
    "UsageRow",
    "solve_challenge",
]
