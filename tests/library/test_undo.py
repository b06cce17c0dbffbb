"""An undo or a pin takes effect at once, and never leaves a conversation that cannot go on."""

import pytest
from click.testing import CliRunner

from ctxsnip import CtxsnipError, Session
from ctxsnip.cli.main import main
from tests.fakes import Anthropic, call, think
from tests.harness import DIALECTS, Library, client_through, dialects, noise, user

WINDOW = 30_000


def command(store, name, *words):
    return CliRunner().invoke(main, [name, "--store", str(store), "talk", *words], catch_exceptions=False)


class Headless:
    def __init__(self, store, dialect):
        self.store, self.dialect, self.fake = store, dialect, dialect.fake()
        self.reopen()
        self.session.add(user("Find the bug."))

    def reopen(self):
        self.session = Session("talk", store=self.store, dialect=self.dialect.name, headless=True)

    def play(self, turn, result=None):
        """Return the text that the model was sent."""
        self.fake.then([think(), turn])
        reply = self.session.send(lambda **request: self.fake.respond(request), self.dialect.head())
        (made,) = self.dialect.calls(self.dialect.said(reply))
        answer = self.session.execute(made) if result is None else self.dialect.result(made, result)
        self.session.add(*self.dialect.answers([answer]))
        return self.fake.last.text

    def read(self, name):
        return self.play(call("Read", file_path=name), noise(name))


@dialects(*DIALECTS)
@pytest.mark.parametrize("stopped", [True, False], ids=["stopped", "running"])
@pytest.mark.parametrize("by", ["model", "hand"])
@pytest.mark.parametrize("way", ["undo", "pin"])
def test_what_a_command_brings_back_is_in_a_headless_sessions_next_request(tmp_path, dialect, way, by, stopped):
    job = Headless(tmp_path, dialect)
    for name in "abc":
        job.read(name)
    tag = job.fake.last.tag_of("END-a")
    if by == "model":
        job.play(call("snip", message_ids=[tag], force=True))
    else:
        job.session.snip(ids=[tag])
    assert not any("BEGIN-a" in job.read(name) for name in "de")

    assert command(tmp_path, way, *([tag] if way == "pin" else [])).exit_code == 0
    if stopped:
        job.reopen()

    assert all(noise("a") in job.read(name) for name in "fg")


def paste(client, turns):
    for number in turns:
        client.type(noise(f"paste{number}", 9000))
        client.ask(think(), "Noted.")


@pytest.fixture
def summaries():
    return []


@pytest.fixture
def compacted(tmp_path, summaries):
    """A conversation of three windows' length, which only its autocompacts have kept going."""
    options = {"auto": True, "window": WINDOW, "summarise": lambda text: summaries.append(text) or "They pasted."}
    with client_through(Library, tmp_path, Anthropic(window=WINDOW), **options) as client:
        paste(client, range(32))
        assert [cut.snip_metadata.trigger for cut in client.session.boundaries()].count("autocompact") >= 2
        yield client


@pytest.fixture
def snipped(tmp_path):
    """Two files, each of which was snipped, and only one of which fits the window."""
    with client_through(Library, tmp_path, Anthropic(window=WINDOW), auto=True, window=WINDOW) as client:
        client.type("Read them.")
        client.tags = []
        for name in "ab":
            client.read(name, size=55_000)
            client.finish()
            client.tags.append(client.sent.tag_of(f"END-{name}"))
            client.session.snip(ids=client.tags[-1:])
        client.finish()
        yield client


def test_an_undo_that_cannot_fit_says_so_and_changes_nothing(compacted):
    before = compacted.session.log()
    with pytest.raises(CtxsnipError, match="too many for a window"):
        compacted.session.undo()
    assert compacted.session.log() == before
    paste(compacted, [40])
    assert not compacted.fake.rejections


def test_the_command_refuses_an_undo_that_cannot_fit(compacted, tmp_path):
    before = compacted.session.log()
    result = command(tmp_path, "undo")
    assert result.exit_code != 0 and "window" in result.output
    compacted.door.restart()
    assert compacted.session.log() == before


@pytest.mark.parametrize("way", ["undo", "pin"])
def test_what_fits_comes_back_and_what_then_does_not_is_refused(snipped, way):
    def bring_back(tag):
        return snipped.session.undo() if way == "undo" else snipped.session.pin(tag)

    bring_back(snipped.tags[1])
    assert noise("b", 55_000) in snipped.finish().text
    before = snipped.session.log()
    with pytest.raises(CtxsnipError, match="window"):
        bring_back(snipped.tags[0])
    assert snipped.session.log() == before
    snipped.finish()
    assert snipped.visible == "b" and not snipped.fake.rejections


def test_what_was_restored_gives_way_before_the_conversation_would_be_refused(snipped):
    snipped.session.undo()
    snipped.read_each(*range(3))
    assert snipped.visible == "b"
    paste(snipped, range(6))
    assert not snipped.fake.rejections and "END-paste5" in snipped.sent.text and snipped.visible == ""


def test_an_undone_autocompact_brings_no_run_of_summaries(tmp_path, summaries):
    options = {"auto": True, "window": WINDOW, "summarise": lambda text: summaries.append(text) or "They pasted."}
    with client_through(Library, tmp_path, Anthropic(window=2 * WINDOW), **options) as client:
        paste(client, range(14))
        assert len(summaries) == 1
        # Only a larger window has room for it.
        client.door.options["window"] = WINDOW * 3 // 2
        client.door.restart()
        assert client.session.undo().snip_metadata.trigger == "autocompact"
        paste(client, [99])
        assert "BEGIN-paste0" in client.sent.text
        paste(client, range(100, 140))
        assert len(summaries) <= 6 and not client.fake.rejections
