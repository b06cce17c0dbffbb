"""The real mini-swe-agent and aider behind `ctxsnip run`, with a window that their commands' output overflows."""

import re

import pytest

from tests.agents.work import (
    REMOVED,
    TASK,
    WINDOW,
    entries,
    only_in_user_messages,
    page,
    pages_in,
    program,
    rewrites,
)
from tests.fakes import Anthropic, Chat, serve, tool_names

PAGES = 20


def run(machine, fake, *command, **options):
    for number in range(PAGES):
        machine.write(machine.project / f"page{number}", page(number))
    assert PAGES * len(page(0)) / 3.5 > 1.5 * WINDOW
    with serve(fake) as upstream:
        flags = ["--own-tools", "--window", WINDOW, "--upstream", upstream.url]
        machine.ctxsnip("run", *flags, "--", *command, **options)
    assert not fake.rejections
    assert not any(map(tool_names, fake.requests))
    assert set().union(*map(pages_in, fake.requests)) == set(range(PAGES))
    assert only_in_user_messages(fake.requests)
    assert TASK in fake.last.text and "recall" not in fake.last.text
    (log,) = machine.logs
    assert [bool(each.get("messageUuids")) for each in entries(log, "response")] == [True] * len(fake.requests)
    assert 1 <= len(entries(log, "snip_boundary")) <= PAGES // 4
    return log


@pytest.mark.parametrize(
    ("provider", "model"), [(Chat, "openai/some-model"), (Anthropic, "anthropic/claude-sonnet-4-5")]
)
def test_mini_swe_agent_in_text_mode(machine, provider, model):
    def bash(command):
        return f"THOUGHT: go on.\n\n```mswea_bash_command\n{command}\n```"

    script = [bash(f"cat page{number}; exit {number % 2}") for number in range(PAGES)]
    script.insert(3, "I forgot the command.")
    fake = provider([*script, bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")], window=WINDOW)
    mini = [program("mini-swe-agent", "mini"), "-c", "mini_textbased", "--model-class", "litellm_textbased"]
    env = {"MSWEA_CONFIGURED": "true", "MSWEA_COST_TRACKING": "ignore_errors"}
    run(machine, fake, *mini, "-m", model, "-t", TASK, "--yolo", "--exit-immediately", **env)

    assert not fake.script and not {0, 1, 2} & pages_in(fake.last)
    assert f"cat page1; exit 1\n```\n<returncode>1</returncode>\n{REMOVED}]" in fake.last.text
    assert rewrites(fake.requests) <= PAGES // 4 + 1


@pytest.mark.parametrize(("reminder", "edit_format"), [("user", "diff"), ("sys", "ask")])
def test_aider(machine, reminder, edit_format):
    """Its repo map changes with each prompt, and an edit moves its files behind what has been said so far."""
    machine.write(machine.project / ".aider.model.settings.yml", [{"name": "openai/some-model", "reminder": reminder}])
    listed = {"max_input_tokens": 10_000_000, "litellm_provider": "openai", "mode": "chat"}
    machine.write(machine.project / ".aider.model.metadata.json", {"openai/some-model": listed})
    for number in range(PAGES):
        machine.write(machine.project / f"module{number}.py", f"def topic_{number}_1():\n    return {number}\n")
    machine.write(machine.project / "main.py", "".join(f"topic_{number}_1()\n" for number in range(PAGES)))
    machine.write(machine.project / "app.py", "port = 1\n")
    machine.call("git", "init", "--quiet")
    machine.call("git", "add", "*.py")
    machine.call("git", "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "--quiet", "-m", "Start")

    # Typed by a person, and not followed by aider's own "Ok.".
    pasted = "Output from my head\n" + "Please keep the GREEN folder too. " * 30
    lines = [TASK, "{", pasted, "}"]
    for number in range(PAGES - 1):
        lines += [f"/run cat page{number}", f"What does page {number} say of topic_{number}_1?"]
    lines.append(f"/test cat page{PAGES - 1}; exit 1")
    edit = "app.py\n```\n<<<<<<< SEARCH\nport = 1\n=======\nport = 2\n>>>>>>> REPLACE\n```"
    fake = Chat([*["I see."] * 14, edit], window=WINDOW)
    quiet = ["--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-show-model-warnings"]
    plain = ["--yes-always", "--no-pretty", "--no-fancy-input", "--no-auto-commits", "--no-auto-lint"]
    sizes = ["--map-tokens", 64, "--map-refresh", "always", "--max-chat-history-tokens", 1_000_000]
    command = [program("aider", "aider"), *quiet, *plain, *sizes, "--model", "openai/some-model"]
    log = run(machine, fake, *command, "--chat-mode", edit_format, "app.py", input="\n".join([*lines, "/exit", ""]))

    assert (machine.project / "app.py").read_text() == ("port = 2\n" if edit_format == "diff" else "port = 1\n")
    maps = {str(each) for request in fake.requests for each in request.messages if "Here are summaries" in str(each)}
    assert len(maps) > PAGES // 2
    assert pasted.strip() in fake.last.text
    assert f"I ran this command:\n\ncat page0\n\nAnd got this output:\n\n{REMOVED}]" in fake.last.text
    assert len(re.findall(r"What does page \d+ say", fake.last.text)) == PAGES - 1
    assert log.read_text().count("END-0.") == 1
    assert f'"{TASK}"' in log.read_text()
    assert TASK[:20] in machine.ctxsnip("sessions", COLUMNS="200").stdout
