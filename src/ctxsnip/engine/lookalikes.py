"""Where to look for the log of a conversation that has no name.

These labels only say where to look. Strangers may end up in one log, and `identity` keeps them apart there.
"""

from collections.abc import Container, Iterable
from itertools import islice
from typing import NamedTuple

from ctxsnip.core.branch import Branch, Message
from ctxsnip.core.facts import Facts
from ctxsnip.core.ids import chain
from ctxsnip.core.tree import Tree
from ctxsnip.engine.identity import is_telling, proves, reply_alias

# Ends the name of a log that several who open alike may share, each on a branch of their own.
UNNAMED = ".unnamed"
# A conversation is known by what it had said by its first replies, or by its first few that nobody could guess.
_REPLIES, _MOST_TELLING = 4, 8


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


def telling(messages: Iterable[Facts]) -> list[Facts]:
    return list(islice(filter(is_telling, messages), _MOST_TELLING))


def labels_of_reply(tree: Tree, branch: Branch, reply: Iterable[Message], ours: Container[str]) -> list[str]:
    """Return the labels for the reply that ends the branch. One that the client is sure to keep is enough."""
    told = [message.facts for message in reply if is_telling(message.facts)]
    earlier = (message for each in islice(branch.rounds, max(0, len(branch.rounds) - 1)) for message in each.messages)
    if told and any(
        proves(tree, tree.nodes.get(each.uuid), each.facts) and not any(call.name in ours for call in each.facts.calls)
        for each in earlier
    ):
        told = [facts for facts in told if facts.summary]
    return [label_of(facts) for facts in told]


def label_of(facts: Facts) -> str:
    """Clients that rewrite ids mostly drop their punctuation."""
    return chain("told", "".join(filter(str.isalnum, facts.calls[0].id)) if facts.calls else reply_alias(facts))
