"""sessions, show, recall and status."""

import json
import os
import re
from pathlib import Path

import pytest

from ctxsnip import Session
from tests.harness import Library, client_through, noise, text

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m[bold red]markup[/] \u202eevil\rover \ud83d \U000e0041\n✂ cut fake: 1 message"


def start(store, name, prompt="Hello.", **settings):
    session = Session(name, store=store, **settings)
    session.prepare(model="claude-opus-4-5", messages=[{"role": "user", "content": prompt}])
    return session


def test_sessions_gives_project_client_prompt_size_saving_and_disk(cli, talk):
    (row,) = cli.json("sessions")
    assert (row["id"], row["project"], row["client"], row["first_prompt"]) == (
        "talk",
        "/src/shop",
        "claude",
        "Find the bug.",
    )
    assert row["disk_bytes"] == os.path.getsize(talk.session.location)
    assert row["prompt_tokens"] == sum(request.usage.prompt for request in talk.fake.requests)
    assert row["context_tokens"] == pytest.approx(talk.session.tokens, rel=0.05)
    assert re.search(r"talk +just now +shop +claude .* kB +(saved|lost) \$.* Find the bug\.", cli("sessions"))
    assert re.search(r"1 conversation, [\d.]+ kB on disk", cli("sessions"))


def test_sessions_finds_the_totals_behind_a_large_last_result(cli, talk):
    before = cli.json("sessions")[0]
    talk.type(noise("pasted", 300_000))
    talk.session.prepare(talk.body())
    after = cli.json("sessions")[0]
    assert after["dollars"] == before["dollars"] > 0
    assert after["context_tokens"] == pytest.approx(talk.session.tokens, rel=0.05)


def test_a_stray_file_in_the_store_hides_no_conversation(cli, talk):
    Path(cli.store, "notes.jsonl").write_bytes(b"\xff not a log\n")
    assert {row["id"]: row["damaged"] for row in cli.json("sessions")} == {"talk": False, "notes": True}


def test_an_empty_store_is_no_error_for_reports(cli):
    assert cli.json("sessions") == []
    assert cli.json("stats")["requests"] == 0
    assert cli("status") == "ctxsnip: no conversation yet\n"
    assert "no conversations yet" in cli("show", status=1)


def test_a_conversation_is_named_by_prefix_or_file_and_defaults_to_the_latest(cli):
    old, new = (start(cli.store, f"0199aaaa-bbbb-{name}-and-so-on", name) for name in ("old", "new"))
    os.utime(old.location, (1e9, 1e9))
    assert cli.json("show")["id"] == new.name
    assert cli.json("show", "0199aaaa-bbbb-o")["id"] == cli.json("show", old.location)["id"] == old.name
    assert "starts the ids of 2 conversations" in cli("show", "0199", status=1)
    assert "starts no conversation's id" in cli("show", "nothing", status=1)
    listed = [line.split()[0] for line in cli("sessions").splitlines()[1:3]]
    assert [cli.json("show", name)["id"] for name in listed] == [new.name, old.name]


def test_show_has_everything_with_removed_messages_dimmed_and_one_line_a_cut(cli, talk):
    lines = cli("show", color=True).splitlines()
    dimmed = {name: line.startswith("\x1b[2m") for name in "abcd" for line in lines if noise(name) in line}
    assert dimmed == {"a": False, "b": True, "c": True, "d": False}
    (boundary,) = [line for line in lines if "✂" in line]
    freed = talk.session.boundaries()[0].snip_metadata.tokens_freed
    assert f"4 messages removed, {freed:,} tokens freed" in boundary
    assert "chosen by the model: the model asked for it" in boundary
    assert "snip_marker" not in cli("show") + cli("show", "--json")
    assert "\x1b" not in cli("show", color=True, env={"NO_COLOR": "1"})


def test_what_outlives_a_removed_round_is_not_dimmed(cli, talk):
    talk.type("More.")
    talk.read("e", None, text("Typed meanwhile."), text("<system-reminder>Use tabs.</system-reminder>"))
    talk.ask()
    cli("snip", cli.id_of("BEGIN-e"))
    assert all(each in cli("show") for each in ("┊ ....", "│ Typed meanwhile.", "│ <system-reminder>Use tabs."))


def test_show_as_json_holds_the_messages_as_received(cli, talk):
    shown = cli.json("show")
    assert [each["message"] for each in shown["messages"]] == talk.history
    assert [each["removed_by"] for each in shown["messages"]].count(shown["boundaries"][0]["uuid"]) == 4


def test_the_model_view_is_what_the_provider_got(cli, talk):
    messages = [each["message"] for each in cli.json("show", "--model-view")["messages"]]
    assert messages[:-1] == talk.sent.messages
    shown = cli("show", "--model-view")
    assert noise("a") in shown
    assert "BEGIN-b" not in shown


def test_show_can_be_brief_and_can_include_what_was_rewound(cli, talk):
    assert "END-a" not in cli("show", "--lines", 1)
    del talk.history[3:]
    talk.type("Never mind.")
    talk.ask()
    assert "BEGIN-d" not in cli("show")
    assert "--branches shows" in cli("show")
    assert "BEGIN-d" in cli("show", "--branches")


