"""A site with what people meet: forms, uploads, downloads, frames and a service worker."""

import json
import os
from uuid import uuid4

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from rigs.manual import examples

from weirlock import Shield

PAGE = "<!doctype html><title>Shop</title><p>Welcome to the shop</p>"
FORM = """<form method=post action=/gated/order enctype=multipart/form-data>
<input type=file name=file><button>Buy</button></form>"""

bare, orders = FastAPI(), []


@bare.get("/worker.js")
def service_worker():
    code = "onactivate = () => clients.claim(); onfetch = (e) => e.respondWith(fetch(e.request));"
    return Response(code, media_type="text/javascript")


@bare.get("/recipe")
def recipe():
    return HTMLResponse(f"{PAGE}<script>{examples('js')['challenge-clients.md'][0]}</script>")


@bare.get("/frame")
def frame(url: str):
    relay = "onmessage = (event) => document.body.append(event.data)"
    return HTMLResponse(f"<body><script>{relay}</script><iframe src='{url}'></iframe>")


@bare.get("/gated/framed")
def framed():
    return HTMLResponse("<script>parent.postMessage('The frame is in', '*')</script>")


@bare.get("/gated/file")
def attachment():
    return Response("a,b", headers={"content-disposition": "attachment; filename=a.csv"})


@bare.post("/gated/order")
async def order(request: Request):
    orders.append(len(await request.body()))
    return HTMLResponse("Ordered")


@bare.get("/gallery")
def gallery():
    images = "".join(f"<img src=/pictures/{uuid4().hex}.svg>" for _ in range(30))
    report = """onload = async () => {
      const calls = await Promise.all([1, 2, 3].map(() => fetch("/orders")));
      const shown = [...document.images].filter((image) => image.naturalWidth);
      document.body.append(`${shown.length} images, ${calls.filter((r) => r.ok).length} calls`);
    }"""
    return HTMLResponse(f"<link rel=icon href=data:,><script>{report}</script><body>{images}")


@bare.get("/pictures/{name}")
def picture():
    svg = "<svg xmlns='http://www.w3.org/2000/svg' width='9' height='9'/>"
    return Response(svg, media_type="image/svg+xml")


@bare.get("/orders")
def order_count():
    return len(orders)


@bare.api_route("/gated/echo", methods=["GET", "PUT"])
async def echo(request: Request):
    return [request.headers.get("x-mine"), (await request.body()).decode()]


@bare.get("/{path:path}")
def page():
    return HTMLResponse(PAGE + FORM)


def shielded():
    Shield(**json.loads(os.environ["SETTINGS"])).install(bare)

    @bare.middleware("http")
    async def own_policy(request, call_next):
        response = await call_next(request)
        if request.url.path.endswith("/strict"):
            response.headers["content-security-policy"] = "default-src 'self'"
        return response

    return bare
