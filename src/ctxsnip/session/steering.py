"""What people see of a conversation, and how they overrule it."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ctxsnip.core.entries import Boundary, Change, Edit
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.facts import Side
from ctxsnip.core.ids import short_id
from ctxsnip.core.tree import Node, Tree
from ctxsnip.core.view import View, relink
from ctxsnip.engine import snip
from ctxsnip.engine.arguments import Wanted
from ctxsnip.engine.edits import NOTHING
from ctxsnip.session.conversation import Conversation


@dataclass(frozen=True, slots=True)
class Record:
    """A message's place and fate. `Session.read` gives its content."""

    uuid: str
    # For a message in view, its nearest ancestor in view.
    parent_uuid: str | None
    side: Side
    timestamp: str
    tokens: int
    typed: bool
    # The first message of its round, if it is in one.
    round_uuid: str
    # The uuid of the boundary that took it, or "client" where the client's own compaction did.
    removed_by: str | None
    cleared: bool
    pinned: bool
    relinked: bool

    @property
    def id(self) -> str:
        return short_id(self.uuid)


@dataclass(frozen=True, slots=True)
class Snipped:
    # None if nothing could go. The text then says why.
    boundary: Edit | None
    text: str


def view_at_tip(tree: Tree) -> View:
    return tree.inherited((node.uuid, "") for node in reversed(tree.path(tree.tip)))


def records(tree: Tree) -> list[Record]:
    """Return the whole history, from the log's index alone."""
    earlier, path = tree.ancestors(tree.tip)
    view = view_at_tip(tree)
    gone = dict.fromkeys((node.uuid for node in earlier), "client") | view.removed | view.summarised
    moved = relink({node.uuid: node.parent for node in path}, gone, (n.uuid for n in path if n.uuid not in gone))

    def record(node: Node) -> Record:
        uuid = node.uuid
        return Record(
            uuid, moved.get(uuid, node.parent), node.side, node.timestamp, node.tokens, node.typed, node.round,
            gone.get(uuid), uuid in view.cleared, uuid in view.pinned, uuid in moved,
        )  # fmt: skip

    return (
        [record(node) for node in sorted([*earlier, *path], key=lambda node: node.order)]
        if earlier
        else [*map(record, path)]
    )


def snip_by_hand(conversation: Conversation, wanted: Wanted) -> Snipped:
    def cut() -> Snipped:
        situation = conversation.current(waiting=True)
        selection = snip.select(situation, wanted, "user")
        change = selection.change("user", "the user asked for it")
        if not change.removed_uuids and not change.cleared:
            return Snipped(None, snip.explain(situation, selection, change, 0, ""))
        when = "from the next request on" if situation.open_thinking is None else "once this turn has ended"
        edit, after = conversation.commit(situation, change)
        return Snipped(edit, snip.explain(after, selection, change, edit.snip_metadata.tokens_freed, when))

    with conversation.working():
        return conversation.racing(cut)


def undo(conversation: Conversation, name: str | None) -> Boundary:
    """Undo the boundary with this uuid, uuid prefix or short id; by default the latest."""

    def restore() -> Boundary:
        situation = conversation.current(waiting=True)
        cuts = conversation.tree.boundaries(situation.view.id)
        named = [cut for cut in cuts if cut.uuid.startswith(name) or short_id(cut.uuid) == name] if name else cuts[-1:]
        if len(named) != 1:
            problem = "names more than one cut" if named else "names no cut that is in force"
            raise CtxsnipError(f"{name!r} {problem}." if name else "There is no cut to undo.")
        conversation.commit(situation, _by_user("the user undid a cut", undoes=(named[0].uuid,)))
        return named[0]

    with conversation.working():
        conversation.unfree()
        return conversation.racing(restore)


def pin(conversation: Conversation, names: Sequence[str], *, pinned: bool = True) -> list[str]:
    """Pin or unpin whole rounds, and return their messages' uuids. Pinning what was removed brings it back."""

    def change() -> list[str]:
        situation = conversation.current(waiting=True)
        ids, uuids = snip.Ids(situation), list[str]()
        for name in names:
            if isinstance(step := ids.find(name, visible=False), str):
                raise CtxsnipError(f"Nothing was changed: {step}.")
            uuids += [each.uuid for each in (step.rounds[0].steps if step.rounds else [step])]
        if not uuids:
            raise CtxsnipError("Name at least one message.")
        field = "pinned_uuids" if pinned else "unpinned_uuids"
        conversation.commit(situation, _by_user(f"the user {field.removesuffix('_uuids')} it", **{field: tuple(uuids)}))
        return uuids

    with conversation.working():
        conversation.unfree()
        return conversation.racing(change)


def _by_user(reason: str, **fields: tuple[str, ...]) -> Change:
    return replace(NOTHING, trigger="user", reason=reason, **fields)
