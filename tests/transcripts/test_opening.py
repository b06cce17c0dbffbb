import pytest

from ctxsnip.core.errors import DamagedLog
from ctxsnip.core.ids import short_id
from ctxsnip.session import Session
from ctxsnip.transcripts.opening import is_transcript, open_transcript
from tests.transcripts.builders import Claude, Codex, call, noise, text, wire, worked


@pytest.mark.parametrize("client", [Claude, Codex])
def test_a_transcript_shows_and_recalls_like_a_log(tmp_path, client):
    opened = open_transcript(worked(client()).save(tmp_path))
    session = opened.session

    assert session.history() == session.model_view() == wire(opened.transcript.stretches[0])
    assert "beta line 7 of" in session.recall(query="beta line 7")
    assert noise("gamma") in session.recall(session.records()[-2].id)


def test_a_message_goes_by_the_short_id_of_its_row(tmp_path):
    saved = Claude()
    saved.typed("go", uuid="not-a-uuid")
    result = saved.round("alpha")

    session = open_transcript(saved.save(tmp_path)).session

    assert [record.id for record in session.records()][-1] == short_id(result)


def test_the_size_is_the_last_reported_one_plus_what_followed(tmp_path):
    saved = worked(Claude())

    assert open_transcript(saved.save(tmp_path)).session.tokens == pytest.approx(saved.tokens, abs=100)


def test_people_see_what_a_compaction_replaced_and_the_model_does_not(tmp_path):
    saved = worked(Claude(), ["alpha"])
    saved.typed("More.")
    kept = saved.reply(call("beta")), saved.result("beta", "kept result")
    saved.compact("So far.", kept)
    saved.reply(text("Done."))

    session = open_transcript(saved.save(tmp_path)).session

    assert [record.removed_by for record in session.records()].count("client") == 5
    assert len(session.history()) == 9
    assert "alpha" not in str(session.model_view())
    assert "kept result" in str(session.model_view())
    assert "alpha line 3" in session.recall(query="alpha line 3")


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_snip_boundary_in_the_file_is_applied(tmp_path, goes_on):
    saved = worked(Claude())
    saved.add("system", subtype="snip_boundary", snipMetadata={"removedUuids": [r["uuid"] for r in saved.rows[1:7]]})
    if goes_on:
        saved.typed("More.")
        saved.round("delta")

    session = open_transcript(saved.save(tmp_path)).session

    assert (session.resumed.removed, session.resumed.relinked, len(session.boundaries())) == (4, 1, 1)
    assert "beta" in str(session.history())
    assert "beta" not in str(session.model_view())


def test_a_malformed_message_is_refused_by_line(tmp_path):
    saved = Claude()
    saved.typed("go")
    saved.reply({"type": "tool_use"})

    with pytest.raises(DamagedLog, match="line 2 is not in the anthropic format"):
        open_transcript(saved.save(tmp_path))


def test_a_log_of_ctxsnip_is_not_a_transcript(tmp_path):
    session = Session("own", store=tmp_path / "logs")
    session.prepare(model="claude-opus-4-6", messages=[{"role": "user", "content": "Hi"}])

    assert not is_transcript(tmp_path / session.location)
    (damaged := tmp_path / "damaged").write_text("# mine\n" + (tmp_path / session.location).read_text())
    assert not is_transcript(damaged)
    assert is_transcript(worked(Claude()).save(tmp_path))


def test_usage_that_a_pruning_proxy_made_small_does_not_hide_the_real_size(tmp_path):
    saved = worked(Claude(), [f"file{number}" for number in range(20)])
    whole, saved.tokens = saved.tokens, 5000
    saved.typed("More.")
    saved.reply(text("Done."))

    assert open_transcript(saved.save(tmp_path)).session.tokens == pytest.approx(whole, rel=0.05)
