from copy import copy

import pytest

from ctxsnip.store.opening import open_store
from tests.adapters.agents import OpenAIAgents
from tests.fakes import call, last_result, tool_names
from tests.harness.story import ANSWER, check_story, story


async def test_cuts_and_tools_follow_a_handoff(served):
    from agents import handoff

    *until_snip, recall, answer = story()
    fake, url = served("responses", [*until_snip, call("transfer_to_second"), recall, answer])
    first = OpenAIAgents("responses", url)
    second = first.agent.clone(name="second", instructions="You take over.", handoffs=[first.agent])
    first.agent.handoffs = [handoff(second)]

    assert await first.say("Why?") == ANSWER

    assert not fake.rejections
    assert "You take over." in fake.last.text
    assert "NOISE-one" not in fake.last.text
    assert "NOISE-two line 149" in last_result(fake.last)


async def test_a_model_set_on_the_run_or_on_the_agent_is_followed(served):
    fake, url = served("responses", [*story(), *story()])
    agent = OpenAIAgents("responses", url)
    model = agent.config.model_provider.get_model("gpt-5.6")

    agent.config.model = model
    await agent.runner.run(agent.agent, "Why?", run_config=agent.config)
    check_story(fake)

    fake.requests.clear()
    agent.config.model, agent.agent.model = None, model
    await agent.runner.run(agent.agent, "Why else?", run_config=agent.config)
    check_story(fake)


async def test_under_the_plain_runner_the_agent_is_as_it_was_and_a_warning_says_so(served, warnings):
    from agents import Runner

    fake, url = served("responses")
    agent = OpenAIAgents("responses", url)
    agent.agent.model = agent.config.model_provider.get_model("gpt-5.6")
    await Runner.run(agent.agent, "Hello.", run_config=agent.config)
    await agent.say("Hello.")

    await Runner.run(agent.agent, "Hello.", run_config=agent.config)

    assert fake.last.body == fake.requests[0].body != fake.requests[1].body
    (warning,) = warnings()
    assert "'finder' is sent its whole history" in warning


@pytest.mark.parametrize(("own_settings", "mode"), [(False, "async"), (True, "stream")])
async def test_an_agent_used_as_a_tool_is_cut_in_a_conversation_of_its_own(served, warnings, own_settings, mode):
    fake, url = served("responses", [call("ask", input="Find it."), *story(), "So it is."])
    agent = OpenAIAgents("responses", url)
    helper = agent.agent.clone(name="helper")
    agent.agent.tools = [
        helper.as_tool("ask", "Ask the helper.", run_config=copy(agent.config) if own_settings else None)
    ]

    assert await agent.say("Why?", mode=mode) == "So it is."

    recalled = fake.turns[-2]
    assert "NOISE-one" not in recalled.text and "NOISE-two line 149" in last_result(recalled)
    assert "NOISE" not in fake.last.text and ANSWER in last_result(fake.last)
    assert not fake.rejections and not warnings()
    assert len(agent.session("thread").forget()) == 2
    assert not open_store().listing()


async def test_cuts_and_tools_follow_a_handoff_that_was_built_by_hand(served):
    from agents import Handoff

    fake, url = served("responses", [call("transfer"), *story()])
    first = OpenAIAgents("responses", url)
    second = first.agent.clone(name="second")

    async def choose(*_):
        return second

    first.agent.handoffs = [Handoff("transfer", "Hand over.", {"type": "object", "properties": {}}, choose, "second")]

    assert await first.say("Why?") == ANSWER
    assert "NOISE-one" not in fake.last.text and "NOISE-two line 149" in last_result(fake.last)


async def test_a_history_that_the_provider_holds_is_left_alone(served, warnings):
    fake, url = served("responses", [call("read", name="one"), ANSWER])
    agent = OpenAIAgents("responses", url)

    await agent.runner.run(agent.agent, "Why?", run_config=agent.config, auto_previous_response_id=True)

    assert not fake.rejections
    assert tool_names(fake.last) == ["read"]
    assert "previous_response_id" in warnings()[0]


async def test_claudes_thinking_is_left_out_only_where_a_cut_voids_it():
    from agents import Agent, function_tool
    from agents.models.chatcmpl_converter import Converter
    from agents.testing import ScriptedModel, assistant_message, function_call
    from openai.types.responses import ResponseReasoningItem

    from ctxsnip.adapters.openai_agents import Ctxsnip
    from tests.adapters.agents import read
    from tests.fakes import tag_of

    claude = "anthropic/claude-opus-5-6"

    def step(number, item):
        origin = {"model": claude, "thinking_blocks": [{"type": "thinking", "thinking": "", "signature": f"s{number}"}]}
        return [ResponseReasoningItem(id=f"r{number}", type="reasoning", summary=[], provider_data=origin), item]

    def snip(asked):
        arguments = {"message_ids": [tag_of(asked.input, "NOISE")], "force": True}
        return step(3, function_call("ctxsnip_snip", arguments, call_id="c3"))

    model = ScriptedModel(
        [
            step(1, function_call("read", {"name": "useful"}, call_id="c1")),
            step(2, function_call("read", {"name": "one"}, call_id="c2")),
            {"responder": snip},
            step(4, function_call("read", {"name": "useful"}, call_id="c4")),
            [assistant_message(ANSWER)],
        ]
    )

    await Ctxsnip().run(Agent("finder", model=model, tools=[function_tool(read)]), "Why?")

    sent = Converter.items_to_messages(model.last_call.input, model=claude, preserve_thinking_blocks=True)
    assert [block["signature"] for message in sent for block in message.get("thinking_blocks", ())] == ["s1", "s4"]


@pytest.mark.parametrize("own_rule", [False, True])
async def test_a_run_that_ends_on_a_tools_result_does_not_end_on_ours(own_rule, served):
    from agents import ToolsToFinalOutputResult

    async def first_result(_, results):
        return ToolsToFinalOutputResult(True, results[0].output)

    _, url = served(
        "responses", [call("recall", query="port"), [call("recall", query="host"), call("read", name="useful")]]
    )
    agent = OpenAIAgents("responses", url)
    agent.agent.tool_use_behavior = first_result if own_rule else "stop_on_first_tool"

    assert await agent.say("Which port?") == "USEFUL: the port is 6543"
