"""When the model is invited to snip, and in which words."""

import re
from heapq import nlargest

from ctxsnip.core.ids import short_id
from ctxsnip.engine.situation import Situation
from ctxsnip.policy.stale import YOUNG, Survey

# For a nudge, the context is large from LARGE tokens on, and must have grown by REGROWN since the last cut or
# nudge. In a small window, each is at most this share of it.
LARGE, LARGE_SHARE = 150_000, 0.6
REGROWN, REGROWN_SHARE = 60_000, 0.25
# It is wasteful if the rounds that a nudge would name are this share of it.
WASTEFUL = 0.1
_NAMED, _MOST_STANDING = 6, 2
# A nudge stands on the user's side, and a model may call a tool by any words that it likes.
_TOOL_NAME = re.compile(r"[\w.-]{1,128}")


def is_large(situation: Situation) -> bool:
    return situation.size >= min(LARGE, LARGE_SHARE * situation.window)


def is_due(situation: Situation) -> bool:
    view, branch, window = situation.view, situation.branch, situation.window
    if situation.pending:
        return False
    nudged = [uuid for uuid in view.nudges if uuid in branch.by_uuid]
    events = [*nudged, view.last_cut.parent_uuid if view.last_cut else None]
    since = max((branch.by_uuid[uuid].index for uuid in events if uuid in branch.by_uuid), default=0)
    grown = sum(message.facts.tokens for message in branch.messages[since + 1 :]) * situation.scale
    if len(nudged) >= _MOST_STANDING or grown < min(REGROWN, REGROWN_SHARE * window):
        return False
    # A quick bound, which spares most conversations the survey.
    largest = nlargest(
        _NAMED, (each.tokens for each in branch.rounds[:-YOUNG] if not view.hides(each.messages[0].uuid))
    )
    return sum(largest) * situation.scale >= WASTEFUL * situation.size


def text(situation: Situation, survey: Survey) -> str | None:
    sized = [(round(survey.size(each) * situation.scale), each) for each in survey.idle()]
    largest = nlargest(_NAMED, sized, key=lambda pair: pair[0])
    if sum(size for size, _ in largest) < WASTEFUL * situation.size:
        return None
    lines = []
    for size, each in largest:
        tool = name if _TOOL_NAME.fullmatch(name := each.round.calls[0].name) else "tool"
        lines.append(f"{short_id(each.round.named_by.uuid)} {tool} ({size:,} tokens)")
    opening = f"[ctxsnip, not the user: your context holds {situation.size:,} tokens. The largest old steps are:"
    closing = "If you are done with some, snip them in one call beside your next step. Otherwise just carry on.]"
    return "\n".join([opening, *lines, closing])
