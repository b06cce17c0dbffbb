"""What OpenAI's two formats share: content parts, usage and errors."""

import re
from collections.abc import Iterable
from typing import Any

from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.facts import (
    BYTES_PER_TOKEN,
    FRAME_TOKENS,
    IMAGE_TOKENS,
    Facts,
    Head,
    Lifetime,
    Part,
    Result,
    Usage,
    document_tokens,
    estimate_tokens,
)
from ctxsnip.core.ids import digest
from ctxsnip.core.tools import own_tool
from ctxsnip.dialects import authors, breakpoints, shares
from ctxsnip.dialects.base import Dialect, weighed

_BREAKPOINT_KEYS = ("cache_control", "prompt_cache_breakpoint")
CACHE_FIELDS = ("cache_control", "prompt_cache_options", "prompt_cache_retention")
_DURATION, _UNITS = re.compile(r"(\d{1,4})([mh])"), {"m": 60, "h": 3600}
_IMAGES = ("image_url", "input_image", "computer_screenshot")
_FILES = ("file", "input_file", "input_audio")
_DATA_URL = re.compile(r"data:([\w.+/-]+);base64,")
# One white pixel, for a result that must be a picture.
BLANK_IMAGE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4//8/AAX+Av4N70a4AAAAAElFTkSuQmCC"
)
# These formats have no flag for a failed call, but agents say so at the top of the result.
_FAILED = re.compile(
    r"(?:(?:Command|Chunk ID|Wall time): .*\n)*"
    r"(?:(?:Process exited with code |Exit code: |<returncode>)-?[1-9]|Script failed|apply_patch verification failed"
    r"|Error: )"
)


class OpenAIFormat(Dialect):
    provider = "https://api.openai.com"
    # Chat templates insist on it. And to OpenAI a new user message ends the turn, and with it the turn's reasoning.
    alternates = True

    def error(self, status: int, message: str) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def read_head(fields: Json, max_output: int | None, server_state: str = "") -> Head:
    tools = fields.get("tools") or []
    loaded = [[breakpoints.bare(tool) for tool in tools if not tool.get("defer_loading")], fields.get("instructions")]
    ours = {name: tool for name, tool in named_tools(tools) if own_tool(name)}
    return Head(
        model=fields.get("model") or "",
        digest=digest(loaded),
        tokens=len(dumps(loaded)) // BYTES_PER_TOKEN,
        tools=tuple(ours),
        own_tokens=len(dumps(list(ours.values()))) // BYTES_PER_TOKEN,
        has_tools=bool(tools),
        declared=tuple(
            weighed(name, breakpoints.bare(each))
            for tool in tools
            for name, each in named_tools([tool]) or [("", tool)]
            if not (tool.get("defer_loading") or each.get("defer_loading"))
        ),
        max_output=max_output or 0,
        breakpoints=breakpoints.lifetimes(tools),
        tail_breakpoint=breakpoints.lifetime_of(fields),
        cache_seconds=_cache_seconds(fields),
        server_state=server_state,
    )


def _cache_seconds(fields: Json) -> int:
    """`ttl` is the least that the cache lasts, and sets its price. The older `retention` is the most."""
    options = fields.get("prompt_cache_options")
    asked = (options.get("ttl") if isinstance(options, dict) else None) or fields.get("prompt_cache_retention")
    found = _DURATION.fullmatch(str(asked))
    return int(found[1]) * _UNITS[found[2]] if found else 0


def full_name(namespace: str | None, name: str) -> str:
    return f"{namespace}.{name}" if namespace and namespace != "functions" else name


def named_tools(tools: Iterable[Json], namespace: str = "") -> list[tuple[str, Json]]:
    found = []
    for tool in tools:
        if tool.get("type") == "namespace":
            found += named_tools(tool["tools"], tool["name"])
        elif name := (tool.get("function") or tool.get("custom") or tool).get("name"):
            found.append((full_name(namespace, name), tool))
    return found


def as_function(tool: Json) -> Json:
    return {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}


def as_text(value: object) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


def arguments_of(text: object) -> Json | None:
    """Models do write arguments that are not JSON, and a few servers send them parsed."""
    try:
        value = loads(text or "{}") if isinstance(text, str) else text
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def text_of(content: Any) -> str:
    return "\n".join(part["text"] for part in breakpoints.blocks(content) if "text" in part)


def essence(content: Any) -> list[Any]:
    """Leave out what differs between a response and a client's echo of it."""
    return [
        part["text"] if "text" in part else {key: value for key, value in part.items() if key not in _BREAKPOINT_KEYS}
        for part in breakpoints.blocks(content)
        if part.get("text") != ""
    ]


def tokens_of(content: Any) -> int:
    return sum(map(part_tokens, breakpoints.blocks(content)))


def part_tokens(part: Json) -> int:
    if "text" in part:
        return estimate_tokens(part["text"])
    if part.get("type") in _IMAGES:
        return FRAME_TOKENS if part.get("image_url") == BLANK_IMAGE else IMAGE_TOKENS
    return document_tokens(len(as_text(part))) if part.get("type") in _FILES else estimate_tokens(as_text(part))


def parts_of(content: Any) -> list[Part]:
    found = []
    for part in breakpoints.blocks(content):
        if "text" not in part:
            found.append(_attachment(part, ""))
        elif part["text"]:
            found.append(Part("instructions" if authors.is_instruction(part["text"]) else "text", part["text"]))
    return found


def _attachment(part: Json, call_id: str) -> Part:
    holder = part.get("image_url") or part.get("file") or part
    url = holder if isinstance(holder, str) else holder.get("url") or holder.get("file_data") or ""
    if inline := _DATA_URL.match(url):
        return Part("media", url[inline.end() :], inline[1], call_id)
    return Part("other", as_text(part), part.get("type", ""), call_id)


def result_of(call_id: str, content: Any, *, takes_text: bool = True) -> Result:
    text, tokens = text_of(content), FRAME_TOKENS + tokens_of(content)
    return shares.result_of(
        call_id, text, tokens, failed=bool(_FAILED.match(text)), running=False, takes_text=takes_text
    )


def user_facts(content: shares.Shares, identity: str, tokens: int, marks: tuple[Lifetime, ...] = ()) -> Facts:
    return Facts(
        "user",
        identity,
        tokens,
        typed=content.typed,
        output=content.output(part_tokens),
        trails=content.trails,
        summary=authors.is_summary(content.parts),
        breakpoints=marks,
    )


def user_parts(content: shares.Shares) -> list[Part]:
    return content.read(lambda part: parts_of([part]))


def result_parts(call_id: str, content: Any) -> list[Part]:
    text = text_of(content)
    attached = [_attachment(part, call_id) for part in breakpoints.blocks(content) if "text" not in part]
    return [Part("result", text, call_id=call_id, failed=bool(_FAILED.match(text))), *attached]


def ending_in(content: Any, text: str, part_type: str) -> Any:
    if not content or isinstance(content, str):
        return (content or "") + text
    *before, last = content
    if "text" in last:
        return [*before, last | {"text": last["text"] + text}]
    return [*before, last, {"type": part_type, "text": text}]


def read_usage(prompt: int | None, read: int | None, written: int | None, output: int | None) -> Usage | None:
    """The prompt count includes what the cache read and wrote."""
    if not prompt:
        return None
    read, written = read or 0, written or 0
    return Usage(fresh=max(0, prompt - read - written), read=read, written=written, output=output or 0)
