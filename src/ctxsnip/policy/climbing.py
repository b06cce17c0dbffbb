"""When to go up the ladder, and in which order its rungs are tried. `engine/ladder.py` has the rungs."""

import dataclasses
from collections.abc import Callable

from msgspec.structs import replace

from ctxsnip.core.branch import Round
from ctxsnip.core.entries import Change
from ctxsnip.engine import ladder, unread
from ctxsnip.engine.ladder import Job
from ctxsnip.engine.situation import NEARLY_FULL, RELAXED, Situation
from ctxsnip.policy.decision import Decision, Planning, Summaries
from ctxsnip.policy.tools import role_of

_LAST_RESORTS: list[Callable[[Situation], Change | None]] = [
    # One large result must not drive out all that is still needed.
    lambda now: unread.shortened(now, RELAXED * now.space),
    lambda now: ladder.microcompact(now, ladder.expendable(now)),
    lambda now: ladder.thin_out(now, ladder.expendable(now)),
    lambda now: ladder.thin_out(now, ladder.expendable(now, replies=True)),
    lambda now: ladder.microcompact(now, ladder.opening_the_turn(now)) if now.is_over_budget() else None,
    # A budget is no reason to hold back what a page of recall would bring anyway.
    lambda now: unread.shortened(now, 0 if now.overflows() else _MORE_THAN_A_PAGE * now.space),
]
_MORE_THAN_A_PAGE = 0.4
# Where a budget cannot be met, the prompt grows by this share of it between two cuts.
_PAST_BUDGET = 0.25
# The last resorts are worth it if they leave no more than this share of what was over the budget.
_NEAR_MISS = 0.25
# The least share of the window that is worth a summary.
_LEAST_FOLDED = 0.1


def as_needed(made: Decision, offered: Summaries | None) -> Decision:
    now = made.situation
    if now.is_pressed() and _may_climb(now, made.planning):
        made = climb(made, offered)
        now = made.situation
        made = replace(made, planning=replace(made.planning, climbed_at=now.size, misses_budget=_past_budget(now) > 0))
    if offered and (made.spent or not offered.busy):
        made = _prepare_collapse(made)
    return made


def _may_climb(now: Situation, planning: Planning) -> bool:
    if now.is_over_budget() and not now.is_full():
        has_grown = abs(now.size - planning.climbed_at) >= _PAST_BUDGET * now.space
        return not planning.misses_budget or has_grown or now.is_last_chance
    return now.is_full() or _has_moved(now, planning.climbed_at)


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
    if _past_budget(tried.situation) <= _NEAR_MISS * _past_budget(made.situation):
        return tried
    # The budget is far out of reach, so it is worth no sacrifice.
    options = made.situation.options
    tried = _last_resorts(made.under(dataclasses.replace(options, budget=None)))
    return tried.under(options)


def _past_budget(now: Situation) -> int:
    return max(0, now.size - (now.budget or now.size))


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

    made = least_needed(made, harmless)
    return least_needed(made, ladder.thin_out) if made.situation.size > made.situation.mark(NEARLY_FULL) else made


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


def least_needed(made: Decision, rung: Callable[[Situation, list[Round]], Change | None]) -> Decision:
    rounds, policy = made.planning.policy.least_needed(made.situation)
    return made.knowing(policy).then(rung(made.situation, rounds))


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


def _has_moved(situation: Situation, since: int) -> bool:
    return abs(situation.size - since) >= ladder.LEAST * situation.space
