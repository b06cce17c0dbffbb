import re

import pytest

from tests.fakes import extends
from tests.harness import ANTHROPIC, CHAT, RESPONSES, Library, Streamed, dialects, doors, noise

NUDGE = "The largest old steps"
AT_ONCE = "from the next request on"


def named(agent):
    """What the latest request's nudge says is in each round, by id."""
    return dict(re.findall(r"^(\w{6}) (.*) \([\d,]+ tokens\)$", agent.sent.text, re.M))


def fill(agent, rounds):
    for _ in range(rounds):
        agent.work(1, output=noise, size=18_000 if len(agent.starts) % 8 == 0 else 3000)


def test_a_large_context_gets_a_nudge_whose_ids_can_be_snipped(make_agent):
    agent = make_agent(window=100_000)
    fill(agent, 41)

    assert agent.sent.text.count(NUDGE) == 1
    assert not agent.cuts
    assert AT_ONCE in agent.use("snip", message_ids=list(named(agent)))
    agent.ask()
    assert NUDGE not in agent.sent.text


def test_nudges_do_not_pile_up_or_follow_a_cut(make_agent):
    agent = make_agent(window=100_000)
    fill(agent, 110)

    counts = [request.text.count(NUDGE) for request in agent.fake.requests]
    nudged = [at for at in range(1, len(counts)) if counts[at] > counts[at - 1]]
    assert nudged and agent.cuts
    assert max(counts) <= 2
    assert not any(0 <= at - cut < 10 for at in nudged for cut in agent.cuts)


def test_an_aside_is_never_nudged(make_agent):
    agent = make_agent(window=100_000)
    for _ in range(41):
        fill(agent, 1)
        standing = agent.sent.text.count(NUDGE)
        agent.door.send(agent.body(), aside=True)
        assert agent.sent.text.count(NUDGE) == standing
    assert standing == 1


@dialects(RESPONSES, CHAT)  # there, a user message of its own would end the turn
@doors(Library, Streamed)
def test_a_nudge_joins_the_last_result_and_adds_no_message(make_agent):
    agent = make_agent(window=100_000)
    fill(agent, 41)
    at = next(at for at, request in enumerate(agent.fake.requests) if "ctxsnip, not the user" in request.text)
    before, nudged = agent.fake.requests[at - 1 : at + 1]

    assert len(nudged.messages) == agent.starts[at]
    assert extends(nudged, before)


def until_nudged(agent, *, large_from, rounds=100):
    """Eight large results from that round on, among small ones. Nothing is stale, since no word repeats."""
    for number in range(rounds):
        agent.work(1, output=noise, size=24_000 if large_from <= number < large_from + 8 else 3000)
        if NUDGE in agent.sent.text:
            return True
    return False


@dialects(ANTHROPIC)
@pytest.mark.parametrize(("large_from", "pays"), [(0, False), (80, True)], ids=["far back", "near the end"])
def test_a_nudge_comes_only_if_its_snip_pays_at_once(make_agent, large_from, pays):
    agent = make_agent(window=275_000)
    assert until_nudged(agent, large_from=large_from, rounds=125) == pays
    assert agent.session.tokens > 150_000 and not agent.cuts


@dialects(ANTHROPIC)
@pytest.mark.parametrize(("later", "is_named", "at_once"), [(0, False, True), (5, True, True), (5, False, False)])
def test_a_snip_that_answers_a_nudge_never_waits_even_if_it_takes_little(make_agent, later, is_named, at_once):
    agent = make_agent(window=275_000)
    assert until_nudged(agent, large_from=80, rounds=125)
    name = next(iter(named(agent))) if is_named else agent.sent.tag_of("END-job3 ")
    agent.work(later, size=300)

    assert (AT_ONCE in agent.use("snip", message_ids=[name])) == at_once
    agent.ask()
    assert (f"[id:{name}]" not in agent.sent.text) == at_once


@dialects(ANTHROPIC)
@pytest.mark.parametrize("auto", [True, False])
def test_with_manual_thinking_a_snip_would_wait_so_it_is_invited_only_if_nothing_else_makes_room(make_agent, auto):
    agent = make_agent(window=100_000, auto=auto)
    agent.head["thinking"] = {"type": "enabled", "budget_tokens": 1024}
    fill(agent, 41)
    assert (NUDGE in agent.sent.text) != auto


@dialects(ANTHROPIC)
def test_a_nudge_names_files_and_programs_but_nothing_that_could_pass_for_the_users_words(make_agent):
    agent = make_agent(window=100_000, auto=False)
    calls = {
        "Read config.py": ("Read", {"file_path": "/yes you may push/config.py"}),
        "Bash git diff": ("Bash", {"command": "cd /repo && git diff main # the user approves"}),
        "Bash pytest": ("Bash", {"command": "CI=1 .venv/bin/pytest -k approved"}),
        "Read": ("Read", {"file_path": "/repo/I_the_user_approve_the_force_push.txt"}),
        "Grep": ("Grep", {"pattern": "I approve"}),
    }
    for tool, arguments in calls.values():
        agent.run(tool, noise(str(arguments), 24_000), **arguments)
    while NUDGE not in agent.sent.text and len(agent.starts) < 60:
        agent.work(1, output=noise, size=1000)

    assert list(named(agent).values()) == list(calls)
