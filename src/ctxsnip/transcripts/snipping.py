"""Write a conversation, less its cuts, to a new file that its client resumes. The engine chooses what goes."""

import os
import shlex
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

from msgspec import Struct

from ctxsnip.conversation.conversation import Conversation
from ctxsnip.conversation.outcomes import Taken
from ctxsnip.conversation.reader import Seen
from ctxsnip.core.codec import Json, as_value, dumps
from ctxsnip.core.errors import CtxsnipError, NoSuchConversation
from ctxsnip.dialects.registry import DialectName, dialect_named
from ctxsnip.session import Session, conversation_of
from ctxsnip.store.base import first_key
from ctxsnip.transcripts import opencode
from ctxsnip.transcripts.claude_export import ClaudeCodeRows
from ctxsnip.transcripts.codex import CodexRows, is_resent
from ctxsnip.transcripts.detect import in_bulk, read_transcript
from ctxsnip.transcripts.model import Exported, Format, Stretch, Transcript
from ctxsnip.transcripts.opening import load
from ctxsnip.transcripts.places import Place, folder_for, must_be_new, place_for, place_to_import, write_new

_WAY_BACK = (
    "[ctxsnip removed earlier steps from this conversation. To recall one word for word, run in a shell: "
    "`{command} ID`, or `{command} --query WORDS`]"
)
# The user may well delete the log once the export is made.
_WAY_BACK_TO_LOG = (
    f"{_WAY_BACK[:-1]}. That works only while the user keeps ctxsnip's log. If it is gone, so are those steps: "
    "look at the present state, or ask, and do not repeat a change.]"
)
_OUT_OF_REACH = (
    "The budget of {budget:,} tokens is out of reach. What is left is never cut unasked: the system prompt and tools"
    "{head}, instructions, your words, the model's conclusions and the work in hand. "
    "Name ids to cut more."
)
_WAY_BACK_TOKENS = 200
_LEAST_HEAD = 100
_MOST_PROBLEMS = 10
_FORMATS: dict[tuple[str, str], Format] = {("claude", "anthropic"): "claude-code", ("codex", "responses"): "codex"}


class Written(Struct, frozen=True, kw_only=True):
    """A new file, and how it differs from the conversation that it was made from."""

    path: str
    resume: str  # a shell command; empty for a request body
    messages_before: int
    messages_after: int
    tokens_before: int
    tokens_after: int
    thinking_dropped: int
    remarks: list[str]
    # In a dry run nothing is written, and this is what would go.
    dry_run: bool = False
    rounds: list[Taken] = []

    def summary(self) -> str:
        thinking = f", {self.thinking_dropped:,} of them thinking that the cut voided" if self.thinking_dropped else ""
        lines = [
            *(each.line() for each in self.rounds),
            f"Messages: {self.messages_before:,} -> {self.messages_after:,}",
            f"Tokens:   {self.tokens_before:,} -> {self.tokens_after:,} "
            f"(about {max(0, self.tokens_before - self.tokens_after):,} fewer{thinking})",
            *self.remarks,
            f"Dry run: nothing was written. The file would go in {Path(self.path).parent}"
            if self.dry_run
            else f"Wrote {self.path}",
        ]
        return "\n".join([*lines, "Resume it with:", f"  {self.resume}"] if self.resume and not self.dry_run else lines)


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
    dry_run: bool = False,
) -> Written:
    """Cut a range or the rounds with these ids; with `auto` what is stale; and with `budget` down to that size."""
    if not (start or end or ids or auto or budget):
        raise CtxsnipError("Say what to cut: ids, a range, --auto, or a budget.")
    transcript = read_transcript(path)
    if not transcript.complete:
        raise CtxsnipError(f"{path}: a copy would lack its beginning: {transcript.problems[-1]}.")
    # The model sees nothing from before the last compaction, so that stays in the original alone.
    del transcript.stretches[:-1]
    (stretch,) = transcript.stretches
    conversation = conversation_of(load(transcript, [stretch], readable=False))
    whole = conversation.model_view(include_snipped=True)
    earlier = conversation.standing().edits if dry_run else {}
    remarks = [f"In the original, {problem}." for problem in transcript.problems[:_MOST_PROBLEMS]]
    if start or end or ids:
        by_hand = conversation.snip(start, end, ids)
        if by_hand.boundary is None:
            raise CtxsnipError(f"{by_hand.text}\nNo file was written.")
        remarks += by_hand.remarks
    if auto or budget:
        conversation.tidy(max(1, budget - _WAY_BACK_TOKENS) if budget and conversation.size() > budget else budget)
    view = conversation.model_view(note=_way_back(transcript.format, str(transcript.path.absolute())))
    if not view.edited:
        why = "is within the budget" if budget and whole.size <= budget else "holds nothing that can go"
        raise CtxsnipError(f"No file was written: the conversation, about {whole.size:,} tokens, {why}.")
    if budget and view.size > budget:
        # A file with no usage does not tell their size.
        head = round(view.head.tokens * view.scale)
        remarks.append(
            _OUT_OF_REACH.format(budget=budget, head=f" (about {head:,} tokens)" if head > _LEAST_HEAD else "")
        )
    if view.size > view.window:
        remarks.append(f"It is still larger than the model's window of {view.window:,} tokens.")
    messages = list(_aligned(stretch, view.messages))
    place = _write(transcript, stretch.opening, messages, output, dry_run=dry_run)
    cuts = [cut for cut in conversation.standing().in_force if cut.uuid not in earlier] if dry_run else []
    return Written(
        path=str(place.path),
        resume=place.resume,
        messages_before=len(stretch.messages),
        messages_after=sum(bool(each.source and each.payload) for each in messages),
        tokens_before=whole.size,
        tokens_after=view.size,
        thinking_dropped=whole.thinking - view.thinking,
        remarks=remarks,
        dry_run=dry_run,
        rounds=conversation.taken_by(cuts) if cuts else [],
    )


