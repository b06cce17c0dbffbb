"""The rungs that keep a conversation inside its window: first with no model's help, then with a summary."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from ctxsnip.core.branch import Message, Round
from ctxsnip.core.codec import as_value
from ctxsnip.core.entries import Change, Segment
from ctxsnip.core.facts import FRAME_TOKENS, estimate_tokens
from ctxsnip.engine.edits import NOTHING, placeholders, proposal
from ctxsnip.engine.notes import SUMMARY_HEADING, is_summary
from ctxsnip.engine.recall import write_out
from ctxsnip.engine.situation import Situation

# A cut that frees less than this share of the window is not worth a rewrite.
LEAST = 0.04
_PLACEHOLDER_TOKENS = FRAME_TOKENS + 25
# Shares of the window: the most that one collapse folds, the least worth folding, and the tail that stays as it is.
_SPAN, _LEAST, _TAIL = 0.4, 0.1, 0.15


def why(situation: Situation) -> str:
    by_budget = situation.space < situation.window and not situation.overflows()
    return "the prompt had reached its budget" if by_budget else "the window was nearly full"


def clearable(situation: Situation, each: Round) -> int:
    """Return the estimated tokens that clearing this round's results would free."""
    return sum(
        max(0, tokens - _PLACEHOLDER_TOKENS)
        for message in (*each.messages, *followers(situation, each))
        for call_id, tokens in message.clearable().items()
        if call_id not in situation.view.cleared.get(message.uuid, ())
    )


def followers(situation: Situation, each: Round) -> list[Message]:
    """Return the messages after a round whose tool output may be cleared. What comes with a new prompt may not."""
    if not each.followers or (each is situation.branch.rounds[-1] and each is not situation.in_progress):
        return []
    read = (one for one in each.followers if not one.facts.plain_output or one.index < situation.branch.read_until())
    return [one for one in read if situation.is_visible(one) and not situation.why_held([one], "auto")]


def is_worth(situation: Situation, freed: float) -> bool:
    return freed * situation.scale >= LEAST * situation.space or (freed > 0 and situation.must_shrink())


def microcompact(situation: Situation, rounds: Iterable[Round]) -> Change | None:
    """Clear results in the order given, and keep their calls."""
    cleared: dict[str, dict[str, str]] = {}
    freed, wanted = 0, situation.excess()
    for each in rounds:
        if freed >= wanted:
            break
        if tokens := clearable(situation, each):
            cleared |= placeholders([*each.messages, *followers(situation, each)], can_recall=situation.can_recall)
            freed += tokens
    if not cleared or not is_worth(situation, freed):
        return None
    return proposal("microcompact", why(situation), cleared=cleared)


def thin_out(situation: Situation, rounds: Iterable[Round]) -> Change | None:
    """Take the oldest of these rounds whole, with the notes among them, and leave one line for them all."""
    allowed, view, alternates = set(rounds), situation.view, situation.dialect.alternates
    as_sent = {piece.message: piece.tokens for piece in situation.layout.pieces}
    taken: list[Round] = []
    notes: dict[str, str] = {}
    freed, wanted, gone = 0, situation.excess(), 0
    for each in situation.branch.rounds:
        if freed >= wanted:
            break
        for message in each.messages if each.start >= situation.frozen_until else ():
            # A summary is all that is left of its span, so it outlasts mere notices.
            if message.uuid in view.notes and not is_summary(view.notes[message.uuid]):
                notes[message.uuid] = ""
                freed += estimate_tokens(view.notes[message.uuid])
        # A reply in words is among the rounds for the output that follows it, until nothing else will do.
        if each in allowed and not each.stays and (each.acts or (situation.must_shrink() and not alternates)):
            taken.append(each)
            freed += sum(as_sent.get(message, 0) for message in each.messages)
        gone += each in taken[-1:] or each.is_hidden(view)
    starts = (each.messages[0].uuid for each in taken)
    places = [*notes, *islice((uuid for uuid in starts if not is_summary(view.notes.get(uuid, ""))), 1)]
    if not places or not is_worth(situation, freed):
        return None
    way_back = " Use recall with a query before repeating one." if situation.can_recall else ""
    first = min(places, key=lambda uuid: situation.branch.by_uuid[uuid].index)
    notes[first] = f"[ctxsnip removed {gone} or more earlier steps, from here on, to fit the window.{way_back}]"
    return proposal("microcompact", f"{why(situation)}, even with old results cleared", taken, notes=notes)


