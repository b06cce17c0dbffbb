"""One conversation that is open on the page. Callers hold its lock.

The outline names every round but holds no text, and needs only the log's index. The page asks for the text of the few
rounds on screen. The model's view needs every message read once, so the page asks for that after its first paint.

A round has one key in both views, for as long as the log lasts. What the page holds of it is renewed by a stamp.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from heapq import nlargest
from itertools import groupby
from operator import itemgetter

from ctxsnip.conversation.conversation import Conversation
from ctxsnip.conversation.reader import ModelView, Reader, Seen
from ctxsnip.core.codec import Json
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.facts import Part
from ctxsnip.core.ids import chain, short_id
from ctxsnip.reports.charts import Breakdown
from ctxsnip.reports.cuts import cuts_in
from ctxsnip.reports.escape import printable
from ctxsnip.reports.overview import opening
from ctxsnip.reports.scrollback import Scrollback, speaker, text_of
from ctxsnip.store.base import Store
from ctxsnip.ui.cards import card, heading
from ctxsnip.ui.outline import outline_of

_LARGEST, _MOST_TRIED = 5, 15

# A round's parts, each with its message's side and whether the model still gets it.
Parts = list[tuple[str, Part, bool]]


class _Rounds:
    """The rounds of both views by their keys, at one version of the log."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self.scrollback = reader, Scrollback(reader, branches=True)
        self.logged = {group.key: group for group in self.scrollback.groups}

    @cached_property
    def view(self) -> ModelView:
        return self._reader.model_view()

    @cached_property
    def sent(self) -> dict[str, list[Seen]]:
        """What ctxsnip added has a key that follows from its place, as has the rest of a round that it divides."""
        keys = {record.uuid: key for key, group in self.logged.items() for record in group.records}
        found: dict[str, list[Seen]] = {}
        last = ""
        for key, messages in groupby(self.view.messages, lambda message: keys.get(message.uuid or "")):
            last = chain(last, "next") if key is None or key in found else key
            found[last] = list(messages)
        return found

    def stamp(self, key: str, *, model: bool) -> str:
        """Return a text that changes with a round's content."""
        if not model:
            return self.logged[key].uuid
        return chain(key, str([(message.key, message.tokens) for message in self.sent[key]]))[:12]

    def read(self, keys: Iterable[str], *, model: bool) -> Iterator[tuple[str, Parts]]:
        if model:
            yield from ((key, self._as_sent(self.sent[key])) for key in keys if key in self.sent)
            return
        for group, messages in self.scrollback.read([self.logged[key] for key in keys if key in self.logged]):
            yield group.key, [(record.side, part, in_view) for record, parts in messages for part, in_view in parts]

    def _as_sent(self, messages: list[Seen]) -> Parts:
        return [
            (message.side if message.uuid else "ctxsnip", part, True)
            for message in messages
            for part in message.parts(self._reader.dialect)
        ]


