"""Signatures bind all that came before them, so any change to the request can earn a refusal."""

import copy

import pytest

from ctxsnip.core.tools import TOOLS
from tests.fakes import Anthropic, Rejected, call, cuts_in, fail, think
from tests.harness import Client, client_through


def thoughts(request):
    return [
        any(block["type"] == "thinking" for block in message["content"])
        for message in request.messages
        if message["role"] == "assistant"
    ]


class Direct:
    """No ctxsnip at all."""

    def __init__(self, fake):
        self.fake = fake

    def send(self, body):
        return self.fake.respond(body)


def begun_elsewhere(client, *, same_tools):
    before = Client(Direct(client.fake))
    if same_tools:
        client.head["tools"] = [*client.head["tools"], *(() if hasattr(client.door, "tools") else TOOLS)]
        before.head["tools"] = [*client.head["tools"], *getattr(client.door, "tools", ())]
    before.explore("a", "b")
    client.history[:] = before.history


def test_thinking_before_a_cut_and_made_after_it_stays_and_that_between_goes(client):
    client.explore("a", "b", "c")
    client.snip("END-b")
    client.read("d")
    client.read("e")
    client.ask()
    assert thoughts(client.sent) == [True, False, False, True, True]
    assert client.session.boundaries()[0].snip_metadata.thinking_dropped > 0


def test_an_undo_is_a_cut_like_any_other(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    client.session.undo()
    client.read("d")
    client.ask()
    assert thoughts(client.sent)[-2:] == [False, True]


def test_a_reply_of_thinking_alone_is_not_left_empty(client):
    client.explore("a")
    client.ask(think())
    client.type("Well?")
    client.snip("END-a")
    client.ask()
    assert all(message["content"] for message in client.sent.messages)


@pytest.mark.parametrize("change", [{"model": "claude-sonnet-5-6"}, {"system": "Another prompt."}, {"tools": []}])
def test_a_change_of_model_prompt_or_tools_keeps_the_cuts(client, change):
    client.explore("a", "b")
    client.snip("END-a")
    client.read("c")
    client.head |= change
    client.read("d")
    client.ask()
    assert "BEGIN-a" not in client.sent.text and thoughts(client.sent)[-1]


def test_a_new_billing_line_voids_nothing(client):
    for version in ("1", "2"):
        client.head["system"] = [{"type": "text", "text": f"x-anthropic-billing-header: cc_version={version};"}]
        client.type("Go.")
        client.read(version)
        client.ask(think(), "Done.")
    assert all(thoughts(client.sent))


def test_a_conversation_begun_without_ctxsnip_keeps_its_thinking_until_the_first_cut(client):
    begun_elsewhere(client, same_tools=True)
    client.read("c")
    client.door.restart()
    client.read("d")
    assert all(thoughts(client.sent)) and len(client.sent.tags) == 2
    assert cuts_in(client.fake.turns) == []
    client.session.snip(ids=client.session.records()[2].id)
    client.ask()
    assert "BEGIN-a" not in client.sent.text and not any(thoughts(client.sent))


def test_a_conversation_begun_without_our_tools_goes_on_after_at_most_one_refusal(door, tmp_path):
    with client_through(door, tmp_path) as client:
        begun_elsewhere(client, same_tools=False)
        client.read("c")
        client.door.restart()
        client.read("d")
        client.ask()
        assert len(client.fake.rejections) <= 1
        assert thoughts(client.sent) == [False, False, True, True]


def test_with_manual_thinking_a_cut_waits_for_the_turns_end(client):
    client.head["thinking"] = {"type": "enabled", "budget_tokens": 512}
    client.explore("a", "b")
    assert "once this turn has ended" in client.snip("END-a")
    client.session.snip(ids=client.sent.tag_of("END-b"))
    client.read("c")
    client.ask(think(), "Finished.")
    assert cuts_in(client.fake.turns) == []
    client.type("Next.")
    client.read("d")
    client.ask(think(), "Finished.")
    assert "BEGIN-a" not in client.sent.text and "BEGIN-b" not in client.sent.text


def test_a_lost_log_costs_one_refusal_and_one_warning(door, tmp_path):
    with client_through(door, tmp_path) as client:
        client.explore("a", "b")
        client.snip("END-a")
        client.read("c")
        (tmp_path / "talk.jsonl").unlink()
        for name in "def":
            client.read(name)
        assert len(client.fake.rejections) <= 1 and len(client.door.warnings) <= 1
        assert thoughts(client.sent)[-2:] == [True, True]


class Fussy(Anthropic):
    """Refuses whatever `objects` to, for a reason that ctxsnip cannot know."""

    def __init__(self, objects):
        super().__init__()
        self.objects = objects

    def _check(self, request):
        if self.objects(request):
            raise Rejected("messages: something is not to this gateway's liking")
        return super()._check(request)


def test_a_refused_cut_is_undone_once_and_the_user_is_told(door, tmp_path):
    fake = Fussy(lambda request: len(request.messages) > 2 and "BEGIN-a" not in request.text)
    with client_through(door, tmp_path, fake) as client:
        client.explore("a", "b")
        client.snip("END-a")
        client.read("c")
        (warning,) = client.door.warnings
        client.door.restart()
        client.read("d")
        assert "undone" in warning and len(fake.rejections) == 1
        assert client.sent.tags and all(thoughts(client.sent))


def test_an_upstream_that_refuses_any_change_gets_none_from_then_on(door, tmp_path):
    fake = Fussy(lambda request: len(request.messages) > 2 and request.tags)
    with client_through(door, tmp_path, fake) as client:
        client.explore("a", "b", "c")
        client.door.restart()
        assert "Nothing was snipped" in client.use("snip", message_ids=["abc"])
        client.ask()
        assert len(fake.rejections) == 2 and not client.sent.tags


def test_a_refusal_that_is_not_our_doing_reaches_the_client_and_changes_nothing(door, tmp_path):
    fake = Fussy(lambda request: "temperature" in request.body)
    with client_through(door, tmp_path, fake) as client:
        client.explore("a", "b")
        client.snip("END-a")
        client.read("c")
        head, before = copy.deepcopy(client.head), client.sent
        client.head["temperature"] = 9
        with pytest.raises(Rejected, match="liking"):
            client.ask()
        client.head = head
        client.ask()
        assert cuts_in([before, client.sent]) == [] and not client.door.warnings


@pytest.mark.parametrize("status", [429, 529])
def test_a_cut_survives_a_failed_request_and_the_retry_is_the_same(client, status):
    client.explore("a", "b")
    client.snip("END-a")
    with pytest.raises(Rejected) as refused:
        client.ask(fail(status))
    failed = client.sent.raw
    client.ask(think(), call("Read"))
    assert refused.value.status == status and client.sent.raw == failed
    assert len(client.session.boundaries()) == 1
