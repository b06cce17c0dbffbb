"""The words that stand where something was taken.

They are mechanical, and for models to read: ids, tools and paths. A notice quotes the model, so it stands inside a
result (engine/notes.py).
"""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from ctxsnip.core.facts import OUTPUT
from ctxsnip.core.ids import short_id
from ctxsnip.engine import edits
from ctxsnip.engine.notes import NOTICE_HEADING
from ctxsnip.engine.situation import Situation
from ctxsnip.policy.actions import Action

REPEATED = "[Removed by ctxsnip: a later call returned exactly the same.]"
# How much of each end of a result stays, where it is the only record of what an unknown tool did.
END_CHARACTERS = 200
_SENTENCE_END = re.compile(r"(?<=[.!?:;])\s+|\n+")
_ANNOUNCEMENT = re.compile(
    r"(?:(?:ok(?:ay)?|good|great|perfect|now|next|first|then|also|finally)\b[,.!]? *)*"
    r"(?:$|(?:let me|let's|i'll|i will|i need to|i'm going to)\b)|now (?:update|add|run|check|the|for|fix|remove)\b",
    re.I,
)


class NoticeRow(NamedTuple):
    id: str
    text: str


def findings(prose: str) -> str:
    """Return what the model said, less the sentences that only announce its next call."""
    return " ".join(each for each in _SENTENCE_END.split(prose) if not _ANNOUNCEMENT.match(each))


def said_rows(uuid: str, said: str) -> list[NoticeRow]:
    return [NoticeRow(short_id(uuid), f'you said: "{said}"')] if said else []


def call_row(uuid: str, action: Action, failed: bool) -> NoticeRow:
    outcome = " (failed)" if failed else "" if action.kind in ("look", "recall") else " (done)"
    return NoticeRow(short_id(uuid), f"{action.tool} {action.target}".rstrip() + outcome)


def notice(rows: Iterable[NoticeRow]) -> str:
    merged = groupby(rows, key=lambda row: row.text)
    lines = [f"{', '.join(dict.fromkeys(row.id for row in same))} {text}" for text, same in merged]
    return "\n".join([NOTICE_HEADING, *lines]) + "]"


def count(rounds: int) -> str:
    """Return the notice for rounds so old that listing them would only fill the window."""
    return f"[{rounds} steps removed by ctxsnip; recall with a query before repeating one.]"


def placeholder(situation: Situation, uuid: str, call_id: str, action: Action, failed: bool) -> str:
    """Return the text that stands for one result, whose call stays."""
    if call_id == OUTPUT:
        return edits.placeholder(uuid, call_id)
    way_back = f"recall id {short_id(uuid)} to read it"
    if action.kind != "other":
        return f"[{'Failed. ' if failed else ''}Result removed by ctxsnip; {way_back}]"
    parts = situation.parts(situation.branch.by_uuid[uuid])
    text = "\n".join(part.text for part in parts if part.kind == "result" and part.call_id == call_id)
    start, end = text[:END_CHARACTERS], text[END_CHARACTERS:][-END_CHARACTERS:]
    return f"{start}\n[Part removed by ctxsnip; {way_back}]\n{end}".strip()
