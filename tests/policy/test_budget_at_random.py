"""Whatever an agent does, its budget holds, no request is refused, and it gets to see each result."""

import base64
import contextlib
import random
import re

import pytest

from tests.fakes import Clock, call, think
from tests.harness import ANTHROPIC, DIALECTS, GATEWAY, Client, Library, Proxied, log, noise

PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(600)).decode()
TOO_LARGE = "is too large to fit"


class Headless(Library):
    """Hands over only what is new, and is no model's reply."""

    def __init__(self, fake, store, **options):
        super().__init__(fake, store, headless=True, **options)
        self.handed = 0

    def send(self, body):
        messages = body.pop(self.dialect.key)
        self.session.add(*(each for each in messages[self.handed :] if not self.dialect.from_model(each)))
        self.handed = len(messages)
        return super().send(body)


class NoRecall(Proxied):
    def with_tools(self, body):
        return body


class Run:
    def __init__(self, seed, folder):
        self.dice = dice = random.Random(seed)
        self.dialect, self.budget = dice.choice([*DIALECTS, GATEWAY]), dice.choice([6000, 12_000, 25_000])
        options = {
            "budget": self.budget,
            "tool_kinds": {"Read": "read"},
            "auto": dice.random() < 0.8,
            "cutting": dice.choice(["lean", "balanced", "careful"]),
        }
        door = dice.choice([Library, Library, Headless, Headless, NoRecall])
        if door is not NoRecall:
            options |= {"clock": Clock()} | dice.choice([{}, {"summarise": lambda _: "Much was read."}])
        self.client = Client(door(self.dialect.fake(), str(folder), **options), self.dialect)
        self.client.type("Look into it.")
        self.manual = self.dialect is ANTHROPIC and dice.random() < 0.5
        if self.manual:
            self.client.head |= {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
        self.unread = []

    def play(self, *calls, results=()):
        """The request must show each result of the round before: all of it, or its start and that there is more."""
        client = self.client
        blocks = client.play(think(), *calls, results=results)
        shown = client.sent.text
        for text in self.unread:
            assert text in shown or TOO_LARGE in shown.partition(text[:150])[2], text[:150]
        assert client.sent.usage.prompt <= self.budget and not client.fake.rejections
        return blocks

    def step(self, number):
        dice, client = self.dice, self.client
        names = [f"r{number}x{each}" for each in range(dice.choice([1, 1, 1, 2, 6]))]
        sizes = (round(self.budget * dice.choice([0.03, 0.1, 0.3, 0.3, 1, 2.5, 5]) * dice.random()) for _ in names)
        texts = [dice.choice([log, noise])(name, size) for name, size in zip(names, sizes, strict=True)]
        pictured = self.dialect.name != "chat" and dice.random() < 0.1
        results = [[self.dialect.text(texts[0]), self.dialect.image(PICTURE)], *texts[1:]] if pictured else texts
        self.play(*(call(dice.choice(["Read", "send"]), what=name) for name in names), results=results)
        self.unread = texts
        if dice.random() < 0.2:
            client.door.restart()
        if dice.random() < 0.15:
            self.read_on()
        elif dice.random() < 0.2:
            client.finish()
            self.unread = []

    def read_on(self):
        """A page of recall is never itself too large."""
        client = self.client
        self.play(call("send"), results=["Sent."])
        self.unread = []
        if ids := re.findall(r"recall id (\w+)", client.sent.text):
            self.play(call("recall", id=self.dice.choice(ids)))
            page = self.dialect.content(
                client.history[-1] if self.dialect.name != "anthropic" else client.history[-1]["content"][0]
            )
            self.play(call("send"), results=["Sent."])
            assert (page if isinstance(page, str) else page[0]["text"]) in client.sent.text


# The last two have no recall and manual thinking, so that a long start of a result must fit beside a frozen history.
@pytest.mark.parametrize("seed", [*range(8), 37, 69])
def test_a_budget_holds(seed, tmp_path):
    run = Run(seed, tmp_path)
    with contextlib.closing(run.client.door):
        for number in range(25):
            run.step(number)
        assert run.client.door.warnings == []
