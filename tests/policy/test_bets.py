"""Reported usage governs: a bet on the cache that does not pay as predicted is stopped, and the user is told."""

import random

import pytest
from click.testing import CliRunner

from ctxsnip.cli.main import main
from ctxsnip.policy.cache import CacheState
from ctxsnip.policy.default import DefaultPolicy
from tests.harness import ANTHROPIC, CHAT, HOUR, PAUSE, RESPONSES, dialects, noise
from tests.harness.agent import lifetimes_in
from tests.harness.dialect import RESPONSES_WITH_BREAKPOINTS


def behind_gateway(agent, change):
    """Have something between us and the provider's cache change each request's breakpoints."""
    cache = agent.fake._cache
    honest = cache.at_marks
    cache.at_marks = lambda last, marks: honest(last, change(list(marks)))
    return agent


def told(agent):
    """What `status` and `doctor --why` say."""
    log = agent.session.location
    return [CliRunner().invoke(main, words).stdout for words in (["status", log], ["doctor", "--why", log])]


@pytest.fixture
def caches(monkeypatch):
    """The cache as the policy saw it at each request."""
    seen, sending = [], DefaultPolicy.sending

    def watched(policy, situation):
        cache = CacheState(situation, 0.0)
        seen.append({"places": len(cache.readable()), "lapsed": cache.lapsed, "in_use": cache.in_use})
        seen[-1]["prices"] = cache.read_price, cache.write_price
        return sending(policy, situation)

    monkeypatch.setattr(DefaultPolicy, "sending", watched)
    return seen


def cut_near_the_end(agent):
    agent.work(8, output=noise)
    tag = agent.sent.tag_of(f"make job{len(agent.fake.requests) - 3}")
    agent.session.snip(tag)
    agent.work(2, output=noise)


def test_a_provider_that_keeps_to_its_rules_stops_no_bet(agent):
    for pause in (0, PAUSE, HOUR, 0):
        cut_near_the_end(agent)
        agent.prompt(after=pause)

    assert agent.tally.bets == type(agent.tally.bets)()


@dialects(ANTHROPIC)
def test_where_our_breakpoint_is_ignored_cuts_are_priced_as_whole_rewrites_for_a_while(agent, caches):
    behind_gateway(agent, lambda marks: [marks[0], marks[-1]])
    agent.fake._cache._entries = Latest()
    cut_near_the_end(agent)

    assert caches[-3]["places"] > caches[-1]["places"] == 1
    status, doctor = told(agent)
    assert "cuts rewrite the whole cache" in status and "A cut did not read the cache" in doctor

    agent.work(42, size=10)
    assert caches[-1]["places"] > 1 and "rewrite" not in told(agent)[0]


class Latest(dict):
    """A cache that holds only the system prompt and the latest request."""

    def __setitem__(self, key, value):
        if key not in self and len(self) > 1:
            self.popitem()
        super().__setitem__(key, value)


@dialects(ANTHROPIC)
def test_breakpoints_that_spoil_the_cache_are_withdrawn(agent):
    behind_gateway(agent, lambda marks: marks[:2])
    agent.work(20, output=noise)

    assert len(lifetimes_in(agent.sent.body)) == 2
    assert agent.sent.usage.read > 0.9 * agent.sent.usage.prompt
    assert "no breakpoints of ours" in told(agent)[0]


@dialects(ANTHROPIC)
def test_a_cache_that_is_written_and_never_read_holds_back_no_cut(agent, caches):
    behind_gateway(agent, lambda marks: agent.fake._cache._entries.clear() or marks)
    agent.work(10, output=noise)

    assert caches[2]["in_use"] and not caches[-1]["in_use"]
    assert "Unchanged requests do not read the cache" in told(agent)[1]


@dialects(ANTHROPIC)
def test_the_hour_is_not_asked_for_again_where_it_was_not_kept(agent):
    behind_gateway(agent, lambda marks: [(end, "5m") for end, _ in marks])
    agent.work(4, output=noise)
    for _ in range(30):
        agent.prompt(after=PAUSE)

    assert sum("1h" in lifetimes_in(each.body) for each in agent.fake.requests) == 2
    status, doctor = told(agent)
    assert "no 1-hour cache" in status and "was not read after a pause" in doctor


