"""The model is told of a removed call that changed something, when the conversation comes back to that thing."""

import json
import re

import pytest

from tests.fakes import extends
from tests.harness import ANTHROPIC, Library, dialects, doors, noise

REFUND = re.compile(r"\[ctxsnip: removed calls [^\]]*issue_refund in step (\w+)")


def after_a_shift(start, *first, order="#A70{:02}", **options):
    """Make more refunds than the budget can hold."""
    client = start(auto=True, budget=4000, **options)
    client.head["tools"] = [json.loads(json.dumps(client.head["tools"][0]).replace("Read", "issue_refund"))]
    client.type("Work through the tickets.")
    for tool in first:
        client.run(tool, "Done.", command="make")
    for number in range(24):
        client.run("issue_refund", "Paid.", shop="S100", order={"id": order.format(number)}, why=noise(number, 600))
    client.ask()
    assert order.format(3).lstrip("#") not in client.sent.text and not REFUND.search(client.sent.text)
    return client


@doors(Library)
def test_a_refund_that_had_to_go_is_pointed_to_whenever_its_order_comes_up(start):
    client = after_a_shift(start)
    client.type("Refund order A9999 in shop S100.")
    client.ask()
    assert not REFUND.search(client.sent.text)

    client.door.restart()
    client.type("Go on.")
    client.run("next_ticket", "Please refund A7003.")
    client.run("get_order", "Total: $5", order="A7003")
    first, (step,) = client.sent, REFUND.findall(client.sent.text)
    assert "#A7003" in client.recall(id=step)
    assert extends(client.sent, first)
    client.finish(then="What about A7004?")
    assert "#A7004" in client.recall(id=lambda request: REFUND.findall(request.text)[-1])


@dialects(ANTHROPIC)
@doors(Library)
@pytest.mark.parametrize("kinds", [{}, {"issue_*": "write"}], ids=["undeclared", "declared"])
def test_a_coding_agent_is_told_only_of_tools_that_are_declared_to_write(start, kinds):
    client = after_a_shift(start, "Bash", tool_kinds=kinds)
    client.type("Refund A7003.")
    client.ask()
    assert bool(REFUND.search(client.sent.text)) == bool(kinds)


@dialects(ANTHROPIC)
@doors(Library)
@pytest.mark.parametrize(
    ("order", "typed", "is_told"),
    [
        ("ann+{}@shop.example", "See id=Ann+3@shop.example.", True),
        ("INV/2026/{:03}", "Refund INV/2026/003, please.", True),
        ("+155501{:02}", "I am +15550103.", True),
        ("A70{:02}", "See https://shop.example/orders/a7003?x=1", True),
        ("https://shop.example/{:02}", "See https://shop.example/03.", False),
        ("2026-01-01T10:{:02}:00Z", "At 2026-01-01T10:03:00Z.", False),
    ],
)
def test_a_reference_is_known_whatever_marks_it_has_and_in_either_case(start, order, typed, is_told):
    client = after_a_shift(start, order=order)
    client.type(typed)
    client.ask()
    assert bool(REFUND.search(client.sent.text)) == is_told


@dialects(ANTHROPIC)
@doors(Library)
def test_a_tool_that_was_not_offered_at_the_last_cut_is_pointed_to_once_it_is_back(start):
    client = after_a_shift(start)
    offered, client.head["tools"] = client.head["tools"], ANTHROPIC.head()["tools"]
    client.type("Look something up.")
    client.read("a", size=900)
    client.snip("BEGIN-a", force=True)
    client.finish(then="Refund A7003.")
    client.head["tools"], cuts = offered, len(client.session.boundaries())
    client.ask()
    assert REFUND.search(client.sent.text) and len(client.session.boundaries()) == cuts
