"""What each client is started with. Stand-ins print their arguments and environment, and send nothing."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from ctxsnip.clients import claude_settings
from ctxsnip.clients.plan import Start, Untouched
from ctxsnip.clients.registry import configured, plan_for
from ctxsnip.proxy.config import ProxyConfig
from tests.clients.machine import CTXSNIP
from tests.clients.test_process import shell
from tests.fakes import Anthropic, Chat, serve

GATEWAY = "http://127.0.0.1:9/gateway"
PROXY = "http://127.0.0.1:1"
ASKS_BOTH = """
import json, os, urllib.request
body = json.dumps({"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}).encode()
for url, key in (("{ANTHROPIC_BASE_URL}/v1/messages", "a"), ("{OPENAI_BASE_URL}/chat/completions", "b")):
    urllib.request.urlopen(urllib.request.Request(url.format(**os.environ), body, {"x-api-key": key}))
"""


@pytest.fixture
def planned(machine, monkeypatch):
    """Work out a start in this process, without making it."""
    monkeypatch.setenv("HOME", str(machine.home))
    monkeypatch.setattr(claude_settings, "MANAGED", machine.home / "managed")

    def plan(program, *args, **env):
        found = plan_for(Start(program, args, {**machine.env, **env}, machine.project))
        return configured(ProxyConfig(), found), found.command(PROXY, machine.bin)

    return plan


@pytest.mark.parametrize("cloud", ["BEDROCK", "FOUNDRY"])
def test_with_a_cloud_provider_claude_starts_untouched_and_the_user_is_told(machine, cloud):
    machine.stub("claude")
    machine.write(machine.home / ".claude/settings.json", {"env": {f"CLAUDE_CODE_USE_{cloud}": 1}})

    done = machine.run("claude", "-p", "Hello.", upstream=GATEWAY)

    assert json.loads(done.stdout)["args"] == ["-p", "Hello."]
    assert "ANTHROPIC_BASE_URL" not in json.loads(done.stdout)["env"]
    assert cloud.title() in done.stderr


def test_an_upstream_that_cannot_take_effect_is_refused(machine):
    machine.stub("claude")

    done = machine.run("claude", "--bg", "Hello.", upstream=GATEWAY, status=1)

    assert "ctxsnip enable claude" in done.stderr
    assert not done.stdout


def test_a_key_in_a_settings_file_reaches_no_command_line_and_its_copy_goes(machine):
    code = (
        "import os, sys; file = sys.argv[3][11:]; print(sys.argv, oct(os.stat(file).st_mode), file, open(file).read())"
    )
    machine.stub("claude", code)
    machine.write(machine.project / "s.json", {"env": {"ANTHROPIC_BASE_URL": GATEWAY, "ANTHROPIC_API_KEY": "hunter2"}})

    command_line, _, rest = machine.run("claude", "--settings", "s.json").stdout.partition(" 0o100600 ")

    assert "hunter2" not in command_line
    assert "hunter2" in rest
    assert not Path(rest.split()[0]).exists()


def test_an_untrusted_project_cannot_redirect_the_key_before_claude_has_asked(machine):
    machine.stub("claude", "import sys; print('flags:', len(sys.argv) - 1)")
    machine.write(machine.project / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": GATEWAY}})
    with shell(machine) as terminal:
        terminal.type(shlex.join([*CTXSNIP, "run", "claude"]) + "\n")
        assert "trust this folder" in terminal.expect("flags: 0")
        trust = {"projects": {str(machine.project): {"hasTrustDialogAccepted": True}}}
        machine.write(machine.home / ".claude.json", trust)
        terminal.type(shlex.join([*CTXSNIP, "run", "claude"]) + "\n")
        assert "ctxsnip: " not in terminal.expect("flags: 4")


def test_defaults_that_a_custom_url_would_switch_off_are_kept_only_for_anthropic(planned):
    streaming = "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING"
    config, command = planned("claude")

    assert config.target("/v1/messages", {}) == "https://api.anthropic.com/v1/messages"
    assert (command.env["ENABLE_TOOL_SEARCH"], command.env[streaming]) == ("true", "1")
    assert command.env["CLAUDE_CODE_GATEWAY_HINT_HEADERS"] == "1"
    assert "ENABLE_TOOL_SEARCH" not in planned("claude", ENABLE_TOOL_SEARCH="false")[1].env
    assert streaming not in planned("claude", ANTHROPIC_BASE_URL=GATEWAY)[1].env


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("managed/managed-settings.json", {"env": {"ANTHROPIC_BASE_URL": GATEWAY}}),
        ("managed/managed-mcp.json", {"mcpServers": {}}),
        (".claude/remote-settings.json", {"permissions": {"deny": ["Bash"]}}),
    ],
)
def test_an_organisations_policy_is_never_overridden(planned, machine, file, content):
    machine.write(machine.home / file, content)

    with pytest.raises(Untouched, match="your organisation"):
        planned("claude")


@pytest.mark.parametrize("saved", ["\ufeff{}", "{}\r\n\r\n", "\n\n{}"])
def test_settings_are_read_as_editors_save_them(planned, machine, saved):
    machine.write(
        machine.home / ".claude/settings.json", saved.format(json.dumps({"env": {"ANTHROPIC_BASE_URL": GATEWAY}}))
    )
    machine.write(machine.home / ".codex/config.toml", saved.format(f'openai_base_url = "{GATEWAY}"'))

    assert planned("claude")[0].upstream == GATEWAY
    assert list(planned("codex")[0].routes.values()) == [GATEWAY]


def test_claudes_flags_choose_which_settings_count(planned, machine):
    machine.write(machine.project / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": f"{GATEWAY}/project"}})
    machine.env["ANTHROPIC_BASE_URL"] = GATEWAY

    assert planned("claude")[0].upstream == f"{GATEWAY}/project"
    assert planned("claude", "--setting-sources", "user,local")[0].upstream == GATEWAY
    assert planned("claude", "--restricted")[0].upstream == GATEWAY
    assert planned("claude", "--", "--restricted")[0].upstream == f"{GATEWAY}/project"


def test_codexs_key_and_chatgpt_login_each_go_to_their_own_provider(planned):
    config, command = planned("codex", OPENAI_BASE_URL=GATEWAY)  # which Codex ignores

    assert command.args[-1] == f'openai_base_url="{PROXY}/v1"'
    assert config.target("/v1/responses", {}) == "https://api.openai.com/v1/responses"
    login = {"chatgpt-account-id": "account"}
    assert config.target("/v1/responses", login) == "https://chatgpt.com/backend-api/codex/responses"


def test_codexs_local_models_go_through_us_too(planned):
    config, command = planned("codex", "--oss", "--local-provider=lmstudio")

    path = command.env["CODEX_OSS_BASE_URL"].removeprefix(PROXY)
    assert config.target(f"{path}/responses", {}) == "http://localhost:1234/v1/responses"


def test_opencodes_providers_each_get_their_own_route_or_are_left_alone(planned, machine):
    apis = [
        ("anthropic", "@ai-sdk/anthropic", ""),
        ("deep", "@ai-sdk/openai-compatible", "https://deep.example"),
        ("google", "@ai-sdk/google", ""),
        ("mixed", "@ai-sdk/openai", "https://one.example"),
        ("mixed", "@ai-sdk/openai", "https://two.example"),
        ("templated", "@ai-sdk/openai-compatible", "https://${ACCOUNT}.example"),
    ]
    models = (json.dumps({"providerID": name, "api": {"npm": npm, "url": url}}, indent=2) for name, npm, url in apis)
    listing = "".join(f"provider/model\n{model}\n" for model in models)
    machine.stub("opencode", f"import sys; print({listing!r} if 'models' in sys.argv else '{{}}')")

    config, command = planned(str(machine.bin / "opencode"))

    providers = json.loads(command.env["OPENCODE_CONFIG_CONTENT"])["provider"]
    paths = {name: each["options"]["baseURL"].removeprefix(PROXY) for name, each in providers.items()}
    targets = {name: config.target(f"{path}/x", {}) for name, path in paths.items()}
    assert targets == {"anthropic": "https://api.anthropic.com/v1/x", "deep": "https://deep.example/x"}
    with pytest.raises(Untouched, match="google"):
        planned(str(machine.bin / "opencode"), "-m", "google/gemini")


def test_any_program_reaches_each_of_its_providers_with_that_providers_key(machine):
    anthropic, openai = Anthropic(key="a"), Chat(key="b")
    with serve(anthropic) as first, serve(openai) as second:
        urls = {"ANTHROPIC_BASE_URL": f"{first.url}/prefix", "OPENAI_API_BASE": f"{second.url}/v4"}
        done = machine.run(sys.executable, "-c", ASKS_BOTH, **urls)

    assert (anthropic.last.path, openai.last.path) == ("/prefix/v1/messages", "/v4/chat/completions")
    assert len(machine.logs) == 2
    assert "nothing was cut" in done.stderr
    assert "--own-tools" in done.stderr


def test_shadow_mode_says_on_exit_what_it_would_have_changed(machine):
    with serve(Anthropic(), Chat()) as server:
        flags = ("--shadow", "--upstream", server.url)
        done = machine.ctxsnip("run", *flags, sys.executable, "-c", ASKS_BOTH, CTXSNIP_BEHIND="")

    assert "(shadow mode: " in done.stderr


def test_a_run_inside_another_goes_straight_to_the_upstream(machine):
    fake = Anthropic()
    with serve(fake, Chat()) as server:
        done = machine.run(*CTXSNIP, "run", sys.executable, "-c", ASKS_BOTH, upstream=server.url)

    assert fake.last.path == "/v1/messages"
    assert "no conversation was logged" in done.stderr.splitlines()[-1]


def test_a_warning_waits_until_the_program_has_ended(machine):
    in_the_way = machine.write(machine.home / "file", "")
    code = ASKS_BOTH + "os.write(2, b'last words\\n')"
    with serve(Anthropic(), Chat()) as server:
        done = machine.run(sys.executable, "-c", code, upstream=server.url, CTXSNIP_HOME=str(in_the_way))

    assert done.stderr.startswith("last words\nctxsnip: warning: ")
