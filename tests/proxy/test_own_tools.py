"""The official SDKs, with no MCP, through a proxy that answers the two tools itself."""

import contextlib
from typing import ClassVar

import anthropic
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from ctxsnip import Options
from ctxsnip.core.codec import plain
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.fakes import Anthropic, Chat, Responses, call, cuts_in, fail, say, serve, think, tool_names
from tests.harness import READ, noise, post

FUNCTION = {"name": "Read", "parameters": {"type": "object"}}


class MessagesScript:
    fake, error = Anthropic, anthropic.APIError
    schema: ClassVar = {"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}}

    def ask(self, url, history, stream, **more):
        """Send the history and add the reply. Return its text, its calls as (name, id), and its usage."""
        with anthropic.Anthropic(base_url=url, api_key="dummy", max_retries=0) as sdk:
            request = {"model": "claude-opus-5-6", "max_tokens": 99, "tools": [READ], "messages": history}
            if stream:
                with sdk.messages.stream(**request, **more) as events:
                    reply = events.get_final_message()
            else:
                reply = sdk.messages.create(**request, **more)
        history.append({"role": "assistant", "content": reply.content})
        calls = [(block.name, block.id) for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        said = "".join(block.text for block in reply.content if block.type == "text")
        return said, calls, (reply.usage.input_tokens, reply.usage.output_tokens)

    def result(self, call_id, text):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}


class ChatScript:
    fake, error = Chat, openai.APIError
    schema: ClassVar = {"response_format": {"type": "json_object"}}

    def ask(self, url, history, stream, **more):
        with openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0) as sdk:
            request = {"model": "gpt-5.5", "tools": [{"type": "function", "function": FUNCTION}], "messages": history}
            if stream:
                state = ChatCompletionStreamState()
                for chunk in sdk.chat.completions.create(
                    **request, **more, stream=True, stream_options={"include_usage": True}
                ):
                    state.handle_chunk(chunk)
                reply = state.current_completion_snapshot
            else:
                reply = sdk.chat.completions.create(**request, **more)
        message = reply.choices[0].message
        made = message.tool_calls or []
        echoed = [
            {"id": c.id, "type": "function", "function": {"name": c.function.name, "arguments": c.function.arguments}}
            for c in made
        ]
        history.append({"role": "assistant", "content": message.content} | ({"tool_calls": echoed} if made else {}))
        assert reply.choices[0].finish_reason == ("tool_calls" if made else "stop")
        usage = reply.usage.prompt_tokens, reply.usage.completion_tokens
        return message.content or "", [(each.function.name, each.id) for each in made], usage

    def result(self, call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}


class ResponsesScript:
    fake, error = Responses, openai.APIError
    schema: ClassVar = {"text": {"format": {"type": "json_object"}}}

    def ask(self, url, history, stream, **more):
        with openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0) as sdk:
            request = {
                "model": "gpt-5.5",
                "tools": [{"type": "function", **FUNCTION}],
                "input": history,
                "store": False,
            }
            request["include"] = ["reasoning.encrypted_content"]
            if stream:
                with sdk.responses.stream(**request, **more) as events:
                    reply = events.get_final_response()
            else:
                reply = sdk.responses.create(**request, **more)
        history += reply.output
        calls = [(item.name, item.call_id) for item in reply.output if item.type == "function_call"]
        return reply.output_text, calls, (reply.usage.input_tokens, reply.usage.output_tokens)

    def result(self, call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}


class Run:
    def __init__(self, script, stream, fake, config):
        self.script, self.stream, self.fake, self.config = script, stream, fake, config
        self.history, self.proxy = [{"role": "user", "content": "Find the bug."}], contextlib.ExitStack()
        self.restart()

    def restart(self):
        self.proxy.close()
        self.running = self.proxy.enter_context(running(self.config))

    def ask(self, *turns, **more):
        self.fake.then(*turns)
        return self.script.ask(self.running.url, self.history, self.stream, **more)

    def read(self, name, *turns):
        _, calls, _ = self.ask(*turns or [[think(), call("Read", path=name)]])
        assert [tool for tool, _ in calls] == ["Read"]
        self.history.append(self.script.result(calls[0][1], noise(name)))


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=[MessagesScript, ChatScript, ResponsesScript])
def run(request, stream, tmp_path):
    fake = request.param.fake()
    with serve(fake) as upstream:
        config = ProxyConfig(upstream=upstream.url, store=tmp_path, own_tools=True, options=Options(auto=False))
        run = Run(request.param(), stream, fake, config)
        with run.proxy:
            run.upstream = upstream
            run.read("a")
            run.read("b")
            yield run
            assert not fake.rejections and not run.running.warnings


