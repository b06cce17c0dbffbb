"""What the plugins in the clients ask of the proxy. The real clients play this in tests/clients/test_plugins.py."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from ctxsnip.proxy.server import running
from tests.harness import CHAT, Proxied, client_through, log, post

SECRET = {"x-ctxsnip-secret": "the-secret"}


class WithPlugin(Proxied):
    def restart(self):
        super().restart()
        config = replace(self.proxy.config, plugin_secret="the-secret")
        self._proxy.close()
        self.proxy = self._proxy.enter_context(running(config))
        self.url = self.proxy.url


@pytest.fixture
def window(tmp_path):
    with client_through(WithPlugin, tmp_path / "logs") as client:
        yield client


def asking(window, command=None, **more):
    return {"client": "claude", "session": window.door.name, "command": command, **more}


def ask(window, command=None, **more):
    status, answer, _ = post(window.door.url, "/ctxsnip/plugin", asking(window, command, **more), SECRET)
    assert status == 200, answer
    return json.loads(answer)


def logged(client):
    return Path(client.session.location).read_bytes()


def cut(client, *names):
    client.explore(*names)
    client.snip(f"END-{names[0]}")
    client.ask()


def test_a_cut_is_news_once_and_not_again_after_a_restart(window):
    assert ask(window) == {"conversation": "", "status": "no requests yet", "news": [], "text": ""}
    cut(window, "a", "b")
    [line] = ask(window)["news"]
    assert "2 messages removed" in line
    assert ask(window)["news"] == []

    window.door.restart()
    resumed = ask(window)
    assert resumed["news"] == [] and "last cut freed" in resumed["status"]
    window.type("Go on.")
    window.ask()
    assert window.visible == "b"


def test_a_cut_that_comes_before_the_first_glance_is_news_too(window):
    cut(window, "a", "b")
    assert len(ask(window)["news"]) == 1


def test_a_plugin_that_shows_warnings_hears_of_each_once(tmp_path):
    (tmp_path / "file").touch()
    with client_through(WithPlugin, tmp_path / "file/logs") as window:
        window.explore("a")
        assert ask(window)["news"] == []
        assert ask(window, warns=True)["news"] == [f"warning: {each}" for each in window.door.warnings] != []
        assert ask(window, warns=True)["news"] == []


def test_a_command_changes_its_own_conversation_only(window):
    cut(window, "a", "b")
    mine, history = window.door.name, window.history
    window.door.switch_to("later")
    window.history = []
    cut(window, "c", "d")

    assert "Undid cut" in ask(window, "undo", session=mine)["text"]
    for nobody in ("", mine[:2], "../later", "later\x00"):
        assert "has not passed through" in ask(window, "undo", session=nobody)["text"]
    window.type("Go on.")
    window.ask()
    assert "END-c" not in window.sent.text
    window.door.switch_to(mine)
    window.history = history
    window.type("Go on.")
    window.ask()
    assert "END-a" in window.sent.text


def test_a_session_that_changed_provider_is_steered_where_it_was_answered_last(window, tmp_path):
    cut(window, "a", "b")
    with client_through(WithPlugin, tmp_path / "logs", dialect=CHAT) as other:
        cut(other, "c", "d")
        other.door.restart()
        assert ask(other, "undo")["conversation"].endswith(".chat")
        other.type("Go on.")
        other.ask()
        assert "END-c" in other.sent.text


def test_snip_now_takes_what_is_stale_and_is_not_announced_twice(window):
    window.type("Find the bug.")
    for turn in range(6):
        for name in "abcdefgh":
            window.run("Bash", log(f"{turn}-{name}"), command=f"make {turn}-{name}")
        window.finish()
    window.ask()
    before = logged(window)
    assert "Would free" in ask(window, "snip --dry-run")["text"]
    assert "Nothing was done" in ask(window, "snip --dryrun")["text"] and logged(window) == before
    assert "Made cut" in ask(window, "snip")["text"]
    assert ask(window)["news"] == []
    window.type("Go on.")
    window.ask()
    assert log("0-b") not in window.sent.text
    assert "paused" in ask(window, "pause")["status"]


@pytest.mark.parametrize("typed", ['"my notes.md"', "'my notes.md'", '@"my notes.md"', "it's.md", "a\\b.md"])
def test_a_path_is_taken_as_typed(window, tmp_path, typed):
    (tmp_path / (name := typed.strip("@\"'"))).touch()
    window.explore("a")
    assert f"Pinned {name}:" in ask(window, f"pin {typed}", folder=str(tmp_path))["text"]


@pytest.mark.parametrize("typed", ["undo a b", "pin", "pause now", "pin --remove x", "udno", "\x1b[2J"])
def test_a_slip_changes_nothing_and_shows_how_it_goes(window, typed):
    cut(window, "a", "b")
    before = logged(window)
    text = ask(window, typed)["text"]
    assert "\n/ctxsnip " in text and "\x1b" not in text
    assert logged(window) == before


def test_only_a_local_program_with_the_secret_is_answered(window, client):
    cut(window, "a", "b")
    before, url = logged(window), window.door.url
    foreign = ({"origin": "https://example.com"}, {"host": "example.com"})
    for headers in ({}, {"x-ctxsnip-secret": "the-secre"}, *(SECRET | each for each in foreign)):
        assert post(url, "/ctxsnip/plugin", asking(window, "undo"), headers)[0] == 403
    assert post(url, "/ctxsnip/plugin", asking(window, "undo"), SECRET, "GET")[0] == 405
    for body in (b"", b"[]", b"\xff", b'{"client": "claude", "session": 1}'):
        assert post(url, "/ctxsnip/plugin", body, SECRET)[0] == 400
    # A proxy that gave no plugin a secret has no such address.
    assert post(client.door.url, "/ctxsnip/plugin", asking(window, "undo"), {"x-ctxsnip-secret": ""})[0] == 404
    assert logged(window) == before
