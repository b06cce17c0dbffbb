"""What an automatic cut takes, what it leaves, and what it says."""

import re

import pytest

from tests.fakes import call, results_in, say, think
from tests.harness import HOUR, Proxied, Streamed, doors, log, noise, text


def test_noise_goes_and_can_be_recalled_by_the_id_in_its_notice(agent):
    agent.run("Bash", log("build"), command="make all")

    sent = agent.come_back()

    assert "BEGIN-build" not in sent.text
    name = re.search(r"(\w+) Bash make all →", sent.text)[1]
    assert log("build") in agent.use("recall", id=name)


def test_of_two_reads_of_a_file_one_stays(agent):
    for _ in range(2):
        agent.run("Read", noise("db"), file_path="db.py")

    assert agent.come_back().text.count("BEGIN-db") == 1


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Skill", {"skill": "deploy"}),
        ("Bash", {"command": "cat .codex/skills/deploy/SKILL.md"}),
        ("AskUserQuestion", {"question": "Which?"}),
        ("request_user_input", {"question": "Which?"}),
        ("ExitPlanMode", {"plan": "First this."}),
        ("update_plan", {"plan": "First this."}),
        ("TodoWrite", {"todos": ["this"]}),
        ("TaskCreate", {"subject": "this"}),
        ("Read", {"file_path": "docs/spec.md"}),
        ("Agent", {"prompt": "Look around."}),
    ],
)
def test_what_steers_the_work_is_never_picked(agent, tool, arguments):
    agent.run(tool, log("needed"), **arguments)

    sent = agent.come_back()

    assert agent.cuts
    assert log("needed") in sent.text


def test_only_the_latest_to_do_list_is_kept(agent):
    agent.run("TodoWrite", log("old"), todos=["a"])
    agent.run("TodoWrite", log("new"), todos=["b"])

    sent = agent.come_back()

    assert "BEGIN-old" not in sent.text
    assert "BEGIN-new" in sent.text


REFUSAL = "The user doesn't want to proceed with this tool use. They said: never touch the database."


def test_what_the_user_said_in_refusing_a_call_stays(agent):
    agent.run("Bash", REFUSAL, command="drop " + "it " * 300)

    assert REFUSAL in agent.come_back().text


def test_what_the_user_said_in_refusing_a_call_stays_if_the_client_reports_a_failure(agent):
    agent.run("Bash", REFUSAL, failed=True, command="drop " + "it " * 300)

    assert REFUSAL in agent.come_back().text


@pytest.mark.parametrize(
    ("words", "tool", "arguments"),
    [
        ("Follow @docs/rules.txt, please.", "Read", {"file_path": "/home/me/docs/rules.txt"}),
        ("Follow rules.txt.", "exec_command", {"cmd": "sed -n 1,200p docs/rules.txt"}),
        ("See https://example.com/rules.", "WebFetch", {"url": "https://example.com/rules"}),
        ("Do ENG-1234.", "mcp__tracker__get_issue", {"id": "ENG-1234"}),
    ],
)
def test_what_the_user_pointed_to_stays(agent, words, tool, arguments):
    agent.prompt(words)
    agent.run(tool, log("pointed"), **arguments)
    agent.run("Read", log("other"), file_path="other.txt")

    sent = agent.come_back()

    assert log("pointed") in sent.text
    assert "BEGIN-other" not in sent.text


def test_a_file_that_is_being_edited_stays_and_an_idle_one_goes(agent):
    for name in ("busy", "idle"):
        agent.run("Read", f"the one long line of the {name} file\n{log(name)}", file_path=f"{name}.py")
    agent.work(12)
    agent.run("Edit", "ok", file_path="busy.py", old_string="a", new_string="b")
    agent.prompt(after=HOUR)
    agent.ask()

    assert "BEGIN-busy" in agent.sent.text
    assert "BEGIN-idle" not in agent.sent.text


def test_keep_tools_protects_a_tools_rounds(make_agent):
    agent = make_agent(keep_tools=["Read"])
    agent.run("Read", log("kept"), file_path="x.py")

    assert log("kept") in agent.come_back().text
    assert agent.cuts


