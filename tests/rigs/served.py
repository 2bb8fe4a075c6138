"""The app that `server.py` runs. `SETTINGS` holds its shield's, as JSON."""

import asyncio
import json
import os
import time
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Annotated

from fastapi import Depends, FastAPI, Request, WebSocket
from fastapi.responses import PlainTextResponse, StreamingResponse

from weirlock import Caller, Reservation, Shield

longest_stall = 0.0


async def watch_the_loop():
    global longest_stall
    while True:
        before = time.monotonic()
        await asyncio.sleep(0.01)
        longest_stall = max(longest_stall, time.monotonic() - before)


@asynccontextmanager
async def lifespan(app):
    watcher = asyncio.create_task(watch_the_loop())
    yield
    watcher.cancel()


async def identify(request):
    user = request.headers.get("x-user")
    return Caller(user) if user else None


settings = {"exempt": ["/health", "/metrics"], **json.loads(os.environ["SETTINGS"])}
shield = Shield(identify=identify, **settings)
app = shield.install(FastAPI(lifespan=lifespan))

if os.environ.get("DECIDE_AT_IMPORT"):
    assert not shield.check_sync("9/second", "import").degraded


@app.get("/health")
async def health():
    return {**asdict(shield.health()), "longest_stall": longest_stall}


@app.get("/metrics", response_class=PlainTextResponse)
async def metrics():
    return shield.metrics()


@app.get("/in-code", dependencies=[Depends(shield.limit("3/hour"))])
async def in_code():
    return {}


BUDGET = "1000/year fixed-window"
budget = shield.reserve(BUDGET, name="words", cost=lambda r: int(r.query_params.get("reserve", 0)))


@app.get("/words")
async def words(
    reservation: Annotated[Reservation, Depends(budget)], count: int = 1, stall_after: int = -1
):
    async def stream():
        for number in range(count):
            await asyncio.sleep(120 if number == stall_after else 0.001)
            reservation.spend(1)
            yield "word\n"

    return StreamingResponse(stream(), headers={"x-pid": str(os.getpid())})


@app.get("/budget")
async def budget_left():
    return (await shield.check(BUDGET, "127.0.0.1", name="words", cost=0)).remaining


@app.get("/slots")
def slots_in_use():
    return sum(
        each.used for each in shield.operator.why("127.0.0.1").limits if "once" in each.limit
    )


@app.websocket("/echo")
async def echo(socket: WebSocket):
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text)


@app.api_route("/{path:path}", methods=["GET", "HEAD", "POST", "OPTIONS"])
async def anything(request: Request):
    decision = shield.decision(request)
    return {"pid": os.getpid(), "degraded": decision.degraded, "delay": decision.delay}
