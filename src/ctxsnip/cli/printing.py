"""The two views of a conversation, as lines for a terminal.

Every line of a message stands behind a gutter, so none can pose as a heading or a cut. The gutter also tells what was
removed where there is no colour.
"""

from collections.abc import Iterator
from datetime import datetime

from ctxsnip.cli.terminal import one_line, styled
from ctxsnip.conversation.reader import COMPACTED, REWOUND, Reader, Record
from ctxsnip.core.codec import as_value
from ctxsnip.core.facts import Part
from ctxsnip.core.ids import short_id
from ctxsnip.reports.escape import printable
from ctxsnip.reports.scrollback import Group, Scrollback, text_of
from ctxsnip.reports.wording import count

_FATES = {COMPACTED: "replaced by the client's summary", REWOUND: "on another branch"}
_COLOURS = {"user": "green", "assistant": "blue", "result": "magenta", "system": "yellow", "ctxsnip": "yellow"}
_WIDEST = 200


def everything(scrollback: Scrollback, most: int | None) -> Iterator[str]:
    standing, shown, removed = scrollback.standing, 0, 0
    about = [standing.key, *((standing.header.client, standing.header.project) if standing.header else ())]
    yield styled(one_line(" · ".join(filter(None, about))), bold=True)
    for group, messages in scrollback.read(scrollback.groups):
        gone = group.removed_by is not None
        shown, removed = shown + len(messages), removed + len(messages) if gone else removed
        for record, fates in messages:
            parts = [part for part, _ in fates]
            remarks = [_time(record), count(scrollback.tokens(record), "token"), *_fate(group, record)]
            yield _heading(record.id, _speaker(record.side, parts), remarks, gone)
            yield from (_body(part, most, not in_view) for part, in_view in fates)
        for cut in group.cuts:
            yield "\n" + styled(f"✂ {one_line(cut.line())}", fg="yellow", bold=not cut.undone)
    cuts, others = len(standing.in_force), standing.messages - shown
    more = f" --branches shows {others:,} more that were rewound or retried." if others > 0 else ""
    yield f"\n{count(shown, 'message')}, {removed:,} out of the model's view, {count(cuts, 'cut')}.{more}"


def model_view(reader: Reader, most: int | None) -> Iterator[str]:
    view = reader.model_view()
    yield styled(one_line(f"{reader.key} · as the model gets it"), bold=True)
    for message in view.messages:
        parts = reader.dialect.any_parts(as_value(message.payload))
        name, speaker = (short_id(message.uuid), _speaker(message.side, parts)) if message.uuid else ("-", "ctxsnip")
        yield _heading(name, speaker, [count(round(message.tokens * view.scale), "token")], False)
        yield from (_body(part, most, False) for part in parts)
    messages = count(len(view.messages), "message")
    yield f"\n{messages}, about {count(view.size, 'token')} with the system prompt and tools."


def _speaker(side: str, parts: list[Part]) -> str:
    return "result" if side == "user" and any(part.kind == "result" for part in parts) else side


def _time(record: Record) -> str:
    try:
        return datetime.fromisoformat(record.timestamp).astimezone().isoformat(" ", "minutes")[:16]
    except (ValueError, OverflowError):
        return one_line(record.timestamp)


def _fate(group: Group, record: Record) -> Iterator[str]:
    if group.removed_by:
        yield _FATES.get(group.removed_by) or f"removed by cut {short_id(group.removed_by)}"
    elif record.cleared:
        yield "cleared for the model"
    if group.pinned:
        yield "pinned"


def _heading(name: str, speaker: str, remarks: list[str], gone: bool) -> str:
    said = " · ".join(remarks)
    if gone:
        return "\n" + styled(f"{name:6} {speaker} · {said}", dim=True)
    return f"\n{styled(f'{name:6}', fg='cyan')} {styled(speaker, fg=_COLOURS[speaker], bold=True)} · {said}"


def _body(part: Part, most: int | None, gone: bool) -> str:
    lines = printable(text_of(part)).replace("\r\n", "\n").rstrip("\n").split("\n")
    if most is not None:
        more = len(lines) - most
        lines = [line if len(line) <= _WIDEST else line[:_WIDEST] + "…" for line in lines[:most]]
        if more > 0:
            lines.append(f"… {count(more, 'more line')}")
    if part.kind in ("call", "thinking", "instructions", "other") or part.failed:
        label = "failed" if part.failed else one_line(f"{part.kind} {part.name}")
        lines.insert(0, f"[{label}]")
    # A pager starts each line afresh, so each has its own style.
    start, end = styled("\0", dim=True).split("\0") if gone else ("", "")
    gutter = f"{start}  {'┊' if gone else '│'} "
    return gutter + f"{end}\n{gutter}".join(lines) + end
