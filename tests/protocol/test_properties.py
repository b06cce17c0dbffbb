"""Random histories, snips, rewinds and restarts, against a provider that checks pairing, order and signatures."""

import random

import pytest

from tests.fakes import call, extends, plain, say, think
from tests.harness import ANTHROPIC, DIALECTS, DOORS, GATEWAY, Library, Proxied, dialects, doors, noise, system, text

RULE = "<system-reminder>\nRule {}.\n</system-reminder>"
CHANGED = "<system-reminder>\nNote: /src/{}.py changed on disk. Here are the changes (shown with line numbers):\n"


class Walk:
    def __init__(self, client, seed):
        self.client, self.random, self.count = client, random.Random(seed), 0
        # Whether anything has happened that may change what was sent before.
        self.may_cut, self.previous, self.texts, self.lines, self.kept = True, None, {}, {}, []

    def fresh(self):
        self.count += 1
        return f"n{self.count}x"

    def ask(self, *parts):
        cuts = [cut.uuid for cut in self.client.session.boundaries()]
        thought = [think(self.fresh())] if self.random.random() < 0.7 else []
        calls = self.client.ask(*thought, *parts)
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
            blocks.append(self.client.result(each, self.texts[name] + inside))
        if self.random.random() < 0.15:
            blocks.append(text(self.instruction()))
        if self.random.random() < 0.1:
            blocks.append(text(f"Typed {self.fresh()}."))
        for group in [[block] for block in blocks] if self.random.random() < 0.2 else [blocks]:
            self.client.answer(*group)
        self.maybe_system()

    def instruction(self):
        if self.client.dialect is ANTHROPIC and self.random.random() < 0.5:  # its words stay, and its lines may go
            name = self.fresh()
            self.kept.append(CHANGED.format(name))
            self.lines[name] = "\n".join(f"{number}\tline of {name}, formatted" for number in range(60))
            return f"{self.kept[-1]}{self.lines[name]}\n</system-reminder>"
        self.kept.append(RULE.format(self.fresh()))
        return self.kept[-1]

    def maybe_system(self):
        if self.random.random() < 0.15:
            self.client.history.append(system(self.instruction()))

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
        if starts := self.client.starts:
            del self.client.history[self.random.choice(starts[-6:]) :]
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
            for name, original in self.lines.items():
                if f"line of {name}," in str(message) and original not in sent:
                    assert original in session.recall(record.id)


def assert_a_random_conversation_loses_nothing(start, seed):
    client = start(**{"auto": True, "window": 30_000} if seed % 3 == 0 else {})
    if seed % 2 == 0 and client.dialect.needs_breakpoints:
        client.lifetime = "5m"
    client.type("Start.")
    walk = Walk(client, seed)
    moves = {walk.work: 10, walk.talk: 3, walk.snip: 3, walk.by_hand: 1, walk.rewind: 1, walk.restart: 1}
    for move in walk.random.choices(list(moves), list(moves.values()), k=40):
        move()
    walk.check_nothing_is_lost()
    assert not client.fake.rejections and not client.door.warnings


@dialects(*DIALECTS, GATEWAY)
@pytest.mark.parametrize("seed", range(3))
def test_a_random_conversation_breaks_no_rule_and_loses_nothing(start, door, seed):
    assert_a_random_conversation_loses_nothing(start, seed + 1001 * DOORS.index(door))


@dialects(ANTHROPIC)  # it has the most rules to break
@doors(Library, Proxied)
@pytest.mark.parametrize("seed", range(3, 24))
def test_many_more_random_conversations_break_no_rule_and_lose_nothing(start, door, seed):
    assert_a_random_conversation_loses_nothing(start, seed + 1001 * DOORS.index(door))
