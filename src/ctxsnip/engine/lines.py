"""A notice is a list of lines, each about one removed round. Every edit regroups them, so that they stay true."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from ctxsnip.core.branch import Message, is_hidden
from ctxsnip.core.ids import short_id
from ctxsnip.core.view import View
from ctxsnip.engine.notes import NOTICE_HEADING, is_summary

_COUNT = re.compile(r"^\[(\d+) steps? removed by ctxsnip;", re.M)


class Line(NamedTuple):
    id: str
    text: str


def notice(lines: Iterable[Line]) -> str:
    merged = groupby(lines, key=lambda line: line.text)
    rows = [f"{', '.join(dict.fromkeys(line.id for line in same))} {text}" for text, same in merged]
    return "\n".join([NOTICE_HEADING, *rows]) + "]" if rows else ""


def taken_apart(note: str) -> tuple[str, list[Line]]:
    """Return what a note says besides its notices, and their lines."""
    if is_summary(note) or NOTICE_HEADING not in note:
        return note, []
    rest, lines, rows = [], [], note.split("\n")
    for row, following in zip(rows, [*rows[1:], "["], strict=True):
        if row.startswith("["):
            rest += [row] * (row != NOTICE_HEADING)
            continue
        names, text = list[str](), row.removesuffix("]") if following.startswith("[") else row
        while not names or names[-1].endswith(","):
            name, _, text = text.partition(" ")
            names.append(name)
        lines += [Line(name.rstrip(","), text) for name in names]
    return "\n".join(rest), lines


def counted(rest: str, steps: int) -> str:
    """Add the words for steps so old that listing them would only fill the window."""
    steps += sum(map(int, _COUNT.findall(rest)))
    rest = "\n".join(row for row in rest.split("\n") if row and not _COUNT.match(row))
    count = f"[{steps} step{'s' * (steps != 1)} removed by ctxsnip; recall with a query before repeating one.]"
    return "\n".join(filter(None, [rest, count])) if steps else rest


def put_together(rest: str, lines: Iterable[Line]) -> str:
    return "\n".join(filter(None, [rest, notice(dict.fromkeys(lines))]))


def regrouped(messages: list[Message], view: View, first: int) -> dict[str, str]:
    """Return the notes that must change from this position on, where the request is written afresh in any case.

    Each run of removed rounds gets one notice, and a line whose round is in view goes.
    """
    # A notice stands in the next result, so the run that ends here is written afresh too.
    while first and (before := messages[first - 1]).rounds and is_hidden(before, view) and not before.facts.typed:
        first -= 1
    messages = messages[first:]
    if not any(message.uuid in view.notes for message in messages):
        return {}
    hosts = _hosts(messages, view)
    rests: dict[str, str] = {}
    grouped: dict[str, list[Line]] = {}
    for uuid in (message.uuid for message in messages if message.uuid in view.notes):
        rest, lines = taken_apart(view.notes[uuid])
        if _COUNT.match(rest) and (start := _merged_into(hosts, uuid)) != uuid:
            rests[start], rest = counted("\n".join([rests.get(start, ""), rest]), 0), ""
        rests[uuid] = rest
        for line in lines:
            if (host := hosts.get(line.id, "")) is not None:
                grouped.setdefault(host or _merged_into(hosts, uuid), []).append(line)
    notes = {uuid: put_together(rests.get(uuid, ""), grouped.get(uuid, ())) for uuid in rests | grouped}
    return {uuid: text for uuid, text in notes.items() if text != view.notes.get(uuid, "")}


def without(view: View, restored: Iterable[str]) -> dict[str, str]:
    """Return the notes that speak of these messages, less those lines."""
    names, notes = set(map(short_id, restored)), {}
    for uuid, note in view.notes.items() if names else ():
        rest, lines = taken_apart(note)
        if any(line.id in names for line in lines):
            notes[uuid] = put_together(rest, (line for line in lines if line.id not in names))
    return notes


def _merged_into(hosts: dict[str, str | None], uuid: str) -> str:
    return hosts.get(uuid) or uuid


def _hosts(messages: list[Message], view: View) -> dict[str, str | None]:
    """By short id, return where a message's lines belong: None if it is in view, and "" if they had best stay.

    By uuid, return where its run starts.
    """
    hosts: dict[str, str | None] = {}
    run: list[Message] = []

    def end_run(*, lands: bool) -> None:
        for each in run:
            hosts[each.uuid] = run[0].uuid
            hosts[short_id(each.uuid)] = run[0].uuid if lands else ""
        run.clear()

    for message in messages:
        hidden = is_hidden(message, view)
        if hidden and not is_summary(view.notes.get(message.uuid, "")):
            run.append(message)
        if not hidden and message.rounds:
            hosts.setdefault(short_id(message.uuid), None)
        if message.facts.typed or (not hidden and message.facts.side == "assistant"):
            end_run(lands=bool(message.rounds) and any(each.takes_notes for each in message.rounds[0].messages))
    end_run(lands=False)
    return hosts
