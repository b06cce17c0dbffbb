"""A range's ends only mark places, so they may be out of view."""

import pytest

from tests.fakes import call
from tests.harness import DIALECTS, Library, dialects, doors
from tests.library.test_undo import Headless


@doors(Library)
@pytest.mark.parametrize("gone", ["a", "d", "ad"])
def test_a_range_whose_ends_are_removed_takes_what_lies_between(client, gone):
    client.explore(*"abcdef")
    first, last = (client.sent.tag_of(f"END-{name}") for name in "ad")
    client.snip(*(f"END-{name}" for name in gone))

    answer = client.use("snip", from_=first, to=last)
    assert answer.startswith("Snipped") and "already removed" not in answer
    assert "all of that range is already removed" in client.use("snip", from_=first, to=last)
    assert client.visible == "ef"


@dialects(*DIALECTS)
@pytest.mark.parametrize("by", ["model", "hand"])
def test_also_when_a_headless_session_has_freed_them(tmp_path, dialect, by):
    job = Headless(tmp_path, dialect)
    for name in "abcde":
        job.read(name)
    first, last = (job.fake.last.tag_of(f"END-{name}") for name in "ac")
    job.session.snip(ids=[first, last])
    assert "BEGIN-b" in job.read("f")

    if by == "model":
        job.play(call("snip", from_=first, to=last, force=True))
    else:
        job.session.snip(first, last)
    sent = job.read("g")
    assert [name for name in "abcdef" if f"BEGIN-{name}" in sent] == ["d", "e", "f"]
