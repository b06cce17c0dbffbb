"""When cuts come, and what happens to the cache."""

import pytest

from tests.fakes import extends
from tests.harness import (
    ANTHROPIC,
    CHAT,
    DIALECTS,
    DOORS,
    GATEWAY,
    HOUR,
    PAUSE,
    RESPONSES,
    RESPONSES_WITH_BREAKPOINTS,
    Library,
    Proxied,
    Streamed,
    dialects,
    doors,
    lifetimes_in,
    log,
    noise,
)

# Claude, whose cache lasts as long as the breakpoints say.
with_lifetimes = dialects(ANTHROPIC, GATEWAY)
with_every_cache = dialects(*DIALECTS, GATEWAY, RESPONSES_WITH_BREAKPOINTS)


@pytest.fixture(params=DOORS, ids=lambda door: door.id)
def door(request):
    return request.param


def long_day(agent, turns=12, after=0):
    for _ in range(turns):
        agent.work(9, size=3000)
        agent.prompt(after=after)
    agent.ask()


@doors(Library, Proxied)
@pytest.mark.parametrize(
    ("dialect", "lifetime"),
    [(ANTHROPIC, "5m"), (ANTHROPIC, "1h"), (RESPONSES, None), (CHAT, None)],
    ids=str,
)
def test_a_long_noisy_conversation_is_cut_seldom_and_costs_less(make_agent, lifetime):
    ours, plain = make_agent(lifetime=lifetime), make_agent(lifetime=lifetime, auto=False)
    for agent in (ours, plain):
        long_day(agent)

    assert 1 <= len(ours.cuts) <= 6
    assert ours.bill < 0.75 * plain.bill
    assert not plain.cuts


@doors(Library, Streamed)
@with_every_cache
def test_a_few_batched_cuts_lower_the_bill_and_keep_all_that_was_said(make_agent):
    ours, plain = make_agent(), make_agent(shadow=True)
    for agent in (ours, plain):
        for turn in range(12):
            agent.work(5, size=9000)
            agent.finish(f"Finding {turn}.", then=f"Prompt {turn}.")

    assert ours.bill < 0.9 * plain.bill
    assert 1 <= len(ours.cuts) <= 5
    assert all(f"Prompt {turn}." in ours.sent.text and f"Finding {turn}." in ours.sent.text for turn in range(11))
    assert log("job0", 9000) in ours.recall(id=ours.fake.requests[1].tag_of("END-job0"))


@with_every_cache
def test_stale_rounds_go_at_once_when_the_cache_has_lapsed(agent):
    for _ in range(2):
        agent.work(5, size=9000)
        agent.prompt()
    assert "BEGIN-job0" in agent.finish().text

    agent.clock.advance(2 * 86400)
    assert "BEGIN-job0" not in agent.finish().text


def test_a_short_conversation_with_a_warm_cache_is_left_alone(agent):
    long_day(agent, turns=1)

    assert not agent.cuts
    assert set(lifetimes_in(agent.sent.body)) == {agent.lifetime} - {None}


@with_lifetimes
def test_a_cut_that_would_rewrite_much_to_free_little_waits_for_the_cache_to_lapse(agent):
    agent.work(5)
    agent.work(25, output=noise, size=12_000)
    agent.prompt()
    agent.ask()
    assert not agent.cuts

    agent.clock.advance(HOUR)
    agent.type("Back again.")
    agent.ask()
    assert agent.cuts == [len(agent.fake.requests) - 1]


@with_lifetimes
def test_a_cut_reads_what_lies_before_it_from_the_cache(agent):
    agent.work(10, output=noise)
    agent.come_back()
    settled = agent.sent.usage.prompt

    long_day(agent)

    assert len(agent.cuts) > 1
    assert all(agent.fake.requests[at].usage.read >= settled for at in agent.cuts[1:])


@dialects(RESPONSES, CHAT)
def test_in_mid_turn_a_cut_that_would_rewrite_much_to_free_little_waits(agent):
    agent.work(5)
    agent.work(25, output=noise, size=12_000)
    agent.ask()

    assert not agent.cuts


@dialects(RESPONSES)
def test_such_a_cut_comes_with_the_next_prompt_where_that_voids_the_reasoning_and_so_the_cache(agent):
    agent.work(5)
    agent.work(25, output=noise, size=12_000)
    agent.prompt()
    agent.ask()

    assert agent.cuts == [len(agent.fake.requests) - 1]


@dialects(RESPONSES, CHAT)
@doors(Library, Proxied)
def test_where_every_prefix_is_cached_a_cut_reads_the_useful_rounds_before_it(agent):
    agent.work(10, output=noise)
    agent.prompt()
    agent.ask()
    useful = agent.sent.usage.prompt // 128 * 128  # the cache is read in blocks
    agent.type("Go on.")

    long_day(agent, turns=8)

    assert len(agent.cuts) > 1
    assert all(agent.fake.requests[at].usage.read >= useful for at in agent.cuts)


@with_lifetimes
def test_without_a_cache_cuts_do_not_wait_and_no_breakpoint_is_added(make_agent):
    agent = make_agent(lifetime=None)

    agent.work(22)

    assert len(agent.cuts) == 1
    assert not any(lifetimes_in(request.body) for request in agent.fake.requests)


