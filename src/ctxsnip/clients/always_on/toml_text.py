"""The edits of `json_text`, for TOML.

tomlkit gathers tables that lie apart, and takes a comment for part of the table above it. So each edit is first tried
on the bare text, and tomlkit makes only those that this cannot, such as inside an inline table.
"""

import contextlib
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tomlkit

from ctxsnip.clients.always_on.json_text import Keys


def load(text: str, *, lenient: bool) -> Any:
    return tomllib.loads(text)


def spelling(text: str, path: Keys) -> str:
    return str(tomlkit.item(_at(tomlkit.parse(text), path)).as_string())


def respell(text: str, path: Keys, spelled: str) -> str:
    value = tomllib.loads(f"value = {spelled}")["value"]
    tries = _swapped(text, spelling(text, path), spelled)
    return _edited(text, lambda whole: _at(whole, path[:-1]).__setitem__(path[-1], value), tries)


def replace(text: str, path: Keys, value: Any) -> str:
    return respell(text, path, inline(value))


def add(text: str, path: Keys, key: str | None, value: Any) -> str:
    def change(whole: Any) -> None:
        _at(whole, path).append(value) if key is None else _at(whole, path).update({key: value})

    lines = _alone([*path, 0 if key is None else key], value)
    top = text.find("\n") + 1 if text.startswith("#:schema") else 0
    last = f"{text}{lines}" if text.endswith("\n") or not text else f"{text}\n{lines}"
    return _edited(text, change, [last if lines.startswith("[") else text[:top] + lines + text[top:]])


def remove(text: str, path: Keys) -> str:
    tries = _swapped(text, _alone(path, _at(tomllib.loads(text), path)), "")
    return _edited(text, lambda whole: _at(whole, path[:-1]).__delitem__(path[-1]), tries)


def without_empty(value: Any) -> Any:
    """Return content to compare. A table or a list that only its members implied goes with the last of them."""
    if not isinstance(value, dict):
        return repr(value) if isinstance(value, float) else value  # nan is not equal to itself
    return {key: kept for key, each in value.items() if (kept := without_empty(each)) not in ({}, [])}


def _edited(text: str, change: Callable[[Any], object], tries: Iterable[str]) -> str:
    change(wanted := tomllib.loads(text))
    for each in tries:
        with contextlib.suppress(ValueError):
            if without_empty(tomllib.loads(each)) == without_empty(wanted):
                return each
    change(document := tomlkit.parse(text))
    return document.as_string()


def _swapped(text: str, old: str, new: str) -> Iterator[str]:
    return (text[: found.start()] + new + text[found.end() :] for found in re.finditer(re.escape(old), text))


def _alone(path: Keys, value: Any) -> str:
    """Return the lines of a file that holds nothing else."""
    for key in reversed(path):
        value = [value] if isinstance(key, int) else {key: value}
    return tomlkit.dumps(value).replace("\n\n", "\n")


def inline(value: Any) -> str:
    holder = tomlkit.array()
    holder.append(value)
    return holder.as_string()[1:-1]


def _at(item: Any, path: Keys) -> Any:
    for key in path:
        item = item[key]
    return item
