"""From what is to go to the change that takes it, with the words that stand in its place."""

from collections.abc import Sequence

from msgspec.structs import replace

from ctxsnip.core.entries import Change
from ctxsnip.core.ids import short_id
from ctxsnip.engine import lines
from ctxsnip.engine.edits import proposal
from ctxsnip.engine.lines import Line
from ctxsnip.engine.notes import place
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import notices
from ctxsnip.policy.stale import Pick, Survey

# Notices list about this many rounds, and only count the older ones.
_LISTED = 100


def less_carriers(situation: Situation, survey: Survey, picks: list[Pick]) -> list[Pick]:
    """Of a round that will stay to carry a notice, only the results count. The oldest notices need no carrier."""
    whole = [pick for pick in picks if pick.whole]
    going = {message.uuid for pick in whole for message in pick.round.messages}
    notes = {pick.round.messages[0].uuid: "" for pick in whole if pick.age < _LISTED}
    carriers = place(situation, going, notes)[0] if notes else []
    return [survey.as_carrier(pick) if pick.round in carriers else pick for pick in picks]


def of_repeats(chosen: Sequence[Pick], reason: str) -> Change:
    cleared: dict[str, dict[str, str]] = {}
    for done in (done for pick in chosen for done in pick.cleared):
        cleared.setdefault(done.uuid, {})[done.id] = notices.REPEATED
    return proposal("auto", reason, cleared=cleared)


def of_picks(situation: Situation, survey: Survey, chosen: Sequence[Pick], reason: str, first: int) -> Change:
    """The request is written afresh from the position `first` on."""
    messages, view = situation.branch.by_uuid, situation.view
    # The engine may regroup and shorten the notices that a change names.
    standing = {uuid: view.notes[uuid] for uuid in view.voices if uuid in messages and messages[uuid].index >= first}
    change = proposal("auto", reason, [pick.round for pick in chosen if pick.whole], notes=standing)
    return _with_words(situation, survey, change, chosen)


def worded(situation: Situation, survey: Survey, change: Change) -> Change:
    """Give a cut that someone else has chosen the notices and placeholders of an automatic one."""
    messages, going = situation.branch.messages, set(change.removed_uuids)
    # A reply that goes with its prompt is no finding.
    chosen = [
        pick
        for pick in survey.taken_by(change)
        if pick.round.calls or not (messages[pick.start - 1].facts.typed and messages[pick.start - 1].uuid in going)
    ]
    if change.trigger == "microcompact":
        records = survey.short_records()
        kept = {
            uuid: {id: text for id, text in texts.items() if (uuid, id) not in records}
            for uuid, texts in change.cleared.items()
        }
        change = replace(change, cleared={uuid: texts for uuid, texts in kept.items() if texts})
    return _with_words(situation, survey, change, chosen)


def _with_words(situation: Situation, survey: Survey, change: Change, chosen: Sequence[Pick]) -> Change:
    cleared = {uuid: dict(texts) for uuid, texts in change.cleared.items()}
    notes, outdated = dict(change.notes), survey.outdated(chosen)
    for pick in chosen:
        warnings = {done: [*map(notices.out_of_date, outdated.get(done, ()))] for done in pick.work.uses}
        # The engine may keep a round for its result, to carry a notice.
        for done in filter(survey.frees, pick.work.uses) if pick.whole else pick.cleared:
            cleared.setdefault(done.uuid, {})[done.id] = " ".join([done.placeholder, *warnings[done]])
        if pick.whole:
            warned = [Line(short_id(done.uuid), text) for done, texts in warnings.items() for text in texts]
            rest, earlier = lines.taken_apart(situation.view.notes.get(uuid := pick.round.messages[0].uuid, ""))
            notes[uuid] = lines.put_together(rest, [*earlier, *pick.work.lines, *warned])
    return replace(change, cleared=cleared, notes=notes)
