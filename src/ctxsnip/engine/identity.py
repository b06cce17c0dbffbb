"""Give incoming messages their identity.

A uuid is a hash of the parent's uuid and the content. But clients rewrite their own history: they clear an old
result, fold a system message into a reminder, or replay the last exchange after a summary. So a message that the
hash does not find is looked for by its call ids, and keeps the uuid, the tag and the removal that it had.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Raw

from ctxsnip.core.branch import Branch, Message
from ctxsnip.core.codec import Payload, as_bytes
from ctxsnip.core.entries import HELD, MessageEntry
from ctxsnip.core.facts import Facts
from ctxsnip.core.ids import chain, derive_uuid, is_unguessable
from ctxsnip.core.tree import Node, Tree

# Whose messages they are. A model's are new, and no rewrites. A log that is known only by its opening may hold a
# stranger's conversation too, so there a likeness proves nothing: see `proves`.
Whose = Literal["own", "aside", "stranger", "model"]
# Whether a message says what this logged one does, but for the ids or the form of its calls.
Echoes = Callable[[Node, Payload, Facts], bool]


_MOST_SYSTEM = 8
# Stored labels and keys go by ids of this length. That is no proof: see `is_unguessable`.
LONG_ID = 16


def has_unguessable_ids(facts: Facts) -> bool:
    return bool(facts.calls) and all(is_unguessable(call.id, call.name) for call in facts.calls)


def is_telling(facts: Facts) -> bool:
    """Whether a reply holds what nobody could guess: random call ids, or a provider's own compaction."""
    return facts.side != "user" and (facts.summary or has_unguessable_ids(facts))


def proves(tree: Tree, node: Node | None, facts: Facts) -> bool:
    """Whether only the conversation that was given this reply could be repeating it."""
    return node is not None and node.response is not None and node.uuid not in tree.doubled and is_telling(facts)


def reply_alias(facts: Facts) -> str:
    """Return the alias of a reply that is known by itself, wherever it stands."""
    if facts.calls:
        return chain("calls", " ".join(f"{call.id} {call.name}" for call in facts.calls))[:20]
    return chain("summary", facts.digest)[:20] if facts.summary else ""


def known_reply(tree: Tree, facts: Facts) -> Node | None:
    return tree.nodes.get(tree.aliases.get(reply_alias(facts), ""))


def alias_of(branch: Branch, facts: Facts, before: int) -> str:
    """Return what stays the same when a client rewrites this message, which follows `before` messages."""
    if facts.side != "user" and (facts.calls or facts.summary):
        return reply_alias(facts)
    if facts.side == "user" and facts.results:
        caller = branch.by_call.get(facts.results[0].call_id)
        return chain(caller.uuid, " ".join(result.call_id for result in facts.results))[:20] if caller else ""
    if facts.side == "assistant":
        for index in range(before - 1, -1, -1):
            earlier = branch.messages[index]
            if earlier.facts.side == "assistant" and not earlier.facts.silent:
                return chain(earlier.uuid, facts.digest)[:20]
    # The first message outlasts a system prompt that changes, say with the time.
    if (
        facts.side == "user"
        and before < _MOST_SYSTEM
        and all(each.facts.side == "system" for each in branch.messages[:before])
    ):
        return chain("opening", facts.digest)[:20] if before else ""
    return ""


def _rewritten(tree: Tree, branch: Branch, facts: Facts, *, among_strangers: bool, is_new: bool) -> Node | None:
    node = tree.nodes.get(tree.aliases.get(alias_of(branch, facts, len(branch.messages)), ""))
    if node is None or node.uuid in branch.by_uuid:
        return None
    if facts.side == "user" and not facts.results:  # the same opening, word for word
        return node
    if facts.summary and facts.side != "user" and not facts.calls:
        # Under a name it starts a new history, which `_replaced_history` ties to the old one.
        return node if among_strangers and proves(tree, node, facts) else None
    if is_new:
        return None
    if among_strangers:
        caller = branch.by_call[facts.results[0].call_id] if facts.side == "user" else None
        proven = proves(tree, tree.nodes.get(caller.uuid), caller.facts) if caller else proves(tree, node, facts)
        return node if proven else None
    if (
        not facts.calls
        or facts.digest in node.versions
        or (has_unguessable_ids(facts) and node.uuid not in tree.doubled)
    ):
        return node
    # The client's echo of the newest response, with its arguments tidied.
    return node if node.parent == branch.tip and tree.responses and node.response is tree.responses[-1] else None


