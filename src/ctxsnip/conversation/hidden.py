"""Rounds that ctxsnip answered itself. The client never saw them, so they are put back into its history.

The client holds one merged reply where the model made several. That reply is known by the ids of its calls or, if it
has none, by its text and its place. The model's real messages then stand in for it.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from ctxsnip.conversation.history import History
from ctxsnip.core.codec import Json, Payload, as_value, dumps, shared_length
from ctxsnip.core.entries import HiddenRound, envelope
from ctxsnip.core.facts import Facts
from ctxsnip.core.ids import chain
from ctxsnip.engine.identity import UNIQUE_ID


@dataclass(frozen=True, slots=True)
class _Run:
    """One reply, or one message that is no part of a reply."""

    end: int
    spliced_end: int
    # A hash of the history up to here, less what clients rewrite: system messages and results.
    place: str


class Splicer:
    """Remembers the last history that it spliced, and does only what is new."""

    def __init__(self) -> None:
        self._given: list[Payload] = []
        self._spliced: list[Payload] = []
        self._runs = [_Run(0, 0, "")]

    def splice(self, history: History, messages: Sequence[Payload]) -> tuple[list[Payload], str]:
        """Return the history as the model had it, and the place of the next reply."""
        known = shared_length(messages, self._given)
        # The last known run too, since a reply may go on in the new messages.
        while len(self._runs) > 1 and self._runs[-1].end >= known:
            self._runs.pop()
        last = self._runs[-1]
        described = history.describe(messages[last.end :])
        del self._spliced[last.spliced_end :]
        self._given = list(messages)
        start = 0
        for end, (_, facts) in enumerate(described, 1):
            if facts.side != "assistant" or end == len(described) or described[end][1].side != "assistant":
                self._add(history, messages[last.end + start : last.end + end], facts)
                start = end
        return list(self._spliced), self._runs[-1].place

    def _add(self, history: History, messages: Sequence[Payload], facts: Facts) -> None:
        before, rounds = self._runs[-1], history.tree.hidden_rounds
        if facts.side == "assistant" and rounds and (hidden := rounds.get(_key(history, before.place, messages, ()))):
            said = history.read([history.tree.nodes[uuid] for uuid in hidden.message_uuids])
            self._spliced += map(dumps, (*said, *hidden.results))
        else:
            self._spliced += messages
        ids = [each.id for each in facts.calls] or [each.call_id for each in facts.results]
        known_by = " ".join(ids) if ids and len(ids[0]) >= UNIQUE_ID else facts.digest
        place = before.place if facts.side == "system" else chain(before.place, known_by)
        self._runs.append(_Run(before.end + len(messages), len(self._spliced), place))


def hide(
    history: History, place: str, start: int, shown: int, held: list[Json], hidden: Container[str], now: float
) -> None:
    """Store that the branch from `start` on, and these results, stand behind the client's reply.

    That reply is made of the model's messages from `shown` on.
    """
    messages = history.branch.messages
    key = _key(history, place, (each.source for each in messages[shown:] if each.facts.side == "assistant"), hidden)
    uuids = tuple(message.uuid for message in messages[start:])
    history.record([HiddenRound(**envelope(key, history.branch.tip, now), key=key, message_uuids=uuids, results=held)])


def _key(history: History, place: str, reply: Iterable[Payload], hidden: Container[str]) -> str:
    parts = [part for message in reply for part in history.dialect.any_parts(as_value(message))]
    if calls := [part.call_id for part in parts if part.kind == "call" and part.name not in hidden]:
        # Some servers number calls afresh in each reply, so short ids need the place too.
        return chain(place if len(calls[0]) < UNIQUE_ID else "", " ".join(calls))
    return chain(place, "".join(word for part in parts if part.kind == "text" for word in part.text.split()))
