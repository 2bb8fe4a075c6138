"""An app with plans and a ledger, and a dashboard that has a token for each role."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from rigs.asgi import call, shielded
from rigs.dashboard import Dashboard

from weirlock import Caller

ROLES = {"vera": "viewer", "sam": "support", "ada": "admin"}
RULES = [
    {"name": "site", "limit": {"anonymous": "5/hour", "free": "10/hour", "pro": "100/hour"}},
    {"name": "tokens", "meter": "tokens", "by": "group.org", "limit": "1000/month"},
]


def token(name):
    return f"the-token-of-{name}"


def digest(name):
    return hashlib.sha256(token(name).encode()).hexdigest()


def bearer(name):
    return {"authorization": f"Bearer {token(name)}"}


def identify(request):
    name = request.headers.get("x-user")
    return name and Caller(name, tier="free", groups={"org": f"{name}s"})


@contextmanager
def staffed(folder):
    """Gives the dashboard, and the app's shield. `ann` has been there, and has used 700 tokens."""
    store = {"store": f"local://{folder}/table", "name": "shop"}
    app, shield = shielded(rules=RULES, identify=identify, ledger=True, **store)
    # Playwright may be running an event loop in this thread.
    with ThreadPoolExecutor() as threads:
        assert threads.submit(call, app, headers={"x-user": "ann"}).result().status_code == 200
    assert shield.charge_sync("tokens", "user:ann", cost=700)
    lines = (f"{digest(name)},{name},{role}\n" for name, role in ROLES.items())
    (folder / "tokens.csv").write_text("".join(lines))
    with Dashboard(folder, store, "--tokens", "tokens.csv") as dashboard:
        yield dashboard, shield
