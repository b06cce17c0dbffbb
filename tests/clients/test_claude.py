"""The real Claude Code, through `ctxsnip run`, against a scripted provider."""

import json
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fakes import Anthropic, call, extends, last_result, report, serve, think, tool_names
from tests.harness import noise
from tests.harness.story import REQUESTS, check_story, story

TOOLS = {"mcp__ctxsnip__snip", "mcp__ctxsnip__recall"}
OWN_MCP_SERVER = """
import json, sys
hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "own", "version": "1"}}
results = {"initialize": hello, "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]}}
for asked in map(json.loads, sys.stdin):
    known = asked["method"] in results
    answer = {"result": results[asked["method"]]} if known else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


def reader(machine):
    return lambda name: call("Read", file_path=str(machine.project / name))


def base_url(url, **more):
    return {"env": {"ANTHROPIC_BASE_URL": url, **more}}


def history_bytes(request):
    """The messages as they were sent, less the cache marks that move along with each request."""
    unmarked = re.sub(rb',"cache_control":\{[^}]*\}', b"", request.raw)
    return unmarked[unmarked.index(b'"messages":[') :]


def test_snip_and_recall_survive_a_resume_in_a_new_process(claude):
    fake = Anthropic(story(reader(claude)))
    with serve(fake) as server:
        first = claude.run("claude", "-p", "Why does it fail?", "--output-format=json", upstream=server.url)
        result = json.loads(first.stdout)
        claude.run("claude", "--resume", result["session_id"], "-p", "Go on.", upstream=server.url)

    check_story(fake)
    assert result["result"] == "The port is wrong."
    last, resumed = fake.turns[REQUESTS - 1 :]
    assert extends(resumed, last)
    sent = history_bytes(last)
    assert history_bytes(resumed).startswith(sent[: sent.index(b"NOISE-two line 149")])
    assert resumed.usage.read >= last.usage.prompt
    [log] = claude.logs
    assert "1 cut" in first.stderr
    assert str(log) in first.stderr
    assert "dummy-key" not in log.read_text()
    assert not list(claude.home.rglob("settings*.json"))
    assert "ctxsnip" not in json.loads((claude.home / ".claude.json").read_text()).get("mcpServers", {})


@pytest.mark.parametrize("model", ["opus", "claude-sonnet-4-6"])
def test_instructions_that_came_with_a_snipped_result_stay_but_not_a_changed_files_lines(claude, model):
    claude.write(claude.project / "sub/CLAUDE.md", "RULE: indent with tabs.")
    (claude.project / "one.txt").rename(claude.project / "sub/one.txt")
    read = reader(claude)

    def reformat(_):
        written.write_text("".join(f"REFORMATTED line {number}\n" for number in range(50)))
        os.utime(written, (time.time() + 5,) * 2)
        return read("two.txt")

    write = call("Write", file_path=str(written := claude.project / "new.txt"), content="a")
    fake = Anthropic([write, read("sub/one.txt"), reformat, read("useful.txt")])
    fake.then(lambda r: call("snip", from_=r.tag_of("NOISE-one"), to=r.tag_of("NOISE-two"), force=True), "Found.")
    with serve(fake) as server:
        claude.run("claude", "--model", model, "--allowedTools=Write", "-p", "Look.", upstream=server.url)

    assert not fake.rejections
    assert "REFORMATTED" in fake.turns[3].text and "REFORMATTED" not in fake.last.text
    assert "new.txt changed on disk" in fake.last.text
    assert "RULE: indent" in fake.turns[2].text
    assert "RULE: indent" in fake.last.text
    assert "NOISE-two" not in fake.last.text


def test_a_subagent_snips_its_own_conversation_only(claude):
    read = reader(claude)
    inner = story(read)
    outer = [read("one.txt"), call("Agent", description="Look", prompt="Look around.", run_in_background=False)]

    def model(request):
        turns = inner if "x-claude-code-agent-id" in request.headers else outer
        return turns.pop(0) if turns else "Done."

    fake = Anthropic(model)
    with serve(fake) as server:
        claude.run("claude", "-p", "Delegate.", upstream=server.url)

    subagent = [each for each in fake.turns if "x-claude-code-agent-id" in each.headers]
    parent = [each for each in fake.turns if each not in subagent]
    check_story(fake, subagent)
    assert "The port is wrong." in parent[-1].text
    assert extends(parent[-1], parent[1])
    assert len(claude.logs) == 2


def test_the_clients_compaction_gets_the_pruned_view_and_recall_reaches_behind_it(claude):
    *start, _recall, _end = story(reader(claude))
    fake = Anthropic([*start, "Found it.", "<summary>The port was looked up.</summary>"])
    fake.then(call("recall", query="NOISE-three line 77"), "Here it is.")
    with serve(fake) as server:
        for args in (["Why?"], ["--continue", "/compact"], ["--continue", "Show me."]):
            claude.run("claude", "-p", *args, upstream=server.url)

    compaction, after, recalled = fake.turns[-3:]
    assert not fake.rejections
    assert "Respond with TEXT ONLY" in compaction.text
    assert "NOISE" not in compaction.text
    assert "The port was looked up." in after.text
    assert "NOISE-three line 77 of nothing much" in last_result(recalled)


def test_the_conversation_goes_on_after_an_automatic_compaction(claude):
    read = reader(claude)
    turns = [[think(), read("one.txt")], [think(), read("two.txt")], [think(), read("useful.txt"), report(990_000)]]
    turns += [call("recall", query="NOISE-one line 77"), "Finished."]
    fake = Anthropic(lambda r: "<summary>Files.</summary>" if "Respond with TEXT ONLY" in r.text else turns.pop(0))
    with serve(fake) as server:
        done = claude.ctxsnip("run", "--no-auto", "--upstream", server.url, "--", "claude", "-p", "Why?")

    assert not fake.rejections
    assert done.stdout == "Finished.\n"
    assert "being continued from a previous conversation" in fake.last.text
    assert "NOISE-one line 77 of nothing much" in last_result(fake.last)


def test_requests_of_a_program_that_it_starts_pass_unchanged_and_unlogged(claude):
    body = b'{"model": "m", "max_tokens": 9,   "messages": [{"role": "user", "content": "FROM-A-SCRIPT"}]}'
    script = (
        "import os, urllib.request as r; "
        f"r.urlopen(r.Request(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', {body!r}))"
    )
    claude.write(claude.project / "ask.py", script)
    fake = Anthropic([call("Bash", command=f"{sys.executable} ask.py")])
    with serve(fake) as server:
        claude.run("claude", "--allowedTools", "Bash", "-p", "Run it.", upstream=server.url)

    assert fake.requests[1].raw == body
    [log] = claude.logs
    assert "FROM-A-SCRIPT" not in log.read_text()


def test_the_users_own_flags_keep_their_effect(claude):
    claude.write(claude.project / "secrets/key.txt", "TOP-SECRET")
    fake = Anthropic(
        [call("Read", file_path=str(claude.project / "secrets/key.txt")), call("Bash", command="touch ran")]
    )
    fake.then(call("recall", query="anything"))
    claude.stub("own-server", OWN_MCP_SERVER)
    servers = json.dumps({"mcpServers": {"own": {"command": "own-server", "alwaysLoad": True}}})
    with serve(fake) as server:
        settings = base_url(f"{server.url}/theirs", ANTHROPIC_CUSTOM_HEADERS="x-team: blue")
        claude.write(claude.project / "s.json", {**settings, "permissions": {"deny": ["Read(/secrets/**)"]}})
        flags = [
            "--settings",
            "s.json",
            "--mcp-config",
            servers,
            "--strict-mcp-config",
            "--allowedTools",
            "Bash(touch *)",
        ]
        claude.run("claude", "-p", *flags, "--permission-mode=dontAsk", "--", "--settings is my prompt")

    assert fake.last.path.startswith("/theirs/v1/messages")
    assert fake.last.headers["x-team"] == "blue"
    assert {"mcp__own__ping", *TOOLS} <= set(tool_names(fake.last))
    assert "--settings is my prompt" in fake.last.text
    assert "TOP-SECRET" not in fake.last.text
    assert (claude.project / "ran").exists()
    assert "denied" not in last_result(fake.last)
    assert fake.last.tags


def test_the_upstream_is_the_base_url_that_the_client_would_have_used(claude):
    fake = Anthropic()
    claude.call("git", "init", "-q")
    root, claude.project = claude.project, claude.project / "sub"
    claude.project.mkdir()
    places = {
        "global": claude.home / ".claude.json",
        "user": claude.home / ".claude/settings.json",
        "project": claude.project / ".claude/settings.json",
        "local": root / ".claude/settings.local.json",
    }
    with serve(fake) as server:
        claude.env["ANTHROPIC_BASE_URL"] = f"{server.url}/environment"
        for name, file in places.items():
            claude.write(file, base_url(f"{server.url}/{name}/"))
            claude.call("claude", "-p", "Hello.")
            claude.run("claude", "-p", "Hello.")

    assert [each.path.split("/")[1] for each in fake.turns] == [name for name in places for _ in range(2)]
    assert [bool(each.tags) for each in fake.turns] == [False, True] * len(places)


def test_a_subscription_login_reaches_the_upstream_and_keeps_its_window(claude):
    fake = Anthropic(key="dummy-login")
    with serve(fake) as server:
        login = {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": "dummy-login"}
        done = claude.run("claude", "-p", "Hello.", "--output-format=json", upstream=server.url, **login)

    assert "oauth" in fake.last.headers["anthropic-beta"]
    assert [usage["contextWindow"] for usage in json.loads(done.stdout)["modelUsage"].values()] == [1_000_000]
    assert "dummy-login" not in claude.logs[0].read_text()


def test_an_http_proxy_does_not_come_between_the_client_and_us(claude):
    fake = Anthropic()
    with serve() as company_proxy, serve(fake) as gateway:
        claude.run("claude", "-p", "Hello.", upstream=gateway.url, HTTP_PROXY=company_proxy.url, NO_PROXY=None)

    assert not company_proxy.others
    assert fake.last.tags


def test_several_runs_at_once_keep_apart(claude):
    fakes = [Anthropic(story(reader(claude))) for _ in range(2)]

    def play(fake):
        with serve(fake) as server:
            claude.run("claude", "-p", "Why?", upstream=server.url)

    with ThreadPoolExecutor() as pool:
        list(pool.map(play, fakes))

    for fake in fakes:
        check_story(fake)
    assert len(claude.logs) == 2


def test_a_subcommand_works_as_without_us(claude):
    done = claude.run("claude", "mcp", "list")

    assert "No MCP servers" in done.stdout
    assert not done.stderr


@pytest.mark.parametrize(
    ("chosen", "files"),
    [(["--model", "claude-sonnet-4-6"], 18), ([], 32), (["--autocompact", "150k"], 14)],
    ids=["200,000", "400,000", "set by the user"],
)
def test_it_passes_its_own_window_and_never_compacts(claude, chosen, files):
    for number in range(files):
        claude.write(claude.project / f"part{number}.txt", noise(f"part{number}", 24_000).replace(" 0", "\n0"))
    fake = Anthropic([*(reader(claude)(f"part{number}.txt") for number in range(files)), "Read."], chars_per_token=1.7)
    with serve(fake) as server:
        result = claude.run("claude", *chosen, "-p", "Read them all.", upstream=server.url)

    assert result.stdout == "Read.\n" and not fake.rejections
    assert len(fake.turns) == files + 1 and not any("Respond with TEXT ONLY" in each.text for each in fake.requests)
