"""Logs that a release wrote open whole in this version, and go on with their cuts.

What is expected here is what the release itself did: see generate.py. If one of these fails, mend the code.
"""

import copy
import json
import lzma
import re
import shutil
import time
from pathlib import Path

import pytest

from ctxsnip import CtxsnipError, Session
from ctxsnip.core.tools import EARLIER, TOOLS, own_tool
from tests.fakes import Anthropic, cuts_in
from tests.harness import Library, client_through
from tests.released import ways

FOLDER = Path(__file__).with_name("0.1.0")
CASES = json.loads(lzma.decompress((FOLDER / "answers.json.xz").read_bytes()))
# What a report takes from the log. It may gain fields, and work out its estimates in another way.
TOTALS = ("requests", "prompt_tokens", "dollars")
MESSAGE = ("id", "uuid", "side", "timestamp", "removed_by", "cleared", "pinned", "message")
CUT = ("id", "uuid", "timestamp", "trigger", "messages_removed", "results_cleared", "tokens_freed", "undone")
LISTED = ("id", "project", "client", "dialect", "model", "first_prompt", "started", "damaged", *TOTALS)


def only(fields, found):
    return {name: found[name] for name in fields}


def with_todays_descriptions(released):
    """A framework declares the tools itself, in today's words, so Anthropic would refuse the earlier thinking."""
    body, today = copy.deepcopy(released), {tool["name"]: tool for tool in TOOLS}
    for tool in body["tools"]:
        if own := own_tool(tool["name"]):
            tool |= {field: today[own][field] for field in ("description", "input_schema")}
    for message in body["messages"]:
        if isinstance(message["content"], list):
            message["content"] = [block for block in message["content"] if block["type"] != "thinking"]
    return body


@pytest.fixture(params=["files", "postgres"])
def old_store(request, tmp_path):
    """A store as the release left it. In PostgreSQL the tables too are the release's."""
    if request.param == "files":
        return str(shutil.copytree(FOLDER / "logs", tmp_path / "logs"))
    server = request.getfixturevalue("postgres")
    url = server.empty_store()
    [(schema,)] = server.run("SELECT current_schema()", url)
    dump = lzma.decompress((FOLDER / "postgres.sql.xz").read_bytes()).decode()
    server.run(dump.replace("public.ctxsnip_", f"{schema}.ctxsnip_"), url)
    assert server.run("SELECT version FROM ctxsnip_schema", url) == [(1,)]
    return url


@pytest.fixture(params=CASES)
def case(request, monkeypatch, caplog):
    """One log, seconds after its last line: what is sent depends on whether the cache has lapsed."""
    kept = CASES[request.param]
    monkeypatch.setattr(time, "time", lambda: kept["now"])
    yield kept
    assert [each.getMessage() for each in caplog.get_records("call") if each.name.startswith("ctxsnip")] == []


@pytest.fixture
def session(case, old_store):
    opened = Session.resume(case["log"], store=old_store)
    yield opened
    assert opened.warnings == []


def less_notice(body):
    text = re.sub(r"\\n\\n\[Removed by ctxsnip.*?\]", "", json.dumps(body))
    return json.loads(text.replace(', "cache_control": {"type": "ephemeral"}', ""))


def less_thinking(recalled):
    """The release gave none back."""
    return re.sub(r"--- thinking ---\n.*\n", "", recalled)


def test_a_log_opens_with_the_same_history_cuts_and_recalls(case, session):
    assert session.history() == case["history"]
    assert ways.records_of(session) == case["records"]
    assert ways.boundaries_of(session) == case["boundaries"]
    assert session.model_view() == case["model_view"]
    for recall in case["recalls"]:
        answer = less_thinking(session.recall(**recall["asked"]))
        if "query" in recall["asked"]:  # a search finds the same rounds, and chooses what to show of them
            assert set(re.findall(r"=== (\w+)", recall["answer"])) <= set(re.findall(r"\w+", answer))
        else:
            assert answer == recall["answer"]


@pytest.mark.parametrize(
    ("case", "which"), [(name, which) for name, kept in CASES.items() for which in kept["next"]], indirect=["case"]
)
def test_the_next_request_goes_upstream_as_the_release_sent_it(case, which, old_store):
    following = case["next"][which]
    sent = ways.sent_for(following["setup"], old_store, following["request"])
    expected = following["sent"]
    if following["setup"]["way"] == "langchain":
        expected = with_todays_descriptions(expected)
    if (case["log"], which) == (CASES["headless"]["log"], "onward"):  # a snip fires, and today it leaves a notice
        sent, expected = less_notice(sent), less_notice(expected)
    assert sent == expected
    # The order of keys, in a call's arguments or a tool's schema, is part of what a provider caches.
    for field in ("tools", "messages", "input"):
        assert json.dumps(sent.get(field)) == json.dumps(expected.get(field))


