"""One trivial route, under each limiter. `VARIANT` picks one and `REDIS_URL` names its Redis.

Each limits every client to a number that is never reached, by the address in `X-Forwarded-For`.
"""

import gc
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

AMOUNT = 1000
PLENTY = "1000000/day"
REDIS_URL = os.environ.get("REDIS_URL", "")
LOCAL_URL = os.environ.get("LOCAL_URL", "local://")
SETTINGS = {"name": os.environ.get("APP_NAME"), "store_timeout": os.environ.get("STORE_TIMEOUT")}

ROUTES = int(os.environ.get("ROUTES", 0))
"""How many others stand before the one that is loaded."""
BUCKET = Path(__file__).with_name("bucket.lua").read_text()


async def hello() -> dict[str, str]:
    return {"hello": "world"}


def client_of(request: Request) -> str:
    return request.headers["x-forwarded-for"]


def bare(**options: Any) -> FastAPI:
    app = FastAPI()
    for number in range(ROUTES):
        app.get(f"/area{number}/{{id}}", **options)(hello)
    app.get("/", **options)(hello)
    return app


def weirlock(store: str, as_dependency: bool = False, **settings: object) -> FastAPI:
    from weirlock import Shield

    limit = f"{AMOUNT}/day"
    settings = {"limit": None if as_dependency else limit, **SETTINGS, **settings}
    shield = Shield(store=store, trusted_proxies=["127.0.0.1"], **settings)
    app = shield.install(FastAPI())
    for number in range(ROUTES):
        app.get(f"/area{number}/{{id}}", dependencies=[Depends(shield.limit(limit))])(hello)
    app.get("/", dependencies=[Depends(shield.limit(limit))] if as_dependency else [])(hello)
    app.get("/metrics")(shield.metrics)
    return app


def full(store: str) -> FastAPI:
    rules = [{"match": "GET /", "limit": f"{AMOUNT}/hour"}]
    return weirlock(store, rules=rules, ban=True, bots=True)


def with_a_check() -> FastAPI:
    from weirlock import Shield

    shield = Shield(store=LOCAL_URL, **SETTINGS)
    app = FastAPI()

    @app.get("/")
    async def checked() -> dict[str, str]:
        shield.check_sync(PLENTY, "user:42")
        return {"hello": "world"}

    return app


def metered(store: str, **settings: Any) -> FastAPI:
    """One of 100 customers reserves tokens, with a label, and settles them."""
    from weirlock import Caller, Reservation, Shield

    async def identify(request: Request) -> Caller:
        return Caller(int(client_of(request).rpartition(".")[2]) % 100)

    rules = [{"name": "plan", "meter": "tokens", "limit": "1000000000/month"}]
    shield = Shield(store=store, rules=rules, identify=identify, **SETTINGS, **settings)
    app = shield.install(FastAPI())
    tokens = shield.reserve(meter="tokens", cost=500, labels={"model": "small"})

    @app.get("/")
    async def complete(reservation: Annotated[Reservation, Depends(tokens)]) -> dict[str, str]:
        reservation.settle(120)
        return {"hello": "world"}

    return app


def least(refuses: bool, **options: Any) -> FastAPI:
    """The least that any middleware could do for the same response: it decides nothing."""
    quota = [(f"x-ratelimit-{name}".encode(), b"999") for name in ("limit", "remaining", "reset")]
    body = b" " * 190
    rest = {"content-type": "application/problem+json", "cache-control": "no-store"}
    rest |= {"retry-after": "999", "content-length": str(len(body))}
    refusal = quota + [(name.encode(), value.encode()) for name, value in rest.items()]

    def middleware(app: ASGIApp) -> ASGIApp:
        async def call(scope: Scope, receive: Receive, send: Send) -> None:
            def with_quota(message: Message) -> Awaitable[None]:
                if message["type"] == "http.response.start":
                    message["headers"] += quota
                return send(message)

            if refuses and scope["type"] == "http":
                await send({"type": "http.response.start", "status": 429, "headers": refusal})
                await send({"type": "http.response.body", "body": body})
            else:
                await app(scope, receive, with_quota)

        return call

    app = bare(**options)
    app.add_middleware(middleware)
    return app


