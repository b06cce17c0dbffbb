"""The reported saving, against what the fake provider really billed."""

import re
from functools import partial

import pytest

from ctxsnip.core.cost import Tally
from tests.fakes import say, think, tool_names
from tests.harness import ANTHROPIC, HOUR, PAUSE, dialects, noise


def day(agent, pause):
    for turn in range(10):
        agent.work(6, size=4000)
        agent.work(1, output=noise)
        agent.prompt(after=pause if turn % 2 else 0)
    agent.ask()


@pytest.mark.parametrize("pause", [0, PAUSE, HOUR])
def test_our_side_of_the_tally_and_the_shadow_agree_with_real_bills(make_agent, pause):
    ours, shadowed = make_agent(), make_agent(shadow=True)
    for agent in (ours, shadowed):
        day(agent, pause)

    assert ours.cuts
    assert ours.tally.cost == pytest.approx(ours.bill, rel=0.001)
    assert (ours.tally.cuts_cost > 1.05 * ours.tally.cost) == (pause == PAUSE and ours.dialect.needs_breakpoints)
    assert shadowed.tally.cost == shadowed.tally.plain_cost
    assert shadowed.tally.would_save == pytest.approx(shadowed.bill - ours.bill, abs=0.05 * shadowed.bill)


@pytest.mark.parametrize("pause", [0, PAUSE, HOUR])
def test_the_estimated_cost_without_us_agrees_with_a_real_bill(make_agent, pause):
    ours, shadowed = make_agent(), make_agent(shadow=True)
    for agent in (ours, shadowed):
        day(agent, pause)

    assert ours.tally.plain_cost == pytest.approx(shadowed.bill, rel=0.04)


def test_shadow_mode_changes_no_request(make_agent):
    agent = make_agent(shadow=True)
    day(agent, PAUSE)

    agent.rewind()
    assert agent.sent.body == agent.body()
    assert tool_names(agent.sent) == tool_names(agent.dialect.head())
    assert agent.tally.would_save_tokens > 0 and agent.tally.would_save > 0


def test_with_nothing_cut_our_tools_and_tags_show_as_a_loss(agent):
    agent.work(5)

    assert agent.tally.cost > agent.tally.plain_cost
    assert agent.tally.tokens > agent.tally.plain_tokens


def test_a_recall_is_charged_to_us(agent):
    name = re.search(r"(\w+) Bash make", agent.come_back().text)[1]
    agent.work(1, size=10)
    before = agent.tally

    agent.use("recall", id=name)
    agent.ask()

    after = agent.tally
    assert after.plain_prompt - before.plain_prompt < 200
    assert after.prompt - before.prompt > 1500
    assert after.cost - before.cost > after.plain_cost - before.plain_cost


def test_a_miss_that_the_client_caused_is_not_our_doing(agent):
    agent.come_back()
    before = agent.tally

    agent.compact(agent.dialect.summary)
    agent.instruct("You are an agent. " * 2000 + "Something new.", agent.lifetime)
    agent.ask()

    after = agent.tally
    assert after.plain_cost - before.plain_cost == pytest.approx(after.cost - before.cost, rel=0.1)


def test_totals_survive_a_restart(agent):
    agent.work(3)
    agent.door.restart()
    agent.work(2)

    assert Tally.of(agent.session.log()[-1]["tally"]).requests == 5


def saving(tally):
    return tally.plain_cost - tally.cost


def interrupt(agent, *, keeps_words):
    """The provider takes the request and bills it, but the user presses Esc before its end."""
    agent.fake.script[:] = [[say("Let me")]]
    reply = agent.fake.respond(agent.session.prepare(agent.body()))
    if keeps_words:
        agent.history += agent.dialect.said(reply)
    agent.type("No, look elsewhere.")


