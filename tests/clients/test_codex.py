"""The real Codex, through `ctxsnip run`, against a scripted provider."""

import json

import pytest

from tests.clients.machine import log_in_to_chatgpt
from tests.fakes import Responses, call, extends, serve
from tests.harness import noise
from tests.harness.story import REQUESTS, check_story, story

# Its sandbox needs kernel features that containers often lack. The script only reads files.
EXEC = ("codex", "exec", "--skip-git-repo-check", "--sandbox=danger-full-access")


def read_in_javascript(name):
    return call("exec", input=f"text((await tools.exec_command({json.dumps({'cmd': f'cat {name}'})})).output)")


def read_with_a_function(name):
    return call("exec_command", cmd=f"cat {name}")


@pytest.mark.parametrize(
    ("model", "read", "suffix"),
    [((), read_in_javascript, ""), (("-m", "gpt-5.5"), read_with_a_function, "/v1")],
    ids=["default", "gpt-5.5"],
)
def test_snip_and_recall_survive_a_resume_in_a_new_process(codex, model, read, suffix):
    config = (codex.home / ".codex/config.toml").read_text()
    fake = Responses(story(read), key="dummy-key")
    with serve(fake) as server:
        first = codex.run(*EXEC, *model, "Why does it fail?", upstream=server.url + suffix)
        codex.run(*EXEC, *model, "resume", "--last", "Go on.", upstream=server.url + suffix)

    check_story(fake)
    assert first.stdout == "The port is wrong.\n"
    assert "Reconnecting" not in first.stderr
    assert extends(fake.turns[REQUESTS], fake.turns[REQUESTS - 1])
    assert {each.path for each in fake.requests} == {"/v1/responses"}
    assert not server.others
    assert "ctxsnip" not in (codex.home / ".codex/config.toml").read_text().removeprefix(config)


def test_the_configured_provider_becomes_the_upstream(codex):
    fake = Responses(key="lab-key")
    with serve(fake) as server:
        codex.configure(
            f'openai_base_url = "{server.url}/built-in/v1"\n'
            f'[model_providers."my.lab"]\nname = "Lab"\nbase_url = "{server.url}/lab"\nenv_key = "LAB_KEY"\n'
            'query_params = {version = "7"}\n'
            f'[model_providers.other]\nname = "Other"\nbase_url = "{server.url}/other"\nenv_key = "LAB_KEY"'
        )
        codex.write(codex.home / ".codex/lab.config.toml", 'model_provider = "my.lab"')
        codex.run(*EXEC, "Hello.", CODEX_API_KEY="lab-key")
        codex.run(*EXEC, "--profile", "lab", "Hello.", LAB_KEY="lab-key")
        codex.run(
            *EXEC, "-c", f"openai_base_url={server.url}/flag/v1", "--", "-c is my prompt", CODEX_API_KEY="lab-key"
        )

        codex.run(*EXEC, "-c", "model_provider=other", "Hello.", LAB_KEY="lab-key")

    paths = ["/built-in/v1/responses", "/lab/responses?version=7", "/flag/v1/responses", "/other/responses"]
    assert [each.path for each in fake.turns] == paths
    assert all(each.tags for each in fake.turns)
    assert "-c is my prompt" in fake.turns[2].text


def test_a_chatgpt_login_and_its_compressed_requests_reach_the_upstream(codex):
    token = log_in_to_chatgpt(codex)
    fake = Responses(story(read_in_javascript), key=token)
    with serve(fake) as server:
        codex.configure(f'chatgpt_base_url = "{server.url}/backend/"\nopenai_base_url = "{server.url}/backend/codex"')
        codex.run(*EXEC, "Why does it fail?")

    check_story(fake)
    assert fake.last.path == "/backend/codex/responses"
    assert fake.last.headers["chatgpt-account-id"] == "account"
    assert token not in codex.logs[0].read_text()


def test_a_subagent_snips_its_own_conversation_only(codex):
    inner = story(read_in_javascript)
    outer = [call("spawn_agent", task_name="finder", message="Look around.")]

    def model(request):
        if "x-openai-subagent" in request.headers:
            return inner.pop(0)
        return outer.pop(0) if outer else "Done." if "The port is wrong." in request.text else call("wait_agent")

    fake = Responses(model)
    with serve(fake) as server:
        codex.run(*EXEC, "Delegate.", upstream=server.url)

    subagent = [each for each in fake.turns if "x-openai-subagent" in each.headers]
    parent = [each for each in fake.turns if each not in subagent]
    check_story(fake, subagent)
    assert extends(parent[-1], parent[0])
    assert len(codex.logs) == 2


@pytest.mark.parametrize(
    ("chosen", "files"), [((), 24), (("-c", "model_context_window=120000"), 12)], ids=["272,000", "set by the user"]
)
def test_it_passes_its_own_window_and_never_compacts(codex, chosen, files):
    for number in range(files):
        codex.write(codex.project / f"part{number}.txt", noise(f"part{number}", 24_000))
    reads = [read_in_javascript(f"part{number}.txt") for number in range(files)]
    fake = Responses([*reads, "Read."], key="dummy-key", chars_per_token=1.7)
    with serve(fake) as server:
        result = codex.run(*EXEC, *chosen, "Read them all.", upstream=server.url)

    assert result.stdout == "Read.\n" and not fake.rejections and len(fake.turns) == files + 1
    assert not any('"compaction"' in each.headers.get("x-codex-turn-metadata", "") for each in fake.requests)
