"""From a proposed change to the edit that is logged."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from ctxsnip.core.branch import Message, Round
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
    Voice,
    timestamp,
)
from ctxsnip.core.facts import CHANGED_LINES, OUTPUT, WHOLE
from ctxsnip.core.ids import derive_uuid, digest, short_id
from ctxsnip.core.view import View
from ctxsnip.dialects.authors import typed_in
from ctxsnip.dialects.text_agents import lead_in
from ctxsnip.engine import lines
from ctxsnip.engine.notes import gaps, is_summary, place, quotes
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
    """Propose to remove rounds. One whose results hold instructions or a person's words stays, cleared of all else."""
    removed: list[str] = []
    texts = dict(cleared or {})
    for each in rounds:
        if each.stays:
            texts |= placeholders(each.messages)
        else:
            removed += [message.uuid for message in each.messages]
    return replace(
        NOTHING, trigger=trigger, reason=reason, removed_uuids=tuple(removed), cleared=texts, notes=dict(notes or {})
    )


def placeholder(uuid: str, call_id: str, *, can_recall: bool = True) -> str:
    way_back = f"; recall id {short_id(uuid)} to read it" if can_recall else ""
    if call_id == CHANGED_LINES:
        return f"[Changed lines removed by ctxsnip{way_back}. Older copies of the file are out of date]"
    return f"[{'Tool output' if call_id == OUTPUT else 'Result'} removed by ctxsnip{way_back}]"


def placeholders(messages: Iterable[Message], *, can_recall: bool = True) -> dict[str, dict[str, str]]:
    """Return the texts that stand for what tools wrote in these messages, once that is cleared."""
    texts: dict[str, dict[str, str]] = {}
    for message in messages:
        for call_id, tokens in message.clearable().items():
            if tokens > SHORT_RESULT:
                texts.setdefault(message.uuid, {})[call_id] = placeholder(message.uuid, call_id, can_recall=can_recall)
    return texts


