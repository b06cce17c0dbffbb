import pytest

from ctxsnip.core.errors import DamagedLog
from ctxsnip.transcripts.detect import read_transcript
from tests.transcripts.builders import START, Claude, call, text, thinking, wire, worked


def outline(stretch):
    """Each message as the call ids and texts in it."""
    names = ("tool_use_id", "id", "text", "type")
    return [[next(block[key] for key in names if key in block) for block in m["content"]] for m in wire(stretch)]


def only(saved, folder):
    (stretch,) = read_transcript(saved.save(folder)).stretches
    return stretch


def test_streamed_pieces_are_one_message_with_the_final_usage(tmp_path):
    saved = Claude()
    saved.typed("go")
    saved.reply(thinking(), text("Looking."), call("a"))
    saved.result("a", "found")

    stretch = only(saved, tmp_path)

    assert outline(stretch) == [["go"], ["thinking", "Looking.", "a"], ["a"]]
    assert [message.lines for message in stretch.messages] == [[1], [2, 3, 4], [5]]
    ((_, _, response),) = stretch.requests()
    assert (response.at, response.model, response.usage["output_tokens"]) == (START + 4, "claude-opus-4-6", 60)


def test_results_of_parallel_calls_are_gathered_from_sibling_branches(tmp_path):
    saved = Claude()
    saved.typed("go")
    first = saved.reply(call("a"), message_id="m")
    saved.reply(call("b"), message_id="m")
    saved.result("b", "second")
    saved.typed("Base directory for this skill: /s", isMeta=True)
    saved.result("a", "first", parentUuid=first)
    saved.reply(text("done"))

    assert outline(only(saved, tmp_path)) == [
        ["go"], ["a", "b"], ["b", "a", "Base directory for this skill: /s"], ["done"],
    ]  # fmt: skip


def test_a_result_saved_between_two_pieces_follows_the_whole_response(tmp_path):
    saved = Claude()
    saved.typed("go")
    for name in "ab":
        saved.reply(call(name), message_id="m")
        saved.result(name, "found")

    assert outline(only(saved, tmp_path)) == [["go"], ["a", "b"], ["a", "b"]]


def test_a_result_saved_before_its_call_is_still_the_leaf(tmp_path):
    saved = Claude()
    saved.typed("go")
    saved.round("a")
    saved.rows[-2:] = saved.rows[:-3:-1]

    assert outline(only(saved, tmp_path))[-1] == ["a"]


def test_a_rewound_branch_is_left_out(tmp_path):
    saved = Claude()
    saved.typed("go")
    fork = saved.reply(text("ready"))
    saved.typed("wrong way")
    saved.round("a")
    saved.typed("right way", parentUuid=fork)

    assert outline(only(saved, tmp_path)) == [["go"], ["ready"], ["right way"]]


def test_attachments_join_the_message_that_they_follow(tmp_path):
    saved = Claude()
    saved.typed("go")
    saved.round("a")
    saved.add("attachment", attachment={"type": "nested_memory", "path": "/CLAUDE.md", "content": {"content": "Tabs."}})
    saved.add("attachment", attachment={"type": "command_permissions"})
    saved.add("attachment", attachment={"type": "new"}, rendered=[{"content": "<system-reminder>Hi</system-reminder>"}])

    stretch = only(saved, tmp_path)

    memory = "<system-reminder>\nContents of /CLAUDE.md:\n\nTabs.\n</system-reminder>"
    assert outline(stretch)[-1] == ["a", memory, "<system-reminder>Hi</system-reminder>"]
    assert stretch.messages[-1].lines == [4, 5, 6, 7]


@pytest.mark.parametrize("hangs_on", ["summary", "kept message"])
def test_a_compaction_starts_a_stretch_with_its_summary_and_the_messages_that_it_kept(tmp_path, hangs_on):
    saved = Claude()
    saved.typed("go")
    saved.round("a")
    head = saved.reply(call("b"))
    tail = saved.result("b", "found")
    anchor = saved.compact("So far.", kept=(head, tail))
    saved.reply(text("done"), parentUuid=anchor if hangs_on == "summary" else tail)

    before, after = read_transcript(saved.save(tmp_path)).stretches

    assert outline(before) == [["go"], ["thinking", "a"], ["a"], ["b"], ["b"]]
    assert outline(after)[1:] == [["b"], ["b"], ["done"]]
    assert [len(list(stretch.requests())) for stretch in (before, after)] == [2, 1]


def test_a_rewind_to_before_a_compaction_leaves_the_compaction_out(tmp_path):
    saved = Claude()
    saved.typed("go")
    fork = saved.reply(text("ready"))
    saved.compact("So far.")
    saved.typed("again", parentUuid=fork)

    assert outline(only(saved, tmp_path)) == [["go"], ["ready"], ["again"]]


def test_a_snip_boundary_names_the_messages_that_it_removed(tmp_path):
    saved = worked(Claude())
    saved.add("system", subtype="snip_boundary", snipMetadata={"removedUuids": [r["uuid"] for r in saved.rows[1:4]]})

    stretch = only(saved, tmp_path)

    assert stretch.snipped == {message.uuid for message in stretch.messages[1:3]}


def test_repeated_and_unknown_rows_change_nothing(tmp_path):
    saved = worked(Claude())
    clean = outline(only(saved, tmp_path))
    saved.add("hologram", message="not a message at all")
    saved.rows += [{"type": "api-request-blob", "message": {"role": "user", "content": "copy"}}, *saved.rows[:4]]

    transcript = read_transcript(saved.save(tmp_path))

    assert ([outline(stretch) for stretch in transcript.stretches], transcript.problems) == ([clean], [])


def test_a_history_saved_again_under_new_uuids_counts_once(tmp_path):
    saved = worked(Claude())
    clean = outline(only(saved, tmp_path))
    saved.tip = None
    for row in list(saved.rows):
        saved.add(row["type"], message=row["message"])

    assert outline(only(saved, tmp_path)) == clean


def test_a_missing_parent_is_bridged_and_reported(tmp_path):
    saved = worked(Claude())
    clean = outline(only(saved, tmp_path))
    saved.rows[4]["parentUuid"] = "never-saved"

    transcript = read_transcript(saved.save(tmp_path))

    assert outline(transcript.stretches[0]) == clean
    assert transcript.problems == ["line 5 names a missing parent, and was joined to line 4"]


def test_a_result_whose_call_is_gone_is_left_out(tmp_path):
    saved = Claude()
    saved.typed("go")
    saved.result("lost", "orphan")
    saved.reply(text("done"))

    assert outline(only(saved, tmp_path)) == [["go"], ["done"]]


def test_a_cycle_is_refused_by_line(tmp_path):
    saved = worked(Claude())
    saved.rows[1]["parentUuid"] = saved.rows[5]["uuid"]

    with pytest.raises(DamagedLog, match=r"line 2 names line 6 .* cycle"):
        read_transcript(saved.save(tmp_path))


def test_an_api_error_is_not_a_message(tmp_path):
    saved = Claude()
    saved.typed("go")
    saved.reply(text("API Error: 529"), isApiErrorMessage=True)
    saved.typed("again")

    assert outline(only(saved, tmp_path)) == [["go"], ["again"]]


def test_a_subagent_is_read_from_its_own_file_but_not_from_its_parents(tmp_path):
    assert read_transcript(worked(Claude(isSidechain=True)).save(tmp_path)).subagent
    saved = Claude()
    saved.typed("go")
    saved.typed("errand", isSidechain=True, parentUuid=None)

    assert outline(only(saved, tmp_path)) == [["go"]]
