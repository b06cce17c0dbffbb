import json
import lzma
import re
import shlex
import stat
from pathlib import Path

import pytest
from click.testing import CliRunner

from ctxsnip.cli.main import main
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.ids import short_id
from ctxsnip.session import Session
from ctxsnip.transcripts.detect import read_transcript
from ctxsnip.transcripts.opening import open_transcript
from ctxsnip.transcripts.snipping import export_conversation, snip_transcript
from tests.fakes import Anthropic, Chat, Responses
from tests.transcripts.builders import Claude, Codex, call, noise, rows_of, text, wire, worked


def id_of(path, words):
    messages = read_transcript(path).stretches[-1].messages
    return next(short_id(message.uuid) for message in messages if words in str(message.payload))


def resumed(snipped):
    """The history that the new file stands for. The strict provider takes it, but for signatures it never made."""
    transcript = read_transcript(snipped.path)
    (stretch,) = transcript.stretches
    messages = [*wire(stretch), {"role": "user", "content": "Go on."}]
    if transcript.dialect == "anthropic":
        for message in messages[:-1]:
            message["content"] = [block for block in message["content"] if block["type"] != "thinking"]
        Anthropic().respond({"model": "claude-opus-4-6", "max_tokens": 9, "messages": messages})
    elif transcript.dialect == "responses":
        Responses().respond({"model": "gpt-5.5", "input": [m for m in messages if m.get("type") != "reasoning"]})
    else:
        Chat().respond({"model": "gpt-4o", "messages": messages})
    assert transcript.problems == []
    return json.dumps(wire(stretch))


@pytest.mark.parametrize("client", [Claude, Codex])
@pytest.mark.parametrize("packed", [False, True])
def test_a_snipped_round_is_in_no_part_of_the_new_file_and_the_original_is_untouched(tmp_path, client, packed):
    path = worked(client()).save(tmp_path)
    path.write_bytes(original := lzma.compress(path.read_bytes()) if packed else path.read_bytes())

    snipped = snip_transcript(path, ids=[id_of(path, "beta line")])

    assert all(words in resumed(snipped) for words in ("Why does", "alpha line 9", "gamma line 9", "port is wrong"))
    assert "beta" not in Path(snipped.path).read_text()
    assert path.read_bytes() == original
    assert stat.S_IMODE(Path(snipped.path).stat().st_mode) == 0o600
    assert snipped.messages_before - snipped.messages_after == (2 if client is Claude else 3)
    assert 1000 < snipped.tokens_before - snipped.tokens_after < 2500
    assert f"ctxsnip recall {path} ID" in resumed(snipped)


def test_the_new_transcript_is_one_chain_with_a_new_name_and_no_usage(tmp_path, scratch_home):
    path = worked(Claude(cwd=str(tmp_path))).save(tmp_path)

    snipped = snip_transcript(path, start=id_of(path, "alpha line"), end=id_of(path, "beta line"))

    rows, new = rows_of(snipped.path), Path(snipped.path)
    assert [row["parentUuid"] for row in rows] == [None, *(row["uuid"] for row in rows[:-1])]
    assert {row["sessionId"] for row in rows} == {new.stem}
    assert {sum(row["message"]["usage"].values()) for row in rows if row["type"] == "assistant"} == {0}
    assert (new.parents[1], snipped.resume) == (scratch_home / ".claude/projects", f"claude --resume {new.stem}")


def test_the_command_that_the_model_is_told_brings_a_removed_step_back(tmp_path):
    path = worked(Claude()).save(tmp_path / "a folder")
    name = id_of(path, "beta line")
    command = re.search(r"`ctxsnip (recall .*?) ID`", resumed(snip_transcript(path, ids=[name])))[1]

    assert noise("beta") in CliRunner().invoke(main, [*shlex.split(command), name]).stdout


@pytest.mark.parametrize(
    ("model", "left"), [("claude-opus-5-6", ["alpha"]), ("claude-opus-4-6", ["alpha", "gamma", "last"])]
)
def test_recent_thinking_after_the_cut_goes_only_if_the_model_would_refuse_it(tmp_path, model, left):
    path = worked(Claude(model=model)).save(tmp_path)

    history = resumed(snip_transcript(path, ids=[id_of(path, "beta line")]))

    assert [name for name in ("alpha", "beta", "gamma", "last") if f"sig-{name}" in history] == left


def test_instructions_and_typed_text_beside_a_snipped_result_stay(tmp_path):
    saved = Claude()
    saved.typed("go")
    result = saved.round("alpha")
    saved.typed("Base directory for this skill: /s\nSKILL", isMeta=True)
    saved.add("attachment", attachment={"type": "nested_memory", "path": "/CLAUDE.md", "content": {"content": "RULE"}})
    saved.add("attachment", attachment={"type": "queued_command", "prompt": "TYPED meanwhile"})
    saved.add("attachment", attachment={"type": "plan_mode", "planFilePath": "STATE"})
    saved.add("progress", data="alpha line 1")
    saved.round("beta")

    snipped = snip_transcript(saved.save(tmp_path), ids=[short_id(result)])

    assert all(word in resumed(snipped) for word in ("SKILL", "RULE", "TYPED"))
    assert "STATE" in Path(snipped.path).read_text()
    assert "alpha" not in Path(snipped.path).read_text()


