"""The LLM example on two workers, against a sum that its client keeps."""

import os
import subprocess
import sys
from collections import Counter

import httpx
import openai
from rigs.manual import ROOT
from rigs.processes import wait_until

PRICES = {"small": 1 + 4, "large": 15 + 60}


def test_its_invoice_is_exact_through_a_deploy_and_both_outages(serve, redis, postgres):
    env = {"WEIRLOCK_STORE": redis.url, "LEDGER_URL": postgres.new_database()}
    spent = Counter()

    def chat(server):
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key="zoe-key", max_retries=0) as client:
            for n in range(10):
                model = "large" if n % 2 else "small"
                messages = [{"role": "user", "content": "weir " * (80 + n)}]
                stream = client.chat.completions.create(model=model, messages=messages, stream=True)
                spent[model] += PRICES[model] * sum(1 for _ in stream)

    def invoice():
        command = [sys.executable, ROOT / "examples/llm.py", "current"]
        done = subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)
        lines = [line.split() for line in done.stdout.splitlines()]
        millionths = [[round(float(line[i][1:]) * 1e6) for i in (6, 8)] for line in lines]
        used = {line[4]: used for line, (used, _) in zip(lines, millionths, strict=True)}
        return used, sum(due for _, due in millionths)

    old = serve(app="llm:app", workers=2, env=env)
    for _ in range(3):
        payment = {"id": "pay-1", "organisation": "globex", "cents": 2}
        key = {"authorization": "Bearer support-key"}
        assert httpx.post(f"{old.url}/webhooks/payments", json=payment, headers=key).is_success
    chat(old)
    postgres.kill()
    chat(old)
    new = serve(app="llm:app", workers=2, env=env)
    old.popen.terminate()
    chat(new)
    postgres.start()
    redis.kill()
    chat(new)
    redis.start()
    chat(new)

    total = sum(spent.values())
    wait_until(lambda: invoice() == (spent, total - 100_000 - 20_000))

    def as_the_customer_sees_it():
        rows = new.get("/usage", headers={"authorization": "Bearer zoe-key"}).json()
        return [(row["used"], row["credits"]) for row in rows if row["rule"] == "spend"]

    wait_until(lambda: as_the_customer_sees_it() == [(total, 0)])
