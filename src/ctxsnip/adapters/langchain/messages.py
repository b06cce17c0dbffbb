"""LangChain's messages, to and from the form in which they are logged, and the rest of its request."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.tools import BaseTool
from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from ctxsnip.adapters.model_call import Translator, hinted, media_block, restored
from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Answer, Usage
from ctxsnip.dialects import breakpoints
from ctxsnip.dialects.openai import as_text, read_usage
from ctxsnip.dialects.registry import dialect_named

_ROLES = {"human": "user", "HumanMessageChunk": "user"}
_THINKING = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
# These repeat what `tool_calls` says.
_CALLS = ("tool_use", "tool_call", "invalid_tool_call", "function_call", "custom_tool_call")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use", "server_tool_call")
_LASTING = ("compaction", "tool_search", "tool_reference", "mcp_approval", "mcp_list_tools")
# Where OpenAI-style integrations and gateways keep reasoning.
_REASONING_FIELDS = ("reasoning_content", "reasoning_details", "thinking_blocks")
Tool = BaseTool | Json


class Messages(Translator[BaseMessage]):
    dialect = dialect_named("framework")

    def fingerprint(self, item: BaseMessage) -> object:
        fields = vars(item)
        return [item.type, item.content, fields.get("tool_calls"), fields.get("tool_call_id"), fields.get("status")]

    def read(self, item: BaseMessage) -> Json:
        if isinstance(item, AIMessage):
            return _reply(item)
        blocks = [_block(each) for each in _listed(item.content)]
        content = item.content if isinstance(item.content, str) else blocks
        message: Json = {"role": _ROLES.get(item.type) or getattr(item, "role", "system"), "content": content}
        if isinstance(item, ToolMessage):
            message |= {"role": "tool", "tool_call_id": item.tool_call_id, "failed": item.status == "error"}
            if "type" in item.additional_kwargs:  # such as a screenshot, whose content is an address
                message["sealed"] = True
        if is_summary(item):
            message["summary"] = True
        if any(block["type"].startswith((*_LASTING, "tool_result", "custom_tool_call_output")) for block in blocks):
            message["sealed"] = True
        return message | {"kept": "its content has a form of the provider's own"} if "sealed" in message else message

    def write(self, message: Json, original: BaseMessage | None) -> BaseMessage:
        if isinstance(original, AIMessage):
            return _without_thinking(original, message)
        content = message["content"]
        if not isinstance(content, str):
            originals = restored(content, _listed(original.content) if original else [], _is_text)
            content = [_with_breakpoint_of(own or block, block) for own, block in zip(originals, content, strict=True)]
        if original:
            return original.model_copy(update={"content": content})
        if message["role"] == "tool":
            return ToolMessage(content, tool_call_id=message["tool_call_id"], name=message["name"], status="error")
        return AIMessage(content) if message["role"] == "assistant" else HumanMessage(content)


def as_messages(given: Any) -> list[BaseMessage]:
    """Take whatever a chat model takes."""
    if hasattr(given, "to_messages"):
        return list(given.to_messages())
    return convert_to_messages([given] if isinstance(given, str) else given)


def is_summary(message: BaseMessage) -> bool:
    return message.additional_kwargs.get("lc_source") == "summarization"


def usage_of(message: BaseMessage) -> Usage | None:
    usage: Any = getattr(message, "usage_metadata", None) or {}
    details = usage.get("input_token_details") or {}
    hour = details.get("ephemeral_1h_input_tokens")
    written = details.get("cache_creation") or (details.get("ephemeral_5m_input_tokens") or 0) + (hour or 0)
    read = read_usage(usage.get("input_tokens"), details.get("cache_read"), written, usage.get("output_tokens"))
    return read and replace(read, written_hour=hour)


def tool_content(answer: Answer) -> str | list[Json]:
    media = [
        {"type": "image" if part.name.startswith("image/") else "file", "base64": part.text, "mime_type": part.name}
        for part in answer.media
    ]
    return [{"type": "text", "text": answer.text}, *media] if media else answer.text


def _listed(content: str | list[Any]) -> list[Any]:
    return ([content] if content else []) if isinstance(content, str) else content


def _is_text(block: Any) -> bool:
    return isinstance(block, str) or block.get("type") == "text"


def _with_breakpoint_of(block: Json, model: Json) -> Json:
    return block | {"cache_control": model["cache_control"]} if "cache_control" in model else dict(block)


def _block(block: Any) -> Json:
    """Media come in LangChain's own forms and in each provider's, and must not be weighed as text."""
    if isinstance(block, str):
        return {"type": "text", "text": block}
    source = block["source"] if isinstance(block.get("source"), dict) else block
    data, media_type = source.get("base64") or source.get("data"), source.get("mime_type") or source.get("media_type")
    if isinstance(data, str) and media_type and "text" not in (source.get("type"), source.get("source_type")):
        return _with_breakpoint_of(media_block(media_type, data), block)
    return {"type": "other", **to_jsonable_python(block, bytes_mode="base64", fallback=repr)}


def _unwrapped(block: Any) -> Json:
    if isinstance(block, dict) and block.get("type") == "non_standard":
        return _unwrapped(block["value"])
    return block if isinstance(block, dict) else _block(block)


def _signature(block: Json, item: AIMessage) -> str:
    """Only Claude's signatures bind what came before. Gemini's have the same form, and stay."""
    about = item.response_metadata
    model = f"{about.get('model_name')} {about.get('model_id')}"
    if block.get("type") not in _THINKING or ("google" in str(about.get("model_provider")) and "claude" not in model):
        return ""
    holder = block.get("reasoning_content") or block.get("extras") or block
    return str(holder.get("signature") or holder.get("data") or holder.get("redacted_content") or "")


def _thought(block: Json) -> str:
    pieces = block.get("summary") or [block.get("reasoning_content") or {}]
    return block.get("thinking") or block.get("reasoning") or "\n".join(each.get("text", "") for each in pieces)


def _reply(item: AIMessage) -> Json:
    blocks = [_unwrapped(each) for each in _listed(item.content)]
    said = [_block(block) for block in blocks if block.get("type") not in (*_THINKING, *_CALLS)]
    message: Json = {"role": "assistant", "content": said}
    message |= {
        key: _block({key: value})[key] for key in _REASONING_FIELDS if (value := item.additional_kwargs.get(key))
    }
    if thought := "\n".join(_thought(block) for block in blocks if block.get("type") in _THINKING):
        message["reasoning_content"] = thought
    if signatures := [signature for block in blocks if (signature := _signature(block, item))]:
        message["thinking_blocks"] = [{"signature": signature} for signature in signatures]
    if calls := [call for call in (*item.tool_calls, *item.invalid_tool_calls) if call["id"]]:
        message["tool_calls"] = [
            {"id": call["id"], "function": {"name": call["name"] or "", "arguments": as_text(call["args"] or {})}}
            for call in calls
        ]
    asked = {block.get("id") for block in said if block["type"] in _SERVER_CALLS}
    answered = {answers for block in said if (answers := block.get("tool_use_id") or block.get("tool_call_id"))}
    by_code = any((block.get("caller") or {}).get("type", "direct") != "direct" for block in blocks)
    if asked != answered or by_code or any(block["type"].startswith(_LASTING) for block in said):
        message["kept"] = "the provider's own work depends on it"
    return message


def _without_thinking(item: AIMessage, message: Json) -> AIMessage:
    """It is the one change that is ever made to a reply."""
    said = [block for block in _listed(item.content) if not _signature(_unwrapped(block), item)]
    content = item.content if isinstance(item.content, str) else said
    extras = {key: value for key, value in item.additional_kwargs.items() if key not in _REASONING_FIELDS}
    blank = not content and not message.get("tool_calls")
    return item.model_copy(update={"content": message["content"] if blank else content, "additional_kwargs": extras})


def fields_of(model: Any, system: SystemMessage | None, tools: Sequence[Tool], settings: Json) -> Json:
    def setting(*names: str) -> Any:
        holders = (settings, vars(model), vars(model).get("model_kwargs") or {})
        return next((holder[name] for holder in holders for name in names if holder.get(name)), None)

    thinking = setting("thinking") or (setting("additional_model_request_fields") or {}).get("thinking")
    prompt = [
        {"text": each} if isinstance(each, str) else each for each in breakpoints.blocks(system and system.content)
    ]
    return {
        "model": str(setting("model_name", "model_id", "model") or ""),
        "instructions": [block.get("text") for block in prompt],
        "tools": [breakpoints.bare(_definition(tool)) for tool in tools],
        "max_tokens": setting("max_tokens", "max_output_tokens"),
        "manual_thinking": isinstance(thinking, dict) and thinking.get("type") == "enabled",
        "breakpoints": breakpoints.lifetimes([*map(_extras, tools), *prompt]),
        "tail_breakpoint": breakpoints.lifetime_of({"cache_control": setting("cache_control")}),
        "server_state": "use_previous_response_id" if setting("use_previous_response_id") else "",
        **hinted({tool.name: _read_only(tool.metadata) for tool in tools if isinstance(tool, BaseTool)}),
    }


def _read_only(metadata: Json | None) -> bool | None:
    """`langchain.mcp` nests a tool's annotations. In `langchain-mcp-adapters` they are the metadata."""
    match metadata:
        case {"mcp": {"tool": {"annotations": dict(annotations)}}} | dict(annotations):
            hint = annotations.get("read_only_hint", annotations.get("readOnlyHint"))
            return hint if isinstance(hint, bool) else None
    return None


