"""ctxsnip snip, undo and pin"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ctxsnip import steering
from ctxsnip.cli.options import command_line, conversation_and_ids, json_option, own_log, with_store, writable
from ctxsnip.cli.terminal import print_json, say
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.reports.lookup import Log
from ctxsnip.session import Session
from ctxsnip.steering import cut_by_hand
from ctxsnip.store.base import Store

if TYPE_CHECKING:
    from ctxsnip.transcripts.snipping import Written

_SIZE = re.compile(r"([1-9][\d,_]{0,11}(?:\.\d+(?=[km]))?)([km]?)", re.IGNORECASE)
_RANGE = re.compile(r"(\w+)\.\.+(\w+)")


def _tokens_in(size: str) -> int | None:
    found = _SIZE.fullmatch(size)
    return round(float(re.sub("[,_]", "", found[1])) * {"": 1, "k": 1e3, "m": 1e6}[found[2].lower()]) if found else None


def _budget(_: click.Context, __: click.Parameter, given: str | None) -> int | None:
    tokens = None if given is None else _tokens_in(given)
    if given is not None and tokens is None:
        raise click.BadParameter("write a number of tokens, such as 80000 or 80k")
    return tokens


@click.command()
@click.argument("words", nargs=-1, metavar="[CONVERSATION] [ID]...")
@click.option("--from", "start", metavar="ID", help="The first id of a range. What you typed in it stays.")
@click.option("--to", "end", metavar="ID", help="The last id of the range.")
@click.option("--auto", is_flag=True, help="Let ctxsnip choose what is stale.")
@click.option("--budget", callback=_budget, metavar="TOKENS", help="As --auto, and go on down to this size.")
@click.option("--export", is_flag=True, help="Write a logged conversation, less its cuts, to go on without ctxsnip.")
@click.option("-o", "--output", type=click.Path(), help="The new file, or its folder.")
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
    if auto and not budget and len(words) > 1 and (budget := _tokens_in(words[-1])):
        words = words[:-1]
    found, ids = conversation_and_ids(store, words)
    if span := next(filter(None, map(_RANGE.fullmatch, ids)), None):
        raise click.UsageError(f"Write a range as --from {span[1]} --to {span[2]}.")
    cutting = bool(ids or start or auto or budget)
    export = export or bool(output and not cutting)
    if not cutting and (not export or isinstance(found, Path)):
        raise click.UsageError("Say what to cut: ids, --from and --to, or --auto.")
    if isinstance(found, Path):
        from ctxsnip.transcripts.snipping import snip_transcript

        _report(snip_transcript(found, start=start, end=end, ids=ids, auto=auto, budget=budget, output=output), as_json)
        return
    if output and not export:
        raise click.UsageError("A log is cut in place. To write a new file, add --export.")
    if cutting:
        cut, text = cut_by_hand(writable(found), ids, start or "", end or "", auto=auto, budget=budget)
        if cut is None:
            raise CtxsnipError(text)
        if as_json and not export:
            print_json({"conversation": found.key, "cut": cut.as_json(), "text": text})
        else:
            say(f"{text}\nTo undo it: {command_line('undo', found, cut.id)}", err=as_json)
    if export:
        _export(found, output, as_json)


def _export(log: Log, output: str | None, as_json: bool) -> None:
    from ctxsnip.transcripts.snipping import export_conversation

    _report(export_conversation(Session(log.key, store=log.store), output=output), as_json)


def _report(snipped: "Written", as_json: bool) -> None:
    import msgspec

    if as_json:
        print_json(msgspec.to_builtins(snipped))
    else:
        say(snipped.summary())


@click.command()
@click.argument("words", nargs=-1, metavar="[CONVERSATION] [CUT]")
@json_option
@with_store
def undo(store: Store, words: tuple[str, ...], as_json: bool) -> None:
    """Undo a cut, by default the latest.

    It works on a running conversation too, from its next request. What comes back is not cut again automatically.
    """

    found, names = conversation_and_ids(store, words)
    if len(names) > 1:
        raise click.UsageError("Name one cut at a time.")
    log = own_log(found, "undo")
    cut, text = steering.undo(writable(log), names[0] if names else None)
    if as_json:
        print_json({"conversation": log.key, "cut": cut.as_json(), "text": text})
    else:
        say(text)


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="[CONVERSATION] ID...")
@click.option("--remove", "--unpin", is_flag=True, help="Take the pins out again.")
@json_option
@with_store
def pin(store: Store, words: tuple[str, ...], remove: bool, as_json: bool) -> None:
    """Keep rounds in the model's view, whatever it or ctxsnip would cut.

    Pinning a round that was removed brings it back.
    """

    found, ids = conversation_and_ids(store, words)
    log = own_log(found, "pin")
    uuids, text = steering.pin(writable(log), ids, pinned=not remove)
    if as_json:
        print_json({"conversation": log.key, "pinned": not remove, "uuids": uuids, "text": text})
    else:
        say(text)
