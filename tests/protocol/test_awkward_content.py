"""Whatever a message holds reaches the provider as it was sent: tagged, after a cut, and after a restart."""

import json
import re

import pytest

from tests.fakes import call, think

PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD" * 500_000}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "QUJD" * 100_000}}


def nested(levels):
    value = {"leaf": 1}
    for _ in range(levels):
        value = {"in": value}
    return value


def untagged(messages):
    """As text, so that the order of keys counts."""
    text = re.sub(r', \{"type": "text", "text": "\\n\[id:\w+\]"\}', "", json.dumps(messages))
    return re.sub(r"\\n\[id:\w+\]", "", text)


@pytest.mark.parametrize(
    ("arguments", "content"),
    [
        ({"half": "\ud83d", "\udc00": 1}, "half a pair \ud83d, an escaped one \\ud83d, a whole one 😀"),
        ({"nul": "\x00"}, "NUL \x00, U+2028 \u2028, CR \r, and a BOM \ufeff"),
        ({"big": 2**64 + 1, "negative": -(10**40), "float": 0.1, "whole": 1.0}, "numbers"),
        ({"z": 1, "a": {"y": 2, "b": 3}}, "key order"),
        (nested(150), "nesting"),
        ({}, [{"type": "text", "text": "known"}, PICTURE]),
        ({}, [PDF]),
        ({}, "x" * 20_000_000),
    ],
    ids=["surrogates", "controls", "numbers", "order", "nesting", "image", "pdf", "20 MB"],
)
def test_awkward_content_arrives_as_it_was_sent(client, arguments, content):
    client.fake.window = 10**8
    client.explore("a")
    (block,) = client.ask(think(), call("Read", arguments))
    client.answer({"future_field": [1], "content": content, "tool_use_id": block["id"], "type": "tool_result"})
    expected = [{"role": "assistant", "content": [block]}, client.history[-1]]
    client.snip("END-a")
    for _ in range(2):
        client.read("b")
        assert untagged(client.sent.messages[1:3]) == json.dumps(expected)
        client.door.restart()
    assert client.session.history()[4] == expected[1]


def test_half_a_surrogate_pair_is_still_tagged_cut_and_recalled(client):
    client.head["system"] = "cut off \ud83d"
    client.type("Typed \udc00")
    client.read("a", "BEGIN-a \ud83d END-a")
    client.snip("END-a")
    assert "BEGIN-a \ud83d END-a" in client.use("recall", query="\ud83d END")
    assert "BEGIN-a" not in client.sent.text and len(client.sent.tags) == 2


def test_a_result_with_no_content_gets_its_tag(client):
    client.type("Start.")
    (block,) = client.ask(call("Read"))
    client.answer({"type": "tool_result", "tool_use_id": block["id"]})
    client.ask()
    assert len(client.sent.tags) == 2


def test_unknown_blocks_and_fields_are_left_alone(client):
    client.head["future_option"] = {"b": 1, "a": 2}
    odd = {"type": "hologram", "payload": {"z": None}}
    client.history.append({"role": "user", "content": [odd, {"type": "text", "text": "See."}], "future": True})
    client.ask()
    assert untagged(client.sent.messages) == json.dumps(client.history[:1])
    assert json.dumps(client.sent.body["future_option"]) == '{"b": 1, "a": 2}'


def test_images_and_pdfs_are_not_weighed_by_their_base64(client):
    client.history.append({"role": "user", "content": [PICTURE, PDF]})
    client.ask()
    assert 2000 < client.session.records()[0].tokens < 20_000
