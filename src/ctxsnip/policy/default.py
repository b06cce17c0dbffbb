"""The default policy: cut what is stale, seldom and in bulk, once that pays."""

from collections.abc import Sequence
from math import inf
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.core.branch import Round
from ctxsnip.core.codec import Json
from ctxsnip.core.cost import SECONDS
from ctxsnip.core.entries import Change
from ctxsnip.engine import ladder
from ctxsnip.engine.edits import proposal
from ctxsnip.engine.outgoing import Breakpoints
from ctxsnip.engine.situation import NEARLY_FULL, Situation
from ctxsnip.policy import changes, need, nudge, timing
from ctxsnip.policy.cache import CacheState, Memo
from ctxsnip.policy.features import Reading, read
from ctxsnip.policy.stale import Pick, Survey
from ctxsnip.policy.timing import Saving

# A miss is taken to cost as much as carrying this many tokens for one request. That is about ten recalls, since a model
# may not notice what it lacks.
MISS = 1_470_000
DIAL = {"lean": 2.5, "balanced": 1.0, "careful": 0.4}
# After an hour away, work has often moved on, and the next chance to cut for nothing is far off.
AFTER_A_BREAK = 3.0
# The bar falls where the model reaches for what was cut in more than this share of requests.
EXPECTED_REGRETS, _PRIOR = 0.05, 3
# While the cache is warm: the requests between two cuts, and between two looks in mid-turn.
REST, LOOK_EVERY = 20, 10
# Looks are this many times rarer until the history has grown by this share.
RARER, GROWTH = 4, 0.1
# So many new tokens bring a look after a shorter rest.
SURGE, SHORT_REST = 60_000, 5
# To make room the bar rises by this factor, step by step. From the first mark on, files in use go too.
_RISE, _TAKES_FILES_IN_USE, _LAST_BAR = 1.5, 0.004, 0.04
# To meet a user's budget, the bar starts this many times lower than usual.
_GENTLER = 16
# As a memo says it. A command, which does not know the proxy's options, looks for these words.
SWITCHED_OFF = "automatic cuts are switched off"


class _Unsaved(Struct, frozen=True):
    """What has been found since the latest response. The next one's memo takes it over."""

    after: str = ""
    regrets: int = 0
    # Why the last look made no cut.
    why: str = ""


