"""What the model has not read is never taken. Of a result that cannot fit, it gets the start and a way to the rest."""

from bisect import bisect_right
from itertools import accumulate

from ctxsnip.core.branch import Message
from ctxsnip.core.entries import Change
from ctxsnip.core.facts import BYTES_PER_TOKEN, CHANGED_LINES, OUTPUT
from ctxsnip.core.ids import short_id
from ctxsnip.engine.edits import SHORT_RESULT, proposal
from ctxsnip.engine.recall import start_within
from ctxsnip.engine.situation import Situation

# The shares of the space that the starts take together. With no way back, a start is all that the model will get.
_SHARE, _SHARE_NO_RECALL = 0.04, 0.25
_LONGEST_START = 4000


def shortened(situation: Situation, larger_than: float) -> Change | None:
    """Shorten unread results of more than this size, the largest first, until the prompt fits.

    Parallel results can pass a budget where none does alone, so there the size is that of them all.
    """
    branch, view, scale = situation.branch, situation.view, situation.scale
    room = (_SHARE if situation.can_recall else _SHARE_NO_RECALL) * situation.space / scale
    unread = [
        (tokens, message, call_id)
        for message in branch.messages[branch.read_until() :]
        if _may_shorten(situation, message)
        for call_id, tokens in message.clearable().items()
        if call_id != CHANGED_LINES and call_id not in view.cleared.get(message.uuid, ())
    ]
    unread.sort(key=lambda each: each[0])
    sizes = [tokens for tokens, _, _ in unread]
    unread = unread[bisect_right([*accumulate(sizes)] if situation.is_over_budget() else sizes, larger_than / scale) :]
    wanted = (situation.size - situation.most) / scale
    if situation.is_over_budget():  # the longer starts must fit beside all that has to stay
        left = sum(tokens - 2 * SHORT_RESULT for tokens, _, _ in unread) - wanted
        room = min(room, max(left, _SHARE * situation.space / scale))
    share = round(room / max(1, len(unread)))
    share = min(share, _LONGEST_START // BYTES_PER_TOKEN) if situation.can_recall else share
    worth = share + 2 * SHORT_RESULT if situation.is_over_budget() else 2 * share
    cleared: dict[str, dict[str, str]] = {}
    for tokens, message, call_id in sorted(unread, key=lambda each: -each[0]):
        if wanted > 0 and tokens > worth:
            cleared.setdefault(message.uuid, {})[call_id] = _start_of(situation, message, call_id, share)
            wanted -= tokens - share
    return proposal("microcompact", "a result was too large to fit", cleared=cleared) if cleared else None


def _may_shorten(situation: Situation, message: Message) -> bool:
    tools = [] if situation.overflows() else [tool for each in message.rounds for tool in situation.tools_of(each)]
    if [situation.tools.get(tool) for tool in tools] == ["recall"]:  # one page is the least that can be asked for
        return False
    held = situation.why_held([message], "auto") or any(map(situation.options.keeps_tool, tools))
    return situation.is_visible(message) and not held and not any(each.why_fixed() for each in message.rounds)


def _start_of(situation: Situation, message: Message, call_id: str, tokens: int) -> str:
    text = "\n".join(
        part.text for part in situation.parts(message) if part.call_id == call_id and part.kind == "result"
    )
    start = start_within(text, tokens * BYTES_PER_TOKEN)
    what = "tool output" if call_id == OUTPUT else "result"
    rest = f"recall id {short_id(message.uuid)} to read it, page by page" if situation.can_recall else "ask for less"
    shown = f"That was {len(start):,} of its {len(text):,} characters"
    return f"{start}\n[ctxsnip: this {what} is too large to fit. {shown}; {rest}]"
