"""What Codex and OpenCode do, as seen from the proxy."""

import gzip
import json

import pytest

from tests.fakes import call, extends, say, think
from tests.fakes.server import zstd
from tests.openai_dialects.agents import CHAT, RESPONSES, SYSTEM, noise, user

LABELS = "internal_chat_message_metadata_passthrough"


def labelled(*parts):
    content = [{"type": "input_text", "text": text} if isinstance(text, str) else text for _, text in parts]
    return {"type": "message", **user(content), LABELS: {"content_item_kinds": [kind for kind, _ in parts]}}


@pytest.fixture
def codex(start):
    """Its default model declares the tools in the first item. One round is already cut."""
    agent = start(RESPONSES, "streamed", auto=False)
    agent.headers = {"thread-id": "thread-1", "session-id": "thread-1", "authorization": "Bearer sk-not-for-logs"}
    agent.history = [
        {"type": "additional_tools", "role": "developer", "tools": agent.fields.pop("tools")},
        labelled(("agents_md.instructions", "Use tabs."), ("environments.environment_context", "In /project.")),
        labelled(("user.text", "Find the launch code.")),
    ]
    agent.read("a", "b")
    agent.snip("<a>")
    agent.finish()
    return agent


def test_codex_gets_tags_and_cuts_with_its_tools_in_the_input(codex):
    assert "<a>" not in codex.seen.text
    assert codex.seen.messages[:2] == codex.history[:2]
    assert codex.seen.tag_of("Find the launch code.") != codex.seen.tag_of("<b>")


def test_a_tag_after_an_image_keeps_codexs_labels_in_step(codex):
    image = {"type": "input_image", "image_url": "data:image/png;base64,QUJD"}
    codex.history[-1] = labelled(("user.text", "Look."), ("user.image", image))
    last = codex.finish().messages[-1]

    assert len(last["content"]) == len(last[LABELS]["content_item_kinds"]) == 3


def test_a_subagent_inherits_the_cuts_and_its_own_never_reach_the_parent(codex):
    parent, headers, before = list(codex.history), codex.headers, codex.seen
    codex.headers = headers | {"thread-id": "thread-2", "x-codex-parent-thread-id": "thread-1"}
    task = {"type": "agent_message", "author": "/root", "content": [{"type": "input_text", "text": "Read c."}]}
    codex.history.append(task)
    codex.read("c")
    assert extends(codex.seen, before)
    codex.snip("<b>")
    assert "<b>" not in codex.finish().text
    assert task in codex.seen.messages

    codex.history, codex.headers = parent, headers
    assert extends(codex.finish(), before)


@pytest.mark.parametrize("built_in", [True, False])
def test_codexs_compaction_gets_the_view_and_recall_still_reaches_behind_it(codex, built_in):
    before, short = codex.seen, codex.fake.requests[2].tag_of("<a>")
    trigger = (
        {"type": "compaction_trigger"} if built_in else user("You are performing a CONTEXT CHECKPOINT COMPACTION.")
    )
    codex.history.append(trigger)
    codex.headers["x-codex-turn-metadata"] = '{"request_kind":"compaction"}'
    output = codex.ask(say("Summary."))["output"]
    assert extends(codex.seen, before)
    assert codex.seen.messages[-1].get("type") == trigger.get("type")

    del codex.headers["x-codex-turn-metadata"]
    summary = output if built_in else [user("Another language model started to solve this problem. Summary.")]
    codex.history = [*codex.history[:3], *summary]
    assert noise("a") in codex.recall(id=short)


@pytest.mark.parametrize("codec", [zstd, gzip], ids=["zstd", "gzip"])
def test_a_compressed_request_is_cut_like_any_other(codex, codec):
    before, encoding = codex.seen, {"content-encoding": "gzip" if codec is gzip else "zstd"}
    status, _ = codex.link.post(
        "/v1/responses", codec.compress(json.dumps(codex.body).encode()), codex.headers | encoding
    )

    assert status == 200
    assert extends(codex.seen, before)


def test_the_key_reaches_the_provider_and_no_log(codex, tmp_path):
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    assert codex.seen.headers["authorization"] == "Bearer sk-not-for-logs"
    assert b"launch code" in stored
    assert b"sk-not-for-logs" not in stored


def test_a_client_that_drops_ids_and_respells_arguments_keeps_its_cuts(start):
    agent = start(RESPONSES, "streamed", auto=False)

    def echo():
        for item in agent.history:
            for key in ("id", "status"):
                item.pop(key, None)
            if "arguments" in item:
                item["arguments"] = json.dumps(json.loads(item["arguments"]), separators=(",", ":"))

    for action in (lambda: agent.read("a"), lambda: agent.read("b"), lambda: agent.snip("<a>"), agent.finish):
        action()
        echo()
    before = agent.seen

    assert extends(agent.finish(), before)
    assert "<a>" not in agent.seen.text


@pytest.mark.parametrize("prompt", ["You are a title generator.", "You are a context summarization agent."])
def test_opencodes_errands_pass_untouched_and_disturb_nothing(start, form, prompt):
    agent = start(form, "streamed", auto=False)
    errand = {"model": "small", form.key: [{"role": "system", "content": prompt}, user("Find the launch code.")]}
    agent.link.send(errand, agent.headers)
    agent.read("a", "b")
    agent.snip("<a>")
    before = agent.finish()
    agent.link.send(errand, agent.headers)

    assert agent.seen.messages == errand[form.key]
    assert extends(agent.finish(), before)


def test_recall_reaches_behind_opencodes_compaction(start):
    agent = start(CHAT, "streamed", auto=False)
    agent.read("a", "b")
    short = agent.finish().tag_of("<a>")
    summary = [user("What did we do so far?"), {"role": "assistant", "content": "We read logs."}, user("Continue.")]
    agent.history = [SYSTEM, *summary]

    assert noise("a") in agent.recall(id=short)


def test_cuts_outlast_a_new_date_in_the_system_message(start, form):
    agent = start(form, "streamed", auto=False)
    agent.read("a", "b")
    agent.snip("<a>")
    agent.finish()
    agent.history[0] = {"role": "system", "content": "Be careful. It is Sunday."}

    assert "<a>" not in agent.finish().text


def test_unnamed_conversations_with_one_system_message_stay_apart(start, form):
    agent = start(form, "proxy", auto=False)
    agent.headers = {}
    agent.read("secret", "b")
    agent.snip("<secret>")
    agent.finish()
    agent.history = [SYSTEM, user("Another task.")]
    agent.step(think(), call("read", path="c"), results=["c"])

    assert "lorem" not in agent.recall(query="secret")
