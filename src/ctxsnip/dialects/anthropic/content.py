"""Reading the content blocks of an Anthropic message."""

from typing import Any, Literal

from ctxsnip.core.codec import Json, dumps
from ctxsnip.core.facts import FRAME_TOKENS, IMAGE_TOKENS, Call, Facts, Part, Result, document_tokens, estimate_tokens
from ctxsnip.core.ids import digest
from ctxsnip.dialects import authors
from ctxsnip.dialects.anthropic import change_notes
from ctxsnip.dialects.breakpoints import blocks, lifetimes
from ctxsnip.dialects.shares import Shares, result_of

THINKING = ("thinking", "redacted_thinking")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_DEFINES_TOOLS = "it holds tool definitions"


def describe(message: Json) -> Facts:
    role, content = message["role"], blocks(message["content"])
    if role not in ("user", "assistant", "system"):
        raise ValueError(f"unknown role {role!r}")
    said: list[Any] = []
    thinking: list[Json] = []
    calls: list[Call] = []
    results: list[Result] = []
    tools: list[str] = []
    tokens, summary, fixed = 0, authors.is_summary(content), "it is a system message" if role == "system" else ""
    for block in content:
        if (kind := block["type"]) in THINKING:
            thinking.append(block)
            continue
        said.append(_essence(block))
        tokens += (size := _tokens(block))
        if kind == "tool_use" or kind in _SERVER_CALLS:
            answered: Literal["next", "server"] = "next" if kind == "tool_use" else "server"
            asks = authors.asks_a_person(block["name"])
            calls.append(Call(block["id"], block["name"], answered, for_code=_is_from_code(block), asks_person=asks))
        elif "tool_use_id" in block:
            # A server's call that is answered in the same message is over, and no concern of the history's.
            if over := [call for call in calls if call.id == block["tool_use_id"] and call.answered == "server"]:
                calls.remove(over[0])
            else:
                results.append(_result(block, size))
        elif kind == "tool_addition":
            tools += _names(block)
        summary = summary or kind == "compaction"
        fixed = fixed or _why_fixed(block)
    extras = {key: value for key, value in message.items() if key != "content" and value is not None}
    only_results = role == "user" and len(results) == len(content)
    shares = None if only_results else _shares_of(message)
    fixed = "" if shares and role == "system" else fixed
    has_notes = role != "assistant" and (not only_results or any(each.instruction_tokens for each in results))
    changed = change_notes.changed_lines(message) if has_notes else ()
    return Facts(
        side=role,
        digest=digest([extras, said]),
        tokens=tokens,
        calls=tuple(calls),
        results=tuple(results),
        only_results=only_results,
        typed=shares is not None and shares.typed,
        output=shares.output(_tokens) if shares else None,
        changed_lines=sum(estimate_tokens(each.text) for each in changed),
        trails=shares is not None and not results and shares.trails,
        expires=role == "system" and message.get("clear_at") == "next_user_message",
        fixed=fixed,
        thinking=digest([block.get("signature") or block.get("data") for block in thinking]) if thinking else "",
        thinking_tokens=sum(map(_thinking_tokens, thinking)),
        silent=bool(thinking) and not said,
        summary=summary,
        breakpoints=lifetimes(content),
        tools=tuple(tools),
    )


def _shares_of(message: Json) -> Shares | None:
    """A system message is the client's, unless it only passes on a tool's output."""
    if message["role"] == "assistant":
        return None
    shares = Shares.of(blocks(message["content"]))
    is_output = set(shares.authors) == {"tool"} and message.keys() == {"role", "content"}
    return shares if message["role"] == "user" or is_output else None


def takes_text(result: Json) -> bool:
    return all(each["type"] in ("text", "image", "document") for each in blocks(result.get("content")))


def result_text(block: Json) -> str:
    return "\n".join(each["text"] for each in blocks(block.get("content")) if each["type"] == "text")


def _result(block: Json, tokens: int) -> Result:
    if block["type"] != "tool_result":
        return Result(block["tool_use_id"], tokens)
    failed, running = bool(block.get("is_error")), block.get("status") == "running"
    return result_of(
        block["tool_use_id"], result_text(block), tokens, failed=failed, running=running, takes_text=takes_text(block)
    )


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


def parts(message: Json) -> list[Part]:
    if shares := _shares_of(message):
        return shares.read(lambda block: parts_of([block]))
    return parts_of(message["content"])


def parts_of(content: Any, call_id: str = "") -> list[Part]:
    found = []
    for block in blocks(content):
        kind = block["type"]
        if kind == "text":
            found.append(Part("instructions" if authors.is_instruction(block["text"]) else "text", block["text"]))
        elif kind in THINKING:
            found.append(Part("thinking", block.get("thinking") or ""))
        elif kind == "tool_use" or kind in _SERVER_CALLS:
            arguments = block["input"] if isinstance(block["input"], dict) else None
            found.append(Part("call", _json(block["input"]), block["name"], block["id"], arguments))
        elif kind == "tool_result":
            answered = block["tool_use_id"]
            found.append(Part("result", result_text(block), call_id=answered, failed=bool(block.get("is_error"))))
            found += parts_of([each for each in blocks(block.get("content")) if each["type"] != "text"], answered)
        elif data := _base64(block):
            found.append(Part("media", data, block["source"].get("media_type", ""), call_id))
        else:
            found.append(Part("other", _json(block), kind, call_id))
    return found
