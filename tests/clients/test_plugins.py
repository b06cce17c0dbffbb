"""The real clients in a terminal, under `ctxsnip run`: the cut line, the status line, the commands and the exit."""

import json
import re
import shlex

import pytest

from ctxsnip.clients import plugins
from tests.clients.machine import CTXSNIP, free_port
from tests.clients.terminal import Terminal, settle_claude, settle_codex
from tests.clients.test_claude import reader as claude_reader
from tests.clients.test_codex import read_in_javascript
from tests.clients.test_opencode import custom, reader as opencode_reader
from tests.fakes import Anthropic, Chat, Responses, extends, serve, think
from tests.harness.story import ANSWER, check_story, story

pytestmark = pytest.mark.timeout(600)

CUT_LINE = re.compile(r"cut (\w+): \d+ messages removed")
STATUS_LINE = re.compile(r"ctxsnip: context [\d.]+k · .*last cut freed")


class Sitting:
    """Somebody at a client, which talks to a fake provider."""

    def __init__(self, terminal, fake, name="/ctxsnip"):
        self.terminal, self.fake, self._name = terminal, fake, name

    def prompt(self, words):
        """Return the request that it led to."""
        self.fake.then([think(), reply := f"Reply {len(self.fake.turns)}."])
        self.terminal.enter(words)
        self.terminal.wait_for(reply)
        self.settle()
        return self.fake.turns[-1]

    def command(self, words, answer):
        before, requests = self.terminal.text.count(answer), len(self.fake.turns)
        self.terminal.enter(f"{self._name} {words}")
        self.terminal.until(lambda: self.terminal.text.count(answer) > before, answer)
        shown = self.terminal.text
        self.settle()
        assert len(self.fake.turns) == requests
        return shown

    def settle(self):
        self.terminal.until(lambda: not re.search("esc (to )?interrupt", self.terminal.text), "the turn's end")


class SittingAtOpenCode(Sitting):
    def settle(self):
        """An answer is a dialog."""
        if re.search(r"ctxsnip +esc", self.terminal.text):
            self.terminal.press("\r")
            self.terminal.until(lambda: not re.search(r"ctxsnip +esc", self.terminal.text), "the dialog to close")
        super().settle()


def steer(sitting, machine):
    """Go through every command after the story's cut, and return the conversation's id."""
    terminal, fake = sitting.terminal, sitting.fake
    terminal.enter("Why does it fail?")
    cut = terminal.wait_for(CUT_LINE)[1]
    terminal.wait_for(ANSWER)
    sitting.settle()
    check_story(fake)
    [log] = machine.logs
    told = fake.turns[-1]

    sitting.command("status", f"conversation {log.stem[:8]}")
    sitting.command("pin $(touch ran) `touch ran`; touch ran", "Nothing was changed")
    assert extends(sitting.prompt("Go on."), told)

    sitting.command("undo", f"Undid cut {cut}")
    assert "undone" in sitting.command("cuts", "undone")
    undone = sitting.prompt("And now?")
    assert all(f"NOISE-{name} line 149" in undone.text for name in ("one", "two", "three"))

    sitting.command("pause", "Paused.")
    sitting.command("resume", "Resumed.")
    sitting.command(f"snip {undone.tag_of('NOISE-one')} {undone.tag_of('NOISE-three')}", "Snipped ")
    snipped = sitting.prompt("Less, please.")
    assert "NOISE-one" not in snipped.text and "NOISE-three" not in snipped.text

    sitting.command("pin one.txt", "Pinned ")
    pinned = sitting.prompt("With the file.")
    assert "NOISE-one line 149" in pinned.text and "NOISE-three" not in pinned.text

    assert not fake.rejections and not (machine.project / "ran").exists()
    for ours in ("/ctxsnip<", "/ctxsnip ", "Undid cut", "freed, by", "last cut freed", "Paused.", "touch ran"):
        assert not any(ours in each.raw.decode() for each in fake.requests), ours
    return log.stem


def resume_command(terminal):
    assert terminal.exit_status() == 0
    return shlex.split(terminal.wait_for(re.compile(r"Use this one:\n +ctxsnip (.*)"))[1])


