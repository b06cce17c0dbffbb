"""A conversation that starts with another's history inherits the cuts of the part that they share."""

from collections.abc import Sequence

from msgspec import Raw
from msgspec.structs import replace

from ctxsnip.conversation.journal import Journal
from ctxsnip.core.branch import Branch
from ctxsnip.core.codec import Payload, dumps
from ctxsnip.core.entries import Entry, MessageEntry
from ctxsnip.core.errors import StoreUnavailable
from ctxsnip.core.facts import Facts
from ctxsnip.core.tree import Node, Tree
from ctxsnip.engine import identity
from ctxsnip.engine.situation import inherited_view

_MOST = 12


def inheritance(journal: Journal, described: Sequence[tuple[Payload, Facts]], parent: str, stamp: str) -> list[Entry]:
    """Return the entries that make an empty log stand on its own as a fork. There are none if it is no fork."""
    own = Branch()
    # The label depends on nothing after the first reply.
    replies = (at for at, (_, facts) in enumerate(described, 1) if facts.side == "assistant" and not facts.silent)
    identity.extend(Tree(), own, described[: next(replies, None)])
    _, label = identity.lineage(own)
    best: tuple[int, Journal, Branch] | None = None
    try:
        # The original is likely to be the oldest, and the last one that was worked on among the newest.
        related = journal.store.labelled(label) if label else []
        for key in dict.fromkeys([*({parent} & set(related)), *related[:_MOST], *related[: -_MOST - 1 : -1]]):
            other, branch = Journal(journal.store, key), Branch()
            other.refresh()
            identity.extend(other.tree, branch, described, "stranger")
            shared = max((message.index + 1 for message in branch.messages if message.response), default=0)
            if shared > (best[0] if best else 0):
                best = shared, other, branch
            if branch.rounds and branch.rounds[-1].response:
                break
        # Another replica may have begun this very log in the meantime.
        if best and not journal.refresh():
            return _copied(best[1], best[2], stamp)
    except StoreUnavailable:
        # Going on would log the fork for good without its cuts.
        if journal.store.shared and own.rounds:
            raise
    return []


def _copied(source: Journal, branch: Branch, stamp: str) -> list[Entry]:
    tree = source.tree
    branch.truncate(max(message.index + 1 for message in branch.messages if message.uuid in tree.nodes))
    messages = [
        replace(entry, timestamp=node.timestamp, continues=node.continues)
        if (node := tree.nodes.get(entry.uuid))
        else entry
        for entry in identity.entries_for(Tree(), branch, 0, stamp)
    ]
    # What a compaction replaced comes along too, so that recall still reaches it.
    earlier: dict[str, Node] = {}
    for link in (link for entry in messages for link in entry.continues):
        for nodes in tree.ancestors(link):
            earlier |= {node.uuid: node for node in nodes if node.uuid not in branch.by_uuid}
    contents = source.messages([next(iter(node.versions.values())) for node in earlier.values()])
    replaced = [
        MessageEntry(
            node.side, node.uuid, node.parent, node.timestamp, next(iter(node.versions)), node.tokens,
            round_uuid=node.round, typed=node.typed, continues=node.continues, message=Raw(dumps(content)),
        )
        for node, content in zip(earlier.values(), contents, strict=True)
    ]  # fmt: skip
    responses = {message.response.uuid: message.response for message in branch.messages if message.response}
    views = dict.fromkeys([*(response.view for response in responses.values()), inherited_view(tree, branch).id])
    edits = {edit.uuid: edit for view in views for edit in tree.chain(view)}
    snips = [pending for pending in tree.snips.values() if pending.call_id in branch.by_call]
    inherited = [replace(response, inherited=True, tally={}) for response in responses.values()]
    return [*replaced, *messages, *edits.values(), *inherited, *snips]
