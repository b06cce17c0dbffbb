"""A view: which messages the model sees, and what stands in for the rest. It is a fold over a chain of edits."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

from ctxsnip.core.entries import Boundary, CompactBoundary, Edit, GivenUp, Pointer, Voice


@dataclass(frozen=True, slots=True)
class View:
    """Never changed once built: `after` returns a new one."""

    id: str | None = None
    # Message uuid to the uuid of the boundary that took it. A summary also takes typed text; a snip leaves it.
    removed: dict[str, str] = field(default_factory=dict)
    summarised: dict[str, str] = field(default_factory=dict)
    cleared: dict[str, dict[str, str]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    nudges: dict[str, str] = field(default_factory=dict)
    pointers: dict[str, Pointer] = field(default_factory=dict)
    voices: dict[str, Voice] = field(default_factory=dict)
    # The messages at which a compaction has put its summary.
    compacted: set[str] = field(default_factory=set)
    # Messages first sent without a tag, which gained one at a cut.
    tagged: set[str] = field(default_factory=set)
    # A pin holds against everyone but the user. What was restored holds against automatic cuts.
    pinned: set[str] = field(default_factory=set)
    restored: set[str] = field(default_factory=set)
    # By pinned path, the messages that are pinned for its sake.
    pinned_files: dict[str, tuple[str, ...]] = field(default_factory=dict)
    fired: set[str] = field(default_factory=set)
    # The thinking that the provider has refused, and the messages whose thinking went with a cut though it had not.
    stripped: set[str] = field(default_factory=set)
    shed: set[str] = field(default_factory=set)
    # What is given up for now, each with the edit that says so, and how often each has been.
    refused: dict[GivenUp, Edit] = field(default_factory=dict)
    refusals: dict[GivenUp, int] = field(default_factory=dict)
    windows: dict[str, int] = field(default_factory=dict)
    last_cut: Boundary | None = None
    # Nothing is cut but by the user, or to keep within the window.
    paused: bool = False

    def after(self, edits: Sequence[Edit]) -> "View":
        """Apply edits in order. An undo must come in the same call as the boundary that it undoes."""
        if not edits:
            return self
        undone = {uuid for edit in edits for uuid in edit.snip_metadata.undoes}
        cuts = [edit for edit in edits if isinstance(edit, Boundary) and edit.uuid not in undone]
        copies = {name: getattr(self, name).copy() for name in _COLLECTIONS}
        pauses = [self.paused, *(edit.snip_metadata.paused for edit in edits if edit.snip_metadata.paused is not None)]
        last_cut = cuts[-1] if cuts else self.last_cut
        view = replace(self, id=edits[-1].uuid, last_cut=last_cut, paused=pauses[-1], **copies)
        for edit in edits:
            view._apply(edit, edit.uuid in undone)
        return view

    def _apply(self, edit: Edit, undone: bool) -> None:
        change = edit.snip_metadata
        self.tagged.update(change.tagged_uuids)
        self.fired.update(change.fired_snips)
        if undone:
            self.restored.update(change.removed_uuids, change.cleared)
            return
        taken = self.summarised if isinstance(edit, CompactBoundary) else self.removed
        taken.update(dict.fromkeys(change.removed_uuids, edit.uuid))
        for uuid, texts in change.cleared.items():
            self.cleared[uuid] = self.cleared.get(uuid, {}) | texts
        for standing, texts in ((self.notes, change.notes), (self.nudges, change.nudges)):
            standing.update(texts)
            for uuid in [uuid for uuid, text in texts.items() if not text]:
                del standing[uuid]
        for uuid in change.notes:
            self.voices.pop(uuid, None)
        # The note may have been an undone cut's.
        self.voices.update({uuid: voice for uuid, voice in change.voices.items() if uuid in self.notes})
        if isinstance(edit, CompactBoundary):
            self.compacted.update(change.voices.keys() & change.notes.keys())
        for uuid in change.pinned_uuids:
            for cut in (self.removed, self.summarised, self.cleared):
                cut.pop(uuid, None)
        self.pinned.update(change.pinned_uuids)
        # What a pin or an undo brings back comes before its pointer, whose place is thus written afresh anyway.
        self.pointers.update({uuid: each for uuid, each in change.pointers.items() if self.lacks(each.to)})
        for uuid in [uuid for uuid, each in self.pointers.items() if each.to in change.pinned_uuids]:
            del self.pointers[uuid]
        self.pinned.difference_update(change.unpinned_uuids)
        for path, uuids in change.pinned_files.items():
            if uuids is None:
                self.pinned_files.pop(path, None)
            else:
                self.pinned_files[path] = uuids
        self.stripped.update(change.stripped_thinking)
        self.shed.update(change.shed_uuids)
        for name in change.lifted:
            self.refused.pop(name, None)
        if "size" in change.lifted:
            self.windows.clear()
        for name in (*change.refused, "size") if change.windows else change.refused:
            self.refused[name], self.refusals[name] = edit, self.refusals.get(name, 0) + 1
        self.windows.update(change.windows)

    def hides(self, uuid: str) -> bool:
        return uuid in self.removed or uuid in self.summarised

    def lacks(self, uuid: str) -> bool:
        """Whether the message, or a result in it, is out of view."""
        return self.hides(uuid) or uuid in self.cleared

    def keeps_typed(self, uuid: str, *, in_round: bool) -> bool:
        """Whether typed text in a hidden message stays: beside a result it outlives its round, but not a summary."""
        return in_round and uuid not in self.summarised

    def without_snips(self) -> "View":
        """Return the view that compactions alone would give."""
        notes = {uuid: text for uuid, text in self.notes.items() if uuid in self.summarised or uuid in self.compacted}
        return replace(self, removed={}, cleared={}, notes=notes, pointers={})

    def differences(self, other: "View") -> set[str]:
        """Return the messages at which the two views differ."""
        changed = (self.tagged ^ other.tagged) | (self.shed ^ other.shed)
        changed |= self.removed.keys() ^ other.removed.keys()
        changed |= self.summarised.keys() ^ other.summarised.keys()
        for name in ("cleared", "notes", "nudges", "pointers", "voices"):
            ours, theirs = getattr(self, name), getattr(other, name)
            changed.update(uuid for uuid in ours.keys() | theirs.keys() if ours.get(uuid) != theirs.get(uuid))
        return changed

    def only(self, live: Container[str]) -> "View":
        """Forget every message, call and signature that is not live."""
        kept = {}
        for name in _COLLECTIONS:
            if name not in ("refused", "refusals", "windows", "pinned_files"):
                held = getattr(self, name)
                keys = [key for key in held if key in live]
                kept[name] = {key: held[key] for key in keys} if isinstance(held, dict) else set(keys)
        return replace(self, **kept)  # type: ignore[arg-type]


_COLLECTIONS = [each.name for each in fields(View) if each.name not in ("id", "last_cut", "paused")]


def relink(
    parents: Mapping[str, str | None], removed: Container[str], survivors: Iterable[str]
) -> dict[str, str | None]:
    """Return the nearest surviving ancestor of each survivor whose parent was removed, in linear time."""
    nearest: dict[str, str | None] = {}
    relinked: dict[str, str | None] = {}
    for uuid in survivors:
        ancestor = parents.get(uuid)
        walked = []
        while ancestor is not None and ancestor in removed and ancestor not in nearest:
            nearest[ancestor] = None  # also ends a cycle
            walked.append(ancestor)
            ancestor = parents.get(ancestor)
        if ancestor is not None:
            ancestor = nearest.get(ancestor, ancestor)
        nearest.update(dict.fromkeys(walked, ancestor))
        if ancestor != parents.get(uuid):
            relinked[uuid] = ancestor
    return relinked
