"""Whatever a message holds reaches the provider as it was sent: tagged, after a cut, and after a restart."""

import json
import re

import pytest

from tests.fakes import call, text_of, think
from tests.harness import ANTHROPIC, RESPONSES, Library, Proxied, dialects, doors

PICTURE, PDF = "QUJD" * 500_000, "QUJD" * 100_000


def nested(levels):
    value = {"leaf": 1}
    for _ in range(levels):
        value = {"in": value}
    return value


NOTICE = r"(\\n\\n)?\[Removed by ctxsnip, recall by id: these came before this step\\n\w+ Read a\]"


def untagged(messages):
    """As text, so that the order of keys counts."""
    text = re.sub(r', \{"type": "(input_)?text", "text": "\\n\[id:\w+\]"\}', "", json.dumps(messages))
    text = re.sub(rf', \{{"type": "(input_)?text", "text": "{NOTICE}(\\n\[id:\w+\])?"\}}|{NOTICE}', "", text)
    return re.sub(r"\\n\[id:\w+\]", "", text)


def assert_it_arrives_as_it_was_sent(client, arguments, content):
    client.explore("a")
    (made,) = client.ask(think(), call("Read", arguments))
    client.answer({"future_field": [1], **dict(reversed(client.result(made, content).items()))})
    expected, at = client.round(-1), client.starts[0]
    if client.dialect is ANTHROPIC:  # the cut voids its thinking
        expected[0] = {"role": "assistant", "content": [made]}
    client.snip("END-a")
    for _ in range(2):
        client.read("b")
        assert untagged(client.sent.messages[at : at + len(expected)]) == json.dumps(expected)
        client.door.restart()
    assert client.session.history()[client.starts[2] - 1] == expected[-1]


@pytest.mark.parametrize(
    ("arguments", "content"),
    [
        ({"half": "\ud83d", "\udc00": 1}, "half a pair \ud83d, an escaped one \\ud83d, a whole one 😀"),
        ({"nul": "\x00"}, "NUL \x00, U+2028 \u2028, CR \r, and a BOM \ufeff"),
        ({"big": 2**64 + 1, "negative": -(10**40), "float": 0.1, "whole": 1.0}, "numbers"),
        ({"z": 1, "a": {"y": 2, "b": 3}}, "key order"),
        (nested(150), "nesting"),
    ],
    ids=["surrogates", "controls", "numbers", "order", "nesting"],
)
def test_awkward_content_arrives_as_it_was_sent(client, arguments, content):
    assert_it_arrives_as_it_was_sent(client, arguments, content)


@dialects(ANTHROPIC, RESPONSES)  # in Chat Completions a result holds only text
@pytest.mark.parametrize("kind", ["image", "pdf"])
def test_an_attachment_in_a_result_arrives_as_it_was_sent(client, dialect, kind):
    content = [dialect.text("known"), dialect.image(PICTURE)] if kind == "image" else [dialect.pdf(PDF)]
    assert_it_arrives_as_it_was_sent(client, {}, content)


@doors(Library, Proxied)
def test_twenty_megabytes_arrive_as_they_were_sent(start, dialect):
    assert_it_arrives_as_it_was_sent(start(dialect.fake(window=10**8)), {}, "x" * 20_000_000)


def test_half_a_surrogate_pair_is_still_tagged_cut_and_recalled(client):
    client.instruct("cut off \ud83d")
    client.type("Typed \udc00")
    client.read("a", "BEGIN-a \ud83d END-a")
    client.snip("END-a")
    assert "BEGIN-a \ud83d END-a" in client.recall(query="\ud83d END")
    assert 'Read a → "BEGIN-a \ud83d END-a"' in client.sent.text and len(client.sent.tags) == 2


def test_unknown_fields_and_odd_values_survive_a_cut(client):
    client.head |= {"seed": 10**30, "future_option": {"b": 1, "a": None}}
    client.explore("a")
    client.read("b", "half a pair: \ud83d")
    client.history[-1] |= {"future": [1]}
    client.snip("END-a")
    client.ask()
    assert client.visible == "" and client.sent.body["seed"] == 10**30
    assert json.dumps(client.sent.body["future_option"]) == '{"b": 1, "a": null}'
    (odd,) = [each for each in client.sent.messages if each.get("future") == [1]]
    assert text_of([odd]).startswith("half a pair: \ud83d\n") and "[id:" in text_of([odd])


def test_images_and_pdfs_are_not_weighed_by_their_base64(client, dialect):
    client.type([dialect.image(PICTURE), dialect.pdf(PDF)])
    client.ask()
    assert 2000 < client.session.records()[client.starts[0] - 1].tokens < 20_000