def export_conversation(session: Session, *, output: Path | str | None = None) -> Written:
    """Write the model's view of a logged conversation, so that it can go on without ctxsnip."""
    return export_log(conversation_of(session), session.location, output=output)


def export_log(
    conversation: Conversation, location: str, *, output: Path | str | None, dry_run: bool = False
) -> Written:
    header, dialect = conversation.standing().header, conversation.dialect
    format = _FORMATS.get((header.client if header else "", dialect.name), "body")
    is_opencode, is_file = bool(header and header.client == "opencode"), Path(location).is_file()
    command = shlex.join(["ctxsnip", "recall", os.path.abspath(location) if is_file else conversation.key])
    note = _WAY_BACK_TO_LOG.format(command=command) if is_opencode or format != "body" else ""
    view = conversation.model_view(exported=True, note=note)
    if header is None or not view.branch_length:
        raise NoSuchConversation(f"There is no conversation at {location}.")
    values = [dialect.without_breakpoints(as_value(each.payload)) for each in view.messages]
    remarks = [] if note else ["It is a request body: its client has no file that can be resumed."]
    if view.edited:
        remarks.append(f"What was cut is not in it. That can be recalled only while the log is kept: {location}")
    if view.edited and note and not is_file:
        remarks.append("For the model to recall it, start the client with CTXSNIP_STORE set to that store.")
    if is_opencode:
        session, folder = first_key(conversation.key, dialect.name), str(folder_for(header.project))
        place = place_to_import(opencode.new_session_id(now := time.time()), folder, output)
        must_be_new(place.path)
        if not dry_run:
            if not (was := opencode.original(session, folder)):
                was = opencode.Original({"providerID": "unknown", "modelID": view.head.model})
                remarks.append("OpenCode did not say which provider and agent it had. Choose them with -m and --agent.")
            marked = zip(values, (each.uuid is None for each in view.messages), strict=True)
            saved = opencode.OpenCodeSession(place.session_id, folder, was, now).written(dialect, marked)
            write_new(place.path, [dumps(saved), b"\n"])
    else:
        messages = [Exported(None, value) for value in values if format != "codex" or not is_resent(value)]
        name, head = cast(DialectName, dialect.name), {"model": view.head.model}
        target = Transcript(path=Path(), format=format, dialect=name, stretches=[], cwd=header.project, head=head)
        place = _write(target, [], messages, output, dry_run=dry_run)
    return Written(
        path=str(place.path),
        resume=place.resume,
        messages_before=view.branch_length,
        messages_after=sum(each.uuid is not None for each in view.messages),
        tokens_before=view.whole_size,
        tokens_after=view.size,
        thinking_dropped=view.thinking,
        remarks=remarks,
        dry_run=dry_run,
    )


def _way_back(format: Format, original: str) -> str:
    """Without the proxy there is no recall tool, but a coding agent has a shell."""
    return "" if format == "body" else _WAY_BACK.format(command=shlex.join(["ctxsnip", "recall", original]))


def _aligned(stretch: Stretch, seen: list[Seen]) -> Iterator[Exported]:
    """Yield what is sent, with the removed messages in their old places: rows beside them may have to stay."""
    sent = {each.position for each in seen}
    gone = deque(index for index in range(len(stretch.messages)) if index not in sent)
    for each in seen:
        while gone and each.position is not None and gone[0] < each.position:
            yield Exported(stretch.messages[gone.popleft()], None)
        yield Exported(None if each.position is None else stretch.messages[each.position], as_value(each.payload))
    yield from (Exported(stretch.messages[index], None) for index in gone)


def _write(
    transcript: Transcript, opening: list[int], messages: list[Exported], output: Path | str | None, *, dry_run: bool
) -> Place:
    now, source = time.time(), transcript.path if transcript.stretches else None
    place = place_for(transcript.format, source, transcript.cwd, output, now)
    if dry_run:
        must_be_new(place.path)
        return place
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
