"""An OpenCode session that goes from one provider to another, and so from one log to another."""

import itertools
import time

import pytest

from tests.fakes import call
from tests.harness import ANTHROPIC, CHAT, client_through, noise
from tests.proxy.test_plugin import WithPlugin, ask


@pytest.fixture
def sides(tmp_path, monkeypatch):
    """One session at each provider, after a turn at the first. The clock moves with every look, so no times tie."""
    ticks = itertools.count(time.time(), 0.002)
    monkeypatch.setattr(time, "time", lambda: next(ticks))
    with (
        client_through(WithPlugin, tmp_path / "logs", dialect=CHAT) as first,
        client_through(WithPlugin, tmp_path / "logs", dialect=ANTHROPIC) as second,
    ):
        for each in (first, second):
            each.door.name, each.door.extra_headers = None, {"x-opencode-session-id": "ses_1"}
            each.type("Find the bug.")
        first.read("a.py")
        first.finish()
        yield first, second


def command(side, words):
    side.door.restart()
    return ask(side, words, client="opencode", session="ses_1")["text"]


def switch_to(side):
    side.history.append({"role": "assistant", "content": f"Said elsewhere, after {len(side.history)}."})
    side.type("Go on.")


def test_a_pause_follows_the_session_and_so_does_its_end(sides):
    first, second = sides
    command(first, "pause")

    switch_to(second)
    second.finish()
    assert "paused" in command(second, "status")
    assert "Resumed." in command(second, "resume")

    switch_to(first)
    first.finish()
    assert "paused" not in command(first, "status")


def test_a_pause_follows_the_session_back_when_the_other_providers_turn_is_undone(sides):
    first, second = sides
    switch_to(second)
    second.finish()
    command(second, "pause")

    first.door.restart()
    first.history.pop()
    first.type("Try again.")
    first.finish()
    assert "paused" in command(first, "status")


def test_a_pause_given_before_the_new_providers_first_reply_holds_from_its_next_request(sides):
    first, second = sides
    switch_to(second)
    (made,) = second.ask(lambda _: command(first, "pause") and call("Read", file_path="b"))
    second.answer(second.result(made, noise("b")))
    second.ask()
    assert "paused" in command(second, "status")


def test_a_pinned_file_follows_the_session_and_so_does_its_end(sides):
    first, second = sides
    command(first, "pin a.py")

    switch_to(second)
    second.read_each("a.py", "b.py")
    second.snip("END-a.py", "END-b.py", force=True)
    sent = second.finish().text
    assert noise("a.py") in sent and noise("b.py") not in sent
    command(second, "unpin a.py")

    switch_to(first)
    first.read("c.py")
    first.snip("END-a.py", force=True)
    assert noise("a.py") not in first.finish().text
    assert not (first.fake.rejections or second.fake.rejections)
