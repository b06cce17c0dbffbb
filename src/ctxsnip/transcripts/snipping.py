"""Write a conversation, less its cuts, to a new file that its client resumes. The engine chooses what goes."""

import shlex
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from ctxsnip.core.codec import Json, as_value, dumps
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.view import View
from ctxsnip.dialects.registry import dialect_named
from ctxsnip.engine import ladder
from ctxsnip.engine.layout import Layout, Piece, Terms
from ctxsnip.engine.situation import Situation
from ctxsnip.session.conversation import Conversation
from ctxsnip.session.session import Session
from ctxsnip.transcripts.claude_export import ClaudeCodeRows
from ctxsnip.transcripts.codex_export import CodexRows, is_resent
from ctxsnip.transcripts.model import Format, Outgoing, Stretch, Transcript
from ctxsnip.transcripts.opening import load
from ctxsnip.transcripts.places import Place, place_for, write_new
from ctxsnip.transcripts.reading import in_bulk, read_transcript

_WAY_BACK = (
    "[ctxsnip removed earlier steps from this conversation. To recall one word for word, run in a shell: "
    "`{command} ID`, or `{command} --query WORDS`]"
)
_OUT_OF_REACH = (
    "The budget of {budget:,} tokens is out of reach. What is left is never cut unasked: the system prompt and tools"
    "{head}, instructions, your words, the model's conclusions and the work in hand. "
    "Name ids to cut more."
)
_WAY_BACK_TOKENS = 200
_LEAST_HEAD = 100
_MOST_CUTS = 3
_MOST_PROBLEMS = 10
_FORMATS: dict[tuple[str, str], Format] = {("claude", "anthropic"): "claude-code", ("codex", "responses"): "codex"}


class Snipped(Struct, frozen=True, kw_only=True):
    path: str
    resume: str  # a shell command; empty for a request body
    messages_before: int
    messages_after: int
    tokens_before: int
    tokens_after: int
    thinking_dropped: int
    remarks: list[str]

    def summary(self) -> str:
        thinking = f", {self.thinking_dropped:,} of them thinking that the cut voided" if self.thinking_dropped else ""
        lines = [
            f"Messages: {self.messages_before:,} -> {self.messages_after:,}",
            f"Tokens:   {self.tokens_before:,} -> {self.tokens_after:,} "
            f"(about {max(0, self.tokens_before - self.tokens_after):,} fewer{thinking})",
            *self.remarks,
            f"Wrote {self.path}",
        ]
        return "\n".join([*lines, "Resume it with:", f"  {self.resume}"] if self.resume else lines)


@in_bulk()
def snip_transcript(
    path: Path | str,
    *,
    start: str | None = None,
    end: str | None = None,
    ids: Sequence[str] | str = (),
    auto: bool = False,
    budget: int | None = None,
    output: Path | str | None = None,
) -> Snipped:
    """Cut a range or the rounds with these ids; with `auto` what is stale; and with `budget` down to that size."""
    if not (start or end or ids or auto or budget):
        raise CtxsnipError("Say what to cut: ids, a range, --auto, or a budget.")
    transcript = read_transcript(path)
    if not transcript.complete:
        raise CtxsnipError(f"{path}: a copy would lack its beginning: {transcript.problems[-1]}.")
    # The model sees nothing from before the last compaction, so that stays in the original alone.
    del transcript.stretches[:-1]
    (stretch,) = transcript.stretches
    session = load(transcript, [stretch], readable=False)
    conversation = session.conversation
    whole = conversation.current().under(View()) if stretch.snipped else conversation.current()
    tokens, thinking = whole.size, whole.layout.end.thinking_tokens
    remarks = [f"In the original, {problem}." for problem in transcript.problems[:_MOST_PROBLEMS]]
    if start or end or ids:
        by_hand = session.snip(start, end, ids=ids)
        if by_hand.boundary is None:
            raise CtxsnipError(f"{by_hand.text}\nNo file was written.")
        remarks += by_hand.text.splitlines()[1:]
    now = conversation.current()
    if auto or budget:
        now = _tidied(conversation, now, budget)
    if now.view.id is None:
        why = "is within the budget" if budget and tokens <= budget else "holds nothing that can go"
        raise CtxsnipError(f"No file was written: the conversation, about {tokens:,} tokens, {why}.")
    if transcript.format != "body":
        now = now.under(_with_way_back(now, str(transcript.path.absolute())))
    if budget and now.size > budget:
        # A file with no usage does not tell their size.
        head = round(now.head.tokens * now.scale)
        remarks.append(_OUT_OF_REACH.format(budget=budget, head=f" (about {head:,} tokens)" * (head > _LEAST_HEAD)))
    if now.size > now.window:
        remarks.append(f"It is still larger than the model's window of {now.window:,} tokens.")
    messages = list(_aligned(stretch, now.layout.pieces))
    place = _write(transcript, stretch.opening, messages, output)
    return Snipped(
        path=str(place.path),
        resume=place.resume,
        messages_before=len(stretch.messages),
        messages_after=sum(bool(each.source and each.payload) for each in messages),
        tokens_before=tokens,
        tokens_after=now.size,
        thinking_dropped=round((thinking - now.layout.end.thinking_tokens) * now.scale),
        remarks=remarks,
    )


