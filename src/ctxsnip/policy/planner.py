"""What a policy is asked, and in which order: pending snips and priced cuts, then the ladder, the nudge and a pointer.

A policy proposes; the engine's rules for what may go, and the provider's limits, still hold. Nothing here is stored.
Each function gives a `Decision`, and the conversation commits either all of it or none.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, Self

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.core.branch import Message, Round
from ctxsnip.core.codec import Json
from ctxsnip.core.entries import Change, Edit, PendingSnip, Segment
from ctxsnip.core.options import Options
from ctxsnip.engine import ladder, recovery, unread
from ctxsnip.engine.edits import NOTHING, merged, of_snips, seal
from ctxsnip.engine.ladder import Job
from ctxsnip.engine.outgoing import Breakpoints
from ctxsnip.engine.situation import NEARLY_FULL, RELAXED, Situation
from ctxsnip.policy import orders, pointers
from ctxsnip.policy.tools import role_of

_LAST_RESORTS: list[Callable[[Situation], Change | None]] = [
    # One large result must not drive out all that is still needed.
    lambda now: unread.shortened(now, RELAXED * now.space),
    lambda now: ladder.microcompact(now, ladder.expendable(now)),
    lambda now: ladder.thin_out(now, ladder.expendable(now)),
    lambda now: ladder.thin_out(now, ladder.expendable(now, replies=True)),
    # A budget is no reason to hold back what a page of recall would bring anyway.
    lambda now: unread.shortened(now, 0 if now.overflows() else _MORE_THAN_A_PAGE * now.space),
]
# Where a budget cannot be met, the prompt grows by this share of it between two cuts.
_PAST_BUDGET = 0.25
_MORE_THAN_A_PAGE = 0.4
# What a cut frees is known only once its notices are laid out, so a budget may take several tries.
_MOST_TRIES = 3
# The least share of the window that is worth a summary.
_LEAST_FOLDED = 0.1


class Policy(Protocol):
    """A policy is a value. What it learns while it answers is in the policy that it returns beside the answer."""

    def cut(self, situation: Situation) -> tuple[Change | None, Self]:
        """Propose an automatic cut. The model's pending snips go with it."""

    def pays(self, situation: Situation, first: int, tokens: int) -> bool:
        """Whether to cut now for a model's snip, which frees these tokens from this position on."""

    def stale(self, situation: Situation, budget: int | None) -> tuple[Change | None, Self]:
        """Propose a cut whatever it costs: of what is stale, or of as much as brings the prompt down to `budget`."""

    def room(self, situation: Situation) -> tuple[Change | None, Self]:
        """Propose a cut that brings a pressed prompt down to a relaxed size, as far as anything may go."""

    def worded(self, situation: Situation, change: Change) -> tuple[Change, Self]:
        """Put notices and placeholders into a cut that the model has chosen."""

    def least_needed(self, situation: Situation) -> tuple[list[Round], Self]:
        """Return the visible rounds that may go to make room, the least needed first."""

    def nudge(self, situation: Situation) -> tuple[str | None, Self]:
        """Return words that invite the model to snip, if now is the time."""

    def sending(self, situation: Situation) -> tuple[Breakpoints | None, Json, Self]:
        """Return the breakpoints for this request, and a memo that is stored with its response."""


class Planning(Struct, frozen=True):
    """What one decision hands on to the next."""

    policy: Policy
    # None where removed messages are freed, so that there is nothing to point from.
    lost: pointers.Lost | None = None
    # The sizes at which the ladder and the collapse last looked, so that a vain search is not made every time.
    climbed_at: int = 0
    looked_at: int = 0
    # The ladder's last try did not meet the budget.
    misses_budget: bool = False


class Summaries(Struct, frozen=True):
    """What a summariser has to offer."""

    # One is being written in the background, or is ready.
    busy: bool = False
    ready: tuple[Job, str] | None = None
    # Those that earlier decisions have asked for, by the text that they sum up. A failure is an empty one.
    written: Mapping[str, str] = {}


class Decision(Struct, frozen=True):
    # Once the edits apply.
    situation: Situation
    planning: Planning
    edits: tuple[Edit, ...] = ()
    # Have this summary written, and decide again with it. All else in this decision is void.
    needs: Job | None = None
    # The summary that was ready is spent, and this one should be started in the background.
    spent: bool = False
    start: Job | None = None

    def then(self, change: Change | None, preserved: Segment | None = None) -> "Decision":
        if change is None:
            return self
        edit, situation = seal(self.situation, change, preserved)
        return replace(self, situation=situation, edits=(*self.edits, edit))

    def knowing(self, policy: Policy) -> "Decision":
        return self if policy is self.planning.policy else replace(self, planning=replace(self.planning, policy=policy))


def before_request(made: Decision, offered: Summaries | None) -> Decision:
    if made.situation.view.refused and not made.situation.options.shadow:
        made = made.then(recovery.retest(made.situation))
    if not made.situation.may_edit:
        return made
    made = _cut(made.then(orders.follow(made.situation)))
    now = made.situation
    if "auto" in now.view.refused:
        return made
    if now.is_pressed() and _may_climb(now, made.planning):
        made = climb(made, offered)
        now = made.situation
        made = replace(made, planning=replace(made.planning, climbed_at=now.size, misses_budget=now.is_over_budget()))
    if offered and (made.spent or not offered.busy):
        made = _prepare_collapse(made)
    return _point(made if made.edits else _nudge(made))


