"""ctxsnip show"""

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
    from ctxsnip.reports.lookup import find
    from ctxsnip.reports.scrollback import Scrollback, model_view_as_json
    from ctxsnip.session import conversation_of

    found = find(store, conversation)
    reader = conversation_of(transcript_session(found)) if isinstance(found, Path) else found.read()
    if as_json:
        print_json(model_view_as_json(reader) if model_view else Scrollback(reader, branches=branches).as_json())
    elif model_view:
        page(printing.model_view(reader, lines))
    else:
        page(printing.everything(Scrollback(reader, branches=branches), lines))
    if reader.damage:
        say("What is above is all that could be read.", err=True)
        raise reader.damage
