"""The research agent and the support agent run as written, for hundreds of rounds, against a strict fake.

Each scripted model decides from the request alone, so whatever a cut hides from it is lost to it.
"""

import json
import random
import re
import runpy
import sys
from pathlib import Path

import pytest

from ctxsnip import Session
from tests.fakes import Anthropic, call, cuts_in, exchanges_in, serve, think, tool_names
from tests.harness import noise

EXAMPLES = Path(__file__).parents[2] / "examples"
PAGES, TICKETS = 220, 110


@pytest.fixture
def run(monkeypatch):
    def run(example, fake, *arguments):
        with serve(fake) as server:
            monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
            monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
            monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
            monkeypatch.setattr(sys, "argv", [example, *map(str, arguments)])
            names = runpy.run_path(str(EXAMPLES / f"{example}.py"))
        assert not fake.rejections
        return names

    return run


def researcher(request):
    """Follows each page's link to the next, notes each finding, and answers from the notes that it can see."""
    done = exchanges_in(request)
    if not done:
        return [think(), call("search_pages", text="Start here")]
    tool, _, result = done[-1]
    if tool == "search_pages":
        return [think(), call("fetch_page", text=result.split()[0])]
    if tool == "fetch_page" and (finding := re.search(r"Finding: (\w+)", result)):
        return [think(), call("save_note", text=finding[1])]
    page = next(result for tool, _, result in reversed(done) if tool == "fetch_page")
    if link := re.search(r"Next: (\S+\.txt)", page):
        return [think(), call("fetch_page", text=link[1])]
    return "Found: " + " ".join(arguments["text"] for tool, arguments, _ in done if tool == "save_note")


def test_the_research_agent_stays_inside_its_budget_by_few_cuts(run, tmp_path, capsys):
    chance, findings = random.Random(1), []
    for number in range(PAGES):
        findings += (finding := [f"fact{number}"] if number % 9 == 4 else [])
        lines = [
            "Start here" if number == 0 else "",
            noise(number, 100_000 if number % 50 == 25 else chance.randint(2000, 16_000)),
            *(f"Finding: {each}" for each in finding),
            f"Next: page{number + 1}.txt" if number + 1 < PAGES else "",
        ]
        (tmp_path / f"page{number}.txt").write_text("\n".join(lines))
    fake = Anthropic(researcher)

    names = run("research_agent", fake, tmp_path, "What do the pages say?")

    said, cuts = capsys.readouterr().out, cuts_in(fake.requests)
    assert f"Found: {' '.join(findings)}\n" in said
    assert len(fake.requests) == PAGES + len(findings) + 2
    assert max(each.usage.prompt for each in fake.requests) <= 50_000
    assert 0 < len(cuts) <= len(fake.requests) / 4
    assert said.count(" tokens: ") == len(names["session"].boundaries()) >= len(cuts)
    assert not names["session"].warnings


def supporter(request):
    """Refunds what the policy allows, unless it can see that it has. It searches only when told of unlisted steps."""
    done, text = exchanges_in(request), request.text
    if not (limit := re.search(r"Refund orders of up to \$(\d+)", text)):
        return [think(), call("get_policy")]
    tool, _, result = done[-1]
    if tool == "next_ticket":
        asked = re.search(r"order (A\d+)", result)
        return [think(), call("get_order", order=asked[1])] if asked else "The queue is done."
    if tool == "get_order" or tool.endswith("recall"):
        order, total = re.findall(
            r"Order (A\d+), total \$(\d+)", next(r for t, _, r in done[::-1] if t == "get_order")
        )[0]
        made = any(each[:2] == ["issue_refund", {"order": order}] for each in done)
        told = any(re.search(rf"issue_refund\W+(order\W+)?{order}\b", each[2]) for each in done)
        if int(total) <= int(limit[1]) and not (made or told):
            unlisted = re.search(r"steps? removed by ctxsnip|or more earlier steps", text)
            if unlisted and tool == "get_order" and any(name.endswith("recall") for name in tool_names(request)):
                return [think(), call("recall", query=f"issue_refund {order}")]
            return [think(), call("issue_refund", order=order)]
    return [think(), call("next_ticket")]


def make_shop():
    """A third of the tickets ask again about an order from any time before. Return the orders that are due, too."""
    chance, totals, tickets = random.Random(2), {}, []
    for number in range(TICKETS):
        order = chance.choice(list(totals)) if number > 10 and number % 3 == 0 else f"A{7000 + number}"
        totals.setdefault(order, chance.randint(10, 130))
        tickets.append(f"From user{number}@shop.example: please refund order {order}. {noise(number, 600)}")
    orders = {order: f"Order {order}, total ${total}. {noise(order, 2500)}" for order, total in totals.items()}
    shop = {"policy": f"{noise('rules', 1500)} Refund orders of up to $100.", "tickets": tickets, "orders": orders}
    return shop, [order for order, total in totals.items() if total <= 100]


def test_the_support_agent_makes_each_refund_once(run, tmp_path):
    shop, due = make_shop()
    (tmp_path / "shop.json").write_text(json.dumps(shop))
    fake = Anthropic(supporter)

    names = run("support_agent", fake, tmp_path / "shop.json")

    assert names["refunds"] == due
    assert len(fake.requests) > 250 and len(cuts_in(fake.requests)) > 5
    assert max(each.usage.prompt for each in fake.requests) <= 20_000
    assert str(names["history"]).count("name='get_policy'") == 1
    assert "@shop.example" in fake.turns[2].text and "shop.example" not in str(Session.resume("morning-shift").log())


def test_the_same_model_refunds_twice_when_old_rounds_are_just_dropped(run, tmp_path):
    """So the test above can fail."""
    shop, due = make_shop()
    shop["tickets"] = shop["tickets"][:30]
    (tmp_path / "shop.json").write_text(json.dumps(shop))

    def forgetful(request):
        return supporter(type(request)("", {}, {"messages": request.messages[:3] + request.messages[3:][-20:]}))

    refunds = run("support_agent", Anthropic(forgetful), tmp_path / "shop.json")["refunds"]

    assert len(refunds) > len(set(refunds)) and set(refunds) <= set(due)