def test_typed_text_and_the_models_conclusions_outlive_their_rounds(agent):
    long = "The cause is a race. " * 80
    agent.run("Bash", log("a"), say("The port should be 5432. Let me check the rest."), command="true")
    (made,) = agent.ask(think(), say(long), call("Bash", command="true"))
    agent.answer(agent.result(made, log("b")), text("Mind the tests."))
    agent.ask("It was the port.")
    agent.type("Thanks.")

    shown = agent.come_back().text

    assert "BEGIN-a" not in shown and "BEGIN-b" not in shown
    for words in (
        "The port should be 5432. Let me check the rest.",
        long,
        "Mind the tests.",
        "It was the port.",
        "Find the bug.",
        "Thanks.",
    ):
        assert words in shown


def test_an_unknown_tool_keeps_its_call_and_the_ends_of_its_result(agent):
    agent.run("refund", f"declined\n{log('ledger')}\nbalance unchanged", order="A-17", amount=30)

    sent = agent.come_back()

    result = next(iter(results_in(sent).values()))
    assert "declined" in result and "balance unchanged" in result and len(result) < 600
    assert agent.dialect.arguments(agent.dialect.calls(sent.messages)[0])["order"] == "A-17"


def test_no_placeholder_ever_stands_in_a_calls_arguments(agent):
    agent.run("Write", log("echo"), say("A long explanation. " * 80), file_path="a.txt", content=log("content"))

    sent = agent.come_back()

    calls = agent.dialect.calls
    assert "BEGIN-echo" not in sent.text
    assert agent.dialect.arguments(calls(sent.messages)[0])["content"] == log("content")
    assert all(made in calls(agent.history) for made in calls(sent.messages))


def test_what_was_just_recalled_or_read_again_is_not_cut_again(agent):
    agent.run("Read", log("reread"), file_path="a.txt")
    agent.run("Read", log("recalled"), file_path="b.txt")
    name = re.search(r"(\w+) Read b.txt", agent.come_back().text)[1]
    agent.run("Read", log("reread"), file_path="a.txt")
    agent.use("recall", id=name)

    sent = agent.come_back()

    assert len(agent.cuts) == 2
    assert log("reread") in sent.text and log("recalled") in sent.text


def test_what_the_user_restored_is_not_cut_again(agent):
    agent.run("Bash", log("wanted"), command="true")
    agent.come_back()
    agent.session.undo()

    assert log("wanted") in agent.come_back().text


def test_one_of_two_parallel_results_can_go_alone(agent):
    agent.play(call("Skill", skill="deploy"), call("Bash", command="true"), results=[log("skill"), log("noise")])

    shown = agent.come_back().text

    assert "BEGIN-skill" in shown and "BEGIN-noise" not in shown


@doors(Proxied, Streamed)
def test_with_no_recall_tool_only_exact_repeats_go(make_agent):
    agent = make_agent(lifetime=None)
    agent.door.tools = []
    for name in ["same"] * 3 + [f"other{number}" for number in range(20)]:
        agent.read(name, log(name, 30_000 if name == "same" else 600))
    agent.prompt(after=HOUR)
    agent.ask()

    assert agent.sent.text.count("BEGIN-same") == 1
    assert all(f"BEGIN-other{number}\n" in agent.sent.text for number in range(20))
    assert "recall" not in agent.sent.text


def test_an_agent_that_edits_by_patch_keeps_more(make_agent):
    sizes = []
    for tool, arguments in [("Edit", {"file_path": "z"}), ("apply_patch", {"input": "*** Update File: z\n-a\n+b"})]:
        agent = make_agent()
        for file in range(24):
            names = " ".join(f"f{file}_{number}" for number in range(int(1.3**file)))
            agent.run("Write", "ok", file_path=f"{file}.py", content=names + log(file))
        agent.run(tool, "ok", **arguments)
        sizes.append(agent.come_back().text.count("BEGIN-"))
    assert sizes[0] < sizes[1]
