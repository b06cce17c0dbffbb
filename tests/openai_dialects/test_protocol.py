"""Tags, snip, recall and resume, in both formats and through every interface."""

import copy

from tests.fakes import call, cuts_in, extends, history, say, tags_in, text_of, think
from tests.openai_dialects.agents import noise, user


def test_user_side_messages_are_tagged_on_the_outgoing_copy_only(agent):
    agent.step(say("Both."), call("read", path="a"), call("read", path="b"), results=["alpha", ""])
    kept = copy.deepcopy(agent.history)
    seen = agent.finish()

    user_side = [each.get("role") in ("user", "tool") or "output" in each for each in seen.messages]
    assert [bool(tags_in([each])) for each in seen.messages] == user_side
    assert len(set(seen.tags)) == 3
    assert agent.history[: len(kept)] == kept
    assert not tags_in(agent.history)


def test_a_snipped_range_leaves_the_view_and_can_be_recalled_exactly(agent):
    agent.read("a", "b", "useful")
    agent.snip_range("Find the launch code", "<b>")
    short = agent.seen.tag_of("<a>")
    recalled = agent.recall(id=short)

    assert "<a>" not in agent.seen.text
    assert "b.log" not in agent.seen.text
    assert "On to b" not in agent.seen.text
    assert "<useful>" in agent.seen.text
    assert "Find the launch code." in agent.seen.text
    assert noise("a") in recalled
    assert "<b>" in agent.recall(query="<b> lorem")
    assert cuts_in(agent.fake.requests) == [4]


def test_parallel_calls_go_together_whichever_result_is_named(agent):
    agent.step(think(), call("read", path="a"), call("read", path="b"), results=[noise("a"), noise("b")])
    agent.read("c")
    agent.snip("<a>")

    assert "<b>" not in agent.finish().text


def test_after_a_restart_the_request_begins_as_before(agent):
    agent.read("a", "b")
    agent.snip("<a>")
    before = agent.finish()
    agent.link.restart()

    assert "<a>" in agent.recall(query="<a> lorem")
    assert agent.seen.messages[: len(before.messages)] == before.messages
    assert "<a>" not in agent.seen.text


def test_a_rewind_to_before_a_snip_brings_the_round_back(agent):
    agent.read("a", "b")
    earlier = list(agent.history)
    agent.snip("<a>")
    unpruned = agent.seen
    agent.finish()
    agent.history = earlier

    assert extends(agent.finish(), unpruned)


def test_instructions_in_a_result_outlive_a_snip(agent):
    rule = "<system-reminder>\nInstructions from: sub/AGENTS.md\nUse tabs.\n</system-reminder>"
    agent.step(call("read", path="sub/a"), results=[f"{noise('a')}\n\n{rule}"])
    agent.step(call("read", path="skill"), results=['<skill_content name="demo">Do the demo.</skill_content>'])
    agent.read("b")
    agent.snip_range("<a>", "<b>")
    text = agent.finish().text

    assert "lorem" not in text
    assert rule in text
    assert "Do the demo." in text


def test_a_call_that_lost_its_result_is_answered_in_the_view(agent):
    agent.ask(think(), call("exec" if agent.form.name == "responses" else "read", input="rm -r build"))
    agent.history.append(user("Stop."))

    assert "interrupted" in agent.finish().text


def test_a_result_that_the_client_has_cleared_keeps_its_cut_and_can_still_be_recalled(agent):
    agent.read("a", "b", "c")
    agent.snip("<b>")
    short = agent.seen.tag_of("<b>")
    agent.finish()
    for index, message in enumerate(agent.history):
        for key in ("output", "content"):
            if "lorem" in str(message.get(key)):
                agent.history[index] = message | {key: "[Old tool result content cleared]"}

    assert noise("b") in agent.recall(id=short)
    assert "b.log" not in agent.seen.text


def test_unknown_fields_and_odd_values_survive_a_cut(agent):
    agent.fields |= {"seed": 10**30, "x_vendor": {"b": 1, "a": None}}
    agent.read("a")
    agent.step(call("read", path="b"), results=["half a pair: \ud83d"])
    agent.history[-1] |= {"x_note": [1]}
    agent.snip("<a>")
    seen = agent.finish()

    assert "<a>" not in seen.text
    assert (seen.body["seed"], list(seen.body["x_vendor"])) == (10**30, ["b", "a"])
    (odd,) = [each for each in history(seen) if "x_note" in each]
    assert "half a pair: \ud83d\n[id:" in text_of([odd])
