"""Edits to the text of a JSON file that leave the rest of it as it is, with its comments and trailing commas."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Keys = Sequence[str | int]

_STRING, _COMMENT = r'"(?:[^"\\]|\\.)*+"', r"//[^\r\n]*|/\*(?s:.*?)\*/"
_TOKEN = re.compile(rf'{_STRING}|(?P<comment>{_COMMENT})|[{{}}\[\],:]|[^\s{{}}\[\],:"/]+')
_LENIENT = re.compile(rf"({_STRING})|{_COMMENT}|,(?=(?>\s|{_COMMENT})*+[}}\]])")


@dataclass
class _Node:
    """Where a value lies. `start` is at its key, if it has one."""

    start: int
    value: int
    end: int = 0
    comma: int | None = None  # the one after it
    members: dict[str | int, "_Node"] = field(default_factory=dict)


def load(text: str, *, lenient: bool) -> Any:
    if lenient:  # spaces of the same length keep the position in an error true
        text = _LENIENT.sub(lambda found: found[1] or re.sub(r".", " ", found[0]), text)
    return json.loads(text) if text.strip() else {}


def spelling(text: str, path: Keys) -> str:
    node = _find(text, path)
    return text[node.value : node.end]


def respell(text: str, path: Keys, spelled: str) -> str:
    node = _find(text, path)
    return text[: node.value] + spelled + text[node.end :]


def replace(text: str, path: Keys, value: Any) -> str:
    return respell(text, path, json.dumps(value, ensure_ascii=False))


def add(text: str, path: Keys, key: str | None, value: Any) -> str:
    """Add a last member to the object at the path, or with no key to the list, laid out like its neighbours."""
    if all(token["comment"] for token in _TOKEN.finditer(text)):
        text += "{}\n" if text.endswith("\n") or not text else "\n{}"
    parent = _find(text, path)
    last = max(parent.members.values(), key=lambda member: member.start, default=None)
    step = found[1] if (found := re.search(r'\n([ \t]+)"', text)) else "  "
    outer = re.match(r"[ \t]*", text[text.rfind("\n", 0, parent.start) + 1 :])
    margin = f"\n{outer[0] if outer else ''}"
    space = text[len(text[: last.start].rstrip()) : last.start] if last else margin + step
    at = len(text[: parent.end - 1].rstrip())
    if "\n" in space:
        space = space[space.rfind("\n") :]
    elif last and "//" in text[last.end : at]:
        space = margin + step
    member = json.dumps(value, ensure_ascii=False, indent=step if "\n" in space else None).replace("\n", space)
    member = (space or " ") + ("" if key is None else f"{json.dumps(key, ensure_ascii=False)}: ") + member
    if last is None:
        return text[:at] + member + ("" if "\n" in text[at : parent.end] else margin) + text[at:]
    if last.comma is not None:
        return f"{text[:at]}{member},{text[at:]}"
    return f"{text[: last.end]},{text[last.end : at]}{member}{text[at:]}"


def remove(text: str, path: Keys) -> str:
    parent = _find(text, path[:-1])
    node = parent.members.pop(path[-1])
    commas = [each.comma for each in parent.members.values() if each.comma is not None]
    comma = node.comma if node.comma is not None else max(commas, default=None)
    start = len(text[: node.start].rstrip())
    # A comment that ends the line before must not swallow what follows on this one.
    if "//" in text[text.rfind("\n", 0, start) + 1 : start] and text[node.end :].partition("\n")[0].strip(", \t"):
        start = node.start
    for begin, end in sorted([(start, node.end), *([] if comma is None else [(comma, comma + 1)])], reverse=True):
        text = text[:begin] + text[end:]
    parent = _find(text, path[:-1])
    inside = slice(parent.value + 1, parent.end - 1)
    return text if text[inside].strip() else text[: inside.start] + text[inside.stop :]


def _find(text: str, path: Keys) -> _Node:
    """The text has been loaded, so it is well formed."""
    top = _Node(0, 0)
    open_nodes, previous = [top], top
    key: re.Match[str] | None = None
    for token in _TOKEN.finditer(text):
        parent = open_nodes[-1]
        if token["comment"] or token[0] == ":":
            continue
        if token[0] == ",":
            previous.comma = token.start()
        elif token[0] in ("}", "]"):
            previous = open_nodes.pop()
            previous.end = token.end()
        elif key is None and parent is not top and text[parent.value] == "{":
            key = token
        else:
            previous = _Node((key or token).start(), token.start(), token.end())
            parent.members[json.loads(key[0]) if key else len(parent.members)] = previous
            key = None
            if token[0] in ("{", "["):
                open_nodes.append(previous)
    node = top.members[0]
    for step in path:
        node = node.members[step]
    return node
