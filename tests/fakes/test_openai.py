import gzip
import json
import urllib.request

import openai
import pytest

from tests.fakes import Chat, Clock, Rejected, Responses, call, say, serve, think
from tests.fakes.server import zstd

USER = {"role": "user", "content": "go " * 2000}
SAID = {"role": "assistant", "content": "Well."}
FUNCTION = {"name": "read", "arguments": "{}"}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "a", "type": "function", "function": FUNCTION}]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "ok"}


@pytest.mark.parametrize(
    ("order", "complaint"),
    [
        ("urcu", "No tool output"),
        ("uo", "No tool call"),
        ("uru", "required following item"),
        ("uco", "required 'reasoning' item"),
        ("uxco", "could not be verified"),
        ("utu", "must be the last"),
    ],
)
def test_responses_rejects_broken_input(order, complaint):
    reasoning, made = Responses([[think(), call("read")]]).respond({"input": "go"})["output"]
    output = {"type": "function_call_output", "call_id": made["call_id"], "output": "ok"}
    items = {"u": USER, "r": reasoning, "c": made, "o": output}
    items |= {"x": {**reasoning, "summary": []}, "t": {"type": "compaction_trigger"}}

    assert Responses().respond({"input": [items[key] for key in "urco"]})
    with pytest.raises(Rejected, match=complaint):
        Responses().respond({"input": [items[key] for key in order]})


@pytest.mark.parametrize(
    ("options", "messages", "complaint"),
    [
        ({}, [USER, CALL, USER], "must be followed by tool messages"),
        ({}, [USER, RESULT], "must be a response"),
        ({"deepseek": True}, [USER, CALL, RESULT], "reasoning_content"),
        ({"gemini": True}, [USER, CALL, RESULT], "thought_signature"),
        ({"alternation": "gemma"}, [USER, USER], "must alternate"),
        ({"alternation": "gemma"}, [USER, CALL, RESULT, USER], "must alternate"),
        ({"alternation": "mistral"}, [USER, CALL, RESULT, USER], "after role 'tool'"),
        ({"alternation": "mistral"}, [USER, SAID, SAID, USER], "must alternate"),
    ],
)
def test_chat_rejects_broken_messages(options, messages, complaint):
    with pytest.raises(Rejected, match=complaint):
        Chat(**options).respond({"messages": messages, "tools": [{"type": "function", "function": {"name": "read"}}]})


@pytest.mark.parametrize(("model", "minutes"), [("gpt-6.3", 30), ("gpt-4.1", 10)])
def test_each_model_keeps_its_cache_for_its_own_time(model, minutes):
    clock = Clock()
    fake = Responses(clock=clock)
    for pause in (0, minutes - 1, minutes + 1):
        clock.advance(pause * 60)
        fake.respond({"model": model, "input": [USER]})

    assert [request.usage.read > 0 for request in fake.requests] == [False, True, False]


def test_the_sdk_reads_both_formats_from_one_port():
    turn = [think(), say("Reading."), call("read", path="a")]
    responses, chat = Responses([turn]), Chat([turn])
    with serve(responses, chat) as server:
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="dummy")
        with client.responses.stream(model="m", input="go") as stream:
            assert stream.get_final_response().output[-1].arguments == '{"path": "a"}'
        with client.chat.completions.stream(model="m", messages=[USER]) as stream:
            message = stream.get_final_completion().choices[0].message

    assert (message.content, message.tool_calls[0].function.arguments) == ("Reading.", '{"path": "a"}')


@pytest.mark.parametrize("codec", [gzip, zstd])
def test_a_compressed_body_with_half_a_surrogate_pair_arrives_whole(codec):
    fake, body = Responses(), {"input": "\ud83d", "seed": 10**30}
    headers = {"Content-Encoding": "gzip" if codec is gzip else "zstd"}
    with serve(fake) as server:
        request = urllib.request.Request(server.url + "/responses", codec.compress(json.dumps(body).encode()), headers)
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    assert fake.last.body == body
