"""The model is told of a removed call that changed something, when the conversation comes back to that thing."""

import json
import re

import pytest

from tests.fakes import extends
from tests.harness import ANTHROPIC, Library, dialects, doors, noise

REFUND = re.compile(r"\[ctxsnip: removed calls [^\]]*issue_refund in step (\w+)")


def after_a_shift(start, *first, **options):
    """Make more refunds than the budget can hold."""
    client = start(auto=True, budget=4000, **options)
    client.head["tools"] = [json.loads(json.dumps(client.head["tools"][0]).replace("Read", "issue_refund"))]
    client.type("Work through the tickets.")
    for tool in first:
        client.run(tool, "Done.", command="make")
    for number in range(24):
        client.run("issue_refund", "Paid.", shop="S100", order={"id": f"#A70{number:02}"}, why=noise(number, 600))
    client.ask()
    assert "A7003" not in client.sent.text and not REFUND.search(client.sent.text)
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
