"""What is stale, when a cut pays, and where the cache is marked. docs/policy.md explains it on one page."""

from collections.abc import Sequence

from ctxsnip.core.branch import Round
from ctxsnip.core.codec import Json
from ctxsnip.core.cost import SECONDS
from ctxsnip.core.entries import Change
from ctxsnip.engine.edits import proposal
from ctxsnip.engine.marks import Plan
from ctxsnip.engine.policy import notices, nudge, pricing
from ctxsnip.engine.policy.cache import CacheState
from ctxsnip.engine.policy.pricing import Saving
from ctxsnip.engine.policy.reading import Reader
from ctxsnip.engine.policy.stale import Pick, Survey
from ctxsnip.engine.situation import Situation

# What is worth less than this for a thousand tokens is stale. After an hour away, work has often moved on.
BAR, AFTER_A_BREAK = 4.6, 3.5
# The bar moves with how often the model reaches for what was cut, against this share of requests.
EXPECTED_REGRETS, _PRIOR, _BOLDEST = 0.012, 3, 1.5
# While the cache is warm: the requests between two cuts, and between two looks in mid-turn.
REST, LOOK_EVERY = 20, 10
# Looks are rarer until the history has grown by this share.
GROWTH = 0.1
# Rounds older than this are counted in a notice, not listed.
_OLDEST_LISTED = 500


class Policy:
    """One a conversation. What must outlast a restart is in the memo that each response stores."""

    def __init__(self) -> None:
        self._reader = Reader()
        self._errand_at = 0.0
        self._why = ""
        self._cached: tuple[Situation, CacheState] | None = None

    def _cache(self, situation: Situation) -> CacheState:
        if self._cached is None or self._cached[0] is not situation:
            self._cached = situation, CacheState(situation, self._errand_at)
        return self._cached[1]

    def _looks(self, situation: Situation) -> bool:
        """Weighing the history takes time, so most requests go without."""
        cache, last = self._cache(situation), situation.last_response
        if situation.layout.end.tokens * situation.scale < pricing.SMALLEST_FREE:
            return False
        if last is None or (cache.lapsed and cache.in_use):
            return True
        rested = last.memo.get("rested", 0) + 1
        grown = situation.layout.end.tokens >= last.memo.get("looked", 0) * (1 + GROWTH)
        return rested >= REST and (_is_prompted(situation) or rested % (LOOK_EVERY * (1 if grown else 4)) == 0)

    def cut(self, situation: Situation) -> Change | None:
        """Propose an automatic cut. The model's waiting snips go with it."""
        if not self._looks(situation):
            return None
        cache, snipped = self._cache(situation), _snipped(situation)
        leaving = frozenset(uuid for marker in situation.markers for uuid in marker.removed_uuids)
        survey = Survey(situation, self._reader, leaving)
        stale = survey.stale(self._bar(cache)) if situation.can_recall else survey.repeated()
        savings = [*snipped, *(Saving(each.round.start, each.freed, each.age) for each in stale)]
        if snipped:
            # They go with any cut, so no cut starts later than they do.
            first = min(snipped).start
            savings = [each._replace(start=min(each.start, first)) for each in savings]
        start, why = pricing.judge(situation, cache, sorted(savings), prompted=_is_prompted(situation))
        if start is None:
            self._why = why + ("" if situation.can_recall else " (with no recall tool, only exact repeats count)")
            return None
        chosen = [each for each in stale if each.round.start >= start]
        self._reader.lose(set[int]().union(*(each.lost for each in chosen)))
        return _change(situation, chosen, why, repeats=not situation.can_recall) if chosen else proposal("model", why)

    def _bar(self, cache: CacheState) -> float:
        regrets = (cache.latest.memo.get("regrets", 0) if cache.latest else 0) + self._reader.regrets
        boldness = min(_BOLDEST, (EXPECTED_REGRETS * cache.tally.requests + _PRIOR) / (regrets + _PRIOR))
        return float(BAR * boldness * (AFTER_A_BREAK if cache.lapsed and cache.idle > SECONDS["1h"] else 1))

    def cut_now(self, situation: Situation, budget: int | None = None) -> Change | None:
        """Propose a cut whatever it costs: of what is stale, or of as much as brings the prompt down to `budget`."""
        bar = BAR * AFTER_A_BREAK if budget is None else BAR / 8
        excess = 0.0 if budget is None else (situation.size - budget) / situation.scale
        if budget is not None and excess <= 0:
            return None
        survey = Survey(situation, self._reader)
        while True:
            stale = survey.stale(bar)
            if sum(each.freed for each in stale) >= excess or bar > 1e12:
                return _change(situation, stale, "the user asked for a cut") if stale else None
            bar *= 1.5 if bar < 200 else 100

    def pays(self, situation: Situation, first: int, tokens: int) -> bool:
        """Whether to cut now for a model's snip, which frees these tokens from this step on."""
        return pricing.pays_soon(situation, self._cache(situation), first, tokens)

    def least_needed(self, situation: Situation) -> list[Round]:
        """Return the visible rounds that may go to make room, the least needed first."""
        return [each.round for each in Survey(situation, self._reader).least_needed()]

    def nudge(self, situation: Situation) -> str | None:
        if situation.last_response and situation.can_recall and self._looks(situation) and nudge.is_due(situation):
            return nudge.text(situation, Survey(situation, self._reader))
        return None

    def marks(self, situation: Situation) -> Plan | None:
        plan = self._cache(situation).plan()
        if situation.aside:
            self._errand_at = 0.0 if self._cache(situation).lapsed else situation.now
        return plan

    def memo(self, situation: Situation) -> Json:
        """Return what is stored with the response to this request, and comes back in `situation.responses()`."""
        cache, last, options = self._cache(situation), situation.last_response, situation.options
        self._cached = None
        if not options.auto or options.shadow:
            return {}
        before = cache.latest.memo if cache.latest else {}
        why, self._why = self._why, ""
        return cache.memo() | {
            "rested": 0 if cache.changed or last is None else last.memo.get("rested", 0) + 1,
            "looked": situation.layout.end.tokens if why or cache.changed or not last else last.memo.get("looked", 0),
            "regrets": before.get("regrets", 0) + self._reader.take_regrets(),
            "why": "a cut was made lately" if cache.changed else why or before.get("why", "the conversation is short"),
        }


