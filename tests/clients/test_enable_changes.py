"""What happens under `enable` while sessions are open: other options, an upgrade, an uninstall, and `disable`."""

import http.client
import json
import os
import shutil
import subprocess
import sysconfig
import threading
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from ctxsnip.clients.always_on import copies
from tests.clients.machine import eventually, free_port
from tests.clients.terminal import CLAUDE_IS_READY, Terminal, settle_claude
from tests.clients.test_claude import reader
from tests.clients.test_enable import enable, files_of, port, project_of, proxy_pid, reboot  # noqa: F401
from tests.fakes import Anthropic, extends, serve
from tests.harness.story import ANSWER, REQUESTS, check_story, story

pytestmark = pytest.mark.timeout(400)

RELEASED = "6970f6f"
HELLO = json.dumps({"model": "claude-sonnet-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]})
HEADERS = {"x-api-key": "dummy-key", "anthropic-version": "2023-06-01", "content-type": "application/json"}


class Install:
    """ctxsnip and what it needs in a virtual environment of its own, as pipx leaves it."""

    def __init__(self, root):
        self.root = root / "venv"
        venv.create(self.root, symlinks=True)
        site = Path(sysconfig.get_path("purelib", vars={"base": self.root}))
        site.rmdir()
        copies.make(root).rename(site)
        for editable in site.glob("*.pth"):
            editable.unlink()
        self.package, self.command = site / "ctxsnip", [self.root / "bin/python", "-m", "ctxsnip"]

    def edit(self, name, old, new):
        text = (self.package / name).read_text()
        assert old in text
        (self.package / name).write_text(text.replace(old, new))

    def take(self, commit):
        """Put another version in its place, and return what puts this one back."""
        old = subprocess.run(["git", "archive", f"{commit}:src"], cwd=Path(__file__).parents[2], capture_output=True)
        if old.returncode:
            pytest.skip("this needs the repository's history")
        aside = self.package.rename(self.root / "aside")
        subprocess.run(["tar", "-x", "-C", self.package.parent], input=old.stdout, check=True)
        return lambda: (shutil.rmtree(self.package), aside.rename(self.package))


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def connect(port):  # noqa: F811
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    connection.connect()
    return connection


def ask(port, connection=None):  # noqa: F811
    connection = connection or connect(port)
    connection.request("POST", "/v1/messages", HELLO, HEADERS)
    return json.load(connection.getresponse())["content"][0]["text"]


def prompt(machine):
    """Run the hook as Claude Code does, and return what it shows."""
    hooks = json.loads((machine.home / ".claude/settings.json").read_text())["hooks"]
    command = hooks["UserPromptSubmit"][0]["hooks"][0]["command"]
    # The outer shell stands for the client, which has ended when this returns.
    done = machine.call(
        "sh", "-c", 'sh -c "$0"; exit $?', command, input='{"session_id": "a"}', ANTHROPIC_BASE_URL=None
    )
    return json.loads(done.stdout).get("systemMessage", "")


class Busy:
    """A provider that holds its first answer back, and users who keep asking meanwhile."""

    def __init__(self):
        self._held, self._release = threading.Event(), threading.Event()
        self.fake = Anthropic(self._answer)

    def _answer(self, _):
        if self._held.is_set():
            return "Quick."
        self._held.set()
        self._release.wait(300)
        return "Slow."

    def _keep_asking(self, port):  # noqa: F811
        answers, kept_alive = [], connect(port)
        while not self._release.wait(0.02):
            answers += [ask(port), ask(port, kept_alive)]
        return answers

    @contextmanager
    def at(self, port):  # noqa: F811
        with ThreadPoolExecutor() as pool:
            slow = pool.submit(ask, port)
            assert self._held.wait(120)
            quick = pool.submit(self._keep_asking, port)
            try:
                yield
            finally:
                self._release.set()
        assert slow.result() == "Slow."
        assert set(quick.result()) == {"Quick."}


def test_other_options_take_effect_and_no_request_fails(machine, port):  # noqa: F811
    busy, other_port = Busy(), free_port()
    with serve(busy.fake) as server:
        enable(machine, port, f"--upstream={server.url}/first", "--cutting=lean", "--no-auto")
        with busy.at(port):
            silent = connect(port)
            done = machine.ctxsnip("enable", "claude", f"--upstream={server.url}/second", "--auto")
            assert ask(port, silent) == "Quick."
            eventually(lambda: busy.fake.last.path.startswith("/second"))
            assert "count first: --cutting=lean --auto" in machine.ctxsnip("config").stdout
            moved = enable(machine, other_port, "--reset")
            assert ask(other_port) == "Quick."

    assert "Options: --cutting=lean --auto\n" in done.stdout and "taken over" in done.stdout
    assert "Options" not in moved.stdout and f"to {server.url}/second" in moved.stdout
    machine.ctxsnip("disable")
    assert proxy_pid(port) is None and proxy_pid(other_port) is None
    assert not files_of(machine)


def test_an_upgrade_takes_over_at_the_next_prompt_unless_it_does_not_start(machine, port, install):  # noqa: F811
    busy = Busy()
    with serve(busy.fake) as server:
        machine.call(*install.command, "enable", "claude", "--yes", f"--port={port}", f"--upstream={server.url}")
        first = proxy_pid(port)
        with busy.at(port):
            assert prompt(machine) == ""
            install.edit("proxy/routes.py", "import asyncio", "import asyncio, no_such_package")
            assert "the earlier version goes on" in prompt(machine)
            assert (prompt(machine), proxy_pid(port)) == ("", first)
            install.edit("proxy/routes.py", "import asyncio, no_such_package", "import asyncio")
            assert "the upgrade is running" in prompt(machine)
            eventually(lambda: proxy_pid(port) not in (first, None))


def test_claude_works_after_an_uninstall_and_gets_its_settings_back(claude, port, install):  # noqa: F811
    fake = Anthropic(story(reader(claude)))
    with serve(fake) as server:
        before = json.dumps({"env": {"ANTHROPIC_BASE_URL": server.url}})
        settings, folder = claude.write(claude.home / ".claude/settings.json", before), claude.home / ".claude/ctxsnip"
        claude.call(*install.command, "enable", "claude", "--yes", f"--port={port}")
        shutil.rmtree(install.root)
        reboot(port)
        claude.call("claude", "-p", "Why does it fail?")
        assert settings.read_text() != before  # it may be an upgrade
        os.utime(folder / "gone", (0, time.time() - 3600))
        claude.call("claude", "--continue", "-p", "Go on.")
        eventually(lambda: not folder.exists())
        assert claude.call("claude", "-p", "Hello.").stdout == "Done.\n"

    check_story(fake, fake.turns[:REQUESTS])
    assert settings.read_text() == before
    assert "ctxsnip" not in json.dumps(fake.last.body["tools"])
    assert proxy_pid(port) is None


@pytest.mark.parametrize("prompted", [True, False], ids=["after a prompt", "at once"])
def test_what_the_released_version_enabled_is_upgraded_and_disabled(machine, port, install, prompted):  # noqa: F811
    before = '{"language": "fran\\u00e7ais",\n\t"hooks": {}}'
    settings = machine.write(machine.home / ".claude/settings.json", before)
    upgrade = install.take(RELEASED)
    with serve(Anthropic()) as server:
        machine.call(*install.command, "enable", "claude", "--yes", f"--port={port}", f"--upstream={server.url}")
        first = proxy_pid(port)
        upgrade()
        if prompted:
            assert "the upgrade is running" in prompt(machine)
            assert proxy_pid(port) != first
            assert str(install.root) not in settings.read_text() + (machine.home / ".claude.json").read_text()
            assert "skills/ctxsnip" in machine.call(*install.command, "enable", "claude", "--yes").stdout
            assert ask(port) == "Done."
    machine.call(*install.command, "disable")

    assert settings.read_text() == before
    assert list((machine.home / ".claude").iterdir()) == [settings]
    assert proxy_pid(port) is None


@pytest.mark.parametrize("gateway", [True, False], ids=["base URL in the settings", "in the shell"])
def test_an_open_session_goes_on_through_another_option_and_disable(claude, port, gateway):  # noqa: F811
    settle_claude(claude)
    *start, recall, end = story(reader(claude))
    fake = Anthropic([*start, "Found it.", "Still here.", "Hello.", recall, end])
    with serve(fake) as server:
        before = json.dumps({"env": {"ANTHROPIC_BASE_URL": server.url}} if gateway else {})
        settings = claude.write(claude.home / ".claude/settings.json", before)
        claude.env["ANTHROPIC_BASE_URL"] = server.url
        enable(claude, port)
        with Terminal(claude, claude.bin / "claude", "--permission-mode=default") as terminal:
            terminal.wait_for(CLAUDE_IS_READY)
            terminal.enter("Why does it fail?")
            terminal.wait_for("ctxsnip: context")
            terminal.wait_for("Found it.")
            enable(claude, port, "--cutting=careful")
            terminal.enter("/ctxsnip cuts")
            terminal.wait_for("in force")
            terminal.enter("Are you there?")
            terminal.wait_for("Still here.")
            assert "stops when the open ones have ended" in claude.ctxsnip("disable").stdout
            terminal.wait_for("unloaded")
            claude.call("claude", "-p", "Hello.")
            terminal.enter("And the second file?")
            terminal.wait_for(ANSWER)
        eventually(lambda: not (claude.home / ".claude/ctxsnip").exists())

    assert not fake.rejections
    assert "NOISE-two" in fake.turns[-1].text and "NOISE-one" not in fake.turns[-1].text
    assert extends(fake.turns[-1], fake.turns[5])
    assert not fake.turns[-3].tags and "mcp__ctxsnip" not in json.dumps(fake.turns[-3].body)
    assert settings.read_text() == before
    assert list(map(project_of, claude.logs)) == [str(claude.project)]
    assert proxy_pid(port) is None


def test_a_copy_that_cannot_run_after_an_uninstall_puts_the_settings_back_at_once(machine, port, install):  # noqa: F811
    settings = machine.write(machine.home / ".claude/settings.json", "{}")
    machine.call(*install.command, "enable", "claude", "--yes", f"--port={port}", "--upstream=http://127.0.0.1:9")
    folder = settings.with_name("ctxsnip")
    shutil.rmtree(install.root)
    shutil.rmtree(next(folder.glob("copies/*/msgspec")))  # as with another version of Python
    reboot(port)

    assert "Start claude again" in machine.call("sh", folder / "start.sh", "hook", status=2).stderr
    assert settings.read_text() == "{}"
