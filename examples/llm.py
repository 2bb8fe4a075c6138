"""An LLM API that streams, keeps budgets and bills its customers, as llm.toml has it.

uvicorn llm:app
OpenAI(base_url="http://127.0.0.1:8000/v1", api_key="ann-key").chat.completions.create(...)
python llm.py previous    # prints last month's invoice lines
"""

import asyncio
import json
import logging
import os
import sys
import time
from collections.abc import AsyncIterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, Literal

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field

from weirlock import BadCredential, Caller, Event, LimitUsage, Refused, Reservation, Shield

PRICES = {"small": (1, 4), "large": (15, 60)}
"""Of a token in and of a token out, in millionths of a dollar."""

# A real app looks the key's digest up in its database.
SUBSCRIBED = datetime(2026, 1, 31, 9, tzinfo=timezone.utc)
KEYS = {
    f"{name}-key": Caller(name, groups={"org": "acme", "team": team}, billing_anchor=SUBSCRIBED)
    for name, team in {"ann": "acme-ml", "bob": "acme-ml", "eve": "acme-web"}.items()
}
KEYS["zoe-key"] = Caller("zoe", tier="pro", groups={"org": "globex", "team": "globex"})
KEYS["support-key"] = SUPPORT = Caller("support")


async def identify(request: Request) -> Caller:
    if caller := KEYS.get(request.headers.get("authorization", "").removeprefix("Bearer ")):
        return caller
    raise BadCredential


async def is_support(caller: Annotated[Caller, Depends(identify)]) -> None:
    if caller != SUPPORT:
        raise HTTPException(403)


def on_event(event: Event) -> None:
    """A real app puts a mail in its queue."""
    if event.kind == "quota":
        logging.warning("mail: %(subject)s has used %(percent)d%% of its %(rule)s", event.fields)


app = FastAPI()
# With several hosts, set WEIRLOCK_STORE to Redis and LEDGER_URL to PostgreSQL.
shield = Shield.from_file(
    Path(__file__).with_name("llm.toml"),
    ledger={"url": os.environ.get("LEDGER_URL")},
    identify=identify,
    on_event=on_event,
)
shield.install(app)


class Message(BaseModel):
    role: str
    content: str


class Completion(BaseModel):
    model: Literal["small", "large"]
    messages: list[Message]
    max_tokens: int = Field(100, ge=1)
    stream: bool = False

    @property
    def words(self) -> list[str]:
        return [word for message in self.messages for word in message.content.split()]


async def most_tokens(body: Completion) -> int:
    return len(body.words) + body.max_tokens


async def highest_price(body: Completion) -> int:
    price_in, price_out = PRICES[body.model]
    return len(body.words) * price_in + body.max_tokens * price_out


async def model_of(body: Completion) -> dict[str, str]:
    return {"model": body.model}


Tokens = Annotated[
    Reservation, Depends(shield.reserve(meter="tokens", cost=most_tokens, labels=model_of))
]
Money = Annotated[
    Reservation, Depends(shield.reserve(meter="spend", cost=highest_price, labels=model_of))
]


async def generate(body: Completion, tokens: Reservation, money: Reservation) -> AsyncIterator[str]:
    """This model says it all backwards. A client that leaves pays for what it has got."""
    price_in, price_out = PRICES[body.model]
    tokens.spend(len(body.words))
    money.spend(len(body.words) * price_in)
    for word in body.words[::-1][: body.max_tokens]:
        await asyncio.sleep(0)
        tokens.spend(1)
        money.spend(price_out)
        yield word


@app.post("/v1/chat/completions", dependencies=[Depends(identify)])
async def complete(body: Completion, tokens: Tokens, money: Money) -> object:
    head = {"id": "example", "created": int(time.time()), "model": body.model}

    async def events() -> AsyncIterator[str]:
        async for word in generate(body, tokens, money):
            choices = [{"index": 0, "delta": {"content": word + " "}}]
            chunk = {**head, "object": "chat.completion.chunk", "choices": choices}
            yield f"data: {json.dumps(chunk)}\n\n"
        yield "data: [DONE]\n\n"

    if body.stream:
        return StreamingResponse(events(), media_type="text/event-stream")
    answer = [word async for word in generate(body, tokens, money)]
    usage = {"prompt_tokens": len(body.words), "completion_tokens": len(answer)}
    message = {"role": "assistant", "content": " ".join(answer)}
    return {
        **head,
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {**usage, "total_tokens": sum(usage.values())},
    }


class Payment(BaseModel):
    id: str
    organisation: str
    cents: int = Field(ge=1, le=10**8)


@app.post("/webhooks/payments", dependencies=[Depends(is_support)])
def top_up(payment: Payment) -> None:
    """A real app checks the provider's signature. The provider may send a payment twice."""
    subject = f"group:org/{payment.organisation}"
    shield.operator.grant(subject, "spend", payment.cents * 10_000, id=payment.id, duration="365d")


@app.get("/usage")
async def usage(caller: Annotated[Caller, Depends(identify)]) -> list[LimitUsage]:
    return await shield.usage(caller)


@app.put("/organisations/{name}/tokens", dependencies=[Depends(is_support)])
def raise_limit(name: str, amount: Annotated[int, Body(embed=True, ge=0, le=10**12)]) -> None:
    """Support gives one customer more, for a month and without a deploy."""
    limit = f"{amount}/month"
    shield.operator.set_limit(f"group:org/{name}", "organisation", limit, duration="31d")


@app.exception_handler(Refused)
async def in_openais_words(_: Request, refused: Refused) -> JSONResponse:
    error = {"message": refused.detail, "type": "rate_limit_error", "code": refused.decision.rule}
    return JSONResponse({"error": error}, refused.status_code)


def print_invoice_lines(period: Literal["current", "previous"]) -> None:
    report = shield.operator.report("spend", period, by="label.model")
    if report.may_be_behind:
        sys.exit("Some usage has not reached the ledger yet: try again later.")
    for row in report:
        days = f"{row.period_start:%Y-%m-%d} to {row.period_end:%Y-%m-%d}"
        used, due = (f"${amount / 1e6:.6f}" for amount in (row.used, row.overage))
        print(f"{row.subject}  {days}  {row.part}  used {used}  due {due}")


if __name__ == "__main__":
    print_invoice_lines("current" if sys.argv[1:] == ["current"] else "previous")