def _may_climb(now: Situation, planning: Planning) -> bool:
    if now.is_over_budget() and not now.is_full():
        return not planning.misses_budget or abs(now.size - planning.climbed_at) >= _PAST_BUDGET * now.space
    return now.is_full() or _has_moved(now, planning.climbed_at)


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


def climb(made: Decision, offered: Summaries | None = None) -> Decision:
    """Go up the ladder, cheapest rung first, until the prompt fits. Without `auto`, only summaries make room."""
    start = made.situation
    picks = start.options.auto or start.aside or start.is_over_budget()
    if picks and start.must_shrink():
        # What could not fit even alone is no reason to take anything else.
        made = made.then(unread.shortened(start, start.most - start.opening))
    if picks and (made.situation is start or made.situation.is_pressed()):
        made = _make_room(made)
    elif picks:
        return made
    if made.situation.is_full() and made.situation.restored_fills():
        # All else together could not make lasting room, so each request would bring another cut or summary.
        made = replace(made, situation=replace(made.situation, spares_restored=False))
        made = _make_room(made) if picks else made
    if offered and offered.ready and made.situation.is_cramped() and not made.situation.frozen_until:
        ready, summary = offered.ready
        made = replace(made.then(ready.change(made.situation, summary)), spent=True)
    if offered and _is_tight(made.situation) and (job := ladder.autocompact(made.situation)) and _is_worth(made, job):
        if job.text not in offered.written:
            return replace(made, needs=job)
        made = made.then(job.change(made.situation, offered.written[job.text]), job.preserved)
    if not picks:
        return made
    if _is_tight(made.situation) or (made.situation.is_cramped() and not offered):
        made = _thin_out(made)
    tried = _last_resorts(made)
    if not tried.situation.is_over_budget():
        return tried
    # The budget cannot be met, so it is worth no sacrifice.
    options = made.situation.options
    tried = _last_resorts(_under(made, dataclasses.replace(options, budget=None)))
    return _under(tried, options)


def _under(made: Decision, options: Options) -> Decision:
    return replace(made, situation=replace(made.situation, options=options))


def _is_tight(now: Situation) -> bool:
    return now.is_full() or now.is_over_budget()


def _last_resorts(made: Decision) -> Decision:
    """These take what is still needed, so they are only for a prompt that would be refused, or break the budget."""
    for rung in _LAST_RESORTS:
        if (now := made.situation).must_shrink():
            made = made.then(rung(replace(now, spares_restored=not now.overflows())))
    return made


def _thin_out(made: Decision) -> Decision:
    """A call that may have changed something goes last: with it out of view, the model might make it again."""

    def harmless(now: Situation, rounds: list[Round]) -> Change | None:
        kinds = now.options.tool_kinds
        plain = (each for each in rounds if all(role_of(tool, kinds) != "write" for tool in now.tools_of(each)))
        return ladder.thin_out(now, plain)

    made = _least_needed(made, harmless)
    return _least_needed(made, ladder.thin_out) if made.situation.size > made.situation.mark(NEARLY_FULL) else made


def _make_room(made: Decision) -> Decision:
    """Notices name what can be recalled, so with no way back results are only cleared."""
    if made.situation.can_recall:
        change, policy = made.planning.policy.room(made.situation)
        made = made.knowing(policy).then(change)
    if not (now := made.situation).is_cramped():
        return made
    rounds, policy = made.planning.policy.least_needed(now)
    change = ladder.microcompact(now, rounds)
    if change and now.can_recall:
        change, policy = policy.worded(now, change)
    return made.knowing(policy).then(change if change and change.cleared else None)


def _is_worth(made: Decision, job: Job) -> bool:
    """What must stay may leave so little to fold that the next request would need a summary again."""
    now = made.situation
    folded = set(job.uuids)
    tokens = sum(piece.tokens for piece in now.layout.pieces if piece.message and piece.message.uuid in folded)
    return tokens * now.scale >= _LEAST_FOLDED * now.space


def _least_needed(made: Decision, rung: Callable[[Situation, list[Round]], Change | None]) -> Decision:
    rounds, policy = made.planning.policy.least_needed(made.situation)
    return made.knowing(policy).then(rung(made.situation, rounds))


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
        made = _least_needed(made, lambda now, rounds: ladder.microcompact(replace(now, room=room), rounds))
    if made.situation.is_pressed():
        # The user has asked, so `auto` has no say.
        made = climb(_under(made, dataclasses.replace(made.situation.options, auto=True)))
    if not made.edits:
        return made
    # One cut is one undo. And only the user's own edits outlive a response that is under way.
    change = replace(
        merged([edit.snip_metadata for edit in made.edits]), trigger="user", reason="the user asked for a cut"
    )
    return start.knowing(made.planning.policy).then(change)


def _prepare_collapse(made: Decision) -> Decision:
    """Have a summary written ahead of need, once clearing results would no longer make enough room."""
    now = made.situation
    if (wanted := now.excess()) <= 0 or not _has_moved(now, made.planning.looked_at):
        return made
    rounds, policy = made.planning.policy.least_needed(now)
    clearable = sum(ladder.clearable(now, each) for each in rounds) if now.options.auto else 0
    job = ladder.collapse(now) if clearable < wanted else None
    job = job if job and _is_worth(made, job) else None
    return replace(made, planning=replace(made.planning, policy=policy, looked_at=now.size), start=job)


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
    made = replace(made, planning=replace(made.planning, lost=lost))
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


def _has_moved(situation: Situation, since: int) -> bool:
    return abs(situation.size - since) >= ladder.LEAST * situation.space
