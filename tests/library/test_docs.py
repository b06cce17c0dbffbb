"""The docs' examples and the demo run as written."""

import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.adapters.agents import read
from tests.fakes import Anthropic, call, serve, think
from tests.harness import ANTHROPIC, READ, log, noise, user

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md", *(ROOT / "docs").glob("*.md")]


def examples(*pages):
    return [
        pytest.param(code, id=f"{page}-{number}")
        for page in pages
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    ]


EXAMPLES = examples(
    "README.md", *(f"docs/{page}.md" for page in ("library", "session", "extending", "privacy", "adapters"))
)
LOOPS = [each for each in EXAMPLES if "run_tool" in each.values[0]]


@pytest.fixture
def provider(monkeypatch):
    @contextmanager
    def provider(fake):
        with serve(fake) as upstream:
            for name in ("ANTHROPIC_API_URL", "ANTHROPIC_AUTH_TOKEN"):
                monkeypatch.delenv(name, raising=False)
            monkeypatch.setenv("ANTHROPIC_BASE_URL", upstream.url)
            monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
            monkeypatch.setenv("LANGSMITH_TRACING", "false")
            yield

    return provider


def run_agent(session, history=None):
    """Stands for the reader's own loop. It reads twelve logs, and returns its history."""
    history = history or [user("Find the bug.")]
    names = [f"build{len(history)}-{number}.log" for number in range(12)]
    fake = Anthropic([*(call("Read", file_path=name) for name in names), "Done."])
    head = ANTHROPIC.head() | {"cache_control": {"type": "ephemeral"}}
    while True:
        history += (said := ANTHROPIC.said(session.send(lambda **sent: fake.respond(sent), head, messages=history)))
        if not (calls := ANTHROPIC.calls(said)):
            return history
        history += ANTHROPIC.answers([ANTHROPIC.result(calls[0], log(calls[0]["input"]["file_path"], 12_000))])


@pytest.mark.parametrize("example", [each for each in EXAMPLES if each not in LOOPS])
def test_an_example_runs_and_its_own_assertions_hold(example, provider, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with provider(fake := Anthropic([call("read", name=f"file{number}") for number in range(8)])):
        exec(example, {"run_agent": run_agent, "read": read})
    assert not fake.rejections
    assert ("budget" in capsys.readouterr().out) == ("on_cut" in example)


@pytest.mark.parametrize("example", LOOPS)
def test_the_agent_loop_snips_and_recalls(example, provider):
    fake = Anthropic(
        [
            *([think(), call("Read", path=name)] for name in "ab"),
            [think(), lambda request: call("snip", message_ids=[request.tag_of("END-a")])],
            [think(), call("recall", query="BEGIN-a")],
        ]
    )

    def run_tool(block):
        return {"type": "tool_result", "tool_use_id": block.id, "content": noise(block.input["path"])}

    with provider(fake):
        exec(example, {"TOOLS": [READ], "run_tool": run_tool})
    assert ["BEGIN-a" in request.text for request in fake.turns] == [False, True, True, False, True]
    assert not fake.rejections


def prose(page):
    return re.sub(r"^(`{3,}).*?^\1$", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Those that GitHub makes of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yield the file and the anchor of each link or picture that stays in the project."""
    for path, anchor in re.findall(r'(?:\]\(|src=")(?!http)([^)"#]*)#?([^)"]*)', prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_in_the_docs_leads_somewhere():
    found = [(page.name, file, anchor) for page in PAGES for file, anchor in links(page)]
    assert any(anchor for _, _, anchor in found)
    assert [(page, file) for page, file, _ in found if not file.exists()] == []
    assert [(page, file.name, anchor) for page, file, anchor in found if anchor and anchor not in anchors(file)] == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {file for file, _ in links(README)} == {README}
