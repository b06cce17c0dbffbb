"""A conversation as people read it: round by round, each with its fate, and each cut where it was made."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ctxsnip.conversation.reader import Reader, Record, summary_in
from ctxsnip.core.codec import Json, as_value, dumps
from ctxsnip.core.entries import Boundary
from ctxsnip.core.facts import OUTPUT, Part
from ctxsnip.core.ids import short_id
from ctxsnip.reports import wording

# A message's parts, each with whether the model still gets it.
Shown = list[tuple[Part, bool]]
_CHOOSERS = {"user": "you", "model": "the model"}


@dataclass(frozen=True, slots=True)
class Cut:
    boundary: Boundary
    undone: bool = False

    @property
    def id(self) -> str:
        return short_id(self.boundary.uuid)

    @property
    def chooser(self) -> str:
        return _CHOOSERS.get(self.boundary.snip_metadata.trigger, "ctxsnip")

    @property
    def results_cleared(self) -> int:
        return self.boundary.snip_metadata.results_cleared

    @property
    def summary(self) -> str:
        """What the model gets in place of the messages, if the cut is a summary."""
        return summary_in(self.boundary)

    @property
    def extent(self) -> str:
        removed, cleared = len(self.boundary.snip_metadata.removed_uuids), self.results_cleared
        said = [f"{wording.count(removed, 'message')} removed"] if removed or not cleared else []
        if cleared:
            said.append(f"{wording.count(cleared, 'result')} cleared")
        return ", ".join(said)

    def line(self) -> str:
        change = self.boundary.snip_metadata
        freed = f"{change.tokens_freed:,} tokens freed" if change.tokens_freed >= 0 else "no tokens freed"
        thinking = f" ({change.thinking_dropped:,} of thinking)" if change.thinking_dropped else ""
        why = f": {' '.join(change.reason.split())}" if change.reason else ""
        name = f"{self.id} (undone)" if self.undone else self.id
        return f"cut {name}: {self.extent}, {freed}{thinking}, chosen by {self.chooser}{why}"

    def as_json(self) -> Json:
        change = self.boundary.snip_metadata
        return {
            "id": self.id,
            "uuid": self.boundary.uuid,
            "after": self.boundary.parent_uuid,
            "timestamp": self.boundary.timestamp,
            "trigger": change.trigger,
            "reason": change.reason,
            "messages_removed": len(change.removed_uuids),
            "results_cleared": self.results_cleared,
            "tokens_freed": change.tokens_freed,
            "thinking_dropped": change.thinking_dropped,
            "undone": self.undone,
            "summary": self.summary or None,
        }


@dataclass(slots=True)
class Group:
    """A round, or a message that is in none: what can be snipped or pinned."""

    records: list[Record]
    # The cuts that were made right after it.
    cuts: list[Cut] = field(default_factory=list)

    @property
    def uuid(self) -> str:
        """The message whose id a model knows it by."""
        return self.records[-1].uuid

    @property
    def key(self) -> str:
        """Its first message, which stays the same as its results come in."""
        return self.records[0].uuid

    @property
    def removed_by(self) -> str | None:
        return self.records[0].removed_by

    @property
    def cleared(self) -> bool:
        return any(record.cleared for record in self.records)

    @property
    def pinned(self) -> bool:
        return any(record.pinned for record in self.records)


class Scrollback:
    """Built from the log's index. No message is read until it is asked for."""

    def __init__(self, reader: Reader, *, branches: bool = False) -> None:
        self._reader, self.standing = reader, reader.standing()
        in_force = {cut.uuid for cut in self.standing.in_force}
        self.cuts = [Cut(each, undone=each.uuid not in in_force) for each in self.standing.cuts]
        self._scale = self.standing.responses[-1].scale if self.standing.responses else 1.0
        made_at: dict[str | None, list[Cut]] = defaultdict(list)
        for cut in self.cuts:
            made_at[cut.boundary.parent_uuid].append(cut)
        self.groups: list[Group] = []
        place = None
        for record in reader.records(branches=branches):
            if record.round_uuid and place == (record.round_uuid, record.removed_by):
                self.groups[-1].records.append(record)
            else:
                self.groups.append(Group([record]))
            place = record.round_uuid, record.removed_by
            self.groups[-1].cuts += made_at.pop(record.uuid, ())
        if self.groups:  # the client has since dropped the messages that these were made at
            self.groups[-1].cuts += (cut for cuts in made_at.values() for cut in cuts)

    def tokens(self, *records: Record) -> int:
        """Estimates, corrected by reported usage as a cut's figure is."""
        return round(self._scale * sum(record.tokens for record in records))

    def read(self, groups: Sequence[Group]) -> Iterator[tuple[Group, list[tuple[Record, Shown]]]]:
        """Yield each group with its messages' parts, from before any shortening by the client."""
        parts = self._reader.parts([record for group in groups for record in group.records])
        for group in groups:
            yield group, [(record, next(parts)) for record in group.records]

    def as_json(self) -> Json:
        reader = self._reader
        contents = reader.read([record for group in self.groups for record in group.records])
        messages = [
            {
                "id": record.id,
                "uuid": record.uuid,
                "side": record.side,
                "typed": record.typed,
                "timestamp": record.timestamp,
                "tokens": self.tokens(record),
                "removed_by": record.removed_by,
                "cleared": record.cleared,
                "pinned": group.pinned,
                "message": next(contents),
            }
            for group in self.groups
            for record in group.records
        ]
        cuts = [cut.as_json() for cut in self.cuts]
        return {"id": reader.key, "dialect": reader.dialect.name, "messages": messages, "boundaries": cuts}


def model_view_as_json(reader: Reader) -> Json:
    """What ctxsnip added, such as a notice, has no id."""
    view = reader.model_view()
    messages = [
        {
            "id": short_id(each.uuid) if each.uuid else None,
            "uuid": each.uuid,
            "side": each.side,
            "tokens": round(each.tokens * view.scale),
            "message": as_value(each.payload),
        }
        for each in view.messages
    ]
    return {"id": reader.key, "dialect": reader.dialect.name, "tokens": view.size, "messages": messages}


def speaker(side: str, parts: Sequence[Part]) -> str:
    """A user message that holds a tool's output, and nothing of a person's, is the tool's."""
    said = [part for part in parts if part.kind != "instructions"]
    return "tool" if said and all(part.call_id == OUTPUT for part in said) else side


def text_of(part: Part) -> str:
    """Return a part as people read it: a call's arguments by name, and no base64."""
    if part.kind == "media":
        return f"[{part.name or 'media'}, {wording.disk(len(part.text) * 0.75)}]"
    if part.kind == "call" and part.arguments:
        values = (
            (name, each if isinstance(each, str) else dumps(each).decode()) for name, each in part.arguments.items()
        )
        return "\n".join(f"{name}: {value}" for name, value in values)
    return part.text
