"""What is promised to stay, stays, whatever its name and however short its lines."""

import pytest

from tests.harness import ANTHROPIC, HOUR, dialects, log, noise

REPORT = "The checkout service retries payments twice, and the ledger stores refunds separately.\n" + log("report")


def shown_after(agent, tool, **arguments):
    agent.run(tool, log("it"), **arguments)
    agent.run("Read", log("other"), file_path="/repo/other.py")
    agent.come_back("Please translate the invoice templates.")
    sent = agent.come_back("Afterwards, rename the staging cluster.")
    assert "BEGIN-other" not in sent.text
    return log("it") in sent.text


@dialects(ANTHROPIC)
@pytest.mark.parametrize("path", ["Dockerfile", ".env", "db/schema.prisma", "bin/deploy", "docs/说明.txt"])
@pytest.mark.parametrize("through", ["tool", "shell"])
def test_a_file_that_the_user_pointed_to_stays(agent, path, through):
    agent.prompt(f"Follow `{path}`, exactly.")
    reading = {"file_path": f"/repo/{path}"} if through == "tool" else {"command": f"cd /repo && cat {path} | head -90"}
    assert shown_after(agent, "Read" if through == "tool" else "Bash", **reading)


def test_two_files_with_the_same_text_are_no_copies_of_each_other(agent):
    agent.prompt("Compare prod.ini with staging.ini.")
    for name in ("prod.ini", "staging.ini"):
        agent.run("Read", log("settings"), file_path=name)

    assert agent.come_back().text.count("BEGIN-settings") == 2


@dialects(ANTHROPIC)
@pytest.mark.parametrize(
    "path",
    [
        "/home/me/.claude/skills/deploy/references/rollback.md",
        "C:\\work\\.agents\\skills\\deploy\\scripts\\check.py",
        "/plugins/skills/review/checklist.md",
        "REQUIREMENTS.md",
        "docs/PaymentDesign.rst",
        "docs/rfcs/0042-queues.md",
        "product/prd.txt",
        "ARCHITECTURE",
        ".cursorrules",
    ],
)
@pytest.mark.parametrize("through", ["tool", "shell"])
def test_skills_requirements_and_designs_stay(agent, path, through):
    reading = {"file_path": path} if through == "tool" else {"command": f"sed -n '1,200p' '{path}'"}
    assert shown_after(agent, "Read" if through == "tool" else "Bash", **reading)


@dialects(ANTHROPIC)
@pytest.mark.parametrize("path", ["src/planner.py", "src/design/button.tsx", "notes/explanation.md"])
def test_a_file_that_only_sounds_like_one_goes(agent, path):
    assert not shown_after(agent, "Read", file_path=path)


def test_a_file_of_short_lines_stays_while_it_is_being_edited(agent):
    content = "".join(f"key-{number}: on\n" for number in range(300))
    agent.run("Read", content, file_path="a.yaml")
    agent.work(14)
    agent.run("Edit", "ok", file_path="a.yaml", old_string="on", new_string="off")
    agent.prompt(after=HOUR)
    agent.ask()

    assert agent.cuts and content in agent.sent.text


def test_a_file_that_stays_keeps_the_edits_made_to_it(agent):
    agent.prompt("Work from notes.txt.")
    agent.run("Read", log("notes"), file_path="notes.txt")
    agent.run("Edit", "ok", file_path="notes.txt", old_string="all", new_string=log("edit"))

    shown = agent.come_back().text

    assert agent.cuts and "BEGIN-notes" in shown and "BEGIN-edit" in shown


def test_a_newer_copy_takes_the_place_of_a_file_that_stays(agent):
    agent.run("Read", log("old"), file_path="DESIGN.md")
    agent.run("Edit", "ok", file_path="DESIGN.md", old_string="old", new_string=log("edit"))
    agent.run("Read", log("new"), file_path="DESIGN.md")

    shown = agent.come_back().text

    assert [f"BEGIN-{name}" in shown for name in ("old", "edit", "new")] == [False, False, True]


def test_a_word_that_the_file_is_unchanged_is_no_copy(agent):
    agent.run("Read", log("design"), file_path="DESIGN.md")
    agent.run("Read", "File unchanged since last read.", file_path="DESIGN.md")

    assert "BEGIN-design" in agent.come_back().text


@pytest.mark.parametrize(
    ("last", "stays"),
    [("Which service retries payments, and where are refunds?", True), ("Rename the staging cluster today.", False)],
)
def test_a_report_is_not_cut_by_a_prompt_on_its_topic(agent, last, stays):
    agent.run("Agent", REPORT, prompt="Look around.")
    agent.prompt("Please translate the invoice templates.")
    agent.prompt("Afterwards, tidy their stylesheets.")

    assert ("BEGIN-report" in agent.come_back(last).text) == stays


def test_a_bare_yes_is_no_change_of_topic(agent):
    agent.run("Agent", REPORT, prompt="Look around.")
    agent.prompt("ok")

    assert "BEGIN-report" in agent.come_back("yes, do 2 and 3").text


@dialects(ANTHROPIC)
def test_documents_that_would_fill_the_window_give_way_oldest_first(make_agent):
    agent = make_agent(window=100_000)
    for number in range(40):
        agent.run("Read", noise(f"spec{number}", 9000), file_path=f"specs/{number}.md")

    assert max(each.usage.prompt for each in agent.fake.requests) < 85_000
    assert "BEGIN-spec38" in agent.sent.text and "BEGIN-spec0 " not in agent.sent.text
