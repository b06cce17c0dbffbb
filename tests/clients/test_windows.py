"""The real clients pass their own window and never compact, however they come to the proxy."""

import contextlib
import json
import re
import socket
import subprocess
import sys

import pytest

from tests.clients.machine import CTXSNIP, eventually, free_port
from tests.clients.test_codex import EXEC, read_in_javascript
from tests.clients.test_enable import enable, port  # noqa: F401
from tests.clients.test_opencode import custom
from tests.fakes import Anthropic, Chat, Responses, call, serve
from tests.harness import noise

pytestmark = pytest.mark.timeout(400)

SMALL = 100_000
ASKS_FOR_A_SUMMARY = re.compile("Respond with TEXT ONLY|CONTEXT CHECKPOINT COMPACTION|context summarization agent")
SDK = """
import asyncio
from claude_agent_sdk import ClaudeAgentOptions, query
from ctxsnip.adapters.claude_agent_sdk import wrap

async def main():
    async for _ in query(prompt="Read.", options=wrap(ClaudeAgentOptions(extra_args={"autocompact": "100k"}))):
        pass

asyncio.run(main())
"""


class Reading:
    """A provider whose model reads files of about 7,000 tokens, in each conversation anew."""

    def __init__(self, machine, dialect, files=14):
        self._paths = [machine.project / f"part{number}.txt" for number in range(files)]
        for path in self._paths:
            machine.write(path, noise(path.stem, 12_000).replace(" 0", "\n0"))
        self._read = {
            Anthropic: lambda path: call("Read", file_path=str(path)),
            Responses: lambda path: read_in_javascript(path.name),
            Chat: lambda path: call("read", filePath=str(path)),
        }[dialect]
        self.fake, self._left = dialect(self._turn, chars_per_token=1.7), list(self._paths)

    def _turn(self, request):
        if request.is_side or asks_for_a_summary(request):
            return "<summary>Files were read.</summary>"
        return self._read(self._left.pop(0)) if self._left else "Read."

    def outcome(self):
        """Return the compactions and the largest prompt since the last call."""
        assert not self._left and not self.fake.rejections
        requests, self._left = list(self.fake.requests), list(self._paths)
        self.fake.requests.clear()
        return sum(map(asks_for_a_summary, requests)), max(each.usage.prompt for each in requests if each.usage)


def asks_for_a_summary(request):
    return b'"compaction_trigger"' in request.raw or bool(ASKS_FOR_A_SUMMARY.search(request.text))


@contextlib.contextmanager
def serving(machine, upstream, **env):
    number = free_port()
    command = [*CTXSNIP, "serve", f"--port={number}", f"--upstream={upstream}"]
    with subprocess.Popen(command, env=machine.env | env, stderr=subprocess.DEVNULL) as proxy:
        try:
            eventually(lambda: is_taken(number))
            yield f"http://127.0.0.1:{number}"
        finally:
            proxy.kill()


def is_taken(number):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", number)) == 0


def claude_through(machine, url):
    tools = json.dumps({"mcpServers": {"ctxsnip": {"type": "http", "url": f"{url}/mcp", "alwaysLoad": True}}})
    machine.call("claude", f"--mcp-config={tools}", "-p", "Read.", ANTHROPIC_BASE_URL=url)


def test_enable_follows_each_sessions_settings_as_they_change(claude, port):  # noqa: F811
    reading = Reading(claude, Anthropic)

    def play(*flags, **env):
        claude.call("claude", *flags, "-p", "Read.", **env)
        compactions, largest = reading.outcome()
        assert not compactions
        return largest

    with serve(reading.fake) as server:
        enable(claude, port, "--upstream", server.url)
        assert play() > SMALL
        if sys.platform == "linux":
            assert play("--autocompact", "100k") < SMALL
        assert play(CLAUDE_AUTOCOMPACT_PCT_OVERRIDE="8") < SMALL
        settings = claude.home / ".claude/settings.json"
        claude.write(settings, json.loads(settings.read_text()) | {"autoCompactWindow": SMALL})
        assert play() < SMALL
        claude.write(claude.project / ".claude/settings.json", {"autoCompactEnabled": False})
        assert play() > SMALL