class DefaultPolicy(Struct, frozen=True):
    """What must outlast a restart is in the `Memo` that each response stores. The fields here can be made again."""

    reading: Reading = Reading()
    unsaved: _Unsaved = _Unsaved()
    # When an aside last renewed the cache.
    renewed_at: float = 0.0

    def _unsaved(self, situation: Situation) -> _Unsaved:
        latest = situation.tree.responses[-1].uuid if situation.tree.responses else ""
        return self.unsaved if self.unsaved.after == latest else _Unsaved(latest)

    def _survey(self, situation: Situation, leaving: frozenset[str] = frozenset()) -> tuple[Survey, Self]:
        reading, regrets = read(situation, self.reading, leaving)
        survey, unsaved = Survey(situation, reading), self._unsaved(situation)
        reading = replace(reading, own=survey.own)
        return survey, replace(self, reading=reading, unsaved=replace(unsaved, regrets=unsaved.regrets + regrets))

    def cut(self, situation: Situation) -> tuple[Change | None, Self]:
        cache = CacheState(situation, self.renewed_at)
        if not _looks(situation, cache):
            return None, self
        snipped = _snipped(situation)
        survey, learned = self._survey(
            situation, frozenset(uuid for each in situation.pending for uuid in each.removed_uuids)
        )
        bar = _bar(situation, cache, learned.unsaved.regrets)
        stale = survey.stale(bar) if situation.can_recall else survey.repeated()
        stale = changes.less_carriers(situation, survey, stale)
        savings = [*snipped, *(Saving(each.start, each.freed, each.age) for each in stale)]
        if snipped:
            # They go with any cut, so no cut starts later than they do.
            first = min(snipped).start
            savings = [each._replace(start=min(each.start, first)) for each in savings]
        start, why = timing.judge(situation, cache, sorted(savings), prompted=_is_prompted(situation))
        if start is None:
            if not situation.can_recall:
                why += " (with no recall tool, only exact repeats count)"
            return None, replace(learned, unsaved=replace(learned.unsaved, why=why))
        if situation.size > situation.mark(NEARLY_FULL):
            # A full window would soon have it all rewritten in any case.
            start = min(start, timing.reach(situation, cache, sorted(savings)))
        chosen = [each for each in stale if each.start >= start]
        if not chosen:
            change = proposal("model", why)
        elif situation.can_recall:
            change = changes.of_picks(situation, survey, chosen, why, start)
        else:
            change = changes.of_repeats(chosen, why)
        return change, learned._losing(chosen)

    def _losing(self, chosen: Sequence[Pick]) -> Self:
        return replace(self, reading=self.reading.losing(each.lost for each in chosen))

    def pays(self, situation: Situation, first: int, tokens: int) -> bool:
        return timing.pays_soon(situation, CacheState(situation, self.renewed_at), first, tokens)

    def stale(self, situation: Situation, budget: int | None) -> tuple[Change | None, Self]:
        excess = 0.0 if budget is None else (situation.size - budget) / situation.scale
        if budget is not None and excess <= 0:
            return None, self
        survey, learned = self._survey(situation)
        bar = _bar(situation, CacheState(situation, self.renewed_at), 0)
        chosen, _ = _enough(situation, survey, bar if budget is None else bar / _GENTLER, excess)
        return changes.of_picks(situation, survey, chosen, "it was stale", 0) if chosen else None, learned

    def room(self, situation: Situation) -> tuple[Change | None, Self]:
        survey, learned = self._survey(situation)
        cache = CacheState(situation, self.renewed_at)
        bar = _bar(situation, cache, learned.unsaved.regrets)
        chosen, freed = _enough(situation, survey, bar, situation.excess())
        if situation.size - freed * situation.scale > situation.mark(NEARLY_FULL):
            survey.give_way()
            chosen, freed = _enough(situation, survey, bar, situation.excess())
        if not (chosen and ladder.is_worth(situation, freed)):
            return None, learned
        first = timing.reach(situation, cache, sorted(Saving(each.start, each.freed, each.age) for each in chosen))
        chosen = [each for each in chosen if each.start >= first]
        return changes.of_picks(situation, survey, chosen, ladder.why(situation), first), learned._losing(chosen)

    def worded(self, situation: Situation, change: Change) -> tuple[Change, Self]:
        survey, learned = self._survey(situation)
        return changes.worded(situation, survey, change), learned

    def least_needed(self, situation: Situation) -> tuple[list[Round], Self]:
        survey, learned = self._survey(situation)
        return [each.round for each in survey.least_needed()], learned

    def nudge(self, situation: Situation) -> tuple[str | None, Self]:
        if not (nudge.is_large(situation) and situation.last_response and situation.can_recall):
            return None, self
        # Where only the model can make room, it must hear in time.
        urgent = not situation.options.auto and situation.is_cramped()
        if not ((urgent or _looks(situation, CacheState(situation, self.renewed_at))) and nudge.is_due(situation)):
            return None, self
        survey, learned = self._survey(situation)
        return nudge.text(situation, survey), learned

    def sending(self, situation: Situation) -> tuple[Breakpoints | None, Json, Self]:
        cache = CacheState(situation, self.renewed_at)
        if situation.aside:
            return cache.breakpoints(), {}, replace(self, renewed_at=0.0 if cache.lapsed else situation.now)
        unsaved, last, (end, anchor) = self._unsaved(situation), cache.last_memo, cache.entries()
        afresh = cache.changed or situation.last_response is None
        why = unsaved.why or cache.latest_memo.why or "the conversation is short"
        why = "the last cut or undo was too recent" if cache.changed else why
        memo = Memo(
            end=end,
            anchor=anchor,
            hour=cache.hour,
            rested=0 if afresh else last.rested + 1,
            looked=situation.layout.end.tokens if afresh or unsaved.why else last.looked,
            regrets=cache.latest_memo.regrets + unsaved.regrets,
            why=why if situation.options.auto else SWITCHED_OFF,
        )
        return cache.breakpoints(), memo.stored(), self


