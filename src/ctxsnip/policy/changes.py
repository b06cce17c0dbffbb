"""From what is to go to the change that takes it, with the words that stand in its place."""

from collections.abc import Sequence

from msgspec.structs import replace

from ctxsnip.core.entries import Change
from ctxsnip.core.facts import estimate_tokens
from ctxsnip.core.ids import short_id
from ctxsnip.engine import lines
from ctxsnip.engine.edits import proposal
from ctxsnip.engine.lines import Line
from ctxsnip.engine.notes import NOTICE_HEADING, is_summary, place
from ctxsnip.engine.situation import Situation
from ctxsnip.policy import notices
from ctxsnip.policy.stale import Pick, Survey

# Once notices take more than this share of the window, and this many tokens, the oldest give way to a count.
NOTICES, _LEAST_NOTICES = 0.018, 3000
# That is about this many rounds.
_LISTED = 100


def less_carriers(situation: Situation, picks: list[Pick]) -> list[Pick]:
    """Of a round that will stay to carry a notice, only the results count. The oldest notices need no carrier."""
    whole = [pick for pick in picks if pick.whole]
    going = {message.uuid for pick in whole for message in pick.round.messages}
    notes = {pick.round.messages[0].uuid: "" for pick in whole if pick.age < _LISTED}
    carriers = place(situation, going, notes)[0] if notes else []
    return [pick.as_carrier(situation.view.cleared) if pick.round in carriers else pick for pick in picks]


def of_repeats(chosen: Sequence[Pick], reason: str) -> Change:
    cleared: dict[str, dict[str, str]] = {}
    for done in (done for pick in chosen for done in pick.cleared):
        cleared.setdefault(done.uuid, {})[done.id] = notices.REPEATED
    return proposal("auto", reason, cleared=cleared)


def of_picks(situation: Situation, survey: Survey, chosen: Sequence[Pick], reason: str, first: int) -> Change:
    """The request is written afresh from the position `first` on."""
    change = proposal("auto", reason, [pick.round for pick in chosen if pick.whole])
    return _counted(situation, _with_words(situation, survey, change, chosen), first)


def worded(situation: Situation, survey: Survey, change: Change) -> Change:
    """Give a cut that someone else has chosen the notices and placeholders of an automatic one."""
    return _with_words(situation, survey, change, survey.taken_by(change))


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


def _counted(situation: Situation, change: Change, first: int) -> Change:
    """Keep the notices within their share. Only those after the cut's start can change for nothing."""
    messages = situation.branch.by_uuid
    notes = {uuid: text for uuid, text in (situation.view.notes | change.notes).items() if uuid in messages}
    listed = {uuid: text for uuid, text in notes.items() if NOTICE_HEADING in text and not is_summary(text)}
    room = max(_LEAST_NOTICES, NOTICES * situation.window) / situation.scale
    counts: dict[str, str] = {}
    for uuid in sorted(listed, key=lambda uuid: -messages[uuid].index):
        room -= estimate_tokens(listed[uuid].removeprefix(NOTICE_HEADING))
        if room < 0 and messages[uuid].index >= first:
            rest, named = lines.taken_apart(listed[uuid])
            counts[uuid] = lines.counted(rest, len({line.id for line in named}))
    return replace(change, notes=change.notes | counts)
