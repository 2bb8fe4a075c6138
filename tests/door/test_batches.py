"""A busy worker decides on requests in a row, and a quiet one doesn't wait for any."""

import asyncio

from weirlock import Shield


class Worker:
    """Notes when each request arrives, and when the app gets it."""

    def __init__(self):
        self.steps = []
        self.door = Shield(limit="1000/minute", store="memory://").install(self.app)

    async def app(self, scope, receive, send):
        self.steps.append("app")

    async def request(self):
        self.steps.append("arrives")
        scope = {"type": "http", "method": "GET", "path": "/", "headers": []}
        await self.door({**scope, "client": ("192.0.2.1", 1)}, None, None)

    async def is_batched(self, count):
        self.steps.clear()
        await asyncio.gather(*(self.request() for _ in range(count)))
        return self.steps == ["arrives"] * count + ["app"] * count


def test_requests_that_arrive_together_are_decided_before_the_app_runs():
    worker = Worker()
    assert [asyncio.run(worker.is_batched(8)) for _ in range(5)] == [True] * 5


def test_a_quiet_worker_rarely_waits_and_batches_again_when_it_gets_busy():
    worker = Worker()
    assert sum(asyncio.run(worker.is_batched(2)) for _ in range(100)) < 15
    assert [asyncio.run(worker.is_batched(32)) for _ in range(2)][-1]
