"""Under `enable`, a key goes only to the upstream that its shell meant it for, and nothing else is held back."""

import json
import os
import sys

import pytest

from ctxsnip.clients.always_on import shells
from ctxsnip.clients.always_on.record import Installed
from ctxsnip.core.errors import CtxsnipError
from tests.clients.machine import eventually
from tests.clients.terminal import Terminal, settle_claude
from tests.clients.test_enable import enable, port  # noqa: F401
from tests.fakes import Anthropic, serve
from tests.fakes.clouds import Bedrock

GATEWAY, OTHER = "https://gateway.example.com", "https://other.example.com"
ASKS = """
import os, sys, urllib.error, urllib.request
key = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
try:
    answer = urllib.request.urlopen(urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/models", None, key))
except urllib.error.HTTPError as error:
    answer = error
open(sys.argv[1], "w").write(str(answer.status))
"""


@pytest.fixture
def gateway(claude, port):  # noqa: F811
    """The upstream, which only a variable of the shell chose. The machine's own shell names another."""
    with serve(fake := Anthropic()) as server:
        enable(claude, port, ANTHROPIC_BASE_URL=server.url)
        settle_claude(claude)
        server.fake = fake
        yield server


def keys_at(server):
    asked = [each.headers for each in server.fake.requests] + [headers for _, _, headers, _ in server.others]
    return {headers["x-api-key"] for headers in asked if "x-api-key" in headers}


def test_the_question_for_the_gateways_models_does_not_carry_another_gateways_key(claude, gateway):
    asks = {"CLAUDE_CODE_ENABLE_GATEWAY_MODEL_DISCOVERY": "1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": None}
    with Terminal(claude, "claude", **asks) as terminal:
        terminal.wait_for("ctxsnip: no requests yet")
        terminal.enter("Hello.")
        terminal.wait_for("blocked by hook")
    assert not keys_at(gateway)

    with Terminal(claude, "claude", ANTHROPIC_BASE_URL=gateway.url, **asks) as terminal:
        terminal.until(lambda: keys_at(gateway))


def test_a_hook_is_judged_by_the_shell_of_the_session_that_started_it(claude, gateway):
    claude.stub("asks", ASKS)
    hooks = json.dumps({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "asks status; true"}]}]}})

    claude.call("claude", "--settings", hooks, "-p", "Hello.", ANTHROPIC_API_KEY="other")
    assert (claude.project / "status").read_text() == "400"
    claude.call("claude", "--settings", hooks, "-p", "Hello.", ANTHROPIC_BASE_URL=gateway.url)
    assert (claude.project / "status").read_text() == "200"
    assert keys_at(gateway) == {"dummy-key"}


def test_a_background_session_is_judged_by_the_shell_of_its_daemon(claude, gateway):
    def held():
        return any("claude daemon stop" in file.read_text() for file in claude.home.glob(".claude/projects/*/*.jsonl"))

    try:
        claude.call("claude", "--bg", "Hello.")
        eventually(lambda: held() or keys_at(gateway))
        assert not keys_at(gateway)
        claude.call("claude", "daemon", "stop", "--any")
        claude.call("claude", "--bg", "Hello.", ANTHROPIC_BASE_URL=gateway.url)
        eventually(lambda: keys_at(gateway))
    finally:
        claude.call("claude", "daemon", "stop", "--any")


def test_sessions_whose_key_goes_where_it_is_meant_to_are_not_held_back(claude, port, gateway):  # noqa: F811
    function = {"BASH_FUNC_other%%": f"() {{  ANTHROPIC_BASE_URL={OTHER} claude\n}}"}
    claude.env = function | claude.env | {"ANTHROPIC_BASE_URL": gateway.url}
    assert "Done." in claude.call("claude", "-p", "Hello.").stdout
    assert "Done." in claude.call("claude", "-p", "Hello.", ANTHROPIC_BASE_URL=f"http://127.0.0.1:{port}").stdout
    assert "Done." in claude.run("sh", "-c", "claude -p Hello.").stdout
    assert (
        "Done." not in claude.run("sh", "-c", "claude -p Hello.", ANTHROPIC_BASE_URL=claude.env["HTTPS_PROXY"]).stdout
    )


def test_a_move_to_a_cloud_holds_nothing_back(claude, gateway):
    del claude.env["ANTHROPIC_API_KEY"], claude.env["ANTHROPIC_BASE_URL"]
    with serve(Bedrock()) as cloud:
        claude.env |= {
            "CLAUDE_CODE_USE_BEDROCK": "1",
            "AWS_BEARER_TOKEN_BEDROCK": "dummy-token",
            "AWS_EC2_METADATA_DISABLED": "true",
            "ANTHROPIC_BEDROCK_BASE_URL": cloud.url,
        }
        assert "Done." in claude.call("claude", "-p", "Hello.").stdout
        assert "Done." in claude.run("claude", "-p", "Hello.").stdout
        assert "holds your prompts" not in claude.ctxsnip("doctor", "claude").stdout


@pytest.mark.parametrize(
    ("prompt", "variables", "passes"),
    [
        (f"Why ANTHROPIC_BASE_URL={OTHER} ?", f"ANTHROPIC_BASE_URL={GATEWAY} PATH=/My Tools", True),
        (f"Why ANTHROPIC_BASE_URL={GATEWAY} ?", "PATH=/bin", False),
        ("Hello.", f"PATH=/bin ANTHROPIC_BASE_URL={OTHER}", False),
        ("Hello.", "", True),
        ("Hello.", None, True),
    ],
    ids=["a prompt names another", "a prompt names ours", "another", "ps shows no variables", "no ps or lsof"],
)
def test_without_proc_the_shell_is_read_from_ps(machine, monkeypatch, prompt, variables, passes):
    if variables is not None:
        machine.stub("lsof", f"print({os.getpid()}); print(4242)")
        machine.stub("ps", f"import sys; print('claude -p', {prompt!r}, {variables!r} * ('-Eww' in sys.argv))")
    Installed(1, GATEWAY, "", [], [], [], from_shell=True).save(machine.state)
    monkeypatch.setenv("PATH", str(machine.bin))
    monkeypatch.setattr(sys, "platform", "darwin")

    if passes:
        shells.check_caller(machine.state, 2, 1, False)
    else:
        with pytest.raises(CtxsnipError, match="ctxsnip run -- claude"):
            shells.check_caller(machine.state, 2, 1, False)
