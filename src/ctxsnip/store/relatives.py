"""Which other logs hold a conversation's text, and whether its own log holds anybody else's."""

from collections.abc import Iterable, Sequence
from itertools import islice

from ctxsnip.core.entries import Entry, Header, MessageEntry, Response, readable
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.ids import is_made_up
from ctxsnip.store.base import OPENING_LINES, Store, dialect_key, first_key

# Conversations that were written to within this many seconds of the last are at work together.
LATELY = 900
_OF_ALL = "is the log of all who open alike and give no name."


def headers(store: Store, keys: Iterable[str]) -> dict[str, Header]:
    """Leave out what is not a log of ours. One file that cannot be read must not stand in the way of the others."""
    found = {}
    for key in keys:
        try:
            if isinstance(first := next(readable(islice(store.read(key), OPENING_LINES)), None), Header):
                found[key] = first
        except CtxsnipError:
            if store.shared:
                raise
    return found


def logs_of(store: Store, keys: Sequence[str]) -> list[str]:
    """Return these conversations' own logs: one for each dialect that they have used, and their subagents'."""
    listed = [log.key for log in store.listing()]
    known = headers(store, listed)
    own = [key for key in keys if key in listed]
    for key in keys:
        first = known[key].dialect if key in known else ""
        own += [
            other
            for other, header in known.items()
            if header.dialect != first and other == dialect_key(key, header.dialect)
        ]
    children: dict[str, list[str]] = {}
    for key, header in known.items():
        children.setdefault(header.parent, []).append(key)
    found = [*keys, *own]
    for key in found:
        found += children.pop(key, [])
    return [key for key in dict.fromkeys(found) if key in own or key in known]


def mains_of(store: Store, keys: Iterable[str]) -> dict[str, Header]:
    """Return the conversations that these logs belong to, each by one log: a subagent stands for who started it."""
    mains: dict[str, tuple[str, Header]] = {}
    for key, header in headers(store, keys).items():
        met = {key}
        while header.parent and header.parent not in met and (above := headers(store, [header.parent])):
            ((key, header),) = above.items()
            met.add(key)
        mains.setdefault(first_key(key, header.dialect), (key, header))
    return dict(mains.values())


def forks_of(store: Store, *keys: str) -> list[str]:
    """Return the other conversations that hold a copy of part of these: their forks, and what they are forks of."""
    if not (replies := _Replies(entry for key in keys for entry in readable(store.read(key)))).digests:
        return []
    others = headers(store, (log.key for log in store.listing() if log.key not in keys))
    forks = [other for other in others if replies.are_shared_with(readable(store.read(other)))]
    own = logs_of(store, keys) if forks else []
    return [fork for fork in forks if fork not in own]


class _Replies:
    """Strangers may be given the very same reply. It is a copy only if just one of the two logs saw it being made."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._by_uuid: dict[str, str] = {}
        self._responses: set[str] = set()
        self._made: set[str] = set()
        for entry in entries:
            self._take(entry)
        self.digests = set(self._by_uuid.values())

    def _take(self, entry: Entry) -> set[str]:
        """Return the digests of a reply, or of a response's replies."""
        if isinstance(entry, MessageEntry) and entry.type == "assistant":
            return {self._by_uuid.setdefault(entry.uuid, entry.digest)}
        if not isinstance(entry, Response):
            return set()
        made = {self._by_uuid[uuid] for uuid in entry.message_uuids if uuid in self._by_uuid}
        self._responses.add(entry.uuid)
        self._made |= made
        return made

    def are_shared_with(self, entries: Iterable[Entry]) -> bool:
        """A copy stands at the start of a log, so little of any other is read."""
        other = _Replies(())
        for entry in entries:
            is_unknown = (digests := other._take(entry)) and digests.isdisjoint(self.digests)
            if is_unknown and (len(other._by_uuid) == 1 or (isinstance(entry, Response) and not entry.inherited)):
                break
        brought = set(other._by_uuid.values()) - other._made
        ours_copied, theirs_copied = self._made & brought, other._made & (self.digests - self._made)
        return bool(self._responses & other._responses or ours_copied or theirs_copied)


def _has_no_name(store: Store, key: str) -> bool:
    return any(is_made_up(key, header.client) for header in headers(store, [key]).values())


def strangers_in(store: Store, key: str) -> str:
    """Say why a log may hold several people's conversations. Empty if it has a name, or a single branch."""
    if not _has_no_name(store, key):
        return ""
    messages = (each for each in readable(store.read(key)) if isinstance(each, MessageEntry) and not each.fleeting)
    parents = {each.uuid: each.parent_uuid for each in messages}
    if (branches := len(parents.keys() - parents.values())) < 2:
        return ""
    return f"{key} {_OF_ALL} Its {branches} branches may be different people's."


def refuse_if_shared(store: Store, key: str) -> None:
    """A change goes to a log's newest branch, which may be somebody else's by the time that it is made."""
    if _takes_turns(store, key):
        raise CtxsnipError(
            f"Several conversations that open alike and give no name are at work in {key}, so nothing was changed. "
            "Have each send a name, as in the header X-Ctxsnip-Conversation."
        )


def _takes_turns(store: Store, key: str) -> bool:
    """Whether several have been at work lately in a log with no name.

    A retry or a rewind leaves a branch for good. Only another conversation goes on with one that was left.
    """
    if not _has_no_name(store, key):
        return False
    answered: dict[str | None, int] = {}
    left: set[int] = set()
    last, returned, ended = -1, 0.0, 0.0
    for count, entry in enumerate(readable(store.read(key))):
        if isinstance(entry, MessageEntry):
            answered[entry.uuid] = answered.get(entry.parent_uuid, -1)
        elif isinstance(entry, Response):
            before, ended = answered.get(entry.parent_uuid, -1), entry.started_at
            returned = ended if before in left else returned
            left = left if before == last else (left | {last}) - {before}
            answered |= dict.fromkeys(entry.message_uuids, last := count)
    return bool(returned) and ended - returned < LATELY
