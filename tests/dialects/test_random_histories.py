"""Seeded random conversations against the strictest servers of OpenAI's formats."""

import random

import pytest

from tests.fakes import Clock, call, extends, results_in, say, think
from tests.harness import CHAT, RESPONSES, Library, Streamed, doors, log

PROVIDERS = {
    "responses": (RESPONSES, {}),
    "deepseek and gemini": (CHAT, {"deepseek": True, "gemini": True}),
    "gemma": (CHAT, {"alternation": "gemma"}),
    "mistral": (CHAT, {"alternation": "mistral"}),
    "claude": (CHAT, {"claude": True}),
}
WINDOW = 16_000
pytestmark = pytest.mark.parametrize(("dialect", "rules"), PROVIDERS.values(), ids=PROVIDERS)


class Story:
    def __init__(self, client, seed, clock):
        self.client, self.random, self.clock = client, random.Random(seed), clock
        self.count = 0
        self.checkpoints = []
        client.type("Find the launch code.")

    def work(self):
        calls = [call("Read", path=f"{self.random.randrange(12)}.py") for _ in range(self.random.choice((1, 1, 2, 3)))]
        preamble = self.random.choice(([], [think()], [say("Next.")], [think(), say("Next.")]))
        results = [log(f"r{self.count}.{n}", self.random.choice((0, 200, 5000))) for n in range(len(calls))]
        self.client.play(*preamble, *calls, results=results)

    def talk(self):
        self.client.finish(f"Answer {self.count}.", then=f"Prompt {self.count}.")

    def snip(self):
        def choose(sent):
            ids = self.random.choices([*sent.tags, "nosuch"], k=2)
            return call("snip", self.random.choice(({"from": ids[0], "to": ids[1]}, {"message_ids": ids})), force=True)

        self.client.play(think(), choose)

    def rewind(self):
        self.client.history = list(self.random.choice(self.checkpoints or [self.client.history]))

    def pause(self):
        self.clock.advance(2 * 86400)

    def tell(self, actions, length):
        for self.count in range(length):
            action = self.random.choice(actions)
            action()
            self.checkpoints.append(list(self.client.history))
            yield action


@pytest.mark.parametrize(("door", "seed"), [(Library, 1), (Library, 2), (Streamed, 4)])
def test_snips_break_no_rule_and_between_them_the_request_only_grows(start, dialect, rules, seed):
    client = start(dialect.fake(**rules))
    story = Story(client, seed, Clock())
    asking = [story.work] * 6 + [story.talk, story.talk, story.snip, story.snip]
    before, may_differ = None, True
    for action in story.tell([*asking, story.rewind, client.door.restart], 60):
        if action in asking:
            assert may_differ or extends(client.sent, before)
            before, may_differ = client.sent, False
        may_differ = may_differ or action in (story.snip, story.rewind)

    assert_all_results_can_be_had(client)
    assert client.door.warnings == []


@doors(Library)
@pytest.mark.parametrize(("seed", "summaries"), [(5, False), (6, True)])
def test_automatic_cuts_keep_a_conversation_legal_and_inside_a_small_window(start, dialect, rules, seed, summaries):
    clock, summarise = Clock(), (lambda *_: "A summary.") if summaries else None
    fake = dialect.fake(window=WINDOW, clock=clock, **rules)
    client = start(fake, auto=True, window=WINDOW, clock=clock, summarise=summarise)
    story = Story(client, seed, clock)
    for _ in story.tell([*[story.work] * 10, story.talk, story.talk, story.pause, client.door.restart], 120):
        clock.advance(20)

    typed = [each["content"] for each in client.history if each.get("role") == "user"]
    text = client.finish().text
    assert all(each in text for each in (typed if not summaries else [typed[0], typed[-1]]))
    assert_all_results_can_be_had(client)
    assert client.door.warnings == []


def assert_all_results_can_be_had(client):
    """Each is in view, or comes back whole by the tag that it had. A few are tried."""
    view = client.finish().text
    gone = [text for text in results_in(client.history).values() if text.startswith("BEGIN-r") and text not in view]
    for text in gone[:: max(1, len(gone) // 4)]:
        name = text.partition("\n")[0] + "\n"
        saw = next(request for request in client.fake.requests if name in "".join(results_in(request).values()))
        assert text in client.recall(id=saw.tag_of(name))
