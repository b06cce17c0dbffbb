"""The rules of Chat Completions, and of the servers that speak it."""

import pytest

from tests.fakes import Chat, Clock, call, cuts_in, fail, raw, say, think
from tests.harness import CHAT, Library, doors, log, noise, user

BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture
def dialect():
    return CHAT


@pytest.fixture
def client(client):
    client.type("Find the launch code.")
    return client


@pytest.mark.parametrize("server", ["deepseek", "gemini"])
def test_kept_messages_keep_their_reasoning_and_signatures(start, server):
    client = start(Chat(**{server: True}))
    client.type("Find the launch code.")
    client.read_each("a", "b")
    client.snip("BEGIN-a")
    kept = [each for each in client.history if each["role"] == "assistant"][1:]

    assert [each for each in client.finish().messages if each["role"] == "assistant"] == kept


@pytest.mark.parametrize("template", ["gemma", "mistral"])
def test_roles_still_alternate_after_a_range_across_turns(start, template):
    client = start(Chat(alternation=template))
    client.type("Find the launch code.")
    client.read_each("a")
    client.finish("It is not in a.", then="Never mind that.")
    client.finish("As you wish.", then="Try b instead.")
    client.read_each("b")
    client.finish("Nor in b.", then="Then c.")
    client.read_each("c")
    client.snip_range("BEGIN-a", "BEGIN-c")
    client.snip("Never mind that.")
    client.snip("Try b instead.")
    text = client.finish().text

    assert not any(gone in text for gone in ("BEGIN-", "Never mind", "As you wish", "Try b"))
    assert "It is not in a." in text


def test_a_cut_that_a_chat_template_refuses_with_500_is_undone(client):
    client.read_each("a", "b")
    client.snip("BEGIN-a")
    refusal = fail(500, "Conversation roles must alternate user/assistant/user/assistant/...")
    client.ask(lambda sent: say("Done.") if "BEGIN-a" in sent.text else refusal)

    assert "BEGIN-a" in client.sent.text
    assert len(client.door.warnings) == 1


@pytest.mark.parametrize("call_id", ["call_0", ""])
def test_a_server_that_gives_every_call_the_same_id_can_still_be_snipped(client, call_id):

    def made(name, arguments):
        return raw(
            {"tool_calls": [{"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}]}
        )

    def snip(needle):
        name = "snip" if isinstance(client.door, Library) else "ctxsnip_snip"
        client.play(lambda sent: made(name, f'{{"message_ids": ["{sent.tag_of(needle)}"]}}'))

    for name in "abc":
        client.play(made("Read", f'{{"path": "{name}"}}'), results=[noise(name)])
    snip("BEGIN-a")
    snip("BEGIN-c")
    text = client.finish().text

    assert [f"BEGIN-{name}" in text for name in "abc"] == [False, True, False]


@doors(Library)
def test_the_old_function_call_form_is_never_cut(client):
    client.read_each("a")
    client.ask(raw({"function_call": {"name": "read", "arguments": "{}"}}))
    client.history.append({"role": "function", "name": "read", "content": "old"})
    pair = client.history[-2:]
    client.read_each("b")
    client.snip_range("BEGIN-a", "BEGIN-b")

    sent = client.finish().messages
    assert sent[sent.index(pair[0]) :][:2] == pair


@pytest.mark.parametrize("on_message", [True, False], ids=["on the message", "on a part"])
def test_a_moving_breakpoint_changes_no_id_and_the_cache_is_read(start, on_message):
    client = start(auto=True)
    client.type("Find the launch code.")
    client.head["model"] = "anthropic/claude-opus-5.6"
    for name in "abcd":
        at, last = len(client.history) - 1, client.history[-1]
        client.history[at] = last | (
            BREAKPOINT if on_message else {"content": [{"type": "text", "text": last["content"], **BREAKPOINT}]}
        )
        client.play(think(), call("Read", path=name), results=[log(name)])
        client.history[at] = last

    assert cuts_in(client.fake.requests) == []
    assert client.sent.usage.read == client.fake.requests[-2].usage.prompt


def test_no_breakpoint_is_sent_to_a_server_that_was_sent_none(start):
    client = start(auto=True)
    client.type("Find the launch code.")
    client.head["model"] = "claude-opus-5-6"
    for name in "abcdefghijklmnop":
        client.read(name, log(name, 12_000))
    client.history.append(user("Go on."))
    client.finish()

    assert not any(b"cache_control" in request.raw for request in client.fake.requests)


@doors(Library)
def test_pauses_move_every_one_of_opencodes_breakpoints_to_the_one_hour_cache(start):
    clock = Clock()
    client = start(Chat(clock=clock, claude=True), auto=True, clock=clock)
    client.type("Find the launch code.")
    client.head["model"] = "anthropic/claude-opus-5.6"
    client.read("first", log("first"))
    for name in map(str, range(40)):
        bare = list(client.history)
        opening, *middle, made, result = bare
        client.history = [
            opening | BREAKPOINT,
            *middle,
            made | {"tool_calls": [made["tool_calls"][0] | BREAKPOINT]},
            result | BREAKPOINT,
        ]
        client.read(name, log(name))
        client.history[: len(bare)] = bare
        clock.advance(600)

    assert client.sent.raw.count(b'"ttl": "1h"') == client.sent.raw.count(b"cache_control") >= 3
    assert client.sent.usage.read > 0
