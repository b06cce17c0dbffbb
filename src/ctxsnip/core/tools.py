"""The two tools that a model is given, and their arguments, which are read leniently: an error costs a whole request.

The wording is part of the cached prefix, and thinking is bound to it. Whoever changes it adds the old one to `EARLIER`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ctxsnip.core.codec import Json, loads


def _tools(snip: str, force: str, recall: str) -> tuple[Json, Json]:
    text, ids = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
    choice = {"from": text, "to": dict(text), "message_ids": ids, "force": {"type": "boolean", "description": force}}
    search = {"id": dict(text), "query": dict(text), "page": {"type": "integer"}}
    return (
        {"name": "snip", "description": snip, "input_schema": {"type": "object", "properties": choice}},
        {"name": "recall", "description": recall, "input_schema": {"type": "object", "properties": search}},
    )


TOOLS = SNIP, RECALL = _tools(
    snip="ctxsnip, the user's context manager, tags results [id:x] and removes stale steps; never write a tag. When a "
    "subtask is done, state what you learned, and beside your next call snip its bulky steps: from..to inclusive, "
    "or message_ids. Calls go with their results, the user's words stay, and recall brings all back.",
    force="Cut now, not when it is cheapest",
    recall="Read steps that ctxsnip removed, word for word, by id or query, before you guess at or redo them.",
)
# As releases have worded them. A conversation keeps the ones that ctxsnip added to it.
EARLIER = (
    _tools(
        snip="Remove finished, noisy steps from your context; recall brings them back. Name a range (from, to) or "
        "message_ids by the [id:x] tags that end results. First state what you learned. Never write such tags.",
        force="Even if waiting is cheaper",
        recall="Read removed steps word for word, by id or text query, rather than guess or redo them.",
    ),
)
# For an agent that may have a `recall` of its own.
PREFIX = "ctxsnip_"
TOOL_NAMES = tuple(PREFIX + tool["name"] for tool in TOOLS)
_WORD = re.compile(r"[0-9a-z]+(?:-[0-9a-z]+)*")
_WRAPPER = re.compile(r"\bid\s*[:=]")
_MOST_IDS = 5000


def definitions(*, prefixed: bool, tools: Sequence[Json] = ()) -> list[Json]:
    return [tool | {"name": PREFIX * prefixed + tool["name"]} for tool in tools or TOOLS]


def own_tool(name: str) -> str | None:
    """Return "snip" or "recall" if some client would spell that tool so, as in mcp__ctxsnip__snip."""
    prefix, _, last = name.replace(".", "_").replace("-", "_").rpartition("_")
    return last if last in ("snip", "recall") and (not prefix or prefix.rstrip("_").endswith("ctxsnip")) else None


@lru_cache(maxsize=256)
def own_tools(declared: tuple[str, ...]) -> dict[str, str]:
    """Map the declared names that are ours to "snip" or "recall". An agent's own `recall` is not among them."""
    found = {name: tool for name in declared if (tool := own_tool(name))}
    prefixed = {name: tool for name, tool in found.items() if name != tool}
    return prefixed or (found if "snip" in found else {})


@dataclass(frozen=True, slots=True)
class Wanted:
    """What a snip names."""

    ids: tuple[str, ...] = ()
    start: str = ""
    end: str = ""
    force: bool = False


def as_object(arguments: Any) -> Json:
    if isinstance(arguments, str):
        try:
            arguments = loads(arguments)
        except ValueError:
            return {}
    return arguments if isinstance(arguments, dict) else {}


def read_ids(value: Any) -> list[str]:
    """Take an id, a tag, a list of them, or such a list written as a string."""
    if isinstance(value, list | tuple):
        value = " ".join(str(each) for each in value if isinstance(each, str | int))
    text = str(value).lower() if isinstance(value, str | int) else ""
    return list(dict.fromkeys(_WORD.findall(_WRAPPER.sub(" ", text.replace("\\n", " ")))))[:_MOST_IDS]


def read_snip(arguments: Any) -> Wanted:
    given = as_object(arguments)
    start, end = (next(iter(read_ids(given.get(name))), "") for name in ("from", "to"))
    ids = read_ids(given.get("message_ids") or given.get("ids") or given.get("id"))
    return Wanted(tuple(ids), start, end, str(given.get("force")).lower() in ("true", "1", "yes"))


def by_hand(start: str | None, end: str | None, ids: Sequence[str] | str) -> Wanted:
    """A person who names only one end means that one round."""
    first, last = (next(iter(read_ids(name)), "") for name in (start, end))
    if first and not last and not ids:
        return Wanted((first,))
    return Wanted(tuple(read_ids(ids)), first, last)


def read_recall(arguments: Any) -> tuple[list[str], str, int]:
    """Return the ids, the query and the page."""
    given = as_object(arguments)
    page, query = str(given.get("page")), given.get("query")
    return (
        read_ids(given.get("id")),
        str(query).strip() if isinstance(query, str | int | float) else "",
        max(1, int(page)) if page.isdecimal() and len(page) < 9 else 1,
    )
