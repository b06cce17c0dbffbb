"""ctxsnip status"""

import json
import sys
import time
from typing import TYPE_CHECKING

import click

from ctxsnip.cli.naming import json_option, own_log, with_store
from ctxsnip.cli.terminal import one_line, print_json
from ctxsnip.core.errors import NoSuchConversation

if TYPE_CHECKING:
    from ctxsnip.store.base import Store


@click.command()
@click.argument("conversation", required=False)
@click.option("--stdin", is_flag=True, help="Take the conversation from the JSON that Claude Code gives a status line.")
@json_option
@with_store
def status(store: "Store", conversation: str | None, stdin: bool, as_json: bool) -> None:
    """Print one line for a status bar: context size, saving, last cut, any fault."""
    from ctxsnip.reports.lookup import find
    from ctxsnip.reports.status import status_of

    try:
        found = status_of(own_log(find(store, _session_id() if stdin else conversation), "status").read().standing())
    except NoSuchConversation:
        if conversation:
            raise
        # A status bar asks before the first request too.
        click.echo("null" if as_json else "ctxsnip: no conversation yet")
        return
    if as_json:
        print_json(found.as_json())
    else:
        click.echo(one_line(f"ctxsnip: {found.line(time.time())}"))


def _session_id() -> str:
    try:
        return str(json.load(sys.stdin)["session_id"])
    except (ValueError, LookupError, TypeError):
        raise click.UsageError("--stdin takes a JSON object with a session_id.") from None