class Watched:
    def __init__(self, store: Store, conversation: Conversation) -> None:
        self._store, self.conversation, self.lock = store, conversation, threading.Lock()
        self.version = ""
        self._breakdown = Breakdown(conversation.dialect)
        self._held: tuple[str, _Rounds] | None = None
        # The last query, and by stamp whether a round holds it. It is asked again after each request.
        self._searched: tuple[str, dict[str, bool]] = "", {}

    def refresh(self) -> bool:
        """Return False if the log has been deleted."""
        version = self.conversation.version()
        self.version = f"{version} {chain(None, str(self.conversation.damage))}"
        return version > 0

    @property
    def _rounds(self) -> _Rounds:
        if self._held is None or self._held[0] != self.version:
            self._held = self.version, _Rounds(self.conversation)
        return self._held[1]

    def outline(self) -> Json:
        _, title = opening(self._store, self.conversation.key)
        return {"version": self.version, **outline_of(self._rounds.scrollback, title)}

    def model(self) -> Json:
        rounds = self._rounds
        view, shares = rounds.view, self._breakdown.measure(rounds.view)
        cuts = rounds.scrollback.standing.in_force
        notices = {text for cut in cuts for text in cut.snip_metadata.notes.values()}
        return {
            "version": self.version,
            "window": view.window,
            "rounds": [
                (
                    key,
                    rounds.stamp(key, model=True),
                    round(view.scale * sum(message.tokens for message in messages)),
                    any(message.lost_thinking for message in messages),
                    messages[0].key in notices,
                )
                for key, messages in rounds.sent.items()
            ],
            "breakdown": [(kind, printable(tool), tokens) for (kind, tool), tokens in shares.items()],
            "largest": list(self._largest(rounds)),
        }

    def _largest(self, rounds: _Rounds) -> Iterator[Json]:
        """Yield the largest rounds that may go, each with the later thinking that would go with it.

        Only a trial shows what a snip would leave, such as a person's answer. Of equals the oldest comes first.
        """
        sizes = {
            key: sum(map(self._breakdown.removable, messages))
            for key, messages in rounds.sent.items()
            if key in rounds.logged and not rounds.logged[key].removed_by and any(each.may_go for each in messages)
        }
        found: list[tuple[int, int, str]] = []
        with suppress(CtxsnipError):  # nothing can be snipped in a damaged log
            for key in nlargest(_MOST_TRIED, sizes, key=sizes.__getitem__):
                if len(found) == _LARGEST:
                    break
                tried = self.conversation.snip("", "", [rounds.logged[key].uuid], dry_run=True)
                own = round(rounds.view.scale * sum(each.thinking_tokens for each in rounds.sent[key]))
                later = max(0, tried.thinking_dropped - own)
                if tried.tokens_freed > later:
                    found.append((tried.tokens_freed - later, later, key))
        for tokens, thinking, key in sorted(found, key=itemgetter(0), reverse=True):
            ((_, parts),) = rounds.read([key], model=True)
            named = heading(part for _, part, _ in parts)
            yield {"key": key, "uuid": rounds.logged[key].uuid, "tokens": tokens, "thinking": thinking, **named}

    def contents(self, keys: list[str], *, model: bool, whole: list[str]) -> Json:
        found, rounds = {}, self._rounds
        for key, parts in rounds.read(keys, model=model):
            record = rounds.logged[key].records[-1] if key in rounds.logged else None
            found[key] = {
                "id": record.id if record else "",
                "time": record.timestamp if record else "",
                "speaker": speaker(parts[0][0], [part for _, part, _ in parts]) if parts else "assistant",
                "parts": [card(*each, whole=key in whole) for each in parts],
            }
        return found

    def search(self, query: str, *, model: bool) -> list[str]:
        """Return the rows that hold this text, in any case, or that have this id: rounds, and cuts as "cut UUID"."""
        wanted, rounds = query.strip().lower(), self._rounds
        if not wanted:
            return []
        known = self._searched[1] if self._searched[0] == wanted else {}
        stamps = {key: rounds.stamp(key, model=model) for key in (rounds.sent if model else rounds.logged)}
        for key, parts in rounds.read([key for key, stamp in stamps.items() if stamp not in known], model=model):
            uuids = [record.uuid for record in rounds.logged[key].records] if key in rounds.logged else []
            known[stamps[key]] = _holds(
                wanted, uuids, (text for _, part, _ in parts for text in (text_of(part), part.name))
            )
        self._searched = wanted, {stamp: known[stamp] for stamp in stamps.values()}
        records = (record for group in rounds.logged.values() for record in group.records)
        cuts = () if model else (made.cut for made in cuts_in(rounds.scrollback.standing, records))
        return [key for key, stamp in stamps.items() if known[stamp]] + [
            f"cut {cut.boundary.uuid}" for cut in cuts if _holds(wanted, [cut.boundary.uuid], [cut.summary])
        ]


def _holds(wanted: str, uuids: list[str], texts: Iterable[str]) -> bool:
    return any(wanted in (uuid, short_id(uuid)) for uuid in uuids) or any(wanted in text.lower() for text in texts)
