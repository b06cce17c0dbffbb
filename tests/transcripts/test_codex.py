from ctxsnip.transcripts.detect import read_transcript
from tests.transcripts.builders import Codex, wire, worked


def kinds(messages):
    return [item.get("role") or item["type"] for item in messages]


def test_items_are_grouped_into_responses_with_their_usage(tmp_path):
    saved = worked(Codex(), ["alpha"])

    transcript = read_transcript(saved.save(tmp_path))

    (stretch,) = transcript.stretches
    assert kinds(wire(stretch)) == ["user", "reasoning", "function_call", "function_call_output", "assistant"]
    assert [(len(sent), len(reply), r.model) for sent, reply, r in stretch.requests()] == [
        (1, 2, "gpt-5.5"),
        (1, 1, "gpt-5.5"),
    ]
    assert stretch.messages[-1].response.usage["input_tokens_details"]["cached_tokens"] == saved.tokens - 200
    assert (transcript.dialect, transcript.cwd, transcript.session_id) == ("responses", "/project", saved.session_id)


def test_a_repeated_count_is_not_taken_for_the_next_responses(tmp_path):
    saved = worked(Codex(), [])
    stale = saved.rows[-1]
    saved.typed("More.")
    saved.item("reasoning", summary=[], encrypted_content="sealed")
    saved.rows.append(stale)
    saved.say("Fine.")

    (stretch,) = read_transcript(saved.save(tmp_path)).stretches

    assert [len(reply) for _, reply, _ in stretch.requests()] == [1, 2]
    assert stretch.messages[-1].response.usage["input_tokens"] == saved.tokens


def test_a_compaction_replaces_the_history(tmp_path):
    saved = worked(Codex())
    saved.add("compacted", {"message": "", "replacement_history": [{"type": "compaction", "encrypted_content": "x"}]})
    saved.typed("Go on.")

    assert kinds(wire(read_transcript(saved.save(tmp_path)).stretches[1])) == ["compaction", "user"]


def test_an_old_compaction_keeps_what_was_typed_before_its_summary(tmp_path):
    saved = worked(Codex())
    saved.add("compacted", {"message": "So far."})

    after = wire(read_transcript(saved.save(tmp_path)).stretches[1])

    assert [item["content"][0]["text"] for item in after] == ["Why does the service fail?", "So far."]


def test_turns_that_were_rolled_back_are_left_out(tmp_path):
    saved = worked(Codex(), [])
    saved.typed("Wrong way.")
    saved.round("alpha")
    saved.event("thread_rolled_back", num_turns=1)

    assert kinds(wire(read_transcript(saved.save(tmp_path)).stretches[0])) == ["user", "assistant"]


def test_ids_stay_the_same_while_the_rollout_grows(tmp_path):
    saved = worked(Codex())
    before = [message.uuid for message in read_transcript(saved.save(tmp_path)).stretches[0].messages]
    saved.round("delta")

    after = [message.uuid for message in read_transcript(saved.save(tmp_path)).stretches[0].messages]

    assert after[: len(before)] == before
    assert len(set(after)) == len(before) + 3


def fork_of(parent, folder, end):
    for ordinal, row in enumerate(parent.rows):
        row["ordinal"] = ordinal
    parent.save(folder / "sessions/2027/01/01", f"rollout-2027-01-01T00-00-00-{parent.session_id}.jsonl")
    fork = Codex()
    fork.rows[0]["payload"]["history_base"] = {"thread_id": parent.session_id, "end_ordinal_exclusive": end}
    fork.typed("Another way.")
    return fork


def test_a_fork_begins_with_the_history_of_the_rollout_that_it_names(tmp_path):
    parent = worked(Codex(), [])
    end = len(parent.rows)
    parent.typed("After the fork.")

    (stretch,) = read_transcript(fork_of(parent, tmp_path, end).save(tmp_path / "sessions/2027/01/02")).stretches

    texts = [item["content"][0]["text"] for item in wire(stretch)]
    assert texts == ["Why does the service fail?", "The port is wrong.", "Another way."]
    assert not list(stretch.requests())


def test_a_fork_says_so_when_the_rollout_that_it_names_is_missing(tmp_path):
    transcript = read_transcript(fork_of(worked(Codex()), tmp_path, 9).save(tmp_path / "elsewhere"))

    assert not transcript.complete
    assert "was not found" in transcript.problems[0]
