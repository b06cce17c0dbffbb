"""The commands in a real client's shell, and beside its own transcript."""

import json
import shlex

from tests.clients.conftest import claude, codex, machine  # noqa: F401
from tests.clients.machine import CTXSNIP
from tests.clients.test_claude import reader
from tests.clients.test_codex import EXEC, read_with_a_function
from tests.fakes import Anthropic, Responses, call, last_result, serve
from tests.harness.story import story

UNDO = shlex.join([*CTXSNIP, "undo"])


def cut_states(machine, session):  # noqa: F811
    return [each["state"] for each in json.loads(machine.ctxsnip("cuts", session, "--json").stdout)["cuts"]]


def test_claude_undoes_its_own_cut_and_status_sees_a_compaction_and_a_bypass(claude):  # noqa: F811
    fake = Anthropic(story(reader(claude)))
    with serve(fake) as server:

        def ask(prompt, *more):
            done = claude.run("claude", "-p", prompt, "--output-format=json", *more, upstream=server.url)
            return json.loads(done.stdout)["session_id"]

        def in_another_window(_):
            # Its log is now the one written last.
            stranger.write_bytes(claude.logs[0].read_bytes())
            return call("Bash", command=f"touch {shlex.quote(str(stranger))}; {UNDO}")

        session = ask("Why does it fail?")
        stranger = claude.logs[0].with_name("zz-stranger.jsonl")
        fake.script[:] = [in_another_window, "Done."]
        ask("Undo it.", "--resume", session, "--allowedTools=Bash")
        assert f"Conversation {session[:8]} · project · claude · Why does it fail?" in last_result(fake.turns[-1])
        assert "NOISE-two line 149" in fake.turns[-1].text and not fake.rejections
        assert (cut_states(claude, session), cut_states(claude, "zz-stranger")) == (["undone"], ["in force"])
        assert "bypassed" not in claude.ctxsnip("status", session).stdout

        costs = json.loads(claude.ctxsnip("stats", session, "--json").stdout)
        unused = {each["name"] for each in costs["unused_tools"]}
        assert "Edit" in unused and unused.isdisjoint({"Read", "Bash"})
        assert costs["unused_servers"] == costs["cache_breaks"] == []

        claude.ctxsnip("snip", session, *(fake.turns[-1].tag_of(f"NOISE-{name} line 75") for name in ("one", "two")))
        claude.ctxsnip("pin", session, "two.txt")
        ask("Go on.", "--resume", session)
        assert "NOISE-two line 149" in fake.turns[-1].text and "NOISE-one line 75" not in fake.turns[-1].text
        assert not fake.rejections

        ask("/compact", "--resume", session)
        assert "the client has compacted" in claude.ctxsnip("undo", session, status=1).stderr
        ask("Go on.", "--resume", session)
        assert "the client has compacted" in claude.ctxsnip("undo", session, status=1).stderr
        assert "context" in claude.ctxsnip("status", session).stdout

        claude.call("claude", "-p", "Go on.", "--resume", session, ANTHROPIC_BASE_URL=server.url)
        said = claude.ctxsnip("status", CLAUDE_CODE_SESSION_ID=session).stdout
        assert "bypassed ctxsnip" in said and f"ctxsnip run -- claude --resume {session}" in said
        claude.ctxsnip("forget", session, "--yes")
        assert (
            "bypassed ctxsnip" in claude.ctxsnip("status", "--stdin", input=json.dumps({"session_id": session})).stdout
        )


def test_shadow_mode_says_what_it_would_save_though_the_client_pays_for_our_tools(claude):  # noqa: F811
    with serve(Anthropic([*(call("Bash", command=f"seq {at} 3000") for at in range(14)), "Done."])) as server:
        flags = ("--shadow", "--budget=30k", "--upstream", server.url)
        said = claude.ctxsnip("run", *flags, "claude", "-p", "Count.", "--allowedTools=Bash").stderr
    found = json.loads(claude.ctxsnip("stats", "--json").stdout)
    saving = f"would save ${found['shadow_dollars_saved'] + found['dollars_saved']:.2f}"
    assert found["dollars_saved"] < 0 and saving in said
    assert all(saving in claude.ctxsnip(command).stdout for command in ("status", "sessions", "stats"))


def test_codex_undoes_its_own_cut_and_status_sees_a_bypass(codex):  # noqa: F811
    model = ("-m", "gpt-5.5")
    fake = Responses(
        [*story(read_with_a_function)[:5], call("exec_command", cmd=UNDO, yield_time_ms=30_000)], key="dummy-key"
    )
    with serve(fake) as server:
        codex.run(*EXEC, *model, "Why does it fail?", upstream=server.url)
        thread = codex.logs[0].stem
        assert f"Conversation {thread[:8]} · project · codex" in last_result(fake.turns[-1])
        assert "NOISE-two line 149" in fake.turns[-1].text and not fake.rejections
        assert "bypassed" not in codex.ctxsnip("status").stdout

        codex.configure(f'openai_base_url = "{server.url}/v1"')
        codex.call(*EXEC, *model, "resume", thread, "Go on.")
        assert f"ctxsnip run -- codex resume {thread}" in codex.ctxsnip("status").stdout
        assert "has no effect until" in codex.ctxsnip("snip", "--budget", "1k").stdout
