"""A budget holds by few and large cuts, and no result goes before the model has read it."""

import re

import pytest

from tests.fakes import call
from tests.harness import ANTHROPIC, Library, Proxied, client_through, dialects, doors, log, noise


def browse(agent, pages, size):
    """Fetch a page a round, and return the names of those that the next request did not show whole."""
    unseen = []
    for number in range(pages + 1):
        agent.run("WebFetch", log(f"page{number}", size), url=f"https://example.org/{number}")
        unseen += [number - 1] if number and log(f"page{number - 1}", size) not in agent.sent.text else []
    return unseen


def largest(agent):
    return max(each.usage.prompt for each in agent.fake.requests)


@doors(Library, Proxied)
@pytest.mark.parametrize(("size", "budget", "most"), [(4000, 30_000, 6), (30_000, 60_000, 15)])
def test_a_budget_holds_with_few_cuts(make_agent, size, budget, most):
    agent = make_agent(budget=budget)
    assert browse(agent, 60, size) == []
    assert largest(agent) <= budget and 0 < len(agent.cuts) <= most


@dialects(ANTHROPIC)
@pytest.mark.parametrize("option", ["window", "budget"])
def test_large_pages_in_a_small_space_cost_less_than_with_no_cuts(make_agent, dialect, option):
    agent, plain = make_agent(**{option: 125_000}), make_agent(auto=False)
    assert browse(agent, 30, 100_000) == browse(plain, 30, 100_000) == []
    assert largest(agent) <= 125_000 and len(agent.cuts) <= 15 and agent.bill < plain.bill


@dialects(ANTHROPIC)
@pytest.mark.parametrize("option", ["window", "budget"])
def test_a_page_that_only_just_fits_is_seen_whole(make_agent, option):
    agent = make_agent(**{option: 48_000})
    assert browse(agent, 12, 100_000) == [] and largest(agent) <= 48_000


@doors(Library, Proxied)
@pytest.mark.parametrize("option", ["window", "budget"])
@pytest.mark.parametrize("typed", [False, True])
def test_a_result_that_cannot_fit_shows_its_start_and_can_be_paged_through(make_agent, option, typed):
    agent, page = make_agent(**{option: 26_000}), noise("huge", 120_000)
    agent.run("WebFetch", page, url="https://example.org")
    if typed:
        agent.type("And hurry.")
    agent.use("recall", id=lambda request: re.search(r"recall id (\w+)", request.text)[1])
    assert page[:1000] in agent.sent.text and "END-huge" not in agent.sent.text
    name, pages = re.search(r"recall id (\w+)", agent.sent.text)[1], []
    while not pages or "END-huge" not in pages[-1]:
        pages.append(agent.recall(id=name, page=len(pages) + 1))
        assert len(pages) == 1 or pages[-2] in agent.sent.text
    assert largest(agent) <= 26_000


@dialects(ANTHROPIC)
def test_of_parallel_results_only_those_that_do_not_fit_are_shortened(make_agent):
    agent, results = make_agent(budget=30_000), [noise("small", 9000), noise("huge", 120_000)]
    agent.play(call("WebFetch", url="a"), call("WebFetch", url="b"), results=results)
    agent.ask()
    assert results[0] in agent.sent.text and "BEGIN-huge" in agent.sent.text and largest(agent) <= 30_000


@dialects(ANTHROPIC)
def test_a_budget_holds_with_automatic_cuts_off_and_is_not_the_window(make_agent):
    agent = make_agent(budget=30_000, auto=False)
    assert browse(agent, 30, 6000) == [] and largest(agent) <= 30_000
    assert {line["window"] for line in agent.session.log() if "window" in line} == {1_000_000}


@dialects(ANTHROPIC)
def test_what_was_changed_outlasts_what_was_only_read(make_agent):
    agent = make_agent(budget=20_000)
    for number in range(30):
        agent.run("issue_refund", f"Refund r{number} was sent.\n" + log("receipt", 600), order=f"order-{number}-x")
        browse(agent, 3, 6000)
    assert all(f"order-{number}-x" in agent.sent.text for number in range(20, 30)) and largest(agent) <= 20_000


