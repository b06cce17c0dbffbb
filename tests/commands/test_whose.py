"""A command changes and deletes only the conversation that was meant, and says where copies of it remain."""

import json
import os
import time
from pathlib import Path

import pytest

from ctxsnip import CtxsnipError, Session
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.commands.test_looking import start
from tests.fakes import Anthropic, Chat, serve
from tests.harness import Library, client_through, post


def say(session, history, prompt, reply):
    history = [*history, {"role": "user", "content": prompt}]
    session.prepare(model="claude-opus-4-5", messages=history)
    answer = {"role": "assistant", "content": [{"type": "text", "text": reply}]}
    session.observe(answer)
    return [*history, answer]


@pytest.fixture
def family(cli):
    """Return "main", with a fork, a fork of that, and a stranger who opened alike and has a fork too."""
    main = Session("main", store=cli.store)
    history = say(main, say(main, [], "Hi.", "Hello."), "My key is SECRET.", "Noted.")
    forked = say(Session("fork", store=cli.store), history, "Try this.", "Tried.")
    say(Session("again", store=cli.store), forked, "And that.", "Tried too.")
    stranger = Session("stranger", store=cli.store)
    theirs = say(stranger, say(stranger, [], "Hi.", "Hello."), "What time is it?", "Noon.")
    say(Session("theirs", store=cli.store), theirs, "Sure?", "Yes.")
    return main


def holding(cli, text):
    return sorted(path.stem for path in Path(cli.store).glob("*.jsonl") if text in path.read_text())


def test_forget_names_the_forks_that_still_hold_a_copy_and_deletes_none_unasked(cli, family):
    assert sorted(cli.json("forget", "fork", "--dry-run")["forks"]) == ["again", "main"]
    said = cli("forget", "main")
    assert holding(cli, "SECRET") == ["again", "fork"]
    assert "ctxsnip forget fork " in said and "ctxsnip forget again " in said
    assert "stranger" not in said and "theirs" not in said
    assert sorted(cli.json("forget", "fork", "--forks")["deleted"]) == ["again", "fork"]
    assert not holding(cli, "SECRET")
    assert holding(cli, "Noon.") == ["stranger", "theirs"]


def test_forget_by_age_names_the_newer_forks_that_still_hold_a_copy(cli, family):
    for name in ("main", "fork"):
        os.utime(Path(cli.store, f"{name}.jsonl"), (0, 0))
    assert cli.json("forget", "--older-than", "30d", "--dry-run")["forks"] == ["again"]
    assert "ctxsnip forget again " in cli("forget", "--older-than", "30d")
    assert holding(cli, "SECRET") == ["again"]


def test_a_session_names_its_forks_and_warns_of_those_that_it_leaves(cli, family, caplog):
    assert sorted(family.forks()) == ["again", "fork"]
    assert family.forget() == ["main"]
    assert "fork" in caplog.text and "again" in caplog.text and "stranger" not in caplog.text
    assert sorted(Session("fork", store=cli.store).forget(forks=True)) == ["again", "fork"]
    assert holding(cli, "Hello.") == ["stranger", "theirs"]


def test_a_fork_made_after_a_compaction_and_its_original_name_each_other(cli):
    with client_through(Library, cli.store) as client:
        client.explore("a", "b")
        history = client.session.history()
    summary = "This session is being continued from a previous conversation that ran out of context. Summary: bug."
    kept = [{"role": "user", "content": summary}, *history[-2:]]
    later = say(client.session, kept[:-1], kept[-1]["content"], "Found it.")
    say(Session("fork", store=cli.store), later, "Go on.", "Going.")
    assert holding(cli, "BEGIN-a") == ["fork", "talk"]
    assert client.session.forks() == ["fork"]
    assert Session("fork", store=cli.store).forks() == ["talk"]


