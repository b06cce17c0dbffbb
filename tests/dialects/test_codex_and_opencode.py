"""What Codex and OpenCode do, as sent from the proxy."""

import gzip
import json

import pytest

from tests.fakes import extends, say
from tests.fakes.server import zstd
from tests.harness import CHAT, RESPONSES, Streamed, dialects, noise, post, system, user

LABELS = "internal_chat_message_metadata_passthrough"


def labelled(*parts):
    content = [{"type": "input_text", "text": text} if isinstance(text, str) else text for _, text in parts]
    return {"type": "message", **user(content), LABELS: {"content_item_kinds": [kind for kind, _ in parts]}}


@pytest.fixture
def dialect():
    return RESPONSES


@pytest.fixture
def door():
    return Streamed


@pytest.fixture
def opencode(client):
    client.door.name, client.door.extra_headers = None, {"x-opencode-session-id": "ses_1"}
    client.type("Find the launch code.")
    return client


@pytest.fixture
def codex(client):
    """Its default model declares the tools in the first item. One round is already cut."""
    client.door.name, client.door.extra_headers = "thread-1", {"authorization": "Bearer sk-not-for-logs"}
    client.history = [
        {"type": "additional_tools", "role": "developer", "tools": client.head.pop("tools") + client.door.tools},
        labelled(("agents_md.instructions", "Use tabs."), ("environments.environment_context", "In /project.")),
        labelled(("user.text", "Find the launch code.")),
    ]
    client.read_each("a", "b")
    client.snip("BEGIN-a")
    client.finish()
    return client


def test_codex_gets_tags_and_cuts_with_its_tools_in_the_input(codex):
    assert "BEGIN-a" not in codex.sent.text
    assert codex.sent.messages[:2] == codex.history[:2]
    assert codex.sent.tag_of("Find the launch code.") != codex.sent.tag_of("BEGIN-b")


def test_a_tag_after_an_image_keeps_codexs_labels_in_line(codex):
    image = {"type": "input_image", "image_url": "data:image/png;base64,QUJD"}
    codex.history[-1] = labelled(("user.text", "Look."), ("user.image", image))
    last = codex.finish().messages[-1]

    assert len(last["content"]) == len(last[LABELS]["content_item_kinds"]) == 3


def test_a_subagent_inherits_the_cuts_and_its_own_never_reach_the_parent(codex):
    parent, headers, before = list(codex.history), codex.door.extra_headers, codex.sent
    codex.door.extra_headers = headers | {"thread-id": "thread-2", "x-codex-parent-thread-id": "thread-1"}
    task = {"type": "agent_message", "author": "/root", "content": [{"type": "input_text", "text": "Read c."}]}
    codex.history.append(task)
    codex.read_each("c")
    assert extends(codex.sent, before)
    codex.snip("BEGIN-b")
    assert "BEGIN-b" not in codex.finish().text
    assert task in codex.sent.messages

    codex.history, codex.door.extra_headers = parent, headers
    assert extends(codex.finish(), before)


@pytest.mark.parametrize("built_in", [True, False])
def test_codexs_compaction_gets_the_view_and_recall_still_reaches_behind_it(codex, built_in):
    before, short = codex.sent, codex.fake.requests[2].tag_of("BEGIN-a")
    trigger = (
        {"type": "compaction_trigger"} if built_in else user("You are performing a CONTEXT CHECKPOINT COMPACTION.")
    )
    codex.history.append(trigger)
    codex.door.extra_headers["x-codex-turn-metadata"] = '{"request_kind":"compaction"}'
    codex.ask(say("Summary."))
    output = codex.reply["output"]
    assert extends(codex.sent, before)
    assert codex.sent.messages[-1].get("type") == trigger.get("type")

    del codex.door.extra_headers["x-codex-turn-metadata"]
    summary = output if built_in else [user("Another language model started to solve this problem. Summary.")]
    codex.history = [*codex.history[:3], *summary]
    assert noise("a") in codex.recall(id=short)


@pytest.mark.parametrize("codec", [zstd, gzip], ids=["zstd", "gzip"])
def test_a_compressed_request_is_cut_like_any_other(codex, codec):
    before, encoding = codex.sent, {"content-encoding": "gzip" if codec is gzip else "zstd"}
    status, *_ = post(
        codex.door.url,
        "/v1/responses",
        codec.compress(json.dumps(codex.body()).encode()),
        codex.door.headers | encoding,
    )

    assert status == 200
    assert extends(codex.sent, before)


def test_the_key_reaches_the_provider_and_no_log(codex, tmp_path):
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    assert codex.sent.headers["authorization"] == "Bearer sk-not-for-logs"
    assert b"launch code" in stored
    assert b"sk-not-for-logs" not in stored


def test_a_client_that_drops_ids_and_respells_arguments_keeps_its_cuts(opencode):

    def echo():
        for item in opencode.history:
            for key in ("id", "status"):
                item.pop(key, None)
            if "arguments" in item:
                item["arguments"] = json.dumps(json.loads(item["arguments"]), separators=(",", ":"))

    for action in (
        lambda: opencode.read_each("a"),
        lambda: opencode.read_each("b"),
        lambda: opencode.snip("BEGIN-a"),
        opencode.finish,
    ):
        action()
        echo()
    before = opencode.sent

    assert extends(opencode.finish(), before)
    assert "BEGIN-a" not in opencode.sent.text


@dialects(RESPONSES, CHAT)
@pytest.mark.parametrize("prompt", ["You are a title generator.", "You are a context summarization agent."])
def test_opencodes_asides_pass_untouched_and_disturb_nothing(opencode, dialect, prompt):
    aside = {"model": "small", dialect.key: [system(prompt), user("Find the launch code.")]}
    opencode.door.send(aside)
    opencode.read_each("a", "b")
    opencode.snip("BEGIN-a")
    before = opencode.finish()
    opencode.door.send(aside)

    assert opencode.sent.messages == aside[dialect.key]
    assert extends(opencode.finish(), before)


@dialects(CHAT)
def test_recall_reaches_behind_opencodes_compaction(opencode):
    opencode.read_each("a", "b")
    short = opencode.finish().tag_of("BEGIN-a")
    opencode.compact("What did we do so far?", {"role": "assistant", "content": "We read logs."}, user("Continue."))

    assert noise("a") in opencode.recall(id=short)