@dialects(ANTHROPIC)
def test_a_budget_that_cannot_be_met_is_warned_of_and_leaves_the_model_its_work(dialect, tmp_path):
    with client_through(Library, tmp_path, auto=True, budget=5000) as client:
        client.instruct("You are an agent. " * 2000)
        client.type("Look it up.")
        assert browse(client, 40, 1500) == []
        assert log("page37", 1500) in client.sent.text and log("page0", 1500) not in client.sent.text
        assert len(client.session.boundaries()) <= 10
        (warning,) = client.door.warnings
        assert "budget of 5,000 tokens" in warning


@dialects(ANTHROPIC)
@pytest.mark.parametrize("size", [6000, 40_000])
def test_what_is_to_be_kept_is_never_shortened_for_a_budget(dialect, tmp_path, size):
    with client_through(Library, tmp_path, auto=True, budget=9000, tool_kinds={"Read": "keep"}) as client:
        client.type("Read the policies.")
        client.read_each(*"abcdef", size=size)
        client.ask()
        assert all(noise(name, size) in client.sent.text for name in "abcdef")
        assert "cannot be met" in client.door.warnings[0]


@dialects(ANTHROPIC)
def test_parallel_results_that_pass_a_budget_only_together_are_shortened(make_agent):
    agent, pages = make_agent(budget=30_000), [noise(f"p{number}", 18_000) for number in range(12)]
    agent.play(*(call("WebFetch", url=str(number)) for number in range(12)), results=pages)
    agent.ask()
    shown = agent.sent.text
    assert all(page[:200] in shown for page in pages) and any(page in shown for page in pages)
    assert largest(agent) <= 30_000


@dialects(ANTHROPIC)
def test_a_budget_holds_through_turns_whose_manual_thinking_must_stay(make_agent):
    agent = make_agent(budget=30_000)
    agent.head |= {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
    for _ in range(8):
        assert browse(agent, 3, 16_000) == []
        agent.finish()
    assert largest(agent) <= 30_000


@dialects(ANTHROPIC)
def test_a_turn_that_had_to_pass_the_budget_does_not_take_the_next_one_along(dialect, tmp_path):
    with client_through(Library, tmp_path, auto=True, budget=20_000) as client:
        client.head |= {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
        client.type("Look it up.")
        browse(client, 2, 9000)
        client.finish()
        client.run("Write", "Written.", file_path="data.csv", content=log("data", 70_000))
        client.finish()
        assert client.sent.usage.prompt > 20_000
        browse(client, 1, 9000)
        assert client.sent.usage.prompt <= 20_000


@dialects(ANTHROPIC)
@pytest.mark.parametrize("option", ["window", "budget"])
@pytest.mark.parametrize(("letter", "pictures", "size"), [("語", 0, 26_000), ("x", 12, 26_000), ("x", 0, 13_000)])
def test_each_page_of_recall_fits_beside_the_opening(make_agent, dialect, option, letter, pictures, size):
    # It counts a token for each character, as a provider does for Japanese.
    fake = dialect.fake(chars_per_token=1 if letter == "語" else 4)
    agent, text = make_agent(fake, **{option: size}), " ".join(f"{number}{letter * 90}" for number in range(600))
    agent.instruct("You are an agent. " * (2000 if letter == "x" else 1))
    agent.run("WebFetch", [dialect.text(text), *[dialect.image("aGk=")] * pictures], url="https://example.org")
    agent.use("recall", id=lambda request: re.search(r"recall id (\w+)", request.text)[1])
    name, pages = re.search(r"recall id (\w+)", agent.sent.text)[1], []
    while not pages or "for more" in pages[-1]:
        page = agent.recall(id=name, page=len(pages) + 1)
        assert not pages or pages[-1] in agent.sent.text
        pages.append(page if isinstance(page, str) else page[0]["text"])
    assert text in "".join(page.partition("\n")[2] for page in pages) and largest(agent) <= size
