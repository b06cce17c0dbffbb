"""From a proposed change to the edit that is logged."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from ctxsnip.core.branch import Round
from ctxsnip.core.codec import Json
from ctxsnip.core.entries import (
    Boundary,
    Change,
    CompactBoundary,
    Compaction,
    Edit,
    PendingSnip,
    Segment,
    Trigger,
    timestamp,
)
from ctxsnip.core.ids import derive_uuid, digest, short_id
from ctxsnip.engine.situation import Situation

NOTHING = Change(removed_uuids=(), tokens_freed=0, trigger="auto")
# Clearing a result that is no longer than this would save next to nothing.
SHORT_RESULT = 60


def proposal(
    trigger: Trigger,
    reason: str,
    rounds: Iterable[Round] = (),
    *,
    cleared: Mapping[str, dict[str, str]] | None = None,
    notes: Mapping[str, str] | None = None,
) -> Change:
    """Propose to remove rounds. One whose results hold instructions stays, with all else in them cleared."""
    removed: list[str] = []
    texts = dict(cleared or {})
    for each in rounds:
        if each.instructs:
            texts |= placeholders(each)
        else:
            removed += [message.uuid for message in each.messages]
    return replace(
        NOTHING, trigger=trigger, reason=reason, removed_uuids=tuple(removed), cleared=texts, notes=dict(notes or {})
    )


def placeholders(each: Round, *, can_recall: bool = True) -> dict[str, dict[str, str]]:
    """Return the texts that stand for a round's results once they are cleared."""
    texts: dict[str, dict[str, str]] = {}
    for message in each.messages:
        for result in message.facts.results if message.facts.side == "user" else ():
            if result.tokens - result.instruction_tokens > SHORT_RESULT:
                way_back = f"; recall id {short_id(message.uuid)} to read it" if can_recall else ""
                texts.setdefault(message.uuid, {})[result.call_id] = f"[Result removed by ctxsnip{way_back}]"
    return texts


def with_snips(situation: Situation, change: Change | None, snips: Sequence[PendingSnip]) -> Change:
    """Add the model's pending snips to a cut. What has been pinned or removed since they were made is left out."""
    change = change or replace(NOTHING, trigger="model", reason="the model asked for it")
    view, messages = situation.view, situation.branch.by_uuid

    def goes(uuid: str) -> bool:
        return uuid in messages and uuid not in view.pinned and not view.hides(uuid)

    removed = [*change.removed_uuids, *(uuid for pending in snips for uuid in pending.removed_uuids if goes(uuid))]
    cleared = {uuid: texts for pending in snips for uuid, texts in pending.cleared.items() if goes(uuid)}
    return replace(
        change,
        removed_uuids=tuple(dict.fromkeys(removed)),
        cleared=cleared | change.cleared,
        fired_snips=tuple(pending.uuid for pending in snips),
    )


def merged(changes: Sequence[Change]) -> Change:
    """Return one cut that does what these do one after another."""
    cleared: dict[str, dict[str, str]] = {}
    for change in changes:
        for uuid, texts in change.cleared.items():
            cleared[uuid] = cleared.get(uuid, {}) | texts
    return replace(
        changes[0],
        removed_uuids=tuple(uuid for change in changes for uuid in change.removed_uuids),
        cleared=cleared,
        notes={uuid: text for change in changes for uuid, text in change.notes.items()},
    )


def seal(situation: Situation, change: Change, preserved: Segment | None = None) -> tuple[Edit, Situation]:
    """Complete and measure a change. Return its edit, and the situation once that applies."""
    cuts = bool(change.removed_uuids or change.cleared or change.notes)
    if cuts or change.undoes:
        change = _tidied(situation, change)
    anchor, previous = situation.branch.tip, situation.view.id
    uuid = derive_uuid(previous, f"{anchor}{digest(change)}")
    made: Json = {"uuid": uuid, "parent_uuid": anchor, "timestamp": timestamp(situation.now), "previous": previous}
    edit: Edit
    if preserved:
        compaction = Compaction(preserved, situation.size, "auto")
        edit = CompactBoundary(**made, snip_metadata=change, compact_metadata=compaction)
    else:
        edit = (Boundary if cuts else Edit)(**made, snip_metadata=change)

    before = situation.layout.end
    view = situation.tree.rebuilt(previous, edit) if change.undoes else situation.view.after([edit])
    after = situation.under(view)
    end = after.layout.end
    freed = round((before.tokens - end.tokens) * situation.scale)
    dropped = round(max(0, before.thinking_tokens - end.thinking_tokens) * situation.scale)
    edit = replace(edit, snip_metadata=replace(change, tokens_freed=freed, thinking_dropped=dropped))
    return edit, after


def _tidied(situation: Situation, change: Change) -> Change:
    """What follows a cut is written afresh anyway, so there old nudges go and missing tags come."""
    view, messages = situation.view, situation.branch.by_uuid
    touched = [*change.removed_uuids, *change.cleared, *change.notes]
    for uuid in change.undoes:
        touched += situation.tree.edits[uuid].snip_metadata.removed_uuids
    first = min((messages[uuid].index for uuid in touched if uuid in messages), default=len(messages))
    untagged = [
        message.uuid
        for message in situation.branch.messages[first:]
        if not message.tagged and message.uuid not in view.tagged and message.taggable
    ]
    spent = {uuid: "" for uuid in view.nudges if uuid in messages and messages[uuid].index >= first - 1}
    tagged = tuple(untagged) if situation.can_snip else ()
    return replace(change, tagged_uuids=tagged, nudges=spent | change.nudges)
