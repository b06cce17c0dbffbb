"""ctxsnip recall"""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ctxsnip.cli.naming import conversation_and_ids, json_option, transcript_session, with_store
from ctxsnip.cli.terminal import print_json, say

if TYPE_CHECKING:
    from ctxsnip.store.base import Store


@click.command()
@click.argument("words", nargs=-1, metavar="[CONVERSATION] [ID | WORD]...")
@click.option("--id", "named", metavar="ID", help="The id of a round.")
@click.option("-q", "--query", metavar="WORDS", help="Words to look for in what was removed.")
@click.option("--page", type=click.IntRange(1), default=1, metavar="N", help="Which page of a long answer.")
@json_option
@with_store
def recall(
    store: "Store", words: tuple[str, ...], named: str | None, query: str | None, page: int, as_json: bool
) -> None:
    """Read back a round by its id, or search what was removed, as the model would.

    In a Claude Code transcript or a Codex rollout, a query searches every message.
    """
    from ctxsnip.reports.lookup import find
    from ctxsnip.session import Session

    if named or query:
        if len(words) > 1:
            raise click.UsageError("Put a query of several words in quotes.")
        found = find(store, words[0] if words else None)
    else:
        if not words or (len(words) == 1 and _names_a_conversation(store, words[0])):
            raise click.UsageError("Give an id, or words to look for.")
        found, rest = conversation_and_ids(store, words) if len(words) > 1 else (find(store, None), list(words))
        # Ids if they are, or else a query.
        query = " ".join(rest)
        named = query if len(query.split()) == len(rest) else None
    session = transcript_session(found) if isinstance(found, Path) else Session(found.key, store=found.store)
    text = session.recall(named, query=query, page=page)
    if as_json:
        print_json({"conversation": session.name, "page": page, "text": text})
    else:
        say(text)


def _names_a_conversation(store: "Store", word: str) -> bool:
    """Most file names, and the first letters of an id, are as likely to be what is looked for."""
    from ctxsnip.reports.lookup import short_names

    names = short_names(log.key for log in store.listing())
    return word in (*names, *names.values()) or (os.path.isfile(word) and word.endswith((".jsonl", ".xz")))
