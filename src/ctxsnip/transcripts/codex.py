"""Read a Codex rollout as the OpenAI Responses items that it stands for, and write a new one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count
from pathlib import Path
from sys import maxsize
from typing import Any

import msgspec
from msgspec import Raw, Struct

from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.entries import timestamp
from ctxsnip.core.errors import DamagedLog
from ctxsnip.dialects.responses.items import LABELS
from ctxsnip.transcripts.lines import RowDecoder, pick_lines, raw_fields, read_lines, read_rows
from ctxsnip.transcripts.model import Exported, SavedMessage, SavedResponse, Stretch, Transcript, place_uuid, seconds
from ctxsnip.transcripts.places import codex_rollout

# Rows that tell a resumed Codex its settings, and which instructions the model already has.
_STATE = ("turn_context", "world_state")
# Events that make up the scrollback of a resumed Codex: around a turn, before a reply, and after a prompt.
TURN_EVENTS = ("task_started", "task_complete", "turn_aborted", "thread_settings_applied")
_ANNOUNCEMENTS = ("agent_message", "AgentMessage")
_ECHOES = ("user_message", "UserMessage")
_EVENTS = ("token_count", "thread_rolled_back", "item_completed", *TURN_EVENTS, *_ANNOUNCEMENTS, *_ECHOES)
_MAX_FORKS = 100
_INJECTED = ("<", "# AGENTS.md instructions")
_META, _ITEM, _EVENT = (dumps(kind) for kind in ("session_meta", "response_item", "event_msg"))
# These tie a thread to another one, whose history or agents the new one does not have.
_TIES = (
    "history_base", "forked_from_id", "forked_from_ordinal_exclusive", "parent_thread_id", "thread_source",
    "agent_nickname", "agent_role", "agent_path",
)  # fmt: skip


class _Row(Struct, gc=False):
    type: Any = None
    timestamp: Any = None
    ordinal: int = -1
    payload: Raw = Raw(b"{}")


class _Tokens(Struct, gc=False):
    input_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    output_tokens: int = 0
    reasoning_output_tokens: int = 0


class _Usage(Struct, gc=False):
    total_token_usage: _Tokens | None = None
    last_token_usage: _Tokens | None = None


class _Item(Struct, gc=False):
    type: str = "message"
    role: str | None = None


class _Kind(Struct, gc=False):
    type: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    info: _Usage | None = None
    num_turns: int = 0
    item: _Item | None = None


class _Text(Struct):
    text: str = ""


class _Base(Struct):
    thread_id: str
    end_ordinal_exclusive: int


class _Meta(Struct):
    id: str = ""
    cwd: str = ""
    source: Any = None
    base_instructions: _Text | None = None
    history_base: _Base | None = None


class _Context(Struct):
    model: str = ""


class _Compacted(Struct):
    message: str = ""
    replacement_history: list[Json] | None = None


_row, _kind, _event = RowDecoder(_Row), RowDecoder(_Kind), RowDecoder(_Event)
_meta, _context, _compacted = RowDecoder(_Meta), RowDecoder(_Context), RowDecoder(_Compacted)


def read_codex(path: Path, lines: Iterable[tuple[int, bytes]]) -> Transcript:
    return _read(path, lines, maxsize, 0)


def _read(path: Path, lines: Iterable[tuple[int, bytes]], end: int, forks: int) -> Transcript:
    transcript = Transcript(path=path, format="codex", dialect="responses", stretches=[Stretch()])
    for _ in read_rows(path, lines, _Rollout(transcript, end, forks).take, transcript.problems):
        pass
    transcript.stretches = [stretch for stretch in transcript.stretches if stretch.messages]
    return transcript


class _Rollout:
    def __init__(self, transcript: Transcript, end: int, forks: int) -> None:
        self._transcript, self._end, self._forks = transcript, end, forks
        self._model = ""
        self._response: SavedResponse | None = None
        self._total: _Tokens | None = None
        self._meta_lines: list[int] = []
        self._announced: list[int] = []
        self._count = 0

    @property
    def _messages(self) -> list[SavedMessage]:
        return self._transcript.stretches[-1].messages

    def take(self, number: int, line: bytes) -> None:
        row = _row(line)
        if row.ordinal >= self._end:
            return
        if row.type == "response_item":
            self._add_item(loads(bytes(row.payload)), number, seconds(row.timestamp))
        elif row.type == "event_msg":
            payload = bytes(row.payload)
            if _kind(payload).type in _EVENTS:  # others may use the same field names for something else
                self._note_event(_event(payload), number)
        elif row.type == "compacted":
            self._compact(_compacted(bytes(row.payload)), seconds(row.timestamp))
        elif row.type == "session_meta" and not self._meta_lines:  # a fork goes on with a copy of its parent's
            self._note_meta(_meta(bytes(row.payload)), number)
        elif row.type in _STATE:
            if row.type == "turn_context":
                self._model = _context(bytes(row.payload)).model or self._model
            self._keep_line(number)

    def _keep_line(self, number: int) -> None:
        (self._messages[-1].lines if self._messages else self._transcript.stretches[-1].opening).append(number)

    def _append(self, payload: Json, line: int, at: float | None, response: SavedResponse | None = None) -> None:
        self._count += 1
        uuid = place_uuid(self._transcript.session_id, self._count)
        self._messages.append(SavedMessage(uuid, payload, [*self._announced, line], at, response))
        self._announced = []

    def _note_meta(self, meta: _Meta, number: int) -> None:
        transcript = self._transcript
        transcript.session_id, transcript.cwd = meta.id, meta.cwd
        transcript.subagent = isinstance(meta.source, dict) and "subagent" in meta.source
        if meta.base_instructions:
            transcript.head["instructions"] = meta.base_instructions.text
        self._meta_lines = [number]
        transcript.stretches[-1].opening.insert(0, number)
        if meta.history_base:
            self._inherit(meta.history_base, number)

    def _inherit(self, base: _Base, number: int) -> None:
        """A fork holds only what is new, and names the rollout that holds the rest."""
        transcript = self._transcript
        found = codex_rollout(base.thread_id, near=transcript.path)
        if self._forks >= _MAX_FORKS:
            raise DamagedLog(f"{transcript.path}: line {number} makes a cycle, or over {_MAX_FORKS} forks in a row.")
        if found is None:
            transcript.complete = False
            transcript.problems.append(f"line {number} goes on from the thread {base.thread_id!a}, which was not found")
            return
        earlier = _read(found, read_lines(found), base.end_ordinal_exclusive, self._forks + 1)
        transcript.complete = earlier.complete
        transcript.problems += [f"{found.name}: {problem}" for problem in earlier.problems]
        for stretch in earlier.stretches[-1:]:
            for message in stretch.messages:
                self._append(message.payload, 0, message.at)

    def _add_item(self, payload: Json, number: int, at: float | None) -> None:
        item = msgspec.convert(payload, _Item)
        if item.type == "ghost_snapshot":  # saved among the items, but never sent
            return
        if item.type == "additional_tools":  # then the instructions are items too
            self._transcript.head.pop("instructions", None)
        if item.role != "assistant" and item.type != "reasoning" and not item.type.endswith("_call"):
            self._append(payload, number, at)
            return
        response = self._messages[-1].response if self._messages else None
        if response is None or response.usage:
            response = self._response = SavedResponse(at, self._model, None)
        self._append(payload, number, at, response)

    def _note_event(self, event: _Event, number: int) -> None:
        if event.type == "token_count" and event.info and (last := event.info.last_token_usage):
            # The same count is repeated whenever the rate limits change.
            if event.info.total_token_usage != self._total and self._response and not self._response.usage:
                self._response.usage = {
                    "input_tokens": last.input_tokens,
                    "input_tokens_details": {
                        "cached_tokens": last.cached_input_tokens,
                        "cache_write_tokens": last.cache_write_input_tokens,
                    },
                    "output_tokens": last.output_tokens,
                    "output_tokens_details": {"reasoning_tokens": last.reasoning_output_tokens},
                }
            self._total = event.info.total_token_usage
        elif event.type == "thread_rolled_back":
            requests = event.num_turns
            while requests > 0 and self._messages:
                requests -= _is_typed(self._messages.pop())
        elif (kind := event.item.type if event.item else event.type) in _ANNOUNCEMENTS:
            self._announced.append(number)
        elif kind in _ECHOES or kind in TURN_EVENTS:
            self._keep_line(number)

    def _compact(self, compacted: _Compacted, at: float | None) -> None:
        if compacted.replacement_history is None:
            summary = {
                "type": "message",
                "role": "user",
                "content": [{"type": "input_text", "text": compacted.message}],
            }
            payloads = [message.payload for message in self._messages if _is_typed(message)] + [summary]
        else:
            payloads = compacted.replacement_history
        self._transcript.stretches.append(Stretch(opening=list(self._meta_lines)))
        for payload in payloads:
            self._append(payload, 0, at)


def _is_typed(message: SavedMessage) -> bool:
    if message.payload.get("role") != "user":
        return False
    content = message.payload.get("content")
    texts = [part.get("text") for part in content if isinstance(part, dict)] if isinstance(content, list) else [content]
    return any(not str(text).startswith(_INJECTED) for text in texts)


def is_resent(item: Json) -> bool:
    """Codex adds its tools and base instructions again to a rollout that does not say that they were sent."""
    kinds = (item.get(LABELS) or {}).get("content_item_kinds")
    return item.get("type") == "additional_tools" or kinds == ["model.base_instructions"]


class CodexRows:
    """The rows of a new rollout that holds exactly the given items. It has no usage, so none can be stale."""

    def __init__(self, session_id: str, cwd: str, now: float) -> None:
        self._session_id, self._cwd, self._now = session_id, cwd, timestamp(now)

    def rows(self, source: Path | None, opening: list[int], messages: Sequence[Exported]) -> Iterator[Json]:
        rows = self._unnumbered(source, opening, messages)
        first = next(rows, None)
        if first and first["type"] == "session_meta":
            meta, start = first, []
        else:
            meta, start = self._meta({}), [first] if first else []
        for ordinal, row in zip(count(), chain([meta], start, rows)):
            yield row | {"ordinal": ordinal} if "ordinal" in meta else row

    def _unnumbered(self, source: Path | None, opening: list[int], messages: Sequence[Exported]) -> Iterator[Json]:
        numbers = opening + [number for each in messages if each.source for number in each.source.lines if number]
        lines = pick_lines(source, numbers) if source else iter(())
        for _ in opening:
            yield from self._copy(raw_fields(next(lines)), None)
        for each in messages:
            for number in each.source.lines if each.source else [0]:
                if number:
                    yield from self._copy(raw_fields(next(lines)), each.payload)
                elif each.payload:
                    yield {"timestamp": self._now, "type": "response_item", "payload": each.payload}

    def _copy(self, row: Json, item: Json | None) -> Iterator[Json]:
        kind = bytes(row["type"])
        if kind == _ITEM:
            if item:
                yield row | {"payload": item}
        elif kind == _META:
            yield row | self._meta(loads(bytes(row["payload"])))
        elif kind == _EVENT:
            event = loads(bytes(row["payload"]))
            if item or event["type"] in TURN_EVENTS:
                yield row | {"payload": event | {"thread_id": self._session_id} if "thread_id" in event else event}
        else:
            yield row

    def _meta(self, saved: Json) -> Json:
        needed = {"cwd": self._cwd, "originator": "ctxsnip", "cli_version": "0.0.0"}
        payload = needed | {key: value for key, value in saved.items() if key not in _TIES}
        if not isinstance(payload.get("source"), str):
            payload["source"] = "cli"
        payload |= {"id": self._session_id, "session_id": self._session_id, "timestamp": self._now}
        return {"timestamp": self._now, "type": "session_meta", "payload": payload}
