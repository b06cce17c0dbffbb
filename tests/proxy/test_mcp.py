import asyncio
import json

import pytest
from mcp import Client as McpClient, ClientSession
from mcp.client.streamable_http import streamable_http_client

from tests.fakes import call
from tests.harness import Client, mcp, noise, post


def test_the_official_client_lists_and_calls_the_tools(client):
    client.explore("a", "b")
    (block,) = client.ask(lambda request: call("snip", message_ids=[request.tag_of("END-a")]))

    async def use():
        async with (
            streamable_http_client(f"{client.door.url}/mcp") as (read, write),
            ClientSession(read, write) as session,
        ):
            await session.initialize()
            return await session.list_tools(), await session.call_tool("snip", block["input"])

    listed, result = asyncio.run(use())
    assert [tool.name for tool in listed.tools] == ["snip", "recall"]
    assert not result.is_error and "Snipped" in result.content[0].text


def test_the_official_client_needs_no_handshake_in_the_current_version(client):
    client.explore("a", "b")
    (block,) = client.ask(lambda request: call("snip", message_ids=[request.tag_of("END-a")]))

    async def use():
        async with McpClient(f"{client.door.url}/mcp") as session:
            return session.protocol_version, await session.list_tools(), await session.call_tool("snip", block["input"])

    version, listed, result = asyncio.run(use())
    assert (version, [tool.name for tool in listed.tools]) == ("2026-07-28", ["snip", "recall"])
    assert not result.is_error and "Snipped" in result.content[0].text


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_an_older_client_keeps_its_version(client, version):
    assert mcp(client.door.url, "initialize", protocolVersion=version)["protocolVersion"] == version


def versioned(method, version):
    meta = {"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}}
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"_meta": meta}}


def test_headers_that_say_something_else_than_the_body_are_refused(client):
    status, reply, _ = post(client.door.url, "/mcp", versioned("tools/list", "2026-07-28"), {"Mcp-Method": "ping"})
    assert (status, json.loads(reply)["error"]["code"]) == (400, -32020)


def test_a_call_that_no_model_made_is_not_answered(client):
    client.explore("a")
    client.snip("END-a")
    client.ask()
    for meta in ({}, {"claudecode/toolUseId": "toolu_guessed"}):
        result = mcp(client.door.url, "tools/call", name="recall", arguments={"query": "BEGIN-a"}, _meta=meta)
        assert result["isError"] and "BEGIN-a" not in json.dumps(result)


def test_the_models_own_arguments_count_and_a_repeat_gets_the_same_answer(client):
    client.explore("a", "b")
    (block,) = client.ask(lambda request: call("snip", message_ids=[request.tag_of("END-a")]))
    first = client.door.execute(block | {"input": {"message_ids": [client.sent.tag_of("END-b")]}})
    assert client.door.execute(block) == first
    client.answer(first)
    client.ask()
    assert "BEGIN-a" not in client.sent.text and "BEGIN-b" in client.sent.text


def test_without_a_call_id_the_same_call_in_two_conversations_is_refused_until_one_moves_on(client):
    clients = {"one": client, "two": Client(client.door)}
    for name, each in clients.items():
        client.door.name = name
        each.explore(name)
        each.snip(f"END-{name}")
        each.ask(call("recall", query="BEGIN"))

    def recall():
        return mcp(client.door.url, "tools/call", name="recall", arguments={"query": "BEGIN"})

    assert recall()["isError"] and "several" in recall()["content"][0]["text"]
    clients["two"].type("Never mind.")
    clients["two"].ask()
    assert noise("one") in recall()["content"][0]["text"]


def test_a_call_is_answered_after_a_restart(client):
    client.explore("a", "b")
    (block,) = client.ask(lambda request: call("snip", message_ids=[request.tag_of("END-a")]))
    client.door.restart()
    assert "Snipped" in client.door.execute(block)["content"]


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"{", 400, -32700),
        (b"5", 200, -32600),
        ({"jsonrpc": "2.0", "id": 1, "method": "prompts/list"}, 200, -32601),
        (versioned("prompts/list", "2026-07-28"), 404, -32601),
        (versioned("tools/list", "2099-01-01"), 400, -32022),
        (versioned("tools/list", ["2026-07-28"]), 400, -32022),
        ({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": ["rm"]}}, 200, -32602),
    ],
)
def test_bad_messages_get_json_rpc_errors(client, body, status, code):
    got, reply, _ = post(client.door.url, "/mcp", body)
    assert (got, json.loads(reply)["error"]["code"]) == (status, code)


def test_notifications_are_accepted_and_streams_are_not_offered(client):
    assert post(client.door.url, "/mcp", {"jsonrpc": "2.0", "method": "notifications/cancelled"})[0] == 202
    assert post(client.door.url, "/mcp", None, method="GET")[0] == 405
