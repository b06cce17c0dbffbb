"""Claude Code's notes of a changed file: the words stay, and the file's lines can go."""

import pytest

from tests.fakes import call, extends
from tests.harness import ANTHROPIC, Library, Streamed, dialects, doors, system, text
from tests.harness.fixtures import agent, make_agent

__all__ = ["agent", "make_agent"]

pytestmark = dialects(ANTHROPIC)
each_place = pytest.mark.parametrize("where", ["system message", "in a result", "beside a result", "beside a prompt"])
RULE = "<system-reminder>\nRULE: indent with tabs.\n</system-reminder>"


def words(path):
    return (
        f"Note: {path} changed on disk since you last read it. Do not revert it. "
        "Here are the relevant changes (shown with line numbers):\n"
    )


def lines(path, count=200):
    numbered = [f"{number}\tLINE of {path}, all good" for number in range(count)]
    return "\n".join([*numbered[:9], "...", *numbered[9:], "", "... [12 lines truncated] ..."])


def reformat(client, where, path="/src/app.py"):
    note = words(path) + lines(path)
    reminder = f"<system-reminder>\n{note}\n</system-reminder>"
    (made,) = client.ask(call("Bash", command="make pretty"))
    if where == "in a result":
        client.answer(client.result(made, f"FORMATTED\n\n{reminder}\n\n{RULE}"))
    elif where == "beside a result":
        client.answer(client.result(made, "FORMATTED"), text(reminder), text(RULE))
    elif where == "system message":
        client.answer(client.result(made, "FORMATTED"))
        client.history.append(system(f"{note}\n\nRULE: indent with tabs."))
    else:
        client.answer(client.result(made, "FORMATTED"))
        client.finish(then=[text(reminder), text(RULE), text("Mind the tests.")])


def check_gone_but_recallable(client, path="/src/app.py"):
    sent = client.sent.text
    assert f"LINE of {path}" not in sent and "truncated" not in sent and "RULE: indent" in sent
    placeholder = sent.partition(words(path))[2].partition("]")[0]
    assert "out of date" in placeholder
    assert lines(path) in client.recall(id=placeholder.partition("recall id ")[2].split()[0])


@doors(Library, Streamed)
@each_place
def test_old_lines_go_with_a_cut_and_come_back_with_its_undo(agent, where):
    reformat(agent, where)
    sent = agent.come_back()
    assert ("Mind the tests." in sent.text) == (where == "beside a prompt")
    agent.door.restart()
    agent.work(1)
    assert extends(agent.sent, sent)
    check_gone_but_recallable(agent)
    agent.session.undo()
    agent.ask()
    assert words("/src/app.py") + lines("/src/app.py") in agent.sent.text


@doors(Library)
@pytest.mark.parametrize("where", ["system message", "in a result", "beside a result"])
def test_they_go_with_the_round_that_the_model_snips(client, where):
    client.explore("a")
    reformat(client, where)
    client.read_each("b", "c")
    client.snip_range("BEGIN-a", "BEGIN-b")
    client.finish()
    check_gone_but_recallable(client)


@doors(Library)
@pytest.mark.parametrize("path", ["/src/in_hand.py", "/docs/requirements.md"])
def test_the_lines_of_a_file_in_use_or_of_a_plan_stay(agent, path):
    reformat(agent, "system message", path)
    sent = agent.come_back("Go on with in_hand.py.")
    assert agent.cuts and lines(path) in sent.text


@doors(Library)
@each_place
def test_notes_alone_never_fill_the_window(start, dialect, where):
    client = start(dialect.fake(window=30_000), auto=True, window=30_000)
    client.type("Tidy each file.")
    for number in range(40):
        reformat(client, where, f"/src/file{number}.py")
    client.ask()
    assert lines("/src/file39.py") in client.sent.text and words("/src/file0.py") in client.sent.text


@doors(Library)
def test_a_note_that_the_user_has_pasted_stays_whole(agent):
    agent.work(1)
    agent.prompt(pasted := "Why does it say this?\n" + words("/src/app.py") + lines("/src/app.py"))
    assert pasted in agent.come_back().text and agent.cuts
