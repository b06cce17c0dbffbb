"""The reported saving, against what the fake provider really billed."""

import re

import pytest

from ctxsnip.core.cost import Tally
from tests.fakes import tool_names
from tests.harness import ANTHROPIC, CHAT, HOUR, PAUSE, RESPONSES, dialects, noise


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


@dialects(ANTHROPIC, RESPONSES, CHAT)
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
