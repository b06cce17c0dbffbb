"""What a policy is asked, and in which order: pending snips and priced cuts, then the ladder, the nudge and a pointer.

A policy proposes; the engine's rules for what may go, and the provider's limits, still hold. Nothing here is stored.
Each function gives a `Decision`, and the conversation commits either all of it or none.
"""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from ctxsnip.core.branch import Message
from ctxsnip.core.entries import Change, PendingSnip
from ctxsnip.engine import ladder, recovery
from ctxsnip.engine.edits import NOTHING, merged, of_snips
from ctxsnip.engine.situation import RELAXED, Situation
from ctxsnip.policy import climbing, orders, pointers, repeats
from ctxsnip.policy.decision import Decision, Policy, Summaries

# What a cut frees is known only once its notices are laid out, so a budget may take several tries.
_MOST_TRIES = 3


def before_request(made: Decision, offered: Summaries | None) -> Decision:
    if made.situation.view.refused and not made.situation.options.shadow:
        made = made.then(recovery.retest(made.situation))
    if not made.situation.may_edit:
        return made
    made = _cut(made.then(orders.follow(made.situation)))
    if "auto" in made.situation.view.refused:
        return made
    made = climbing.as_needed(made, offered)
    return _point(made if made.edits else _nudge(made))


def _cut(made: Decision) -> Decision:
    now, policy = made.situation, made.planning.policy
    if now.waits_for_turn or (now.view.paused and not (now.pending and now.is_pressed())):
        return made
    change, policy = policy.cut(now) if now.is_automatic and not now.view.paused else (None, policy)
    made = made.knowing(policy)
    if (pending := now.pending) and (change or is_due(now, policy, pending)):
        return with_snips(made, change)
    return made.then(change)


def with_snips(made: Decision, change: Change | None = None) -> Decision:
    """Make one cut of the model's pending snips and this change."""
    now = made.situation
    asked, policy = of_snips(now, now.pending), made.planning.policy
    if now.can_recall:
        asked, policy = policy.worded(now, asked)
    both = replace(merged([change, asked]), fired_snips=asked.fired_snips) if change else asked
    return made.knowing(policy).then(both)


def is_due(situation: Situation, policy: Policy, snips: Sequence[PendingSnip]) -> bool:
    """Whether the model's snips are cut now, or wait for the next cut."""
    if situation.view.paused:
        return situation.is_pressed()
    if not situation.is_automatic or situation.is_pressed() or any(snip.force for snip in snips):
        return True
    messages = situation.branch.by_uuid
    touched = [uuid for snip in snips for uuid in (*snip.removed_uuids, *snip.cleared) if uuid in messages]
    first = min((messages[uuid].index for uuid in touched), default=0)
    return policy.pays(situation, first, sum(snip.tokens for snip in snips))


def to_budget(start: Decision, budget: int | None) -> Decision:
    """Make one cut for the user, whatever it costs: of what is stale, and of as much more as `budget` asks."""
    made = start
    for _ in range(_MOST_TRIES):
        change, policy = made.planning.policy.stale(made.situation, budget)
        made = made.knowing(policy).then(change)
        if change is None or budget is None or made.situation.size <= budget:
            break
    if budget and made.situation.size > budget:
        # What is not stale yet may still go to make room, as it would in a window that the budget half fills.
        room = int(budget / RELAXED)
        made = climbing.least_needed(made, lambda now, rounds: ladder.microcompact(replace(now, room=room), rounds))
    if made.situation.is_pressed():
        # The user has asked, so `auto` has no say.
        made = climbing.climb(made.under(dataclasses.replace(made.situation.options, auto=True)))
    if not made.edits:
        return made
    # One cut is one undo. And only the user's own edits outlive a response that is under way.
    change = replace(
        merged([edit.snip_metadata for edit in made.edits]), trigger="user", reason="the user asked for a cut"
    )
    return start.knowing(made.planning.policy).then(change)


def _nudge(made: Decision) -> Decision:
    now = made.situation
    text, policy = (
        made.planning.policy.nudge(now) if now.can_snip and not now.view.paused else (None, made.planning.policy)
    )
    made = made.knowing(policy)
    if not text or (last := _open_end(now)) is None or last.uuid in now.view.nudges:
        return made
    return made.then(replace(NOTHING, reason="nudge", nudges={last.uuid: text}))


def _point(made: Decision) -> Decision:
    now, lost = made.situation, made.planning.lost
    if lost is None or now.view.last_cut is None or not now.can_recall:
        return made
    pointer, lost = pointers.look(now, lost)
    repeat, removed = repeats.look(now, made.planning.removed)
    made, pointer = replace(made, planning=replace(made.planning, lost=lost, removed=removed)), repeat or pointer
    if pointer is None or (last := _open_end(now)) is None or last.uuid in now.view.pointers:
        return made
    return made.then(replace(NOTHING, reason="pointer", pointers={last.uuid: pointer}))


def _open_end(situation: Situation) -> Message | None:
    """Return the request's last message, if words of ours may follow it."""
    last = next((each for each in reversed(situation.branch.messages) if each.facts.side != "system"), None)
    if last is None or last.facts.side != "user":
        return None
    # Text may not stand among results that are still to come, nor while the provider's own call is open.
    return None if situation.layout.end.server_calls or any(each.unanswered() for each in last.rounds) else last
