"""The default policy: cut what is stale, seldom and in bulk, once that pays."""

from collections.abc import Sequence
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from ctxsnip.core.branch import Round
from ctxsnip.core.codec import Json
from ctxsnip.core.cost import SECONDS
from ctxsnip.core.entries import Change
from ctxsnip.engine.edits import placeholders, proposal
from ctxsnip.engine.ladder import followers
from ctxsnip.engine.notes import place
from ctxsnip.engine.outgoing import Breakpoints
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import notices, nudge, timing
from ctxsnip.policy.cache import CacheState, Memo
from ctxsnip.policy.features import Reading, read
from ctxsnip.policy.stale import Pick, Survey
from ctxsnip.policy.timing import Saving

# What is worth less than this for a thousand tokens is stale. After an hour away, work has often moved on.
BAR, AFTER_A_BREAK = 4.6, 3.5
DIAL = {"lean": 2.5, "balanced": 1.0, "careful": 0.4}
# The bar moves with how often the model reaches for what was cut, against this share of requests.
EXPECTED_REGRETS, _PRIOR, _BOLDEST = 0.012, 3, 1.5
# While the cache is warm: the requests between two cuts, and between two looks in mid-turn.
REST, LOOK_EVERY = 20, 10
# Looks are this many times rarer until the history has grown by this share.
RARER, GROWTH = 4, 0.1
# To meet a budget the bar starts low and rises: gently, then steeply, until even what is in use could go.
_FIRST_BAR, _GENTLY, _STEEP_FROM, _STEEPLY, _LAST_BAR = BAR / 8, 1.5, 200, 100, 1e12
# Rounds older than this are counted in a notice, not listed.
_OLDEST_LISTED = 500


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
        bar = _bar(cache, learned.unsaved.regrets) * DIAL[situation.options.cutting]
        stale = survey.stale(bar) if situation.can_recall else survey.repeated()
        stale = _less_carriers(situation, stale)
        savings = [*snipped, *(Saving(each.round.start, each.freed, each.age) for each in stale)]
        if snipped:
            # They go with any cut, so no cut starts later than they do.
            first = min(snipped).start
            savings = [each._replace(start=min(each.start, first)) for each in savings]
        start, why = timing.judge(situation, cache, sorted(savings), prompted=_is_prompted(situation))
        if start is None:
            if not situation.can_recall:
                why += " (with no recall tool, only exact repeats count)"
            return None, replace(learned, unsaved=replace(learned.unsaved, why=why))
        chosen = [each for each in stale if each.round.start >= start]
        change = _change(situation, chosen, why, repeats=not situation.can_recall) if chosen else proposal("model", why)
        return change, replace(learned, reading=learned.reading.losing(each.lost for each in chosen))

    def pays(self, situation: Situation, first: int, tokens: int) -> bool:
        return timing.pays_soon(situation, CacheState(situation, self.renewed_at), first, tokens)

    def stale(self, situation: Situation, budget: int | None) -> tuple[Change | None, Self]:
        bar = BAR * AFTER_A_BREAK if budget is None else _FIRST_BAR
        excess = 0.0 if budget is None else (situation.size - budget) / situation.scale
        if budget is not None and excess <= 0:
            return None, self
        survey, learned = self._survey(situation)
        stale = survey.stale(bar)
        while sum(each.freed for each in stale) < excess and bar <= _LAST_BAR:
            bar *= _GENTLY if bar < _STEEP_FROM else _STEEPLY
            stale = survey.stale(bar)
        stale = _less_carriers(situation, stale)
        return _change(situation, stale, "it was stale") if stale else None, learned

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
        memo = Memo(
            end=end,
            anchor=anchor,
            hour=cache.hour,
            rested=0 if afresh else last.rested + 1,
            looked=situation.layout.end.tokens if afresh or unsaved.why else last.looked,
            regrets=cache.latest_memo.regrets + unsaved.regrets,
            why="a cut was made lately"
            if cache.changed
            else unsaved.why or cache.latest_memo.why or "the conversation is short",
        )
        return cache.breakpoints(), memo.stored(), self


def _looks(situation: Situation, cache: CacheState) -> bool:
    """Weighing the history takes time, so most requests go without."""
    tokens = situation.layout.end.tokens
    if tokens * situation.scale < timing.SMALLEST_FREE:
        return False
    if situation.last_response is None or (cache.lapsed and cache.in_use):
        return True
    rested = cache.last_memo.rested + 1
    every = LOOK_EVERY if tokens >= cache.last_memo.looked * (1 + GROWTH) else LOOK_EVERY * RARER
    return rested >= REST and (rested % every == 0 or _is_prompted(situation))


def _bar(cache: CacheState, new_regrets: int) -> float:
    regrets = cache.latest_memo.regrets + new_regrets
    boldness = min(_BOLDEST, (EXPECTED_REGRETS * cache.tally.requests + _PRIOR) / (regrets + _PRIOR))
    return BAR * boldness * (AFTER_A_BREAK if cache.lapsed and cache.idle > SECONDS["1h"] else 1)


def _is_prompted(situation: Situation) -> bool:
    """Whether a prompt or a report has come since the model last spoke, so that no reasoning is under way."""
    branch = situation.branch
    if branch.rounds and branch.rounds[-1].followers:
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


def _less_carriers(situation: Situation, picks: list[Pick]) -> list[Pick]:
    """Of a round that will stay to carry a notice, only the results count."""
    whole = [pick.round for pick in picks if pick.whole]
    going = {message.uuid for each in whole for message in each.messages}
    carriers, _ = place(situation, going, {each.messages[0].uuid: "" for each in whole}) if whole else ([], [])
    picks = [pick.as_carrier(situation.view.cleared) if pick.round in carriers else pick for pick in picks]
    return [pick for pick in picks if pick.freed > 0 or pick.round not in carriers]


def _change(situation: Situation, chosen: Sequence[Pick], reason: str, *, repeats: bool = False) -> Change:
    cleared: dict[str, dict[str, str]] = {}
    spans: list[list[Pick]] = []
    for pick in chosen:
        if not pick.whole:
            for each in pick.cleared:
                text = notices.REPEATED
                if not repeats:
                    text = notices.placeholder(situation, each.uuid, each.id, each.action, each.failed)
                cleared.setdefault(each.uuid, {})[each.id] = text
        elif spans and _adjoins(situation, spans[-1][-1].round, pick.round):
            spans[-1].append(pick)
        else:
            spans.append([pick])
    notes = {}
    for span in spans:
        cleared |= placeholders(message for each in span for message in followers(situation, each.round))
        first = span[0].round.messages[0].uuid
        notice = notices.notice(row for each in span for row in each.work.rows)
        notice = notices.count(len(span)) if span[-1].age > _OLDEST_LISTED else notice
        notes[first] = "\n".join(filter(None, [situation.view.notes.get(first), notice]))
    return proposal("auto", reason, [each.round for span in spans for each in span], cleared=cleared, notes=notes)


def _adjoins(situation: Situation, earlier: Round, later: Round) -> bool:
    """Whether one notice can speak for both, and still tell things in their order."""
    between = situation.branch.messages[earlier.start + 1 : later.start + 1]
    return not any(
        message.facts.typed
        or message.uuid in situation.view.notes
        or message.rounds[:1] not in ((), (earlier,), (later,))
        for message in between
    )
