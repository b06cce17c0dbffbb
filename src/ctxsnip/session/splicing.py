"""Rounds that the proxy answered itself. The client never saw them, so they are put back into its history.

The client holds one merged reply where the model made several. That reply is known by the ids of its calls or, if it
has none, by its text and its place. The model's real messages then stand in for it.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from ctxsnip.core.codec import Json, as_value, dumps, loads
from ctxsnip.core.entries import HiddenRound
from ctxsnip.core.facts import Facts
from ctxsnip.core.ids import chain
from ctxsnip.engine.matching import UNIQUE_ID
from ctxsnip.session.conversation import Conversation
from ctxsnip.session.history import shared_length


@dataclass(frozen=True, slots=True)
class _Stretch:
    """One reply, or one message that is no part of a reply."""

    end: int
    spliced_end: int
    # A hash of the history up to here, less what clients rewrite: system messages and results.
    place: str


class Splicer:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._given: list[bytes] = []
        self._spliced: list[bytes] = []
        self._stretches = [_Stretch(0, 0, "")]

    def splice(self, messages: list[bytes]) -> tuple[list[bytes], str]:
        """Return the history as the model had it, and the place of the next reply. Hold the conversation's lock."""
        known = shared_length(messages, self._given)
        # The last known stretch too, since a reply may go on in the new messages.
        while len(self._stretches) > 1 and self._stretches[-1].end >= known:
            self._stretches.pop()
        last = self._stretches[-1]
        described = self._conversation.history.describe(messages[last.end :])
        del self._spliced[last.spliced_end :]
        self._given = list(messages)
        start = 0
        for end, (_, facts) in enumerate(described, 1):
            if facts.side != "assistant" or end == len(described) or described[end][1].side != "assistant":
                self._add(messages[last.end + start : last.end + end], facts)
                start = end
        return list(self._spliced), self._stretches[-1].place

    def _add(self, messages: list[bytes], facts: Facts) -> None:
        before, rounds = self._stretches[-1], self._conversation.tree.hidden_rounds
        is_reply = facts.side == "assistant"
        hidden = rounds.get(self._key(before.place, map(loads, messages), ())) if is_reply and rounds else None
        self._spliced += self._real(hidden) if hidden else messages
        ids = [each.id for each in facts.calls] or [each.call_id for each in facts.results]
        known_by = " ".join(ids) if ids and len(ids[0]) >= UNIQUE_ID else facts.digest
        place = before.place if facts.side == "system" else chain(before.place, known_by)
        self._stretches.append(_Stretch(before.end + len(messages), len(self._spliced), place))

    def _real(self, hidden: HiddenRound) -> list[bytes]:
        history = self._conversation.history
        said = history.read([history.tree.nodes[uuid] for uuid in hidden.message_uuids])
        return [dumps(message) for message in (*said, *hidden.results)]

    def _key(self, place: str, messages: Iterable[Json], hidden: Container[str]) -> str:
        parts = [part for message in messages for part in self._conversation.history.parts(message)]
        if calls := [part.call_id for part in parts if part.kind == "call" and part.name not in hidden]:
            # Some servers number calls afresh in each reply, so short ids need the place too.
            return chain(place * (len(calls[0]) < UNIQUE_ID), " ".join(calls))
        return chain(place, "".join(word for part in parts if part.kind == "text" for word in part.text.split()))

    def hide(self, place: str, start: int, shown: int, held: Sequence[Json], hidden: Container[str]) -> None:
        """Store that the branch from `start` on, and these results, stand behind the client's reply.

        That reply is made of the model's messages from `shown` on.
        """
        conversation = self._conversation
        steps = conversation.history.branch.steps[start:]
        said = (as_value(step.source) for step in steps[shown - start :] if step.facts.side == "assistant")
        key = self._key(place, said, hidden)
        envelope = conversation.envelope(key, conversation.history.branch.tip)
        uuids = tuple(step.uuid for step in steps)
        conversation.history.record([HiddenRound(**envelope, key=key, message_uuids=uuids, results=list(held))])
