"""ctxsnip undo"""

from typing import TYPE_CHECKING

import click

from ctxsnip.cli.naming import conversation_and_ids, json_option, own_log, with_store, writable
from ctxsnip.cli.terminal import print_json, say

if TYPE_CHECKING:
    from ctxsnip.store.base import Store


@click.command()
@click.argument("words", nargs=-1, metavar="[CONVERSATION] [CUT]")
@json_option
@with_store
def undo(store: "Store", words: tuple[str, ...], as_json: bool) -> None:
    """Undo a cut, by default the latest.

    It works on a running conversation too, from its next request. What comes back is not cut again automatically.
    """
    from ctxsnip import steering

    found, names = conversation_and_ids(store, words)
    if len(names) > 1:
        raise click.UsageError("Name one cut at a time.")
    log = own_log(found, "undo")
    cut, text = steering.undo(writable(log), names[0] if names else None)
    if as_json:
        print_json({"conversation": log.key, "cut": cut.as_json(), "text": text})
    else:
        say(text)
