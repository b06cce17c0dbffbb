"""What `stats` says of the client's own costs."""

import json
import shutil
from pathlib import Path

import pytest

from tests.commands.test_stats import PRICES
from tests.harness import Library, client_through, noise
from tests.harness.dialect import ANTHROPIC, DIALECTS

IDLE = ("NotebookEdit", "mcp__tickets__open", "mcp__tickets__close", "mcp__docs__write")


def declare(client, *names):
    tools = [{"name": name, "description": noise(name, 900), "input_schema": {"type": "object"}} for name in names]
    client.head |= client.session._dialect.declare(client.head, tools)


@pytest.mark.parametrize("dialect", DIALECTS, ids=str)
def test_the_system_prompt_and_the_tools_that_are_never_called_are_priced(cli, dialect):
    with client_through(Library, cli.store, dialect=dialect, prices=PRICES) as client:
        client.instruct(noise("rules", 30_000))
        declare(client, *IDLE, "mcp__docs__search")
        client.explore("a", "b")
        client.run("mcp__docs__search", "Nothing.", name="NotebookEdit")
        client.ask()
    found, opening = cli.json("stats"), client.fake.requests[0].usage.prompt
    assert found["system_and_tools"]["tokens"] == pytest.approx(4 * opening, rel=0.05)
    assert 0.6 < found["system_and_tools"]["dollars"] / found["dollars"] < 1
    (server,) = found["unused_servers"]
    tools = {each["name"]: each for each in found["unused_tools"]}
    assert server["name"] == "tickets" and server["requests"] == 4
    assert server["dollars"] == pytest.approx(2 * tools["NotebookEdit"]["dollars"], rel=0.2)
    assert "mcp__docs__write" in tools and not any(word in str(tools) for word in ("search", "Read", "snip", "recall"))
    assert "MCP servers never called" in cli("stats") and "% of the bill" in cli("stats")


CHANGES = {
    "changed its tools": lambda client: declare(client, "Late"),
    "changed its system prompt": lambda client: client.instruct("It is noon."),
    "changed the model": lambda client: client.head.update(model="claude-sonnet-4-5"),
    "rewrote earlier messages": lambda client: client.round(0)[-1]["content"][0].update(content="[Cleared]"),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_cache_that_the_client_broke_is_told_apart_from_our_cuts(cli, cause):
    with client_through(Library, cli.store, dialect=ANTHROPIC, prices=PRICES) as client:
        client.head["model"], client.lifetime = "claude-opus-4-5", "5m"
        client.explore(*"abcdefghijklmn")
        client.snip("BEGIN-b")
        client.finish()
        client.rewind(2)
        client.finish()
        assert cli.json("stats")["cache_breaks"] == []
        client.history = json.loads(json.dumps(client.history))
        CHANGES[cause](client)
        client.finish()
        rewritten = client.sent.usage.written
        client.finish()
    (found,) = cli.json("stats")["cache_breaks"]
    assert found["cause"] == cause
    assert found["tokens"] == pytest.approx(rewritten, rel=0.1)
    assert found["dollars"] == pytest.approx(found["tokens"] * (PRICES["write"] - PRICES["read"]) / 1e6, rel=0.1)
    assert "broke its own cache 1 time" in cli("stats")


def test_a_released_log_has_a_cost_for_its_tools_but_not_their_names(cli):
    shutil.copytree(Path(__file__).parents[1] / "released/0.1.0/logs", cli.store)
    found = cli.json("stats")
    assert 0 < found["system_and_tools"]["dollars"] < found["dollars"] and found["unused_tools"] == []
    assert "did not log which tools were declared" in cli("stats")
