"""The engine and the policy take values and give values: no call changes what another one sees."""

import random

from ctxsnip.core.branch import Branch
from ctxsnip.core.cost import Model
from ctxsnip.core.facts import Head
from ctxsnip.core.options import Options
from ctxsnip.core.tree import Tree
from ctxsnip.dialects.registry import DIALECTS
from ctxsnip.engine import identity
from ctxsnip.engine.edits import proposal, seal
from ctxsnip.engine.situation import situate
from ctxsnip.policy.default import DefaultPolicy
from tests.harness import log

DIALECT, HEAD = DIALECTS["anthropic"], Head(model="m", tools=("snip", "recall"))


def grow(tree, branch, names):
    messages = [] if branch.messages else [{"role": "user", "content": "Go."}]
    for name in names:
        messages.append(
            {"role": "assistant", "content": [{"type": "tool_use", "id": name, "name": "Bash", "input": {}}]}
        )
        messages.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": name, "content": log(name)}]}
        )
    identity.extend(tree, branch, [(each, DIALECT.describe(each)) for each in messages])


def situation_of(tree, branch, **more):
    return situate(tree, branch, DIALECT, HEAD, Model(), Options(), 0.0, **more)


def test_trying_a_cut_leaves_the_situation_as_it_was():
    tree, branch = Tree(), Branch()
    grow(tree, branch, "abcd")
    before = situation_of(tree, branch)
    size, payloads = before.size, list(before.layout.payloads)
    _, after = seal(before, proposal("user", "", branch.rounds[:2]))
    assert after.size < size * 0.6
    assert (before.size, before.layout.payloads) == (size, payloads)
    assert after.under(before.view).layout.payloads == payloads


def test_an_earlier_layout_never_changes_the_result():
    chance, tree, branch, made = random.Random(4), Tree(), Branch(), []
    for number in range(150):
        if len(branch.rounds) > 3 and chance.random() < 0.3:
            branch.truncate(chance.choice(branch.rounds[1:]).start)
        grow(tree, branch, [f"call{number}"])
        earlier = chance.choice(made) if made else None
        view = chance.choice(made).view if made else None
        quick = situation_of(tree, branch, view=view, earlier=earlier and earlier.layout)
        if chance.random() < 0.4:
            quick = seal(quick, proposal("user", "", [chance.choice(branch.rounds)]))[1]
        slow = situation_of(tree, branch, view=quick.view)
        assert (quick.layout.payloads, quick.layout.end) == (slow.layout.payloads, slow.layout.end)
        made.append(quick)


def test_the_policy_answers_alike_however_often_and_in_whatever_order_it_is_asked():
    tree, branch, policy = Tree(), Branch(), DefaultPolicy()
    grow(tree, branch, [f"call{number}" for number in range(30)])
    now = situation_of(tree, branch)
    questions = (policy.cut, policy.least_needed, policy.sending, policy.nudge)
    first = [ask(now)[:-1] for ask in questions]
    assert first[0][0].removed_uuids or first[0][0].cleared
    assert [ask(now)[:-1] for ask in reversed(questions)][::-1] == first
