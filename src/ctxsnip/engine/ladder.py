"""The rungs that keep a conversation inside its window with no model's help."""

from collections.abc import Iterable

from ctxsnip.core.branch import Round
from ctxsnip.core.entries import Change
from ctxsnip.core.facts import FRAME_TOKENS, estimate_tokens
from ctxsnip.engine.edits import placeholders, proposal
from ctxsnip.engine.situation import Situation
from ctxsnip.engine.summaries import SUMMARY_HEADING

# Shares of the window. Cutting starts at PRESSED, a little before the clients' own compaction would, and aims at
# RELAXED, so that the next cut is far off. A rung that ends above CRAMPED is followed by the next. A cut that frees
# less than LEAST is not worth a rewrite.
PRESSED, CRAMPED, RELAXED, LEAST = 0.8, 0.6, 0.5, 0.04
# The room that is kept for a reply, at least and at most, and the size at which a refusal is to be expected.
_LEAST_REPLY, _MOST_REPLY, _OVERFLOW = 0.08, 0.16, 0.97
_PLACEHOLDER_TOKENS = FRAME_TOKENS + 25


def is_pressed(situation: Situation) -> bool:
    """With no way back, nothing goes until it must."""
    return situation.size > PRESSED * situation.window if situation.can_recall else is_full(situation)


def is_cramped(situation: Situation) -> bool:
    return situation.size > CRAMPED * situation.window


def is_full(situation: Situation) -> bool:
    """There is no longer room for a good-sized reply."""
    window = situation.window
    return situation.size > window - min(max(situation.head.max_output, _LEAST_REPLY * window), _MOST_REPLY * window)


def overflows(situation: Situation) -> bool:
    return situation.size > _OVERFLOW * situation.window


def excess(situation: Situation) -> float:
    """Return the estimated tokens that stand between the prompt and a relaxed size."""
    return (situation.size - RELAXED * situation.window) / situation.scale


def clearable(situation: Situation, each: Round) -> int:
    """Return the estimated tokens that clearing this round's results would free."""
    return sum(
        max(0, result.tokens - result.instruction_tokens - _PLACEHOLDER_TOKENS)
        for message in each.messages
        for result in message.facts.results
        if result.call_id not in situation.view.cleared.get(message.uuid, ())
    )


def _worth(situation: Situation, freed: float) -> bool:
    return freed * situation.scale >= LEAST * situation.window or (freed > 0 and overflows(situation))


def microcompact(situation: Situation, rounds: Iterable[Round]) -> Change | None:
    """Clear results in the order given, and keep their calls."""
    cleared: dict[str, dict[str, str]] = {}
    freed, wanted = 0, excess(situation)
    for each in rounds:
        if freed >= wanted:
            break
        if tokens := clearable(situation, each):
            cleared |= placeholders(each, can_recall=situation.can_recall)
            freed += tokens
    if not cleared or not _worth(situation, freed):
        return None
    return proposal("microcompact", "the window was nearly full", cleared=cleared)


def thin_out(situation: Situation, rounds: Iterable[Round]) -> Change | None:
    """Take the oldest of these rounds whole, with the notes among them, and leave one line for them all."""
    allowed, view = set(rounds), situation.view
    as_sent = {piece.message: piece.patch.tokens for piece in situation.layout.pieces if piece.patch}
    taken: list[Round] = []
    notes: dict[str, str] = {}
    freed, wanted, gone = 0, excess(situation), 0
    for each in situation.branch.rounds:
        if freed >= wanted:
            break
        for message in each.messages if each.start >= situation.frozen_until else ():
            # A summary is all that is left of its span, so it outlasts mere notices.
            if message.uuid in view.notes and not view.notes[message.uuid].startswith(SUMMARY_HEADING):
                notes[message.uuid] = ""
                freed += estimate_tokens(view.notes[message.uuid])
        if each in allowed and not each.instructs:
            taken.append(each)
            freed += sum(
                as_sent[message] if message in as_sent and message.facts.results else message.facts.tokens
                for message in each.messages
            )
        gone += each in taken[-1:] or each.is_hidden(view)
    places = [*notes, *(each.messages[0].uuid for each in taken[:1])]
    if not places or not _worth(situation, freed):
        return None
    way_back = " Use recall with a query before repeating one." if situation.can_recall else ""
    first = min(places, key=lambda uuid: situation.branch.by_uuid[uuid].index)
    notes[first] = f"[ctxsnip removed {gone} or more earlier steps, from here on, to fit the window.{way_back}]"
    return proposal("microcompact", "the window was nearly full, even with old results cleared", taken, notes=notes)


def expendable(situation: Situation, *, replies: bool = False) -> list[Round]:
    """Return, oldest first, every round that may go when the only other choice is a refusal."""
    replies = replies and not situation.dialect.alternates
    rounds = situation.visible_rounds()
    return [each for each in rounds if (each.calls or replies) and not situation.why_kept(each, "auto")]


def oversized(situation: Situation) -> list[Round]:
    """Return the round in progress if its results alone fill the window. Recall can page through them."""
    newest = situation.branch.in_progress()
    if newest is None or newest.why_fixed() or situation.why_held(newest.messages, "auto") or not situation.can_recall:
        return []
    return [newest] if clearable(situation, newest) * situation.scale > RELAXED * situation.window else []
