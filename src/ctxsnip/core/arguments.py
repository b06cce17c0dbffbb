"""Read a model's tool arguments leniently: an error costs it a whole request."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ctxsnip.core.codec import Json, loads

_WORD = re.compile(r"[0-9a-z]+(?:-[0-9a-z]+)*")
_WRAPPER = re.compile(r"\bid\s*[:=]")
_MOST_IDS = 5000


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
