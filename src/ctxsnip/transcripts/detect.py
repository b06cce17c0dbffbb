"""Recognise a saved conversation by its content, and read it."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct

from ctxsnip.core.codec import Json, loads
from ctxsnip.core.errors import DamagedLog
from ctxsnip.dialects.registry import DialectName
from ctxsnip.transcripts.claude_code import read_claude_code
from ctxsnip.transcripts.codex import read_codex
from ctxsnip.transcripts.lines import MAX_LINE_BYTES, NoConversation, NotATranscript, RowDecoder, cause, read_lines
from ctxsnip.transcripts.model import SavedMessage, SavedResponse, Stretch, Transcript, place_uuid

Lines = Iterable[tuple[int, bytes]]

_LINES_TO_RECOGNISE = 2000
_CODEX_ROWS = ("session_meta", "response_item", "event_msg", "turn_context")
_CLAUDE_CODE_ROWS = ("summary", "file-history-snapshot")
EXPECTED = "It is not a Claude Code transcript, a Codex rollout or a saved request body with `messages`"


class _Signs(Struct, rename="camel"):
    type: Any = None
    uuid: Any = None
    session_id: Any = None
    payload: Raw = Raw()


_signs = RowDecoder(_Signs)


@contextmanager
def in_bulk() -> Iterator[None]:
    """Pause the cycle collector, which would walk a growing heap again and again and find nothing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if not gc.get_freeze_count():  # this ages what was made, without the walk that is otherwise due at once
                gc.freeze()
                gc.unfreeze()
            gc.enable()


@in_bulk()
def read_transcript(path: Path | str) -> Transcript:
    """Read a Claude Code transcript, a Codex rollout or a saved request body, plain or xz."""
    path = Path(path)
    lines = read_lines(path)
    looked_at: list[tuple[int, bytes]] = []
    transcript = _recognise(lines, looked_at)(path, chain(looked_at, lines))
    if not any(stretch.messages for stretch in transcript.stretches):
        if transcript.problems:
            raise DamagedLog(f"{path}: It holds no message that can be read: {transcript.problems[0]}.")
        raise NoConversation(f"{path}: It holds no messages.")
    return transcript


def _recognise(
    lines: Iterator[tuple[int, bytes]], looked_at: list[tuple[int, bytes]]
) -> Callable[[Path, Lines], Transcript]:
    for number, line in islice(lines, _LINES_TO_RECOGNISE):
        looked_at.append((number, line))
        try:
            signs = _signs(line)
        except (ValueError, RecursionError):
            continue
        if signs.type in _CODEX_ROWS and signs.payload:
            return read_codex
        if signs.type and (signs.uuid or signs.session_id or signs.type in _CLAUDE_CODE_ROWS):
            return read_claude_code
    return read_body


def read_body(path: Path, lines: Iterable[tuple[int, bytes]]) -> Transcript:
    """Read a saved request body: Chat Completions, or Anthropic Messages. It holds no times and no usage."""
    data = bytearray()
    for _, line in lines:
        if not data and not line.lstrip().startswith((b"{", b"[")):
            hint = "; save it as UTF-8" if b"\0" in line[:4] else ""
            raise NotATranscript(f"{path}: {EXPECTED}{hint}.")
        data += line
        if len(data) > MAX_LINE_BYTES:
            raise NotATranscript(f"{path}: {EXPECTED} of at most {MAX_LINE_BYTES >> 20} MB.")
    if not data:
        raise NoConversation(f"{path}: It is empty.")
    try:
        body = loads(bytes(data))
    except (ValueError, RecursionError) as error:
        kind = DamagedLog if b'"messages"' in data else NotATranscript
        why = "its lines end in a bare carriage return" if b"}\r{" in data else cause(error)
        raise kind(f"{path}: {EXPECTED}: {why}.") from error
    head = body if isinstance(body, dict) else {"messages": body}
    values = head.pop("messages", None)
    if not isinstance(values, list):
        raise NotATranscript(f"{path}: {EXPECTED}.")
    model = str(head.get("model") or "")
    messages = []
    for index, value in enumerate(values):
        if not isinstance(value, dict) or not isinstance(value.get("role"), str):
            if head is body or index:
                raise DamagedLog(f"{path}: message {index + 1} has no role.")
            raise NotATranscript(f"{path}: {EXPECTED}: it is one JSON array, where a transcript has a row a line.")
        response = SavedResponse(None, model, None) if value["role"] == "assistant" else None
        messages.append(SavedMessage(place_uuid("", index), value, [0], None, response))
    dialect: DialectName = "anthropic" if "system" in head or any(map(_has_anthropic_blocks, values)) else "chat"
    return Transcript(path=path, format="body", dialect=dialect, stretches=[Stretch(messages)], head=head)


def _has_anthropic_blocks(message: Json) -> bool:
    content = message.get("content")
    blocks = content if isinstance(content, list) else []
    return any(isinstance(block, dict) and block.get("type") in ("tool_use", "tool_result") for block in blocks)
