"""Claude Code on Amazon Bedrock and Google Vertex AI, through `ctxsnip run`. Every credential here is made up."""

import asyncio
import json
import re
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
from aiohttp.test_utils import make_mocked_request

from ctxsnip.clients import claude_cloud, claude_settings, network
from ctxsnip.clients.plan import Start, Untouched
from ctxsnip.clients.registry import configured, plan_for
from ctxsnip.proxy.bedrock import BedrockTransport
from ctxsnip.proxy.config import ProxyConfig, UnknownRoute
from tests.clients.machine import CTXSNIP
from tests.clients.terminal import Terminal, settle_claude
from tests.fakes import call, fail, last_result, serve
from tests.fakes.clouds import Bedrock, Vertex
from tests.harness.story import ANSWER, check_story, story

PROFILE = "arn:aws:bedrock:ap-south-1:123456789012:application-inference-profile/abc123"
PROXY, GATEWAY = "http://127.0.0.1:1", "https://gateway.example.com/aws"
BEDROCK, VERTEX = {"CLAUDE_CODE_USE_BEDROCK": "1"}, {"CLAUDE_CODE_USE_VERTEX": "1"}
WITH_KEY = BEDROCK | {"AWS_BEARER_TOKEN_BEDROCK": "dummy-token"}
INVOKE = "/model/m/invoke"


@pytest.fixture(autouse=True)
def no_metadata_server(machine):
    machine.env |= {"AWS_EC2_METADATA_DISABLED": "true", "METADATA_SERVER_DETECTION": "none"}


@pytest.fixture
def claude(claude):
    del claude.env["ANTHROPIC_API_KEY"], claude.env["ANTHROPIC_BASE_URL"]
    return claude


def reader(machine):
    return lambda name: call("Read", file_path=str(machine.project / name))


def scripted(turns):
    """At its start the client asks several models for one token, to see which it may use."""
    return lambda request: turns.pop(0) if turns and request.body.get("tools") else "Done."


def main_turns(fake):
    return [each for each in fake.turns if each.body.get("tools")]


def test_signed_requests_are_signed_again_as_the_clients_profile_and_the_secret_goes_nowhere(claude):
    claude.write(claude.home / ".aws/config", "[default]\nregion = eu-west-3\n[profile work]\nregion = ap-south-1\n")
    claude.write(
        claude.home / ".aws/credentials", "[work]\naws_access_key_id = WORK\naws_secret_access_key = dummy-1\n"
    )
    claude.env |= {"AWS_ACCESS_KEY_ID": "OTHER", "AWS_SECRET_ACCESS_KEY": "dummy-2"}
    claude.env["CLAUDE_ENV_FILE"] = str(claude.write(claude.home / "my env.sh", "export FROM_FILE=kept"))
    hook = 'echo "$ANTHROPIC_BEDROCK_BASE_URL" > url.txt; echo "export FROM_HOOK=kept" >> "$CLAUDE_ENV_FILE"'
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": hook}]}]}
    look = "cat url.txt; env > env.txt; ps -ww -o args= -p $PPID -p $$ > args.txt"
    *start, end = story(reader(claude))
    fake = Bedrock(
        scripted([*start, call("Bash", command=look), end]),
        keys={"WORK": "dummy-1"},
        region="ap-south-1",
        profiles={PROFILE: "anthropic.claude-opus-5-6"},
    )
    with serve(fake) as server:
        env = BEDROCK | {"ANTHROPIC_BEDROCK_BASE_URL": server.url, "AWS_PROFILE": "work", "ANTHROPIC_MODEL": PROFILE}
        claude.write(claude.home / ".claude/settings.json", {"env": env, "hooks": hooks})
        done = claude.ctxsnip("run", "--sign-aws", "claude", "-p", "Why?", "--allowedTools=Bash")

    check_story(fake, main_turns(fake)[:7])
    assert ANSWER in done.stdout and "1 cut" in done.stderr
    assert fake.questions and not server.others
    assert fake.last.usage.read > 0
    [secret], [log] = re.findall("[0-9a-f]{48}", (claude.project / "url.txt").read_text()), claude.logs
    arguments = (claude.project / "args.txt").read_text()
    assert "--mcp-config" in arguments and "/to/bedrock-ctxsnip-xxxx" in last_result(fake.last)
    sent = [f"{each.path} {each.headers} {each.raw}" for each in (*fake.requests, *fake.questions)]
    of_commands = (claude.project / "env.txt").read_text()
    assert not any(secret in text for text in (*sent, log.read_text(), arguments, done.stderr, of_commands))
    assert {f"ANTHROPIC_BEDROCK_BASE_URL={server.url}", "FROM_FILE=kept", "FROM_HOOK=kept"} <= {*of_commands.split()}
    assert server.url not in arguments
    assert "dummy-1" not in log.read_text()
    assert '"model":"anthropic.claude-opus-5-6"' in log.read_text()


