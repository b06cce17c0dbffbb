"""The real SDK and the Claude Code that it bundles, in a process with a scratch home and a minimal environment."""

import json
import os
import sys

import pytest

from ctxsnip import Session
from ctxsnip.store.opening import open_store
from tests.adapters.agents import read
from tests.adapters.test_examples import EXAMPLES
from tests.clients.machine import Machine
from tests.fakes import call, extends
from tests.harness.story import ANSWER, NOISY, check_story, story

RESUME = """
import asyncio, sys
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient
from ctxsnip.adapters.claude_agent_sdk import session, wrap

async def main():
    options = ClaudeAgentOptions(tools=["Read"], resume=sys.argv[1])
    options = wrap(options, redact=lambda text: text.replace("Thanks", "Ta"))
    async with ClaudeSDKClient(options) as client:
        await client.query("Thanks.")
        print([message async for message in client.receive_response()][-1].result)
    held = session(options, sys.argv[1])
    assert len(held.boundaries()) == 1 and "Ta." in str(held.history()) and "Thanks" not in str(held.log())

asyncio.run(main())
"""


def test_the_example_sends_the_view_keeps_the_transcript_whole_and_resumes_with_its_cut(served, tmp_path):
    fake, url = served("anthropic")
    machine = Machine(tmp_path, dead_end=url)
    for name in (*NOISY, "useful"):
        machine.write(machine.project / f"{name}.txt", read(name))
    fake.then(*story(lambda name: call("Read", file_path=str(machine.project / name))), "You are welcome.")
    # A base URL in a settings file beats the environment, and must become the upstream.
    machine.write(machine.home / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": url}})
    env = {"ANTHROPIC_API_KEY": "dummy", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    assert ANSWER in machine.call(sys.executable, EXAMPLES / "claude_agent.py", **env).stdout

    check_story(fake)
    (transcript,) = machine.home.glob(".claude/projects/*/*.jsonl")
    assert all(f"NOISE-{name} line 149" in transcript.read_text() for name in NOISY)
    assert len(Session.resume(transcript.stem, store=open_store(machine.state / "logs")).boundaries()) == 1

    assert "You are welcome." in machine.call(sys.executable, "-c", RESUME, transcript.stem, **env).stdout
    assert not fake.rejections
    assert "NOISE-one" not in fake.turns[-1].text
    assert extends(fake.turns[-1], fake.turns[-2])


@pytest.fixture
def options(tmp_path, monkeypatch):
    from claude_agent_sdk import ClaudeAgentOptions

    for name in [name for name in os.environ if name.upper().startswith(("CLAUDE", "ANTHROPIC", "HTTP"))]:
        monkeypatch.delenv(name)
    env = {"CLAUDE_CONFIG_DIR": str(tmp_path), "ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}
    return ClaudeAgentOptions(env=env, cwd=tmp_path, allowed_tools=["Read"], settings='{"model": "opus"}')


def test_the_users_own_options_stay_and_one_proxy_serves_every_query(options, tmp_path):
    from ctxsnip.adapters.claude_agent_sdk import wrap

    options.mcp_servers = {"theirs": {"command": "serve"}}

    wrapped = wrap(options, store=tmp_path)

    assert list(wrapped.mcp_servers) == ["theirs", "ctxsnip"]
    assert wrapped.allowed_tools[0] == "Read"
    assert json.loads(wrapped.settings)["model"] == "opus"
    assert wrapped.env["ANTHROPIC_BASE_URL"] != options.env["ANTHROPIC_BASE_URL"]
    assert wrap(options, store=tmp_path) == wrapped == wrap(wrapped, store=tmp_path)


@pytest.mark.parametrize("variable", ["CLAUDE_CODE_USE_BEDROCK", "HTTPS_PROXY"])
def test_where_the_proxy_cannot_be_in_the_path_the_agent_runs_without_it_and_says_so(variable, options, warnings):
    from ctxsnip.adapters.claude_agent_sdk import wrap

    options.env[variable] = "1"

    assert wrap(options) is options
    assert variable in warnings()[0]
