"""What a snip, an undo or a pin by hand returns, and what it did to the model's thinking and to the context."""

from collections.abc import Iterable
from dataclasses import dataclass

from ctxsnip.core.entries import Boundary, Change


@dataclass(frozen=True, slots=True)
class Snipped:
    # None if nothing could go. The text then says why.
    boundary: Boundary | None
    text: str

    @property
    def thinking_dropped(self) -> int:
        return self.boundary.snip_metadata.thinking_dropped if self.boundary else 0


class Undone(Boundary, frozen=True, kw_only=True):
    """The cut that was undone. Its `snip_metadata` is of the cut, and these two fields are of the undo."""

    thinking_dropped: int
    # Empty unless thinking goes or the context shrinks.
    warning: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Boundary) and other.uuid == self.uuid


class Pinned(list[str]):
    """The uuids of the messages that were pinned or unpinned."""

    def __init__(self, uuids: Iterable[str], thinking_dropped: int = 0, warning: str = "") -> None:
        super().__init__(uuids)
        self.thinking_dropped, self.warning = thinking_dropped, warning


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
