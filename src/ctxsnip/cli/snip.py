"""ctxsnip snip, cuts, undo, pin, pause and resume"""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from ctxsnip import steering
from ctxsnip.cli.completion import any_round, conversation_argument, cuts_in_force, in_view, offering
from ctxsnip.cli.naming import command_line, conversation_and_ids, opened, title, to_change, writable
from ctxsnip.cli.options import json_option, own_log, read_tokens, tokens_in, with_store
from ctxsnip.cli.terminal import aligned, clipped, columns, examples, narrowed, one_line, page, print_json, say, styled
from ctxsnip.core.codec import Json
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.reports.cuts import cells
from ctxsnip.reports.lookup import Log, find
from ctxsnip.store.base import Store

if TYPE_CHECKING:
    from ctxsnip.conversation.conversation import Conversation
    from ctxsnip.transcripts.snipping import Written

_RANGE = re.compile(r"(\w+)\.\.+(\w+)")
_HEADINGS = ("CUT", "MADE", "STATE", "FREED", "BY", "WHAT", "WHY")


@click.command(
    epilog=examples(
        ("ctxsnip snip --dry-run", "see what is stale, and change nothing"),
        ("ctxsnip snip --from 4amz0f --to 3785uy", "remove a range"),
        ("ctxsnip snip session.jsonl --budget 80k", "write a smaller copy of a transcript"),
    )
)
@click.argument("words", nargs=-1, metavar="[CONVERSATION] [ID]...", shell_complete=offering(in_view))
@click.option(
    "--from",
    "start",
    metavar="ID",
    shell_complete=offering(in_view),
    help="The first id of a range. What you typed in it stays.",
)
@click.option("--to", "end", metavar="ID", shell_complete=offering(in_view), help="The last id of the range.")
@click.option("--auto", is_flag=True, help="Let ctxsnip choose what is stale.")
@click.option("--budget", callback=read_tokens, metavar="TOKENS", help="As --auto, and go on down to this size.")
@click.option("--export", is_flag=True, help="Write a logged conversation, less its cuts, to go on without ctxsnip.")
@click.option("-o", "--output", type=click.Path(), help="The new file, or its folder.")
@click.option("-n", "--dry-run", is_flag=True, help="List what would go, and change nothing. Alone: what is stale.")
@json_option
@with_store
def snip(
    store: Store,
    words: tuple[str, ...],
    start: str | None,
    end: str | None,
    auto: bool,
    budget: int | None,
    export: bool,
    output: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Remove rounds from the model's view, by the ids that `show` prints.

    A conversation of ctxsnip's, running or not, is cut from its next request on. A Claude Code transcript or a Codex
    rollout is never changed: a new file is written, for the client to resume.
    """
    if bool(start) != bool(end):
        raise click.UsageError("A range needs both --from and --to.")
    if output == "-":
        raise click.UsageError("-o takes a file or a folder, since the client resumes from a file.")
    # `FILE --auto 80000`. A number on its own may be the start of a conversation's id.
    if auto and not budget and len(words) > 1 and (budget := tokens_in(words[-1])):
        words = words[:-1]
    found, ids = conversation_and_ids(store, words, to_change)
    if span := next(filter(None, map(_RANGE.fullmatch, ids)), None):
        raise click.UsageError(f"Write a range as --from {span[1]} --to {span[2]}.")
    auto = auto or (dry_run and not (ids or start or budget or export or output))
    cutting = bool(ids or start or auto or budget)
    export = export or bool(output and not cutting)
    if not cutting and (not export or isinstance(found, Path)):
        raise click.UsageError("Say what to cut: ids, --from and --to, or --auto.")
    if isinstance(found, Path):
        from ctxsnip.transcripts.snipping import snip_transcript

        written = snip_transcript(
            found, start=start, end=end, ids=ids, auto=auto, budget=budget, output=output, dry_run=dry_run
        )
        _report(written, as_json)
        return
    if output and not export:
        raise click.UsageError("A log is cut in place. To write a new file, add --export.")
    conversation = writable(found) if cutting else opened(found)
    if cutting:
        if dry_run:
            conversation, made, rounds, text = steering.preview(
                conversation, ids, start or "", end or "", auto=auto, budget=budget
            )
            cut, more = made[-1] if made else None, {"dry_run": True, "rounds": msgspec.to_builtins(rounds)}
        else:
            cut, text = steering.cut_by_hand(conversation, ids, start or "", end or "", auto=auto, budget=budget)
            more = {}
        if cut is None:
            raise CtxsnipError(f"{title(found)}\n{text}")
        if as_json and not export:
            print_json({"conversation": found.key, "cut": cut.as_json(), "text": text, **more})
        else:
            way_back = "" if dry_run else f"\nTo undo it: {command_line('undo', found, cut.id)}"
            say(f"{title(found)}\n{text}{way_back}", err=as_json)
    if export:
        _export(conversation, found, output, dry_run, as_json)


def _export(conversation: "Conversation", log: Log, output: str | None, dry_run: bool, as_json: bool) -> None:
    from ctxsnip.transcripts.snipping import export_log

    _report(export_log(conversation, log.store.where(log.key), output=output, dry_run=dry_run), as_json)


def _report(snipped: "Written", as_json: bool) -> None:
    if as_json:
        print_json(msgspec.to_builtins(snipped))
    else:
        say(snipped.summary())


def _tell(log: Log, text: str, as_json: bool, facts: Json) -> None:
    if as_json:
        print_json({"conversation": log.key, **facts, "text": text})
    else:
        say(f"{title(log)}\n{text}")


@click.command(
    epilog=examples(("ctxsnip cuts", "those of the conversation at hand"), ("ctxsnip cuts f6fd", "another's"))
)
@conversation_argument
@json_option
@with_store
def cuts(store: Store, conversation: str | None, as_json: bool) -> None:
    """List the cuts, one line each, the oldest first.

    `undo` takes the id of one that is in force. The others were undone, or the client has since compacted or rewound
    what they took.
    """
    log = own_log(find(store, conversation), "cuts")
    found, now = steering.cuts_of(read := opened(log)), time.time()
    if as_json:
        print_json({"conversation": log.key, "cuts": [made.as_json() for made in found]})
    elif not found:
        say(f"{title(log)}\nNothing has been cut. `ctxsnip status -v` says why.")
    else:
        table = aligned([_HEADINGS, *(tuple(map(one_line, cells(made, now))) for made in found)], right=[3])
        # The reason comes last, and is shortened to fit.
        rows = narrowed([row[:-1] for row in table], spare=(4, 1))
        heading, *lines = (
            clipped("  ".join([*row, whole[-1]]).rstrip(), columns()) for row, whole in zip(rows, table, strict=True)
        )
        dimmed = (styled(line, dim=made.state != "in force") for line, made in zip(lines, found, strict=True))
        page([title(log), styled(heading, bold=True), *dimmed])
    if read.damage:
        raise read.damage


@click.command(
    epilog=examples(("ctxsnip undo", "the latest cut"), ("ctxsnip undo 2kq81x", "an earlier one, from `cuts`"))
)
@click.argument("words", nargs=-1, metavar="[CONVERSATION] [CUT]", shell_complete=offering(cuts_in_force))
@json_option
@with_store
def undo(store: Store, words: tuple[str, ...], as_json: bool) -> None:
    """Undo a cut, by default the latest.

    It works on a running conversation too, from its next request. What comes back is not cut again automatically.
    """

    found, names = conversation_and_ids(store, words, to_change)
    if len(names) > 1:
        raise click.UsageError("Name one cut at a time.")
    log = own_log(found, "undo")
    cut, text = steering.undo(writable(log), names[0] if names else None)
    _tell(log, text, as_json, {"cut": cut.as_json()})


@click.command(
    epilog=examples(
        ("ctxsnip pin docs/plan.md", "the model keeps seeing this file"),
        ("ctxsnip pin 1l88dj", "keep one round, by its id from `show`"),
        ("ctxsnip pin --remove docs/plan.md", "let it be cut again"),
    )
)
@click.argument(
    "words", nargs=-1, required=True, metavar="[CONVERSATION] (ID | PATH)...", shell_complete=offering(any_round)
)
@click.option("--remove", "--unpin", is_flag=True, help="Take the pins out again.")
@json_option
@with_store
def pin(store: Store, words: tuple[str, ...], remove: bool, as_json: bool) -> None:
    """Keep rounds or files in the model's view, whatever it or ctxsnip would cut.

    Of a file, that is the last whole copy that the model read or wrote, and its reads and edits since. The pin moves
    on with each new copy. What was removed comes back.
    """

    if _starts_with_a_file(store, words):
        found, names = to_change(store, None), list(words)
    else:
        found, names = conversation_and_ids(store, words, to_change)
    log = own_log(found, "pin")
    done, text = steering.pin(writable(log), names, pinned=not remove, folder=os.getcwd())
    _tell(log, text, as_json, {"pinned": not remove, "uuids": done, "files": list(done.files)})


def _starts_with_a_file(store: Store, words: Sequence[str]) -> bool:
    """Whether the first word is a file to pin, and not the conversation."""
    first = words[0]
    if len(words) > 1 and first.endswith((".jsonl", ".xz")):
        return False
    if any(log.key == first or (len(words) > 1 and log.key.startswith(first)) for log in store.listing()):
        return False
    return os.path.exists(first) or any(mark in first for mark in "./\\")


@click.command(epilog=examples(("ctxsnip pause", "before work that needs everything in view")))
@conversation_argument
@json_option
@with_store
def pause(store: Store, conversation: str | None, as_json: bool) -> None:
    """Stop cutting in one conversation, until `resume`.

    Earlier cuts stay, and you can still snip. ctxsnip cuts only if the window fills up.
    """
    log = own_log(to_change(store, conversation), "pause")
    _tell(log, steering.pause(writable(log), paused=True), as_json, {"paused": True})


@click.command(epilog=examples(("ctxsnip resume", "after `ctxsnip pause`")))
@conversation_argument
@json_option
@with_store
def resume(store: Store, conversation: str | None, as_json: bool) -> None:
    """Go on cutting, after `pause`.

    To go on with a conversation itself, use `run` with the client's own flag, as in `ctxsnip run -- claude --resume`.
    """
    log = own_log(to_change(store, conversation), "resume")
    _tell(log, steering.pause(writable(log), paused=False), as_json, {"paused": False})
