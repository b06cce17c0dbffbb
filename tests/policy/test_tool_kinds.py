"""A tool is what the user declares, or what its client documents. No word in its name decides."""

import pytest

from ctxsnip import CtxsnipError, Session
from tests.harness import ANTHROPIC, Library, client_through, dialects, log

pytestmark = dialects(ANTHROPIC)


def declaring(agent, *names):
    agent.head["tools"] += [{"name": name, "input_schema": {"type": "object"}} for name in names]
    return agent


def fate(agent, tool, **arguments):
    """What the model still sees of a call, long after: "all", only the "call", or a "notice"."""
    agent.work(1)
    agent.run(tool, log("it"), subject="ticket-4711", **arguments)
    agent.come_back("Please translate the invoice templates.")
    agent.come_back("Afterwards, rename the staging cluster.")
    sent = agent.come_back("Finally, tidy up the changelog.")
    return "all" if log("it") in sent.text else "call" if b'"subject"' in sent.raw else "notice"


@pytest.mark.parametrize("tool", ["ask_knowledge_base", "get_task", "list_tasks", "drop_view", "mcp__db__read"])
def test_an_undeclared_tool_keeps_its_call_and_loses_its_old_output(agent, tool):
    assert fate(declaring(agent, tool), tool) == "call"
    assert "END-it" in agent.sent.text


@pytest.mark.parametrize(
    ("tool", "kinds", "expected"),
    [
        ("search_web", {"search_*": "read"}, "notice"),
        ("search_and_destroy", {"search_*": "read", "search_and_destroy": "write"}, "call"),
        ("get_policy", {"get_p*": "keep", "get_*": "read"}, "all"),
        ("list", {}, "notice"),
        ("list", {"list": "write"}, "call"),
        ("ask_user", {}, "all"),
        ("ask_customer", {}, "all"),
        ("ask_user", {"ask_user": "read"}, "notice"),
    ],
)
def test_a_declared_kind_decides(make_agent, tool, kinds, expected):
    assert fate(declaring(make_agent(tool_kinds=kinds), tool), tool) == expected


def test_keep_tools_takes_globs(make_agent):
    assert fate(declaring(make_agent(keep_tools=["mcp__jira__*"]), "mcp__jira__get"), "mcp__jira__get") == "all"


@pytest.mark.parametrize(
    ("glob", "kept"),
    [
        ("*.prisma", True),
        ("db/**/*.prisma", True),
        ("./db/", True),
        ("/repo/db/*", True),
        ("b/*", False),
        ("*.sql", False),
    ],
)
def test_a_file_to_keep_stays(make_agent, glob, kept):
    assert (fate(make_agent(keep_files=[glob]), "Read", file_path="/repo/db/schema.prisma") == "all") == kept


def test_of_a_file_to_keep_only_the_latest_copy_stays(make_agent):
    agent = make_agent(keep_files=["*.prisma"])
    for _ in range(2):
        agent.run("Read", log("schema"), file_path="schema.prisma")
    assert agent.come_back().text.count("BEGIN-schema") == 1


def test_a_glob_that_matches_no_tool_is_warned_of_once(dialect, tmp_path):
    with client_through(
        Library, tmp_path, tool_kinds={"serch_*": "read", "Rea?": "read"}, keep_tools="policy"
    ) as client:
        declaring(client, "search_web", "get_policy").explore("a", "b")
        assert client.door.warnings == [
            "'serch_*' in `tool_kinds` matches none of the agent's tools. Did you mean 'search_web'?",
            "'policy' in `keep_tools` matches none of the agent's tools. Did you mean 'get_policy'?",
        ]


def test_a_tool_that_is_loaded_on_demand_is_no_cause_for_a_warning(dialect, tmp_path):
    with client_through(Library, tmp_path, keep_tools="mcp__jira__*") as client:
        client.type("<system-reminder>These tools can be loaded: WebFetch, mcp__jira__get</system-reminder>")
        declaring(client, "ToolSearch").ask()
        assert client.door.warnings == []


@pytest.mark.parametrize(
    "bad", [{"tool_kinds": {"a": "look"}}, {"tool_kinds": ["a"]}, {"budget": "8k"}, {"budget": 5}, {"keep_files": 3}]
)
def test_a_bad_setting_is_named_at_once(dialect, bad):
    with pytest.raises(CtxsnipError, match=f"`{next(iter(bad))}"):
        Session(store=":memory:", **bad)
