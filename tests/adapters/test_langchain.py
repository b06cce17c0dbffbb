import gc
import weakref

import pytest

from ctxsnip import Session
from ctxsnip.store.opening import open_store
from tests.adapters.agents import PICTURE, LangChain, read
from tests.fakes import call, extends, last_result, raw, think, tool_names
from tests.harness.story import ANSWER, check_story, story


@pytest.mark.parametrize("provider", ["anthropic", "responses"])
async def test_standard_content_blocks_work_as_the_providers_own_do(provider, served):
    fake, url = served(provider, story())

    await LangChain(provider, url, model={"output_version": "v1"}).say("Why?", mode="stream")

    check_story(fake)


async def test_an_agents_own_recall_tool_is_left_to_it(served):
    def recall(query: str) -> str:
        """Search the memory."""
        return "From the agent's own memory."

    fake, url = served("anthropic", [call("recall", query="port"), ANSWER])

    await LangChain("anthropic", url, tools=[recall]).say("Why?")

    assert last_result(fake.last).startswith("From the agent's own memory.")


async def test_a_thread_begun_without_ctxsnip_goes_on_with_no_refusal(served):
    fake, url = served("anthropic", [[think(), call("read", name="old")], [think(), "Noted."], [think(), ANSWER]])
    before = LangChain("anthropic", url, shadow=True, store=":memory:")
    await before.say("Look.")

    await LangChain("anthropic", url, before.saved).say("Why?")

    assert not fake.rejections
    assert len(fake.last.tags) == 3


async def test_with_manual_thinking_a_snip_of_the_turns_first_round_takes_only_its_result(served):
    fake, url = served("anthropic", [*story()[:5], [think(), ANSWER], [think(), "You are welcome."]])
    manual = {"model": "claude-sonnet-4-5", "thinking": {"type": "enabled", "budget_tokens": 1024}}
    agent = LangChain("anthropic", url, model=manual)

    await agent.say("Why?")
    await agent.say("Thanks.")

    assert not fake.rejections
    assert "NOISE" not in fake.turns[-2].text and "NOISE" not in fake.last.text
    assert fake.turns[-2].messages[1]["content"][0]["type"] == "thinking"


async def test_a_picture_weighs_as_one_goes_out_unchanged_and_can_be_recalled(served):
    def photo() -> list:
        """Take a picture."""
        return [{"type": "text", "text": "A PHOTO"}, {"type": "image", "base64": PICTURE, "mime_type": "image/png"}]

    def snip(request):
        ids.append(request.tag_of("A PHOTO"))
        return call("snip", message_ids=ids, force=True)

    ids = []
    fake, url = served("anthropic", [call("photo"), snip, lambda _: call("recall", id=ids[0]), ANSWER])

    await LangChain("anthropic", url, tools=[photo]).say("Look.")

    assert [request.raw.count(PICTURE.encode()) for request in fake.turns] == [0, 1, 0, 1]
    assert max(record.tokens for record in Session.resume("thread").records()) < 2000


async def test_a_round_that_waits_for_the_providers_own_tool_is_kept(served):
    search = raw({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "port"}})
    found = raw({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []})

    def snip(request):
        return call("snip", message_ids=[request.tag_of("NOISE-one")], force=True)

    fake, url = served("anthropic", [[search, call("read", name="one")], [found, call("read", name="two")], snip])

    await LangChain("anthropic", url).say("Why?")

    assert not fake.rejections
    assert "NOISE-one line 149" in fake.last.text


async def test_a_subagent_has_a_conversation_of_its_own(served):
    from langchain.agents import create_agent

    from ctxsnip.adapters.langchain import Ctxsnip

    fake, url = served("anthropic", [call("delegate"), *story(), "It says the port."])
    helper = create_agent(LangChain.chat_model("anthropic", url), [read], middleware=[Ctxsnip()])

    def delegate() -> str:
        """Ask the helper."""
        return helper.invoke({"messages": "Find the fault."})["messages"][-1].text

    await LangChain("anthropic", url, tools=[delegate]).say("Why?")

    assert not fake.rejections
    assert "NOISE-two line 149" in last_result(fake.turns[-2])
    assert len(open_store().listing()) == 2
    assert len(Session.resume("thread").history()) == 4


async def test_a_call_that_waited_for_approval_is_answered_by_another_process(served, store):
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langgraph.types import Command

    fake, url = served("anthropic", story())
    settings = {"before": [HumanInTheLoopMiddleware({"ctxsnip_snip": True})], "store": store}
    first = LangChain("anthropic", url, **settings)
    await first.say("Why?")

    approval = Command(resume={"decisions": [{"type": "approve"}]})
    second = LangChain("anthropic", url, first.saved, **settings)
    await second.graph.ainvoke(approval, {"configurable": {"thread_id": "thread"}})

    check_story(fake)


async def test_a_history_that_the_provider_holds_is_left_alone(served, warnings):
    fake, url = served("responses", [call("read", name="one"), ANSWER])

    await LangChain("responses", url, model={"use_previous_response_id": True}).say("Why?")

    assert tool_names(fake.last) == ["read"]
    assert not fake.last.tags
    assert "use_previous_response_id" in warnings()[0]


def test_a_message_edited_in_place_goes_out_as_edited(served):
    from langchain_core.messages import HumanMessage

    from ctxsnip.adapters.langchain import Ctxsnip

    fake, url = served("anthropic")
    model = Ctxsnip().bind_tools(LangChain.chat_model("anthropic", url), [])
    messages = [HumanMessage("Hello."), model.invoke("Hello."), HumanMessage([{"type": "text", "text": "SECRET"}])]
    model.invoke(messages)

    messages[2].content[0]["text"] = "Redacted."
    model.invoke(messages)

    assert "Redacted." in fake.last.text
    assert "SECRET" not in fake.last.text
    assert extends(fake.last, fake.turns[0])


def test_old_conversations_leave_memory():
    from langchain.agents.middleware import ModelRequest, ModelResponse
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage, HumanMessage

    from ctxsnip.adapters.langchain import Ctxsnip

    class Artifact:
        """It rides along in every copy of its message."""

    snip, model, watched = Ctxsnip(auto=False), GenericFakeChatModel(messages=iter(())), []
    for number in range(80):
        message = HumanMessage(f"{number:700000}", response_metadata={"artifact": Artifact()})
        watched.append(weakref.ref(message.response_metadata["artifact"]))
        request = ModelRequest(model=model, messages=[message], tools=snip.tools)
        snip.wrap_model_call(request, lambda _: ModelResponse([AIMessage("Yes.")]))
    gc.collect()

    assert watched[-2]() is not None
    assert all(reference() is None for reference in watched[:30])
