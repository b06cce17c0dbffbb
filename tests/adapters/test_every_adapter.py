"""What every adapter promises, through each framework's real provider integration against the strict fakes."""

import asyncio
import json
import threading

import pytest

from ctxsnip import Session
from ctxsnip.core.errors import StoreUnavailable
from ctxsnip.store.memory import MemoryStore
from tests.adapters.agents import LangChain, LangGraph, OpenAIAgents, PydanticAI, Sdk
from tests.adapters.conftest import FAKES
from tests.fakes import call, cuts_in, extends, fail, last_result, results_in, serve, think, tool_names
from tests.harness.story import ANSWER, NOISY, check_stored, check_story, story

USUAL = [(LangChain, "anthropic"), (PydanticAI, "anthropic"), (OpenAIAgents, "responses"), (Sdk, "anthropic")]
USUAL += [(Sdk, "chat")]
OTHERS = [(LangChain, "responses"), (LangChain, "chat"), (PydanticAI, "responses"), (PydanticAI, "chat")]
OTHERS += [(LangGraph, "anthropic"), (OpenAIAgents, "chat"), (Sdk, "responses")]
every_adapter = pytest.mark.parametrize(("kind", "provider"), USUAL)


@pytest.mark.parametrize(
    ("kind", "provider", "mode"),
    [
        *((*pair, mode) for pair in USUAL + OTHERS for mode in ("sync", "stream")),
        *((*pair, "async") for pair in USUAL),
        *((Sdk, provider, "sync stream") for provider in ("anthropic", "responses", "chat")),
    ],
)
async def test_the_model_snips_and_recalls_and_a_resumed_conversation_keeps_the_cut(
    kind, provider, mode, served, warnings
):
    fake, url = served(provider, [*story(), "You are welcome."])
    agent = kind(provider, url)

    assert await agent.say("Why does it fail?", mode=mode) == ANSWER
    check_story(fake)
    check_stored(agent.stored())

    await kind(provider, url, agent.saved).say("Thanks.", mode=mode)
    assert extends(fake.last, fake.turns[-2])
    assert not fake.rejections
    assert not warnings()
    if provider == "anthropic":  # only the thinking that the cut voids is left out
        assert [request.raw.count(b'"signature"') for request in fake.turns] == [0, 1, 2, 3, 4, 0, 1, 2]
    session = Session.resume("thread")
    assert "NOISE-one line 149" in session.recall(query="NOISE-one line 149")
    assert len(session.boundaries()) == 1


@every_adapter
async def test_conversations_at_once_on_one_agent_stay_apart(kind, provider, served):
    threads = ("red", "green", "blue")
    scripts = {thread: story(names=[f"{name}-{thread}" for name in NOISY]) for thread in threads}
    together = threading.Barrier(len(threads))

    def model(request):
        together.wait(60)
        return scripts[next(thread for thread in threads if f"I am {thread}" in request.text)].pop(0)

    fake, url = served(provider, model)
    agent = kind(provider, url)

    assert await asyncio.gather(*(agent.say(f"I am {thread}.", thread) for thread in threads)) == [ANSWER] * 3

    assert not fake.rejections
    for thread in threads:
        last = [request for request in fake.turns if f"I am {thread}" in request.text][-1]
        assert f"NOISE-two-{thread} line 149" in last_result(last)
        assert last.text.count("NOISE") == 150


@every_adapter
async def test_stale_rounds_are_cut_unasked_and_can_be_recalled(kind, provider, served):
    reads = [[think(), call("read", name=f"file{number}")] for number in range(14)]
    fake, url = served(provider, [*reads, call("recall", query="NOISE-file1 line 77 "), ANSWER], window=20_000)

    await kind(provider, url, window=20_000).say("Look around.")

    assert not fake.rejections
    assert 1 <= len(cuts_in(fake.turns)) <= 5
    assert "NOISE-file1 line 77" not in fake.turns[-2].text
    assert "NOISE-file1 line 77" in last_result(fake.last)


@pytest.mark.parametrize("mode", ["async", "stream"])
@every_adapter
async def test_a_prompt_that_is_too_long_is_cut_and_tried_again(kind, provider, mode, served):
    reads = [[think(), call("read", name=f"file{number}")] for number in range(8)]
    fake, url = served(provider, [*reads, ANSWER], window=11_000)
    agent = kind(provider, url)

    assert await agent.say("Look around.", mode=mode) == ANSWER

    assert len(fake.rejections) == 1
    assert all(f"NOISE-file{number} line 149" in agent.stored() for number in range(8))


