"""What the provider's cache holds of this conversation, and where and for how long to mark it.

Each request leaves an entry at its end, which lives for minutes. A cut can read from any such entry before it, if a
marker points there. One entry is kept alive for good: the anchor, where the history was last written whole.
"""

from functools import cached_property
from typing import NamedTuple

from ctxsnip.core.codec import Json
from ctxsnip.core.cost import Tally, is_pause
from ctxsnip.core.entries import Response
from ctxsnip.core.facts import Lifetime
from ctxsnip.engine.marks import Plan
from ctxsnip.engine.situation import Situation

# A rewrite is a bet. None is made that would leave the bill this far above the one without ctxsnip.
RISK = 0.03
# The one-hour cache is given up if it has not paid, and this many requests have come with no pause.
CALM = 80
# How many pauses to come each one after the first foretells.
NEXT_PAUSE = 0.8
# The move must also cover the dearer writing of this many tokens to come.
AHEAD = 40_000


class Point(NamedTuple):
    """A prefix of the outgoing messages: how many, and their estimated tokens."""

    pieces: int = 0
    tokens: int = 0


class CacheState:
    def __init__(self, situation: Situation, errand_at: float = 0.0) -> None:
        """`errand_at` is when a side request last renewed the cache."""
        self._situation, self._errand_at = situation, errand_at
        self._last = situation.last_response
        # Pace and totals are the conversation's, and outlast a compaction or a rewind.
        self.latest = next(reversed(situation.tree.responses), None)
        head, layout = situation.head, situation.layout
        marks = [*filter(None, [head.tail_mark]), *(layout.pieces[index].marks[-1] for index in layout.marked[-1:])]
        self.asked: Lifetime | None = marks[0] if marks else None

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.latest.tally if self.latest else {})

    @cached_property
    def in_use(self) -> bool:
        """Whether the messages are cached at all. Without reports, they are taken to be."""
        if self._situation.model.cache == "marks" and not self.asked:
            return False
        usages = [each.usage for _, each in zip(range(4), self._situation.responses(), strict=False)]
        return len(usages) < 4 or any(not usage or not usage.prompt or usage.read + usage.written for usage in usages)

    def _alive(self, response: Response, used_at: float = 0.0) -> bool:
        situation = self._situation
        life = situation.model.seconds("1h" if response.memo.get("hour") else response.lifetime)
        return response.model == situation.head.model and situation.now - max(used_at, response.started_at) <= life

    @cached_property
    def lapsed(self) -> bool:
        """Whether all the messages have to be written again in any case."""
        return self._last is None or not self._alive(self._last, self._errand_at)

    @property
    def idle(self) -> float:
        return self._situation.now - self.latest.started_at if self.latest else 0.0

    @property
    def changed(self) -> bool:
        """Whether there has been a cut, or an undo, since the last response."""
        edit = self._situation.tree.edits.get(self._situation.view.id or "")
        if self._last is None or edit is None or edit.uuid == self._last.view:
            return False
        return not self._holds(Point(*self._last.memo.get("end", (0, 0))))

    def _holds(self, point: Point) -> bool:
        layout = self._situation.layout
        if point.pieces >= len(layout.pieces):
            return point == (len(layout.pieces), layout.end.tokens)
        return layout.pieces[point.pieces].offset == point.tokens

    @cached_property
    def anchor(self) -> Point:
        point = Point(*self._last.memo.get("anchor", (0, 0))) if self._last else Point()
        return point if not self.lapsed and self._holds(point) else Point()

    @cached_property
    def _can_mark(self) -> bool:
        situation = self._situation
        head, layout = situation.head, situation.layout
        taken = len(head.marks) + bool(head.tail_mark) + sum(len(layout.pieces[at].marks) for at in layout.marked)
        return situation.dialect.marker_slots > taken and "markers" not in situation.view.refused

    def readable(self) -> list[Point]:
        """Return the prefixes that a request with a cut after them would still read, shortest first."""
        situation = self._situation
        if self.lapsed or not self.in_use:
            return [Point()]
        if situation.model.cache == "anywhere":
            pieces = situation.layout.pieces
            return [Point(), *(Point(at, each.offset) for at, each in enumerate(pieces) if each.side == "assistant")]
        points = {Point()}
        if situation.model.cache == "marks" and self._can_mark:
            points.add(self.anchor)
            for response in situation.responses():
                if not self._alive(response):
                    break
                points.add(Point(*response.memo.get("end", (0, 0))))
        return sorted(filter(self._holds, points))

    def rewrite(self, start: Point, freed: float) -> float:
        """Return the estimated tokens that are cached now, and that a cut which reads up to `start` writes again."""
        situation = self._situation
        if self.lapsed or not self.in_use or self._last is None:
            return 0.0
        cached = min(situation.estimate, self._last.estimate) - situation.head.tokens
        if situation.model.cache == "anywhere":
            cached = min(cached, self._reasoning_kept)
        keeps_head = start.pieces or situation.head.marks or situation.model.cache == "anywhere"
        return max(0.0, cached - start.tokens - freed + (0 if keeps_head else situation.head.tokens))

    @cached_property
    def _reasoning_kept(self) -> int:
        """At a new prompt, OpenAI's older models drop the last turn's reasoning, and with it the cache from there."""
        layout = self._situation.layout
        kept, prompted, replied = layout.end.tokens, False, False
        for offset, facts in ((piece.offset, piece.step.facts) for piece in reversed(layout.pieces) if piece.step):
            if facts.typed and replied:
                break
            prompted, replied = prompted or facts.typed, replied or facts.side == "assistant"
            if facts.silent and prompted:
                kept = offset
        return kept

    def slack(self) -> float:
        """Return the dollars that may be spent ahead of any saving."""
        return self.tally.plain_cost * (1 + RISK) - self.tally.cost

    @cached_property
    def hour(self) -> bool:
        """Whether to ask for the one-hour cache in place of the client's five minutes."""
        situation, tally = self._situation, self.tally
        if self.asked != "5m" or situation.model.cache != "marks" or "markers" in situation.view.refused:
            return False
        had = bool(self.latest and self.latest.memo.get("hour"))
        if had or situation.aside or not self.lapsed:
            return had and (tally.since_pause < CALM or tally.cost <= tally.plain_cost)
        # Moving up writes everything again, so the choice is made only when that is due anyway.
        pauses = tally.pauses + is_pause(self.idle)
        if not pauses:
            return False
        model = situation.model
        plain = (situation.head.tokens + situation.branch.tokens) * situation.scale * model.write
        extra = situation.size * model.write_hour - plain * (1 + RISK) + AHEAD * (model.write_hour - model.write)
        # One pause may be chance. Each further one makes it likelier that the next will repay the move.
        expected = (pauses - 1) * NEXT_PAUSE * situation.size * (model.write - model.read)
        return extra - expected < self.slack() * 1e6

    @property
    def write_price(self) -> float:
        return self._situation.model.write_price("1h" if self.hour else self.asked)

    def plan(self) -> Plan | None:
        if not self.asked:
            return None
        lifetime: Lifetime = "1h" if self.hour else self.asked
        point = self.readable()[-1] if self.changed else self.anchor
        added = {point.pieces - 1: lifetime} if point.pieces else {}
        raised: Lifetime = "1h" if self.hour else "5m"
        return Plan(raised, raised, added)

    def memo(self) -> Json:
        layout = self._situation.layout
        end = [len(layout.pieces), layout.end.tokens]
        settled = self.changed or not self.anchor.pieces
        # The entry is where the client's own marker is, which may be short of the end.
        marked = layout.marked[-1] + 1 if layout.marked and not self._situation.head.tail_mark else end[0]
        here = [marked, layout.pieces[marked].offset] if marked < end[0] else end
        return {"end": here, "anchor": here if settled else list(self.anchor)} | ({"hour": True} if self.hour else {})
