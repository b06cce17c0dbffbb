"""Notes that quote a model or a tool, and the results that they stand in.

On the user's side such a note would pass for the user's words, which a permission check reads as approvals. So it joins
the next round's result. Where that round has none to take it, one of the cut's own stays as the *carrier*, with its
results cleared. A call is never made up: it would lack the thinking or the signature that some providers demand.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from math import inf

from ctxsnip.core.branch import Message, Round
from ctxsnip.engine.situation import Situation

NOTICE_HEADING = "[Removed by ctxsnip, recall by id:"
SUMMARY_HEADING = "[ctxsnip: a summary of earlier messages. Their exact text is still there: use recall with a query.]"
# A carrier keeps its call. Beyond this share of the window, that would defeat a summary.
_HEAVIEST = 0.05
# Rather than keep a call of more tokens than this, a notice stands in a later result, if one is in view.
_HEAVY = 500


@dataclass(slots=True)
class Gap:
    """What will lie between the starts of two rounds that stay."""

    messages: list[Message] = field(default_factory=list)
    # One of its results takes notes.
    has_result: bool = False
    # The rounds that are about to go, and could stay as a carrier.
    carriers: list[Round] = field(default_factory=list)
    # The position of the last reply in it that is, or will be, out of view.
    last_reply: int = -1


def gaps(situation: Situation, going: Container[str]) -> Iterator[Gap]:
    """Yield the branch in stretches, as it will be once these messages have gone."""
    view, gap, lost_words = situation.view, Gap(), False
    visible = set(situation.visible_rounds())
    leaving = {each for each in visible if each.messages[0].uuid in going}
    for message in situation.branch.messages:
        gap.messages.append(message)
        each = message.rounds[0] if message.rounds else None
        gone = each not in visible or each in leaving
        if each is None:
            # Strict chat templates take no prompt right after a result, so a carrier must come after this one.
            prompts = message.facts.side == "user" and message.uuid not in going and not view.hides(message.uuid)
            if prompts and lost_words and situation.dialect.alternates:
                gap.carriers.clear()
        elif message.facts.side != "assistant":
            if each in leaving and message.takes_notes:
                gap.carriers.append(each)
            gap.has_result = gap.has_result or (not gone and message.takes_notes)
        elif gone:
            gap.last_reply, lost_words = message.index, lost_words or not each.calls
        elif message.index == each.start:
            yield gap
            gap, lost_words = Gap(), False
    yield gap


def place(situation: Situation, going: Container[str], notes: dict[str, str]) -> tuple[list[Round], list[str]]:
    """Return the rounds that must stay to carry these notes, and the notes that have no result near them."""
    carriers, stranded = [], []
    stretches = list(gaps(situation, going))
    last_result = max((at for at, gap in enumerate(stretches) if gap.has_result), default=-1)
    for at, (gap, following) in enumerate(zip(stretches, [*stretches[1:], Gap()], strict=True)):
        here = [message for message in gap.messages if message.uuid in notes]
        if not here or following.has_result:
            continue
        possible = [each for each in gap.carriers if each.start >= here[-1].index]
        summaries = [is_summary(notes[message.uuid]) for message in here]
        if all(summaries):
            carrier, most = min(possible, key=_weight, default=None), _HEAVIEST * situation.space
        else:  # a notice tells of what came before its step
            carrier, most = next(reversed(possible), None), _HEAVY if at < last_result and not any(summaries) else inf
        if carrier and _weight(carrier) * situation.scale <= most:
            carriers.append(carrier)
        else:
            stranded += [message.uuid for message in here]
    return carriers, stranded


def _weight(each: Round) -> int:
    return sum(message.facts.tokens for message in each.messages if message.facts.side == "assistant")


def is_summary(note: str) -> bool:
    return note.startswith(SUMMARY_HEADING)


def quotes(note: str) -> bool:
    """Whether a note holds words of a model's or a tool's."""
    return is_summary(note) or NOTICE_HEADING in note
