"""A conversation's cuts, one line each."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from ctxsnip.conversation.reader import COMPACTED, REWOUND, Reader, Record, Standing
from ctxsnip.core.codec import Json
from ctxsnip.core.entries import Boundary, seconds
from ctxsnip.reports import wording
from ctxsnip.reports.scrollback import Cut


class Made(NamedTuple):
    cut: Cut
    # Only a cut in force can be undone. The client has since "compacted", or "rewound", what the last two took.
    state: Literal["in force", "undone", "compacted", "rewound"]

    def as_json(self) -> Json:
        return self.cut.as_json() | {"state": self.state}


def cuts_of(reader: Reader) -> list[Made]:
    return cuts_in(reader.standing(), reader.records())


def cuts_in(standing: Standing, records: Iterable[Record]) -> list[Made]:
    """Return every cut in the log, oldest first."""
    cuts = [edit for edit in standing.edits.values() if isinstance(edit, Boundary)]
    fates = {record.uuid: record.removed_by for record in records if record.removed_by != REWOUND}
    undone = {uuid for edit in standing.edits.values() for uuid in edit.snip_metadata.undoes}
    in_force = {cut.uuid for cut in standing.in_force}

    def made(cut: Boundary) -> Made:
        change = cut.snip_metadata
        if cut.uuid in undone and cut.uuid not in in_force:
            return Made(Cut(cut, undone=True), "undone")
        found = {fates[uuid] for uuid in (*change.removed_uuids, *change.cleared, *change.notes) if uuid in fates}
        if cut.uuid in in_force and found - {COMPACTED}:
            return Made(Cut(cut), "in force")
        return Made(Cut(cut), "compacted" if found == {COMPACTED} else "rewound")

    return [made(cut) for cut in cuts]


def cells(made: Made, now: float) -> tuple[str, ...]:
    """Return a cut's id, age, state, tokens freed, chooser, extent and reason."""
    cut, change = made.cut, made.cut.boundary.snip_metadata
    when, freed = wording.ago(now - seconds(cut.boundary.timestamp)), wording.tokens(change.tokens_freed)
    return cut.id, when, made.state, freed, cut.chooser, cut.extent, " ".join(change.reason.split())


def lines(cuts: Sequence[Made], now: float) -> Iterator[str]:
    for name, when, state, freed, chooser, extent, _ in (cells(each, now) for each in cuts):
        yield f"{name} · {when} · {extent} · {freed} tokens freed · by {chooser} · {state}"
