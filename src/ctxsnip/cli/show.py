"""ctxsnip show, recall and ui

Every line of a message stands behind a gutter, so none can pose as a heading or a cut. The gutter also tells what was
removed where there is no colour.
"""

import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import click

from ctxsnip.cli.completion import any_round, conversation_argument, offering
from ctxsnip.cli.naming import conversation_and_ids, transcript_session
from ctxsnip.cli.options import json_option, own_log, settings, with_store
from ctxsnip.cli.terminal import examples, one_line, page, print_json, say, styled
from ctxsnip.conversation.reader import COMPACTED, REWOUND, Reader, Record
from ctxsnip.core.facts import OUTPUT, Part
from ctxsnip.core.ids import short_id
from ctxsnip.reports.escape import printable
from ctxsnip.reports.lookup import find, sessions_here, short_names
from ctxsnip.reports.scrollback import Group, Scrollback, model_view_as_json, speaker, text_of
from ctxsnip.reports.wording import count
from ctxsnip.session import Session, conversation_of
from ctxsnip.store.base import Store

_FATES = {COMPACTED: "replaced by the client's summary", REWOUND: "on another branch"}
_COLOURS = {"user": "green", "assistant": "blue", "result": "magenta", "tool": "magenta"}
_WIDEST = 200


@click.command(
    epilog=examples(
        ("ctxsnip show -n 3", "three lines of each text, to find ids"),
        ("ctxsnip show f6fd --model-view", "what the model gets, in the conversation whose id starts so"),
    )
)
@conversation_argument
@click.option("--model-view", is_flag=True, help="Show what the model gets.")
@click.option("-n", "--lines", type=click.IntRange(0), metavar="N", help="Only the first N lines of each text.")
@click.option("--branches", is_flag=True, help="Also show what was rewound or retried.")
@json_option
@with_store
def show(
    store: Store, conversation: str | None, model_view: bool, lines: int | None, branches: bool, as_json: bool
) -> None:
    """Show a whole conversation, with what was removed dimmed and a line for each cut.

    CONVERSATION is the start of an id, a log, a Claude Code transcript or a Codex rollout. By default it is the
    session that this shell belongs to, or else the latest. That holds for every command.
    """

    found = find(store, conversation)
    reader = conversation_of(transcript_session(found)) if isinstance(found, Path) else found.read()
    if as_json:
        print_json(model_view_as_json(reader) if model_view else Scrollback(reader, branches=branches).as_json())
    elif model_view:
        page(_model_view(reader, lines))
    else:
        page(_everything(Scrollback(reader, branches=branches), lines))
    if reader.damage:
        say("What is above is all that could be read.", err=True)
        raise reader.damage


@click.command(
    epilog=examples(
        ("ctxsnip recall 4amz0f", "one round, word for word"),
        ("ctxsnip recall --query 'connection refused'", "search what was removed"),
    )
)
@click.argument("words", nargs=-1, metavar="[CONVERSATION] [ID | WORD]...", shell_complete=offering(any_round))
@click.option("--id", "named", metavar="ID", shell_complete=offering(any_round), help="The id of a round.")
@click.option("-q", "--query", metavar="WORDS", help="Words to look for in what was removed.")
@click.option("--page", type=click.IntRange(1), default=1, metavar="N", help="Which page of a long answer.")
@json_option
@with_store
def recall(
    store: Store, words: tuple[str, ...], named: str | None, query: str | None, page: int, as_json: bool
) -> None:
    """Read back a round by its id, or search what was removed, as the model would.

    In a Claude Code transcript or a Codex rollout, a query searches every message.
    """

    if named or query:
        if len(words) > 1:
            raise click.UsageError("Put a query of several words in quotes.")
        found = find(store, words[0] if words else None)
    else:
        if not words or (len(words) == 1 and _names_a_conversation(store, words[0])):
            raise click.UsageError("Give an id, or words to look for.")
        found, rest = conversation_and_ids(store, words) if len(words) > 1 else (find(store, None), list(words))
        # Ids if they are, or else a query.
        query = " ".join(rest)
        named = query if len(query.split()) == len(rest) else None
    session = transcript_session(found) if isinstance(found, Path) else Session(found.key, store=found.store)
    text = session.recall(named, query=query, page=page)
    if as_json:
        print_json({"conversation": session.name, "page": page, "text": text})
    else:
        say(text)