def test_forget_takes_the_log_of_another_provider_but_no_conversation_that_is_only_named_so(cli):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "SECRET"}]}
    body["tools"] = [{"name": "Read", "input_schema": {"type": "object"}}]
    chat = body | {"tools": [{"type": "function", "function": {"name": "Read", "parameters": {}}}]}
    headers = {"x-api-key": "dummy", "authorization": "Bearer dummy", "x-ctxsnip-conversation": "main"}
    for fake, path, sent in ((Anthropic(), "/v1/messages", body), (Chat(), "/v1/chat/completions", chat)):
        with serve(fake) as upstream, running(ProxyConfig(upstream=upstream.url, store=cli.store)) as proxy:
            assert post(proxy.url, path, sent, headers)[0] == 200
    start(cli.store, "main.responses")
    assert cli.json("forget", "main")["deleted"] == ["main", "main.chat"]


@pytest.mark.parametrize("name", ["opening.unnamed", "019b8a5e-7c1d-7e2f-9a3b-4c5d6e7f8a9b"])
def test_a_log_that_strangers_may_share_is_not_forgotten_unasked(cli, name):
    for secret in ("ADA", "BOB"):
        session = Session(name, store=cli.store, client="pydantic-ai")
        say(session, say(session, [], "Hi.", "Hello."), secret, "Noted.")
    with pytest.raises(CtxsnipError, match="2 branches"):
        session.forget()
    assert "2 branches" in cli("forget", name, status=1)
    assert holding(cli, "ADA") == [name]
    cli("forget", name, "--yes")
    assert not holding(cli, "ADA")


def test_a_log_with_no_name_is_steered_after_a_retry_but_not_while_several_take_turns_in_it(cli):
    session = Session("opening.unnamed", store=cli.store)
    opening = say(session, [], "Hi.", "Hello.")
    ada = say(session, opening, "I am Ada.", "Hello, Ada.")
    say(session, say(session, opening, "I am Bob.", "Hello, Bob."), "Well?", "Yes.")
    cli("pause")
    say(session, ada, "Still there?", "I am.")
    assert "X-Ctxsnip-Conversation" in cli("undo", status=1)
    before = session.log()
    for change in (session.undo, session.snip, session.pin, session.unpin, session.pause):
        with pytest.raises(CtxsnipError, match="X-Ctxsnip-Conversation"):
            change()
    assert session.log() == before


@pytest.fixture
def windows(cli, tmp_path, monkeypatch):
    """Return a function that opens a conversation in a folder, last written to so many minutes ago."""

    def window(name, folder, minutes):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        session = Session(name, store=cli.store, project=str(tmp_path / folder))
        say(session, [], f"I am {name}.", f"Hello, {name}.")
        os.utime(session.location, (time.time() - minutes * 60,) * 2)
        return Path(session.location)

    monkeypatch.chdir(tmp_path)
    return window


CHANGES = [("undo",), ("snip", "--auto"), ("pin", "plan.md"), ("pause",), ("resume",), ("forget", "--yes")]


@pytest.mark.parametrize("command", CHANGES, ids=lambda command: command[0])
def test_with_two_windows_at_work_a_bare_command_changes_nothing_and_lists_them(cli, windows, command):
    logs = [windows("left", "shop", 2), windows("right", "blog", 1), windows("old", "shop", 600)]
    before = [log.read_bytes() for log in logs]
    said = cli(*command, status=1)
    assert "I am left." in said and "I am right." in said and "I am old." not in said
    assert [log.read_bytes() for log in logs] == before
    assert "right" in cli("cuts")


def test_the_working_folder_decides_between_windows_for_looking_and_changing_alike(cli, windows, monkeypatch):
    windows("left", "shop", 3), windows("above", ".", 2), windows("right", "shop-two", 1)
    Path("shop/src").mkdir()
    monkeypatch.chdir("shop/src")
    assert cli.json("cuts")["conversation"] == cli.json("pause")["conversation"] == "left"
    windows("second", "shop", 0)
    said = cli("resume", status=1)
    assert "I am left." in said and "I am second." in said
    assert cli.json("resume", "left")["conversation"] == "left"


def test_neither_an_old_conversation_nor_a_subagent_puts_it_in_doubt(cli, windows):
    windows("old", ".", 600), windows("main", "shop", 900)
    log = windows("helper", "shop", 0)
    header, *rest = log.read_text().splitlines()
    log.write_text("\n".join([json.dumps(json.loads(header) | {"parent": "main"}), *rest, ""]))
    assert cli.json("pause")["conversation"] == "main"
