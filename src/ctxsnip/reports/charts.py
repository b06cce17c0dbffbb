"""What the page draws: what fills the model's context, and how size and cost grew request by request."""

from collections import Counter
from dataclasses import dataclass, field

from ctxsnip.conversation.reader import ModelView, Seen, Standing
from ctxsnip.core.facts import IMAGE_TOKENS, Part, estimate_tokens
from ctxsnip.core.totals import Totals, shares
from ctxsnip.dialects.base import Dialect

# A kind, and for a result the tool.
Label = tuple[str, str]
_SPEAKERS = {"user": "typed", "assistant": "replies", "system": "instructions"}
_KINDS = {"call": "calls", "result": "results", "instructions": "instructions", "media": "media"}


class Breakdown:
    """Asked again, it reads only the messages that are new."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._known: dict[tuple[str, int], Counter[Label]] = {}

    def measure(self, view: ModelView) -> dict[Label, int]:
        """Return real tokens, the most first. They add up to the context's size, but for rounding."""
        known, total = {}, Counter({("head", ""): view.head.tokens})
        for message in view.messages:
            key = message.key, message.tokens
            known[key] = self._known.get(key) or self._divide(message)
            total.update(known[key])
        self._known = known
        scale = view.size / max(1, total.total())
        return {label: round(tokens * scale) for label, tokens in total.most_common() if tokens}

    def removable(self, message: Seen) -> int:
        """Return the estimated tokens of a measured message that would go with its round."""
        shares = self._known[message.key, message.tokens]
        return message.tokens - shares["typed", ""] - shares["instructions", ""]

    def _divide(self, message: Seen) -> Counter[Label]:
        if message.uuid is None:
            return Counter({("notices", ""): message.tokens})
        parts = [part for part in message.parts(self._dialect) if part.kind != "thinking"]
        weights = [IMAGE_TOKENS if part.kind == "media" else estimate_tokens(part.text) + 1 for part in parts]
        thinking, whole = message.thinking_tokens if parts else message.tokens, sum(weights)
        shares = Counter({("thinking", ""): thinking})
        for part, weight in zip(parts, weights, strict=True):
            shares[_label(part, message)] += round((message.tokens - thinking) * weight / whole)
        return shares


def _label(part: Part, message: Seen) -> Label:
    kind = _KINDS.get(part.kind) or _SPEAKERS[message.side]
    if kind == "typed" and not message.typed:
        kind = "instructions"
    return kind, message.tools.get(part.call_id, "") if kind == "results" else ""


@dataclass(slots=True)
class Growth:
    """The lists have one item a request. Money is a running total."""

    tokens: list[int] = field(default_factory=list)
    tokens_without: list[int] = field(default_factory=list)
    dollars: list[float] = field(default_factory=list)
    dollars_without: list[float] = field(default_factory=list)
    # The first message of each response.
    replies: list[str] = field(default_factory=list)
    # By edit, the first request that was sent under it.
    first_under: dict[str, int] = field(default_factory=dict)


def growth_of(standing: Standing, *, shadow: bool = False) -> Growth:
    """In `shadow` mode the real requests are those without ctxsnip, and the estimate is the one with it."""
    growth, total = Growth(), Totals()
    for index, (response, tally, share) in enumerate(shares(standing.responses)):
        total += share
        size = response.prompt
        growth.tokens.append(size - share.shadow_tokens_saved if shadow else size)
        growth.tokens_without.append(tally.plain_prompt or size)
        growth.dollars.append(round(total.dollars - total.shadow_dollars_saved if shadow else total.dollars, 5))
        growth.dollars_without.append(round(total.dollars_without, 5))
        growth.replies.append(next(iter(response.message_uuids), ""))
        view = response.view
        while view in standing.edits and view is not None and view not in growth.first_under:
            growth.first_under[view] = index
            view = standing.edits[view].previous
    return growth
