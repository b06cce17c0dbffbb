"""A round in parts, and the short texts in it that say what it is about."""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from ctxsnip.core.codec import strings
from ctxsnip.core.facts import Part
from ctxsnip.engine.words import Kind

# In characters.
OPENING, _CLOSING, _FIRST_CHANGES = 300, 200, 200
_DEFINITION = re.compile(
    r"(?:func|def|fn|class|type|function|interface|struct|enum|##) (?:\([^)\n]{1,80}\) )?((?<=# ).{1,90}|\w+)"
)
_BODY_LINES = 6
_SENTENCE_END = re.compile(r"[.!?:]\s+|\n")
_GIT: dict[Kind, re.Pattern[str]] = {
    "commit": re.compile(r"\bgit (?:-C \S+ )?commit"),
    "diff": re.compile(r"\bgit (?:-C \S+ )?(?:diff|show)"),
}


class Section(NamedTuple):
    """One part of a round, as `recall` writes it."""

    kind: str
    heading: str
    text: str = ""
    call_id: str = ""
    call: Part | None = None


class Deed(NamedTuple):
    """What a call does."""

    kind: Kind | None
    # What it was aimed at, what it says that it is for, and the names of the files that it shows or edits.
    target: str
    purpose: str
    files: frozenset[str]


Describe = Callable[[Part], Deed]


class Outline(NamedTuple):
    kinds: set[Kind]
    # What the calls were aimed at, and the names of their files.
    targets: str
    files: list[str]
    # What it was for: the model's last sentence before its calls, their purposes and targets, and how its edits begin.
    label: str


def outline(sections: list[Section], describe: Describe) -> Outline:
    calls = [(each.call, describe(each.call)) for each in sections if each.call]
    targets = "; ".join(deed.target for _, deed in calls)
    kinds = {deed.kind for _, deed in calls if deed.kind} | {kind for kind, it in _GIT.items() if it.search(targets)}
    if any(each.heading == "error" for each in sections):
        kinds.add("failure")
    said = [each.text for each in sections if (each.kind, each.heading) == ("text", "assistant")]
    said = said or [each.text for each in sections if each.kind == "thinking"] or [""]
    files = sorted({name for _, deed in calls for name in deed.files})
    changes = "\n".join(line for call, deed in calls if deed.kind == "edit" for line in _changed(call))
    last = _SENTENCE_END.split(said[-1][-_CLOSING:].strip())[-1]
    label = [last, *(deed.purpose for _, deed in calls), targets, *files, changes[:_FIRST_CHANGES]]
    return Outline(kinds, targets, files, "\n".join(label))


def definitions(sections: list[Section], kinds: set[Kind]) -> str:
    """Return the names whose definitions the results show, and their headings."""
    # A search for a name shows the first line of its definition too, so there only one with a body counts.
    body = 0 if "read" in kinds else _BODY_LINES
    return "\n".join(name for each in sections if each.kind == "result" for name in _defined(each.text, body))


def _changed(call: Part) -> list[str]:
    """An edit also quotes lines that stay: a patch with no sign before them, and a replacement twice."""
    text = call.text if call.arguments is None else "\n".join(each for each in strings(call.arguments) if " " in each)
    if "\n@@" in text:
        return [line for line in text.split("\n") if line.startswith(("+", "-"))]
    lines = Counter(map(str.strip, text.split("\n")))
    return [line for line, count in lines.items() if count == 1]


def _defined(text: str, body: int) -> list[str]:
    found = list(_DEFINITION.finditer(text))
    ends = [each.start() for each in found[1:]] + [len(text)] * bool(found)
    return [each[1] for each, end in zip(found, ends, strict=True) if text.count("\n", each.end(), end) >= body]
