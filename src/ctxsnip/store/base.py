"""A store keeps append-only logs of lines. A log's version is its length in bytes."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.ids import chain

# A log's header and its first prompt are among this many lines.
OPENING_LINES = 40
_PLAIN = re.compile(r"\w[\w.-]{0,119}", re.ASCII)
# A line's uuid, its parent's and its time are within this many bytes.
_TELLING_BYTES = 256


class Conflict(Exception):
    """Another writer has appended since the expected version."""


class LogGone(CtxsnipError):
    """The log that was being read is no more. Another may have begun under its key."""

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


def dialect_key(name: str, dialect: str) -> str:
    """A client that changes provider keeps its session id, but a log holds one dialect. So it gets a further log."""
    return key_for(f"{name}.{dialect}")


def keys_for(name: str, dialects: Iterable[str]) -> list[str]:
    return [key_for(name), *(dialect_key(name, dialect) for dialect in dialects)]


def first_key(key: str, dialect: str) -> str:
    """Return the key of the log that the conversation began in."""
    return key.removesuffix(f".{dialect}")


class Store(ABC):
    """Every method raises StoreUnavailable when it cannot do its work, and may be called from any thread."""

    # Other machines write to it, so a reader that cannot reach it may be behind.
    shared = False

    @property
    def is_unsettled(self) -> bool:
        """A shared store is away, or so lately back that other machines may not yet have written what they hold."""
        return False

    def log(self, key: str) -> "Log":
        """Return a reader's hold on a log. A store overrides this only to tell logs apart more cheaply."""
        return Log(self, key)

    @abstractmethod
    def read(self, key: str, start: int = 0) -> Iterator[bytes]:
        """Yield the whole lines from this version on, with their line ends. A log that does not exist has none."""

    def fetch(self, key: str, spans: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        """Yield the lines that start and end at these offsets."""
        starts = [start for start, _ in spans]
        found, offset = dict.fromkeys(starts, b""), min(starts, default=0)
        for line in self.read(key, offset) if starts else ():
            if offset in found:
                found[offset] = line
            offset += len(line)
        return (found[start] for start in starts)

    @abstractmethod
    def append(self, key: str, lines: list[bytes], expected: int, *, durable: bool = False) -> int:
        """Append all or nothing, and return where the first line starts. `durable` also outlives a power cut.

        Raises Conflict if the log's length is not the one `expected`.
        """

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

    def tail(self, key: str, size: int) -> list[bytes]:
        """Return the whole lines within the log's last `size` bytes."""
        lines = list(self.read(key))
        return lines[len(lines) - bisect_right(list(accumulate(map(len, reversed(lines)))), size) :]

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete a log and its labels. There may be no such log."""

    def where(self, key: str) -> str:
        """Say where a log is, for people. It holds no credential."""
        return f"{key} in {type(self).__name__}"

    def tenants(self) -> list[str]:
        """Return the names, as `scoped` takes them, of the tenants that have logs."""
        return []

    def scoped(self, tenant: str) -> "Store":
        """Return the part of the store that is this tenant's alone."""
        raise CtxsnipError(f"{type(self).__name__} keeps no tenants apart.")


class LastLine(NamedTuple):
    start: int
    opening: bytes


class Log:
    """Reads, appends and fetches as its store does, but keeps to the one log that it has met.

    A deleted log may grow again to any length, so a version does not say which log it is of. The last line met does:
    its uuid stands for all that led to it. Each method raises LogGone once that line is no longer in its place.
    """

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self.last: LastLine | None = None

    def read(self, start: int) -> Iterator[bytes]:
        """`start` is the version that this reader has reached."""
        for line in self._read(start):
            self._met(start, line)
            start += len(line)
            yield line

    def append(self, lines: list[bytes], expected: int, *, durable: bool = False) -> int:
        start = self._append(lines, expected, durable)
        if lines:
            self._met(start + sum(map(len, lines[:-1])), lines[-1])
        return start

    def fetch(self, spans: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        self._check()
        yield from self._store.fetch(self._key, spans)

    def _met(self, start: int, line: bytes) -> None:
        if not line.isspace():
            self.last = LastLine(start, line[:_TELLING_BYTES].rstrip())

    def _read(self, start: int) -> Iterator[bytes]:
        """From one line earlier, so that a single read also shows which log it is."""
        last = self.last
        lines = iter(self._store.read(self._key, offset := last.start if last else start))
        if last:
            self._expect(line := next(lines, b""))
            offset += len(line)
            while offset < start and (line := next(lines, b"")):
                offset += len(line)
        return lines

    def _append(self, lines: list[bytes], expected: int, durable: bool) -> int:
        self._check()
        return self._store.append(self._key, lines, expected, durable=durable)

    def _check(self) -> None:
        if self.last:
            self._read(self.last.start)

    def _expect(self, found: bytes) -> None:
        if self.last and not found.startswith(self.last.opening):
            raise LogGone(self._key)
