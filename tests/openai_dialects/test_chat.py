"""The rules of Chat Completions, and of the servers that speak it."""

import pytest

from tests.fakes import Chat, Clock, call, cuts_in, fail, raw, say, think
from tests.openai_dialects.agents import CHAT, noise, user

MARK = {"cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize("server", ["deepseek", "gemini"])
def test_kept_messages_keep_their_reasoning_and_signatures(start, way, server):
    agent = start(CHAT, way, Chat(**{server: True}), auto=False)
    agent.read("a", "b")
    agent.snip("<a>")
    kept = [each for each in agent.history if each["role"] == "assistant"][1:]

    assert [each for each in agent.finish().messages if each["role"] == "assistant"] == kept


def test_claudes_thinking_behind_a_gateway_goes_only_where_a_cut_voids_it(start, way):
    agent = start(CHAT, way, Chat(claude=True), auto=False)
    agent.read("a", "b", "c")
    agent.snip("<b>")
    agent.read("d")
    agent.link.restart()
    replies = [each for each in agent.finish().messages if each["role"] == "assistant"]

    assert ["reasoning_details" in each for each in replies] == [True, False, False, True]


@pytest.mark.parametrize("template", ["gemma", "mistral"])
def test_roles_still_alternate_after_a_range_across_turns(start, way, template):
    agent = start(CHAT, way, Chat(alternation=template), auto=False)
    agent.read("a")
    agent.finish("It is not in a.", then="Never mind that.")
    agent.finish("As you wish.", then="Try b instead.")
    agent.read("b")
    agent.finish("Nor in b.", then="Then c.")
    agent.read("c")
    agent.snip_range("<a>", "<c>")
    agent.snip("Never mind that.")
    agent.snip("Try b instead.")
    text = agent.finish().text

    assert not any(gone in text for gone in ("lorem", "Never mind", "As you wish", "Try b"))
    assert "It is not in a." in text


def test_a_cut_that_a_chat_template_refuses_with_500_is_undone(start, way):
    agent = start(CHAT, way, auto=False)
    agent.read("a", "b")
    agent.snip("<a>")
    refusal = fail(500, "Conversation roles must alternate user/assistant/user/assistant/...")
    agent.ask(lambda seen: say("Done.") if "<a>" in seen.text else refusal)

    assert "<a>" in agent.seen.text
    assert len(agent.link.warnings) == 1


@pytest.mark.parametrize("call_id", ["call_0", ""])
def test_a_server_that_gives_every_call_the_same_id_can_still_be_snipped(start, way, call_id):
    agent = start(CHAT, way, auto=False)

    def made(name, arguments):
        return raw(
            {"tool_calls": [{"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}]}
        )

    def snip(needle):
        name = "snip" if way == "library" else "ctxsnip_snip"
        agent.step(lambda seen: made(name, f'{{"message_ids": ["{seen.tag_of(needle)}"]}}'))

    for name in "abc":
        agent.step(made("read", f'{{"path": "{name}"}}'), results=[noise(name)])
    snip("<a>")
    snip("<c>")
    text = agent.finish().text

    assert [f"<{name}>" in text for name in "abc"] == [False, True, False]


def test_the_old_function_call_form_is_never_cut(start):
    agent = start(CHAT, "library", auto=False)
    agent.read("a")
    agent.ask(raw({"function_call": {"name": "read", "arguments": "{}"}}))
    agent.history.append({"role": "function", "name": "read", "content": "old"})
    pair = agent.history[-2:]
    agent.read("b")
    agent.snip_range("<a>", "<b>")

    assert agent.finish().messages[2:4] == pair


@pytest.mark.parametrize("on_message", [True, False], ids=["on the message", "on a part"])
def test_a_moving_cache_marker_changes_no_id_and_the_cache_is_read(start, way, on_message):
    agent = start(CHAT, way)
    agent.fields["model"] = "anthropic/claude-opus-5.6"
    for name in "abcd":
        at, last = len(agent.history) - 1, agent.history[-1]
        agent.history[at] = last | (
            MARK if on_message else {"content": [{"type": "text", "text": last["content"], **MARK}]}
        )
        agent.step(think(), call("read", path=name), results=[noise(name)])
        agent.history[at] = last

    assert cuts_in(agent.fake.requests) == []
    assert agent.seen.usage.read == agent.fake.requests[-2].usage.prompt


def test_no_cache_marker_is_sent_to_a_server_that_was_sent_none(start, way):
    agent = start(CHAT, way)
    agent.fields["model"] = "claude-opus-5-6"
    agent.read(*"abcdefghijklmnop", size=12_000)
    agent.history.append(user("Go on."))
    agent.finish()

    assert not any(b"cache_control" in request.raw for request in agent.fake.requests)


def test_pauses_move_every_one_of_opencodes_markers_to_the_one_hour_cache(start):
    clock = Clock()
    agent = start(CHAT, "library", Chat(clock=clock, claude=True), clock=clock)
    agent.fields["model"] = "anthropic/claude-opus-5.6"
    agent.read("first")
    for name in "abcdefghijkl":
        bare = list(agent.history)
        system, *middle, made, result = bare
        agent.history = [system | MARK, *middle, made | {"tool_calls": [made["tool_calls"][0] | MARK]}, result | MARK]
        agent.read(name)
        agent.history[: len(bare)] = bare
        clock.advance(600)

    assert agent.seen.raw.count(b'"ttl": "1h"') == agent.seen.raw.count(b"cache_control") >= 3
    assert agent.seen.usage.read > 0
