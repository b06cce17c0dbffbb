import json

import anthropic
import pytest

from tests.fakes import Anthropic, Clock, Rejected, call, drop, fail, say, serve, think

MARK = {"cache_control": {"type": "ephemeral"}}
USER = {"role": "user", "content": "go"}
CALL = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "read", "input": {}}]}
ANSWER = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
RESULT = {"role": "user", "content": [ANSWER]}
SYSTEM = {"role": "system", "content": "note"}


def body(messages, **more):
    return {"model": "claude-opus-5-6", "max_tokens": 100, "messages": messages, **more}


def play(fake, rounds, **more):
    messages = [USER]
    for _ in range(rounds):
        content = fake.then([think(), call("read")]).respond(body(messages, **more))["content"]
        result = {**ANSWER, "tool_use_id": content[-1]["id"], "content": "noise " * 500}
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
    return messages


def unthinking(message):
    return {**message, "content": message["content"][1:]}


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ([USER, CALL, USER], "without `tool_result`"),
        ([USER, RESULT], "unexpected `tool_use_id`"),
        ([USER, CALL, RESULT, RESULT], "unexpected `tool_use_id`"),
        ([USER, CALL, RESULT, CALL, RESULT], "unique"),
        ([USER, CALL, USER, RESULT], "without `tool_result`"),
        ([{"role": "user", "content": " "}], "non-whitespace"),
        ([USER, {"role": "assistant", "content": "Well"}], "prefill"),
        ([USER, SYSTEM, USER], "must precede"),
        ([USER, {"role": "assistant", "content": "Well"}, SYSTEM], "must follow"),
        ([{"role": "user", "content": [{"type": "text", "text": "x", **MARK}] * 5}], "maximum of 4"),
    ],
)
def test_a_broken_history_is_rejected(messages, complaint):
    fake = Anthropic()
    with pytest.raises(Rejected, match=complaint):
        fake.respond(body(messages))
    assert len(fake.rejections) == 1
    assert fake.respond(body([USER, CALL, RESULT, SYSTEM]))["stop_reason"] == "end_turn"


def test_thinking_is_bound_to_what_came_before_it():
    messages = play(Anthropic(), 3)

    with pytest.raises(Rejected, match="different conversation"):
        Anthropic().respond(body([USER, *messages[3:]]))
    with pytest.raises(Rejected, match="different conversation"):
        Anthropic().respond(body(messages, system="new"))
    marked = {"role": "user", "content": [{"type": "text", "text": "go", **MARK}]}
    assert Anthropic().respond(body([marked, *messages[1:]]))


def test_the_oldest_thinking_may_go_but_none_in_between():
    messages = play(Anthropic(), 3)

    assert Anthropic().respond(body([USER, unthinking(messages[1]), *messages[2:]]))
    with pytest.raises(Rejected, match="different conversation"):
        Anthropic().respond(body([*messages[:3], unthinking(messages[3]), *messages[4:]]))


def test_the_cache_is_read_until_it_expires():
    clock = Clock()
    fake = Anthropic(clock=clock)
    messages = play(fake, 3, **MARK)
    assert fake.last.usage.read == fake.requests[-2].usage.prompt

    clock.advance(301)
    assert fake.respond(body(messages, **MARK))["usage"]["cache_read_input_tokens"] == 0


def test_a_prompt_beyond_the_window_is_too_long():
    with pytest.raises(Rejected, match="prompt is too long"):
        play(Anthropic(window=1000), 3)


def test_the_sdk_reads_streams_failures_and_counts():
    fake = Anthropic([[think(), say("Reading."), call("read", path="a")], fail(529), [say("cut"), drop()]])
    with serve(fake) as server:
        client = anthropic.Anthropic(base_url=server.url + "/gateway", api_key="dummy", max_retries=0)
        with client.messages.stream(**body([USER])) as stream:
            message = stream.get_final_message()
        assert json.loads(message.to_json(exclude_none=True))["content"] == fake.last.reply["content"]
        with pytest.raises(anthropic.OverloadedError):
            client.messages.create(**body([USER]))
        with pytest.raises(Exception, match=r"peer closed|Connection"):
            list(client.messages.create(**body([USER]), stream=True))
        assert client.messages.count_tokens(model="m", messages=[USER]).input_tokens == message.usage.input_tokens
