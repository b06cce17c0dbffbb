"""The two tools that a model is given. Their wording is part of the cached prefix: changing it costs a rewrite."""

from collections.abc import Iterable

from ctxsnip.core.codec import Json

SNIP: Json = {
    "name": "snip",
    "description": (
        "Remove finished, noisy steps (dead-end searches, files and logs you no longer need) from your context. "
        "User-side messages end in a tag like [id:4ntnke]; a tool result's id names that whole step. Give a range "
        "(from, to) or message_ids. Ranges keep what the user typed. Nothing is lost: recall brings it back. "
        "State what you learned first, snip in bulk, and never write these tags yourself."
    ),
    "input_schema": {
        "type": "object",
        "properties": {
            "from": {"type": "string", "description": "First id of a range"},
            "to": {"type": "string", "description": "Last id of the range"},
            "message_ids": {"type": "array", "items": {"type": "string"}},
            "force": {"type": "boolean", "description": "Cut now, even if waiting is cheaper"},
        },
    },
}
RECALL: Json = {
    "name": "recall",
    "description": (
        "Read back, word for word, steps that were removed from your context: by id, or by a text query. "
        "Use it rather than guessing, or repeating an action that may already have been done."
    ),
    "input_schema": {
        "type": "object",
        "properties": {"id": {"type": "string"}, "query": {"type": "string"}, "page": {"type": "integer"}},
    },
}
TOOLS = (SNIP, RECALL)


def own_tool(name: str) -> str | None:
    """Return "snip" or "recall" if some client would spell that tool so, as in mcp__ctxsnip__snip."""
    prefix, _, last = name.replace(".", "_").replace("-", "_").rpartition("_")
    return last if last in ("snip", "recall") and (not prefix or prefix.rstrip("_").endswith("ctxsnip")) else None


def own_tools(declared: Iterable[str]) -> dict[str, str]:
    """Map the declared names that are ours to "snip" or "recall". An agent's own `recall` is not among them."""
    found = {name: tool for name in declared if (tool := own_tool(name))}
    prefixed = {name: tool for name, tool in found.items() if name != tool}
    return prefixed or (found if "snip" in found else {})