def test_claude_code(claude):
    settle_claude(claude)
    own_hook = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}}
    settings = claude.write(claude.home / ".claude/settings.json", own_hook)
    own_plugin = claude.home / "own"
    claude.write(own_plugin / ".claude-plugin/plugin.json", {"name": "own"})
    claude.write(own_plugin / "hooks/hooks.json", json.dumps(own_hook).replace("hooked", "plugged"))
    fake = Anthropic(story(claude_reader(claude)))
    with serve(fake) as server:
        run = (*CTXSNIP, "run", "--upstream", server.url, "claude", "--plugin-dir", own_plugin)
        with Terminal(claude, *run, rows=120) as terminal:
            terminal.wait_for("ctxsnip: no requests yet")
            session = steer(Sitting(terminal, fake), claude)
            terminal.wait_for(STATUS_LINE)
            claude.write(claude.project / ".ctxsnip.toml", 'cuting = "lean"')
            Sitting(terminal, fake).prompt("After a slip.")
            terminal.wait_for("`cuting`")
            (claude.project / ".ctxsnip.toml").unlink()
            terminal.enter("/exit")
            again = resume_command(terminal)
            assert re.search(r"this conversation has (saved|lost) \$", terminal.text)
        assert again == ["run", "--upstream", server.url, "claude", "--resume", session]
        assert (claude.project / "hooked").exists() and (claude.project / "plugged").exists()
        assert json.loads(settings.read_text()) == own_hook

        claude.write(settings, {"statusLine": {"type": "command", "command": "echo my own line"}})
        # The copy that `enable` installs gives way to this run's.
        plugins.write("claude", claude.home / ".claude/skills/ctxsnip", f"http://127.0.0.1:{free_port()}", "secret")
        with Terminal(claude, *CTXSNIP, *again, rows=120) as terminal:
            terminal.wait_for("my own line")
            sitting, last = Sitting(terminal, fake), fake.turns[-1]
            sitting.command("pause", "Paused.")
            assert extends(sitting.prompt("Back again."), last)
            assert "Undid cut" not in fake.last.text
            terminal.enter("/clear")
            terminal.until(lambda: "Back again." not in terminal.text)
            sitting.command("undo", "has not passed through ctxsnip yet")
            terminal.until(lambda: not (STATUS_LINE.search(terminal.text) or CUT_LINE.search(terminal.text)))
            terminal.enter("/exit")
            resume_command(terminal)
            assert "nothing new was cut, with 1 earlier cut still in force" in terminal.text


def test_claude_code_goes_on_when_the_plugin_finds_no_proxy(claude):
    settle_claude(claude)
    fake = Anthropic()
    with serve(fake) as server:  # which answers the model's requests, and none of the plugin's
        plugins.write("claude", folder := claude.home / "plugin", server.url, "secret")
        with Terminal(claude, claude.bin / "claude", "--plugin-dir", folder, ANTHROPIC_BASE_URL=server.url) as terminal:
            terminal.wait_for("ctxsnip: no answer from the proxy")
            sitting = Sitting(terminal, fake)
            sitting.command("undo", "the proxy does not answer")
            assert "/ctxsnip" not in sitting.prompt("Hello.").text


def test_a_session_cannot_move_to_the_background_where_the_runs_proxy_would_be_gone(claude):
    settle_claude(claude)
    with serve(Anthropic()) as server:
        try:
            with Terminal(claude, *CTXSNIP, "run", "claude", ANTHROPIC_BASE_URL=server.url) as terminal:
                terminal.wait_for("ctxsnip: no requests yet")
                terminal.enter("Hello.")
                terminal.wait_for("Done.")
                terminal.enter("/bg Carry on.")
                terminal.wait_for("Unknown command")
        finally:
            claude.call("claude", "daemon", "stop", "--any")


