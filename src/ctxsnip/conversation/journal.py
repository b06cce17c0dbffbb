"""One conversation's log, kept folded and up to date.

Messages and responses are *recorded*: if the store cannot take them they wait in memory, and the conversation goes
on. Edits are *committed*: they are stored first, or they do not happen.

Each read and write leaves the journal in one state of `Sync`, and `_ALLOWED` says what may be done there.
"""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from typing import Literal
from zlib import crc32

from ctxsnip.conversation.redaction import Redaction
from ctxsnip.core import entries
from ctxsnip.core.codec import Json, loads
from ctxsnip.core.entries import FORMAT_VERSION, Boundary, Edit, Entry, Header, MessageEntry
from ctxsnip.core.errors import CtxsnipError, DamagedLog, StoreUnavailable
from ctxsnip.core.tree import Place, Tree
from ctxsnip.store.base import Conflict, LogGone, Store


class Sync(Enum):
    CURRENT = "memory and store agree"
    SETTLING = "a shared store is only just back, and other machines may not yet have written what they hold"
    BEHIND = "the store fails us, but nobody else can have written what we have not read"
    AWAY = "a shared store cannot be read"
    IN_DOUBT = "an edit may or may not have been stored, and the log has not been read since"
    DAMAGED = "a line cannot be read: the rest is used, and nothing more is written"


# To make a cut; to serve a history whose last response this journal knows, and so every cut; and to serve any other.
Act = Literal["cut", "serve known", "serve unknown"]
_ALLOWED: dict[Sync, tuple[Act, ...]] = {
    Sync.CURRENT: ("cut", "serve known", "serve unknown"),
    Sync.SETTLING: ("cut", "serve known"),
    Sync.BEHIND: ("serve known", "serve unknown"),
    Sync.AWAY: ("serve known",),
    Sync.IN_DOUBT: (),
    Sync.DAMAGED: ("serve known", "serve unknown"),
}


