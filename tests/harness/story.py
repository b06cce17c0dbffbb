"""The story that every client and adapter plays: read three noisy files and a useful one, snip those, recall one."""

from tests.fakes import call, cuts_in, last_result, think

NOISY = ("one", "two", "three")
ANSWER = "The port is wrong."
REQUESTS = 7


def story(read=None, names=NOISY):
    """`read` turns a file name into a client's own call for reading it. Without it, the tool is `read(name)`."""
    ids = []

    def snip(request):
        ids.extend(request.tag_of(f"NOISE-{name}") for name in names)
        return [think(), call("snip", from_=ids[0], to=ids[-1], force=True)]

    reads = [[think(), read(f"{name}.txt") if read else call("read", name=name)] for name in (*names, "useful")]
    return [*reads, snip, lambda _: [think(), call("recall", id=ids[1])], [think(), ANSWER]]


def check_story(fake, requests=None):
    """Check what was sent, by default in all of the fake's requests. No cut may follow the story's own."""
    requests = requests or fake.turns
    before, after, recalled = requests[4:REQUESTS]
    assert not fake.rejections
    assert all(f"NOISE-{name} line 149" in before.text for name in NOISY)
    assert "NOISE" not in after.text
    assert "USEFUL" in after.text
    assert all(f"NOISE-two line {number} " in last_result(recalled) for number in range(150))
    assert "NOISE-one" not in recalled.text
    assert cuts_in(requests) == [5]


def check_stored(text):
    assert all(f"NOISE-{name} line 149" in text for name in NOISY)
    assert "\\n[id:" not in text.replace("\\n\\n[id:", "").partition("ctxsnip_recall")[0]
