"""When cuts come, and what happens to the cache."""

import pytest

from tests.fakes import extends
from tests.harness import Proxied, client_through
from tests.policy.agent import HOUR, PAUSE, log, markers, source


def long_day(agent, turns=12, after=0):
    for _ in range(turns):
        agent.work(9, size=3000)
        agent.prompt(after=after)
    agent.ask()


@pytest.mark.parametrize("lifetime", ["5m", "1h"])
def test_a_long_noisy_conversation_is_cut_seldom_and_costs_less(make_agent, lifetime):
    ours, plain = make_agent(lifetime=lifetime), make_agent(lifetime=lifetime, auto=False)
    for agent in (ours, plain):
        long_day(agent)

    assert 1 <= len(ours.cuts) <= 6
    assert ours.bill < 0.75 * plain.bill
    assert not plain.cuts


def test_a_short_conversation_with_a_warm_cache_is_left_alone(agent):
    long_day(agent, turns=1)

    assert not agent.cuts
    assert set(markers(agent.sent.body)) == {"5m"}


def test_a_cut_that_would_rewrite_much_to_free_little_waits_for_the_cache_to_lapse(agent):
    agent.work(5)
    agent.work(25, output=source, size=12_000)
    agent.prompt()
    agent.ask()
    assert not agent.cuts

    agent.clock.advance(HOUR)
    agent.type("Back again.")
    agent.ask()
    assert agent.cuts == [len(agent.fake.requests) - 1]


def test_a_cut_reads_what_lies_before_it_from_the_cache(agent):
    agent.work(10, output=source)
    agent.come_back()
    settled = agent.sent.usage.prompt

    long_day(agent)

    assert len(agent.cuts) > 1
    assert all(agent.fake.requests[at].usage.read >= settled for at in agent.cuts[1:])


def test_without_a_cache_cuts_do_not_wait_and_no_marker_is_added(make_agent):
    agent = make_agent(lifetime=None)

    agent.work(22)

    assert len(agent.cuts) == 1
    assert not any(markers(request.body) for request in agent.fake.requests)


def test_a_conversation_that_keeps_pausing_moves_to_the_one_hour_cache(make_agent):
    ours, plain = make_agent(), make_agent(auto=False)
    for agent in (ours, plain):
        for _ in range(8):
            agent.work(2, output=source)
            agent.prompt(after=PAUSE)
        agent.ask()

    assert set(markers(ours.sent.body)) == {"1h"}
    assert ours.sent.usage.read > 0.9 * ours.sent.usage.prompt
    assert ours.bill < 0.7 * plain.bill
    assert set(markers(plain.sent.body)) == {"5m"}


def test_breaks_that_no_cache_outlasts_are_no_reason_to_pay_for_an_hour(agent):
    for _ in range(4):
        agent.work(2, output=source)
        agent.prompt(after=HOUR)
    agent.ask()

    assert set(markers(agent.sent.body)) == {"5m"}


def test_a_lifetime_that_the_client_asked_for_is_never_shortened(make_agent):
    agent = make_agent(lifetime="1h")
    long_day(agent, turns=6)

    assert agent.cuts
    assert {mark for request in agent.fake.requests for mark in markers(request.body)} == {"1h"}


def test_a_restart_changes_neither_the_prefix_nor_the_markers(agent):
    long_day(agent, turns=4, after=PAUSE)
    before = agent.sent

    agent.door.restart()
    agent.type("And now?")
    agent.ask()

    assert extends(agent.sent, before)
    assert set(markers(agent.sent.body)) == set(markers(before.body)) == {"1h"}
    assert agent.sent.usage.read == before.usage.prompt


def test_a_clock_that_jumps_back_cuts_nothing(agent):
    agent.work(12)
    agent.prompt(after=-HOUR)
    agent.ask()

    assert not agent.cuts


def test_a_snip_that_will_not_pay_waits_and_goes_with_the_next_cut(agent):
    agent.run("Read", source("small", 1500), file_path="small.py")
    agent.work(8, output=source, size=12_000)

    assert "at the next cut" in agent.snip("BEGIN-small")
    agent.prompt()
    agent.ask()
    assert "BEGIN-small" in agent.sent.text

    agent.clock.advance(HOUR)
    agent.type("Back again.")
    agent.ask()
    assert "BEGIN-small" not in agent.sent.text


@pytest.mark.parametrize(("size", "force"), [(90_000, False), (1500, True)])
def test_a_snip_that_pays_or_is_forced_is_cut_at_once(agent, size, force):
    agent.run("Read", source("target", size), file_path="target.py")
    agent.work(3, output=source)

    assert "from the next request on" in agent.snip("BEGIN-target", force=force)
    agent.ask()
    assert "BEGIN-target" not in agent.sent.text


def test_with_no_recall_tool_only_exact_repeats_go(tmp_path):
    with client_through(Proxied, tmp_path, auto=True) as client:
        client.door.tools = []
        client.type("Find the bug.")
        for name in ["same"] * 3 + [f"other{number}" for number in range(20)]:
            client.read(name, log(name, 9000 if name == "same" else 600))

        assert client.sent.text.count("BEGIN-same") == 1
        assert all(f"BEGIN-other{number}\n" in client.sent.text for number in range(19))
        assert "recall" not in client.sent.text
