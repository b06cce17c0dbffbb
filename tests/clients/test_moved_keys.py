"""A client takes up new settings while it runs. Their key must not go to the upstream of the run's start."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.clients.machine import CTXSNIP
from tests.clients.terminal import Terminal, settle_claude
from tests.fakes import Anthropic, Chat, Responses, serve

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
# Its one provider has the URL in the folder's file `url`. Each of $STEPS is a session and a key.
OPENCODE = r"""
import json, os, sys, urllib.error, urllib.request
if "models" in sys.argv or "debug" in sys.argv:
    model = {"providerID": "lab", "api": {"npm": "@ai-sdk/openai-compatible", "url": open("url").read()}}
    sys.exit(print(json.dumps(model if "models" in sys.argv else {"model": "lab/m"}, indent=2)))
url = json.loads(os.environ["OPENCODE_CONFIG_CONTENT"])["provider"]["lab"]["options"]["baseURL"] + "/chat/completions"
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello."}]}).encode()
for session, key in json.loads(os.environ["STEPS"]):
    headers = {"authorization": f"Bearer {key}", "x-opencode-session-id": session}
    try:
        print(urllib.request.urlopen(urllib.request.Request(url, body, headers)).status)
    except urllib.error.HTTPError as error:
        print(error.code)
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


@sees_processes
def test_a_project_that_empties_the_base_url_keeps_its_key_from_the_users_gateway(machine):
    other = machine.write(machine.home / "other/.claude/settings.json", naming("")).parents[1]
    with serve(fake := Anthropic()) as server:
        machine.write(machine.home / ".claude/settings.json", naming(server.url))
        play(machine, "claude", ("ask", "ours"), ("cd", other), ("ask", "theirs"))

    assert keys(fake) == ["ours"]


def test_a_folder_that_names_no_base_url_changes_nothing(machine):
    with serve(fake := Anthropic()) as server:
        machine.write(machine.project / ".claude/settings.json", naming(server.url))
        play(machine, "claude", ("cd", machine.bin), ("ask", "ours"), ANTHROPIC_BASE_URL=ELSEWHERE)

    assert keys(fake) == ["ours"]


def play_opencode(machine, urls, *args, steps):
    """`urls` gives each session a folder, with that base URL. The one named `project` is that of the start."""
    machine.stub("opencode", OPENCODE)
    folders = {name: machine.write(machine.project.parent / name / "url", url).parent for name, url in urls.items()}
    with closing(sqlite3.connect(machine.write(machine.home / ".local/share/opencode/opencode.db", ""))) as database:
        database.execute("CREATE TABLE session (id, directory)")
        database.executemany("INSERT INTO session VALUES (?, ?)", [(name, str(at)) for name, at in folders.items()])
        database.commit()
    return machine.run("opencode", *args, STEPS=json.dumps(steps)).stdout.split()


def test_opencode_holds_back_the_key_of_a_project_with_another_url(machine):
    with serve(fake := Chat()) as server:
        urls = {"project": server.url, "alike": server.url, "other": ELSEWHERE}
        steps = ("other", "theirs"), ("project", "ours"), ("alike", "second"), ("project", "renewed")
        answers = play_opencode(machine, urls, "serve", steps=steps)

    assert answers == ["400", "200", "200", "200"]
    assert keys(fake) == ["ours", "second", "renewed"]


@pytest.mark.parametrize("order", [("project", "other"), ("other", "project")])
def test_opencode_judges_one_key_apart_in_each_project(machine, order):
    with serve(fake := Chat()) as server:
        urls = {"project": server.url, "other": ELSEWHERE}
        answers = play_opencode(machine, urls, "serve", steps=[(each, "same") for each in order])

    assert dict(zip(order, answers, strict=True)) == {"project": "200", "other": "400"}
    assert keys(fake) == ["same"]


def test_opencode_resumes_a_session_with_the_url_of_its_own_folder(machine):
    with serve(here := Chat()) as first, serve(there := Chat()) as second:
        urls = {"project": first.url, "other": second.url}
        play_opencode(machine, urls, "--session", "other", steps=[("other", "theirs")])

    assert (keys(here), keys(there)) == ([], ["theirs"])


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
