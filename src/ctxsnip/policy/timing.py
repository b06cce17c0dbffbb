"""When a cut pays, and how far back it should reach.

Stale tokens cost rent on every request, and a cut costs one rewrite of what follows it. Nobody knows how long a
conversation will go on, so the rule is the renter's: buy once the rent already paid matches the price.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from math import inf
from typing import NamedTuple

from ctxsnip.engine.situation import PRESSED, Situation
from ctxsnip.policy.cache import CacheState, Point

# A stale round is taken to pay rent from when it was made until a few requests from now, and for this many at most.
AHEAD, OLDEST = 5, 55
# It counts for fewer where a full window will soon bring a cut in any case. A request adds about this many tokens.
_A_REQUEST = 2000
# A cut that makes room takes at least this share of what was picked for it.
ENOUGH = 0.8
# Where a cut voids thinking in mid-turn, the rent must be this many times the price.
MID_TURN = 2.0
# The least that is worth a cut, in tokens; and, where a cut costs nothing, as a share of the prompt.
SMALLEST, SMALLEST_FREE = 8000, 2000
SHARE_FREE, SHARE_UNSURE = 0.02, 0.1
# A model's snip is cut at once if it pays within this many requests, or rewrites no more than this many tokens.
SOON, TRIFLE = 30, 2000
# A bet may count on the saving of this many more requests, up to this share of the bill.
CREDIT, MOST_CREDIT = 10, 0.015
# That share does not bind a cut of this many tokens: a large stale context can save only by cutting.
LARGE = 100_000


class Saving(NamedTuple):
    """What can go at one place: the position at which it starts, its estimated tokens, and its age in rounds."""

    start: int
    tokens: int
    age: int


class Verdict(NamedTuple):
    # The first position to cut at; None if no cut pays.
    start: int | None
    why: str


def judge(situation: Situation, cache: CacheState, savings: Sequence[Saving], *, prompted: bool) -> Verdict:
    """Choose among the savings, which are in order, those from one place on."""
    total = round(sum(each.tokens for each in savings) * situation.scale)
    free = cache.lapsed or not cache.in_use
    # Only a cache with breakpoints lapses on time. Any other may still be there.
    sure = situation.model.cache == "breakpoints" and cache.in_use
    share = SHARE_FREE * (1 if prompted else MID_TURN) if sure else SHARE_UNSURE
    if total < (max(SMALLEST_FREE, share * situation.size) if free else SMALLEST):
        return Verdict(None, f"only {total:,} tokens are stale" if total else "nothing is stale")
    if free:
        return Verdict(0, "the cache had lapsed, so the cut cost nothing" if cache.in_use else "no cache is in use")

    scale = situation.scale
    places, dearer = _Places(situation, cache), cache.write_price - cache.read_price
    tally = cache.tally
    # To be behind a client that would have compacted is no reason to go on carrying what is stale.
    slack = inf if tally.spared > 0 else cache.slack()
    horizon = max(SOON, min(OLDEST, (min(PRESSED * situation.window, situation.space) - situation.size) / _A_REQUEST))
    best, verdict = 0.0, Verdict(None, f"{total:,} stale tokens have not yet cost as much as a cut would")
    freed = rent = 0.0
    for saving in reversed(savings):
        freed += saving.tokens
        rent += saving.tokens * min(saving.age + AHEAD, horizon) * cache.read_price
        point, thinking = places.before(saving.start)
        # Voided thinking is not written again. That is never a gain, and in mid-turn it is charged as if it were.
        outlay = places.rewrite(point, freed + thinking) * dearer
        price = outlay
        if thinking and not prompted and situation.layout.rules.binds:
            price = MID_TURN * places.rewrite(point, freed) * dearer
        if rent - price > best and freed * scale >= SMALLEST:
            hoped = CREDIT * freed * cache.read_price * scale / 1e6
            hoped = hoped if freed * scale >= LARGE else min(hoped, MOST_CREDIT * tally.plain_cost)
            if outlay * scale / 1e6 <= slack + hoped:
                best = rent - price
                verdict = Verdict(saving.start, "carrying the stale rounds had cost more than rewriting the cache")
            elif verdict.start is None:
                verdict = Verdict(None, "a cut would cost more than this conversation has saved so far")
    return verdict


def reach(situation: Situation, cache: CacheState, savings: Sequence[Saving]) -> int:
    """For a cut that must be made, return where to start: a long stretch is not rewritten for the little in it."""
    if cache.lapsed or not cache.in_use:
        return 0
    places, dearer = _Places(situation, cache), cache.write_price - cache.read_price
    least, freed, gains = ENOUGH * sum(each.tokens for each in savings), 0, []
    for saving in reversed(savings):
        if (freed := freed + saving.tokens) >= least:
            point, thinking = places.before(saving.start)
            gains.append(
                (freed * SOON * cache.read_price - places.rewrite(point, freed + thinking) * dearer, saving.start)
            )
    return max(gains, default=(0, 0))[1]


def pays_soon(situation: Situation, cache: CacheState, first: int, tokens: int) -> bool:
    places = _Places(situation, cache)
    point, _ = places.before(first)
    rewritten = places.rewrite(point, tokens / situation.scale) * situation.scale
    return rewritten <= TRIFLE or tokens * cache.read_price * SOON >= rewritten * (cache.write_price - cache.read_price)


class _Places:
    def __init__(self, situation: Situation, cache: CacheState) -> None:
        pieces = situation.layout.pieces
        self._points, self._cached = cache.readable(), cache.cached()
        # A cut that reads no message takes the head along, unless that has an entry of its own.
        self._head = 0 if situation.head.breakpoints or situation.model.cache == "anywhere" else situation.head.tokens
        self._ends = [point.pieces for point in self._points]
        self._positions = list(accumulate((piece.message.index if piece.message else 0 for piece in pieces), max))
        stays = situation.thinking_stays_from
        voided = (piece.thinking * (at < stays) for piece, at in zip(pieces, self._positions, strict=True))
        self._thinking = list(accumulate(reversed(list(voided)), initial=0))[::-1]
        self._pieces, self._alternates = pieces, situation.dialect.alternates

    def rewrite(self, start: Point, freed: float) -> float:
        """Return the estimated tokens that are cached now, and that a cut which reads up to `start` writes again."""
        if self._cached is None:
            return 0.0
        return max(0.0, self._cached - start.tokens - freed + (0 if start.pieces else self._head))

    def before(self, start: int) -> tuple[Point, int]:
        """Return the longest prefix that a cut at this position leaves readable, and the thinking that it voids."""
        position = bisect_right(self._positions, start - 1)
        thinking, intact = self._thinking[position], position
        # The message before may hold a nudge that goes, or be one, or be a system message that has to move.
        before = self._pieces[position - 1]
        if self._alternates or before.side == "system" or before.message is None:
            intact -= 1
        return self._points[max(0, bisect_right(self._ends, intact) - 1)], thinking