class Journal:
    def __init__(
        self, store: Store, key: str, warn: Callable[[str], object] = lambda _: None, *, replicated: bool = False
    ) -> None:
        """A `replicated` journal gives other machines time to catch up after an outage."""
        self.store, self.key, self.warn, self._replicated = store, key, warn, replicated
        self._log = store.log(key)
        self.tree = Tree()
        self.version = 0
        # Its state, and the error that led there.
        self.sync = Sync.CURRENT
        self.problem: CtxsnipError | None = None
        self._waiting: list[bytes] = []
        self._labels: list[str] = []
        self.redaction: Redaction | None = None
        # The cuts that were made through this journal, until somebody has told of them.
        self.untold: list[Boundary] = []

    @classmethod
    def opened(cls, store: Store, key: str, *, replicated: bool = False) -> "Journal":
        """A store that is away is no reason to fail here: each later use tries again, and warns."""
        journal = cls(store, key, replicated=replicated)
        with suppress(StoreUnavailable):
            journal.refresh()
        return journal

    def _reached(self) -> None:
        if self.sync is not Sync.DAMAGED:
            unsettled = self._replicated and self.store.is_unsettled
            if self._waiting:
                self.sync = Sync.AWAY if unsettled else Sync.BEHIND
            else:
                self.sync, self.problem = Sync.SETTLING if unsettled else Sync.CURRENT, None

    def _failed(self, error: CtxsnipError, if_shared: Sync) -> None:
        if self.sync not in (Sync.DAMAGED, Sync.IN_DOUBT):
            self.sync, self.problem = if_shared if self.store.shared else Sync.BEHIND, error

    def allows(self, act: Act) -> bool:
        return act in _ALLOWED[self.sync]

    def require(self, act: Act) -> None:
        if not self.allows(act):
            raise self.problem or StoreUnavailable("the database has only just come back")

    @property
    def owes(self) -> bool:
        """Other machines cannot yet see all that this one has."""
        return bool(self._waiting or self._labels) and self.sync is not Sync.DAMAGED

    @property
    def revision(self) -> int:
        """Zero for no log. Unlike the version, it tells a log from one of the same length that has replaced it."""
        return self.version << 32 | crc32(self._log.last.opening) if self._log.last else self.version

    @property
    def damage(self) -> DamagedLog | None:
        return self.problem if isinstance(self.problem, DamagedLog) else None

    def refresh(self) -> bool:
        """Fold in what others have appended, and say whether there was any. Raises LogGone and StoreUnavailable."""
        before = self.version
        try:
            for line in self._log.read(self.version):
                start, self.version = self.version, self.version + len(line)
                if start == 0 and line.startswith(BOM_UTF8):
                    start, line = len(BOM_UTF8), line[len(BOM_UTF8) :]
                if line in self._waiting:  # it was stored after all, and only the store's answer was lost
                    self._waiting.remove(line)
                elif line and not line.isspace():
                    self._fold(line, (start, self.version))
        except StoreUnavailable as error:
            self._failed(error, Sync.AWAY)
            raise
        self._reached()
        return self.version != before

    def _fold(self, line: bytes, span: tuple[int, int]) -> None:
        try:
            entry = self._decoded(line)
            if isinstance(entry, MessageEntry) and not self._has_content(entry):
                raise ValueError("it holds no message")
        except (ValueError, KeyError, RecursionError) as error:
            self._report(span, f"cannot be read ({error})")
            return
        if isinstance(entry, Header) and entry.version > FORMAT_VERSION:
            self._report(span, f"says that the log is in format {entry.version}, which needs a newer ctxsnip")
        elif self.tree.header is None and not isinstance(entry, Header):
            self._report(span, "should be the header of a ctxsnip log")
        self.tree.fold(entry, span)

    def _decoded(self, line: bytes) -> Entry:
        return (self.redaction and self.redaction.events.get(line)) or entries.decode(line)

    def _encoded(self, new: Sequence[Entry]) -> list[bytes]:
        """Every line that is stored comes from here."""
        return [*map(self.redaction.line if self.redaction else entries.encode, new)]

    def _has_content(self, entry: MessageEntry) -> bool:
        if entry.message:
            return bytes(memoryview(entry.message)[:1]) == b"{"
        return entry.uuid in self.tree.nodes or not self.tree.whole

    def _report(self, span: tuple[int, int], problem: str) -> None:
        if self.damage is None:
            offset, number = 0, 0
            for line in self.store.read(self.key):
                offset, number = offset + len(line), number + 1
                if offset >= span[1]:
                    break
            where = self.store.where(self.key)
            self.sync, self.problem = (
                Sync.DAMAGED,
                DamagedLog(f"{where}: line {number} {problem}. The log was left as it is."),
            )

    def record(self, new: Sequence[Entry]) -> None:
        if not new and not self._waiting:
            return
        # A retry's cut is recorded once the provider has accepted it. A fork's come with responses, and are old.
        if all(isinstance(entry, Edit) for entry in new):
            self.untold += [entry for entry in new if isinstance(entry, Boundary)]
        lines = self._encoded(new)
        try:
            while True:
                try:
                    self._append(new, lines, durable=False)
                    return
                except Conflict:
                    self.refresh()
        except (StoreUnavailable, DamagedLog, LogGone) as error:
            self.complain(error)
            self._failed(error, Sync.AWAY if self.sync is Sync.AWAY else Sync.BEHIND)
            self._waiting += lines
            for entry, line in zip(new, lines, strict=True):
                self.tree.fold(entry, line)

    def label(self, *labels: str) -> None:
        """Let the log be found by these labels. They too wait while a shared store is away."""
        self._labels += labels
        with suppress(StoreUnavailable):  # recording has warned
            while self._labels:
                self.store.label(self._labels[0], self.key)
                del self._labels[0]
        if not self.store.shared:
            self._labels = []

    def catch_up(self) -> None:
        """Store whatever is waiting, if the store takes it now."""
        self.record([])
        self.label()

    def complain(self, error: Exception) -> None:
        self.warn(f"{str(error).rstrip('.')}. Earlier cuts stay, and no new one is made.")

    def commit(self, new: Sequence[Entry]) -> None:
        """Raises Conflict if the log has moved on since it was last read."""
        try:
            self._append(new, self._encoded(new), durable=True)
        except StoreUnavailable as error:
            self._failed(error, Sync.IN_DOUBT)
            raise
        self.untold += [entry for entry in new if isinstance(entry, Boundary)]

    def _append(self, new: Sequence[Entry], lines: list[bytes], *, durable: bool) -> None:
        if self.damage:
            raise self.damage
        offset = self._log.append([*self._waiting, *lines], self.version, durable=durable)
        offset += sum(map(len, self._waiting))
        self._waiting = []
        for entry, line in zip(new, lines, strict=True):
            self.tree.fold(entry, (offset, offset + len(line)))
            offset += len(line)
        self.version = offset
        self._reached()

    def messages(self, places: Sequence[Place]) -> Iterator[Json]:
        """Read messages back from where the tree says that they lie."""
        stored = self._log.fetch([place for place in places if isinstance(place, tuple)])
        for place in places:
            yield loads(place if isinstance(place, bytes) else next(stored))["message"]

    def reread(self) -> "Journal":
        """Return a journal that has read the same log from its start."""
        fresh = Journal(self.store, self.key, self.warn, replicated=self._replicated)
        fresh.redaction, fresh.untold = self.redaction, self.untold
        fresh.refresh()
        fresh._waiting, fresh._labels = list(self._waiting), list(self._labels)
        for line in self._waiting:
            fresh.tree.fold(self._decoded(line), line)
        fresh._reached()
        return fresh
