"""Signatures bind all that came before them, so any change to the request can earn a refusal."""

from pathlib import Path

import pytest

from ctxsnip import Session
from tests.fakes import cuts_in, extends, think
from tests.harness import ANTHROPIC, GATEWAY, Client, Library, dialects, user

pytestmark = dialects(ANTHROPIC, GATEWAY)


def thoughts(client):
    """Which of the replies in the latest request hold thinking."""
    return [client.dialect.has_thinking(each) for each in client.sent.messages if client.dialect.from_model(each)]


class Direct:
    """No ctxsnip at all."""

    def __init__(self, fake):
        self.fake = fake

    def send(self, body):
        return self.fake.respond(body)


def with_our_tools(client):
    if isinstance(client.door, Library):
        # Such a caller declares them itself, so that nothing changes when the session takes over.
        client.head["tools"] = Session(store=":memory:", dialect=client.dialect.name).prepare(client.body(user("Hi.")))[
            "tools"
        ]
        return client.head["tools"]
    return client.door.with_tools(client.head)["tools"]


def begun_elsewhere(client, tools):
    before = Client(Direct(client.fake), client.dialect)
    before.head["tools"] = tools
    before.explore("a", "b")
    client.history[:] = before.history


def test_thinking_before_a_cut_and_made_after_it_stays_and_that_between_goes(client):
    client.explore("a", "b", "c")
    client.snip("END-b")
    client.read("d")
    client.door.restart()
    client.read("e")
    client.ask()
    assert thoughts(client) == [True, False, False, True, True]
    assert client.session.boundaries()[0].snip_metadata.thinking_dropped > 0


def test_an_undo_is_a_cut_like_any_other(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    client.session.undo()
    client.read("d")
    client.ask()
    assert thoughts(client)[-2:] == [False, True]


def test_a_reply_of_thinking_alone_is_not_left_empty(client):
    client.explore("a")
    client.ask(think())
    client.history[-1]["content"] = client.history[-1]["content"] or ""  # Chat Completions takes no null here
    client.type("Well?")
    client.snip("END-a")
    client.ask()
    assert all(message["content"] or message.get("tool_calls") for message in client.sent.messages)


def test_a_conversation_begun_without_ctxsnip_keeps_its_thinking_until_the_first_cut(client):
    begun_elsewhere(client, with_our_tools(client))
    client.read("c")
    client.door.restart()
    client.read("d")
    assert all(thoughts(client)) and len(client.sent.tags) == 2
    assert cuts_in(client.fake.turns) == []
    client.session.snip(ids=client.session.records()[client.at("END-a")].id)
    client.ask()
    assert "BEGIN-a" not in client.sent.text and not any(thoughts(client))


def test_a_conversation_begun_without_our_tools_goes_on_after_at_most_one_refusal(client):
    begun_elsewhere(client, client.head["tools"])
    client.read("c")
    client.door.restart()
    client.read("d")
    client.ask()
    assert len(client.fake.rejections) <= 1
    assert thoughts(client) == [False, False, True, True]
    client.fake.rejections.clear()


def test_a_lost_log_costs_one_refusal_and_one_warning(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    Path(client.door.store, "talk.jsonl").unlink()
    client.read_each(*"def")
    assert len(client.fake.rejections) <= 1 and len(client.door.warnings) <= 1
    assert thoughts(client)[-2:] == [True, True]
    client.fake.rejections.clear()


def three_turns(client, model):
    client.head["model"] = model
    client.explore("a", "b")
    client.finish()
    client.read("c")
    client.finish()
    client.read("d")


@pytest.mark.parametrize("model", ["claude-opus-4-5", "claude-sonnet-4-6"])
def test_a_model_that_takes_it_back_loses_only_thinking_older_than_the_last_finished_turn(client, model):
    three_turns(client, model)
    client.snip("END-a", force=True)
    client.door.restart()
    client.ask()
    # Turn one is b and its answer. Then come c and its answer, d, and the snip.
    assert thoughts(client)[-6:] == [False, False, True, True, True, True]
    before = client.sent
    for _ in range(3):
        client.type("More.")
        client.finish()
    assert extends(client.sent, before)


def test_such_a_model_loses_no_thinking_to_an_undo_or_to_a_new_system_prompt(client):
    three_turns(client, "claude-opus-4-5")
    client.snip("END-c", force=True)
    client.read("e")
    client.session.undo()
    client.instruct("You are someone else now.")
    client.ask()
    assert all(thoughts(client))


def test_thinking_that_stayed_goes_before_a_newer_model_can_refuse_it(client):
    three_turns(client, "claude-opus-4-5")
    client.snip("END-a", force=True)
    client.read("e")
    client.head["model"] = "claude-opus-5-6"
    client.read("f")
    client.ask()
    assert not client.fake.rejections and thoughts(client)[-1]
