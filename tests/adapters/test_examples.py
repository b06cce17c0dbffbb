"""Each example runs as it is written, against a fake provider that its SDK finds through the environment."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from ctxsnip import Options
from ctxsnip.cli.main import main
from ctxsnip.store.opening import open_store
from ctxsnip.ui.api import Api
from tests.adapters.agents import read
from tests.harness.story import ANSWER, NOISY, check_stored, check_story, story

EXAMPLES = Path(__file__).parents[2] / "examples"
EXTRAS = {
    "anthropic": "anthropic",
    "claude_agent_sdk": "claude-agent-sdk",
    "langchain": "langchain",
    "openai": "openai",
    "openai_agents": "openai-agents",
    "pydantic_ai": "pydantic-ai-slim",
}


@pytest.mark.parametrize(
    ("example", "provider", "client"),
    [
        ("anthropic_sdk", "anthropic", "anthropic"),
        ("langchain_agent", "anthropic", "langchain"),
        ("langgraph_graph", "anthropic", "langchain"),
        ("openai_agents_agent", "responses", "openai-agents"),
        ("openai_sdk", "responses", "openai"),
        ("pydantic_ai_agent", "anthropic", "pydantic-ai"),
    ],
)
def test_an_example_sends_the_view_and_keeps_the_history(
    example, provider, client, served, tmp_path, monkeypatch, capsys
):
    fake, url = served(provider, story())
    for name in (*NOISY, "useful"):
        (tmp_path / name).write_text(read(name))
    monkeypatch.chdir(tmp_path)
    for sdk, base in (("ANTHROPIC", url), ("OPENAI", f"{url}/v1")):
        monkeypatch.setenv(f"{sdk}_BASE_URL", base)
        monkeypatch.setenv(f"{sdk}_API_KEY", "dummy")
    for name in ("ANTHROPIC_API_URL", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)

    history = runpy.run_path(str(EXAMPLES / f"{example}.py"))["history"]

    assert ANSWER in capsys.readouterr().out
    check_story(fake)
    check_stored(str(history))
    assert client in CliRunner().invoke(main, ["sessions"]).output
    (log,) = open_store().listing()
    assert "Why does the service fail?" in CliRunner().invoke(main, ["show", log.key]).output
    assert "Why does the service fail?" in str(Api(open_store(), Options()).call("outline", {"key": log.key}))


def test_without_its_framework_an_adapter_gives_the_install_command_and_logs_stay_readable():
    program = f"""
import importlib, sys
sys.modules.update(dict.fromkeys([*{list(EXTRAS)}, "agents", "langchain_core", "anyio"]))
import ctxsnip.dialects.registry
for name in {list(EXTRAS)}:
    try:
        importlib.import_module("ctxsnip.adapters." + name)
    except ImportError as error:
        print(error)
import ctxsnip.adapters.langchain
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    for line, package in zip(done.stdout.splitlines(), EXTRAS.values(), strict=True):
        assert f'Run: pip install "{package}>=' in line
    assert done.returncode == 1
    assert done.stderr.startswith("ctxsnip: ")
    assert len(done.stderr.splitlines()) == 1
