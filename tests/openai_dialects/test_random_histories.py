"""Seeded random conversations against the strictest providers, with snips, rewinds, restarts and a small window."""

import random

import pytest

from tests.fakes import Chat, Clock, Responses, call, extends, results_in, say, think
from tests.openai_dialects.agents import CHAT, RESPONSES, noise

PROVIDERS = {
    "responses": (RESPONSES, Responses, {}),
    "deepseek and gemini": (CHAT, Chat, {"deepseek": True, "gemini": True}),
    "gemma": (CHAT, Chat, {"alternation": "gemma"}),
    "mistral": (CHAT, Chat, {"alternation": "mistral"}),
    "claude": (CHAT, Chat, {"claude": True}),
}
WINDOW = 16_000


class Story:
    def __init__(self, agent, seed, clock):
        self.agent, self.random, self.clock = agent, random.Random(seed), clock
        self.count = 0
        self.checkpoints = []

    def work(self):
        calls = [call("read", path=f"{self.random.randrange(12)}.py") for _ in range(self.random.choice((1, 1, 2, 3)))]
        preamble = self.random.choice(([], [think()], [say("Next.")], [think(), say("Next.")]))
        results = [noise(f"r{self.count}.{n}", self.random.choice((0, 200, 5000))) for n in range(len(calls))]
        self.agent.step(*preamble, *calls, results=results)

    def talk(self):
        self.agent.finish(f"Answer {self.count}.", then=f"Prompt {self.count}.")

    def snip(self):
        def choose(seen):
            ids = self.random.choices([*seen.tags, "nosuch"], k=2)
            return call("snip", self.random.choice(({"from": ids[0], "to": ids[1]}, {"message_ids": ids})), force=True)

        self.agent.step(think(), choose)

    def rewind(self):
        self.agent.history = list(self.random.choice(self.checkpoints or [self.agent.history]))

    def pause(self):
        self.clock.advance(2 * 86400)

    def tell(self, actions, length):
        for self.count in range(length):
            action = self.random.choice(actions)
            action()
            self.checkpoints.append(list(self.agent.history))
            yield action


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize(("way", "seed"), [("library", 1), ("library", 2), ("streamed", 4)])
def test_snips_break_no_rule_and_between_them_the_request_only_grows(start, provider, way, seed):
    form, fake, options = PROVIDERS[provider]
    agent = start(form, way, fake(**options), auto=False)
    story = Story(agent, seed, Clock())
    asking = [story.work] * 6 + [story.talk, story.talk, story.snip, story.snip]
    before, may_differ = None, True
    for action in story.tell([*asking, story.rewind, agent.link.restart], 60):
        if action in asking:
            assert may_differ or extends(agent.seen, before)
            before, may_differ = agent.seen, False
        may_differ = may_differ or action in (story.snip, story.rewind)

    assert_all_results_can_be_had(agent)
    assert agent.link.warnings == []


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize(("seed", "summaries"), [(5, False), (6, True)])
def test_automatic_cuts_keep_a_conversation_legal_and_inside_a_small_window(start, provider, seed, summaries):
    form, fake, options = PROVIDERS[provider]
    clock, summarise = Clock(), (lambda *_: "A summary.") if summaries else None
    fake = fake(window=WINDOW, clock=clock, **options)
    agent = start(form, "library", fake, window=WINDOW, clock=clock, summarise=summarise)
    story = Story(agent, seed, clock)
    for _ in story.tell([*[story.work] * 10, story.talk, story.talk, story.pause, agent.link.restart], 120):
        clock.advance(20)

    typed = [each["content"] for each in agent.history if each.get("role") == "user"]
    text = agent.finish().text
    assert all(each in text for each in (typed if not summaries else [typed[0], typed[-1]]))
    assert_all_results_can_be_had(agent)
    assert agent.link.warnings == []


def assert_all_results_can_be_had(agent):
    """Each is in view, or comes back whole by the tag that it had. A few are tried."""
    view = agent.finish().text
    gone = [text for text in results_in(agent.history).values() if text.startswith("<r") and text not in view]
    for text in gone[:: max(1, len(gone) // 4)]:
        name = text.partition(" ")[0]
        saw = next(request for request in agent.fake.requests if name in "".join(results_in(request).values()))
        assert text in agent.recall(id=saw.tag_of(name))