def test_a_bedrock_api_key_is_forwarded_and_a_refusal_inside_the_stream_is_remedied(claude):
    *start, recall, end = story(reader(claude))
    fake = Bedrock(scripted([*start, recall, fail(400, "cache_control is not valid here"), end]), key="dummy-token")
    with serve(fake) as server:
        server.late_errors = True
        env = WITH_KEY | {"ANTHROPIC_BEDROCK_BASE_URL": server.url, "AWS_REGION": "us-east-1"}
        done = claude.run("claude", "-p", "Why?", **env)

    check_story(fake, main_turns(fake))
    assert ANSWER in done.stdout
    assert len(server.refused) == 1
    assert all(each.body["stream"] for each in main_turns(fake))
    assert "dummy-token" not in claude.logs[0].read_text()


def test_vertex_gets_its_token_its_counts_and_the_pruned_history(claude):
    claude.write(claude.project / "long.txt", "word and more of it\n" * 1900 + "x y " * 8000)
    fake = Vertex(scripted(story(reader(claude))), key="dummy-token")
    env = VERTEX | {
        "ANTHROPIC_VERTEX_PROJECT_ID": "project",
        "CLOUD_ML_REGION": "europe-west1",
        "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1",
        "ANTHROPIC_AUTH_TOKEN": "dummy-token",
    }
    with serve(fake) as server:
        done = claude.run("claude", "-p", "Why? @long.txt", ANTHROPIC_VERTEX_BASE_URL=f"{server.url}/v1", **env)

    check_story(fake, main_turns(fake))
    assert ANSWER in done.stdout and not server.others
    assert any("count-tokens" in each.path for each in fake.requests)
    assert "@europe-west1" in claude.logs[0].read_text()


def test_a_subagent_a_resume_and_a_compaction_work_on_bedrock(claude):
    inner = story(reader(claude))
    outer = [call("Agent", description="Look", prompt="Look around.", run_in_background=False)]
    outer += [reader(claude)("one.txt"), "Found.", "<summary>A port.</summary>", call("recall", query="one line 77")]
    fake = Bedrock(lambda asked: scripted(inner if "x-claude-code-agent-id" in asked.headers else outer))
    with serve(fake) as server:
        for args in (["Delegate."], ["--continue", "/compact"], ["--continue", "Show me."]):
            claude.run("claude", "-p", *args, upstream=server.url, **WITH_KEY)

    check_story(fake, [each for each in fake.turns if "x-claude-code-agent-id" in each.headers])
    assert "NOISE-one" not in main_turns(fake)[-2].text
    assert "NOISE-one line 77" in last_result(fake.last)
    assert len(claude.logs) == 2


