"""The story that every client plays: read three noisy files and a useful one, snip the three, recall one."""

from tests.clients.machine import NOISY
from tests.fakes import call, cuts_in, last_result, think

TURNS = 7


def story(read):
    """`read` turns a file name into the client's own call for reading it."""
    ids = []

    def snip(request):
        ids.extend(request.tag_of(f"NOISE-{name}") for name in NOISY)
        return [think(), call("snip", from_=ids[0], to=ids[-1], force=True)]

    reads = [[think(), read(f"{name}.txt")] for name in (*NOISY, "useful")]
    return [*reads, snip, lambda _: [think(), call("recall", id=ids[1])], [think(), "The port is wrong."]]


def check_story(fake, turns=None):
    turns = (turns or fake.turns)[:TURNS]
    before, after, recalled = turns[4:]
    assert not fake.rejections
    assert all(f"NOISE-{name} line 149" in before.text for name in NOISY)
    assert "NOISE" not in after.text
    assert "USEFUL" in after.text
    assert all(f"NOISE-two line {number} " in last_result(recalled) for number in range(150))
    assert "NOISE-one" not in recalled.text
    assert cuts_in(turns) == [5]
