"""Each conversation in a line, as a rule from the two ends of its log alone."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import PureWindowsPath

from ctxsnip.conversation.reader import Reader, is_by_hand
from ctxsnip.core import entries
from ctxsnip.core.codec import Json, loads
from ctxsnip.core.entries import Edit, Entry, HeadChange, Header, MessageEntry, Response, context_size, readable
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.facts import MALFORMED
from ctxsnip.core.totals import Totals, running
from ctxsnip.dialects.registry import DIALECTS
from ctxsnip.dialects.titles import title_of
from ctxsnip.reports.lookup import short_names
from ctxsnip.store.base import OPENING_LINES, Listing, LogGone, Store

_TAIL = 1 << 14


@dataclass(frozen=True, slots=True)
class Listed:
    log: Listing
    # None where the log does not begin as one of ours.
    header: Header | None
    prompt: str
    model: str
    context_tokens: int
    totals: Totals

    @property
    def parent(self) -> str:
        return self.header.parent if self.header else ""

    @property
    def project_name(self) -> str:
        return PureWindowsPath(self.header.project).name if self.header else ""  # reads either kind of slash

    @property
    def client(self) -> str:
        return (self.header.client if self.header else "") + (" subagent" if self.parent else "")

    def as_json(self) -> Json:
        header = self.header
        return {
            "id": self.log.key,
            "project": header.project if header else "",
            "client": header.client if header else "",
            "dialect": header.dialect if header else "",
            "parent": self.parent,
            "model": self.model,
            "first_prompt": self.prompt,
            "started": header.timestamp if header else None,
            "updated": entries.timestamp(self.log.modified),
            "context_tokens": self.context_tokens,
            "disk_bytes": self.log.size,
            "damaged": header is None,
            **self.totals.as_json(),
        }


def opening(store: Store, key: str) -> tuple[Header | None, str]:
    """Return a log's header and its title."""
    found = readable(islice(store.read(key), OPENING_LINES))
    header = next(found, None)
    if not isinstance(header, Header):
        return None, ""
    typed = (entry.message for entry in found if isinstance(entry, MessageEntry) and entry.typed and entry.message)
    with suppress(*MALFORMED, RecursionError):
        return header, title_of(DIALECTS[header.dialect], (loads(bytes(message)) for message in typed))
    return header, ""


def ending(store: Store, log: Listing) -> tuple[Response | None, list[Entry]]:
    """Return a log's last response, and what follows it. That includes its reply, unless it has the size of that."""
    size = _TAIL
    while True:
        last: Response | None = None
        later: list[Entry] = []
        for entry in readable(reversed(store.tail(log.key, size))):
            if last and entry.uuid not in last.message_uuids:
                return last, later
            if not isinstance(entry, Response):
                later.append(entry)
            elif entry.output:
                return entry, later
            else:
                last = entry
        if size >= log.size:
            return last, later
        size *= 4


def _listed(store: Store, log: Listing) -> Listed:
    header, prompt = opening(store, log.key)
    last, later = ending(store, log) if header else (None, [])
    edits = [entry for entry in later if isinstance(entry, Edit)]
    sizes = [entry.tokens for entry in later if isinstance(entry, MessageEntry) and entry.message]
    head = 0 if last else next((entry.head.tokens for entry in later if isinstance(entry, HeadChange)), 0)
    size = context_size(last, edits, sum(sizes)) + head
    if last and (last.thinking or last.previous_thinking) and any(map(is_by_hand, edits)):
        # It may have to wait for the end of the turn, which the end of a log does not show.
        size = Reader.existing(store, log.key).standing().context_tokens
    return Listed(log, header, prompt, last.model if last else "", size, running(last))


class Overview:
    """Lists a store. Asked again, it reads only the logs that have changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[Listing, Listed] = {}
        self.logs: list[Listing] = []

    def summaries(self, limit: int | None = None) -> list[Listed]:
        """Return the last written first."""
        self.logs = self._store.listing()
        known = {}
        for log in self.logs[:limit]:
            try:
                known[log] = self._known.get(log) or _listed(self._store, log)
            except LogGone:
                continue
            except CtxsnipError:
                if self._store.shared:
                    raise
                known[log] = Listed(log, None, "", "", 0, Totals())
        self._known = known
        return list(known.values())

    def names(self) -> dict[str, str]:
        return short_names(log.key for log in self.logs)