def expendable(situation: Situation, *, replies: bool = False) -> list[Round]:
    """Return, oldest first, every round that may go when the only other choice is a refusal."""
    replies = replies and not situation.dialect.alternates
    rounds = situation.visible_rounds()
    rounds = [each for each in rounds if each.acts or replies or clearable(situation, each)]
    return [each for each in rounds if not situation.why_kept(each, "auto")]


def opening_the_turn(situation: Situation) -> list[Round]:
    """Return the round whose thinking must stay, once its results are read and may be cleared: they come after it."""
    rounds = (each for each in situation.branch.rounds if each.start == situation.open_thinking)
    return [each for each in rounds if not situation.why_kept(each, "auto", results_only=True)]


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
        if not all(messages) or held or situation.frozen_until or not summary.strip():
            return None
        return replace(
            NOTHING,
            trigger="autocompact" if self.preserved else "collapse",
            reason=f"{why(situation)}, and cheaper cuts were not enough",
            removed_uuids=self.uuids,
            notes=dict.fromkeys(self.notes, "") | {self.uuids[0]: f"{SUMMARY_HEADING}\n{summary.strip()}"},
        )


def collapse(situation: Situation) -> Job | None:
    """Fold the oldest rounds. What the user typed stays."""
    end = min(_first_round_past(situation, _SPAN * situation.space / situation.scale), _tail_start(situation))
    rounds = [each for each in situation.visible_rounds() if each.start < end and _may_fold(situation, each)]
    rounds = [each for each in rounds if (each.calls or not situation.dialect.alternates) and not each.holds_answer]
    job = _job(situation, [message for each in rounds for message in each.messages], end)
    return job if job and estimate_tokens(job.text) * situation.scale >= _LEAST * situation.space else None


def autocompact(situation: Situation) -> Job | None:
    """Summarise all but the tail. Instructions stay, and so does the user's latest message."""
    messages, end = situation.branch.messages, _tail_start(situation)
    latest = next((message for message in reversed(messages) if message.facts.typed), None)
    # Some clients send all that a person says, after the first prompt, inside results.
    answer = next((each for each in reversed(messages[latest.index if latest else 0 :]) if each.holds_answer), None)

    def goes(message: Message) -> bool:
        if message.uuid in situation.view.summarised or message.facts.fixed or situation.why_held([message], "auto"):
            return False
        if message.rounds:
            return (
                message.rounds[0].start < end
                and latest not in message.rounds[0].messages
                and answer not in message.rounds[0].messages
                and _may_fold(situation, message.rounds[0])
            )
        return message.index < end and message is not latest and (message.facts.typed or bool(message.facts.output))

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
    return _first_round_past(situation, situation.layout.end.tokens - _TAIL * situation.space / situation.scale)


def _job(situation: Situation, messages: list[Message], end: int) -> Job | None:
    """The summariser reads what the model sees of the span, earlier notes and summaries included."""
    if not messages or situation.frozen_until:
        return None
    texts = []
    for piece in situation.layout.pieces:
        if piece.message and piece.message.index >= end:
            break
        if piece.side != "system" or (piece.message and piece.message.facts.output):
            parts = situation.dialect.parts(as_value(piece.payload))
            texts.append(write_out(piece.side, [part for part in parts if part.kind != "instructions"]))
    notes = [message.uuid for message in situation.branch.messages[: end + 1] if message.uuid in situation.view.notes]
    text = "\n".join(texts)
    # A note may stand in a result that comes after the span.
    later = [situation.view.notes[uuid] for uuid in notes if situation.view.notes[uuid] not in text]
    return Job("\n".join([text, *later]), tuple(message.uuid for message in messages), tuple(notes))
