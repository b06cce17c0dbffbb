"""Give incoming messages their identity.

A uuid is a hash of the parent's uuid and the content. But clients rewrite their own history: they clear an old
result, fold a system message into a reminder, or replay the last exchange after a summary. So a message that the
hash does not find is looked for by its call ids, and keeps the uuid, the tag and the removal that it had.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Raw

from ctxsnip.core.branch import Branch, Step
from ctxsnip.core.codec import Payload, as_bytes
from ctxsnip.core.entries import HELD, Message
from ctxsnip.core.facts import Facts
from ctxsnip.core.ids import chain, derive_uuid
from ctxsnip.core.tree import Node, Tree

# Providers' call ids are long and random. Short ones are counters, which another branch may use again.
UNIQUE_ID = 16
# Whose messages they are. A model's are new, and no rewrites. A log that is known only by its opening may hold a
# stranger's conversation too, so there a likeness proves nothing, and only a unique id does.
Origin = Literal["own", "errand", "stranger", "model"]


def alias_of(branch: Branch, facts: Facts, before: int) -> str:
    """Return what stays the same when a client rewrites this message, which follows `before` steps."""
    if facts.side == "assistant" and facts.calls:
        return chain("calls", " ".join(f"{call.id} {call.name}" for call in facts.calls))[:20]
    if facts.side == "user" and facts.results:
        caller = branch.by_call.get(facts.results[0].call_id)
        return chain(caller.uuid, " ".join(result.call_id for result in facts.results))[:20] if caller else ""
    if facts.side == "assistant":
        for index in range(before - 1, -1, -1):
            earlier = branch.steps[index]
            if earlier.facts.side == "assistant" and not earlier.facts.silent:
                return chain(earlier.uuid, facts.digest)[:20]
    return ""


def _rewritten(tree: Tree, branch: Branch, facts: Facts, among_strangers: bool) -> Node | None:
    node = tree.nodes.get(tree.aliases.get(alias_of(branch, facts, len(branch.steps)), ""))
    if node is None or node.uuid in branch.by_uuid:
        return None
    ids = [*(call.id for call in facts.calls), *(result.call_id for result in facts.results)]
    if ids and min(map(len, ids)) >= UNIQUE_ID:
        return node
    if not among_strangers and (not facts.calls or facts.digest in node.versions):
        return node
    # The client's echo of the newest response, with its arguments tidied.
    return node if node.parent == branch.tip and tree.responses and node.response is tree.responses[-1] else None


def extend(tree: Tree, branch: Branch, described: Sequence[tuple[Payload, Facts]], origin: Origin = "own") -> None:
    """Append messages to a branch, under the uuids that the tree knows them by."""
    replied = max((at for at, (_, facts) in enumerate(described) if facts.side == "assistant"), default=-1)
    for at, (source, facts) in enumerate(described):
        uuid = derive_uuid(branch.tip, facts.digest)
        while uuid in branch.by_uuid:  # a moved message took this uuid along
            uuid = derive_uuid(uuid, facts.digest)
        # Results that no reply follows yet are new: someone else may have made the very same call, under the same id.
        # An errand is never logged, though, and its last result is an old one with the errand's words added.
        new = origin == "model" or (at > replied and origin != "errand")
        node = tree.nodes.get(uuid) or (None if new else _rewritten(tree, branch, facts, origin == "stranger"))
        if node:
            branch.append(Step(node.uuid, source, facts, node.tagged, tree.response_of(node.uuid, facts.thinking)))
        else:
            branch.append(Step(uuid, source, facts))


def give_tags(tree: Tree, branch: Branch, start: int, *, added_tools: bool) -> None:
    """Tag the new messages from `start` on, but not where that would void thinking made without ctxsnip."""
    steps = branch.steps[start:]
    foreign = [step.index for step in steps if step.facts.thinking and step.facts.thinking not in tree.signed]
    if foreign and not added_tools and not any(step.tagged for step in branch.steps[: foreign[-1]]):
        steps = branch.steps[foreign[-1] :]
    for step in steps:
        if step.uuid not in tree.nodes:
            step.tagged = step.taggable


def entries_for(tree: Tree, branch: Branch, start: int, stamp: str) -> list[Message]:
    """Return what the log lacks of the steps from `start` on: new messages, and those rewritten or moved."""
    entries: list[Message] = []
    for step in branch.steps[max(0, min(start, len(branch.steps) - 1)) :]:
        facts, node = step.facts, tree.nodes.get(step.uuid)
        parent = branch.steps[step.index - 1].uuid if step.index else None
        # The log ends where the conversation stands, so after a rewind it names that message again.
        is_new_tip = step.uuid == branch.tip and (bool(entries) or tree.tip != step.uuid)
        if node and node.parent == parent and node.digest == facts.digest and not is_new_tip:
            continue
        entries.append(
            Message(
                type=facts.side,
                uuid=step.uuid,
                parent_uuid=parent,
                timestamp=stamp,
                digest=facts.digest,
                tokens=facts.tokens,
                alias=alias_of(branch, facts, step.index),
                round_uuid=step.rounds[0].steps[0].uuid if step.rounds else "",
                typed=facts.typed,
                tagged=step.tagged,
                continues=() if node else _replaced_history(tree, branch, step),
                message=HELD if node and facts.digest in node.versions else Raw(as_bytes(step.source)),
            )
        )
    return entries


def _replaced_history(tree: Tree, branch: Branch, step: Step) -> tuple[str, ...]:
    """Return where each stretch ends that this message is the summary of. The client may have kept some between."""
    if not tree.nodes or (branch.rounds and branch.rounds[0].start < step.index):
        return ()
    # A summary in words that we do not know shows in that the history now starts with a later call.
    replays = step.facts.typed and any(
        each.uuid in tree.nodes and each.facts.calls for first in branch.rounds[:1] for each in first.steps
    )
    if not step.facts.summary and not replays:
        return ()
    path = tree.path(tree.tip)
    if not step.facts.summary and not _dropped_a_reply(path, branch):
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
        first = next((step for step in each.steps if not step.facts.silent), each.steps[0])
        unique = any(len(call.id) >= UNIQUE_ID for call in first.facts.calls)
        return first.index, chain("lineage", first.facts.digest if unique else first.uuid)
    return -1, ""
