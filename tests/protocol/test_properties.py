"""Random histories, snips, rewinds and restarts, against a provider that checks pairing, order and signatures."""

import random

import pytest

from tests.fakes import call, extends, plain, say, think
from tests.harness import Library, client_through, noise, text

RULE = "<system-reminder>\nRule {}.\n</system-reminder>"


class Walk:
    def __init__(self, client, seed):
        self.client, self.random, self.count = client, random.Random(seed), 0
        # Whether anything has happened that may change what was sent before.
        self.may_cut, self.previous, self.texts, self.kept = True, None, {}, []

    def fresh(self):
        self.count += 1
        return f"n{self.count}x"

    def ask(self, *turn):
        cuts = [cut.uuid for cut in self.client.session.boundaries()]
        calls = self.client.ask(*[think(self.fresh())] * (self.random.random() < 0.7), *turn)
        if not self.may_cut and cuts == [cut.uuid for cut in self.client.session.boundaries()]:
            assert extends(self.client.sent, self.previous)
        self.may_cut, self.previous = False, self.client.sent
        return calls

    def work(self):
        calls = self.ask(*(call("Read", path=self.fresh()) for _ in range(self.random.choice([1, 1, 3]))))
        blocks = []
        for each in calls:
            name = self.fresh()
            self.texts[name] = noise(name, self.random.choice([20, 900, 9000]))
            inside = "\n\n" + self.instruction() if self.random.random() < 0.1 else ""
            blocks.append({"type": "tool_result", "tool_use_id": each["id"], "content": self.texts[name] + inside})
        blocks += [text(self.instruction())] * (self.random.random() < 0.15)
        blocks += [text(f"Typed {self.fresh()}.")] * (self.random.random() < 0.1)
        for group in [[block] for block in blocks] if self.random.random() < 0.2 else [blocks]:
            self.client.answer(*group)
        self.maybe_system()

    def instruction(self):
        self.kept.append(RULE.format(self.fresh()))
        return self.kept[-1]

    def maybe_system(self):
        if self.random.random() < 0.15:
            self.client.history.append({"role": "system", "content": self.instruction()})

    def talk(self):
        self.ask(say(f"Said {self.fresh()}."))
        self.client.type(f"Typed {self.fresh()}.")
        self.maybe_system()

    def snip(self):
        def choose(request):
            one, other = (self.random.choice(request.tags or ["none"]) for _ in range(2))
            return call("snip", self.random.choice([{"from": one, "to": other}, {"message_ids": [one, other]}]))

        (block,) = self.ask(choose)
        self.client.answer(self.client.door.execute(block))

    def by_hand(self):
        session = self.client.session
        if session.boundaries() and self.random.random() < 0.5:
            session.undo(self.random.choice(session.boundaries()).uuid)
        elif records := session.records():
            session.snip(self.random.choice(records).id, self.random.choice(records).id)
        self.may_cut = True

    def rewind(self):
        history = self.client.history
        if replies := [index for index, message in enumerate(history) if message["role"] == "assistant"]:
            del history[self.random.choice(replies[-6:]) :]
            self.may_cut = True

    def restart(self):
        before = plain(self.client.session.model_view())
        self.client.door.restart()
        assert plain(self.client.session.model_view()) == before

    def check_nothing_is_lost(self):
        self.ask(say("Done."))
        session, sent, held = self.client.session, self.client.sent.text, str(self.client.history)
        assert all(rule in sent for rule in self.kept if rule.split("\n")[1] in held)
        assert plain(session.history()) == plain(self.client.history)
        for record, message in zip(session.records(), session.history(), strict=True):
            for name, original in self.texts.items():
                if original in str(message) and f"END-{name}" not in sent:
                    assert original in session.recall(record.id)


@pytest.mark.parametrize("seed", range(24))
def test_random_conversations(door, seed, tmp_path):
    if door is not Library:
        seed += 1000
    options = {"auto": True, "window": 30_000} if seed % 3 == 0 else {}
    with client_through(door, tmp_path, **options) as client:
        client.marks = seed % 2 == 0
        client.type("Start.")
        walk = Walk(client, seed)
        moves = {walk.work: 10, walk.talk: 3, walk.snip: 3, walk.by_hand: 1, walk.rewind: 1, walk.restart: 1}
        for move in walk.random.choices(list(moves), list(moves.values()), k=40):
            move()
        walk.check_nothing_is_lost()
        assert not client.fake.rejections and not client.door.warnings
