"""Every setting reaches every adapter, and each gives the `Session` of a conversation."""

import asyncio
import importlib
import sys

import pytest

from ctxsnip import BadSetting, NoSuchConversation, Options, Session
from ctxsnip.store.opening import open_store
from tests.adapters.agents import LangChain, OpenAIAgents, PydanticAI
from tests.adapters.test_every_adapter import every_adapter
from tests.fakes import Clock, call, extends, last_result, think
from tests.harness.story import ANSWER, story
from tests.library.test_hooks import BAD


def adapter(name, **settings):
    module = importlib.import_module(f"ctxsnip.adapters.{name}")
    if name == "openai":
        return module.wrap(importlib.import_module("openai").OpenAI(api_key="dummy"), **settings)
    return (getattr(module, "Ctxsnip", None) or module.wrap)(**settings)


@pytest.mark.parametrize(
    "name", ["anthropic", "claude_agent_sdk", "langchain", "openai", "openai_agents", "pydantic_ai"]
)
def test_a_bad_setting_is_named_at_once(name):
    for setting, value in [*BAD, ("headless", True)]:
        with pytest.raises(BadSetting, match=setting):
            adapter(name, **{setting: value})


@every_adapter
async def test_hooks_reach_it_and_its_session_pins_undoes_and_forgets(kind, provider, served, warnings, ctxsnip_home):
    fake, url = served(provider, story())
    cuts, asked, clock = [], [], Clock()
    settings = {"on_cut": cuts.append, "policy": asked.append, "redact": lambda text: text.replace("nothing", "[x]")}
    agent = kind(provider, url, clock=clock, options=Options(budget=90_000), **settings)

    assert await agent.say("Why does it fail?") == ANSWER

    (cut,), session = cuts, agent.session("thread")
    assert (cut.conversation, cut.trigger, len(asked)) == ("thread", "model", len(fake.requests))
    assert "of nothing much" in fake.turns[4].text and "NOISE-two line 149 of [x] much" in last_result(fake.turns[6])
    assert "of nothing much" not in str(session.log()) and session.totals().requests == len(fake.requests)
    assert {line["startedAt"] for line in session.log() if "startedAt" in line} == {clock()}

    resumed = kind(provider, url, agent.saved, **settings)
    await resumed.say("Thanks.")
    assert extends(fake.last, fake.turns[-2])
    assert session.undo(cut.id) and session.pin(fake.last.tag_of("USEFUL"))
    await agent.say("And now?")
    assert "NOISE-one line 149" in fake.last.text and not fake.rejections and not warnings()

    assert session.forget() == ["thread"]
    assert [each.name for each in ctxsnip_home.rglob("*") if each.is_file()] == [".lock"]
    with pytest.raises(NoSuchConversation):
        agent.session("thread")


@every_adapter
async def test_a_budget_and_tool_kinds_reach_it(kind, provider, served, warnings):
    reads = [[think(), call("read", name=f"file{number}")] for number in range(12)]
    fake, url = served(provider, reads)

    await kind(provider, url, budget=9000).say("Read.", "small")
    assert max(each.usage.prompt for each in fake.requests) <= 9000

    fake.script[:] = reads
    await kind(provider, url, budget=9000, tool_kinds={"re?d": "keep"}).say("Read.", "kept")
    assert "NOISE-file0 line 75" in fake.last.text and "cannot be met" in warnings()[-1]


SERVER = """
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shop")
for name, read_only in (("stock", True), ("get_refund", False), ("ledger", True), ("plain", None)):
    server.tool(name, annotations=ToolAnnotations(read_only_hint=read_only))(lambda: "Done.")
server.run()
"""


async def with_agents_sdk(url, **settings):
    from agents.mcp import MCPServerStdio

    agent = OpenAIAgents("responses", url, **settings)
    async with MCPServerStdio(
        {"command": sys.executable, "args": ["-c", SERVER]}, client_session_timeout_seconds=60
    ) as server:
        agent.agent.mcp_servers = [server]
        await agent.say("Go.")


async def with_langchain(url, **settings):
    """Its MCP client needs a package that is not installed, so the tools have the metadata that it would give."""
    from langchain_core.tools import StructuredTool

    metadata = {
        "stock": {"mcp": {"tool": {"annotations": {"read_only_hint": True}}}},
        "get_refund": {"readOnlyHint": False},
        "ledger": {"readOnlyHint": True},
        "plain": None,
    }
    tools = [StructuredTool.from_function(lambda: "", name=n, description=n, metadata=m) for n, m in metadata.items()]
    await LangChain("responses", url, tools=tools, **settings).say("Go.")


async def with_pydantic_ai(url, **settings):
    from pydantic_ai.tools import Tool, ToolAnnotations

    hints = {"stock": True, "get_refund": False, "ledger": True, "plain": None}
    tools = [Tool(lambda: "", name=name, annotations=ToolAnnotations(read_only=hint)) for name, hint in hints.items()]
    await PydanticAI("responses", url, tools=tools, **settings).say("Go.")


@pytest.mark.parametrize("run", [with_agents_sdk, with_langchain, with_pydantic_ai])
async def test_mcp_annotations_give_the_kinds_that_the_user_has_not(run, served, monkeypatch):
    from ctxsnip.policy import planner

    seen, decide = [], planner.before_request
    monkeypatch.setattr(planner, "before_request", lambda *given: seen.append(given[0].situation) or decide(*given))

    await run(served("responses")[1], tool_kinds={"led*": "keep"})

    assert seen[-1].options.tool_kinds == {"led*": "keep", "stock": "read", "get_refund": "write"}


async def test_forgetting_a_thread_takes_its_subagents_logs(served):
    from langchain.agents import create_agent

    from ctxsnip.adapters.langchain import Ctxsnip

    _, url = served("anthropic", [call("delegate"), "Found it.", "Done."])
    helper = create_agent(LangChain.chat_model("anthropic", url), middleware=[Ctxsnip()])

    async def delegate() -> str:
        """Ask the helper."""
        return (await helper.ainvoke({"messages": "Look."}))["messages"][-1].text

    agent = LangChain("anthropic", url, tools=[delegate])
    await agent.say("Go.")

    assert len(await asyncio.to_thread(Session.resume("thread").forget)) == 2
    assert open_store().listing() == []