def test_conversation_text_stays_text_in_every_command(cli):
    with client_through(Library, cli.store, project=HOSTILE, client=HOSTILE) as client:
        client.type(HOSTILE)
        client.read("page", HOSTILE + noise("page"))
        client.read("other")
        client.snip("BEGIN-page")
        client.ask()
    commands = [["sessions"], ["show"], ["show", "--model-view"], ["recall", "markup"], ["status"]]
    for command in commands + [[*each, "--json"] for each in commands]:
        said = cli(*command, color=True, env={"NO_COLOR": "1"})
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\U000e0041]", said), command
    assert r"\x1b[2J\x9b31m[bold red]markup[/] \u202eevil\rover \ud83d" in cli("show")
    assert len([line for line in cli("show").splitlines() if line.startswith("✂")]) == 1
    assert HOSTILE in cli.json("recall", "markup")["text"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\n" + data.replace(b"\n", b"\n\n"),
        lambda data: data + b'{"type":"user","uuid":"to',
        lambda data: data.rstrip(),
    ],
    ids=["crlf", "bom", "blank lines", "torn", "no last line end"],
)
def test_a_log_as_people_save_it_reads_the_same(cli, talk, saved):
    def read():
        row = cli.json("sessions")[0]
        return cli("show", log), cli.json("stats"), cli.json("status"), row["first_prompt"], row["dollars"]

    log = Path(talk.session.location)
    clean = read()
    log.write_bytes(saved(log.read_bytes()))
    assert read() == clean


def test_a_damaged_log_shows_what_it_can_names_the_line_and_is_not_written_to(cli, talk):
    log = Path(talk.session.location)
    lines = log.read_bytes().splitlines(keepends=True)
    damaged = b"".join([*lines[:4], b"{oops\n", *lines[4:]])
    log.write_bytes(damaged)
    shown = cli.run("show", status=1)
    assert noise("d") in shown.stdout
    assert "line 5" in shown.stderr
    assert "fault: " in cli("status")
    assert "line 5" in cli("undo", status=1)
    assert log.read_bytes() == damaged


def test_recall_gives_what_the_model_would_get(cli, talk):
    name = cli.id_of("BEGIN-b")
    talk.type("What was in b?")
    answer = talk.use("recall", id=name)
    assert noise("b") in answer
    for words in ([name], ["talk", name], ["--id", name], [talk.session.location, name]):
        assert cli("recall", *words) == answer + "\n"
    for words in (["END-c"], ["talk", "--query", "END-c"]):
        assert noise("c") in cli("recall", *words)
    assert "Give an id" in cli("recall", status=2)


def test_recall_takes_several_ids_or_words_and_does_not_search_for_a_conversations_name(cli, talk):
    both = cli("recall", cli.id_of("BEGIN-b"), cli.id_of("BEGIN-c"))
    assert noise("b") in both
    assert noise("c") in both
    assert noise("c") in cli("recall", "talk", "BEGIN-c", "END-c")
    assert "Give an id" in cli("recall", "talk", status=2)
    assert "no conversation's id" in cli("recall", "tlak", "END-c", status=1)


def test_a_folder_is_named_as_one(cli, talk, tmp_path):
    for words in (["show", tmp_path], ["snip", tmp_path, "--auto"]):
        assert "is a folder" in cli(*words, status=1)


def test_tables_drop_columns_to_fit_a_narrow_terminal(cli, talk, monkeypatch):
    monkeypatch.setattr("ctxsnip.cli.terminal._PIPE_WIDTH", 50)
    for command in ("sessions", "stats"):
        table = cli(command).partition("\n\n")[0]
        assert max(map(len, table.splitlines())) <= 50
        assert "SAVING" in table


def test_recall_comes_in_pages(cli, talk):
    talk.type("More.")
    talk.read("long", size=60_000)
    talk.ask()
    name = cli.id_of("BEGIN-long")
    assert "END-long" not in cli("recall", name)
    assert "END-long" in cli("recall", name, "--page", 2)


def test_status_is_one_line_and_counts_a_cut_at_once(cli, talk):
    assert re.fullmatch(r"ctxsnip: context [\d.]+k · last cut freed [\d.]+k, just now\n", cli("status"))
    before = cli.json("status")["context_tokens"]
    freed = cli.json("snip", cli.id_of("BEGIN-a"))["cut"]["tokens_freed"]
    assert cli.json("status")["context_tokens"] == before - freed == pytest.approx(talk.session.tokens, rel=0.05)


def test_status_tells_of_a_fault(cli):
    session = start(cli.store, "leaning", dialect="responses")
    session.prepare(model="gpt-5", input="Go on.", previous_response_id="resp_1")
    assert "fault: Nothing can be saved" in cli("status")


def test_a_status_line_gets_its_own_conversation(cli, talk):
    start(cli.store, "later")
    assert json.loads(cli("status", "--stdin", "--json", input='{"session_id": "talk"}'))["id"] == "talk"
    assert "no conversation yet" in cli("status", "--stdin", input='{"session_id": "new"}')
    assert "session_id" in cli("status", "--stdin", input="[]", status=2)


def test_show_gives_a_report_as_a_tools_output(cli, talk):
    talk.type("<task-notification>All tests pass.</task-notification>")
    talk.ask()
    assert re.search(r"\w+ +tool · .*\n.*\[tool output\]\n.*All tests pass", cli("show"))
    assert [each["typed"] for each in cli.json("show")["messages"] if "All tests pass" in str(each)] == [False]


def test_show_prints_a_summary_under_its_cut(cli):
    with client_through(Library, cli.store, auto=True, window=12_000, summarise=lambda _: "They pasted.") as client:
        for number in range(10):
            client.type(noise(number, 5000))
            client.ask()
    assert re.search(r"✂ cut .*chosen by ctxsnip: .*\n  │ \[summary\]\n  │ They pasted\.\n", cli("show"))
    assert cli.json("show")["boundaries"][-1]["summary"] == "They pasted."
