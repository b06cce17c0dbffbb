"""A framework's own summariser must not fire while a cut can make room. Where it does, no saving is claimed for it."""

import pytest

from ctxsnip import Session
from ctxsnip.core.cost import Tally
from tests.adapters.agents import SYSTEM, LangChain, OpenAIAgents, read
from tests.fakes import call, cuts_in, last_result, tool_names
from tests.harness.story import ANSWER

WINDOW = 40_000
SUMMARY = "SUMMARY: files were read."


class Deep(LangChain):
    """`middleware` makes the list from the model."""

    def __init__(self, provider, url, middleware):
        self._middleware = middleware
        super().__init__(provider, url, model={"profile": {"max_input_tokens": WINDOW}})

    def build(self, _, tools, before):
        from deepagents import create_deep_agent

        middleware = self._middleware(self.model)
        return create_deep_agent(
            self.model, tools, system_prompt=SYSTEM, middleware=middleware, checkpointer=self.saved
        )


def in_its_place(model, **settings):
    from ctxsnip.adapters.langchain import Ctxsnip

    return [Ctxsnip(model, **settings)]


def beside_it(_):
    return in_its_place(None)


def playing(*turns):
    """A request with no tools asks for a summary."""
    turns = list(turns)
    return lambda request: turns.pop(0) if tool_names(request) else SUMMARY


def reads(count):
    return [call("read", name=f"file{number}") for number in range(count)]


def summaries(fake):
    return sum(not tool_names(each) for each in fake.requests)


def tally():
    return Tally.of([line for line in Session.resume("thread").log() if "tally" in line][-1]["tally"])


@pytest.mark.parametrize(("provider", "mode"), [("anthropic", "sync"), ("responses", "stream")])
async def test_deepagents_passes_its_window_with_no_summary(provider, mode, served, warnings):
    alone, url = served(provider, playing(*reads(40), ANSWER))
    await Deep(provider, url, lambda _: []).say("Look around.", mode=mode)
    fake, url = served(provider, playing(*reads(40), call("recall", query="NOISE-file1 line 77 "), ANSWER))

    assert await Deep(provider, url, in_its_place).say("Look around.", mode=mode) == ANSWER

    assert summaries(alone) and not summaries(fake) and not fake.rejections and not warnings()
    assert max(each.usage.prompt for each in fake.requests) < 0.85 * WINDOW
    assert "NOISE-file1 line 77" in last_result(fake.last)


async def test_its_general_subagent_is_cut_too(served):
    task = call("task", description="Look.", subagent_type="general-purpose")
    fake, url = served("anthropic", playing(task, *reads(30), "Nothing.", ANSWER))

    assert await Deep("anthropic", url, in_its_place).say("Delegate.") == ANSWER

    assert cuts_in(fake.requests[1:-1]) and not summaries(fake) and not fake.rejections


async def test_what_no_cut_may_take_is_still_summarised_and_the_summary_is_not_streamed(served):
    fake, url = served("anthropic", playing(*["Noted."] * 8), window=WINDOW)
    agent, streamed = Deep("anthropic", url, in_its_place), ""

    for number in range(8):
        asked = {"messages": read(f"typed{number}") * 3}, {"configurable": {"thread_id": "thread"}}
        streamed += "".join([piece.text async for piece, _ in agent.graph.astream(*asked, stream_mode="messages")])

    assert SUMMARY in fake.last.text and not fake.rejections
    assert streamed == "Noted." * 8


async def test_shadow_mode_leaves_the_summariser_at_work(served):
    fake, url = served("anthropic", playing(*reads(25), ANSWER))

    await Deep("anthropic", url, lambda model: in_its_place(model, shadow=True)).say("Look around.")

    assert SUMMARY in fake.last.text


@pytest.mark.parametrize("framework", ["deepagents", "langchain"])
async def test_a_summariser_that_is_left_in_is_named_and_no_compaction_counts_as_avoided(framework, served, warnings):
    from langchain.agents.middleware import SummarizationMiddleware

    fake, url = served("anthropic", playing(*reads(50), ANSWER))
    if framework == "deepagents":
        agent = Deep("anthropic", url, beside_it)
    else:
        model = LangChain.chat_model("anthropic", url)
        summariser = SummarizationMiddleware(
            model, trigger=("tokens", 36_000), keep=("messages", 4), trim_tokens_to_summarize=None
        )
        agent = LangChain("anthropic", url, before=[summariser])

    await agent.say("Look around.")

    assert summaries(fake) > 1 and tally().spared <= 0
    # Cutting harder could not hold it off, so the window stays as it was.
    assert len({line["window"] for line in Session.resume("thread").log() if "tally" in line}) == 1
    (warning,) = warnings()
    assert "Ctxsnip(model)" in warning


async def test_the_agents_sdks_compacting_session_is_followed_and_no_compaction_counts_as_avoided(served):
    from agents import OpenAIResponsesCompactionSession, SQLiteSession
    from openai import AsyncOpenAI

    turns = [*reads(6), ANSWER, call("recall", query="NOISE-file1 line 77 "), ANSWER]
    fake, url = served("responses", lambda request: "" if "compact" in request.path else turns.pop(0))
    client = AsyncOpenAI(base_url=f"{url}/v1", api_key="dummy")
    session = OpenAIResponsesCompactionSession(
        "thread", SQLiteSession("thread"), client=client, compaction_mode="input"
    )
    agent = OpenAIAgents("responses", url, {"thread": session})

    await agent.say("Look around.")
    await agent.say("Go on.")

    assert any("compact" in each.path for each in fake.requests) and tally().spared <= 0
    assert "NOISE-file1 line 77" in last_result(fake.last)


async def test_pydantic_ais_threshold_goes_by_the_cut_prompt(served):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.capabilities import CompactionThreshold, NativeCompaction
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from ctxsnip.adapters.pydantic_ai import Ctxsnip

    async def compactions(*ours):
        turns = [*reads(30), ANSWER]
        fake, url = served("responses", lambda request: "" if "compact" in request.path else turns.pop(0))
        provider = OpenAIProvider(base_url=f"{url}/v1", api_key="dummy")
        model = OpenAIResponsesModel("gpt-5.6", provider=provider, profile={"supports_compaction_on_demand": True})
        theirs = CompactionThreshold(context_window=WINDOW), NativeCompaction()
        agent = Agent(model, tools=[read], capabilities=[*theirs, *ours])
        await agent.run("Look around.", usage_limits=UsageLimits(request_limit=None))
        return sum("compact" in each.path for each in fake.requests)

    assert await compactions() > 0
    assert await compactions(Ctxsnip(window=WINDOW)) == 0
