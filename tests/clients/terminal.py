"""A program in a terminal of its own: type into it, and read its screen.

with Terminal(machine, *CTXSNIP, "run", "--", "claude") as terminal:
    terminal.wait_for(CLAUDE_IS_READY)
    terminal.enter("Hello.")
    terminal.wait_for("Done.")
"""

import json
import os
import re
import signal
import time
from contextlib import suppress

import pexpect
import pyte

CLAUDE_IS_READY = "❯"  # noqa: RUF001
_PATIENCE_SECONDS = 120
# pyte would print or misread these: keyboard protocols, and questions about the terminal's make.
_UNKNOWN = re.compile(r"\x1b\[[<>=][\d;]*[a-zA-Z]|\x1b\[\?[\d;]*(?:[un]|\$p)|\x1b[P_].*?\x1b\\", re.DOTALL)
# pyte has only one screen.
_BACK_TO_MAIN_SCREEN, _CLEAR = "\x1b[?1049l", "\x1b[2J\x1b[H"
_UNFINISHED = re.compile(r"\x1b(\[[^a-zA-Z]*|[P_][^\x1b]*\x1b?)?\Z")


class Terminal:
    # Codex takes an Enter that comes soon after quick typing for part of a paste, but not one after a real paste.
    pastes = False

    def __init__(self, machine, *command, rows=50, columns=160, **env):
        env = {"TERM": "xterm-256color", "LANG": "C.UTF-8", **machine.env, **env}
        env = {name: value for name, value in env.items() if value is not None}
        program, *args = map(str, command)
        self._child = pexpect.spawn(
            program, args, env=env, cwd=machine.project, dimensions=(rows, columns), encoding="utf-8",
            codec_errors="replace",
        )  # fmt: skip
        self.screen = pyte.Screen(columns, rows)
        self.screen.write_process_input = self._child.send  # a program may ask where the cursor is
        self._stream, self._held, self._ended = pyte.Stream(self.screen), "", False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._child.isalive():
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self._child.close(force=True)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def press(self, keys):
        self._child.send(keys)

    def enter(self, line):
        """Type a line, and press Enter once it shows: together, they would be taken for a paste."""
        before = self.text.count(line)
        self.press(f"\x1b[200~{line}\x1b[201~" if self.pastes else line)
        self.until(lambda: self.text.count(line) > before, f"the typed {line!r}")
        self.press("\r")

    def wait_for(self, pattern):
        """Wait for a text or a compiled pattern, and return the match."""
        pattern = re.compile(re.escape(pattern)) if isinstance(pattern, str) else pattern
        return self.until(lambda: pattern.search(self.text), repr(pattern.pattern))

    def until(self, condition, what="the condition"):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (result := condition()):
            assert not self._ended and time.monotonic() < deadline, f"Waited in vain for {what}:\n{self.text}"
            self._read()
        return result

    def exit_status(self):
        """Wait for the program to end."""
        self.until(lambda: self._ended, "the program's end")
        return self._child.wait()

    def _read(self):
        try:
            output = self._held + self._child.read_nonblocking(1 << 16, timeout=0.05)
        except pexpect.TIMEOUT:
            return
        except pexpect.EOF:
            self._ended = True
            return
        end = unfinished.start() if (unfinished := _UNFINISHED.search(output)) else len(output)
        self._held = output[end:]
        self._stream.feed(_UNKNOWN.sub("", output[:end]).replace(_BACK_TO_MAIN_SCREEN, _CLEAR))


def settle_claude(machine):
    """Answer the questions of Claude Code's first start: the theme, the key, and trust in the project."""
    file = machine.home / ".claude.json"
    answers = {
        "hasCompletedOnboarding": True,
        "theme": "dark",
        "customApiKeyResponses": {"approved": [machine.env["ANTHROPIC_API_KEY"][-20:]], "rejected": []},
        "projects": {str(machine.project): {"hasTrustDialogAccepted": True}},
    }
    machine.write(file, (json.loads(file.read_text()) if file.exists() else {}) | answers)


def settle_codex(machine):
    """Answer the questions of Codex's first start: the login, and trust in the project."""
    login = {"auth_mode": "apikey", "OPENAI_API_KEY": machine.env["CODEX_API_KEY"]}
    machine.write(machine.home / ".codex/auth.json", login)
    machine.configure(f'check_for_update_on_startup = false\n[projects."{machine.project}"]\ntrust_level = "trusted"\n')
