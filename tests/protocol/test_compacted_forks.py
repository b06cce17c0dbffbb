"""A fork made just after a compaction, before the original has sent another request."""

import json

import pytest

from tests.fakes import say, think
from tests.harness import ANTHROPIC, RESPONSES, Streamed, dialects, noise, user

ORIGINAL = "5b1c9e70-0000-4000-8000-000000000001"
SUMMARY = (
    "This session is being continued from a previous conversation. It read a and b.\n\n"
    f"If you need specific details, read the full transcript at: /home/you/.claude/projects/-p/{ORIGINAL}.jsonl\n"
)


@pytest.fixture
def door():
    return Streamed


@pytest.fixture
def original(client):
    client.door.name = ORIGINAL
    client.explore("a", "b")
    client.snip("END-a")
    client.ask(think(), say("Found it."))
    return client


def compact_as_claude_code(client):
    client.compact(SUMMARY, *client.round(-1))
    client.type("Go on.")


def compact_as_codex(client):
    opening = client.history[: client.starts[0]]
    client.history[:] = [*opening, *client.door.send(client.body({"type": "compaction_trigger"}))["output"]]
    client.type("Go on.")


def fork(client):
    client.door.name = "fork"
    if client.dialect is RESPONSES:
        client.door.extra_headers = {"x-codex-turn-metadata": json.dumps({"forked_from_thread_id": ORIGINAL})}


both = pytest.mark.parametrize(
    ("dialect", "compact"),
    [(ANTHROPIC, compact_as_claude_code), (RESPONSES, compact_as_codex)],
    ids=["claude", "codex"],
)


@both
def test_it_is_accepted_at_once_and_recalls_what_the_compaction_replaced(original, compact):
    short = original.fake.requests[2].tag_of("END-a")
    compact(original)
    fork(original)

    assert noise("a") in original.recall(id=short)
    original.door.restart()
    assert noise("b") in original.recall(query="BEGIN-b")


@dialects(ANTHROPIC)
def test_it_recalls_what_a_summary_of_only_the_later_part_replaced(original):
    start = len(original.history)
    original.type("Next.")
    original.read("c")
    original.finish()
    original.history[start:] = [user(SUMMARY), user("Go on.")]
    fork(original)

    assert noise("c") in original.recall(query="BEGIN-c")
    assert noise("a") not in original.sent.text and noise("a") in original.recall(query="BEGIN-a")


@both
def test_it_gets_nothing_that_the_original_has_done_since(original, compact):
    compact(original)
    compacted = original.history[:]
    original.read_each("c", "d")
    original.history[:] = [*compacted[:-1], user("Try another way.")]
    fork(original)

    assert noise("a") in original.recall(query="BEGIN-a")
    assert "BEGIN-c" not in json.dumps(original.door.session.log())


@dialects(ANTHROPIC)
@pytest.mark.parametrize("kept", [[], [{"role": "assistant", "content": "Not said there."}, user("Go on.")]])
def test_a_summary_that_only_names_a_session_gets_nothing_of_it(original, kept):
    original.compact(SUMMARY, *kept)
    fork(original)

    assert "BEGIN-a" not in original.recall(query="nothing much BEGIN END")
    assert "BEGIN-a" not in json.dumps(original.door.session.log())
