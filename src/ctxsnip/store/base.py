"""A store keeps append-only logs of lines. A log's version is its length in bytes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.ids import chain

# A log's header and its first prompt are among this many lines.
OPENING_LINES = 40
_PLAIN = re.compile(r"\w[\w.-]{0,119}", re.ASCII)


class Conflict(Exception):
    """Another writer has appended since the expected version."""


class LogGone(CtxsnipError):
    """The log is shorter than what has been read of it."""

    def __init__(self, key: str) -> None:
        super().__init__(f"The log of {key} has been deleted.")


@dataclass(frozen=True, slots=True)
class Listing:
    key: str
    size: int
    modified: float


def key_for(name: str) -> str:
    """Return a key that is safe as a file name: the name itself where it can be."""
    return name if _PLAIN.fullmatch(name) else chain(None, name)


class Store(ABC):
    """Every method raises StoreUnavailable when it cannot do its work, and may be called from any thread."""

    # Other machines write to it, so a reader that cannot reach it may be behind.
    shared = False

    @property
    def is_unsettled(self) -> bool:
        """A shared store is away, or so lately back that other machines may not yet have written what they hold."""
        return False

    @abstractmethod
    def read(self, key: str, start: int = 0) -> Iterator[bytes]:
        """Yield the whole lines from this version on, with their line ends. A log that does not exist has none."""

    @abstractmethod
    def fetch(self, key: str, spans: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        """Yield the lines that start and end at these offsets."""

    @abstractmethod
    def append(self, key: str, lines: list[bytes], expected: int, *, durable: bool = False) -> int:
        """Append all or nothing, and return where the first line starts. `durable` also outlives a power cut."""

    @abstractmethod
    def label(self, label: str, key: str) -> None:
        """Let a log be found by a label, which is a hash."""

    def unlabel(self, label: str, key: str) -> None:  # noqa: B027
        """Take a label off again. A store that leaves it on only has more logs looked into."""

    @abstractmethod
    def labelled(self, label: str) -> list[str]:
        """Return the logs with this label, the last labelled first."""

    @abstractmethod
    def listing(self) -> list[Listing]:
        """Return every log, the last written first."""

    @abstractmethod
    def tail(self, key: str, size: int) -> list[bytes]:
        """Return the whole lines within the log's last `size` bytes."""

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def where(self, key: str) -> str:
        """Say where a log is, for people. It holds no credential."""

    @abstractmethod
    def tenants(self) -> list[str]:
        """Return the names, as `scoped` takes them, of the tenants that have logs."""

    @abstractmethod
    def scoped(self, tenant: str) -> "Store":
        """Return the part of the store that is this tenant's alone."""
