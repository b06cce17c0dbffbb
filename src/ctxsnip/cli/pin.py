"""ctxsnip pin"""

from typing import TYPE_CHECKING

import click

from ctxsnip.cli.naming import conversation_and_ids, json_option, own_log, with_store, writable
from ctxsnip.cli.terminal import print_json, say

if TYPE_CHECKING:
    from ctxsnip.store.base import Store


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="[CONVERSATION] ID...")
@click.option("--remove", "--unpin", is_flag=True, help="Take the pins out again.")
@json_option
@with_store
def pin(store: "Store", words: tuple[str, ...], remove: bool, as_json: bool) -> None:
    """Keep rounds in the model's view, whatever it or ctxsnip would cut.

    Pinning a round that was removed brings it back.
    """
    from ctxsnip import steering

    found, ids = conversation_and_ids(store, words)
    log = own_log(found, "pin")
    uuids, text = steering.pin(writable(log), ids, pinned=not remove)
    if as_json:
        print_json({"conversation": log.key, "pinned": not remove, "uuids": uuids, "text": text})
    else:
        say(text)