@pytest.mark.parametrize(
    ("kind", "provider", "late"),
    [
        *((*pair, True) for pair in USUAL + OTHERS),
        *((kind, "responses", "failed only") for kind in (LangChain, PydanticAI, OpenAIAgents)),
    ],
)
async def test_so_is_one_that_is_refused_inside_the_stream(kind, provider, late):
    reads = [[think(), call("read", name=f"file{number}")] for number in range(8)]
    fake = FAKES[provider]([*reads, ANSWER], window=11_000)
    with serve(fake) as server:
        server.late_errors = late
        assert await kind(provider, server.url).say("Look around.", mode="stream") == ANSWER

    assert len(fake.rejections) == len(server.refused) == 1


@every_adapter
async def test_a_refusal_that_is_not_our_doing_reaches_the_caller(kind, provider, served):
    _, url = served(provider, lambda _: fail(401, "That key is revoked."))

    with pytest.raises(Exception, match="That key is revoked"):
        await kind(provider, url).say("Hello.")


@every_adapter
async def test_shadow_mode_changes_no_request_and_still_keeps_a_log(kind, provider, served):
    fake, url = served(provider, [[think(), call("read", name="one")], ANSWER])

    await kind(provider, url, shadow=True).say("Why?")

    assert tool_names(fake.last) == ["read"]
    assert not fake.last.tags
    assert not fake.rejections
    assert "NOISE-one" in json.dumps(Session.resume("thread").history())


@every_adapter
async def test_parallel_calls_go_as_one_round_even_beside_a_snip(kind, provider, served):
    def snip(request):
        return [
            think(),
            call("snip", message_ids=[request.tag_of("NOISE-two")], force=True),
            call("read", name="useful"),
        ]

    fake, url = served(provider, [[think(), call("read", name="one"), call("read", name="two")], snip, ANSWER])

    await kind(provider, url).say("Why?")

    assert not fake.rejections
    assert "NOISE" not in fake.last.text
    assert len(results_in(fake.last)) == 2


@every_adapter
async def test_the_store_is_never_touched_on_the_event_loop(kind, provider, served):
    threads = set()

    class Watched(MemoryStore):
        def read(self, *arguments):
            threads.add(threading.current_thread())
            return super().read(*arguments)

    _, url = served(provider, story())
    agent = kind(provider, url, store=Watched())

    assert await agent.say("Why?", mode="stream") == ANSWER
    await agent.say("Thanks.")

    assert threads
    assert threading.current_thread() not in threads


@every_adapter
async def test_an_unwritable_store_is_reported_and_the_agent_goes_on(kind, provider, served, tmp_path, warnings):
    (tmp_path / "file").touch()
    _, url = served(provider, [call("read", name="one"), ANSWER])

    assert await kind(provider, url, store=tmp_path / "file" / "logs").say("Why?") == ANSWER
    assert len(warnings()) == 1


@pytest.mark.parametrize("kind", [LangChain, Sdk])
async def test_unnamed_conversations_that_open_alike_keep_their_cuts_and_their_text_apart(kind, served):
    def script(colour):
        reading = [[think(), call("read", name=f"{name}-{colour}")] for name in NOISY[:2]]

        def snip(request):
            return [think(), call("snip", message_ids=[request.tag_of("NOISE-one")], force=True)]

        return [*reading, snip, [think(), call("recall", query="NOISE-one")], ANSWER]

    scripts, unclaimed, together = (
        {colour: script(colour) for colour in ("red", "blue")},
        ["red", "blue"],
        threading.Barrier(2),
    )

    def model(request):
        together.wait(60)
        return scripts[next((each for each in scripts if f"-{each}" in request.text), None) or unclaimed.pop()].pop(0)

    fake, url = served("anthropic", model)
    agent = kind("anthropic", url)

    await asyncio.gather(agent.say_unnamed("Begin."), agent.say_unnamed("Begin."))

    assert not fake.rejections
    recalled = [(last_result(request), request.text) for request in fake.turns[-2:]]
    assert sorted(("-red" in text, "-blue" in text) for _, text in recalled) == [(False, True), (True, False)]
    assert all("NOISE-one" in result for result, _ in recalled)


@every_adapter
async def test_a_recall_while_the_store_is_away_is_answered_and_the_run_goes_on(kind, provider, served):
    class Failing(MemoryStore):
        away = False

        def fetch(self, key, spans):
            if self.away and spans:
                raise StoreUnavailable("the database is away")
            return super().fetch(key, spans)

    store, script = Failing(), story()
    recall = script[5]
    script[5] = lambda request: setattr(store, "away", True) or recall(request)
    fake, url = served(provider, script)

    assert await kind(provider, url, store=store).say("Why?") == ANSWER

    assert "Nothing was done" in last_result(fake.last)
    assert not fake.rejections
