"""The rules of Anthropic Messages, and what Claude Code does in it."""

import json

import pytest

from ctxsnip import Session
from ctxsnip.store.memory import MemoryStore
from tests.fakes import Anthropic, call, cuts_in, extends, raw, think
from tests.harness import ANTHROPIC, noise, system, text, user

RULE = "<system-reminder>\nContents of sub/CLAUDE.md: use tabs.\n</system-reminder>"


@pytest.fixture
def dialect():
    return ANTHROPIC


def test_instructions_that_outlive_their_results_go_before_system_messages(client):
    client.type("Start.")
    client.history.append({"role": "system", "content": "# Environment", "output_config": {"effort": "medium"}})
    client.read("a", None, text(RULE))
    client.history.append(system("A later reminder."))
    client.read("skill", "Launching skill: demo", text("Base directory for this skill: /s\n\nDo the demo."))
    client.read("c")
    client.snip_range("Start.", "Do the demo.")
    client.ask()
    assert "BEGIN-a" not in client.sent.text and "# Environment" in client.sent.text
    assert [m["role"] for m in client.sent.messages[:6]] == ["user"] * 3 + ["system"] * 2 + ["assistant"]


def test_tool_definitions_in_the_history_stay_and_take_no_text(client):
    client.head["tools"] = [*client.head["tools"], {"name": "Late", "input_schema": {}, "defer_loading": True}]
    client.type("Start.")
    client.read("search", [{"type": "tool_reference", "tool_name": "Late"}])
    client.read("b")
    answer = client.snip_range("Start.", "END-b")
    client.ask()
    assert client.sent.messages[2]["content"][0]["content"] == [{"type": "tool_reference", "tool_name": "Late"}]
    assert "tool definitions" in answer and "BEGIN-b" not in client.sent.text


def test_a_server_call_that_spans_responses_is_never_parted(client):
    client.type("Start.")
    server = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    (block,) = client.ask(raw(server), call("Read"))
    client.answer(client.result(block, noise("a")))
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    (block,) = client.ask(raw(found), call("Read"))
    client.answer(client.result(block, noise("b")))
    client.read("c")
    client.snip_range("Start.", "END-c")
    client.ask()
    assert client.visible == "ab"


def test_a_call_that_is_still_running_stays(client):
    client.head["tools"] = [*client.head["tools"], {"type": "wait_20261101", "name": "wait"}]
    client.type("Start.")
    (block,) = client.ask(call("Read"))
    client.answer({"type": "tool_result", "tool_use_id": block["id"], "content": noise("a"), "status": "running"})
    client.read("b")
    assert "still running" in client.snip("END-a", "END-b")
    client.ask()
    assert "BEGIN-a" in client.sent.text and "BEGIN-b" not in client.sent.text


def test_a_request_for_a_suggestion_gets_the_view_and_is_not_logged(client):
    client.explore("a", "b")
    client.snip("END-a")
    client.ask()
    before = client.sent
    client.door.send(client.body(user("[SUGGESTION MODE: what next?]")))
    assert client.visible == "b" and extends(client.sent, before)
    assert "SUGGESTION" not in json.dumps(client.session.log())


@pytest.mark.parametrize("signature", ["", "always the same"])
def test_thinking_that_is_not_really_signed_keeps_rounds_apart(signature):
    store = MemoryStore()
    session, history, sent = Session(store=store, auto=False), [user("Start.")], []
    for name in "abcd":
        sent.append(session.prepare(messages=history))
        thought = {"type": "thinking", "thinking": name, "signature": signature}
        content = [thought, {"type": "tool_use", "id": name, "name": "Read", "input": {}}]
        session.observe({"content": content})
        result = {"type": "tool_result", "tool_use_id": name, "content": noise(name)}
        history += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
    resumed = Session(session.name, store=store)
    assert cuts_in(sent) == []
    assert len(resumed.snip(resumed.records()[2].id).boundary.snip_metadata.removed_uuids) == 2


def test_results_that_a_program_will_parse_get_no_tag(client):
    client.type("Start.")
    server = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}}
    caller = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
    client.ask(raw(server), raw({"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {}, "caller": caller}))
    client.answer({"type": "tool_result", "tool_use_id": "toolu_1", "content": '{"rows": []}'})
    client.ask()
    assert client.sent.messages[-1] == client.history[-2]


def test_no_tag_stands_between_results_that_come_in_separate_messages(client):
    client.type("Start.")
    found = [{"type": "search_result", "source": "s", "title": "t", "content": [text("x")]}]
    for block in client.ask(call("Read"), call("Read")):
        client.answer(client.result(block, found))
    client.ask()
    assert len(client.sent.tags) == 2


def test_manual_thinking_in_one_long_loop_stays_inside_the_window(start):
    client = start(Anthropic(window=40_000), auto=True, window=40_000)
    client.head["thinking"] = {"type": "enabled", "budget_tokens": 500}
    client.type("Read everything.")
    client.read_each(*(f"file{number}" for number in range(40)), size=6000)
    assert client.session.boundaries() and not client.fake.rejections


def test_a_new_billing_line_voids_nothing(client):
    for version in ("1", "2"):
        client.head["system"] = [{"type": "text", "text": f"x-anthropic-billing-header: cc_version={version};"}]
        client.type("Go.")
        client.read(version)
        client.ask(think(), "Done.")
    assert all(ANTHROPIC.has_thinking(each) for each in client.sent.messages if ANTHROPIC.from_model(each))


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


def test_a_result_with_no_content_gets_its_tag(client):
    client.type("Start.")
    (block,) = client.ask(call("Read"))
    client.answer({"type": "tool_result", "tool_use_id": block["id"]})
    client.ask()
    assert len(client.sent.tags) == 2


def test_unknown_blocks_are_left_alone(client):
    odd = {"type": "hologram", "payload": {"z": None}}
    client.history.append({"role": "user", "content": [odd, text("See.")], "future": True})
    client.ask()
    tagged = client.history[0] | {"content": [odd, text(f"See.\n[id:{client.sent.tags[0]}]")]}
    assert json.dumps(client.sent.messages) == json.dumps([tagged])
