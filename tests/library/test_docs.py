"""The docs' examples and the demo run as written."""

import re
from pathlib import Path

import pytest

from tests.fakes import Anthropic, call, serve, think
from tests.harness import READ, noise

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_the_agent_loop_snips_and_recalls(page, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    fake = Anthropic(
        [
            *([think(), call("Read", path=name)] for name in "ab"),
            [think(), lambda request: call("snip", message_ids=[request.tag_of("END-a")])],
            [think(), call("recall", query="BEGIN-a")],
        ]
    )

    def run_tool(block):
        return {"type": "tool_result", "tool_use_id": block.id, "content": noise(block.input["path"])}

    with serve(fake) as upstream:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", upstream.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
        monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
        exec(example, {"TOOLS": [READ], "run_tool": run_tool})
    assert ["BEGIN-a" in request.text for request in fake.turns] == [False, True, True, False, True]
    assert not fake.rejections


def test_every_link_in_the_docs_leads_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
