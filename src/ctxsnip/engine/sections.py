"""A round in parts, and the short texts in it that say what it is about."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ctxsnip.core.facts import Part
from ctxsnip.engine.words import Kind

# In characters.
OPENING, _CLOSING = 300, 200
_DEFINITION = re.compile(
    r"\n[\d \t+:|→]{0,40}+((?:(?:export|async|pub|public|private|static) ){0,3}"
    r"(?:func|def|fn|class|type|const|function|interface|struct|enum|#{1,6}) .{1,90})"
)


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
    # What the calls were aimed at.
    targets: str
    # The model's last words before its calls, their purposes, and their files.
    label: str
    # The lines that begin a definition or a chapter.
    definitions: str


def outline(sections: list[Section], describe: Describe) -> Outline:
    calls = [(each, describe(each.call)) for each in sections if each.call]
    kinds = {deed.kind for _, deed in calls if deed.kind}
    if any(each.heading == "error" for each in sections):
        kinds.add("failure")
    said = [each.text[-_CLOSING:] for each in sections if (each.kind, each.heading) == ("text", "assistant")]
    files = sorted({name for _, deed in calls for name in deed.files})
    work = (each.text for each in sections if each.kind in ("call", "result"))
    return Outline(
        kinds,
        targets="; ".join(deed.target for _, deed in calls),
        label="\n".join([*said[-1:], *(deed.purpose for _, deed in calls), *files]),
        definitions="\n".join(line for text in work for line in _DEFINITION.findall(f"\n{text}")),
    )
