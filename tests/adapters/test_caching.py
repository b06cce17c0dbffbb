"""Claude's cache, where the user has switched it on in the framework's own way."""

import time

import pytest

from tests.adapters.agents import LangChain, PydanticAI
from tests.fakes import call, cuts_in, think
from tests.harness.story import ANSWER


def langchain(url, **settings):
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    return LangChain("anthropic", url, before=[AnthropicPromptCachingMiddleware()], **settings)


def pydantic_ai(url, **settings):
    return PydanticAI("anthropic", url, model={"cache": True}, **settings)


both = pytest.mark.parametrize("make", [langchain, pydantic_ai])


@both
async def test_pauses_move_every_marker_to_the_one_hour_cache(make, served, monkeypatch):
    real, skipped = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + skipped[0])
    reads = [[think(), call("read", name=f"file{number}")] for number in range(24)]
    fake, url = served("anthropic", [*reads, ANSWER], clock=time.time)
    agent = make(url)

    for _ in range(5):
        await agent.say("And now?")
        skipped[0] += 900

    assert not fake.rejections
    assert b'"1h"' not in fake.turns[0].raw
    assert fake.last.raw.count(b'"1h"') == fake.last.raw.count(b'"cache_control"')
    assert fake.last.usage.read > fake.last.usage.prompt * 0.9
    assert "cache_control" not in agent.stored()


@both
async def test_what_precedes_a_later_cut_is_still_read_from_the_cache(make, served):
    reads = [[think(), call("read", name=f"file{number}")] for number in range(26)]
    fake, url = served("anthropic", [*reads, ANSWER], window=24_000)

    await make(url, window=24_000).say("The specification: " + "It shall listen on a port. " * 600)

    assert not fake.rejections
    assert len(cuts := cuts_in(fake.turns)) > 1
    assert fake.turns[cuts[-1]].usage.read > 4000
