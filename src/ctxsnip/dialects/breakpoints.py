"""Breakpoints: `cache_control` on content blocks, as Anthropic and some gateways take them."""

import re
from collections.abc import Iterable
from typing import Any

from ctxsnip.core.codec import Json
from ctxsnip.core.facts import Lifetime

# Inside a JSON string the quotes would be escaped, so this matches keys only.
_WRITTEN = re.compile(rb', ?"cache_control": ?\{[^{}]*\}')


def taken_off(data: bytes, count: int) -> bytes | None:
    """Return a message's JSON less its `count` breakpoints, without decoding it. None if they are not as expected."""
    bare, found = _WRITTEN.subn(b"", data)
    return bare if found == count else None


def blocks(content: Any) -> list[Json]:
    """A string is one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def lifetime_of(holder: Json) -> Lifetime | None:
    found = holder.get("cache_control")
    return None if not found else "1h" if found.get("ttl") == "1h" else "5m"


def _inner(block: Json) -> list[Json]:
    content = block.get("content")
    return content if block.get("type") == "tool_result" and isinstance(content, list) else []


def lifetimes(content: list[Json]) -> tuple[Lifetime, ...]:
    return tuple([each for block in content for holder in (*_inner(block), block) if (each := lifetime_of(holder))])


def for_an_hour(block: Json) -> Json:
    if inner := _inner(block):
        block = block | {"content": [for_an_hour(each) for each in inner]}
    return block | {"cache_control": block["cache_control"] | {"ttl": "1h"}} if lifetime_of(block) else block


def bare(block: Json) -> Json:
    if inner := _inner(block):
        block = block | {"content": [bare(each) for each in inner]}
    return {key: value for key, value in block.items() if key != "cache_control"}


def with_breakpoint(message: Json, lifetime: Lifetime) -> Json:
    content = list(blocks(message.get("content")))
    if not lifetimes(content):
        last = content[-1] if content else {"type": "text"}
        blank = last["type"] == "text" and not last.get("text", "").strip()
        if blank or last["type"] in ("thinking", "redacted_thinking") or message.get("clear_at"):
            return message
        content[-1] = last | {"cache_control": {"type": "ephemeral"}}
    return message | {"content": [for_an_hour(block) for block in content] if lifetime == "1h" else content}


def without_breakpoints(message: Json) -> Json:
    content = message.get("content")
    if not isinstance(content, list) or not lifetimes(content):
        return message
    return message | {"content": [bare(block) for block in content]}


def with_head_breakpoints(fields: Json, names: Iterable[str], head: Lifetime, tail: Lifetime) -> Json:
    """Return the fields that change when the breakpoints in the named lists, and the automatic one, are raised."""
    rising = [name for name in names if head == "1h" and "5m" in lifetimes(blocks(fields.get(name)))]
    changed: Json = {name: [for_an_hour(block) for block in fields[name]] for name in rising}
    if tail == "1h" and lifetime_of(fields) == "5m":
        changed["cache_control"] = fields["cache_control"] | {"ttl": "1h"}
    return changed