def snip_a(request):
    return call("snip", message_ids=[request.tag_of("END-a")])


def test_the_client_sees_one_reply_and_the_hidden_rounds_are_spliced_back(run):
    said, calls, (prompt, output) = run.ask(
        [think(), say("Tidying. "), snip_a], [think(), call("recall", query="BEGIN-a")], [think(), say("Found it.")]
    )
    legs = run.fake.turns[-3:]
    assert (said, calls) == ("Tidying. Found it.", [])
    assert {"snip", "recall"} < set(tool_names(legs[0]))
    assert "BEGIN-a" not in legs[1].text and noise("a") in legs[2].text
    assert output == sum(leg.usage.output for leg in legs)
    assert prompt == legs[2].usage.prompt

    run.history.append({"role": "user", "content": "Go on."})
    run.read("c")
    run.restart()
    run.read("d")
    assert cuts_in(run.fake.turns) == [3]
    assert run.fake.last.text.count("Tidying.") == 1


def test_our_result_is_held_until_the_clients_arrives(run):
    run.read("c", [think(), snip_a, call("Read", path="c")])
    assert "BEGIN-a" in run.fake.last.text
    run.restart()
    run.read("d")
    run.read("e")
    assert "BEGIN-a" not in run.fake.last.text and "Snipped" in run.fake.last.text
    assert cuts_in(run.fake.turns) == [3]


def test_the_same_words_said_again_do_not_bring_the_hidden_round_twice(run):
    run.ask("OK.")
    for turns in ([snip_a, "OK."], ["OK."], ["OK."]):
        run.history.append({"role": "user", "content": "Continue."})
        run.ask(*turns)
    assert run.fake.last.text.count("Snipped") == 1


def test_a_model_that_only_calls_our_tools_is_stopped(run):
    run.fake.then(*[[say("Hm. "), call("recall", query="x")]] * 50)
    before = len(run.fake.turns)
    assert run.ask()[1] == []
    assert len(run.fake.turns) - before == 12


def test_an_error_after_a_hidden_round_reaches_the_client_and_a_retry_works(run):
    with pytest.raises(run.script.error, match="Overloaded"):
        run.ask(snip_a, fail(529, "Overloaded"))
    assert run.ask("Done.")[0] == "Done."


def test_an_answer_that_must_fit_a_schema_is_the_last_one_alone(run):
    turns = [think(), '{"port": 0}', call("recall", query="x")], [think(), '{"port": 1}']
    said, _, (_, output) = run.ask(*turns, **run.script.schema)
    assert said == '{"port": 1}'
    assert output == sum(leg.usage.output for leg in run.fake.turns[-2:])

    run.history.append({"role": "user", "content": "Go on."})
    run.read("c")
    assert cuts_in(run.fake.turns) == []


def test_a_refusal_after_a_200_is_retried_between_hidden_rounds_too(run):
    run.upstream.late_errors = True
    said, _, _ = run.ask(["Looking. ", call("recall", query="x")], fail(400, "Something is wrong."), "Found it.")
    assert said == "Looking. Found it."


def test_a_refusal_after_a_hidden_round_that_nothing_mends_reaches_the_client(run):
    run.upstream.late_errors = True
    run.fake.then(snip_a, *[fail(400, "Something is wrong.")] * 20)
    key = run.fake.history_key
    body = {"model": "m", "max_tokens": 99, key: plain(run.history), "stream": run.stream}
    status, data, _ = post(run.running.url, run.fake.path, body)
    run.fake.rejections.clear()  # the last resort has thinking that was bound to our tools
    assert status == 200 and b"Something is wrong." in data and b"message_ids" not in data
    assert data.count(b"event: message_start") + data.count(b"event: response.created") <= 1
