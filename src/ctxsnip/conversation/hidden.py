"""Rounds that ctxsnip answered itself. The client never saw them, so they are put back into its history.

The client holds one merged reply where the model made several. That reply is known by the random ids of its calls, or
else by what it says and its place. The model's real messages then stand in for it.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ctxsnip.conversation.history import History, spoken
from ctxsnip.core.codec import Json, Payload, as_value, dumps, shared_length
from ctxsnip.core.entries import HiddenRound, envelope
from ctxsnip.core.facts import Facts, Head, Part
from ctxsnip.core.ids import chain, is_unguessable
from ctxsnip.dialects.text_agents import written_calls
from ctxsnip.engine import identity

_ID_FIELDS = ("id", "call_id")
_ANSWERED_BELOW = "[ctxsnip: this call was made once. It is written out below, and its output follows there.]"


class _Run(NamedTuple):
    """One reply, or one message that is no part of a reply."""

    end: int
    spliced_end: int
    # A hash of the history up to here. Once it is `proven` whose that is, it leaves out what clients rewrite.
    place: str
    proven: bool

    def under(self, head: Head) -> str:
        return self.place if self.proven else chain(self.place, head.digest)


class Splicer:
    """Remembers the last history that it spliced, and does only what is new."""

    def __init__(self, *, named: bool) -> None:
        self._named = named
        self._given: list[Payload] = []
        self._spliced: list[Payload] = []
        self._runs = [_Run(0, 0, "", named)]
        self._head = Head()

    def splice(self, history: History, messages: Sequence[Payload], head: Head) -> tuple[list[Payload], str]:
        """Return the history as the model had it, and the place of the next reply."""
        known = shared_length(messages, self._given) if self._named or head.digest == self._head.digest else 0
        # The last known run too, since a reply may go on in the new messages.
        while len(self._runs) > 1 and self._runs[-1].end >= known:
            self._runs.pop()
        last = self._runs[-1]
        described = history.describe(messages[last.end :])
        del self._spliced[last.spliced_end :]
        self._given, self._head = list(messages), head
        start = 0
        for end, (_, facts) in enumerate(described, 1):
            if facts.side != "assistant" or end == len(described) or described[end][1].side != "assistant":
                self._add(history, messages[last.end + start : last.end + end], facts)
                start = end
        return list(self._spliced), self._runs[-1].under(head)

    def _add(self, history: History, messages: Sequence[Payload], facts: Facts) -> None:
        before, hidden, written = self._runs[-1], None, None
        if facts.side == "assistant" and history.tree.hidden_rounds:
            parts = _parts(history, messages, ())
            *by_ids, by_place = _keys(before.under(self._head), parts)
            keys = [*(key for key in by_ids if _came_once(history, key, messages)), by_place]
            if self._named:  # format 1 began by naming a reply with counted ids by these and its place
                keys.append(chain(before.place, " ".join(part.call_id for part in parts if part.kind == "call")))
            if written := written_calls(parts):
                keys = [_written_key(before.under(self._head), written[1])]
            hidden = next(filter(None, map(history.tree.hidden_rounds.get, keys)), None)
        if hidden and written:
            self._spliced += [*_before_written(history, hidden), *messages]
        else:
            self._spliced += _real_messages(history, hidden, parts) if hidden else messages
        self._runs.append(_Run(before.end + len(messages), len(self._spliced), *self._place(history, facts)))

    def _place(self, history: History, facts: Facts) -> tuple[str, bool]:
        before, tree = self._runs[-1], history.tree
        ids = [each.id for each in facts.calls] or [each.call_id for each in facts.results]
        if before.proven:
            # Long ids place a message, whatever else of it the client edits.
            known_by = " ".join(ids) if ids and len(ids[0]) >= identity.LONG_ID else facts.digest
            return before.place if facts.side == "system" else chain(before.place, known_by), True
        if identity.is_telling(facts):
            node = identity.known_reply(tree, facts)
            # Only as it was relayed: ids that the client made up prove nothing.
            if node and identity.proves(tree, node, facts) and facts.digest == next(iter(node.versions), ""):
                return chain("", " ".join(ids) or facts.digest), True
        return chain(before.place, facts.digest), False


def hide(
    history: History, place: str, start: int, shown: int, held: list[Json], hidden: Container[str], now: float
) -> None:
    """Store that the branch from `start` on, and these results, stand behind the client's reply.

    That reply is made of the model's messages from `shown` on.
    """
    messages = history.branch.messages
    reply = (each.source for each in messages[shown:] if each.facts.side == "assistant")
    key, *others = _keys(place, parts := _parts(history, reply, hidden))
    ids = [part.call_id for part in parts if part.kind == "call"]
    if ids and history.tree.has_plain_output and not _keeps_calls(history, start, hidden):
        key, others = _written_key(place, ids), [key]
    uuids = tuple(message.uuid for message in messages[start:])
    made = envelope(key, history.branch.tip, now)
    history.record([HiddenRound(**made, key=key, other_key="".join(others), message_uuids=uuids, results=held)])


def _parts(history: History, reply: Iterable[Payload], hidden: Container[str]) -> list[Part]:
    parts = (part for message in reply for part in history.dialect.any_parts(as_value(message)))
    return [part for part in parts if part.kind != "call" or part.name not in hidden]


def _keys(place: str, reply: list[Part]) -> list[str]:
    calls = [part for part in reply if part.kind == "call"]
    by_place = chain(place, spoken(reply))
    if calls and all(is_unguessable(part.call_id, part.name) for part in calls):
        return [chain("", " ".join(part.call_id for part in calls)), by_place]
    return [by_place]


def _keeps_calls(history: History, start: int, hidden: Container[str]) -> bool:
    """Whether the client sends its calls back as calls, as far as its last one shows."""
    rounds = (each for each in reversed(history.branch.rounds) if each.start < start and each.acts)
    its_own = (each for each in rounds if not any(call.name in hidden for call in each.calls))
    return not next((each.is_in_words for each in its_own), False)


def _written_key(place: str, ids: Iterable[str]) -> str:
    return chain(place, f"written {sorted(ids)}")


def _before_written(history: History, hidden: HiddenRound) -> list[Payload]:
    """Return what goes before a reply whose calls the client has written out in words, and answers in words."""
    nodes = [history.tree.nodes[uuid] for uuid in hidden.message_uuids]
    said, last_leg = list(history.read(nodes)), _last_leg(history, hidden)
    if not hidden.results:
        return [dumps(message) for message in said[:last_leg]]
    # The last leg called both our tools and the client's, and no call may stay without a result.
    ours = {result.call_id for _, facts in history.describe(hidden.results) for result in facts.results}
    theirs = [call for _, facts in history.describe(said[last_leg:]) for call in facts.calls if call.id not in ours]
    results = history.dialect.results([(call, [Part("text", _ANSWERED_BELOW)]) for call in theirs])
    return [dumps(message) for message in (*said, *hidden.results, *results)]


def _last_leg(history: History, hidden: HiddenRound) -> int:
    nodes = history.tree.nodes
    return max((at + 1 for at, uuid in enumerate(hidden.message_uuids) if nodes[uuid].side == "user"), default=0)


def _came_once(history: History, key: str, reply: Sequence[Payload]) -> bool:
    """Ids that look random may be a hash of the call, which a stranger's model can make too."""
    tree = history.tree
    if (hidden := tree.hidden_rounds.get(key)) is None or key in tree.doubled:
        return False
    nodes = filter(None, (identity.known_reply(tree, facts) for _, facts in history.describe(reply) if facts.calls))
    return all(node.uuid in hidden.message_uuids and node.uuid not in tree.doubled for node in nodes)