def test_the_plugin_knows_that_a_cloud_session_passes_through(claude):
    claude.env["ANTHROPIC_API_KEY"] = "dummy-key"
    settle_claude(claude)
    fake = Bedrock(keys={"KEY": "dummy"})
    with serve(fake) as server:
        env = {"AWS_ACCESS_KEY_ID": "KEY", "AWS_SECRET_ACCESS_KEY": "dummy", "ANTHROPIC_BEDROCK_BASE_URL": server.url}
        with Terminal(claude, *CTXSNIP, "run", "--sign-aws", "claude", **BEDROCK, **env) as terminal:
            terminal.wait_for("ctxsnip: no requests yet")
            terminal.enter("Hello.")
            terminal.wait_for("ctxsnip: context")

    assert not fake.rejections


def test_unasked_a_signing_client_starts_untouched_and_the_fake_takes_its_own_signature(claude):
    fake = Bedrock(keys={"KEY": "dummy"})
    env = BEDROCK | {"AWS_ACCESS_KEY_ID": "KEY", "AWS_SECRET_ACCESS_KEY": "dummy"}
    with serve(fake) as server:
        done = claude.run("claude", "-p", "Hello.", ANTHROPIC_BEDROCK_BASE_URL=server.url, **env)

    assert "ctxsnip run --sign-aws claude" in done.stderr and "Done." in done.stdout
    assert not fake.rejections and not claude.logs


def test_only_the_users_own_file_can_ask_for_signing(machine):
    machine.stub("claude")
    machine.env |= BEDROCK | {"ANTHROPIC_BEDROCK_BASE_URL": machine.env["HTTPS_PROXY"]}
    theirs = machine.write(machine.project / ".ctxsnip.toml", "sign_aws = true")

    assert "sign_aws" in machine.run("claude", status=1).stderr

    theirs.unlink()
    machine.write(machine.state / "config.toml", "sign_aws = true")
    assert "/to/bedrock-" in json.loads(machine.run("claude").stdout)["env"]["ANTHROPIC_BEDROCK_BASE_URL"]
    assert "Only `ctxsnip run` signs" in machine.ctxsnip("serve", "--sign-aws", status=1).stderr


def test_doctor_and_enable_say_what_covers_a_cloud_and_start_nothing(machine):
    machine.stub("claude", "import sys; '--version' in sys.argv or open('started', 'w')")
    settings = machine.write(machine.home / ".claude/settings.json", {"env": VERTEX})

    assert "sends nothing there" in " ".join(machine.ctxsnip("doctor", "claude").stdout.split())
    assert "no live check" in machine.ctxsnip("doctor", "claude", "--live", "--yes", status=3).stdout
    assert "ctxsnip run claude" in machine.ctxsnip("enable", "claude", status=1).stderr
    assert json.loads(settings.read_text()) == {"env": VERTEX}
    assert not (machine.project / "started").exists()


@pytest.fixture
def planned(machine, monkeypatch):
    """Work out a start without making it. Return the proxy's settings, the client's path on it, and all its env."""
    monkeypatch.setenv("HOME", str(machine.home))
    monkeypatch.setattr(claude_settings, "MANAGED", machine.home / "managed")

    def plan(env, *args, **start):
        found = plan_for(Start("claude", args, machine.env | env, machine.project, **start))
        command = found.command(PROXY, machine.bin)
        [url] = [value for name, value in command.env.items() if name.endswith("_BASE_URL")]
        inner = env | command.env | network.for_nested_runs(found, PROXY, env)
        return configured(ProxyConfig(), found), url.removeprefix(PROXY), inner, command.args

    return plan


