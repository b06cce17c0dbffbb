"""ctxsnip recall"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ctxsnip.cli.naming import json_option, transcript_session, with_store
from ctxsnip.cli.terminal import print_json, say

if TYPE_CHECKING:
    from ctxsnip.store.base import Store


@click.command()
@click.argument("words", nargs=-1, metavar="[CONVERSATION] [ID | QUERY]")
@click.option("--id", "step", metavar="ID", help="The id of a step.")
@click.option("-q", "--query", metavar="WORDS", help="Words to look for in what was removed.")
@click.option("--page", type=click.IntRange(1), default=1, metavar="N", help="Which page of a long answer.")
@json_option
@with_store
def recall(
    store: "Store", words: tuple[str, ...], step: str | None, query: str | None, page: int, as_json: bool
) -> None:
    """Read back a step by its id, or search what was removed, as the model would.

    In a Claude Code transcript or a Codex rollout, a query searches every message.
    """
    from ctxsnip.reports.finding import find
    from ctxsnip.session.session import Session

    names = list(words)
    if not (step or query):
        if not names or (len(names) == 1 and os.path.isfile(names[0]) and names[0].endswith((".jsonl", ".xz"))):
            raise click.UsageError("Give an id, or words to look for.")
        # An id if it is one, or else a query.
        query = names.pop()
        step = query if len(query.split()) == 1 else None
    if len(names) > 1:
        raise click.UsageError("Put a query of several words in quotes.")
    found = find(store, names[0] if names else None)
    session = transcript_session(found) if isinstance(found, Path) else Session(found.key, store=found.store)
    text = session.recall(step, query=query, page=page)
    if as_json:
        print_json({"conversation": session.name, "page": page, "text": text})
    else:
        say(text)