def _real_messages(history: History, hidden: HiddenRound, reply: list[Part]) -> list[Payload]:
    """The client's results answer the ids that its own copy of the reply has, so the calls take those."""
    said = list(history.read([history.tree.nodes[uuid] for uuid in hidden.message_uuids]))
    theirs = [part for part in reply if part.kind == "call"]
    # Its calls all stand in the last leg.
    last_leg = _last_leg(history, hidden)
    names = {part.name for part in theirs}
    made = [part for part in _parts(history, said[last_leg:], ()) if part.kind == "call" and part.name in names]
    renamed = {
        old.call_id: new.call_id
        for old, new in zip(made[::-1], theirs[::-1], strict=False)
        if old.call_id != new.call_id
    }
    if renamed:
        said[last_leg:] = _renamed(said[last_leg:], renamed)
    return [dumps(message) for message in (*said, *hidden.results)]


def _renamed(value: Any, ids: Mapping[str, str]) -> Any:
    if isinstance(value, list):
        return [_renamed(each, ids) for each in value]
    if not isinstance(value, dict):
        return value
    own = {name: ids[value[name]] for name in _ID_FIELDS if isinstance(value.get(name), str) and value[name] in ids}
    return value | own if own else {name: _renamed(each, ids) for name, each in value.items()}