@pytest.mark.parametrize("case", ["steered"], indirect=True)
def test_a_snip_that_the_release_left_pending_still_fires(case, old_store):
    assert "a" in ways.pages_in(case["next"]["onward"]["sent"])
    assert "a" not in ways.pages_sent_next(case, old_store)
    *old, new = ways.boundaries_of(Session.resume(case["log"], store=old_store))
    assert (old, new["trigger"]) == (case["boundaries"], "model")


@pytest.mark.parametrize("case", ["automatic"], indirect=True)
@pytest.mark.parametrize("which", [0, 1], ids=["by its id", "by its arguments"])
def test_a_call_that_the_release_saw_is_found_and_answered_over_mcp(case, which, old_store):
    awaited = case["awaited"][which]
    answer = ways.answered_over_mcp(case["next"]["onward"]["setup"], old_store, awaited["asked"])
    content = [block | {"text": less_thinking(block["text"])} for block in answer["content"]]
    assert (content, answer["isError"]) == (awaited["answer"]["content"], False)


def test_a_further_cut_joins_the_old_ones(case, session, old_store):
    further = case["further_cut"]
    assert ways.pages_sent_next(case, old_store, lambda own: own.snip(ids=[further["id"]])) == further["pages"]
    *old, new = ways.boundaries_of(session)[: len(case["boundaries"]) + 1]
    assert (old, new["trigger"]) == (case["boundaries"], "user")
    (gone,) = set(case["pages"]) - set(further["pages"])
    assert f"<<{gone}>>" in session.recall(further["id"])
    assert session.history()[: len(case["history"])] == case["history"]


@pytest.mark.parametrize(
    ("case", "position"),
    [(name, position) for name, kept in CASES.items() for position in range(len(kept["boundaries"]))],
    indirect=["case"],
)
def test_each_old_cut_can_be_undone(case, position, session, old_store):
    uuid = case["boundaries"][position]["uuid"]
    fits = case["boundaries"][position]["trigger"] != "autocompact" or position < len(case["boundaries"]) - 1
    if fits:
        assert ways.pages_sent_next(case, old_store, lambda own: own.undo(uuid)) == case["pages_after_undo"][uuid]
    else:
        with pytest.raises(CtxsnipError, match="too many for a window"):
            ways.pages_sent_next(case, old_store, lambda own: own.undo(uuid))
    assert (uuid in [each.uuid for each in session.boundaries()]) != fits


def test_the_commands_report_what_the_release_reported(case, old_store):
    log = case["log"]
    shown = ways.report(old_store, "show", log)
    for part, fields in [("messages", MESSAGE), ("boundaries", CUT)]:
        assert [only(fields, each) for each in shown[part]] == [only(fields, each) for each in case["show"][part]]
    for name, fields in [("status", ("id", "cuts", "faults", *TOTALS)), ("stats", ("output_tokens", *TOTALS))]:
        assert only(fields, ways.report(old_store, name, log)) == only(fields, case[name])
    listed = {each["id"]: each for each in ways.report(old_store, "sessions")}
    assert listed.keys() == {each["log"] for each in CASES.values()}
    assert only(LISTED, listed[log]) == only(LISTED, case["sessions"])
    for arguments in (["show", log], ["show", log, "--model-view"], ["status", log], ["stats"], ["sessions"]):
        assert ways.command(old_store, *arguments).strip()


def test_going_on_leaves_the_old_lines_as_they_are(case, tmp_path):
    store = shutil.copytree(FOLDER / "logs", tmp_path / "logs")
    onward, name = case["next"]["onward"], f"{case['log']}.jsonl"
    ways.sent_for(onward["setup"], str(store), onward["request"])
    old, new = (FOLDER / "logs" / name).read_bytes(), (store / name).read_bytes()
    assert new.startswith(old) and len(new) > len(old)


def test_a_turn_that_must_keep_its_thinking_goes_on_across_an_upgrade(tmp_path, monkeypatch):
    fake = Anthropic()
    with monkeypatch.context() as release, client_through(Library, tmp_path, fake) as before:
        for tool in TOOLS:
            (earlier,) = (each for each in EARLIER[0] if each["name"] == tool["name"])
            for field, value in earlier.items():
                release.setitem(tool, field, value)
        before.head["thinking"] = {"type": "enabled", "budget_tokens": 1024}
        before.explore("a", "b")
    with client_through(Library, tmp_path, fake) as after:
        after.head, after.history = before.head, before.history
        after.read_each("c", "d")
        assert (after.visible, after.door.warnings, fake.rejections, cuts_in(fake.requests)) == ("abc", [], [], [])

        after.finish()
        after.instruct("A new system prompt rewrites the cache anyway.")
        after.ask()
    assert [tool["description"] for tool in fake.last.body["tools"][-2:]] == [tool["description"] for tool in TOOLS]
