"""The real Claude Code and the real Codex resume what we write, by the very command that we print."""

import json
import shlex
from pathlib import Path

import pytest

from ctxsnip.session import Session
from ctxsnip.transcripts.snipping import export_conversation, snip_transcript
from tests.fakes import Anthropic, Responses, call, report, serve, think
from tests.harness.story import NOISY, story
from tests.transcripts.test_snipping import id_of

CODEX_FLAGS = ("--skip-git-repo-check", "--sandbox=danger-full-access")


@pytest.fixture(autouse=True)
def same_home(machine, scratch_home, monkeypatch):
    monkeypatch.setenv("HOME", str(machine.home))


def claude_reads(machine):
    return lambda name: call("Read", file_path=str(machine.project / name))


def codex_reads(name):
    return call("exec", input=f"text((await tools.exec_command({json.dumps({'cmd': f'cat {name}'})})).output)")


def resume(machine, snipped, server):
    """Run the printed command, with the flags that a run without a terminal needs."""
    if "claude --resume" in snipped.resume:
        return machine.call("sh", "-c", f"{snipped.resume} -p 'Go on.'", ANTHROPIC_BASE_URL=server.url)
    headless = shlex.join(["codex", "-c", f'openai_base_url="{server.url}/v1"', "exec", *CODEX_FLAGS, "resume"])
    return machine.call("sh", "-c", snipped.resume.replace("codex resume", headless) + " 'Go on.'")


def check_resumed(fake, turns_before):
    assert not fake.rejections
    (resumed,) = fake.turns[turns_before:]  # a compaction would be a second request
    assert "NOISE-one" not in resumed.text
    assert "`ctxsnip recall " in resumed.text
    assert all(words in resumed.text for words in ("Why does it fail?", "USEFUL", "The port is wrong.", "Go on."))
    return resumed


def test_claude_code_resumes_a_snipped_transcript_that_was_nearly_full(claude):
    read = claude_reads(claude)
    claude.write(claude.project / "sub/CLAUDE.md", "NESTED-RULE")
    claude.write(claude.project / "sub/four.txt", "NOISE-four")
    claude.write(
        claude.project / ".claude/skills/demo/SKILL.md", "---\nname: demo\ndescription: A demo\n---\nSKILL-BODY"
    )
    script = [
        [think(), read("useful.txt")],
        [think(), read("one.txt"), read("two.txt")],
        [think(), read("sub/four.txt")],
        [think(), call("Skill", skill="demo")],
        [think(), read("three.txt")],
        [think(), "The port is wrong.", report(990_000)],
    ]
    with serve(fake := Anthropic(script)) as server:
        claude.call("claude", "--allowedTools=Skill", "-p", "Why does it fail?", ANTHROPIC_BASE_URL=server.url)
        (path,) = claude.home.glob(".claude/projects/*/*.jsonl")
        snipped = snip_transcript(path, start=id_of(path, "NOISE-one"), end=id_of(path, "NOISE-three"))
        resume(claude, snipped, server)

    resumed = check_resumed(fake, len(script))
    assert Path(snipped.path).parent == path.parent
    assert "NOISE" not in resumed.text
    assert all(words in resumed.text for words in ("NESTED-RULE", "SKILL-BODY"))
    assert resumed.raw.count(b'"signature"') == 1


def test_codex_resumes_a_snipped_rollout_that_was_nearly_full_and_written_elsewhere(codex, tmp_path):
    codex.write(codex.project / "AGENTS.md", "ROOT-RULE")
    script = [[think(), codex_reads(f"{name}.txt")] for name in (*NOISY, "useful")]
    script.append([think(), "The port is wrong.", report(255_000)])
    with serve(fake := Responses(script)) as server:
        codex.call("codex", "-c", f'openai_base_url="{server.url}/v1"', "exec", *CODEX_FLAGS, "Why does it fail?")
        (path,) = codex.home.glob(".codex/sessions/**/*.jsonl")
        ends = {"start": id_of(path, "NOISE-one"), "end": id_of(path, "NOISE-three")}
        resume(codex, snip_transcript(path, **ends, output=tmp_path / "my copy.jsonl"), server)

    resumed = check_resumed(fake, len(script))
    assert "NOISE" not in resumed.text
    assert resumed.text.count("ROOT-RULE") == 1


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_proxied_conversation_goes_on_without_the_proxy_once_exported(request, client):
    machine = request.getfixturevalue(client)
    script = story(claude_reads(machine) if client == "claude" else codex_reads)
    command = ("claude", "-p") if client == "claude" else ("codex", "exec", *CODEX_FLAGS)
    with serve(fake := (Anthropic if client == "claude" else Responses)(script)) as server:
        machine.run(*command, "Why does it fail?", upstream=server.url)
        (log,) = machine.logs
        resume(machine, export_conversation(Session.resume(log)), server)

    assert "\n[id:" not in check_resumed(fake, len(script)).text
