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


def test_the_same_command_in_two_folders_reads_two_files(agent):
    agent.prompt("Compare each config.yml.")
    for folder in ("prod", "staging"):
        agent.run("exec_command", log(folder), cmd="cat config.yml", workdir=f"/srv/{folder}")

    shown = agent.come_back().text

    assert "BEGIN-prod" in shown and "BEGIN-staging" in shown


def test_an_edit_through_the_shell_stays_with_the_file_that_it_changed(agent):
    agent.prompt("Work from app.cfg.")
    agent.run("Read", log("old"), file_path="/repo/app.cfg")
    agent.run("Bash", "", command=f"cat > app.cfg <<'END'\n{log('new')}\nEND")

    shown = agent.come_back().text

    assert agent.cuts and "BEGIN-old" in shown and "BEGIN-new" in shown


@dialects(ANTHROPIC)
def test_a_document_that_the_user_pointed_to_outlasts_a_history_far_larger_than_the_window(make_agent):
    agent = make_agent(window=100_000)
    agent.prompt("请按照REQUIREMENTS.md来做。")
    agent.run("Read", log("wanted", 30_000), file_path="REQUIREMENTS.md")
    for _ in range(4):
        agent.work(15, output=noise, size=12_000)
        agent.prompt(after=HOUR)

    assert "BEGIN-wanted" in agent.come_back().text


@dialects(ANTHROPIC)
@pytest.mark.parametrize(
    "step",
    [
        lambda agent, n: agent.run("Edit", "ok", file_path="PLAN.md", old_string="x", new_string=noise(n, 9000)),
        lambda agent, n: agent.run("mcp__wiki__ask_question", noise(n, 9000), question=str(n)),
        lambda agent, n: agent.run("Read", noise(n, 18_000), file_path=f"{n % 20}.py"),
    ],
    ids=["a plan", "answers", "files read again"],
)
def test_what_is_kept_by_rule_gives_way_before_the_client_would_compact(make_agent, step):
    agent = make_agent(window=100_000)
    for number in range(45):
        step(agent, number)

    assert max(each.usage.prompt for each in agent.fake.requests) < 84_000
