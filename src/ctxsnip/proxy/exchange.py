"""One request and its conversation: everything between the bytes and the session."""

from dataclasses import dataclass, replace
from typing import cast

from msgspec import structs

from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.errors import CtxsnipError, NotUnderstood, StoreUnavailable
from ctxsnip.core.facts import Call, Head, Part, Reply
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.callers import Caller
from ctxsnip.engine.recall import Answer
from ctxsnip.proxy.bodies import Body, Joined, join, split
from ctxsnip.session import calls, recovery, sending
from ctxsnip.session.conversation import Conversation
from ctxsnip.session.declaring import is_settled, with_tools
from ctxsnip.session.history import MALFORMED
from ctxsnip.session.hub import Hub
from ctxsnip.session.naming import by_opening
from ctxsnip.session.splicing import Splicer
from ctxsnip.session.turn import Request, Turn

# New bytes up to this size are handled on the event loop: a thread would cost more than the work.
_QUICK_BYTES = 1 << 18
_FORMAT_FIELDS = ("output_config", "output_format", "response_format", "text")


@dataclass(frozen=True, slots=True)
class Memo:
    """A conversation's last request."""

    body: Body
    # The head as it is sent, and those of its fields that we changed to declare our tools.
    head: Head
    fields: Json
    added: Json
    splicer: Splicer | None
    # For a conversation with no name: how many of its first messages it is known by.
    opening: int


class Exchange:
    """`begin` comes first. The other methods are for an exchange that it gave a turn."""

    conversation: Conversation
    turn: Turn
    _memo: Memo
    _place: str

    def __init__(
        self, hub: Hub, dialect: Dialect, caller: Caller, data: bytes, *, aside: bool, own_tools: bool
    ) -> None:
        self.hub, self.dialect, self._caller, self._data = hub, dialect, caller, data
        self._aside = aside or caller.aside
        self._own_tools = own_tools
        self._held, self._continued = self._find()
        # Where the reply starts on the branch, once it holds a call that we answered ourselves.
        self._hidden_from: int | None = None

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

    def begin(self, *, flushes: bool = False) -> bool:
        """Return False for a request that goes as it came. See `Request.flushes`."""
        try:
            return self._begin(flushes)
        except (CtxsnipError, RecursionError):
            raise
        except Exception:
            if self._held is None:
                raise
            # What we hold in memory may be to blame. The log has every cut, so start again from that.
            self.hub.drop(self._held)
            self._held = self._continued = None
            return self._begin(False)

    def _begin(self, flushes: bool) -> bool:
        body = split(self._data, self.dialect.history_field, self._continued)
        try:
            name, opening = (self._caller.conversation, 0) if self._caller.conversation else self._name(body)
            self.conversation = self._held or self.hub.open(
                name, self.dialect, self._caller.client, self._caller.parent
            )
            memo = self._memo = self._read_head(body, opening)
        except MALFORMED as error:
            raise NotUnderstood(f"it is not in the {self.dialect.name} format") from error
        with self.conversation.lock:
            messages = body.messages
            if memo.splicer:
                with self.conversation.working():
                    messages, self._place = memo.splicer.splice(messages)
            head = structs.replace(memo.head, long_window=True) if self._caller.long_window else memo.head
            turn = sending.begin(self.conversation, Request(head, memo.fields, messages, self._aside, flushes))
            if turn and not turn.aside:
                if not memo.splicer:
                    # The branch's own objects, so that the next comparison is one of pointers.
                    body.messages = cast(list[bytes], list(self.conversation.history.branch.sources))
                self.conversation.memo = memo
        self.hub.touch(self.conversation)
        if turn:
            self.turn = turn
        return turn is not None

    def _read_head(self, body: Body, opening: int) -> Memo:
        last: Memo | None = self.conversation.memo
        names = self.dialect.head_fields
        settled = last and (not self._own_tools or is_settled(last.head))
        if last and settled and all(body.fields.get(name) == last.body.fields.get(name) for name in names):
            return replace(last, body=body, opening=opening)
        fields = {name: loads(body.fields[name]) for name in names if name in body.fields}
        # Of several choices only one could be continued.
        if self._own_tools and body.fields.get("n", b"1") in (b"1", b"null"):
            head, added = with_tools(self.conversation, fields, body.messages)
        else:
            head, added = self.dialect.read_head(fields), {}
        splicer = (last and last.splicer) or Splicer(self.conversation) if added else None
        return Memo(body, head, fields | added, added, splicer, opening)

    def _name(self, body: Body) -> tuple[str, int]:
        if self._held:
            return self._held.key, self._held.memo.opening
        return by_opening(self.dialect, body.messages)

    @property
    def outgoing(self) -> Joined | None:
        """The body to send, or None if it is the one that came."""
        turn, memo = self.turn, self._memo
        changed = memo.added | turn.fields
        return join(memo.body, cast(list[bytes], turn.messages), changed) if turn.changed or changed else None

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

    @property
    def answers_calls(self) -> bool:
        """Whether the tools are ours to answer, because the client knows nothing of them."""
        return self._memo.splicer is not None and not self.turn.aside

    @property
    def has_hidden(self) -> bool:
        return self._hidden_from is not None

    @property
    def shows_last_leg_only(self) -> bool:
        """An answer that must fit a schema would not, with an earlier one before it. A stream cannot take that back."""
        fields = self._memo.body.fields
        formats = b"".join(fields.get(name, b"") for name in _FORMAT_FIELDS)
        return b'"json_' in formats and fields.get("stream") != b"true"

    def _answer(self, call: Call) -> Answer:
        try:
            return calls.answer(self.conversation, self.turn.calls_seen[call.id])
        except StoreUnavailable as error:
            return Answer(f"Nothing was done: {error}. Go on, and call again later if you still need it.")

    def answer_own(self, reply: Reply, last: bool) -> bool:
        """Answer a reply's calls to our tools. Return True if the turn now is the request that continues it."""
        conversation, turn, splicer = self.conversation, self.turn, self._memo.splicer
        made = [part for message in reply.messages for part in self.dialect.parts(message) if part.kind == "call"]
        ours = [Call(part.call_id, part.name) for part in made if part.name in turn.tools]
        if not splicer or not (ours or self.has_hidden):
            return False
        self.note(made)
        asked = list(turn.request.messages or ())
        self._hidden_from = len(asked) if self._hidden_from is None else self._hidden_from
        answers = [(call, self._answer(call).parts) for call in ours]
        results = self.dialect.results(answers) if answers else []
        if ours and len(ours) == len(made) and not last:
            messages = [*asked, *map(dumps, (*reply.messages, *results))]
            self.turn = sending.begin(conversation, replace(turn.request, messages=messages)) or turn
            return self.turn is not turn
        with conversation.working() as history:
            history.go_to(turn.reply_tip)
            shown_from = len(asked) if self.shows_last_leg_only else self._hidden_from
            splicer.hide(self._place, self._hidden_from, shown_from, results, turn.tools)
        return False