def _overlaid(*layers: Mapping[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    cleared: dict[str, dict[str, str]] = {}
    for layer in layers:
        for uuid, texts in layer.items():
            cleared[uuid] = cleared.get(uuid, {}) | texts
    return cleared


def of_snips(situation: Situation, snips: Sequence[PendingSnip]) -> Change:
    """Propose the model's pending snips. What has been pinned or removed since they were made is left out."""
    view, messages = situation.view, situation.branch.by_uuid

    def goes(uuid: str) -> bool:
        return uuid in messages and uuid not in view.pinned and not view.hides(uuid)

    asked = (uuid for pending in snips for uuid in pending.removed_uuids if goes(uuid))
    removed = (uuid for uuid in asked if not any(one.stays for one in messages[uuid].rounds))
    cleared = {uuid: texts for pending in snips for uuid, texts in pending.cleared.items() if goes(uuid)}
    change = replace(
        proposal("model", "the model asked for it", cleared=cleared),
        removed_uuids=tuple(dict.fromkeys(removed)),
        fired_snips=tuple(pending.uuid for pending in snips),
    )
    # An open loop in manual mode needs its first thinking, so of that round only the results go.
    opening = situation.branch.messages[situation.open_thinking] if situation.open_thinking is not None else None
    return _sparing(situation, change, opening.rounds) if opening and opening.uuid in change.removed_uuids else change


def merged(changes: Sequence[Change]) -> Change:
    """Return one cut that does what these do one after another."""
    return replace(
        changes[0],
        removed_uuids=tuple(dict.fromkeys(uuid for change in changes for uuid in change.removed_uuids)),
        cleared=_overlaid(*(change.cleared for change in changes)),
        notes={uuid: text for change in changes for uuid, text in change.notes.items()},
    )


def seal(situation: Situation, change: Change, preserved: Segment | None = None) -> tuple[Edit, Situation]:
    """Complete and measure a change. Return its edit, and the situation once that applies."""
    cuts = _cuts(change)
    if cuts:
        change = _regrouped(situation, change)
        change = _shedding(situation, _by_author(situation, _voiced(situation, change)))
        cuts = _cuts(change)  # all of it may have had to stay
    elif change.undoes or change.pinned_uuids:
        change = _restoring(situation, change)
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
    after = situation.under(_view_after(situation, edit))
    end = after.layout.end
    freed = round((before.tokens - end.tokens) * situation.scale)
    lost = before.thinking_tokens - end.thinking_tokens
    if change.trigger == "user":  # an undo may bring old thinking back, which must not hide that the newest goes
        kept = {piece.message for piece in after.layout.pieces if piece.thinking}
        lost = sum(piece.thinking for piece in situation.layout.pieces if piece.message not in kept)
    dropped = round(max(0, lost) * situation.scale)
    edit = replace(edit, snip_metadata=replace(change, tokens_freed=freed, thinking_dropped=dropped))
    return edit, after


def _cuts(change: Change) -> bool:
    return bool(change.removed_uuids or change.cleared or change.notes)


def _view_after(situation: Situation, edit: Edit) -> View:
    view = situation.view
    return situation.tree.rebuilt(view.id, edit) if edit.snip_metadata.undoes else view.after([edit])


def _draft(situation: Situation, change: Change) -> View:
    """Return the view that a change would give, as far as it is worked out."""
    return _view_after(situation, Edit(uuid="", parent_uuid=None, timestamp="", previous=None, snip_metadata=change))


def _regrouped(situation: Situation, change: Change) -> Change:
    if not (situation.view.notes or change.notes):
        return change
    notes = lines.regrouped(situation, _draft(situation, change), _first_touched(situation, change))
    return _with_notes(situation, change, notes)


def _with_notes(situation: Situation, change: Change, notes: dict[str, str]) -> Change:
    standing = situation.view.notes
    notes = {uuid: text for uuid, text in (change.notes | notes).items() if text != standing.get(uuid, "")}
    return replace(change, notes=notes)


def _restoring(situation: Situation, change: Change) -> Change:
    """Withdraw what notices say of the rounds that come back."""
    view, messages = _draft(situation, change), situation.branch.by_uuid
    back = [uuid for uuid in situation.view.removed.keys() - view.removed.keys() if uuid in messages]
    notes = lines.without(view, back)
    if back:
        view = _draft(situation, replace(change, notes=notes))
        notes |= lines.regrouped(
            situation,
            view,
            min(_first_touched(situation, change), *(messages[uuid].index for uuid in back)),
            restores=True,
        )
    return replace(change, notes=notes, voices={uuid: "tool" for uuid, text in notes.items() if quotes(text)})


def _shedding(situation: Situation, change: Change) -> Change:
    """Where the provider would take it back, only old thinking goes, and only from what is written afresh."""
    if situation.layout.rules.binds:
        return change
    view, going = situation.view, set(change.removed_uuids)
    old = situation.branch.messages[_first_touched(situation, change) : situation.thinking_stays_from]
    uuids = (each.uuid for each in old if each.facts.thinking and not view.hides(each.uuid))
    return replace(change, shed_uuids=tuple(uuid for uuid in uuids if uuid not in going and uuid not in view.shed))


def _first_touched(situation: Situation, change: Change) -> int:
    messages = situation.branch.by_uuid
    touched = [*change.removed_uuids, *change.cleared, *change.notes]
    for uuid in change.undoes:
        undone = situation.tree.edits[uuid].snip_metadata
        touched += [*undone.removed_uuids, *undone.notes]
    return min((messages[uuid].index for uuid in touched if uuid in messages), default=len(messages))


def _voiced(situation: Situation, change: Change) -> Change:
    """Keep every note that quotes out of the user's voice, and keep the rounds that must carry them.

    An older log has such notes on the user's side. They move where this cut rewrites their place anyway.
    """
    view, messages, first = situation.view, situation.branch.by_uuid, _first_touched(situation, change)
    quoting = {uuid: text for uuid, text in (view.notes | change.notes).items() if uuid in messages and quotes(text)}
    standing = {uuid: voice for uuid, voice in view.voices.items() if uuid in quoting and uuid not in change.notes}
    voices: dict[str, Voice] = {
        uuid: "tool" for uuid in quoting if uuid not in standing and messages[uuid].index >= first
    }
    in_results = {uuid: quoting[uuid] for uuid, voice in (standing | voices).items() if voice != "model"}
    if not in_results:
        return change
    carriers, stranded = place(situation, set(change.removed_uuids), in_results)
    # A model wrote the summary, so with no result to hold it, it can be the model's. A notice waits for one.
    voices |= {uuid: "model" for uuid in stranded if is_summary(quoting[uuid])}
    voices |= {uuid: "later" for uuid in stranded if voices.get(uuid) == "tool"}
    change = _sparing(situation, change, carriers)
    if carriers:
        spared = (message.uuid for each in carriers for message in each.messages)
        change = _with_notes(situation, change, lines.without(_draft(situation, change), spared))
    reworded: dict[str, Voice] = {uuid: "tool" for uuid, text in change.notes.items() if quotes(text)}
    kept = view.notes | change.notes
    return replace(change, voices={uuid: voice for uuid, voice in (reworded | voices).items() if kept.get(uuid)})


def _sparing(situation: Situation, change: Change, rounds: Iterable[Round]) -> Change:
    """Clear the results of these rounds, and do not remove them."""
    staying = {message.uuid: message for each in rounds for message in each.messages}
    cleared = situation.view.cleared
    fresh = [message for uuid, message in staying.items() if cleared.get(uuid, {}).keys() <= {CHANGED_LINES}]
    return replace(
        change,
        removed_uuids=tuple(uuid for uuid in change.removed_uuids if uuid not in staying),
        cleared=_overlaid(placeholders(fresh, can_recall=situation.can_recall), change.cleared),
    )


def _by_author(situation: Situation, change: Change) -> Change:
    """Write down what else goes and stays in the messages that a cut touches. A logged cut then never changes."""
    messages, going = situation.branch.by_uuid, set(change.removed_uuids)
    # A proposal words the results of all its rounds, in case one has to stay as a carrier.
    cleared = {
        uuid: _with_answers(situation, messages.get(uuid), texts)
        for uuid, texts in change.cleared.items()
        if uuid not in going
    }
    outputs = {uuid: {OUTPUT: ""} for uuid in change.removed_uuids if uuid in messages and messages[uuid].facts.output}
    # With the reply to it gone, a system message that has expired would come after the newest prompt, and apply again.
    expired = []
    if going and any(message.facts.expires for message in situation.branch.messages):
        spent = (each for gap in gaps(situation, going) for each in gap.messages if each.index < gap.last_reply)
        expired = [each.uuid for each in spent if each.facts.expires and situation.is_visible(each)]
    removed = tuple(dict.fromkeys([*change.removed_uuids, *expired]))
    plain = (uuid for uuid in (*cleared, *outputs) if uuid in messages and messages[uuid].facts.plain_output)
    whole = {uuid: {WHOLE: ""} for uuid in plain}
    lines_gone = _changed_lines(situation, going)
    return replace(change, removed_uuids=removed, cleared=_overlaid(cleared, outputs, whole, lines_gone))


def _changed_lines(situation: Situation, going: set[str]) -> dict[str, dict[str, str]]:
    """The client's note of a changed file outlives the round that it came after, but the lines in it do not."""
    messages, view = situation.branch.by_uuid, situation.view
    rounds = dict.fromkeys(each for uuid in going if uuid in messages for each in messages[uuid].rounds[:1])
    return {
        one.uuid: {CHANGED_LINES: placeholder(one.uuid, CHANGED_LINES, can_recall=situation.can_recall)}
        for each in sorted(rounds, key=lambda each: each.start)
        if each.messages[0].uuid in going and each is not situation.branch.rounds[-1]
        for one in (*each.messages, *each.followers)
        if one.facts.changed_lines > SHORT_RESULT
        and CHANGED_LINES not in view.cleared.get(one.uuid, ())
        and not situation.why_held([one], "auto")
    }


def _with_answers(situation: Situation, message: Message | None, texts: dict[str, str]) -> dict[str, str]:
    """Put a person's words after the placeholder of the result that they were in, and an agent's lead-in before."""
    texts = dict(texts)
    if message and message.facts.plain_output and texts.get(OUTPUT):
        opening = lead_in(next((part.text for part in situation.parts(message) if part.kind == "result"), ""))
        texts[OUTPUT] = opening + texts[OUTPUT].removeprefix(opening)
    for part in situation.parts(message) if message and message.holds_answer else ():
        if part.kind == "result" and part.call_id in texts and part.call_id != OUTPUT:
            words = typed_in(part.text)
            texts[part.call_id] += "" if texts[part.call_id].endswith(words) else f"\n\n{words}"
    return texts


def _tidied(situation: Situation, change: Change) -> Change:
    """What follows a cut is written afresh anyway, so there old nudges go and missing tags come."""
    view, messages, first = situation.view, situation.branch.by_uuid, _first_touched(situation, change)
    untagged = [
        message.uuid
        for message in situation.branch.messages[first:]
        if not message.tagged and message.facts.side == "user" and message.uuid not in view.tagged and message.taggable
    ]
    spent = {uuid: "" for uuid in view.nudges if uuid in messages and messages[uuid].index >= first - 1}
    tagged = tuple(untagged) if situation.can_snip else ()
    return replace(change, tagged_uuids=tagged, nudges=spent | change.nudges)
