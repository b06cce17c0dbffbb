"""Whoever steers by hand is told what that does to the model's thinking."""

import re

import pytest

from tests.commands.conftest import Commands
from tests.fakes import call, think
from tests.harness import Library, client_through, noise


def ponder(client, *names):
    for name in names:
        (made,) = client.ask(think(noise("thought", 9000)), call("Read", file_path=name))
        client.answer(client.result(made, noise(name)))


@pytest.fixture
def client(tmp_path):
    with client_through(Library, tmp_path) as client:
        client.type("Find the bug.")
        ponder(client, *"abc")
        client.ask()
        client.type("Go on.")
        yield client
    assert not client.fake.rejections


def test_a_snip_says_how_much_thinking_goes_apart_from_what_it_takes(client):
    snipped = client.session.snip(ids=[client.sent.tag_of("END-a")])

    assert snipped.thinking_dropped > 4000
    assert f"drops about {snipped.thinking_dropped:,} tokens of the model's earlier thinking" in snipped.text
    assert 700 < int(re.search(r": about ([\d,]+) tokens", snipped.text)[1].replace(",", "")) < 1300


@pytest.mark.parametrize("way", ["undo", "pin"])
@pytest.mark.parametrize("by", ["library", "command"])
def test_bringing_something_back_says_that_thinking_goes_and_the_context_shrinks(client, tmp_path, way, by):
    name = client.sent.tag_of("END-a")
    client.session.snip(ids=[name])
    ponder(client, *"defghij")
    client.ask()
    before, names = client.session.tokens, [name] if way == "pin" else []

    if by == "library":
        done = getattr(client.session, way)(*names)
        assert f"{done.thinking_dropped:,}" in (said := done.warning)
    else:
        said = Commands(str(tmp_path))(way, *names)
    assert re.search(r"drops about \d+,\d+ tokens of the model's earlier thinking", said)
    assert (
        abs(int(re.search(r"shrinks by about ([\d,]+)", said)[1].replace(",", "")) - before + client.session.tokens) < 3
    )


def test_a_snip_that_makes_the_context_grow_says_so_and_shows_no_negative_size(client):
    name = client.sent.tag_of("END-a")
    client.session.snip(ids=[name])
    ponder(client, *"defghij")
    client.ask()
    client.session.undo()
    before = client.session.tokens

    said = client.session.snip(ids=[name]).text
    assert ("the context grows by about" in said) == (client.session.tokens > before)
    assert not re.search(r"-\d", said)


def test_nothing_is_said_where_no_thinking_goes(client):
    name = client.sent.tag_of("END-a")
    pinned = client.session.pin(name)
    assert (len(pinned), pinned.thinking_dropped, pinned.warning) == (2, 0, "")
    cut = client.session.snip(ids=[name]).boundary
    undone = client.session.undo()
    assert undone == cut and cut == undone and undone.warning == ""
