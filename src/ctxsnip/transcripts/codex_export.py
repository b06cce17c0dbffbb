"""The rows of a new Codex rollout that holds exactly the given items. It has no usage, so none can be stale."""

from collections.abc import Iterator, Sequence
from itertools import chain, count
from pathlib import Path

from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.entries import timestamp
from ctxsnip.dialects.responses.items import LABELS
from ctxsnip.transcripts.codex import TURN_EVENTS
from ctxsnip.transcripts.lines import pick_lines, raw_fields
from ctxsnip.transcripts.model import Exported

_META, _ITEM, _EVENT = (dumps(kind) for kind in ("session_meta", "response_item", "event_msg"))
# These tie a thread to another one, whose history or agents the new one does not have.
_TIES = (
    "history_base", "forked_from_id", "forked_from_ordinal_exclusive", "parent_thread_id", "thread_source",
    "agent_nickname", "agent_role", "agent_path",
)  # fmt: skip


def is_resent(item: Json) -> bool:
    """Codex adds its tools and base instructions again to a rollout that does not say that they were sent."""
    kinds = (item.get(LABELS) or {}).get("content_item_kinds")
    return item.get("type") == "additional_tools" or kinds == ["model.base_instructions"]


class CodexRows:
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
