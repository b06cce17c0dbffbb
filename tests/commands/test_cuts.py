"""The list of cuts, a snip's dry run, and which conversation a command takes."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from ctxsnip import Options, Session
from ctxsnip.clients.network import PROXY_VARIABLES
from ctxsnip.reports.status import outcome
from ctxsnip.store.opening import open_store
from ctxsnip.ui.api import Api
from tests.commands.test_orders import SUMMARY, repeat
from tests.fakes import Clock
from tests.harness import Library, client_through, noise
from tests.harness.dialect import DIALECTS
from tests.transcripts.builders import START, Claude, Codex, text, worked


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def states(cli):
    return [each["state"] for each in cli.json("cuts")["cuts"]]


def test_each_cut_is_one_line_with_its_state(cli, talk):
    mine = cli.json("snip", cli.id_of("BEGIN-a"))["cut"]["id"]
    cli("undo")
    name, _, first, second = cli("cuts").splitlines()
    assert name == "Conversation talk · shop · claude · Find the bug."
    assert all(words in first for words in ("in force", "the model", "4 messages removed"))
    assert second.startswith(mine) and "undone" in second
    talk.rewind(3)
    talk.ask()
    assert states(cli) == ["rewound", "undone"]


def test_after_an_undo_doctor_does_not_say_that_nothing_was_cut(cli, talk):
    removed = cli.json("snip", cli.id_of("BEGIN-a"))["cut"]["id"]
    cli("undo", removed)
    cli("undo")
    assert "No cut is in force" in " ".join(cli("doctor", "--why", env=dict.fromkeys(PROXY_VARIABLES)).split())
    cli("snip", cli.id_of("BEGIN-a"))


@pytest.mark.parametrize("by_hand", [True, False])
def test_a_snip_that_can_take_nothing_logs_no_cut(cli, by_hand):
    with client_through(Library, cli.store, client="claude") as client:
        client.type("Build it.")
        for name in "abcdef":
            client.run("Bash", noise(name), command=f"make {name}")
        client.run("Bash", "TINY", command="rm old")
        for _ in range(12):
            client.finish()
        client.ask()
        cli("snip", "--budget", "500")
        before = states(cli)
        if by_hand:
            assert "Nothing was snipped" in cli("snip", cli.id_of("TINY"), status=1)
        else:
            client.type("Tidy up.")
            client.snip("TINY", force=True)
            client.ask()
    assert states(cli) == before == ["in force"]


@pytest.mark.parametrize("kept", [0, 1])
def test_after_a_compaction_undo_claims_nothing(cli, talk, kept):
    talk.explore("e")
    talk.compact(SUMMARY, *talk.round(-1) * kept)
    talk.ask()
    assert states(cli) == ["compacted"]
    for words in ([], [cli.json("cuts")["cuts"][0]["id"]]):
        assert "the client has compacted" in cli("undo", *words, status=1)


@pytest.mark.parametrize("how", [["--auto"], ["--budget", "9k"], ["ID"], ["ID", "--auto"]], ids="".join)
def test_a_dry_run_on_a_log_writes_nothing_and_foretells_the_snip(cli, tmp_path, how):
    with client_through(Library, cli.store) as client:
        client.explore(*(f"file{number}" for number in range(6)))
        repeat(client, 20)
    words = [cli.id_of("BEGIN-file3 ") if each == "ID" else each for each in how]
    before = files_in(tmp_path)
    said, foretold = cli("snip", *words, "--dry-run"), cli.json("snip", *words, "--dry-run")
    export = cli.json("snip", *words, "--dry-run", "--export", "-o", tmp_path / "out.json")
    assert files_in(tmp_path) == before
    assert "Read " in said and "Would free" in said and "Snipped" not in said and "To undo" not in said

    assert cli.json("snip", *words, "--export", "-o", tmp_path / "out.json")["tokens_after"] == export["tokens_after"]
    made = cli.json("cuts")["cuts"][-1]
    assert all(made[name] == foretold["cut"][name] for name in ("id", "tokens_freed", "messages_removed"))
    messages = cli.json("show")["messages"]
    gone = {each["id"] for each in messages if each["side"] == "user" and (each["removed_by"] or each["cleared"])}
    assert {each["id"] for each in foretold["rounds"]} == gone


def test_a_dry_run_does_not_count_a_result_that_is_cleared_already(cli):
    with client_through(Library, cli.store, budget=10_000) as client:
        client.type("Refund them.")
        for number in range(4):
            client.run("refund", noise(f"r{number}", 12_000), order=number)
        client.finish()
        client.ask()
        assert noise("r0", 12_000) not in client.sent.text
    (listed,) = cli.json("snip", cli.id_of("BEGIN-r0"), "--dry-run")["rounds"]
    assert listed["removed"] and 0 < listed["tokens"] < 300


@pytest.mark.parametrize("builder", [Claude, Codex])
def test_a_dry_run_on_a_transcript_writes_nothing_and_foretells_the_copy(cli, tmp_path, builder):
    saved = worked(builder(), [f"step{number}" for number in range(30)]).save(tmp_path / "saved")
    words, before = ["snip", saved, "--budget", "30k", "-o", tmp_path / "new/copy.jsonl"], files_in(tmp_path)
    said, foretold = cli(*words, "--dry-run"), cli.json(*words, "--dry-run")
    assert files_in(tmp_path) == before and not (tmp_path / "new").exists()
    assert "nothing was written" in said and "Resume it" not in said and foretold["rounds"][0]["id"] in said
    written = cli.json(*words)
    assert all(written[name] == foretold[name] for name in ("messages_after", "tokens_after", "remarks"))
    assert "exists already" in cli(*words, "--dry-run", status=1)


@pytest.fixture
def two(cli, talk):
    """Another window has spoken since "talk" did."""
    talk.door.switch_to("other")
    talk.history.clear()
    talk.type("Something else.")
    talk.read_each("e", "f")
    talk.snip("BEGIN-e")
    talk.ask()


@pytest.mark.parametrize("variable", ["CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID", "CTXSNIP_OPENCODE_SESSION"])
def test_a_command_takes_the_session_of_its_shell_and_names_it(cli, two, tmp_path, monkeypatch, variable):
    name, other = cli.id_of("BEGIN-a", "talk"), (tmp_path / "store/other.jsonl").read_bytes()
    monkeypatch.setenv(variable, "talk")
    for words in (["undo"], ["snip", name], ["pin", name], ["pause"], ["resume"], ["cuts"], ["status", "-v"]):
        assert cli(*words).startswith("Conversation talk · shop · claude · Find the bug.\n")
    assert cli.json("show")["id"] == cli.json("recall", name)["conversation"] == "talk"
    assert cli.json("forget", "--yes")["deleted"] == ["talk"]

    for words in (["undo"], ["snip", "--auto"], ["pin", name], ["pause"], ["cuts"], ["show"], ["forget", "--yes"]):
        assert "there is no log of that here" in cli(*words, status=1)
    assert "no conversation yet" in cli("status")
    assert (tmp_path / "store/other.jsonl").read_bytes() == other
    assert cli("undo", "other").startswith("Conversation other")


@pytest.mark.parametrize(
    "env", [{"OPENCODE_PID": "7"}, {"CLAUDE_CODE_SESSION_ID": "talk", "CODEX_THREAD_ID": "other"}], ids=["none", "two"]
)
def test_a_shell_that_names_no_one_session_gets_no_guess(cli, two, env):
    assert "nothing says which conversation" in cli("undo", env=env, status=1)


def test_a_shell_takes_the_log_of_the_provider_that_its_session_used_last(cli, two, tmp_path):
    (tmp_path / "store/talk.chat.jsonl").write_bytes((tmp_path / "store/talk.jsonl").read_bytes())
    assert cli("undo", env={"CTXSNIP_OPENCODE_SESSION": "talk"}).startswith("Conversation talk.chat ")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_bypass_is_seen_whatever_the_line_ends(cli, talk, tmp_path, line_end):
    alone = Claude()
    alone.now = time.time() + 60 - START
    alone.typed("Go on.")
    alone.reply(text("Done."))
    (folder := tmp_path / "claude/projects/shop").mkdir(parents=True)
    (folder / "talk.jsonl").write_bytes("".join(json.dumps(row) + line_end for row in alone.rows).encode())
    assert "bypassed ctxsnip" in cli("status", env={"CLAUDE_CONFIG_DIR": str(tmp_path / "claude")})


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ({"finish": "stop"}, "ctxsnip run -- opencode --session talk"),
        ({"finish": "stop", "summary": True}, "has just compacted"),
        ({}, "no cuts"),
    ],
    ids=["a reply", "a compaction", "a shell command"],
)
def test_what_opencode_did_alone_is_seen_in_its_database(cli, tmp_path, answer, said):
    with client_through(Library, cli.store, client="opencode") as client:
        client.explore("a")
    (folder := tmp_path / "my data?/opencode").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "opencode.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE message (session_id, time_created, data)")
        for at, message in enumerate([{"role": "user"}, {"role": "assistant"} | answer], int(time.time() + 60) * 1000):
            database.execute(
                "INSERT INTO message VALUES ('talk', ?, ?)", [at, json.dumps(message | {"time": {"created": at}})]
            )
    assert said in cli("status", env={"XDG_DATA_HOME": str(folder.parent)})


@pytest.mark.parametrize("dialect", DIALECTS, ids=str)
def test_on_exit_a_cut_that_the_client_has_compacted_was_made_but_is_not_in_force(cli, dialect):
    def made_and_earlier():
        now, later = (outcome(open_store(cli.store), "talk", since=since) for since in (0, time.time() + 60))
        return now.cuts, later.earlier_cuts

    with client_through(Library, cli.store, dialect=dialect) as client:
        client.explore("a", "b")
        client.snip("BEGIN-a")
        client.ask()
        assert made_and_earlier() == (1, 1)
        client.compact(SUMMARY)
        client.ask()
        assert made_and_earlier() == (1, 0)


def test_a_logged_message_that_is_not_in_its_format_is_named_and_status_goes_on(cli, tmp_path):
    with client_through(Library, cli.store) as client:
        client.type([{"type": "text", "text": "Hello."}])
        client.read_each("a", "b")
    log = tmp_path / "store/talk.jsonl"
    log.write_text(log.read_text().replace('"Hello."', "null"))
    assert "is not in the anthropic format" in cli("snip", "--auto", "--dry-run", status=1)
    assert "context" in cli("status")


def test_on_exit_a_fork_does_not_count_its_originals_cut_as_its_own(cli):
    with client_through(Library, cli.store, clock=(clock := Clock())) as client:
        client.explore("a", "b")
        client.snip("BEGIN-a")
        client.finish()
        clock.advance(5)
        client.door.switch_to("fork")
        client.ask()
    original, fork = (outcome(open_store(cli.store), key) for key in ("talk", "fork"))
    assert (original.cuts, original.earlier_cuts, fork.cuts, fork.earlier_cuts) == (1, 0, 0, 1)


def test_reasoning_that_is_never_sent_back_is_no_part_of_the_contexts_size(cli):
    session = Session("talk", store=cli.store, dialect="chat")
    reply = {"role": "assistant", "content": noise("reply", 100_000)}
    usage = {"prompt_tokens": 900, "completion_tokens": 90_000}
    body = {"model": "gpt-5", "messages": [{"role": "user", "content": noise("task")}]}
    session.send(lambda **_: {"choices": [{"message": reply, "finish_reason": "stop"}], "usage": usage}, body)
    api = Api(open_store(cli.store), Options())
    (listed,) = api.call("conversations", {})["rows"]
    assert 20_000 < listed["context"] == api.call("outline", {"key": "talk"})["context"] < 60_000