@pytest.mark.parametrize(
    ("env", "path", "target"),
    [
        (WITH_KEY, INVOKE, "https://bedrock-runtime.eu-west-3.amazonaws.com"),
        (WITH_KEY, "/inference-profiles?type=SYSTEM_DEFINED", "https://bedrock.eu-west-3.amazonaws.com"),
        (WITH_KEY | {"AWS_PROFILE": "work"}, INVOKE, "https://bedrock-runtime.ap-south-1.amazonaws.com"),
        (WITH_KEY | {"AWS_PROFILE": "bare"}, INVOKE, "https://bedrock-runtime.us-east-1.amazonaws.com"),
        (WITH_KEY | {"AWS_DEFAULT_REGION": "us-west-2"}, INVOKE, "https://bedrock-runtime.us-west-2.amazonaws.com"),
        (BEDROCK, INVOKE, "https://bedrock-runtime.eu-west-3.amazonaws.com"),
        (WITH_KEY | {"ANTHROPIC_BEDROCK_BASE_URL": GATEWAY}, "/inference-profiles", GATEWAY),
        (VERTEX, "/projects/p/locations/global/x", "https://aiplatform.googleapis.com/v1"),
        (VERTEX, "/projects/p/locations/eu/x", "https://aiplatform.eu.rep.googleapis.com/v1"),
        (VERTEX, "/projects/p/locations/us-east5/x", "https://us-east5-aiplatform.googleapis.com/v1"),
        (VERTEX | {"ANTHROPIC_VERTEX_BASE_URL": GATEWAY}, "/projects/p/locations/eu/x", GATEWAY),
    ],
)
def test_a_request_goes_where_it_would_have_gone_also_from_a_run_inside_a_run(machine, planned, env, path, target):
    saved = "\ufeff[default]\r\nregion = eu-west-3 # Paris\r\n\r\n[profile work]\r\nregion=ap-south-1\r\n"
    machine.write(machine.home / ".aws/config", saved)
    for _ in ("outer", "inner"):
        config, prefix, env, _args = planned(env, sign_aws=True)

        assert config.target(prefix + path, {}) == target + path


@pytest.mark.parametrize(
    ("env", "settings", "start", "said"),
    [
        (BEDROCK, {"awsCredentialExport": "print-keys"}, {"sign_aws": True}, "awsCredentialExport"),
        (WITH_KEY | {"AWS_REGION": "evil.example/"}, {}, {}, "does not look like one"),
        (WITH_KEY | {"ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION": "us-west-2"}, {}, {}, "second region"),
        (WITH_KEY | {"AWS_USE_FIPS_ENDPOINT": "true"}, {}, {}, "ANTHROPIC_BEDROCK_BASE_URL"),
        (WITH_KEY | {"CLAUDE_CODE_USE_MANTLE": "1"}, {}, {}, "Mantle"),
        (WITH_KEY | VERTEX, {}, {}, "both"),
    ],
)
def test_in_doubt_ctxsnip_steps_aside(machine, planned, env, settings, start, said):
    machine.write(machine.home / ".claude/settings.json", settings)

    with pytest.raises(Untouched, match=said):
        planned(env, **start)


@pytest.mark.parametrize("file", ["settings.json", "settings.local.json"])
@pytest.mark.parametrize(
    "name", ["ANTHROPIC_BEDROCK_BASE_URL", "HTTPS_PROXY", "AWS_CONFIG_FILE", "AWS_ENDPOINT_URL_STS"]
)
def test_a_project_may_say_who_signs_but_not_where_that_goes(machine, planned, file, name):
    env = {"AWS_PROFILE": "work", "AWS_REGION": "eu-west-1", name: GATEWAY}
    machine.write(machine.project / ".claude" / file, {"env": env})

    with pytest.raises(Untouched, match=f"sets {name}, and a project"):
        planned(BEDROCK, "-p", sign_aws=True)
    assert planned(BEDROCK | {name: GATEWAY}, "-p", sign_aws=True)[0].signer


