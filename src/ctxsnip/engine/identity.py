"""Give incoming messages their identity.

A uuid is a hash of the parent's uuid and the content. But clients rewrite their own history: they clear an old
result, fold a system message into a reminder, or replay the last exchange after a summary. So a message that the
hash does not find is looked for by its call ids, and keeps the uuid, the tag and the removal that it had.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Raw

from ctxsnip.core.branch import Branch, Message
from ctxsnip.core.codec import Payload, as_bytes, as_value
from ctxsnip.core.entries import HELD, MessageEntry
from ctxsnip.core.facts import Facts
from ctxsnip.core.ids import chain, derive_uuid
from ctxsnip.core.tree import Node, Tree
from ctxsnip.dialects.base import Dialect

# Providers' call ids are long and random. Short ones are counters, which another branch may use again.
UNIQUE_ID = 16
# Whose messages they are. A model's are new, and no rewrites. A log that is known only by its opening may hold a
# stranger's conversation too, so there a likeness proves nothing, and only a unique id does.
Whose = Literal["own", "aside", "stranger", "model"]
# Ends the name of a log that all who open with the same words share, each on a branch of their own.
UNNAMED = ".unnamed"


def name_by_opening(dialect: Dialect, messages: Iterable[Payload]) -> tuple[str, int]:
    """Hash all up to the first thing that was typed. Also return how many messages that is."""
    name, count = "", 0
    for message in messages:
        facts = dialect.describe(as_value(message))
        name, count = chain(name, facts.digest), count + 1
        if facts.typed or facts.side == "assistant":
            break
    return name + UNNAMED, count


def alias_of(branch: Branch, facts: Facts, before: int) -> str:
    """Return what stays the same when a client rewrites this message, which follows `before` messages."""
    if facts.side == "assistant" and facts.calls:
        return chain("calls", " ".join(f"{call.id} {call.name}" for call in facts.calls))[:20]
    if facts.side == "user" and facts.results:
        caller = branch.by_call.get(facts.results[0].call_id)
        return chain(caller.uuid, " ".join(result.call_id for result in facts.results))[:20] if caller else ""
    if facts.side == "assistant":
        for index in range(before - 1, -1, -1):
            earlier = branch.messages[index]
            if earlier.facts.side == "assistant" and not earlier.facts.silent:
                return chain(earlier.uuid, facts.digest)[:20]
    return ""


def _rewritten(tree: Tree, branch: Branch, facts: Facts, among_strangers: bool) -> Node | None:
    node = tree.nodes.get(tree.aliases.get(alias_of(branch, facts, len(branch.messages)), ""))
    if node is None or node.uuid in branch.by_uuid:
        return None
    ids = [*(call.id for call in facts.calls), *(result.call_id for result in facts.results)]
    if ids and min(map(len, ids)) >= UNIQUE_ID:
        return node
    if not among_strangers and (not facts.calls or facts.digest in node.versions):
        return node
    # The client's echo of the newest response, with its arguments tidied.
    return node if node.parent == branch.tip and tree.responses and node.response is tree.responses[-1] else None


def extend(tree: Tree, branch: Branch, described: Sequence[tuple[Payload, Facts]], whose: Whose = "own") -> None:
    """Append messages to a branch, under the uuids that the tree knows them by."""
    replied = max((at for at, (_, facts) in enumerate(described) if facts.side == "assistant"), default=-1)
    for at, (source, facts) in enumerate(described):
        uuid = derive_uuid(branch.tip, facts.digest)
        while uuid in branch.by_uuid:  # a moved message took this uuid along
            uuid = derive_uuid(uuid, facts.digest)
        # Results that no reply follows yet are new: someone else may have made the very same call, under the same id.
        # An aside is never logged, though, and its last result is an old one with the aside's words added.
        new = whose == "model" or (at > replied and whose != "aside")
        node = tree.nodes.get(uuid) or (None if new else _rewritten(tree, branch, facts, whose == "stranger"))
        if node:
            branch.append(Message(node.uuid, source, facts, node.tagged, tree.response_of(node.uuid, facts.thinking)))
        else:
            branch.append(Message(uuid, source, facts))


def give_tags(tree: Tree, branch: Branch, start: int, *, added_tools: bool) -> None:
    """Tag the new messages from `start` on, but not where that would void thinking made without ctxsnip."""
    messages = branch.messages[start:]
    foreign = [
        message.index for message in messages if message.facts.thinking and message.facts.thinking not in tree.signed
    ]
    if foreign and not added_tools and not any(message.tagged for message in branch.messages[: foreign[-1]]):
        messages = branch.messages[foreign[-1] :]
    for message in messages:
        if message.uuid not in tree.nodes:
            message.tagged = message.taggable


def entries_for(tree: Tree, branch: Branch, start: int, stamp: str) -> list[MessageEntry]:
    """Return what the log lacks of the messages from `start` on: new messages, and those rewritten or moved."""
    entries: list[MessageEntry] = []
    for message in branch.messages[max(0, min(start, len(branch.messages) - 1)) :]:
        facts, node = message.facts, tree.nodes.get(message.uuid)
        parent = branch.messages[message.index - 1].uuid if message.index else None
        # The log ends where the conversation stands, so after a rewind it names that message again.
        is_new_tip = message.uuid == branch.tip and (bool(entries) or tree.tip != message.uuid)
        if node and node.parent == parent and node.digest == facts.digest and not is_new_tip:
            continue
        continues = () if node else _replaced_history(tree, branch, message)
        entries.append(entry_for(branch, message, stamp, continues, held=bool(node and facts.digest in node.versions)))
    return entries


def entry_for(branch: Branch, message: Message, stamp: str, continues: tuple[str, ...], *, held: bool) -> MessageEntry:
    """The entry of a message that is `held` elsewhere does not repeat it."""
    facts = message.facts
    return MessageEntry(
        type=facts.side,
        uuid=message.uuid,
        parent_uuid=branch.messages[message.index - 1].uuid if message.index else None,
        timestamp=stamp,
        digest=facts.digest,
        tokens=facts.tokens,
        alias=alias_of(branch, facts, message.index),
        round_uuid=message.rounds[0].messages[0].uuid if message.rounds else "",
        typed=facts.typed,
        tagged=message.tagged,
        continues=continues,
        message=HELD if held else Raw(as_bytes(message.source)),
    )


def _replaced_history(tree: Tree, branch: Branch, message: Message) -> tuple[str, ...]:
    """Return where each stretch ends that this message is the summary of. The client may have kept some between."""
    if not tree.nodes or (branch.rounds and branch.rounds[0].start < message.index):
        return ()
    # A summary in words that we do not know shows in that the history now starts with a later call.
    replays = message.facts.typed and any(
        each.uuid in tree.nodes and each.facts.calls for first in branch.rounds[:1] for each in first.messages
    )
    if not message.facts.summary and not replays:
        return ()
    path = tree.path(tree.tip)
    if not message.facts.summary and not _dropped_a_reply(path, branch):
        return ()
    old = [node.uuid for node in path]
    return tuple(
        uuid
        for uuid, following in zip(old, [*old[1:], None], strict=False)
        if uuid not in branch.by_uuid and (following is None or following in branch.by_uuid)
    )


def _dropped_a_reply(path: list[Node], branch: Branch) -> bool:
    kept = [node.uuid in branch.by_uuid for node in path if node.side == "assistant" and node.response]
    return any(kept) and not kept[0]


def lineage(branch: Branch) -> tuple[int, str]:
    """Return the position of the first reply, and a label that every fork of this branch has too."""
    for each in branch.rounds[:1]:
        first = next((message for message in each.messages if not message.facts.silent), each.messages[0])
        unique = any(len(call.id) >= UNIQUE_ID for call in first.facts.calls)
        return first.index, chain("lineage", first.facts.digest if unique else first.uuid)
    return -1, ""
