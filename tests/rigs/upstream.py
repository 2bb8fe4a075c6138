"""What stands behind a gateway: an app that says what it was sent, and waits when it is told to.

`shielded` is the same app as a door of its own, for the weirlock.toml in the working folder.
"""

import asyncio
import hashlib
from collections import defaultdict

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.responses import JSONResponse, StreamingResponse
from rigs.processes import wait_until
from rigs.server import AppServer
from starlette.routing import request_response

from weirlock import Shield

MEGABYTE = bytes(range(256)) * 4096

app = FastAPI()
holds = defaultdict(asyncio.Event)


class Upstream(AppServer):
    def __init__(self, folder, tls=None):
        secure = [f"--ssl-certfile={tls.certificate}", f"--ssl-keyfile={tls.key}"] if tls else []
        super().__init__(folder, app="rigs.upstream:app", flags=["--no-proxy-headers", *secure])
        self.url = self.url.replace("http", "https") if tls else self.url

    def wait_for(self, name):
        """Until a request is held under this name."""
        wait_until(lambda: name in self.get("/holds").json())

    def release(self, name):
        self.get(f"/release/{name}")


def shielded():
    return Shield.from_file("weirlock.toml").install(app)


@app.get("/hold/{name}")
async def hold(name: str):
    await holds[name].wait()
    return name


@app.get("/holds")
async def held():
    return list(holds)


@app.get("/release/{name}")
async def release(name: str):
    holds[name].set()


@app.get("/events/{name}")
async def events(name: str, fails: bool = False):
    async def stream():
        yield "data: first\n\n"
        await holds[name].wait()
        if fails:
            raise RuntimeError("the stream breaks off")
        yield "data: last\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream")


@app.post("/upload")
async def upload(request: Request):
    return sum([len(chunk) async for chunk in request.stream()])


@app.get("/download")
async def download(megabytes: int):
    async def stream():
        for _ in range(megabytes):
            yield MEGABYTE

    return StreamingResponse(stream())


@app.get("/headers")
async def with_headers(request: Request):
    """The query's pairs are the response's headers."""
    response = Response()
    for name, value in request.query_params.multi_items():
        response.headers.append(name, value)
    return response


@app.websocket("/echo")
async def echo(socket: WebSocket):
    await socket.accept()
    async for text in socket.iter_text():
        await socket.send_text(text)


async def describe(request: Request):
    """Like the axum example, it answers every path, and `/status/CODE` with that status or 400."""
    scope, status = request.scope, 200
    if scope["path"].startswith("/status/"):
        code = scope["path"].removeprefix("/status/")
        status = int(code) if code.isdigit() else 400
    description = {
        "method": request.method,
        "path": scope["raw_path"].decode(),
        "query": scope["query_string"].decode(),
        "headers": request.headers.items(),
        "body": hashlib.sha256(await request.body()).hexdigest(),
        "port": request.client.port,
    }
    return JSONResponse(description, status)


app.router.default = request_response(describe)
