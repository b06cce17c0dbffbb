"""Hidden calls, behind servers whose replies depart from the usual form."""

import json

import pytest

from ctxsnip import Session
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from ctxsnip.wire.events import EventReader
from tests.fakes import Anthropic, Chat, Responses, call, cuts_in, raw, serve
from tests.fakes.provider import sse
from tests.harness import post

ASKED, RECALL = [{"role": "user", "content": "Which port?"}], call("recall", query="port")


@pytest.fixture
def ask(tmp_path):
    def ask(fake, history=ASKED, **fields):
        """Return the reply's bytes, and the logged history."""
        with serve(fake) as up, running(ProxyConfig(upstream=up.url, store=tmp_path, own_tools=True)) as proxy:
            body = {"model": "m", "max_tokens": 99, fake.history_key: history, **fields}
            status, data, _ = post(proxy.url, fake.path, body, {"x-ctxsnip-conversation": "talk"})
        assert status == 200 and not proxy.warnings and not fake.rejections
        return data, Session.resume("talk", store=tmp_path).history()

    return ask


def choices(data):
    return [choice for event in EventReader().feed(data) for choice in event.get("choices", ())]


class Abrupt(Chat):
    def events(self, reply, body):
        *events, last, _ = super().events(reply, body)
        return [*events, last.rstrip()]


def test_a_chat_stream_with_neither_usage_nor_done_is_logged_and_its_hidden_calls_are_answered(ask):
    fake = Abrupt([["Looking. ", RECALL], "5432."])
    data, logged = ask(fake, stream=True)

    assert "".join(each["delta"].get("content") or "" for each in choices(data)) == "Looking. 5432."
    assert [each["finish_reason"] for each in choices(data) if each["finish_reason"]] == ["stop"]
    assert logged[-1]["content"] == "5432." and b"[DONE]" not in data
    ask(fake, [*ASKED, {"role": "assistant", "content": "Looking. 5432."}, *ASKED], stream=True)
    assert cuts_in(fake.turns) == []


def text(words):
    return {"type": "text", "text": words}


def thinking(words):
    return {"type": "thinking", "thinking": [text(words)]}


class Mistral(Chat):
    """Its content is a list of parts. A stream has lists until the text has begun, and then strings."""

    def _step(self, state, message, index):
        if message["role"] == "assistant":
            message = message | {"content": [part for part in message["content"] if part["type"] != "thinking"]}
        super()._step(state, message, index)

    def events(self, reply, body):
        message = reply["choices"][0]["message"]
        thought, said = message["content"][0]["thinking"][0]["text"], message["content"][1]["text"]
        for content in ("", [thinking(thought[:2])], [thinking(thought[2:]), text(said[:2])], said[2:], ""):
            yield sse({"id": reply["id"], "choices": [{"index": 0, "delta": {"content": content}}]})
        rest = reply["choices"][0] | {"message": message | {"content": None}}
        yield from super().events(reply | {"choices": [rest]}, body)


@pytest.mark.parametrize("stream", [False, True])
def test_content_in_lists_of_parts_is_logged_and_merged_whole(ask, stream):
    first, second = [thinking("Where is it?"), text("Looking. ")], [thinking("There."), text("5432.")]
    data, logged = ask(Mistral([[raw({"content": first}), RECALL], raw({"content": second})]), stream=stream)

    assert [each["content"] for each in logged if each["role"] == "assistant"] == [first, second]
    assert b"recall" not in data
    if not stream:
        assert json.loads(data)["choices"][0]["message"]["content"] == first + second


class Unnumbered(Responses):
    """As llama.cpp: no event has a position, and no call an `id`."""

    def events(self, reply, body):
        for event in EventReader().feed(b"".join(super().events(reply, body))):
            if (item := event.get("item", {})).get("type") == "function_call":
                del item["id"]
            yield sse({key: value for key, value in event.items() if key not in ("output_index", "sequence_number")})


def test_hidden_calls_stay_hidden_where_events_have_no_position(ask):
    fake = Unnumbered([["Looking. ", RECALL], [RECALL, call("Read", path="config")]])
    data, _ = ask(fake, stream=True)
    events = list(EventReader().feed(data))

    arguments = "".join(each["delta"] for each in events if each["type"] == "response.function_call_arguments.delta")
    assert json.loads(arguments) == {"path": "config"} and b"recall" not in data and b"query" not in data
    assert [item.get("name") for item in events[-1]["response"]["output"]] == [None, "Read"]


class Searching(Anthropic):
    """It counts its searches, and names its container, in a response that used them."""

    def _reply(self, request, state):
        reply = super()._reply(request, state)
        if any(block["type"] == "server_tool_use" for block in reply["content"]):
            reply["usage"]["server_tool_use"] = {"web_search_requests": 1}
            reply["container"] = {"id": "container_1"}
        return reply

    def events(self, reply, body):
        for event in EventReader().feed(b"".join(super().events(reply, body))):
            if event["type"] == "message_delta":
                event["usage"] = reply["usage"]
                event["delta"]["container"] = reply.get("container")
            yield sse(event, event["type"])


@pytest.mark.parametrize("stream", [False, True])
def test_a_merged_reply_has_the_server_tools_of_every_leg_and_their_usage(ask, stream):
    search = [
        {"type": "server_tool_use", "id": "srvtoolu_0123456789", "name": "web_search", "input": {"query": "port"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_0123456789", "content": []},
    ]
    data, _ = ask(Searching([[*map(raw, search), RECALL], "5432."]), stream=stream)

    if stream:
        *events, ending, _ = EventReader().feed(data)
        starts = [each for each in events if each["type"] == "content_block_start"]
        assert [each["index"] for each in starts] == [0, 1, 2]
        reply = ending | ending["delta"] | {"content": [each["content_block"] for each in starts]}
    else:
        reply = json.loads(data)
    assert [block["type"] for block in reply["content"]] == ["server_tool_use", "web_search_tool_result", "text"]
    assert reply["usage"]["server_tool_use"] == {"web_search_requests": 1}
    assert reply["container"] == {"id": "container_1"}
