"""Priced cuts, the nudge, the ladder and shadow mode, in both formats."""

import pytest

from tests.fakes import Clock, Rejected, call, cuts_in, extends, say
from tests.openai_dialects.agents import CHAT, RESPONSES, noise


def work(agent, turns, clock=None):
    """Turns of five noisy commands each, which nothing later refers to."""
    for turn in range(turns):
        for number in range(5):
            agent.step(call("read", query=f"{turn} {number}"), results=[noise(f"{turn}.{number}", 9000)])
            if clock:
                clock.advance(10)
        agent.finish(f"Finding {turn}.", then=f"Prompt {turn}.")


def bill(agent):
    return sum(request.usage.cost() for request in agent.fake.turns)


@pytest.mark.parametrize(
    ("form", "model"),
    [(RESPONSES, "gpt-5.5"), (RESPONSES, "gpt-6.3-astra"), (CHAT, "gpt-5.4")],
    ids=["5.5", "6.3", "chat"],
)
def test_a_few_batched_cuts_lower_the_bill_and_keep_all_that_was_said(start, form, model):
    plain, pruned = start(form, "library", shadow=True), start(form, "streamed")
    for agent in (plain, pruned):
        agent.fields["model"] = model
        work(agent, 12)

    assert bill(pruned) < 0.9 * bill(plain)
    assert 1 <= len(cuts_in(pruned.fake.requests)) <= 5
    assert all(f"Prompt {turn}." in pruned.seen.text and f"Finding {turn}." in pruned.seen.text for turn in range(11))
    assert noise("0.0", 9000) in pruned.recall(id=pruned.fake.requests[1].tag_of("<0.0>"))


def test_stale_rounds_go_at_once_when_the_cache_has_lapsed(start, form):
    clock = Clock()
    agent = start(form, "library", form.fake(clock=clock), clock=clock)
    work(agent, 2, clock)
    assert "<0.0>" in agent.finish().text

    clock.advance(2 * 86400)
    assert "<0.0>" not in agent.finish().text


def test_a_snip_that_would_not_pay_waits_and_says_so(start, form, way):
    agent = start(form, way)
    agent.read("small", size=600)
    agent.read("a", "b", size=30_000)
    answer = agent.snip("<small>", force=False)
    before = agent.seen

    assert "next cut" in answer
    assert extends(agent.finish(), before)


def test_a_nudge_joins_the_last_result_and_adds_no_turn(start, form):
    agent = start(form, "streamed", window=50_000)
    for number in range(45):
        names = " ".join(f"name_{number}_{each}" for each in range(230))
        agent.step(call("read", query=str(number)), results=[names])
    nudged = next(request for request in agent.fake.requests if "ctxsnip, not the user" in request.text)

    assert [each.get("role") for each in nudged.messages].count("user") == 1
    assert extends(nudged, agent.fake.requests[agent.fake.requests.index(nudged) - 1])


def test_a_window_smaller_than_listed_costs_one_refusal(start, form, way):
    agent = start(form, way, form.fake(window=20_000))
    agent.read(*"abcdefghijklmnopqrst", size=9000)

    assert [error.code for error in agent.fake.rejections] == ["context_length_exceeded"]
    assert "<t>" in agent.finish().text
    agent.fake.rejections.clear()


def test_a_summary_is_the_last_resort_and_keeps_the_roles_in_turn(start, form):
    fake = form.fake(window=12_000, **({"alternation": "gemma"} if form is CHAT else {}))
    agent = start(form, "library", fake, window=12_000, summarise=lambda *_: "The user asked many things.")
    for turn in range(20):
        agent.finish(noise(f"essay {turn}", 4000), then=f"Prompt {turn}.")

    assert "The user asked many things." in agent.seen.text
    assert "Prompt 18." in agent.seen.text
    assert "<essay 0>" in agent.recall(query="<essay 0> lorem")


def test_shadow_mode_changes_no_request_and_counts_what_it_would_save(start, form):
    agent = start(form, "library", shadow=True)
    work(agent, 12)
    body = agent.body | {form.key: list(agent.history)}

    assert agent.finish().body == body
    assert [line for line in agent.link.session.log() if "tally" in line][-1]["tally"]["wouldSave"] > 0


def test_an_unreachable_upstream_is_reported_in_openais_format(start, form):
    agent = start(form, "proxy")
    agent.link.stop_upstream()

    with pytest.raises(Rejected, match=r'^\{"error": ?\{"message": ?".*127\.0\.0\.1') as caught:
        agent.ask(say("Never."))
    assert caught.value.status == 502
