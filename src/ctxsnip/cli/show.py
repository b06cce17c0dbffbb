"""ctxsnip show"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ctxsnip.cli.naming import json_option, transcript_session, with_store
from ctxsnip.cli.terminal import page, print_json, say

if TYPE_CHECKING:
    from ctxsnip.store.base import Store


@click.command()
@click.argument("conversation", required=False)
@click.option("--model-view", is_flag=True, help="Show what the model gets.")
@click.option("-n", "--lines", type=click.IntRange(0), metavar="N", help="Only the first N lines of each text.")
@click.option("--branches", is_flag=True, help="Also show what was rewound or retried.")
@json_option
@with_store
def show(
    store: "Store", conversation: str | None, model_view: bool, lines: int | None, branches: bool, as_json: bool
) -> None:
    """Show a whole conversation, with what was removed dimmed and a line for each cut.

    CONVERSATION is the start of an id, a log, a Claude Code transcript or a Codex rollout. By default it is the latest.
    """
    from ctxsnip.cli import printing
    from ctxsnip.reports import dump
    from ctxsnip.reports.finding import find
    from ctxsnip.reports.scrollback import Scrollback

    found = find(store, conversation)
    opened = transcript_session(found).conversation if isinstance(found, Path) else found.open()
    history, scrollback = opened.history, Scrollback(opened.tree, branches=branches)
    if as_json:
        print_json(dump.model_view(opened) if model_view else dump.everything(history, scrollback))
    else:
        text: Iterator[str]
        text = printing.model_view(opened, lines) if model_view else printing.everything(history, scrollback, lines)
        page(text)
    if history.journal.damage:
        say("What is above is all that could be read.", err=True)
        raise history.journal.damage