def system_for_an_hour(system: SystemMessage | None) -> SystemMessage | None:
    if system is None or isinstance(system.content, str):
        return system
    content = [each if isinstance(each, str) else breakpoints.for_an_hour(each) for each in system.content]
    return system.model_copy(update={"content": content})


def tool_for_an_hour(tool: Tool) -> Tool:
    if not breakpoints.lifetime_of(_extras(tool)):
        return tool
    raised = breakpoints.for_an_hour(_extras(tool))
    return raised if isinstance(tool, dict) else tool.model_copy(update={"extras": raised})


def _extras(tool: Tool) -> Json:
    return tool if isinstance(tool, dict) else tool.extras or {}


def _definition(tool: Tool) -> Json:
    if isinstance(tool, dict):
        return tool
    schema = tool.args_schema
    parameters = _parameters(_BySchema(tool)) if isinstance(schema, type) else schema
    return {"name": tool.name, "description": tool.description, "parameters": parameters, **_extras(tool)}


class _BySchema:
    """Middleware copies a tool for each request, but not its schema."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool = tool

    def __hash__(self) -> int:
        return hash(self.tool.args_schema)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BySchema) and other.tool.args_schema is self.tool.args_schema


@lru_cache(maxsize=1024)
def _parameters(key: _BySchema) -> Json:
    return key.tool.args