@pytest.mark.parametrize(
    ("base", "region", "reached"),
    [
        (None, "us-west-2", "us-west-2"),
        ("eu-central-1", "us-west-2", "eu-central-1"),
        ("eu-west-1", "x.example#", "eu-west-1"),
    ],
)
def test_a_signatures_region_never_changes_an_endpoint_that_the_user_named(planned, base, region, reached):
    host = "https://bedrock-runtime.{}.amazonaws.com".format
    env = BEDROCK | {"AWS_REGION": "eu-west-1", "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION": region}
    config, prefix, *_ = planned(env, sign_aws=True, upstream=base and host(base))
    signed = {"authorization": f"AWS4-HMAC-SHA256 Credential=KEY/20270101/{region}/bedrock/aws4_request"}
    request, upstream = make_mocked_request("POST", prefix + INVOKE, signed), AsyncMock()

    asyncio.run(BedrockTransport(upstream, request, config.target(request.path, {}), b"{}", config).send(None))

    assert upstream.send.call_args.args[1] == host(reached) + INVOKE


@pytest.mark.parametrize(
    ("region", "model", "agent", "passes"),
    [
        ("eu-west-1", "eu.anthropic.m", "a hook", True),
        ("eu-west-1", "global.anthropic.m", "a hook", True),
        ("eu-west-1", "arn:aws:bedrock:eu-west-1:1:application-inference-profile/p", "a hook", True),
        ("eu-west-1", "anthropic.m", "claude-cli/2", True),
        ("eu-west-1", "anthropic.m", "a hook", False),
        ("eu-west-1", "us.anthropic.m", "a hook", False),
        ("eu-west-1", PROFILE, "a hook", False),
        ("ap-northeast-1", "jp.anthropic.m", "a hook", True),
        ("ap-south-1", "apac.anthropic.m", "a hook", True),
        ("ap-south-1", "jp.anthropic.m", "a hook", False),
        ("us-gov-west-1", "us-gov.anthropic.m", "a hook", True),
        ("us-gov-west-1", "us.anthropic.m", "a hook", False),
    ],
)
def test_a_hook_that_may_mean_another_region_is_not_sent_to_this_runs(planned, region, model, agent, passes):
    def take(env):
        config, prefix, *_ = planned(WITH_KEY | {"AWS_REGION": region} | env)
        request = make_mocked_request("POST", f"{prefix}/model/{model}/invoke", {"user-agent": agent})
        BedrockTransport(AsyncMock(), request, config.target(request.path, {}), b"{}", config)

    take({"ANTHROPIC_BEDROCK_BASE_URL": GATEWAY})  # where it would have gone without ctxsnip too
    with nullcontext() if passes else pytest.raises(UnknownRoute, match="set ANTHROPIC_BEDROCK_BASE_URL"):
        take({})


def test_googles_token_goes_to_no_other_provider(planned):
    run = planned(VERTEX)[0]

    for config in (run, ProxyConfig()):
        assert ".googleapis.com/" in config.target("/v1/projects//locations/US-EAST5/x", {})
        for path in ("/v1/publishers/anthropic/models", "/v1/projects/p/locations/x.example%23/x"):
            with pytest.raises(UnknownRoute, match="location"):
                config.target(path, {})
    with pytest.raises(UnknownRoute, match="Vertex"):
        run.target("/v1/messages", {})


def test_without_botocore_the_extra_is_named(planned, monkeypatch):
    monkeypatch.setattr(claude_cloud, "find_spec", lambda _: None)

    with pytest.raises(Untouched, match=r"ctxsnip\[bedrock\]"):
        planned(BEDROCK, sign_aws=True)


def test_an_organisations_base_url_stays(machine, planned):
    machine.write(machine.home / "managed/managed-settings.json", {"env": {"ANTHROPIC_BEDROCK_BASE_URL": GATEWAY}})

    with pytest.raises(Untouched, match="organisation"):
        planned(WITH_KEY)


def test_the_secret_stays_off_the_command_line_also_with_settings_given_there(planned):
    config, prefix, _, args = planned(BEDROCK, "--settings", '{"model": "opus"}', sign_aws=True)

    file = Path(args[-1].removeprefix("--settings="))
    assert prefix not in " ".join(args) + repr(config)
    assert json.loads(file.read_text())["model"] == "opus" and prefix in file.read_text()
    assert file.stat().st_mode & 0o077 == 0
