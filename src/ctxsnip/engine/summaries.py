"""The two rungs of the ladder that need a model: what is summarised, and what then changes."""

from dataclasses import dataclass

from msgspec.structs import replace

from ctxsnip.core.branch import Message, Round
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
        messages = [situation.branch.by_uuid.get(uuid) for uuid in self.uuids]
        held = situation.why_held([message for message in messages if message], "auto")
        if (
            not all(messages)
            or held
            or situation.frozen_until
            or not summary.strip()
            or estimate_tokens(summary) >= estimate_tokens(self.text)
        ):
            return None
        return replace(
            NOTHING,
            trigger="autocompact" if self.preserved else "collapse",
            reason="the window was nearly full, and cheaper cuts were not enough",
            removed_uuids=self.uuids,
            notes=dict.fromkeys(self.notes, "") | {self.uuids[0]: f"{SUMMARY_HEADING}\n{summary.strip()}"},
        )


def collapse(situation: Situation) -> Job | None:
    """Fold the oldest rounds. What the user typed stays."""
    end = min(_first_round_past(situation, _SPAN * situation.window / situation.scale), _tail_start(situation))
    rounds = [each for each in situation.visible_rounds() if each.start < end and _may_fold(situation, each)]
    rounds = [each for each in rounds if each.calls or not situation.dialect.alternates]
    job = _job(situation, [message for each in rounds for message in each.messages], end)
    return job if job and estimate_tokens(job.text) * situation.scale >= _LEAST * situation.window else None


def autocompact(situation: Situation) -> Job | None:
    """Summarise all but the tail. Instructions stay, and so does the user's latest message."""
    messages, end = situation.branch.messages, _tail_start(situation)
    latest = next((message for message in reversed(messages) if message.facts.typed), None)

    def goes(message: Message) -> bool:
        if message.uuid in situation.view.summarised or message.facts.fixed or situation.why_held([message], "auto"):
            return False
        if message.rounds:
            return (
                message.rounds[0].start < end
                and latest not in message.rounds[0].messages
                and _may_fold(situation, message.rounds[0])
            )
        return message.index < end and message is not latest and message.facts.typed

    job = _job(situation, [message for message in messages if goes(message)], end)
    return Job(job.text, job.uuids, job.notes, Segment(messages[end].uuid, messages[-1].uuid)) if job else None


def _may_fold(situation: Situation, each: Round) -> bool:
    return not each.instructs and not situation.why_kept(each, "auto")


def _first_round_past(situation: Situation, tokens: float) -> int:
    """Return where the first round begins that lies this far into the messages, or else the last round."""
    for piece in situation.layout.pieces:
        if piece.offset >= tokens and piece.message and piece.side == "assistant":
            return piece.message.rounds[0].start
    return situation.branch.rounds[-1].start if situation.branch.rounds else 0


def _tail_start(situation: Situation) -> int:
    return _first_round_past(situation, situation.layout.end.tokens - _TAIL * situation.window / situation.scale)


def _job(situation: Situation, messages: list[Message], end: int) -> Job | None:
    """The summariser reads what the model sees of the span, earlier notes and summaries included."""
    if not messages or situation.frozen_until:
        return None
    texts = []
    for piece in situation.layout.pieces:
        if piece.message and piece.message.index >= end:
            break
        if piece.side != "system":
            parts = situation.dialect.parts(as_value(piece.payload))
            texts.append(write_out(piece.side, [part for part in parts if part.kind != "instructions"]))
    notes = [message.uuid for message in situation.branch.messages[: end + 1] if message.uuid in situation.view.notes]
    return Job("\n".join(texts), tuple(message.uuid for message in messages), tuple(notes))