def _looks(situation: Situation, cache: CacheState) -> bool:
    """Weighing the history takes time, so most requests go without."""
    tokens, looked = situation.layout.end.tokens, cache.last_memo.looked
    if tokens * situation.scale < timing.SMALLEST_FREE:
        return False
    rested = cache.last_memo.rested + 1
    if cache.lapsed or (rested >= SHORT_REST and (tokens - looked) * situation.scale >= SURGE):
        return True
    every = LOOK_EVERY if tokens >= looked * (1 + GROWTH) else LOOK_EVERY * RARER
    return rested >= REST and (rested % every == 0 or _is_prompted(situation))


def _bar(situation: Situation, cache: CacheState, new_regrets: int) -> float:
    """Return the chance of need at which keeping a thousand tokens costs as much as cutting them."""
    # What is kept is read with each request, and written again by this cut.
    model = situation.model
    rewriting = min(1, model.write_price(cache.asked) / need.HORIZON / model.read) if model.read else 0
    bar = DIAL[situation.options.cutting] * 1000 * (1 + rewriting) / MISS
    if cache.tally.spared > 0:
        # The client alone would have compacted. The more we carry than it would, the dearer our caution is.
        bar *= max(1, situation.size / max(1, cache.tally.plain_prompt))
    regrets = cache.latest_memo.regrets + new_regrets
    bar *= min(1, (EXPECTED_REGRETS * cache.tally.requests + _PRIOR) / (regrets + _PRIOR))
    return bar * (AFTER_A_BREAK if cache.lapsed and cache.idle > SECONDS["1h"] else 1)


def _enough(situation: Situation, survey: Survey, bar: float, wanted: float) -> tuple[list[Pick], int]:
    """Raise the bar until the picks free this many estimated tokens, or nothing more can go."""
    picks = survey.stale(bar)
    while _frees(situation, picks) < wanted and bar < _LAST_BAR:
        bar *= _RISE
        picks = survey.stale(bar, for_room=bar > _TAKES_FILES_IN_USE)
    picks = changes.less_carriers(situation, survey, picks)
    return picks, _frees(situation, picks)


def _frees(situation: Situation, picks: list[Pick]) -> int:
    """Thinking is no reason to cut, but what goes of it does leave room, so that less else has to go."""
    first, stays = min((each.start for each in picks), default=inf), situation.thinking_stays_from
    whole = {each.round for each in picks if each.whole}
    later = ((piece.message, piece.thinking) for piece in situation.layout.pieces if piece.message and piece.thinking)
    lost = (tokens for one, tokens in later if one.index >= first and (one.index < stays or one.rounds[0] in whole))
    return sum(each.freed for each in picks) + sum(lost)


def _is_prompted(situation: Situation) -> bool:
    """Whether a prompt or a report has come since the model last spoke, so that no reasoning is under way."""
    branch = situation.branch
    if branch.rounds and any(each.facts.output for each in branch.rounds[-1].followers):
        return True
    return any(message.facts.typed for message in branch.messages[branch.rounds[-1].start if branch.rounds else 0 :])


def _snipped(situation: Situation) -> list[Saving]:
    """Return the model's pending snips. It has declared them stale, so they count as old."""
    branch, savings = situation.branch, []
    for snip in situation.pending:
        places = [branch.by_uuid[uuid].index for uuid in (*snip.removed_uuids, *snip.cleared) if uuid in branch.by_uuid]
        made = branch.by_call.get(snip.call_id) or branch.by_uuid[snip.parent_uuid or ""]
        waited = (len(branch.messages) - made.index) // 2
        if places:
            savings.append(Saving(min(places), round(snip.tokens / situation.scale), timing.SOON + waited))
    return savings
