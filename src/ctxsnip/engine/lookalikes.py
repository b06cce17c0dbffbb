"""Where to look for the log of a conversation that has no name.

These labels only say where to look. Strangers may end up in one log, and `identity` keeps them apart there.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ctxsnip.core.facts import Facts
from ctxsnip.core.ids import UNNAMED as UNNAMED, chain
from ctxsnip.engine.identity import is_telling, reply_alias

# A conversation is known by what it had said by its first replies, or by any reply that nobody could guess.
_REPLIES = 4


class Opening(NamedTuple):
    # A hash of all up to the first thing that was typed.
    name: str
    # One for each of the first requests, the earliest first. System messages have no part in them.
    labels: list[str]
    # How many messages that takes; zero while further ones would add a label.
    length: int


def opening_of(messages: Iterable[Facts], scope: str) -> Opening:
    name, named, said, labels, replying = "", False, chain("opening", scope), list[str](), False
    for count, facts in enumerate(messages):
        if facts.fleeting:
            continue
        name = name if named else chain(name, facts.digest)
        named = named or facts.typed or facts.side == "assistant"
        if facts.side == "user" or facts.summary:
            said = chain(said, facts.digest)
        elif facts.side == "assistant" and not replying:
            labels.append(said)
            if len(labels) > _REPLIES:
                return Opening(scope + name + UNNAMED, labels, count + 1)
        replying = facts.side == "assistant"
    return Opening(scope + name + UNNAMED, labels if replying else [*labels, said], 0)


def telling_labels(messages: Iterable[Facts]) -> Iterator[str]:
    """Yield a label for each reply that nobody could guess. Clients that rewrite ids mostly drop their punctuation."""
    for facts in filter(is_telling, messages):
        yield chain("told", "".join(filter(str.isalnum, facts.calls[0].id)) if facts.calls else reply_alias(facts))
