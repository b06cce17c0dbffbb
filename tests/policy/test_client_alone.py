"""The client has a window of its own, and compacts there. That is what to prevent, and what to compare with."""

import pytest

from ctxsnip import CtxsnipError, Options
from tests.harness import ANTHROPIC, HOUR, PAUSE, dialects, log, noise, user
from tests.harness.agent import lifetimes_in


def compact(agent, *, mid_turn):
    agent.work(1) if mid_turn else agent.prompt()
    said = f"{len(agent.fake.requests)} requests. {'Much was read. ' * 900}"
    agent.compact(f"{agent.dialect.summary} {said}", *(agent.round(-1) if mid_turn else ()))


@pytest.mark.parametrize(
    ("mid_turn", "then", "by_the_client"),
    [
        (True, "", True),
        (True, "Continue if you have next steps, or stop and ask for clarification.", True),
        (False, "", False),
        (True, "Now the tests.", False),
    ],
    ids=["by the client", "by OpenCode", "asked for", "asked for after Esc"],
)
def test_only_a_compaction_that_the_client_chose_shows_its_window(make_agent, mid_turn, then, by_the_client):
    agent = make_agent()
    agent.work(6, output=noise, size=30_000)
    compact(agent, mid_turn=mid_turn)
    if then:
        agent.type(then)
    seen, first = agent.sent.usage.prompt, len(agent.fake.requests)
    agent.work(12, output=noise, size=30_000)
    assert (max(each.usage.prompt for each in agent.fake.requests[first:]) < seen) == by_the_client


@dialects(ANTHROPIC)
def test_the_cost_without_us_is_that_of_a_client_that_compacts(make_agent):
    ours, alone = make_agent(window=120_000), make_agent(shadow=True)
    compactions = 0
    for _ in range(130):
        for agent in (ours, alone):
            agent.work(1, output=noise, size=6000)
        if alone.sent.usage.prompt > 100_000:
            alone.type("Sum up.")
            alone.ask("Much was read. " * 1000)
            alone.compact(f"{alone.dialect.summary} {'Much was read. ' * 2800}")
            compactions += 1
    assert ours.tally.spared == ours.tally.avoided == compactions > 1
    assert ours.tally.plain_cost == pytest.approx(alone.bill, rel=0.08)


@pytest.mark.parametrize("mid_turn", [True, False], ids=["by the client", "asked for"])
def test_shadow_mode_plays_on_as_if_the_client_had_not_had_to_compact(make_agent, mid_turn):
    ours, shadowed = make_agent(window=120_000), make_agent(window=120_000, shadow=True)
    for _ in range(2):
        for agent in (ours, shadowed):
            agent.work(16 if mid_turn else 6, output=noise, size=18_000)
        compact(shadowed, mid_turn=mid_turn)
        ours.work(1) if mid_turn else compact(ours, mid_turn=False)
    for agent in (ours, shadowed):
        agent.work(8, output=noise)

    tally = shadowed.tally
    assert tally.would_avoid == (2 if mid_turn else 0)
    assert tally.tokens - tally.would_save_tokens == pytest.approx(ours.tally.tokens, rel=0.1)


@dialects(ANTHROPIC)
def test_a_compaction_that_was_made_is_part_of_the_bill(make_agent):
    agent = make_agent(shadow=True)
    agent.work(6, output=noise, size=30_000)
    agent.ask()
    agent.fake.script[:] = ["Much was read. " * 1050]
    agent.door.send(agent.body(user(agent.dialect.compaction_prompt)), aside=True)
    agent.compact(agent.dialect.summary)
    agent.ask()

    assert agent.tally.cost == agent.tally.plain_cost == pytest.approx(agent.bill, rel=0.01)


@dialects(ANTHROPIC)
def test_the_one_hour_cache_is_given_up_once_the_pauses_outlast_it(make_agent):
    agent = make_agent()
    for pause in [PAUSE] * 18:
        agent.prompt(after=pause)
    assert "1h" in lifetimes_in(agent.sent.body)
    for pause in [2 * HOUR] * 19:
        agent.prompt(after=pause)
    assert "1h" not in lifetimes_in(agent.sent.body)


@dialects(ANTHROPIC)
def test_no_bet_is_made_on_a_cache_that_a_changing_system_prompt_would_miss(make_agent):
    agent = make_agent()
    for minute in range(12):
        agent.instruct(f"It is 09:{minute:02d}. " + "You are an agent. " * 2000, agent.lifetime)
        agent.prompt(after=PAUSE)
    assert not any("1h" in lifetimes_in(each.body) for each in agent.fake.requests)


def test_lean_cuts_more_than_balanced_and_careful_less(make_agent):
    sizes = []
    for cutting in ("lean", "balanced", "careful"):
        agent = make_agent(cutting=cutting)
        for file in range(24):
            names = " ".join(f"f{file}_{number}" for number in range(int(1.3**file)))
            agent.run("Write", "ok", file_path=f"{file}.py", content=names + log(file))
        sizes.append(agent.come_back().usage.prompt)
    assert sizes[0] < sizes[1] < sizes[2]
    with pytest.raises(CtxsnipError, match="lean, balanced or careful"):
        Options(cutting="bold")
