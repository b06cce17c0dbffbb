"""What to try when a provider refuses a request, and for how long to keep to what worked."""

from collections.abc import Container
from typing import Literal

from msgspec.structs import replace

from ctxsnip.core.branch import Round
from ctxsnip.core.codec import as_bytes
from ctxsnip.core.entries import Boundary, Change, GivenUp, seconds
from ctxsnip.core.facts import BYTES_PER_TOKEN
from ctxsnip.core.view import View
from ctxsnip.dialects.refusals import Hint
from ctxsnip.engine import ladder
from ctxsnip.engine.edits import NOTHING, placeholders, proposal
from ctxsnip.engine.situation import Situation

# "own" is the client's own request, byte for byte. "plain" is that less the thinking which was bound to our changes.
Remedy = Literal["repeat", "smaller", "strip", "keep", "breakpoints", "undo", "tools", "plain", "own"]

# For each hint, in order. Each is tried once, if it would change anything; "smaller" for as long as it does.
REMEDIES: dict[Hint, tuple[Remedy, ...]] = {
    "tokens": ("smaller", "plain"),
    "bytes": ("smaller", "plain"),
    "signature": ("strip", "undo", "plain"),
    "thinking": ("keep", "undo", "own"),
    "breakpoints": ("breakpoints", "plain", "own"),
    "tools": ("tools", "plain", "own"),
    "order": ("undo", "tools", "plain", "own"),
    "content": ("repeat",),
    "unknown": ("repeat", "smaller", "breakpoints", "undo", "plain", "own"),
}
# What is given up is tried again after this many responses, so many times more with each refusal, or after hours.
_PATIENCE, _GROWTH, _HOURS = 16, 4, 6
# Content that weighs this many times more than text of as many tokens is media.
_HEAVY = 4


def giving_up(situation: Situation, reason: str, *names: GivenUp, once: bool = False) -> Change:
    """With `once`, a first refusal counts for this request alone."""
    times = situation.view.refusals.get(names[0], 0)
    responses = 1 if once and not times else _PATIENCE * _GROWTH ** max(0, times - once)
    until = situation.tree.answered + responses
    return replace(NOTHING, trigger="rejected", reason=reason, refused=names, model=situation.head.model, until=until)


def due(view: View, model: str, answered: int, now: float) -> tuple[GivenUp, ...]:
    """Return what was given up and is to be tried again."""
    return tuple(
        name
        for name, edit in view.refused.items()
        if edit.snip_metadata.model != model
        or edit.snip_metadata.until <= answered
        # Stripping again would rewrite the cache for nothing, so a pause alone is no reason.
        or (name != "stripping" and now - seconds(edit.timestamp) > _HOURS * 3600)
    )


def retest(situation: Situation) -> Change | None:
    """A manual tool loop could not bear the change, so there it waits."""
    names = due(situation.view, situation.head.model, situation.tree.answered, situation.now)
    if not names or situation.open_thinking is not None:
        return None
    return replace(NOTHING, reason="what the provider refused earlier is tried again", lifted=names)


def change_for(remedy: Remedy, situation: Situation, tried: Container[Remedy], *, redacted: bool) -> Change | None:
    """Return None where the remedy would change nothing. The reason is what the user is told.

    A history that comes from a `redacted` log has voided its thinking by itself, so no cut is to blame for that.
    """
    view, pieces = situation.view, situation.layout.pieces
    match remedy:
        case "strip":
            thinking = {message.facts.thinking for message in situation.branch.messages} - view.stripped - {""}
            # An open loop in manual mode cannot do without its thinking, so there the cut gives way first.
            waits = situation.open_thinking is not None and "undo" not in tried and _unaccepted_cuts(situation)
            if thinking and (redacted or not waits):
                reason = "the provider refused the model's earlier thinking, so it is left out from now on"
                return replace(NOTHING, trigger="rejected", reason=reason, stripped_thinking=tuple(sorted(thinking)))
        case "keep" if any(piece.patch and piece.side == "assistant" for piece in pieces):
            return giving_up(situation, "the upstream wants all of the model's thinking back, so it stays", "stripping")
        case "breakpoints":
            reason = "the upstream refused a request with our cache breakpoints, so they are left out for now"
            return giving_up(situation, reason, "markers")
        case "undo" if cuts := _unaccepted_cuts(situation):
            reason = "the provider refused a request after a cut, so it was undone, and automatic cuts wait for now"
            return replace(giving_up(situation, reason, "auto"), undoes=cuts)
        case "tools" if situation.head.added_tools:
            return giving_up(situation, "the upstream refused our two tools, so they are left out for now", "tools")
        case "plain" | "own":
            reason = "the provider refused a request that we had changed, so for now it goes without tags or cuts"
            # Cuts that it has taken before are not to be lost to a fault that passes.
            once = view.last_cut is not None and "undo" not in tried
            change = giving_up(situation, reason, "everything", "auto", "markers", once=once)
            return replace(change, refused=(*change.refused, "stripping")) if remedy == "own" else change
    return None


def _unaccepted_cuts(situation: Situation) -> tuple[str, ...]:
    accepted = situation.last_response.view if situation.last_response else None
    since = situation.tree.chain(situation.view.id, since=accepted)
    if any(edit.snip_metadata.undoes for edit in since):
        return ()
    changes = ((edit, edit.snip_metadata) for edit in since)
    return tuple(
        edit.uuid for edit, change in changes if isinstance(edit, Boundary) or change.nudges or change.pointers
    )


def lighter(situation: Situation) -> Change | None:
    """Where media make up most of a request's bytes, clear the oldest until half of the bytes are gone."""
    weights = {piece.message: len(as_bytes(piece.payload)) for piece in situation.layout.pieces}
    wanted = sum(weights.values()) // 2

    def weight(each: Round) -> int:
        total = sum(weights.get(message, 0) for message in each.messages)
        return total if total > _HEAVY * BYTES_PER_TOKEN * each.tokens else 0

    cleared: dict[str, dict[str, str]] = {}
    heavy = [(each, size) for each in ladder.expendable(situation) if (size := weight(each))]
    for each, size in heavy if 2 * sum(size for _, size in heavy) > wanted else ():
        if wanted > 0:
            cleared |= placeholders(each.messages, can_recall=situation.can_recall)
            wanted -= size
    return proposal("microcompact", "the request had too many bytes", cleared=cleared) if cleared else None