def _names_a_conversation(store: Store, word: str) -> bool:
    """Most file names, and the first letters of an id, are as likely to be what is looked for."""

    names = short_names(log.key for log in store.listing())
    return word in (*names, *names.values()) or (os.path.isfile(word) and word.endswith((".jsonl", ".xz")))


@click.command(
    epilog=examples(
        ("ctxsnip ui --open", "open the page in your browser"), ("ctxsnip ui f6fd", "start at one conversation")
    )
)
@conversation_argument
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, any free port.")
@click.option("--open", "launch", is_flag=True, help="Also open it in your browser.")
@with_store
def ui(store: Store, conversation: str | None, port: int, launch: bool) -> None:
    """Serve a local page to watch and steer conversations, and print its address.

    The address holds a secret that is new each time. Whoever has it can read every conversation.
    """
    from urllib.parse import quote

    from ctxsnip.ui.mount import serve_alone

    place = ""
    if not conversation and len(here := list(sessions_here().values())) == 1:
        conversation = next((log.key for log in store.listing() if log.key == here[0]), None)
    if conversation:
        log = own_log(find(store, conversation), "ui")
        store, place = log.store, f"#{quote(log.key)}"

    def announce(url: str) -> None:
        click.echo(url + place)
        click.echo("Keep that address to yourself. Press Ctrl-C to stop.", err=True)
        if launch:
            click.launch(url + place)

    serve_alone(store, settings().options, port, announce)


def _everything(scrollback: Scrollback, most: int | None) -> Iterator[str]:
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
            if cut.summary:
                yield _body(Part("text", cut.summary), most, cut.undone, "summary")
    cuts, others = len(standing.in_force), standing.messages - shown
    more = f" --branches shows {others:,} more that were rewound or retried." if others > 0 else ""
    yield f"\n{count(shown, 'message')}, {removed:,} out of the model's view, {count(cuts, 'cut')}.{more}"


def _model_view(reader: Reader, most: int | None) -> Iterator[str]:
    view = reader.model_view()
    yield styled(one_line(f"{reader.key} · as the model gets it"), bold=True)
    for message in view.messages:
        parts = message.parts(reader.dialect)
        name, who = (short_id(message.uuid), _speaker(message.side, parts)) if message.uuid else ("-", "ctxsnip")
        yield _heading(name, who, [count(round(message.tokens * view.scale), "token")], False)
        yield from (_body(part, most, False) for part in parts)
    messages = count(len(view.messages), "message")
    yield f"\n{messages}, about {count(view.size, 'token')} with the system prompt and tools."


def _speaker(side: str, parts: list[Part]) -> str:
    answers = side == "user" and any(part.kind == "result" and part.call_id != OUTPUT for part in parts)
    return "result" if answers else speaker(side, parts)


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


def _heading(name: str, who: str, remarks: list[str], gone: bool) -> str:
    said = " · ".join(remarks)
    if gone:
        return "\n" + styled(f"{name:6} {who} · {said}", dim=True)
    return f"\n{styled(f'{name:6}', fg='cyan')} {styled(who, fg=_COLOURS.get(who, 'yellow'), bold=True)} · {said}"


def _body(part: Part, most: int | None, gone: bool, label: str = "") -> str:
    lines = printable(text_of(part)).replace("\r\n", "\n").rstrip("\n").split("\n")
    if most is not None:
        more = len(lines) - most
        lines = [line if len(line) <= _WIDEST else line[:_WIDEST] + "…" for line in lines[:most]]
        if more > 0:
            lines.append(f"… {count(more, 'more line')}")
    if part.kind in ("call", "thinking", "instructions", "other") or part.failed:
        label = "failed" if part.failed else one_line(f"{part.kind} {part.name}")
    elif part.kind == "result" and part.call_id == OUTPUT:
        label = "tool output"
    if label:
        lines.insert(0, f"[{label}]")
    # A pager starts each line afresh, so each has its own style.
    start, end = styled("\0", dim=True).split("\0") if gone else ("", "")
    gutter = f"{start}  {'┊' if gone else '│'} "
    return gutter + f"{end}\n{gutter}".join(lines) + end