def test_instructions_inside_a_snipped_result_stay_there(tmp_path):
    saved = Claude()
    saved.typed("go")
    result = saved.round("alpha", noise("alpha") + "\n<system-reminder>\nContents of CLAUDE.md: RULE</system-reminder>")
    saved.round("beta")

    snipped = snip_transcript(saved.save(tmp_path), ids=[short_id(result)])

    assert "RULE" in resumed(snipped)
    assert "alpha line" not in Path(snipped.path).read_text()


def test_parallel_results_and_an_interrupted_call_make_a_legal_history(tmp_path):
    saved = worked(Claude(), ["alpha"])
    saved.typed("More.")
    first = saved.reply(call("a"), message_id="m")
    saved.reply(call("b"), call("never"), message_id="m")
    saved.result("b", "second")
    saved.result("a", "first", parentUuid=first)
    saved.reply(call("last"))
    path = saved.save(tmp_path)

    history = resumed(snip_transcript(path, ids=[id_of(path, "alpha line")]))

    assert history.count("the call was interrupted") == 2


def test_the_new_file_starts_at_the_last_compaction_with_what_that_kept(tmp_path):
    saved = worked(Claude(), ["alpha"])
    kept = saved.typed("KEPT"), saved.reply(text("Yes."))
    saved.compact("SUMMARY", kept)
    path = worked(saved, ["beta", "gamma"]).save(tmp_path)

    snipped = snip_transcript(path, ids=[id_of(path, "beta line")])

    history = resumed(snipped)
    assert history.index("SUMMARY") < history.index("KEPT") < history.index("gamma")
    assert not any(words in Path(snipped.path).read_text() for words in ("alpha", "preservedSegment"))


@pytest.mark.parametrize("client", [Claude, Codex])
def test_a_budget_is_met_and_what_was_typed_stays(tmp_path, client):
    path = worked(client(), [f"file{number}x" for number in range(60)]).save(tmp_path)

    snipped = snip_transcript(path, budget=40_000)

    assert snipped.tokens_before > 80_000
    assert 10_000 < snipped.tokens_after <= 40_000
    assert all(words in resumed(snipped) for words in ("Why does", "file59x line", "port is wrong"))
    assert "file0x line 9" in open_transcript(path).session.recall(query="file0x line 9")


def test_auto_cuts_what_is_stale_and_a_budget_out_of_reach_is_said(tmp_path):
    path = worked(Claude(), [f"file{number}x" for number in range(60)]).save(tmp_path)

    stale, squeezed = snip_transcript(path, auto=True), snip_transcript(path, budget=100)

    assert squeezed.tokens_after <= stale.tokens_after < stale.tokens_before / 2
    assert "out of reach" in squeezed.summary()


@pytest.mark.parametrize(
    ("wanted", "why"),
    [({"ids": ["zzzzzz"]}, "zzzzzz is not the id"), ({"budget": 10**6}, "within the budget"), ({}, "Say what to cut")],
)
def test_no_file_is_written_when_nothing_is_cut(tmp_path, scratch_home, wanted, why):
    with pytest.raises(CtxsnipError, match=why):
        snip_transcript(worked(Claude()).save(tmp_path), **wanted)

    assert not scratch_home.exists()


@pytest.mark.parametrize("name", ["saved.jsonl", "link.jsonl"])
def test_no_file_is_ever_overwritten(tmp_path, name):
    path = worked(Claude()).save(tmp_path)
    (tmp_path / "link.jsonl").symlink_to(path)
    original = path.read_bytes()

    with pytest.raises(CtxsnipError, match="exists already"):
        snip_transcript(path, ids=[id_of(path, "beta line")], output=tmp_path / name)

    assert path.read_bytes() == original


@pytest.mark.parametrize("client", [Claude, Codex])
def test_half_a_surrogate_pair_survives(tmp_path, client):
    saved = worked(client())
    saved.typed("cut \ud83d")
    path = saved.save(tmp_path)

    assert "cut \\ud83d" in resumed(snip_transcript(path, ids=[id_of(path, "beta line")]))


def test_a_saved_body_is_snipped_into_a_new_body(tmp_path):
    messages = [{"role": "user", "content": "go"}]
    for name in ("alpha", "beta"):
        calls = [{"id": name, "type": "function", "function": {"name": "read", "arguments": "{}"}}]
        messages += [
            {"role": "assistant", "tool_calls": calls},
            {"role": "tool", "tool_call_id": name, "content": noise(name)},
        ]
    (path := tmp_path / "body.json").write_text(json.dumps({"model": "gpt-4o", "seed": 7, "messages": messages}))

    snipped = snip_transcript(path, ids=[id_of(path, "alpha line")])

    assert json.loads(Path(snipped.path).read_text()) == {
        "model": "gpt-4o",
        "seed": 7,
        "messages": messages[:1] + messages[3:],
    }
    assert snipped.resume == ""


def test_an_exported_conversation_has_its_cuts_but_no_tags_and_leaves_the_log_alone(tmp_path):
    history = wire(read_transcript(worked(Claude()).save(tmp_path)).stretches[0])
    session = Session("kept", store=tmp_path / "logs", client="claude", project=str(tmp_path))
    request = {"model": "claude-opus-4-6", "messages": [*history, {"role": "user", "content": "More."}]}
    session.prepare(request)
    session.snip(ids=[session.records()[4].id])
    sent, log = session.prepare(request), session.log()

    exported = resumed(export_conversation(session))

    assert "alpha line" in exported
    assert not any(words in exported for words in ("beta line", "[id:", "sig-"))
    assert (session.log(), session.prepare(request)) == (log, sent)
