"""The rows of a new Claude Code transcript: one chain, with no branch, that holds exactly the given messages."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any
from uuid import uuid4

from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.entries import timestamp
from ctxsnip.dialects.authors import is_instruction
from ctxsnip.dialects.breakpoints import bare, blocks
from ctxsnip.transcripts.claude_rows import decode_fields, shown_blocks
from ctxsnip.transcripts.lines import pick_lines, raw_fields
from ctxsnip.transcripts.model import Exported

# The last usage sizes the context on resume: left as it was, it would set off a compaction at once.
_NO_USAGE = {"input_tokens": 0, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 0}
# These point at rows that the new file does not have.
_DANGLING = ("logicalParentUuid", "requestRef", "agentId")
_PRESERVED = ("preservedSegment", "preservedMessages")
_USER, _ASSISTANT, _ATTACHMENT, _SYSTEM, _PROGRESS = (
    dumps(kind) for kind in ("user", "assistant", "attachment", "system", "progress")
)


class ClaudeCodeRows:
    def __init__(self, session_id: str, cwd: str, model: str, now: float) -> None:
        self._session_id, self._cwd, self._model = session_id, cwd, model
        self._stamp: Any = timestamp(now)
        self._parent: Any = None
        self._is_copy = False

    def rows(self, source: Path | None, opening: list[int], messages: Sequence[Exported]) -> Iterator[Json]:
        self._is_copy = source is not None
        numbers = opening + [number for each in messages if each.source for number in each.source.lines]
        lines = pick_lines(source, numbers) if source else iter(())
        for _ in opening:
            yield from self._copy(raw_fields(next(lines)))
        for each in messages:
            saved = [next(lines) for _ in each.source.lines] if each.source else []
            if each.source and each.payload is each.source.payload and each.source.whole:
                for line in saved:
                    yield from self._copy(raw_fields(line))
            else:
                yield from self._changed(saved, each.payload or {"content": []})

    def _changed(self, saved: list[bytes], message: Json) -> Iterator[Json]:
        """Keep of each row the blocks that the message still has. Blocks from no row get a new one."""
        left = [bare(block) for block in blocks(message["content"])]
        rows = []
        for line in saved:
            row = raw_fields(line)
            kind = bytes(row["type"]) if "type" in row else b""
            if kind in (_USER, _ASSISTANT):
                if not left:
                    continue
                content = shown_blocks(decode_fields(line))
                if kept := _take(content, left):
                    if kept != content:
                        row["message"] = loads(bytes(row["message"])) | {"content": kept}
                        row.pop("toolUseResult", None)  # a second copy of the result
                    rows.append(row)
            elif kind != _ATTACHMENT or not (content := shown_blocks(decode_fields(line))) or _take(content, left):
                rows.append(row)
        for row in rows:
            yield from self._copy(row)
        if left:
            yield from self._new(message["role"], left)

    def _copy(self, row: Json) -> Iterator[Json]:
        kind = bytes(row["type"]) if "type" in row else b""
        if kind == _PROGRESS or "snipMetadata" in row:
            return
        if kind == _ASSISTANT:
            message = row["message"]
            row["message"] = (message if isinstance(message, dict) else loads(bytes(message))) | {"usage": _NO_USAGE}
        elif kind == _SYSTEM and "compactMetadata" in row:
            metadata = loads(bytes(row["compactMetadata"])) or {}
            row["compactMetadata"] = {key: value for key, value in metadata.items() if key not in _PRESERVED}
        for key in _DANGLING:
            row.pop(key, None)
        self._stamp = row.get("timestamp", self._stamp)
        yield self._linked(row)

    def _new(self, role: str, content: list[Json]) -> Iterator[Json]:
        if role == "assistant":
            message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": role, "model": self._model}
            stop = "tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn"
            yield self._row("assistant", message | {"content": content, "stop_reason": stop, "usage": _NO_USAGE})
            return
        if role == "system":
            # A transcript has no system messages. The client sends older models the same text as reminders.
            texts = [block["text"] for block in content if block.get("text")]
            content = [{"type": "text", "text": f"<system-reminder>\n{text}\n</system-reminder>"} for text in texts]
        for meta, run in groupby(content, key=self._is_meta):
            yield self._row("user", {"role": "user", "content": list(run)}) | ({"isMeta": True} if meta else {})

    def _is_meta(self, block: Json) -> bool:
        """In a copy, what was typed has its row already. New text is a notice, which must not pass for a prompt."""
        return block["type"] == "text" and (self._is_copy or is_instruction(block["text"]))

    def _row(self, kind: str, message: Json) -> Json:
        row = {"parentUuid": None, "type": kind, "message": message, "uuid": str(uuid4()), "timestamp": self._stamp}
        return self._linked(row | {"userType": "external", "cwd": self._cwd})

    def _linked(self, row: Json) -> Json:
        row["sessionId"] = self._session_id
        if "uuid" in row:
            row["parentUuid"], row["isSidechain"], self._parent = self._parent, False, row["uuid"]
        return row


def _take(content: list[Json], left: list[Json]) -> list[Json]:
    """Remove from `left`, and return, the blocks that stand for these: the same, or the same call's result."""
    kept = []
    for block in map(bare, content):
        call = block.get("tool_use_id")
        for index, candidate in enumerate(left):
            if candidate == block or (call and candidate.get("tool_use_id") == call):
                kept.append(left.pop(index))
                break
    return kept