@dialects(ANTHROPIC)
def test_a_pause_that_the_cache_has_outlasted_makes_no_cut_free(agent, caches):
    agent.fake._cache._clock = lambda: agent.clock() / 12  # five minutes last an hour, and no report says so
    agent.work(4, output=noise)
    for pause in (900, 800, 2 * HOUR):
        agent.prompt(after=pause)
    agent.ask()

    assert [each["lapsed"] for each in caches[-3:]] == [True, False, True]
    assert "still read after 15 minutes" in told(agent)[1]


@dialects(ANTHROPIC)
@pytest.mark.parametrize(
    ("system", "tail", "kept"),
    [("1h", "5m", None), ("1h", "1h", "5m"), ("5m", "5m", "1h")],
    ids=["two lifetimes", "a gateway shortens it", "a gateway lengthens it"],
)
def test_the_client_alone_is_priced_by_the_lifetime_that_its_messages_really_have(make_agent, system, tail, kept):
    ours, alone = make_agent(lifetime=tail), make_agent(lifetime=tail, shadow=True)
    for agent in (ours, alone):
        agent.instruct("You are an agent. " * 2000, system)
        behind_gateway(agent, lambda marks: [(end, kept or asked) for end, asked in marks])
        for _ in range(3):
            agent.work(4, size=9000 if kept != "1h" else 3000)
            agent.prompt(after=PAUSE)
        agent.ask()

    assert ours.tally.plain_cost == pytest.approx(alone.bill, rel=0.02)
    assert alone.tally.would_save == pytest.approx(alone.bill - ours.bill, abs=0.02 * alone.bill)


WORKLOADS = {
    "pauses at first only": lambda chance, number: PAUSE if number < 5 else 0,
    "pauses, then breaks": lambda chance, number: PAUSE if number < 14 else 2 * HOUR,
    "rare pauses": lambda chance, number: PAUSE * (chance.random() < 0.08),
    "pauses among breaks": lambda chance, number: chance.choice([0, PAUSE, 2 * HOUR, 2 * HOUR]),
    "any gap": lambda chance, number: chance.lognormvariate(4.5, 2.2),
}


@dialects(ANTHROPIC)
@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("seed", [1, 2])
def test_the_hour_never_leaves_the_bill_far_above_that_without_it(make_agent, workload, seed):
    chance, ours, plain = random.Random(seed), make_agent(), make_agent(auto=False)
    for number in range(45):
        gap, words = WORKLOADS[workload](chance, number), noise(f"words{number}", chance.randrange(100, 1500))
        ours.clock.advance(gap)
        for agent in (ours, plain):
            agent.prompt(words)
        assert ours.bill < 1.05 * plain.bill


@dialects(ANTHROPIC)
def test_the_hour_pays_where_pauses_go_on(make_agent):
    ours, plain = make_agent(), make_agent(auto=False)
    for _ in range(30):
        plain.prompt()
        ours.prompt(after=PAUSE)

    assert ours.bill < 0.6 * plain.bill


@pytest.mark.parametrize(
    ("dialect", "asked"),
    [
        (RESPONSES_WITH_BREAKPOINTS, {"prompt_cache_options": {"ttl": "12h"}}),
        (RESPONSES, {"prompt_cache_retention": "24h"}),
        (CHAT, {"prompt_cache_retention": "24h"}),
    ],
    ids=["ttl", "retention", "retention in chat"],
)
def test_openais_longer_cache_is_known_and_priced_from_the_request(agent, caches, asked):
    agent.head |= asked
    agent.work(6)
    agent.prompt(after=3 * HOUR)
    agent.ask()

    assert not caches[-1]["lapsed"]
    assert agent.tally.cost == pytest.approx(agent.bill, rel=0.001)


@dialects(ANTHROPIC)
def test_a_step_in_price_counts_in_the_accounts_and_for_the_policy(make_agent, caches):
    agent = make_agent(auto=False)
    agent.head["model"] = "claude-haiku-5-5"
    agent.work(1, output=noise, size=330_000)
    small = agent.tally
    agent.work(1)

    assert agent.fake.requests[0].usage.prompt < 100_000 < agent.sent.usage.prompt
    assert caches[1]["prices"] == pytest.approx([5 * each for each in caches[0]["prices"]])
    assert agent.tally.cost - small.cost > agent.sent.usage.written * caches[1]["prices"][1] / 1e6