def export_conversation(session: Session, *, output: Path | str | None = None) -> Snipped:
    """Write the model's view of a logged conversation, so that it can go on without ctxsnip."""
    with session.conversation.working() as history:
        now = session.conversation.current(waiting=True)
        header, dialect = now.tree.header, now.dialect
        if header is None or not now.branch.steps:
            raise CtxsnipError(f"There is no conversation at {session.location}.")
        format = _FORMATS.get((header.client, dialect.name), "body")
        log = session.location if Path(session.location).is_file() else session.name
        view = now.view if format == "body" else _with_way_back(now, log)
        # Nothing will answer to tags or nudges, and all thinking is bound to the tags and tools that it was made with.
        layout = Layout(dialect, history.branch)
        layout.update(replace(view, nudges={}), Terms(head_untouched=False), lambda *_: None)
        values = [dialect.unmarked(as_value(payload)) for payload in layout.payloads]
        messages = [Outgoing(None, value) for value in values if format != "codex" or not is_resent(value)]
        head = {"model": now.head.model}
        target = Transcript(
            path=Path(), format=format, dialect=dialect.name, stretches=[], cwd=header.project, head=head
        )
        place = _write(target, [], messages, output)
        return Snipped(
            path=str(place.path),
            resume=place.resume,
            messages_before=len(now.branch.steps),
            messages_after=sum(piece.step is not None for piece in layout.pieces),
            tokens_before=round((now.head.tokens + now.branch.tokens) * now.scale),
            tokens_after=round((now.head.tokens + layout.end.tokens) * now.scale),
            thinking_dropped=round(now.layout.end.thinking_tokens * now.scale),
            remarks=[] if place.resume else ["It is a request body: its client has no file that can be resumed."],
        )


def _tidied(conversation: Conversation, now: Situation, budget: int | None) -> Situation:
    planner = conversation.planner
    aim = max(1, budget - _WAY_BACK_TOKENS) if budget and now.size > budget else budget
    # What a cut frees is known only once its notices are laid out, so the first may fall a little short.
    for _ in range(_MOST_CUTS):
        change = planner.policy.cut_now(now, aim)
        now = conversation.apply(now, change)
        if change is None or aim is None or now.size <= aim:
            break
    if aim and now.size > aim:
        # What is not stale yet may still go to make room, as it would in a window that the budget half fills.
        cramped = replace(now, options=replace(now.options, window=int(aim / ladder.RELAXED)))
        now = conversation.apply(now, ladder.microcompact(cramped, planner.policy.least_needed(now)))
    # Nearly full, it would be summarised as soon as it is resumed.
    return planner.climb(now, conversation.apply, None) if ladder.is_pressed(now) else now


def _with_way_back(situation: Situation, original: str) -> View:
    """Without the proxy there is no recall tool, but an agent has a shell."""
    view = situation.view
    for step in situation.branch.steps:
        if view.hides(step.uuid) or step.uuid in view.cleared or step.uuid in view.notes:
            first = step.rounds[0].steps[0].uuid if step.rounds else step.uuid
            text = _WAY_BACK.format(command=shlex.join(["ctxsnip", "recall", original]))
            return replace(view, notes=view.notes | {first: f"{view.notes.get(first, '')}\n{text}".lstrip()})
    return view


def _aligned(stretch: Stretch, pieces: list[Piece]) -> Iterator[Outgoing]:
    """Yield what is sent, with the removed messages in their old places: rows beside them may have to stay."""
    sent = {piece.step.index for piece in pieces if piece.step}
    gone = deque(index for index in range(len(stretch.messages)) if index not in sent)
    for piece in pieces:
        while gone and piece.step and gone[0] < piece.step.index:
            yield Outgoing(stretch.messages[gone.popleft()], None)
        yield Outgoing(stretch.messages[piece.step.index] if piece.step else None, as_value(piece.payload))
    yield from (Outgoing(stretch.messages[index], None) for index in gone)


def _write(transcript: Transcript, opening: list[int], messages: list[Outgoing], output: Path | str | None) -> Place:
    now, source = time.time(), transcript.path if transcript.stretches else None
    place = place_for(transcript.format, source, transcript.cwd, output, now)
    model = transcript.model or transcript.head.get("model", "")
    rows: Iterable[Json]
    if transcript.format == "claude-code":
        rows = ClaudeCodeRows(place.session_id, transcript.cwd, model, now).rows(source, opening, messages)
    elif transcript.format == "codex":
        rows = CodexRows(place.session_id, transcript.cwd, now).rows(source, opening, messages)
    else:
        field = dialect_named(transcript.dialect).history_field
        rows = [transcript.head | {field: [each.payload for each in messages if each.payload]}]
    write_new(place.path, (dumps(row) + b"\n" for row in rows))
    return place
