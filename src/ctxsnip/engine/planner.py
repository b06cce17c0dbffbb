"""The order of decisions before a request: snips and priced cuts, then the ladder, then the nudge."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from ctxsnip.core.branch import Round
from ctxsnip.core.entries import Change, Marker, Segment
from ctxsnip.engine import ladder, summaries
from ctxsnip.engine.edits import NOTHING, with_markers
from ctxsnip.engine.marks import Plan
from ctxsnip.engine.policy import Policy
from ctxsnip.engine.situation import Situation
from ctxsnip.engine.summaries import Job

_LAST_RESORTS: list[tuple[Callable[[Situation, list[Round]], Change | None], Callable[[Situation], list[Round]]]] = [
    (ladder.microcompact, ladder.oversized),
    (ladder.microcompact, ladder.expendable),
    (ladder.thin_out, ladder.expendable),
    (ladder.thin_out, partial(ladder.expendable, replies=True)),
]


class Apply(Protocol):
    """Performs a change, and returns the situation after it."""

    def __call__(self, situation: Situation, change: Change | None, preserved: Segment | None = None) -> Situation: ...


class Summariser(Protocol):
    @property
    def busy(self) -> bool:
        """A summary is being written, or waits to be used."""

    def start(self, job: Job) -> None: ...

    def take(self) -> tuple[Job, str] | None:
        """Return a summary that is ready. Never waits."""

    def write(self, job: Job) -> str:
        """Summarise now. A failure gives an empty text."""


def may_edit(situation: Situation) -> bool:
    return not (situation.options.shadow or situation.head.repeats or "everything" in situation.view.refused)


def is_automatic(situation: Situation) -> bool:
    return situation.options.auto and may_edit(situation) and "auto" not in situation.view.refused


class Planner:
    def __init__(self, summariser: Summariser | None = None) -> None:
        self.policy = Policy()
        self._summariser = summariser
        # The sizes at which the ladder and the collapse last looked, so that a vain search is not made every time.
        self._climbed_at = self._looked_at = 0

    def decide(self, situation: Situation, apply: Apply) -> Situation:
        if not may_edit(situation):
            return situation
        before = situation.view
        situation = apply(situation, self._cut(situation))
        if not is_automatic(situation):
            return situation
        if ladder.is_pressed(situation) and (ladder.is_full(situation) or _has_moved(situation, self._climbed_at)):
            situation = self.climb(situation, apply, self._summariser)
            self._climbed_at = situation.size
        self._prepare_collapse(situation)
        if situation.view is before:
            situation = apply(situation, self._nudge(situation))
        return situation

    def _cut(self, situation: Situation) -> Change | None:
        automatic = is_automatic(situation)
        if situation.open_thinking is not None:
            return None
        change = self.policy.cut(situation) if automatic else None
        markers = situation.markers
        if markers and (change or self.is_due(situation, markers)):
            return with_markers(situation, change, markers)
        return change

    def is_due(self, situation: Situation, markers: Sequence[Marker]) -> bool:
        """Whether the model's snips are cut now, or wait for the next cut."""
        if not is_automatic(situation) or ladder.is_pressed(situation) or any(marker.force for marker in markers):
            return True
        steps = situation.branch.by_uuid
        touched = [uuid for marker in markers for uuid in (*marker.removed_uuids, *marker.cleared) if uuid in steps]
        first = min((steps[uuid].index for uuid in touched), default=0)
        return self.policy.pays(situation, first, sum(marker.tokens for marker in markers))

    def climb(self, situation: Situation, apply: Apply, summariser: Summariser | None) -> Situation:
        """Go up the ladder, cheapest step first, until the prompt fits."""
        situation = apply(situation, ladder.microcompact(situation, self.policy.least_needed(situation)))
        if summariser and ladder.is_cramped(situation) and not situation.frozen_until and (ready := summariser.take()):
            situation = apply(situation, ready[0].change(situation, ready[1]))
        if summariser and ladder.is_full(situation) and (job := summaries.autocompact(situation)):
            situation = apply(situation, job.change(situation, summariser.write(job)), job.preserved)
        if ladder.is_full(situation) or (ladder.is_cramped(situation) and not summariser):
            situation = apply(situation, ladder.thin_out(situation, self.policy.least_needed(situation)))
        # What follows takes things that are still needed, so it is only for a prompt that would be refused.
        for step, choose in _LAST_RESORTS:
            if ladder.overflows(situation):
                situation = apply(situation, step(situation, choose(situation)))
        return situation

    def _prepare_collapse(self, situation: Situation) -> None:
        """Have a summary written ahead of need, once clearing results would no longer make enough room."""
        summariser, wanted = self._summariser, ladder.excess(situation)
        if summariser and not summariser.busy and wanted > 0 and _has_moved(situation, self._looked_at):
            self._looked_at = situation.size
            clearable = sum(ladder.clearable(situation, each) for each in self.policy.least_needed(situation))
            if clearable < wanted and (job := summaries.collapse(situation)):
                summariser.start(job)

    def _nudge(self, situation: Situation) -> Change | None:
        steps = situation.branch.steps
        last = next((step for step in reversed(steps) if step.facts.side != "system"), None)
        if last is None or last.facts.side != "user" or last.uuid in situation.view.nudges:
            return None
        # Text may not stand among results that are still to come, nor while the provider's own call is open.
        waiting = situation.layout.end.server_calls or any(each.unanswered() for each in last.rounds)
        text = None if waiting or "snip" not in situation.tools.values() else self.policy.nudge(situation)
        return replace(NOTHING, reason="nudge", nudges={last.uuid: text}) if text else None

    def marks(self, situation: Situation) -> Plan | None:
        options = situation.options
        allowed = options.auto and not options.shadow and "markers" not in situation.view.refused
        return self.policy.marks(situation) if allowed and situation.dialect.marker_slots else None


def _has_moved(situation: Situation, since: int) -> bool:
    return abs(situation.size - since) >= ladder.STEP * situation.window
