"""The rest of docs/recipes.md, with the settings that the page gives. These need `scripts/install-agents --all`."""

import contextlib
import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import openai
import pytest

from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.server import running
from tests.agents.work import TOOLS
from tests.clients.machine import eventually, free_port
from tests.fakes import Anthropic, Chat, call, serve
from tests.harness.story import ANSWER, NOISY, check_story, story

PAGE = Path(__file__).parents[2] / "docs/recipes.md"


def settings(heading, url):
    section = PAGE.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"```(?:json|yaml)\n(.*?)```", section.replace("http://127.0.0.1:8787", url), re.S)


def installed(path):
    if not (TOOLS / path).exists():
        pytest.skip(f"{path} needs scripts/install-agents --all")
    return TOOLS / path


def text_of_file(name):
    lines = (f"NOISE-{name} line {number} of nothing much" for number in range(150))
    return "\n".join(lines) if name in NOISY else "USEFUL: the port is 6543"


@contextlib.contextmanager
def proxy_for(machine, upstream, **config):
    with running(ProxyConfig(upstream=upstream, store=str(machine.state), **config)) as proxy:
        yield proxy.url
        assert not proxy.warnings


@pytest.fixture
def with_node(machine):
    node = shutil.which("node")
    if not node or int(re.search(r"\d+", machine.call(node, "--version").stdout)[0]) < 22:
        pytest.skip("pi and Qwen Code need Node 22 or later")
    (machine.bin / "node").symlink_to(node)
    for name in (*NOISY, "useful"):
        machine.write(machine.project / f"{name}.txt", text_of_file(name))
    return machine


def test_pi(with_node):
    pi, machine = installed("recipes/bin/pi"), with_node
    fake = Anthropic([*story(lambda name: call("read", path=name)), "Still so."])
    with serve(fake) as upstream, proxy_for(machine, upstream.url) as url:
        for name, text in zip(("models.json", "mcp.json"), settings("pi", url), strict=True):
            machine.write(machine.home / ".pi/agent" / name, text)
        command = [pi, "--model", "anthropic/claude-sonnet-4-5", "--print"]
        assert ANSWER in machine.call(*command, "Why does it fail?", PI_OFFLINE="1").stdout
        machine.call(*command, "--continue", "And now?", PI_OFFLINE="1")
    check_story(fake)
    assert "And now?" in fake.last.text and len(machine.logs) == 1


def test_qwen_code(with_node):
    qwen, machine = installed("recipes/bin/qwen"), with_node
    fake = Chat([*story(lambda name: call("read_file", file_path=str(machine.project / name))), "Still so."])
    quiet = {
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
        "memory": {"enableManagedAutoMemory": False},
    }
    with serve(fake) as upstream, proxy_for(machine, upstream.url) as url:
        machine.write(machine.home / ".qwen/settings.json", json.loads(*settings("Qwen Code", url)) | quiet)
        command, env = [qwen, "--auth-type", "openai", "--model", "qwen3-coder-plus"], {"OPENAI_BASE_URL": f"{url}/v1"}
        assert ANSWER in machine.call(*command, "--prompt", "Why does it fail?", **env).stdout
        machine.call(*command, "--continue", "--prompt", "And now?", **env)
    check_story(fake)
    assert "And now?" in fake.last.text and len(machine.logs) == 1


@contextlib.contextmanager
def litellm_before(machine, url):
    config, port = machine.write(machine.project / "litellm.yaml", *settings("LiteLLM in front", url)), free_port()
    command = [installed("litellm/bin/litellm"), "--config", config, "--host", "127.0.0.1", "--port", str(port)]

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    env = machine.env | {"LITELLM_MASTER_KEY": "sk-dummy", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
    with subprocess.Popen(command, env=env, cwd=machine.project) as process:
        try:
            eventually(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def play_the_story(url, model, *, stream):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="sk-dummy", max_retries=0)
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    messages = [{"role": "user", "content": "Why does it fail?"}]
    fields = {
        "model": model,
        "tools": [{"type": "function", "function": {"name": "read", "parameters": schema}}],
        "extra_headers": {"x-ctxsnip-conversation": f"{model}-{stream}".lower()},
    }
    while True:
        if stream:
            with client.chat.completions.stream(messages=messages, **fields) as events:
                reply = events.get_final_completion().choices[0].message
        else:
            reply = client.chat.completions.create(messages=messages, **fields).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for made in reply.tool_calls:
            name = json.loads(made.function.arguments)["name"]
            messages.append({"role": "tool", "tool_call_id": made.id, "content": text_of_file(name)})


@pytest.mark.parametrize("place", ["in front", "behind"])
def test_litellm(machine, place):
    fakes = {"gpt": Chat(), "claude": Anthropic()}
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(serve(*fakes.values())).url
        hops = [lambda to: proxy_for(machine, to, own_tools=True), lambda to: litellm_before(machine, to)]
        for hop in hops if place == "in front" else reversed(hops):
            url = stack.enter_context(hop(url))
        for model, fake in fakes.items():
            for stream in (False, True):
                fake.then(*story()).requests.clear()
                assert play_the_story(url, model, stream=stream) == ANSWER
                check_story(fake)
    assert [log.stem for log in machine.logs] == ["claude-false", "claude-true", "gpt-false", "gpt-true"]
