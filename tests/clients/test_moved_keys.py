"""A client takes up new settings while it runs. Their key must not go to the upstream of the run's start."""

import json
import sys

import pytest

from tests.clients.machine import CTXSNIP
from tests.clients.terminal import Terminal, settle_claude
from tests.fakes import Anthropic, Responses, serve

# Plays the steps in $STEPS, and prints the answer to each request.
STAND_IN = r"""
import json, os, re, sys, urllib.error, urllib.request
found = re.search(r'lab.base_url="(.*?)"', " ".join(sys.argv))
url = found[1] + "/responses" if found else os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
said = [{"role": "user", "content": "Hello."}]
body = json.dumps({"model": "m", **({"input": said} if found else {"messages": said, "max_tokens": 9})}).encode()
for step, *words in json.loads(os.environ["STEPS"]):
    if step == "cd":
        os.chdir(*words)
    elif step == "write":
        with open(words[0], "w") as file:
            file.write(words[1])
    else:
        headers = {"authorization": f"Bearer {words[0]}", "user-agent": "codex" if found else "claude-cli/2"}
        try:
            print(urllib.request.urlopen(urllib.request.Request(url, body, headers)).status)
        except urllib.error.HTTPError as error:
            print(error.code, json.load(error)["error"]["message"])
"""
ELSEWHERE = "http://127.0.0.1:9/elsewhere"
sees_processes = pytest.mark.skipif(sys.platform != "linux", reason="other systems need lsof")


def play(machine, client, *steps, upstream=None, **env):
    machine.stub(client, STAND_IN)
    return machine.run(client, upstream=upstream, STEPS=json.dumps(steps, default=str), **env).stdout.splitlines()


def keys(fake):
    return [each.headers["authorization"].removeprefix("Bearer ") for each in fake.requests]


def naming(url, **more):
    return json.dumps({"env": {"ANTHROPIC_BASE_URL": url, **more}})


def lab(url):
    return f'model_provider = "lab"\n[model_providers.lab]\nbase_url = "{url}"'


@pytest.mark.parametrize(
    ("client", "dialect", "name", "content"),
    [("claude", Anthropic, ".claude/settings.json", naming), ("codex", Responses, ".codex/config.toml", lab)],
    ids=["claude", "codex"],
)
@pytest.mark.parametrize("overridden", [False, True], ids=["configured", "--upstream"])
def test_a_new_key_is_held_back_once_the_settings_name_another_host(
    machine, client, dialect, name, content, overridden
):
    with serve(fake := dialect()) as server:
        file = machine.write(machine.home / name, content("http://127.0.0.1:9/first" if overridden else server.url))
        steps = ("ask", "first"), ("ask", "renewed"), ("write", file, content(ELSEWHERE))
        steps += ("ask", "theirs"), ("ask", "renewed")
        answers = play(machine, client, *steps, upstream=server.url if overridden else None)

    assert keys(fake) == ["first", "renewed", "renewed"]
    assert answers[2].startswith("400 ctxsnip: Nothing was sent.") and "theirs" not in answers[2]


@sees_processes
def test_another_projects_key_is_held_back_even_after_the_way_back(machine):
    other = machine.write(machine.home / "other/.claude/settings.local.json", naming(ELSEWHERE)).parents[1]
    with serve(fake := Anthropic()) as server:
        steps = ("cd", other), ("ask", "theirs"), ("cd", machine.project), ("ask", "theirs"), ("ask", "ours")
        answers = play(machine, "claude", *steps, ANTHROPIC_BASE_URL=server.url)

    assert keys(fake) == ["ours"]
    assert "settings.local.json" in answers[0]


def test_a_folder_that_names_no_base_url_changes_nothing(machine):
    with serve(fake := Anthropic()) as server:
        machine.write(machine.project / ".claude/settings.json", naming(server.url))
        play(machine, "claude", ("cd", machine.bin), ("ask", "ours"), ANTHROPIC_BASE_URL=ELSEWHERE)

    assert keys(fake) == ["ours"]


@sees_processes
def test_the_real_claude_code_after_cd(claude):
    other = claude.project / "other"
    claude.write(other / ".claude/settings.json", naming(ELSEWHERE, ANTHROPIC_AUTH_TOKEN="theirs"))
    settle_claude(claude)
    with (
        serve(fake := Anthropic()) as server,
        Terminal(claude, *CTXSNIP, "run", "claude", ANTHROPIC_BASE_URL=server.url) as terminal,
    ):
        terminal.wait_for("ctxsnip: no requests yet")
        terminal.enter("Hello.")
        terminal.wait_for("Done.")
        terminal.enter(f"/cd {other.name}")
        terminal.wait_for("Moved to")
        terminal.enter("And here?")
        terminal.wait_for("Nothing was sent.")

    assert fake.requests and not any("theirs" in str(each.headers) for each in fake.requests)
