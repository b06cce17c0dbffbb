"""Pydantic AI's messages, to and from the form in which they are logged.

Each part of a request is a message of its own there, and a response is one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
from pydantic_ai.messages import (
    BinaryContent,
    CachePoint,
    ImageUrl,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextContent,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import to_jsonable_python

from ctxsnip.adapters.model_call import Translator, media_block, restored
from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Usage
from ctxsnip.dialects import breakpoints
from ctxsnip.dialects.openai import as_text, read_usage
from ctxsnip.dialects.registry import dialect_named

_TOOLS = "it holds tool definitions"


class Item(NamedTuple):
    # A response, or a part of a request.
    value: Any
    request: ModelRequest | None = None
    # A breakpoint to follow it, where the part cannot hold one.
    cache_point: CachePoint | None = None


def split(messages: Sequence[ModelMessage]) -> tuple[list[Item], list[Item]]:
    """Return the system prompts that open a history, and the rest."""
    items = [
        item
        for message in messages
        for item in ([Item(part, message) for part in message.parts] if message.kind == "request" else [Item(message)])
    ]
    count = next((at for at, item in enumerate(items) if not isinstance(item.value, SystemPromptPart)), 0)
    return items[:count], items[count:]


def join(items: Sequence[Item], *, with_breakpoints: bool) -> list[ModelMessage]:
    messages: list[ModelMessage] = []
    parts: list[Any] = []
    request: ModelRequest | None = None
    for value, owner, cache_point in (*items, Item(None)):
        if value is not None and not isinstance(value, ModelResponse):
            parts += [value, UserPromptPart([cache_point])] if cache_point and with_breakpoints else [value]
            request = owner or request
            continue
        if parts:
            messages.append(replace(request, parts=parts) if request else ModelRequest(parts))
        if value is not None:
            messages.append(value)
        parts, request = [], None
    return messages


class Items(Translator[Item]):
    dialect = dialect_named("framework")

    def fingerprint(self, item: Item) -> object:
        value = item.value
        if isinstance(value, ModelResponse):
            return list(value.parts)
        return [value.part_kind, getattr(value, "tool_call_id", None), getattr(value, "content", value)]

    def read(self, item: Item) -> Json:
        value = item.value
        if isinstance(value, ModelResponse):
            return _reply(value)
        if isinstance(value, UserPromptPart):
            return {"role": "user", "content": _content(value.content)}
        if isinstance(value, ToolReturnPart):
            content, failed = _content(_returned(value)), value.outcome != "success"
            message = {"role": "tool", "tool_call_id": value.tool_call_id, "content": content, "failed": failed}
            # The framework reads these results itself, to know which tools and capabilities are loaded.
            loads = value.tool_kind in ("tool-search", "capability-load")
            return message | {"kept": _TOOLS, "sealed": True} if loads else message
        return {"role": "system", "content": value.content if isinstance(value, SystemPromptPart) else [_other(value)]}

    def write(self, message: Json, original: Item | None) -> Item:
        value, request, _ = original or Item(None)
        if isinstance(value, ModelResponse):
            said = [part for part in value.parts if not _is_bound(part, value)]
            return Item(replace(value, parts=said or [TextPart(message["content"])]))
        if message["role"] == "assistant":
            return Item(ModelResponse([TextPart(message["content"])]))
        if message["role"] == "user":
            content = _restored(message["content"], value.content if value else "")
            return Item(replace(value, content=content) if value else UserPromptPart(content), request)
        if message["role"] != "tool":
            return Item(value, request)
        value = value or ToolReturnPart(message["name"], "", message["tool_call_id"], outcome="interrupted")
        if value.tool_kind in ("tool-search", "capability-load"):
            return Item(value, request)
        content = _restored(message["content"], _returned(value))
        cache_point = content.pop() if isinstance(content[-1:] and content[-1], CachePoint) else None
        alone = isinstance(content, list) and len(content) == 1
        return Item(replace(value, content=content[0] if alone else content), request, cache_point)


def usage_of(response: ModelResponse) -> Usage | None:
    usage = response.usage
    read = read_usage(usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens, usage.output_tokens)
    return read and msgspec.structs.replace(read, written_hour=usage.cache_write_1h_tokens or None)


def _returned(part: ToolReturnPart[Any, Any]) -> str | Sequence[Any]:
    if part.files:
        return part.content_items(mode="str", wrap_if_error=False)
    return part.model_response_str(wrap_if_error=False)


def _is_text(item: Any) -> bool:
    return type(item) in (str, TextContent)


def _other(value: Any) -> Json:
    fields = to_jsonable_python(value, bytes_mode="base64", fallback=repr, exclude_none=True, exclude={"timestamp"})
    return {"type": fields.get("part_kind") or fields.get("kind") or "other", "value": fields}


def _block(item: Any) -> Json:
    if isinstance(item, str) or _is_text(item):
        return {"type": "text", "text": item if isinstance(item, str) else item.content}
    if isinstance(item, BinaryContent):
        return media_block(item.media_type, item.base64)
    if isinstance(item, ImageUrl):
        return {"type": "image_url", "image_url": {"url": item.url}}
    return _other(item)


def _content(content: str | Sequence[Any]) -> str | list[Json]:
    if isinstance(content, str):
        return content
    blocks: list[Json] = []
    for item in content:
        if isinstance(item, CachePoint) and blocks:
            blocks[-1]["cache_control"] = {"type": "ephemeral", "ttl": item.ttl}
        else:
            blocks.append(_block(item))
    return blocks


def _restored(content: str | list[Json], original: str | Sequence[Any]) -> Any:
    if isinstance(content, str):
        return content
    items = [] if isinstance(original, str) else original
    held = [item for at, item in enumerate(items) if not (at and isinstance(item, CachePoint))]
    result: list[Any] = []
    for own, block in zip(restored(content, held, lambda item: _block(item)["type"] == "text"), content, strict=True):
        result.append(block["text"] if own is None else own)
        if lifetime := breakpoints.lifetime_of(block):
            result.append(CachePoint(ttl=lifetime))
    return result


def _is_bound(part: Any, response: ModelResponse) -> bool:
    """Only Claude's signatures bind what came before. Any other reasoning simply stays with its response."""
    model = f"{response.model_name} {response.provider_name}".lower()
    return isinstance(part, ThinkingPart) and bool(part.signature) and ("claude" in model or "anthropic" in model)


def _reply(response: ModelResponse) -> Json:
    parts: Sequence[Any] = response.parts
    said = [part for part in parts if not isinstance(part, ThinkingPart | ToolCallPart)]
    message: Json = {
        "role": "assistant",
        "content": [_block(part.content) if part.part_kind in ("text", "file") else _other(part) for part in said],
    }
    if thought := "\n".join(part.content for part in parts if isinstance(part, ThinkingPart)):
        message["reasoning_content"] = thought
    if signatures := [{"signature": part.signature} for part in parts if _is_bound(part, response)]:
        message["thinking_blocks"] = signatures
    if calls := [part for part in parts if isinstance(part, ToolCallPart)]:
        message["tool_calls"] = [
            {"id": call.tool_call_id, "function": {"name": call.tool_name, "arguments": as_text(call.args or {})}}
            for call in calls
        ]
    asked, answered = (
        {part.tool_call_id for part in said if part.part_kind == kind}
        for kind in ("builtin-tool-call", "builtin-tool-return")
    )
    lasting = any(part.part_kind == "compaction" or getattr(part, "tool_kind", "") == "tool-search" for part in said)
    return message | {"kept": "the provider's own work depends on it"} if lasting or asked != answered else message