def _echoed(tree: Tree, branch: Branch, source: Payload, facts: Facts, echoes: Echoes) -> Node | None:
    """Some clients give calls ids of their own, or write them out in words."""
    known = tree.echoes.get((branch.tip, facts.digest))
    node = tree.nodes.get(known or tree.replies.get(branch.tip, "")) if facts.side == "assistant" else None
    if node is None or node.uuid in branch.by_uuid:
        return None
    return node if known or echoes(node, source, facts) else None


def extend(
    tree: Tree,
    branch: Branch,
    described: Sequence[tuple[Payload, Facts]],
    whose: Whose = "own",
    echoes: Echoes = lambda *_: False,
) -> None:
    """Append messages to a branch, under the uuids that the tree knows them by."""
    replied = max((at for at, (_, facts) in enumerate(described) if facts.side == "assistant"), default=-1)
    for at, (source, facts) in enumerate(described):
        uuid = derive_uuid(branch.tip if facts.fleeting else branch.lasting_tip, facts.digest)
        while uuid in branch.by_uuid:  # a moved message took this uuid along
            uuid = derive_uuid(uuid, facts.digest)
        if (node := tree.nodes.get(uuid)) is None and whose != "model":
            # Results that no reply follows yet are new: someone else may have made the very same call, under the same
            # id. An aside is never logged, though, and its last result is an old one with the aside's words added.
            is_new = at > replied and whose != "aside"
            node = _rewritten(tree, branch, facts, among_strangers=whose == "stranger", is_new=is_new)
            node = node or _echoed(tree, branch, source, facts, echoes)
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


def entries_for(
    tree: Tree, branch: Branch, start: int, stamp: str, *, among_strangers: bool = False
) -> list[MessageEntry]:
    """Return what the log lacks of the messages from `start` on: new messages, and those rewritten or moved."""
    entries: list[MessageEntry] = []
    links = _proven_link(tree, branch, start) if among_strangers else None
    for message in branch.messages[max(0, min(start, len(branch.messages) - 1)) :]:
        facts, node = message.facts, tree.nodes.get(message.uuid)
        parent = branch.messages[message.index - 1].uuid if message.index else None
        # The log ends where the conversation stands, so after a rewind it names that message again.
        is_new_tip = message.uuid == branch.tip and (bool(entries) or tree.tip != message.uuid)
        as_logged = node and (node.parent, node.digest, node.plain_output) == (parent, facts.digest, facts.plain_output)
        if as_logged and not is_new_tip:
            continue
        if links is None:
            continues = () if node else _replaced_history(tree, branch, message)
        else:
            continues = links.get(message, ())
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
        plain_output=facts.plain_output,
        fleeting=facts.fleeting,
        tagged=message.tagged,
        continues=continues,
        message=HELD if held else Raw(facts.lasting or as_bytes(message.source)),
    )


def _replaced_history(tree: Tree, branch: Branch, message: Message) -> tuple[str, ...]:
    """Return where each stretch ends that this message is the summary of. The client may have kept some between."""
    # Claude Code's "Summarize from here" leaves the rounds before its summary.
    if not tree.nodes or (not message.facts.summary and branch.rounds and branch.rounds[0].start < message.index):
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
    return _stretches_gone(path, branch)


def _proven_link(tree: Tree, branch: Branch, start: int) -> dict[Message, tuple[str, ...]]:
    """Among strangers, only a reply that proves the conversation and has moved says what a compaction replaced.

    The link is put on that reply: others may open with the same summary.
    """
    for message in branch.messages[start:]:
        node = tree.nodes.get(message.uuid)
        parent = branch.messages[message.index - 1].uuid if message.index else None
        if node and node.parent != parent and proves(tree, node, message.facts):
            path = tree.path(node.parent)
            if any(each.response and each.uuid not in branch.by_uuid for each in path):
                return {message: _stretches_gone(path, branch)}
    return {}


def _stretches_gone(path: list[Node], branch: Branch) -> tuple[str, ...]:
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
        # The label only says where to look, so a long id need not be a random one.
        long = any(len(call.id) >= LONG_ID for call in first.facts.calls)
        return first.index, chain("lineage", first.facts.digest if long else first.uuid)
    return -1, ""
