"""What fills the model's context: its tokens by kind of content, and tool results by tool."""

from collections import Counter

from ctxsnip.core.facts import Part, estimate_tokens
from ctxsnip.dialects.media import IMAGE_TOKENS
from ctxsnip.engine.layout import Piece
from ctxsnip.engine.situation import Situation
from ctxsnip.reports.scrollback import piece_parts
from ctxsnip.session.history import History

# A kind, and for a result the tool.
Label = tuple[str, str]
_SPEAKERS = {"user": "typed", "assistant": "replies", "system": "instructions"}
_KINDS = {"call": "calls", "result": "results", "instructions": "instructions", "media": "media"}


class Filling:
    """Asked again, it reads only the messages that are new."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], Counter[Label]] = {}

    def measure(self, history: History, situation: Situation) -> dict[Label, int]:
        """Return real tokens, the most first. They add up to the context's size, but for rounding."""
        known, total = {}, Counter({("head", ""): situation.head.tokens})
        for piece in situation.layout.pieces:
            key = piece.key, piece.tokens
            known[key] = self._known.get(key) or _divide(history, piece)
            total.update(known[key])
        self._known = known
        scale = situation.size / max(1, total.total())
        return {label: round(tokens * scale) for label, tokens in total.most_common() if tokens}

    def removable(self, piece: Piece) -> int:
        """Return the estimated tokens of a measured message that would go with its round."""
        shares = self._known[piece.key, piece.tokens]
        return piece.tokens - shares["typed", ""] - shares["instructions", ""]


def _divide(history: History, piece: Piece) -> Counter[Label]:
    step = piece.step
    if step is None:
        return Counter({("notices", ""): piece.tokens})
    tools = {call.id: call.name for each in step.rounds for call in each.calls}
    thinking = piece.tokens - step.facts.tokens if piece.side == "assistant" else 0
    parts = [part for part in piece_parts(history, piece) if part.kind != "thinking"]
    weights = [IMAGE_TOKENS if part.kind == "media" else estimate_tokens(part.text) + 1 for part in parts]
    shares, whole = Counter({("thinking", ""): thinking if parts else piece.tokens}), sum(weights)
    for part, weight in zip(parts, weights, strict=True):
        shares[_label(part, piece, tools)] += round((piece.tokens - thinking) * weight / whole)
    return shares


def _label(part: Part, piece: Piece, tools: dict[str, str]) -> Label:
    kind = _KINDS.get(part.kind) or _SPEAKERS[piece.side]
    if kind == "typed" and piece.step and not piece.step.facts.typed:
        kind = "instructions"
    return kind, tools.get(part.call_id, "") if kind == "results" else ""
