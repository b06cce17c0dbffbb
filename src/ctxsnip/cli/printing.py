"""The two views of a conversation, as lines for a terminal.

Every line of a message stands behind a gutter, so none can pose as a heading or a cut. The gutter also tells what was
removed where there is no colour.
"""

from collections.abc import Iterator
from datetime import datetime

from ctxsnip.cli.terminal import one_line, styled
from ctxsnip.core.facts import Part
from ctxsnip.core.ids import short_id
from ctxsnip.core.tree import Node
from ctxsnip.reports.inert import printable
from ctxsnip.reports.scrollback import COMPACTED, REWOUND, Scrollback, Step, piece_parts, text_of
from ctxsnip.reports.wording import count
from ctxsnip.session.conversation import Conversation
from ctxsnip.session.history import History

_FATES = {COMPACTED: "replaced by the client's summary", REWOUND: "on another branch"}
_COLOURS = {"user": "green", "assistant": "blue", "result": "magenta", "system": "yellow", "ctxsnip": "yellow"}
_WIDEST = 200


def everything(history: History, scrollback: Scrollback, most: int | None) -> Iterator[str]:
    header, shown, removed = history.tree.header, 0, 0
    about = [history.journal.key, *((header.client, header.project) if header else ())]
    yield styled(one_line(" · ".join(filter(None, about))), bold=True)
    for step, messages in scrollback.read(history, scrollback.steps):
        gone = step.removed_by is not None
        shown, removed = shown + len(messages), removed + gone * len(messages)
        for node, fates in messages:
            parts = [part for part, _ in fates]
            remarks = [_time(node), count(scrollback.tokens(node), "token"), *_fate(scrollback, step, node)]
            yield _heading(short_id(node.uuid), _speaker(node.side, parts), remarks, gone)
            yield from (_body(part, most, not in_view) for part, in_view in fates)
        for cut in step.cuts:
            yield "\n" + styled(f"✂ {one_line(cut.line())}", fg="yellow", bold=not cut.undone)
    cuts, others = sum(not cut.undone for cut in scrollback.cuts), len(history.tree.nodes) - shown
    more = f" --branches shows {others:,} more that were rewound or retried." if others else ""
    yield f"\n{count(shown, 'message')}, {removed:,} out of the model's view, {count(cuts, 'cut')}.{more}"


def model_view(conversation: Conversation, most: int | None) -> Iterator[str]:
    situation = conversation.current()
    yield styled(one_line(f"{conversation.key} · as the model gets it"), bold=True)
    for piece in situation.layout.pieces:
        parts = piece_parts(conversation.history, piece)
        name, speaker = (short_id(piece.step.uuid), _speaker(piece.side, parts)) if piece.step else ("-", "ctxsnip")
        yield _heading(name, speaker, [count(round(piece.tokens * situation.scale), "token")], False)
        yield from (_body(part, most, False) for part in parts)
    messages = count(len(situation.layout.pieces), "message")
    yield f"\n{messages}, about {count(situation.size, 'token')} with the system prompt and tools."


def _speaker(side: str, parts: list[Part]) -> str:
    return "result" if side == "user" and any(part.kind == "result" for part in parts) else side


def _time(node: Node) -> str:
    try:
        return datetime.fromisoformat(node.timestamp).astimezone().isoformat(" ", "minutes")[:16]
    except (ValueError, OverflowError):
        return one_line(node.timestamp)


def _fate(scrollback: Scrollback, step: Step, node: Node) -> Iterator[str]:
    if step.removed_by:
        yield _FATES.get(step.removed_by) or f"removed by cut {short_id(step.removed_by)}"
    elif node.uuid in scrollback.view.cleared:
        yield "cleared for the model"
    if step.pinned:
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
        lines += [f"… {count(more, 'more line')}"] * (more > 0)
    if part.kind in ("call", "thinking", "instructions", "other") or part.failed:
        label = "failed" if part.failed else one_line(f"{part.kind} {part.name}")
        lines.insert(0, f"[{label}]")
    # A pager starts each line afresh, so each has its own style.
    start, end = styled("\0", dim=True).split("\0") if gone else ("", "")
    gutter = f"{start}  {'┊' if gone else '│'} "
    return gutter + f"{end}\n{gutter}".join(lines) + end
