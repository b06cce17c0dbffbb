"""The two tools that a model is given. Their wording is part of the cached prefix: changing it costs a rewrite."""

from collections.abc import Iterable
from functools import lru_cache

from ctxsnip.core.codec import Json

SNIP: Json = {
    "name": "snip",
    "description": (
        "Remove finished, noisy steps from your context; recall brings them back. Name a range (from, to) or "
        "message_ids by the [id:x] tags that end results. First state what you learned. Never write such tags."
    ),
    "input_schema": {
        "type": "object",
        "properties": {
            "from": {"type": "string"},
            "to": {"type": "string"},
            "message_ids": {"type": "array", "items": {"type": "string"}},
            "force": {"type": "boolean", "description": "Even if waiting is cheaper"},
        },
    },
}
RECALL: Json = {
    "name": "recall",
    "description": "Read removed steps word for word, by id or text query, rather than guess or redo them.",
    "input_schema": {
        "type": "object",
        "properties": {"id": {"type": "string"}, "query": {"type": "string"}, "page": {"type": "integer"}},
    },
}
TOOLS = (SNIP, RECALL)
# For an agent that may have a `recall` of its own.
PREFIX = "ctxsnip_"
TOOL_NAMES = tuple(PREFIX + tool["name"] for tool in TOOLS)


def definitions(*, prefixed: bool) -> list[Json]:
    return [tool | {"name": PREFIX + tool["name"]} if prefixed else dict(tool) for tool in TOOLS]


@lru_cache(maxsize=1024)
def own_tool(name: str) -> str | None:
    """Return "snip" or "recall" if some client would spell that tool so, as in mcp__ctxsnip__snip."""
    prefix, _, last = name.replace(".", "_").replace("-", "_").rpartition("_")
    return last if last in ("snip", "recall") and (not prefix or prefix.rstrip("_").endswith("ctxsnip")) else None


def own_tools(declared: Iterable[str]) -> dict[str, str]:
    """Map the declared names that are ours to "snip" or "recall". An agent's own `recall` is not among them."""
    found = {name: tool for name in declared if (tool := own_tool(name))}
    prefixed = {name: tool for name, tool in found.items() if name != tool}
    return prefixed or (found if "snip" in found else {})
