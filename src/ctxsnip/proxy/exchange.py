"""One request's passage through its conversation: everything between the bytes and the session."""

from dataclasses import dataclass
from typing import cast

from ctxsnip.core.codec import Json, loads
from ctxsnip.core.errors import NotUnderstood
from ctxsnip.core.facts import Head, Part, Reply
from ctxsnip.core.ids import chain
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.callers import Caller
from ctxsnip.proxy.bodies import Body, Joined, join, split
from ctxsnip.session import calls, recovery, sending
from ctxsnip.session.conversation import Conversation
from ctxsnip.session.history import MALFORMED
from ctxsnip.session.hub import Hub
from ctxsnip.session.turn import Request, Turn

# New bytes up to this size are handled on the event loop: a thread would cost more than the work.
_QUICK_BYTES = 1 << 18


@dataclass(frozen=True, slots=True)
class Memo:
    """A conversation's last request."""

    body: Body
    head: Head
    fields: Json
    # For a conversation with no name: how many of its first messages it is known by.
    opening: int


class Exchange:
    """`begin` comes first. The other methods are for an exchange that it gave a turn."""

    conversation: Conversation
    turn: Turn
    _body: Body

    def __init__(self, hub: Hub, dialect: Dialect, caller: Caller, data: bytes, *, aside: bool) -> None:
        self.hub, self.dialect, self._caller, self._data = hub, dialect, caller, data
        self._aside = aside or caller.aside
        self._held, self._continued = self._find()

    def _find(self) -> tuple[Conversation | None, Body | None]:
        """Look in memory for the conversation, and for a last request that this one continues."""
        named = self._caller.conversation
        for each in filter(None, [self.hub.held(named, self.dialect)]) if named else self.hub.recent():
            memo: Memo | None = each.memo
            fits = memo and each.dialect is self.dialect and (named or 0 < memo.opening <= memo.body.settled)
            if memo and fits and memo.body.is_continued_by(self._data):
                return each, memo.body
            if named:
                return each, None
        return None, None

    @property
    def is_quick(self) -> bool:
        """Whether `begin` has so little to do that it need not leave the event loop."""
        if self._held is None or self._held.memo is None or not self._held.is_quick:
            return False
        return len(self._data) - (self._continued.settled_at if self._continued else 0) < _QUICK_BYTES

    def begin(self) -> bool:
        """Return False for a request that goes as it came."""
        body = self._body = split(self._data, self.dialect.history_field, self._continued)
        memo: Memo | None = self._held.memo if self._held else None
        try:
            head, fields = self._read_head(body, memo)
            name, opening = (self._caller.conversation, 0) if self._caller.conversation else self._name(body, memo)
        except MALFORMED as error:
            raise NotUnderstood(f"it is not in the {self.dialect.name} format") from error
        conversation = self.conversation = self._held or self.hub.open(name, self.dialect, self._caller.client)
        with conversation.lock:
            turn = sending.begin(conversation, Request(head, fields, body.messages, self._aside))
            if turn and not turn.aside:
                # The branch's own objects, so that the next comparison is one of pointers.
                body.messages = cast(list[bytes], list(conversation.history.branch.sources))
                conversation.memo = Memo(body, head, fields, opening)
        self.hub.touch(conversation)
        if turn:
            self.turn = turn
        return turn is not None

    def _read_head(self, body: Body, memo: Memo | None) -> tuple[Head, Json]:
        names = [name for name in self.dialect.head_fields if name in body.fields or (memo and name in memo.fields)]
        if memo and all(body.fields.get(name) == memo.body.fields.get(name) for name in names):
            return memo.head, memo.fields
        fields = {name: loads(body.fields[name]) for name in names if name in body.fields}
        return self.dialect.read_head(fields), fields

    def _name(self, body: Body, memo: Memo | None) -> tuple[str, int]:
        """Name a conversation by its opening: all up to the first thing that was typed."""
        if memo and self._held:
            return self._held.key, memo.opening
        name, count = "", 0
        for message in body.messages:
            facts = self.dialect.describe(loads(message))
            name, count = chain(name, facts.digest), count + 1
            if facts.typed or facts.side == "assistant":
                break
        return name, count

    @property
    def outgoing(self) -> Joined | None:
        """The body to send, or None if it is the one that came."""
        turn = self.turn
        return join(self._body, cast(list[bytes], turn.messages), turn.fields) if turn.changed else None

    def retry(self, status: int, text: str) -> bool:
        turn = recovery.retry(self.conversation, self.turn, status, text)
        self.turn = turn or self.turn
        return turn is not None

    def accepted(self) -> None:
        recovery.accepted(self.conversation, self.turn)

    def note(self, parts: list[Part]) -> None:
        calls.note(self.conversation, self.turn, parts)

    def finish(self, reply: Reply) -> None:
        sending.finish(self.conversation, self.turn, reply)
