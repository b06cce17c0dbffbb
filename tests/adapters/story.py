"""Read three noisy files and a useful one, snip the three, recall one."""

from tests.fakes import call, cuts_in, last_result, think

NOISY = ("one", "two", "three")
ANSWER = "The port is wrong."


def story(names=NOISY):
    ids = []

    def snip(request):
        ids.extend(request.tag_of(f"NOISE-{name}") for name in names)
        return [think(), call("snip", from_=ids[0], to=ids[-1], force=True)]

    reads = [[think(), call("read", name=name)] for name in (*names, "useful")]
    return [*reads, snip, lambda _: [think(), call("recall", id=ids[1])], [think(), ANSWER]]


def check_sent(fake):
    before, after, recalled = fake.turns[4:7]
    assert not fake.rejections
    assert all(f"NOISE-{name} line 149" in before.text for name in NOISY)
    assert "NOISE" not in after.text
    assert "USEFUL" in after.text
    assert all(f"NOISE-two line {number} " in last_result(recalled) for number in range(150))
    assert "NOISE-one" not in recalled.text
    assert cuts_in(fake.turns) == [5]


def check_stored(text):
    assert all(f"NOISE-{name} line 149" in text for name in NOISY)
    assert "\\n[id:" not in text.replace("\\n\\n[id:", "").partition("ctxsnip_recall")[0]
