"""ctxsnip snip"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ctxsnip.cli.naming import command_line, conversation_and_ids, json_option, with_store, writable
from ctxsnip.cli.terminal import print_json, say
from ctxsnip.core.errors import CtxsnipError

if TYPE_CHECKING:
    from ctxsnip.reports.finding import Log
    from ctxsnip.store.base import Store
    from ctxsnip.transcripts.snipping import Snipped


@click.command()
@click.argument("words", nargs=-1, metavar="[CONVERSATION] [ID]...")
@click.option("--from", "start", metavar="ID", help="The first id of a range. What you typed in it stays.")
@click.option("--to", "end", metavar="ID", help="The last id of the range.")
@click.option("--auto", is_flag=True, help="Let ctxsnip choose what is stale.")
@click.option("--budget", type=click.IntRange(1), metavar="TOKENS", help="As --auto, and go on down to this size.")
@click.option("--export", is_flag=True, help="Write a logged conversation, less its cuts, to go on without ctxsnip.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="The new file, or its folder.")
@json_option
@with_store
def snip(
    store: "Store",
    words: tuple[str, ...],
    start: str | None,
    end: str | None,
    auto: bool,
    budget: int | None,
    export: bool,
    output: Path | None,
    as_json: bool,
) -> None:
    """Remove steps from the model's view, by the ids that `show` prints.

    A conversation of ctxsnip's, running or not, is cut from its next request on. A Claude Code transcript or a Codex
    rollout is never changed: a new file is written, for the client to resume.
    """
    if bool(start) != bool(end):
        raise click.UsageError("A range needs both --from and --to.")
    found, ids = conversation_and_ids(store, words)
    cutting = bool(ids or start or auto or budget)
    if not cutting and (not export or isinstance(found, Path)):
        raise click.UsageError("Say what to cut: ids, --from and --to, or --auto.")
    if isinstance(found, Path):
        from ctxsnip.transcripts.snipping import snip_transcript

        _report(snip_transcript(found, start=start, end=end, ids=ids, auto=auto, budget=budget, output=output), as_json)
        return
    if output and not export:
        raise click.UsageError("A log is cut in place. To write a new file, add --export.")
    if cutting:
        from ctxsnip.reports.steering import cut_by_hand

        cut, text = cut_by_hand(writable(found), ids, start or "", end or "", auto=auto, budget=budget)
        if cut is None:
            raise CtxsnipError(text)
        if as_json and not export:
            print_json({"conversation": found.key, "cut": cut.as_json(), "text": text})
        else:
            say(f"{text}\nTo undo it: {command_line('undo', found, cut.id)}", err=as_json)
    if export:
        _export(found, output, as_json)


def _export(log: "Log", output: Path | None, as_json: bool) -> None:
    from ctxsnip.session.session import Session
    from ctxsnip.transcripts.snipping import export_conversation

    _report(export_conversation(Session(log.key, store=log.store), output=output), as_json)


def _report(snipped: "Snipped", as_json: bool) -> None:
    import msgspec

    if as_json:
        print_json(msgspec.to_builtins(snipped))
    else:
        say(snipped.summary())