def test_codex(codex):
    settle_codex(codex)
    own_hook = 'hooks.Stop=[{hooks=[{type="command",command="touch hooked"}]}]'
    fake = Responses(story(read_in_javascript))
    with serve(fake) as server:
        run = (*CTXSNIP, "run", "--upstream", server.url, "--", "codex", "--sandbox=danger-full-access", "-c", own_hook)
        with Terminal(codex, *run, rows=200) as terminal:
            terminal.pastes = True
            terminal.wait_for("Trust all and continue")
            terminal.press("2\r")
            terminal.wait_for("Ask Codex")
            session = steer(Sitting(terminal, fake, "//ctxsnip"), codex)
            terminal.enter("/exit")
            again = resume_command(terminal)
            assert "`recall`" not in terminal.text
        assert again[-3:] == ["codex", "resume", session]
        assert (codex.project / "hooked").exists()

        with Terminal(codex, *CTXSNIP, *again, "-c", own_hook, rows=200) as terminal:  # it asks for no trust again
            terminal.pastes = True
            terminal.wait_for("With the file.")
            terminal.wait_for("Ask Codex")
            Sitting(terminal, fake, "//ctxsnip").command("undo", "Undid cut")


def test_the_resume_command_shows_no_credential_and_the_plugin_can_be_left_out(machine):
    machine.stub("claude", "import sys; print('plugged in:', any('--plugin-dir' in each for each in sys.argv))")
    run = (*CTXSNIP, "run", "--no-plugin", f"--upstream=http://me:hunter2@127.0.0.1:{free_port()}", "claude")
    with Terminal(machine, *run) as terminal:
        assert resume_command(terminal) == ["run", "--no-plugin", "--upstream=URL", "claude", "--resume", "ID"]
        assert "plugged in: False" in terminal.text and "hunter2" not in terminal.text


def test_a_clients_shell_is_told_the_folder_of_the_logs(machine):
    machine.stub("claude")
    seen = json.loads(machine.ctxsnip("run", "--store", "logs", "claude").stdout)["env"]
    assert seen["CTXSNIP_STORE"] == str(machine.project / "logs")


def test_run_takes_no_upstream_from_a_file_or_a_variable(machine):
    post = "urlopen(Request(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', data, {'x-api-key': 'k'}))"
    body = json.dumps({"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}).encode()
    machine.stub("agent", f"import os\nfrom urllib.request import *\ndata = {body!r}\n{post}")
    with serve(own := Anthropic(["Hello.", "Hello."])) as theirs, serve(gateway := Anthropic()) as other:
        machine.run("agent", ANTHROPIC_BASE_URL=theirs.url, CTXSNIP_UPSTREAM=other.url)
        machine.write(machine.state / "config.toml", f'upstream = "{other.url}"')
        machine.run("agent", ANTHROPIC_BASE_URL=theirs.url)
    assert len(own.requests) == 2 and not gateway.requests


def test_the_codex_hook_lets_a_prompt_through_when_the_proxy_or_its_script_has_gone(machine):
    plugins.write("codex", folder := machine.home / "my plugin", f"http://127.0.0.1:{free_port()}", "secret")
    command = plugins.codex_hooks(folder)["UserPromptSubmit"][0]["hooks"][0]["command"]

    def hook(prompt):
        event = {"session_id": "s", "cwd": "/", "prompt": prompt}
        return machine.call("sh", "-c", command, input=json.dumps(event)).stdout

    assert json.loads(hook("ctxsnip undo is what I would like to talk about")) == {}
    assert "does not answer" in json.loads(hook("//ctxsnip undo"))["reason"]
    (folder / "codex_hook.py").unlink()
    assert hook("Hello.") == ""


def test_opencode(opencode):
    fake = Chat(story(opencode_reader(opencode)))
    with serve(fake) as server:
        config = {"provider": {"lab": custom(server.url, "key")}, "model": "lab/mock"}
        opencode.write(opencode.project / "opencode.json", config)
        own = 'export default { id: "own", tui: async () => { await Bun.write("plugged", "") } }'
        opencode.write(opencode.home / ".config/opencode/own.js", own)
        opencode.write(opencode.home / ".config/opencode/tui.json", {"plugin": ["./own.js"]})
        with Terminal(opencode, *CTXSNIP, "run", "opencode", rows=100) as terminal:
            terminal.wait_for("Ask anything")
            session = steer(SittingAtOpenCode(terminal, fake), opencode)
            terminal.wait_for(STATUS_LINE)
            terminal.press("!")
            terminal.enter(shlex.join([*CTXSNIP, "pause"]))
            terminal.wait_for(f"Conversation {session[:8]}")
            terminal.wait_for("· paused")
            terminal.enter("/exit")
            assert resume_command(terminal) == ["run", "opencode", "--session", session]
    assert (opencode.project / "plugged").exists()
