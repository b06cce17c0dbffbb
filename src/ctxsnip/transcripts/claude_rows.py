"""One line of a Claude Code transcript: its place in the tree, and the blocks that it adds to a request."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from ctxsnip.core.codec import Json, loads
from ctxsnip.dialects.anthropic import change_notes
from ctxsnip.transcripts.lines import RowDecoder
from ctxsnip.transcripts.model import SavedResponse, seconds

# "beside" rows add text next to a message (a skill, a reminder); "unseen" rows only link the chain.
Kind = Literal["reply", "typed", "result", "beside", "unseen", "compaction"]

_NULL = Raw(b"null")
_SYNTHETIC = "<synthetic>"

# Older versions do not save an attachment's wording. These are the fields that hold what the model was shown.
_SHOWN = {
    "nested_memory": "content",
    "file": "content",
    "edited_text_file": "snippet",
    "queued_command": "prompt",
    "skill_listing": "content",
    "invoked_skills": "skills",
    "hook_additional_context": "content",
    "mcp_instructions_delta": "addedBlocks",
}


class Kept(Struct, rename="camel"):
    """The messages that a compaction left word for word."""

    anchor_uuid: str = ""
    head_uuid: str = ""
    tail_uuid: str = ""
    uuids: list[str] = []


class _Compaction(Struct, rename="camel"):
    preserved_segment: Kept | None = None
    preserved_messages: Kept | None = None


class _Snip(Struct, rename="camel"):
    removed_uuids: list[str] = []


class Fields(Struct, rename="camel", gc=False):
    type: Any = None
    subtype: Any = None
    uuid: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None
    timestamp: Any = None
    session_id: str | None = None
    cwd: str | None = None
    request_id: str | None = None
    is_sidechain: bool | None = False
    is_meta: bool | None = False
    is_api_error_message: bool | None = False
    message: Any = None
    attachment: Raw = _NULL
    rendered: Raw = _NULL
    compact_metadata: _Compaction | None = None
    snip_metadata: _Snip | None = None


class _Message(Struct, gc=False):
    content: str | list[Json]
    id: str | None = None
    model: str | None = None
    usage: Json | None = None


class Row(Struct, gc=False):
    line: int
    uuid: str
    parent: str | None
    kind: Kind
    at: float | None
    sidechain: bool
    blocks: list[Json]
    reply: str = ""  # shared by the streamed pieces of one response
    response: SavedResponse | None = None
    whole: bool = True
    kept: Kept | None = None
    snips: list[str] | None = None


decode_fields = RowDecoder(Fields)


def to_row(number: int, fields: Fields) -> Row | None:
    """Return None for a row outside the tree: titles, snapshots, queues, and whatever comes next."""
    uuid = fields.uuid
    if not uuid and fields.snip_metadata is None and fields.type not in ("user", "assistant"):
        return None
    if not uuid and fields.snip_metadata is None:
        raise msgspec.ValidationError("a message has no uuid")
    row = Row(
        number, uuid or "", fields.parent_uuid, "unseen", seconds(fields.timestamp), bool(fields.is_sidechain), []
    )
    if fields.type in ("user", "assistant"):
        message = msgspec.convert(fields.message, _Message)
        row.blocks = _as_blocks(message.content)
        if fields.type == "user":
            answers = any(is_result(block) for block in row.blocks)
            row.kind = "result" if answers else "beside" if fields.is_meta else "typed"
        elif fields.is_api_error_message:
            row.blocks = []
        else:
            row.kind, row.reply = "reply", f"{message.id or uuid} {fields.request_id}"
            if message.model != _SYNTHETIC:
                row.response = SavedResponse(row.at, message.model or "", message.usage)
        if not row.blocks and row.kind != "reply":
            row.kind = "unseen"
    elif fields.type == "attachment":
        row.blocks = shown_blocks(fields)
        row.kind = "beside" if row.blocks else "unseen"
    elif fields.subtype == "compact_boundary":
        row.kind, row.parent = "compaction", fields.logical_parent_uuid or row.parent
        if kept := fields.compact_metadata:
            row.kept = kept.preserved_messages or kept.preserved_segment
            if row.kept and kept.preserved_segment:
                row.kept.tail_uuid = kept.preserved_segment.tail_uuid
    elif fields.snip_metadata:
        row.snips = fields.snip_metadata.removed_uuids
    elif isinstance(fields.message, dict) and "role" in fields.message:
        raise msgspec.ValidationError(f"it holds a message, but its type is {fields.type!a}")
    return row


def shown_blocks(fields: Fields) -> list[Json]:
    """Return the blocks that this row adds to a request."""
    if fields.type in ("user", "assistant"):
        return [] if fields.is_api_error_message else _as_blocks(msgspec.convert(fields.message, _Message).content)
    if fields.type != "attachment":
        return []
    if rendered := loads(bytes(fields.rendered)):
        return _as_blocks(_wording(rendered))
    attachment = loads(bytes(fields.attachment))
    kind = attachment.get("type") if isinstance(attachment, dict) else None
    text = _wording(attachment.get(_SHOWN[kind])) if isinstance(kind, str) and kind in _SHOWN else ""
    if not text:
        return []
    if kind == "queued_command":
        return _as_blocks(text)
    if kind == "edited_text_file":
        text = change_notes.wording(attachment.get("filename"), text)
    if kind == "nested_memory":
        text = f"Contents of {attachment.get('path')}:\n\n{text}"
    return _as_blocks(f"<system-reminder>\n{text}\n</system-reminder>")


def _wording(value: object) -> str:
    if isinstance(value, list):
        return "\n".join(filter(None, map(_wording, value)))
    if isinstance(value, dict):
        return _wording(value.get("content") or value.get("file") or value.get("text"))
    return value if isinstance(value, str) else ""


def _as_blocks(content: str | list[Json]) -> list[Json]:
    """Blank text is saved, but never sent: the provider refuses it."""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [block for block in blocks if block.get("type") != "text" or str(block.get("text") or "").strip()]


def is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"
