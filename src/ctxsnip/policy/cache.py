"""What the provider's cache holds of this conversation, and where breakpoints go, and for how long.

Each request leaves an entry at its end, which lives for minutes. A cut can read from any such entry before it, if a
breakpoint points there. One entry is kept alive for good: the anchor, where the history was last written whole.
"""

from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec import Struct

from ctxsnip.core.codec import Json
from ctxsnip.core.cost import Tally, is_pause
from ctxsnip.core.entries import Response
from ctxsnip.core.facts import Lifetime, Usage
from ctxsnip.engine.outgoing import Breakpoints, free_slots
from ctxsnip.engine.situation import Situation

# A rewrite is a bet. None is made that would leave the bill this far above the one without ctxsnip.
RISK = 0.03
# The one-hour cache is given up if it has not paid, and this many requests have come with no pause; or this many, once
# it has lost this share of the bill.
CALM, GRACE, MOST_LOST = 80, 3, 0.045
# One pause may be chance. Savings must then cover the move, and the dearer writing of this many tokens to come.
AHEAD = 40_000
# From the second on, the move may lose up to this share of the bill.
MOST_STAKED = 0.04
# No cache is in use once this many responses in a row have reported none.
_UNCACHED = 4
# A cut further back than this many requests is priced from the anchor or the start.
_MOST_ENTRIES = 300


class Point(NamedTuple):
    """A prefix of the outgoing messages: how many, and their estimated tokens."""

    pieces: int = 0
    tokens: int = 0


