"""What the Tab key offers: conversations, the ids of rounds, and the ids of cuts."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from ctxsnip.cli.options import settings
from ctxsnip.cli.terminal import clipped, one_line
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.reports import wording
from ctxsnip.reports.lookup import Log, find, short_names
from ctxsnip.store.base import Store, key_for
from ctxsnip.store.opening import open_store

# Each offer, with a few words about it for the shells that show those.
Offers = Iterator[tuple[str, str]]
Complete = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]
_MOST, _ABOUT = 200, 60


def _conversations(store: Store, start: str) -> Offers:
    from ctxsnip.reports.overview import opening

    logs = [log for log in store.listing() if key_for(log.key) == log.key]
    names = short_names(log.key for log in logs)
    for log in (log for log in logs if log.key.startswith(start)):
        name = names[log.key] if len(start) < len(names[log.key]) else log.key
        yield name, f"{wording.ago(time.time() - log.modified)}: {opening(store, log.key)[1]}"


def in_view(log: Log) -> Offers:
    return _rounds(log, removed=False)


def any_round(log: Log) -> Offers:
    return _rounds(log, removed=True)


def _rounds(log: Log, *, removed: bool) -> Offers:
    """Offer the ids that the model sees too, the newest first."""
    for record in reversed(log.read().records()):
        if record.side == "user" and (removed or not record.removed_by):
            fate = ", removed" if record.removed_by else ""
            yield record.id, f"{'prompt' if record.typed else 'result'}, {wording.tokens(record.tokens)} tokens{fate}"


def cuts_in_force(log: Log) -> Offers:
    from ctxsnip.reports.cuts import cuts_of

    in_force = (made.cut for made in reversed(cuts_of(log.read())) if made.state == "in force")
    return ((cut.id, f"{cut.extent}, by {cut.chooser}") for cut in in_force)


def offering(ids: Callable[[Log], Offers] | None = None) -> Complete:
    """Complete `[CONVERSATION] [ID]...`, or an option that takes one. With nothing to offer, files are."""

    def complete(context: click.Context, parameter: click.Parameter, start: str) -> list[CompletionItem]:
        # Where an option is being completed, click has not yet given the words to their argument.
        words = context.params.get("words") or context.args
        offers: list[tuple[str, str]] = []
        with context.scope(cleanup=False), suppress(CtxsnipError, click.ClickException):
            store = open_store(settings().values().get("store"))
            store = store.scoped(tenant) if (tenant := context.params.get("tenant")) else store
            if (isinstance(parameter, click.Argument) or not ids) and not words:
                offers += islice(_conversations(store, start), _MOST)
            if ids and os.sep not in start and isinstance(log := _meant(store, words), Log):
                offers += islice((each for each in ids(log) if each[0].startswith(start)), _MOST)
        # fish ends a description at its first comma.
        about = {name: clipped(one_line(text).replace(",", " ·"), _ABOUT) for name, text in offers}
        items = [CompletionItem(name, help=text) for name, text in about.items()]
        return items or [CompletionItem(start, type="file")]

    return complete


def _meant(store: Store, words: Sequence[str]) -> Log | Path:
    with suppress(CtxsnipError):
        if words and (words[0].endswith(".jsonl") or not os.path.isfile(words[0])):
            return find(store, words[0])
    return find(store, None)


conversation_argument = click.argument("conversation", required=False, shell_complete=offering())
