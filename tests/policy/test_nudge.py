import re

from tests.fakes import extends
from tests.harness import CHAT, RESPONSES, Library, Streamed, dialects, doors, noise

NUDGE = "The largest old steps"


def fill(agent, rounds):
    for _ in range(rounds):
        agent.work(1, output=noise, size=18_000 if len(agent.starts) % 8 == 0 else 3000)


def test_a_large_context_gets_a_nudge_whose_ids_can_be_snipped(make_agent):
    agent = make_agent(window=100_000)
    fill(agent, 41)

    assert agent.sent.text.count(NUDGE) == 1
    assert not agent.cuts
    names = re.findall(r"^(\w+) Bash \([\d,]+ tokens\)$", agent.sent.text, re.M)
    assert "Snipped" in agent.use("snip", message_ids=names, force=True)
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
