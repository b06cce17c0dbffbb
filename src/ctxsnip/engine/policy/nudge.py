"""When, and in what words, the model is invited to snip what the policy would not dare to."""

from collections.abc import Sequence

from ctxsnip.core.ids import short_id
from ctxsnip.engine.policy.stale import YOUNG, Candidate
from ctxsnip.engine.situation import Situation

# The context is large from LARGE tokens on, and must have grown by GROWTH since the last cut or nudge. In a small
# window, each is at most this share of it.
LARGE, LARGE_SHARE = 150_000, 0.6
GROWTH, GROWTH_SHARE = 60_000, 0.25
# It is wasteful if the rounds that a nudge would name are this share of it.
WASTEFUL = 0.1
_NAMED, _MOST_STANDING = 6, 2


def is_due(situation: Situation) -> bool:
    view, branch, window = situation.view, situation.branch, situation.window
    if situation.size < min(LARGE, LARGE_SHARE * window) or situation.markers:
        return False
    nudged = [uuid for uuid in view.nudges if uuid in branch.by_uuid]
    events = [*nudged, view.last_cut.parent_uuid if view.last_cut else None]
    since = max((branch.by_uuid[uuid].index for uuid in events if uuid in branch.by_uuid), default=0)
    grown = sum(step.facts.tokens for step in branch.steps[since + 1 :]) * situation.scale
    return len(nudged) < _MOST_STANDING and grown >= min(GROWTH, GROWTH_SHARE * window)


def text(situation: Situation, least_needed: Sequence[Candidate]) -> str | None:
    def size(candidate: Candidate) -> int:
        return round(sum(each.tokens for each in candidate.texts() if not each.gone) * situation.scale)

    idle = (each for each in least_needed if each.age > YOUNG and not any(text.in_use for text in each.texts()))
    largest = sorted(idle, key=size, reverse=True)[:_NAMED]
    if sum(map(size, largest)) < WASTEFUL * situation.size:
        return None
    lines = [
        f"{short_id(each.round.named_by.uuid)} {each.exchanges[0].action.tool} {each.exchanges[0].action.target}"
        f" ({size(each):,} tokens)"
        for each in largest
    ]
    opening = f"[ctxsnip, not the user: your context holds {situation.size:,} tokens. The largest old steps are:"
    closing = "If you are done with some, snip them in one call beside your next step. Otherwise just carry on.]"
    return "\n".join([opening, *lines, closing])
