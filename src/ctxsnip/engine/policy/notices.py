"""The words that stand where something was taken.

They are mechanical, and for models to read: ids, tools and paths. A notice speaks as the user, so it never quotes a
tool's output, which anyone may have written.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from ctxsnip.core.branch import Step
from ctxsnip.core.ids import short_id
from ctxsnip.engine.policy.actions import Action
from ctxsnip.engine.situation import Situation

HEADING = "[Steps removed by ctxsnip; recall an id to read it:"
REPEATED = "[Removed by ctxsnip: a later call returned exactly the same.]"
# How much of each end of a result stays, where it is the only record of what an unknown tool did.
END_CHARACTERS = 200
_SENTENCE_END = re.compile(r"(?<=[.!?:;])\s+|\n+| [—-] ")
_ANNOUNCEMENT = re.compile(
    r"(?:(?:ok(?:ay)?|good|great|perfect|now|next|first|then|also|finally)\b[,.!]? *)*"
    r"(?:$|(?:let me|let's|i'll|i will|i need to|i'm going to|update|add|run|check)\b)",
    re.I,
)


class Line(NamedTuple):
    id: str
    text: str


def findings(prose: str) -> str:
    """Return what the model said, less the sentences that only announce its next call."""
    return " ".join(each for each in _SENTENCE_END.split(prose) if not _ANNOUNCEMENT.match(each))


def call_line(step: Step, action: Action, failed: bool) -> Line:
    outcome = " (failed)" if failed else "" if action.kind in ("look", "recall") else " (done)"
    return Line(short_id(step.uuid), f"{action.tool} {action.target}".rstrip() + outcome)


def said_line(step: Step, said: str) -> Line:
    return Line(short_id(step.uuid), f'you said: "{said}"')


def notice(lines: Iterable[Line]) -> str:
    merged = groupby(lines, key=lambda line: line.text)
    rows = [f"{', '.join(dict.fromkeys(line.id for line in same))} {text}" for text, same in merged]
    return "\n".join([HEADING, *rows]) + "]"


def placeholder(situation: Situation, step: Step, call_id: str, action: Action, failed: bool) -> str:
    """Return the text that stands for one result, whose call stays."""
    way_back = f"recall id {short_id(step.uuid)} to read it"
    if action.kind == "other":
        text = "\n".join(p.text for p in situation.parts(step) if p.kind == "result" and p.call_id == call_id)
        if len(text) > 2 * END_CHARACTERS:
            return f"{text[:END_CHARACTERS]}\n[Middle removed by ctxsnip; {way_back}]\n{text[-END_CHARACTERS:]}"
        return f"{text}\n[The rest was removed by ctxsnip; {way_back}]"
    return f"[{'Failed. ' * failed}Result removed by ctxsnip; {way_back}]"
