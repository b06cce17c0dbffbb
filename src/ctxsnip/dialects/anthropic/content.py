"""Reading the content blocks of an Anthropic message."""

from typing import Any

from ctxsnip.core.codec import Json, dumps
from ctxsnip.core.facts import FRAME_TOKENS, Call, Facts, Part, Result, estimate_tokens
from ctxsnip.core.ids import digest
from ctxsnip.dialects import instructions
from ctxsnip.dialects.breakpoints import blocks, lifetimes
from ctxsnip.dialects.media import IMAGE_TOKENS, document_tokens

THINKING = ("thinking", "redacted_thinking")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_SUMMARY = ("This session is being continued from a previous conversation", "What did we do so far?")
_DEFINES_TOOLS = "it holds tool definitions"


def describe(message: Json) -> Facts:
    role, content = message["role"], blocks(message["content"])
    if role not in ("user", "assistant", "system"):
        raise ValueError(f"unknown role {role!r}")
    said = [block for block in content if block["type"] not in THINKING]
    thinking = [block for block in content if block["type"] in THINKING]
    sizes = [_tokens(block) for block in said]
    served = {block.get("tool_use_id") for block in said}
    calls = [
        Call(
            block["id"],
            block["name"],
            "next" if block["type"] == "tool_use" else "server",
            for_code=_is_from_code(block),
        )
        for block in said
        if block["type"] == "tool_use" or (block["type"] in _SERVER_CALLS and block["id"] not in served)
    ]
    asked = {block["id"] for block in said if block["type"] in _SERVER_CALLS}
    results = [
        _result(block, size)
        for block, size in zip(said, sizes, strict=True)
        if "tool_use_id" in block and block["tool_use_id"] not in asked
    ]
    extras = {key: value for key, value in message.items() if key != "content" and value is not None}
    return Facts(
        side=role,
        digest=digest([extras, [_essence(block) for block in said]]),
        tokens=sum(sizes),
        calls=tuple(calls),
        results=tuple(results),
        only_results=all(block["type"] == "tool_result" for block in content),
        typed=role == "user" and any(map(is_typed, said)),
        fixed="it is a system message" if role == "system" else next(filter(None, map(_why_fixed, said)), ""),
        thinking=digest([block.get("signature") or block.get("data") for block in thinking]) if thinking else "",
        thinking_tokens=sum(map(_thinking_tokens, thinking)),
        silent=bool(thinking) and not said,
        summary=any(block["type"] == "compaction" or block.get("text", "").startswith(_SUMMARY) for block in said),
        breakpoints=lifetimes(content),
        tools=tuple(name for block in said if block["type"] == "tool_addition" for name in _names(block)),
    )


def is_typed(block: Json) -> bool:
    if block["type"] == "text":
        return not instructions.is_instruction(block["text"])
    return block["type"] not in ("tool_result", "compaction")


def result_text(block: Json) -> str:
    return "\n".join(each["text"] for each in blocks(block.get("content")) if each["type"] == "text")


def _result(block: Json, tokens: int) -> Result:
    if block["type"] != "tool_result":
        return Result(block["tool_use_id"], tokens)
    kept = estimate_tokens(instructions.instructions_in(result_text(block)))
    return Result(block["tool_use_id"], tokens, bool(block.get("is_error")), block.get("status") == "running", kept)


def _essence(block: Json) -> Any:
    """Leave out what differs between a response and a client's echo of it."""
    match block["type"]:
        case "text":
            return block["text"]
        case "tool_use":
            return [block["id"], block["name"], block["input"]]
        case "tool_result":
            inner = [_essence(each) for each in blocks(block.get("content"))]
            return [block["tool_use_id"], inner, bool(block.get("is_error")), block.get("status")]
    return {key: value for key, value in block.items() if key != "cache_control" and value is not None}


def _is_from_code(call: Json) -> bool:
    return bool(call.get("caller")) and call["caller"].get("type", "direct") != "direct"


def _why_fixed(block: Json) -> str:
    if block["type"] == "compaction":
        return "it holds a compaction block"
    if block["type"] == "tool_use" and _is_from_code(block):
        return "code on the provider's side made the call"
    if block["type"] in ("tool_addition", "tool_removal", "tool_search_tool_result"):
        return _DEFINES_TOOLS
    inner = blocks(block.get("content")) if block["type"] == "tool_result" else []
    return _DEFINES_TOOLS if any(each["type"] == "tool_reference" for each in inner) else ""


def _names(value: Any) -> list[str]:
    """An addition names a tool, or wraps its whole definition."""
    if not isinstance(value, dict):
        return []
    name = value.get("name") or value.get("tool_name")
    return [name] if isinstance(name, str) else [name for inner in value.values() for name in _names(inner)]


def _base64(block: Json) -> str | None:
    source = block.get("source")
    return source["data"] if isinstance(source, dict) and source.get("type") == "base64" else None


def _tokens(block: Json) -> int:
    match block["type"]:
        case "text":
            return estimate_tokens(block["text"])
        case "tool_result":
            return FRAME_TOKENS + sum(map(_tokens, blocks(block.get("content"))))
        case "image":
            return IMAGE_TOKENS
        case "document" if block["source"].get("type") not in ("text", "content"):
            return document_tokens(len(_base64(block) or ""))
        case "tool_use":
            return FRAME_TOKENS + estimate_tokens(_json(block["input"]))
    return estimate_tokens(_json(block))


def _thinking_tokens(block: Json) -> int:
    # Hidden or summarised thinking travels in its signature, encrypted and in base64.
    sealed = block.get("signature") or block.get("data") or ""
    return max(estimate_tokens(block.get("thinking") or ""), estimate_tokens(sealed) // 2)


def _json(value: object) -> str:
    return dumps(value).decode()


def parts(content: Any, call_id: str = "") -> list[Part]:
    found = []
    for block in blocks(content):
        kind = block["type"]
        if kind == "text":
            found.append(Part("instructions" if instructions.is_instruction(block["text"]) else "text", block["text"]))
        elif kind in THINKING:
            found.append(Part("thinking", block.get("thinking") or ""))
        elif kind == "tool_use" or kind in _SERVER_CALLS:
            arguments = block["input"] if isinstance(block["input"], dict) else None
            found.append(Part("call", _json(block["input"]), block["name"], block["id"], arguments))
        elif kind == "tool_result":
            answered = block["tool_use_id"]
            found.append(Part("result", result_text(block), call_id=answered, failed=bool(block.get("is_error"))))
            found += parts([each for each in blocks(block.get("content")) if each["type"] != "text"], answered)
        elif data := _base64(block):
            found.append(Part("media", data, block["source"].get("media_type", ""), call_id))
        else:
            found.append(Part("other", _json(block), kind, call_id))
    return found
