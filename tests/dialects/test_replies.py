"""Reading usage and streams, in the forms that real servers send."""

import pytest

from ctxsnip.core.facts import Usage
from ctxsnip.dialects.registry import dialect_named
from ctxsnip.wire.events import EventReader
from tests.fakes import Chat, Responses, call, say, stop, think

RESPONSE = [think("Hm."), say("Two calls."), call("read", path="a"), call("snip", message_ids=["x}"])]


def chunk(*calls, **delta):
    return {"choices": [{"index": 0, "delta": delta | ({"tool_calls": list(calls)} if calls else {})}]}


@pytest.mark.parametrize(
    ("dialect", "fake"),
    [("responses", Responses()), ("chat", Chat(deepseek=True, gemini=True)), ("chat", Chat(claude=True))],
)
def test_a_stream_adds_up_to_the_whole_reply_and_announces_each_call_once(dialect, fake):
    body = {
        fake.history_key: [{"role": "user", "content": "Go."}],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    reader, data = dialect_named(dialect).stream(), b"".join(fake.then(RESPONSE).stream(body))
    calls = [part.name for event in EventReader().feed(data) for part in reader.feed(event)]

    assert sorted(calls) == ["read", "snip"]
    assert reader.done
    assert reader.reply() == dialect_named(dialect).read_reply(fake.last.reply)


def test_our_call_is_announced_as_soon_as_its_arguments_parse():
    reader = dialect_named("chat").stream()
    opening = {"index": 0, "id": "a", "function": {"name": "ctxsnip_recall", "arguments": '{"query": "}'}}

    assert reader.feed(chunk(opening)) == []
    assert reader.feed(chunk({"index": 0, "function": {"arguments": '"}'}}))[0].arguments == {"query": "}"}


def test_parallel_calls_without_an_index_and_repeated_fields_are_told_apart():
    reader = dialect_named("chat").stream()
    calls = [{"id": name, "type": "function", "function": {"name": "read", "arguments": "{}"}} for name in "ab"]
    for each in calls:
        reader.feed(chunk(each, role="assistant", content=None))
    reader.feed({"type": "[DONE]"})

    assert reader.reply().messages == [{"role": "assistant", "content": None, "tool_calls": calls}]


def test_items_come_from_their_own_events_when_the_last_event_has_none():
    fake, reader = Responses([[*RESPONSE, stop("max_output_tokens")]]), dialect_named("responses").stream()
    *events, last = EventReader().feed(b"".join(fake.stream({"input": "Go."})))
    for event in [*events, last | {"response": last["response"] | {"output": []}}]:
        reader.feed(event)

    assert reader.done
    assert reader.reply().messages == fake.last.reply["output"]


@pytest.mark.parametrize(
    ("usage", "written"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 60}}, 0),
        ({"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}, 30),
        ({"prompt_tokens_details": {"cached_tokens": 60}, "cache_creation_input_tokens": 30}, 30),
        ({"prompt_tokens_details": None, "prompt_cache_hit_tokens": 60}, 0),
    ],
    ids=["openai", "openrouter", "litellm", "deepseek"],
)
def test_cached_tokens_are_part_of_the_prompt_in_chat(usage, written):
    body = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 5, **usage}}

    assert dialect_named("chat").read_reply(body).usage == Usage(fresh=40 - written, read=60, written=written, output=5)


def test_cached_tokens_are_part_of_the_input_in_responses():
    usage = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}

    assert dialect_named("responses").read_reply({"output": [], "usage": usage}).usage == Usage(10, 60, 30)


@pytest.mark.parametrize(
    ("output", "failed"),
    [
        ("Chunk ID: 1\nWall time: 0.1 seconds\nProcess exited with code 2\nOutput:\n", True),
        ("Chunk ID: 1\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\nExit code: 1", False),
        ("Script failed\nWall time 0.0 seconds", True),
    ],
)
def test_codexs_exit_codes_say_whether_a_call_failed(output, failed):
    item = {"type": "function_call_output", "call_id": "a", "output": output}

    assert dialect_named("responses").describe(item).results[0].failed is failed