@with_lifetimes
def test_a_conversation_that_keeps_pausing_moves_to_the_one_hour_cache(make_agent):
    ours, plain = make_agent(), make_agent(auto=False)
    for agent in (ours, plain):
        for _ in range(30):
            agent.work(2, output=noise)
            agent.prompt(after=PAUSE)
        agent.ask()

    assert set(lifetimes_in(ours.sent.body)) == {"1h"}
    assert ours.sent.usage.read > 0.9 * ours.sent.usage.prompt
    assert ours.bill < 0.75 * plain.bill
    assert set(lifetimes_in(plain.sent.body)) == {"5m"}


@with_lifetimes
def test_breaks_that_no_cache_outlasts_are_no_reason_to_pay_for_an_hour(agent):
    for _ in range(4):
        agent.work(2, output=noise)
        agent.prompt(after=HOUR)
    agent.ask()

    assert set(lifetimes_in(agent.sent.body)) == {"5m"}


@with_lifetimes
def test_a_lifetime_that_the_client_asked_for_is_never_shortened(make_agent):
    agent = make_agent(lifetime="1h")
    long_day(agent, turns=6)

    assert agent.cuts
    assert {each for request in agent.fake.requests for each in lifetimes_in(request.body)} == {"1h"}


def test_a_restart_does_not_change_the_prefix(agent):
    long_day(agent, turns=4, after=HOUR)
    before = agent.sent

    agent.door.restart()
    agent.type("And now?")
    agent.ask()

    assert agent.cuts and extends(agent.sent, before)


@with_lifetimes
def test_a_restart_changes_neither_the_prefix_nor_the_breakpoints(agent):
    long_day(agent, turns=4, after=PAUSE)
    before = agent.sent

    agent.door.restart()
    agent.type("And now?")
    agent.ask()

    assert extends(agent.sent, before)
    assert set(lifetimes_in(agent.sent.body)) == set(lifetimes_in(before.body)) == {"1h"}
    assert agent.sent.usage.read == before.usage.prompt


def test_a_clock_that_jumps_back_cuts_nothing(agent):
    agent.work(12)
    agent.prompt(after=-HOUR)
    agent.ask()

    assert not agent.cuts


def test_a_snip_that_will_not_pay_waits_and_goes_with_the_next_cut(agent):
    agent.run("Read", noise("small", 1500), file_path="small.py")
    agent.work(8, output=noise, size=12_000)

    assert "at the next cut" in agent.snip("BEGIN-small")
    before = agent.sent
    agent.prompt()
    agent.ask()
    assert "BEGIN-small" in agent.sent.text and extends(agent.sent, before)

    agent.clock.advance(HOUR)
    agent.type("Back again.")
    agent.ask()
    assert "BEGIN-small" not in agent.sent.text


@pytest.mark.parametrize(("size", "force"), [(90_000, False), (1500, True)])
def test_a_snip_that_pays_or_is_forced_is_cut_at_once(agent, size, force):
    agent.run("Read", noise("target", size), file_path="target.py")
    agent.work(3, output=noise)

    assert "from the next request on" in agent.snip("BEGIN-target", force=force)
    agent.ask()
    assert "BEGIN-target" not in agent.sent.text


@doors(Library)
@with_every_cache
def test_a_large_stale_context_does_not_wait_for_savings_that_only_a_cut_can_bring(make_agent):
    agent = make_agent(window=1_000_000)
    agent.fake.window = 10**7
    for number in range(30):
        page = "".join(f"Sentence {line} of page {number} says what it has to say.\n" for line in range(2000))
        agent.run("fetch_page", page, url=f"https://example.com/{number}")

    assert 1 <= len(agent.cuts) <= 5
    assert max(each.usage.prompt for each in agent.fake.requests) < 0.6 * 30 * len(page) / 3


@doors(Library)
@with_lifetimes
@pytest.mark.parametrize("rounds", [12, 13, 15, 17])
def test_with_no_cache_a_pause_brings_a_cut_whatever_the_requests_number(make_agent, rounds):
    agent = make_agent(lifetime=None)
    agent.work(rounds, size=3000)
    agent.prompt(after=2 * HOUR)
    agent.ask()

    assert agent.cuts == [len(agent.fake.requests) - 1]


@doors(Library)
@dialects(ANTHROPIC)
def test_with_a_thinking_budget_such_a_model_is_cut_in_mid_turn_and_keeps_the_opening_thought(make_agent):
    agent = make_agent()
    agent.head |= {
        "model": "claude-opus-4-5",
        "max_tokens": 4000,
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    }
    agent.run("Bash", log("first"), command="true")
    agent.work(14)
    agent.snip("END-first", force=True)
    agent.clock.advance(HOUR)
    agent.work(2)
    assert agent.cuts and "BEGIN-job3" not in agent.sent.text and "BEGIN-first" not in agent.sent.text
    assert all(map(ANTHROPIC.has_thinking, filter(ANTHROPIC.from_model, agent.sent.messages)))
