"""Read a saved request body: Chat Completions, or Anthropic Messages. It holds no times and no usage."""

from collections.abc import Iterable
from pathlib import Path

from ctxsnip.core.codec import Json, loads
from ctxsnip.core.errors import DamagedLog
from ctxsnip.dialects.registry import DialectName
from ctxsnip.transcripts.lines import MAX_LINE_BYTES, NoConversation, NotATranscript, cause
from ctxsnip.transcripts.model import SavedMessage, SavedResponse, Stretch, Transcript, place_uuid

EXPECTED = "It is not a Claude Code transcript, a Codex rollout or a saved request body with `messages`"


def read_body(path: Path, lines: Iterable[tuple[int, bytes]]) -> Transcript:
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