class Memo(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What the default policy stores with each response."""

    # The entry that the request left, and the one that is kept alive.
    end: Point = Point()
    anchor: Point = Point()
    # It asked for the one-hour cache in place of the client's five minutes.
    hour: bool = False
    # The requests since the last cut, and the estimated tokens at the last look.
    rested: int = 0
    looked: int = 0
    # How often the model has reached for something that was cut.
    regrets: int = 0
    # Why there was no cut.
    why: str = ""

    @classmethod
    def of(cls, response: Response | None) -> "Memo":
        return msgspec.convert(response.memo if response else {}, cls)

    def stored(self) -> Json:
        memo: Json = msgspec.to_builtins(self)
        return memo


class CacheState:
    def __init__(self, situation: Situation, renewed_at: float) -> None:
        """`renewed_at` is when an aside last renewed the cache."""
        self._situation, self._last = situation, situation.last_response
        # Pace and totals are the conversation's, and outlast a compaction or a rewind.
        self._latest = situation.tree.responses[-1] if situation.tree.responses else None
        self.tally = Tally.of(self._latest.tally if self._latest else {})
        self.last_memo = Memo.of(self._last)
        self.latest_memo = self.last_memo if self._latest is self._last else Memo.of(self._latest)
        layout = situation.layout
        self.asked = situation.head.tail_breakpoint
        if not self.asked and layout.breakpoints:
            self.asked = layout.pieces[layout.breakpoints[-1]].breakpoints[-1]
        # All the messages have to be written again in any case.
        self.lapsed = self._last is None or not self._alive(self._last, self.last_memo, renewed_at)
        # There has been a cut, or an undo, since the last response.
        self.changed = bool(
            self._last and situation.view.id not in (None, self._last.view) and not self._holds(self.last_memo.end)
        )

    @property
    def in_use(self) -> bool:
        """Whether the messages are cached at all. Without reports, they are taken to be."""
        if (self._situation.model.cache == "breakpoints" and not self.asked) or self.tally.bets.is_useless:
            return False
        usages = [each.usage for each in islice(self._situation.responses(), _UNCACHED)]
        return len(usages) < _UNCACHED or any(
            not each or not each.prompt or each.read + each.written for each in usages
        )

    def _alive(self, response: Response, memo: Memo, used_at: float = 0.0) -> bool:
        situation = self._situation
        life = max(situation.model.seconds("1h" if memo.hour else response.lifetime), self.tally.bets.outlasts)
        return response.model == situation.head.model and situation.now - max(used_at, response.started_at) <= life

    @property
    def idle(self) -> float:
        return self._situation.now - self._latest.started_at if self._latest else 0.0

    def _holds(self, point: Point) -> bool:
        layout = self._situation.layout
        if point.pieces >= len(layout.pieces):
            return point == (len(layout.pieces), layout.end.tokens)
        return layout.pieces[point.pieces].offset == point.tokens

    @property
    def anchor(self) -> Point:
        return self.last_memo.anchor if not self.lapsed and self._holds(self.last_memo.anchor) else Point()

    def readable(self) -> list[Point]:
        """Return the prefixes that a request with a cut after them would still read, shortest first."""
        situation = self._situation
        if self.lapsed or not self.in_use or self.tally.bets.prefix.rests:
            return [Point()]
        if situation.model.cache == "anywhere":
            pieces = situation.layout.pieces
            return [Point(), *(Point(at, each.offset) for at, each in enumerate(pieces) if each.side == "assistant")]
        return self._entries()

    @property
    def _may_mark(self) -> bool:
        return "markers" not in self._situation.view.refused and not self.tally.bets.breakpoints.rests

    def _entries(self) -> list[Point]:
        """Return the ends of earlier requests that this one could read by the provider's rules, shortest first."""
        situation, points = self._situation, {Point()}
        kind = situation.model.cache
        if kind == "anywhere" or (kind == "breakpoints" and free_slots(situation) > 0 and self._may_mark):
            points.add(self.anchor)
            for response in islice(situation.responses(), _MOST_ENTRIES):
                if not self._alive(response, memo := Memo.of(response)):
                    break
                points.add(memo.end)
        return sorted(filter(self._holds, points))

    def predicted(self) -> int:
        """Return the estimated tokens of the messages that this request should read, whatever reports have shown."""
        situation, end = self._situation, self.last_memo.end
        if self.lapsed or (situation.model.cache == "breakpoints" and not self.asked):
            return 0
        if not self.changed:
            return end.tokens if self._holds(end) else 0
        return self._entries()[-1].tokens if situation.options.auto else 0

    def cached(self) -> int | None:
        """Return the estimated tokens of the messages that the next request would read with no cut, if any."""
        situation = self._situation
        if self.lapsed or not self.in_use or self._last is None:
            return None
        cached = min(situation.estimate, self._last.estimate) - situation.head.tokens
        return min(cached, self._reasoning_kept()) if situation.model.cache == "anywhere" else cached

    def _reasoning_kept(self) -> int:
        """At a new prompt, OpenAI's older models drop the last turn's reasoning, and with it the cache from there."""
        layout = self._situation.layout
        kept, prompted, replied = layout.end.tokens, False, False
        for offset, facts in ((each.offset, each.message.facts) for each in reversed(layout.pieces) if each.message):
            # To the provider, a tool's output in a user message is a prompt too.
            is_prompt = facts.typed or facts.output is not None
            if is_prompt and replied:
                break
            prompted, replied = prompted or is_prompt, replied or facts.side == "assistant"
            if facts.silent and prompted:
                kept = offset
        return kept

    def slack(self) -> float:
        """Return the dollars that may be spent ahead of any saving."""
        tally = self.tally
        return tally.plain_cost * (1 + RISK) - tally.cost

    @property
    def may_ask_hour(self) -> bool:
        situation = self._situation
        takes_it = self.asked == "5m" and situation.model.cache == "breakpoints" and situation.model.has_hour
        has_it = self._latest is not None and self._latest.lifetime == "1h"  # from a gateway
        return situation.options.hour_cache and takes_it and not has_it and self._may_mark

    @property
    def hour(self) -> bool:
        """Whether to ask for the one-hour cache in place of the client's five minutes."""
        situation = self._situation
        if not self.may_ask_hour or self.tally.bets.hour.rests or self.tally.bets.is_useless:
            return False
        if not self.latest_memo.hour and (situation.aside or not self.lapsed):
            return False
        tally = self.tally
        # What the hour has lost so far, as far as cuts have not made up for it.
        lost = tally.cost - max(tally.plain_cost, tally.cuts_cost)
        if self.latest_memo.hour and not self.lapsed:
            return lost <= 0 or tally.since_pause < (CALM if lost < MOST_LOST * tally.plain_cost else GRACE)
        # Moving up writes everything again, so the choice is made, and made anew, only when that is due anyway.
        goes_on = self._last is self._latest and tally.head == situation.head.digest[:8]
        pauses = tally.pauses + (goes_on and is_pause(self.idle))
        if not pauses:
            return False
        model, size = situation.model, situation.size
        whole = (situation.head.tokens + situation.branch.tokens) * situation.scale
        whole -= tally.dropped if tally.dropped < whole else 0
        plain = model.cost(Usage(written=round(whole)))
        if pauses == 1:
            ahead = AHEAD * (model.write_hour - model.write) / 1e6
            return model.cost(Usage(written=size), "1h") + ahead - plain * (1 + RISK) < self.slack()
        # Even if no pause ever comes again, the hour must not leave the bill further above the plain one than this.
        stake = model.cost(Usage(written=size), "1h") - max(plain, model.cost(Usage(written=size)))
        return lost + stake < MOST_STAKED * (tally.plain_cost + plain)

    @property
    def write_price(self) -> float:
        """Dollars a million tokens, at this prompt's size. So is `read_price`."""
        model = self._situation.model
        return model.write_price("1h" if self.hour else self.asked) * model.factor(self._situation.size)

    @property
    def read_price(self) -> float:
        model = self._situation.model
        return model.read * model.factor(self._situation.size)

    def breakpoints(self) -> Breakpoints | None:
        if not (self.asked and self._may_mark):
            return None
        raised: Lifetime = "1h" if self.hour else "5m"
        point = self._entries()[-1] if self.changed and not self.lapsed else self.anchor
        added = {point.pieces - 1: "1h" if raised == "1h" else self.asked} if point.pieces else {}
        return Breakpoints(raised, raised, added)

    def entries(self) -> tuple[Point, Point]:
        """Return the entry that this request leaves, and the anchor from now on."""
        layout, anchor = self._situation.layout, self.anchor
        here = Point(len(layout.pieces), layout.end.tokens)
        # The entry is where the client's own breakpoint is, which may be short of the end.
        if (
            layout.breakpoints
            and not self._situation.head.tail_breakpoint
            and (at := layout.breakpoints[-1] + 1) < here.pieces
        ):
            here = Point(at, layout.pieces[at].offset)
        return here, here if self.changed or not anchor.pieces else anchor
