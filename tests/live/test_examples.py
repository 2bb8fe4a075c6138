"""The recipes in `examples`, each through its real client."""

import asyncio
import re

import httpx
import openai
import pytest
from mcp import Client
from rigs.processes import wait_until


def test_the_llm_api_keeps_a_budget_at_each_level(serve):
    server = serve(app="llm:app")

    def ask(who, words, model="small"):
        """The answer's length, or the rule that refused it."""
        options = {"base_url": f"{server.url}/v1", "api_key": f"{who}-key", "max_retries": 0}
        messages = [{"role": "user", "content": "weir " * words}]
        try:
            with openai.OpenAI(**options) as client:
                reply = client.chat.completions.create(
                    model=model, messages=messages, max_tokens=250
                )
        except openai.RateLimitError as refusal:
            return refusal.response.headers["retry-after"] and refusal.code
        return reply.usage.total_tokens

    assert [ask("ann", 40, "large"), ask("bob", 40, "large")] == [80, "large-model"]
    assert [ask("ann", 200), ask("ann", 200)] == [400, "key"]
    assert [ask("bob", 200), ask("bob", 10)] == [400, "team"]
    assert [ask("eve", 200), ask("eve", 10)] == [400, "organisation"]
    with pytest.raises(openai.AuthenticationError):
        ask("nobody", 1)

    def organisation():
        rows = server.get("/usage", headers={"authorization": "Bearer eve-key"}).json()
        return next((row["used"], row["remaining"]) for row in rows if "org/" in row["subject"])

    assert organisation() == (1280, 220)
    assert len(wait_until(lambda: server.lines("mail: group:org/acme has used 80%"))) == 1
    url = f"{server.url}/organisations/acme/tokens"
    for who, status in (("eve", 403), ("support", 200)):
        key = {"authorization": f"Bearer {who}-key"}
        assert httpx.put(url, json={"amount": 9000}, headers=key).status_code == status
    assert (organisation(), ask("eve", 10)) == ((1280, 7720), 20)


def test_an_mcp_client_sees_the_reason_and_the_wait(serve, weirlock):
    server = serve(app="mcp_server:app")

    async def session(*tools):
        async with Client(f"{server.url}/mcp") as client:
            assert len((await client.list_tools()).tools) == 2
            return [await client.call_tool(tool, {"query": "weir"}) for tool in tools]

    asyncio.run(session())
    assert "full quota" in weirlock("why", "127.0.0.1", "--name", "mcp").stdout
    results = asyncio.run(session("report", "report", "report", "search"))
    assert [result.is_error for result in results] == [False, False, True, False]
    assert re.search(
        r"'reports' is used up. Try again in 3\d\d\d seconds", results[2].content[0].text
    )


def test_graphql_aliases_are_each_charged(serve):
    url = f"{serve(app='graphql_api:app').url}/graphql"
    reply = httpx.post(
        url, json={"query": "{ a: export b: export c: export products(first: 1) }"}
    ).json()
    assert sorted(map(str, reply["data"].values())) == [
        "None",
        "['lock gate']",
        "id,name",
        "id,name",
    ]
    assert [error["extensions"]["rule"] for error in reply["errors"]] == ["exports"]
