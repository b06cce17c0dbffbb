"""The two steps of the ladder that need a model: what is summarised, and what then changes."""

from dataclasses import dataclass

from msgspec.structs import replace

from ctxsnip.core.branch import Round, Step
from ctxsnip.core.codec import as_value
from ctxsnip.core.entries import Change, Segment
from ctxsnip.core.facts import estimate_tokens
from ctxsnip.engine.edits import NOTHING
from ctxsnip.engine.recall import write_out
from ctxsnip.engine.situation import Situation

# Shares of the window: the most that one collapse folds, the least worth folding, and the tail that stays as it is.
_SPAN, _LEAST, _TAIL = 0.4, 0.1, 0.15
SUMMARY_HEADING = "[ctxsnip: a summary of earlier messages. Their exact text is still there: use recall with a query.]"


@dataclass(frozen=True, slots=True)
class Job:
    """Text to be summarised, and the messages that the summary will stand for."""

    text: str
    uuids: tuple[str, ...]
    # The notes inside the span, which the summary takes in.
    notes: tuple[str, ...]
    # Set for an autocompact: what follows the summary word for word.
    preserved: Segment | None = None

    def change(self, situation: Situation, summary: str) -> Change | None:
        """Return None where the summary is of no use, or the conversation has moved away from it."""
        steps = [situation.branch.by_uuid.get(uuid) for uuid in self.uuids]
        held = situation.why_held([step for step in steps if step], "auto")
        if (
            not all(steps)
            or held
            or situation.frozen_until
            or not summary.strip()
            or estimate_tokens(summary) >= estimate_tokens(self.text)
        ):
            return None
        return replace(
            NOTHING,
            trigger="autocompact" if self.preserved else "collapse",
            reason="the window was nearly full, and cheaper steps were not enough",
            removed_uuids=self.uuids,
            notes=dict.fromkeys(self.notes, "") | {self.uuids[0]: f"{SUMMARY_HEADING}\n{summary.strip()}"},
        )


def collapse(situation: Situation) -> Job | None:
    """Fold the oldest rounds. What the user typed stays."""
    end = min(_first_step_past(situation, _SPAN * situation.window / situation.scale), _tail_start(situation))
    rounds = [each for each in situation.visible_rounds() if each.start < end and _may_fold(situation, each)]
    rounds = [each for each in rounds if each.calls or not situation.dialect.alternates]
    job = _job(situation, [step for each in rounds for step in each.steps], end)
    return job if job and estimate_tokens(job.text) * situation.scale >= _LEAST * situation.window else None


def autocompact(situation: Situation) -> Job | None:
    """Summarise all but the tail. Instructions stay, and so does the user's latest message."""
    steps, end = situation.branch.steps, _tail_start(situation)
    latest = next((step for step in reversed(steps) if step.facts.typed), None)

    def goes(step: Step) -> bool:
        if step.uuid in situation.view.summarised or step.facts.fixed or situation.why_held([step], "auto"):
            return False
        if step.rounds:
            return (
                step.rounds[0].start < end
                and latest not in step.rounds[0].steps
                and _may_fold(situation, step.rounds[0])
            )
        return step.index < end and step is not latest and step.facts.typed

    job = _job(situation, [step for step in steps if goes(step)], end)
    return Job(job.text, job.uuids, job.notes, Segment(steps[end].uuid, steps[-1].uuid)) if job else None


def _may_fold(situation: Situation, each: Round) -> bool:
    return not each.instructs and not situation.why_kept(each, "auto")


def _first_step_past(situation: Situation, tokens: float) -> int:
    """Return where the first round begins that lies this far into the messages, or else the last round."""
    for piece in situation.layout.pieces:
        if piece.offset >= tokens and piece.step and piece.side == "assistant":
            return piece.step.rounds[0].start
    return situation.branch.rounds[-1].start if situation.branch.rounds else 0


def _tail_start(situation: Situation) -> int:
    return _first_step_past(situation, situation.layout.end.tokens - _TAIL * situation.window / situation.scale)


def _job(situation: Situation, steps: list[Step], end: int) -> Job | None:
    """The summariser reads what the model sees of the span, earlier notes and summaries included."""
    if not steps or situation.frozen_until:
        return None
    texts = []
    for piece in situation.layout.pieces:
        if piece.step and piece.step.index >= end:
            break
        if piece.side != "system":
            parts = situation.dialect.parts(as_value(piece.payload))
            texts.append(write_out(piece.side, [part for part in parts if part.kind != "instructions"]))
    notes = [step.uuid for step in situation.branch.steps[: end + 1] if step.uuid in situation.view.notes]
    return Job("\n".join(texts), tuple(step.uuid for step in steps), tuple(notes))
