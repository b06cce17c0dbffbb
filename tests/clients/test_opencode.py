"""The real OpenCode, through `ctxsnip run`, against scripted providers."""

import json
import shlex

import pytest

from tests.fakes import Anthropic, Chat, Responses, call, extends, serve
from tests.harness.story import REQUESTS, check_story, story

# OpenCode takes seconds of CPU to start, and each test starts it several times.
pytestmark = pytest.mark.timeout(400)


def reader(machine):
    return lambda name: call("read", filePath=str(machine.project / name))


def answering_once(machine):
    """Have OpenCode work out its providers for the first start only: that takes as long as a whole story."""
    program, answers = machine.bin / "opencode", shlex.quote(str(machine.home / "answer-"))
    real = shlex.quote(str(program.resolve()))
    program.unlink()
    script = f"""#!/bin/sh
        [ "$1" = run ] && exec {real} "$@"
        [ -e {answers}$1 ] || {{ {real} "$@" > {answers}$1.new && mv {answers}$1.new {answers}$1; }} || exit 1
        cat {answers}$1
    """
    machine.write(program, script).chmod(0o755)


def custom(url, key):
    return {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url, "apiKey": key}, "models": {"mock": {}}}


@pytest.mark.parametrize(
    ("dialect", "model"),
    [(Anthropic, "anthropic/claude-sonnet-5"), (Responses, "openai/gpt-5.5"), (Chat, "lab/mock")],
    ids=["messages", "responses", "chat"],
)
def test_snip_and_recall_survive_a_resume_in_a_new_process(opencode, dialect, model):
    answering_once(opencode)
    fake = dialect(story(reader(opencode)), key="dummy-key")
    with serve(fake) as server:
        providers = {"lab": custom(f"{server.url}/lab", "{env:OPENAI_API_KEY}")}
        providers["anthropic"] = {"options": {"baseURL": f"{server.url}/anthropic/v1"}}
        config = {"$schema": "https://opencode.ai/config.json", "provider": providers}
        config["permission"] = {"*": "ask", "read": "allow"}
        file = opencode.write(opencode.project / "opencode.json", config)
        opencode.env |= {"ANTHROPIC_API_KEY": "dummy-key", "OPENAI_API_KEY": "dummy-key"}
        upstream = f"{server.url}/openai" if dialect is Responses else None
        first = opencode.run("opencode", "run", "-m", model, "Why does it fail?", upstream=upstream)
        opencode.run("opencode", "run", "-m", model, "--continue", "Go on.", upstream=upstream)

    check_story(fake)
    assert "The port is wrong." in first.stdout
    assert extends(fake.turns[REQUESTS], fake.turns[REQUESTS - 1])
    assert {each.path.split("/")[1] for each in fake.requests} == {model.split("/")[0]}
    assert json.loads(file.read_text()) == config
    assert len(opencode.logs) == 1


def test_a_subagent_on_another_provider_has_its_own_key_and_conversation(opencode):
    parent = Chat([call("task", description="Look", prompt="Look around.", subagent_type="finder")], key="key-a")
    subagent = Chat(story(reader(opencode)), key="key-b")
    with serve(parent) as first, serve(subagent) as second:
        config = {
            "model": "a/mock",
            "provider": {"a": custom("{env:UNUSED}", "key-a"), "b": custom(f"{second.url}/v1", "key-b")},
            "agent": {"finder": {"mode": "subagent", "description": "Finds", "model": "b/mock"}},
        }
        opencode.run("opencode", "run", "Delegate.", upstream=first.url, OPENCODE_CONFIG_CONTENT=json.dumps(config))

    check_story(subagent)
    assert not parent.rejections
    assert "The port is wrong." in parent.turns[-1].text
    assert len(opencode.logs) == 2