@pytest.mark.parametrize("keeps_words", [True, False])
@pytest.mark.parametrize("with_the_cut", [True, False])
def test_esc_in_mid_stream_after_a_cut_invents_no_saving(make_agent, keeps_words, with_the_cut):
    ours, alone = make_agent(auto=False), make_agent(shadow=True)
    for agent in (ours, alone):
        agent.work(24, size=12_000)
        agent.prompt()
    before, really = saving(ours.tally), alone.bill - ours.bill
    ours.session.snip(ours.sent.tag_of("make job0"), ours.sent.tag_of("make job11"))
    for agent in (ours, alone):
        agent.work(not with_the_cut, size=100)
        for _ in range(3):
            interrupt(agent, keeps_words=keeps_words)
            agent.work(1, size=100)

    assert len(ours.cuts) == 1
    assert saving(ours.tally) - before <= alone.bill - ours.bill - really + 0.01 * alone.bill


@dialects(ANTHROPIC)
def test_esc_after_each_pause_invents_no_saving_from_the_one_hour_cache(make_agent):
    ours, alone = make_agent(), make_agent(shadow=True)
    for agent in (ours, alone):
        agent.work(20)
        for _ in range(6):
            agent.prompt(after=PAUSE)
            interrupt(agent, keeps_words=False)
        agent.ask()

    assert ours.tally.extended
    assert 0 < saving(ours.tally) <= alone.bill - ours.bill + 0.01 * alone.bill


@dialects(ANTHROPIC)
@pytest.mark.parametrize("upset", [lambda agent: agent.door.restart(), partial(interrupt, keeps_words=True)])
def test_shadow_mode_counts_a_pause_that_ends_in_a_restart_or_in_esc(make_agent, upset):
    ours, alone = make_agent(), make_agent(shadow=True)
    for agent in (ours, alone):
        for _ in range(3):
            agent.work(6, size=12_000)
            agent.prompt(after=HOUR)
            upset(agent)
        agent.ask()

    assert alone.tally.would_save == pytest.approx(alone.bill - ours.bill, abs=0.05 * alone.bill)


def test_a_forks_first_request_claims_no_saving_and_the_next_goes_on_from_the_original(agent):
    agent.work(20)
    agent.come_back()
    left_out = agent.tally.plain_prompt - agent.tally.prompt

    agent.door.name = "fork"
    agent.door.restart()
    agent.work(1)
    assert (agent.tally.requests, saving(agent.tally), agent.tally.plain_tokens) == (1, 0, agent.tally.tokens)

    agent.work(1)
    assert agent.tally.plain_tokens - agent.tally.tokens == pytest.approx(left_out, rel=0.02)
    assert 0 < saving(agent.tally) < 1.05 * left_out * agent.dialect.prices.read / 1e6


def test_a_rewind_after_a_cut_invents_no_saving(make_agent):
    ours, alone = make_agent(), make_agent(shadow=True)
    for agent in (ours, alone):
        agent.work(20)
        agent.come_back()
        for _ in range(4):
            agent.work(5)
            agent.rewind(3)

    assert ours.tally.plain_cost == pytest.approx(alone.bill, rel=0.04)


@dialects(ANTHROPIC)
def test_the_thinking_that_is_dropped_is_counted_apart(make_agent):
    ours, alone = make_agent(), make_agent(shadow=True)
    for agent in (ours, alone):
        for number in range(12):
            agent.ask(think("Hm. " * 1500), say("Noted."))
            agent.type(f"Next: {number}.")
            agent.work(2)
        agent.come_back()
        agent.work(5)

    # A thought is 2,000 tokens.
    dropped = 2000 * sum(
        str(theirs.body).count("Hm. " * 1500) - str(mine.body).count("Hm. " * 1500)
        for mine, theirs in zip(ours.fake.requests, alone.fake.requests, strict=True)
    )
    assert ours.tally.thinking_saved == pytest.approx(dropped, rel=0.3)
    assert 0 < ours.tally.thinking_saved < ours.tally.plain_tokens - ours.tally.tokens
    assert alone.tally.would_save_thinking == pytest.approx(ours.tally.thinking_saved, rel=0.1)