def with_an_empty_dependency() -> FastAPI:
    """The least that any limiter in `Depends` could do."""

    async def nothing(request: Request) -> None: ...

    return least(refuses=False, dependencies=[Depends(nothing)])


def slowapi(store: str) -> FastAPI:
    from slowapi import Limiter

    app = FastAPI()
    app.state.limiter = Limiter(key_func=client_of, storage_uri=store, headers_enabled=True)

    @app.get("/")
    @app.state.limiter.limit(f"{AMOUNT}/day")
    async def limited(request: Request, response: Response) -> dict[str, str]:
        return {"hello": "world"}

    return app


def fastapi_limiter() -> FastAPI:
    from fastapi_limiter import FastAPILimiter
    from fastapi_limiter.depends import RateLimiter
    from redis.asyncio import Redis

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await FastAPILimiter.init(Redis.from_url(REDIS_URL))
        yield

    app = FastAPI(lifespan=lifespan)
    app.get("/", dependencies=[Depends(RateLimiter(times=AMOUNT, hours=24))])(hello)
    return app


def hand_written() -> FastAPI:
    from redis.asyncio import Redis

    script = Redis.from_url(REDIS_URL).register_script(BUCKET)

    async def limit(request: Request, response: Response) -> None:
        arguments = [AMOUNT, AMOUNT / 86400, time.time()]
        allowed, remaining = await script([f"limit:{client_of(request)}"], arguments)
        if not allowed:
            raise HTTPException(429)
        response.headers["X-RateLimit-Remaining"] = str(remaining)

    app = FastAPI()
    app.get("/", dependencies=[Depends(limit)])(hello)
    return app


VARIANTS: dict[str, Callable[[], FastAPI]] = {
    "bare FastAPI": bare,
    "only adding the headers": partial(least, refuses=False),
    "only a dependency": with_an_empty_dependency,
    "only refusing": partial(least, refuses=True),
    "Weirlock middleware, local://": partial(weirlock, LOCAL_URL),
    "Weirlock cap, local://": partial(weirlock, LOCAL_URL, limit=f"{AMOUNT}/hour"),
    "Weirlock full, local://": partial(full, LOCAL_URL),
    "Weirlock with [overload], local://": partial(weirlock, LOCAL_URL, overload=True),
    "Weirlock middleware, Redis": partial(weirlock, REDIS_URL),
    "Weirlock full, Redis": partial(full, REDIS_URL),
    "Weirlock dependency, Redis": partial(weirlock, REDIS_URL, as_dependency=True),
    "Weirlock refusing, local://": partial(weirlock, LOCAL_URL, limit="1/day"),
    "slowapi, memory": partial(slowapi, "memory://"),
    "slowapi, Redis": partial(slowapi, REDIS_URL),
    "fastapi-limiter, Redis": fastapi_limiter,
    "hand-written Lua, Redis": hand_written,
}


FOR_BUSY_CLIENTS: dict[str, Callable[[], FastAPI]] = {
    "Weirlock, local://": partial(weirlock, LOCAL_URL, limit=PLENTY),
    "Weirlock, Redis": partial(weirlock, REDIS_URL, limit=PLENTY),
    "Weirlock prefetch, Redis": partial(weirlock, REDIS_URL, limit=PLENTY, prefetch=True),
}


ONLY_COUNTED: dict[str, Callable[[], FastAPI]] = {
    "Weirlock check, local://": with_a_check,
    "Weirlock metered, local://": partial(metered, LOCAL_URL),
    "Weirlock metered with a ledger, local://": partial(metered, LOCAL_URL, ledger=True),
}


def create() -> FastAPI:
    app = (VARIANTS | FOR_BUSY_CLIENTS | ONLY_COUNTED)[os.environ["VARIANT"]]()
    # Otherwise the one collection of start-up's objects may fall among the measured requests.
    gc.collect()
    return app