def _is_prompted(situation: Situation) -> bool:
    """Whether the user has spoken since the model last did, so that no reasoning is under way."""
    branch = situation.branch
    return any(step.facts.typed for step in branch.steps[branch.rounds[-1].start if branch.rounds else 0 :])


def _snipped(situation: Situation) -> list[Saving]:
    """Return the model's waiting snips. It has declared them stale, so they count as old."""
    steps = situation.branch.by_uuid
    savings = []
    for marker in situation.markers:
        places = [steps[uuid].index for uuid in (*marker.removed_uuids, *marker.cleared) if uuid in steps]
        waited = (len(situation.branch.steps) - situation.branch.by_call[marker.call_id].index) // 2
        savings += (
            [Saving(min(places), round(marker.tokens / situation.scale), pricing.SOON + waited)] if places else []
        )
    return savings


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
        first = span[0].round.steps[0].uuid
        notice = notices.notice(line for each in span for line in each.work.lines)
        notice = notices.count(len(span)) if span[-1].age > _OLDEST_LISTED else notice
        notes[first] = "\n".join(filter(None, [situation.view.notes.get(first), notice]))
    return proposal("auto", reason, [each.round for span in spans for each in span], cleared=cleared, notes=notes)


def _adjoins(situation: Situation, earlier: Round, later: Round) -> bool:
    """Whether one notice can speak for both, and still tell things in their order."""
    between = situation.branch.steps[earlier.start + 1 : later.start + 1]
    return not any(
        step.facts.typed or step.uuid in situation.view.notes or step.rounds[:1] not in ((), (earlier,), (later,))
        for step in between
    )