def test_serve_follows_its_users_settings_for_claude_code(claude):
    reading = Reading(claude, Anthropic)
    with serve(reading.fake) as server, serving(claude, server.url) as url:
        claude_through(claude, url)
        assert reading.outcome()[1] > SMALL
        claude.write(claude.home / ".claude/settings.json", {"autoCompactWindow": SMALL})
        claude_through(claude, url)
        assert reading.outcome()[0] == 0


def test_a_shared_proxy_ignores_its_hosts_settings_and_learns_from_one_compaction(claude):
    reading, token = Reading(claude, Anthropic, files=26), "ann-0123456789abcdef"
    claude.write(claude.home / ".claude/settings.json", {"autoCompactWindow": SMALL})
    with serve(reading.fake) as server, serving(claude, server.url, CTXSNIP_TOKENS=f"ann={token}") as url:
        claude_through(claude, f"{url}/t/{token}")

    assert reading.outcome()[0] == 1


def test_serve_follows_its_users_settings_for_codex(codex):
    reading = Reading(codex, Responses)
    with serve(reading.fake) as server, serving(codex, server.url) as url:
        tools = f'{{url = "{url}/mcp", required = true, omit_tools_from = ["deferred", "code_mode"]}}'
        codex.configure(f'model_context_window = 80000\nopenai_base_url = "{url}/v1"\nmcp_servers.ctxsnip = {tools}')
        codex.call(*EXEC, "Read.")

    assert reading.outcome()[0] == 0


def test_the_claude_agent_sdk_keeps_within_the_window_in_its_options(claude):
    reading = Reading(claude, Anthropic)
    with serve(reading.fake) as server:
        claude.call(sys.executable, "-c", SDK, ANTHROPIC_BASE_URL=server.url)

    assert reading.outcome()[0] == 0


@pytest.mark.parametrize(
    ("limit", "compaction"),
    [
        ({"context": 92_000, "output": 64_000}, {}),
        ({"context": 400_000, "input": 100_000, "output": 8000}, {"reserved": 40_000}),
    ],
    ids=["context", "input"],
)
def test_run_knows_when_opencode_compacts(opencode, limit, compaction):
    reading = Reading(opencode, Chat)
    with serve(reading.fake) as server:
        provider = custom(f"{server.url}/v1", "dummy") | {"models": {"mock": {"limit": limit}}}
        opencode.write(opencode.project / "opencode.json", {"provider": {"lab": provider}, "compaction": compaction})
        opencode.run("opencode", "run", "-m", "lab/mock", "Read.")

    compactions, largest = reading.outcome()
    assert not compactions and 35_000 < largest < 60_000


def test_serve_learns_opencodes_window_from_one_compaction(opencode):
    reading = Reading(opencode, Chat, files=22)
    with serve(reading.fake) as server, serving(opencode, server.url) as url:
        provider = custom(f"{url}/v1", "dummy") | {"models": {"mock": {"limit": {"context": 68_000, "output": 8000}}}}
        tools = {"ctxsnip": {"type": "remote", "url": f"{url}/mcp", "oauth": False}}
        opencode.write(opencode.project / "opencode.json", {"provider": {"lab": provider}, "mcp": tools})
        opencode.call("opencode", "run", "-m", "lab/mock", "Read.")

    assert reading.outcome()[0] == 1


def test_no_event_that_a_hook_gets_holds_a_prompt_up_or_writes_elsewhere(machine, port):  # noqa: F811
    enable(machine, port, "--upstream", machine.env["HTTPS_PROXY"])
    folder = machine.home / ".claude/ctxsnip"
    for event in ("", "[]", '{"session_id": 5}', '{"session_id": ""}', '{"session_id": "../enabled.json"}'):
        machine.call(sys.executable, "-m", "ctxsnip.clients.always_on.wake", folder, "hook", input=event)

    assert json.loads((folder / "enabled.json").read_text())["port"] == port
    assert len(list((folder / "windows").iterdir())) == 2
