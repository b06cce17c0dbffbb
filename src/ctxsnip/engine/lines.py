"""A notice is a list of lines, each about one removed round. Every edit regroups them, so that they stay true."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from ctxsnip.core.branch import Message, is_hidden
from ctxsnip.core.facts import estimate_tokens
from ctxsnip.core.ids import short_id
from ctxsnip.core.view import View
from ctxsnip.engine.notes import NOTICE_HEADING, is_summary
from ctxsnip.engine.situation import Situation

SAID = "you said: "
# Notices get this share of the window, or this many tokens if that is more.
_SHARE, _LEAST = 0.015, 3000
# Older findings of the model's get this much again. A remark of fewer characters mostly announces the next call.
_FINDINGS, _SHORTEST_FINDING = 0.5, 160
_ID_TOKENS = 3
_position = attrgetter("index")
_COUNT = re.compile(r"^\[(\d+) steps? removed by ctxsnip;.*", re.M)


class Line(NamedTuple):
    id: str
    text: str

    @property
    def tokens(self) -> int:
        return estimate_tokens(self.text) + _ID_TOKENS


def notice(lines: Iterable[Line]) -> str:
    merged = groupby(lines, key=lambda line: line.text)
    rows = [f"{', '.join(dict.fromkeys(line.id for line in same))} {text}" for text, same in merged]
    return "\n".join([f"{NOTICE_HEADING} these came before this step", *rows]) + "]" if rows else ""


def taken_apart(note: str) -> tuple[str, list[Line]]:
    """Return what a note says besides its notices, and their lines."""
    if is_summary(note) or NOTICE_HEADING not in note:
        return note, []
    rest, lines, rows = [], [], note.split("\n")
    for row, following in zip(rows, [*rows[1:], "["], strict=True):
        if row.startswith("["):
            rest += [] if row.startswith(NOTICE_HEADING) else [row]
            continue
        names, text = list[str](), row.removesuffix("]") if following.startswith("[") else row
        while not names or names[-1].endswith(","):
            name, _, text = text.partition(" ")
            names.append(name)
        lines += [Line(name.rstrip(","), text) for name in names]
    return "\n".join(rest), lines


def put_together(rest: str, lines: Iterable[Line]) -> str:
    return "\n".join(filter(None, [rest, notice(dict.fromkeys(lines))]))


def regrouped(situation: Situation, view: View, first: int, *, restores: bool = False) -> dict[str, str]:
    """Return the notes that must change from this position on, where the request is written afresh in any case.

    Each run of removed rounds gets one notice, and a line whose round is in view goes. The oldest lines give way to a
    count where notices would take too much of the window.
    """
    branch, shown = situation.branch, [piece.message for piece in situation.layout.pieces if piece.message]
    # A notice stands in the next result, so the run that ends here is written afresh too.
    first = max((message.index + 1 for message in shown if message.index < first), default=0)
    noted = [message for uuid in view.notes if (message := branch.by_uuid.get(uuid)) and message.index >= first]
    noted.sort(key=_position)
    # What was out of view and stays so makes no difference, unless a round comes back in its midst.
    changing = sorted({*noted, *(message for message in shown if message.index >= first)}, key=_position)
    hosts, starts = _runs(branch.messages[first:] if restores else changing, view) if noted else ({}, {})
    seen = set[Line]()
    rests, counts, grouped = dict[str, str](), Counter[str](), dict[str, list[Line]]()
    for uuid in (message.uuid for message in noted):
        rest, lines = taken_apart(view.notes[uuid])
        if not is_summary(rest):
            counts[starts.get(uuid, uuid)] += sum(map(int, _COUNT.findall(rest)))
            rest = _COUNT.sub("", rest).strip()
        rests[uuid] = rest
        for line in (line for line in lines if line not in seen):
            seen.add(line)
            if (host := hosts.get(line.id, "")) is not None:
                grouped.setdefault(host or starts.get(uuid, uuid), []).append(line)
    if restores and counts.total():  # some of the steps that were counted may be back
        named = {line.id for line in seen}
        gone = (each for each in branch.rounds if each.messages[0].uuid in starts)
        unlisted = (each for each in gone if named.isdisjoint(short_id(one.uuid) for one in each.messages))
        counts = Counter(starts[each.messages[0].uuid] for each in unlisted)
    counts.update(_shorten(grouped, max(_LEAST, _SHARE * situation.space) / situation.scale))
    notes = {
        uuid: put_together("\n".join(filter(None, [rests.get(uuid), _count(counts[uuid])])), grouped.get(uuid, ()))
        for uuid in (*rests, *counts, *grouped)
    }
    return {uuid: text for uuid, text in notes.items() if text != view.notes.get(uuid, "")}


def _shorten(grouped: dict[str, list[Line]], room: float) -> Counter[str]:
    """Keep the newest lines that fit, and before them the model's findings. Return how many steps each notice lost."""
    counts, for_findings = Counter[str](), room * _FINDINGS
    for uuid, lines in reversed(grouped.items()):
        staying: list[Line] = []
        for _, same in groupby(reversed(lines), key=lambda line: line.id):
            step = list(same)
            if (room := room - _size(step)) < 0:
                step = [line for line in step if line.text.startswith(SAID) and len(line.text) >= _SHORTEST_FINDING]
                for_findings -= _size(step)
                step = step if for_findings >= 0 else []
                counts[uuid] += not step
            staying += step
        lines[:] = reversed(staying)
    return counts


def _size(lines: list[Line]) -> int:
    return sum(line.tokens for line in lines)


def _count(steps: int) -> str:
    words = f"[{steps} step{'s' * (steps != 1)} removed by ctxsnip; see recall]"
    return words if steps else ""


def without(view: View, restored: Iterable[str]) -> dict[str, str]:
    """Return the notes that speak of these messages, less those lines."""
    names, notes = set(map(short_id, restored)), {}
    for uuid, note in view.notes.items() if names else ():
        rest, lines = taken_apart(note)
        if any(line.id in names for line in lines):
            notes[uuid] = put_together(rest, (line for line in lines if line.id not in names))
    return notes


def _runs(messages: list[Message], view: View) -> tuple[dict[str, str | None], dict[str, str]]:
    """Return where the lines with each short id belong, and where each removed message's run starts.

    Those of a round in view belong nowhere. Those of a run with no result after it stay where they are.
    """
    hosts: dict[str, str | None] = {}
    starts: dict[str, str] = {}
    run: list[Message] = []
    for message in messages:
        hidden = is_hidden(message, view)
        if hidden and not is_summary(view.notes.get(message.uuid, "")):
            run.append(message)
            starts[message.uuid] = run[0].uuid
        if not hidden and message.rounds:
            hosts.setdefault(short_id(message.uuid), None)
        if message.facts.typed or (not hidden and message.facts.side == "assistant"):
            if not hidden and message.rounds and any(each.takes_notes for each in message.rounds[0].messages):
                hosts |= {short_id(each.uuid): run[0].uuid for each in run}
            run = []
    return hosts, starts
