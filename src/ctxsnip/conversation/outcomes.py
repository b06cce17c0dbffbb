"""What a snip, an undo or a pin by hand returns, what it did to the thinking and the context, and what is next."""

from collections.abc import Iterable
from dataclasses import dataclass

from ctxsnip.core.entries import Boundary, Change


@dataclass(frozen=True, slots=True)
class Snipped:
    # None if nothing could go. The text then says why.
    boundary: Boundary | None
    text: str
    # The lines of the text that say what stays, and why.
    remarks: tuple[str, ...] = ()
    # It applies only once the turn under way has ended.
    waits: bool = False

    @property
    def tokens_freed(self) -> int:
        return self.boundary.snip_metadata.tokens_freed if self.boundary else 0

    @property
    def thinking_dropped(self) -> int:
        return self.boundary.snip_metadata.thinking_dropped if self.boundary else 0


@dataclass(frozen=True, slots=True)
class Taken:
    """A round that a cut takes: its id, whether it goes or only has results cleared, its tokens and its calls."""

    id: str
    removed: bool
    tokens: int
    what: str

    def line(self) -> str:
        what = " ".join(self.what.split())
        return f"{self.id:6}  {'remove' if self.removed else 'clear':6}  {self.tokens:>7,} tokens  {what}"


class Undone(Boundary, frozen=True, kw_only=True):
    """The cut that was undone. Its `snip_metadata` is of the cut, and these fields are of the undo."""

    thinking_dropped: int
    # Empty unless thinking goes or the context shrinks.
    warning: str
    # Negative where the context grows.
    tokens_freed: int = 0
    waits: bool = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Boundary) and other.uuid == self.uuid


class Pinned(list[str]):
    """The uuids of the messages that were pinned or unpinned."""

    def __init__(self, uuids: Iterable[str], change: Change, files: dict[str, tuple[str, ...]], *, waits: bool) -> None:
        super().__init__(uuids)
        self.thinking_dropped, self.tokens_freed = change.thinking_dropped, change.tokens_freed
        self.warning, self.waits = warning(change, cuts=False), waits
        # By each path that was named, the messages that show the file now.
        self.files = files


@dataclass(frozen=True, slots=True, kw_only=True)
class Outlook:
    """What may be cut next, and what holds it up. Sizes are in tokens."""

    size: int
    window: int
    # What a cut of all that is stale would free, thinking aside, and what the model has snipped that has not yet gone.
    stale_tokens: int
    pending_tokens: int
    paused: bool
    pinned_files: tuple[str, ...]
    # There is no room for a good-sized reply.
    full: bool
    # Why no cut is being made, in a few words with no full stop.
    why: str


def warning(change: Change, *, cuts: bool) -> str:
    """Say what nobody would expect of a change: that thinking goes, or that the size moves the wrong way."""
    said, freed = [], change.tokens_freed
    if change.thinking_dropped:
        said.append(f"This also drops about {change.thinking_dropped:,} tokens of the model's earlier thinking.")
    if cuts and freed < 0:
        said.append(
            f"In all, the context grows by about {-freed:,} tokens: more comes in than goes, "
            "such as thinking that an earlier change had dropped."
        )
    elif not cuts and freed > 0:
        said.append(f"In all, the context shrinks by about {freed:,} tokens.")
    return " ".join(said)
