"""From a request's bytes to its conversation, parsing only what is new."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar, cast
from weakref import WeakKeyDictionary

from ctxsnip.conversation.conversation import Conversation, Tools
from ctxsnip.conversation.failures import or_untouched
from ctxsnip.conversation.pool import Pool
from ctxsnip.core.errors import NotUnderstood
from ctxsnip.dialects.base import Dialect
from ctxsnip.wire.bodies import Body, split
from ctxsnip.wire.callers import Caller
from ctxsnip.wire.clouds import CloudPath
from ctxsnip.wire.events import SERVER_SENT
from ctxsnip.wire.roundtrip import RoundTrip, Transport, shows_last_leg_only

R = TypeVar("R")

# New bytes up to this size are handled on the event loop: a thread would cost more than the work.
_QUICK_BYTES = 1 << 18


class _Last(NamedTuple):
    body: Body
    # For a conversation with no name: how many of its first messages it is known by.
    opening: int


class Wire:
    """Takes in bodies for the conversations of one pool."""

    def __init__(self, pool: Pool, *, own_tools: bool, as_billed: bool = False) -> None:
        """A program adds up a reply's usage for its bill. Behind the proxy, a client compacts by it."""
        self.pool, self._own_tools, self._as_billed = pool, own_tools, as_billed
        # So that only the end of the next one need be parsed. Each goes when the pool lets its conversation go.
        self._last: WeakKeyDictionary[Conversation, _Last] = WeakKeyDictionary()

    async def begin(
        self,
        transport: Transport[R],
        dialect: Dialect,
        caller: Caller,
        data: bytes,
        *,
        aside: bool,
        flushes: bool = False,
        windows: Mapping[str, int] | None = None,
        cloud: CloudPath | None = None,
    ) -> RoundTrip[R] | None:
        """Return None for a request that goes as it came. A caller that `flushes` does so once the request has left."""
        held, last = self._find(dialect, caller, data)
        quick = bool(held and held.is_quick and held in self._last)
        quick = quick and len(data) - (last.body.settled_at if last else 0) < _QUICK_BYTES

        def begin() -> RoundTrip[R] | None:
            try:
                body = split(data, dialect.history_field, last.body if last else None)
                fields = body.fields | cloud.head(body) if cloud else body.fields
            except NotUnderstood:  # it holds no history, so it is no conversation
                return None
            if held:
                conversation, opening = held, last.opening if last else 0
            elif caller.conversation:
                names = caller.client, caller.parent, caller.forked_from
                conversation, opening = self.pool.open(caller.conversation, dialect, *names), 0
            else:
                conversation, opening = self.pool.by_opening(dialect, lambda: body.messages)
            request = conversation.begin(
                {name: fields[name] for name in dialect.head_fields if name in fields},
                body.messages,
                aside=aside or caller.aside,
                tools=_hiding(body) if self._own_tools else "client",
                long_window=caller.long_window,
                windows=windows,
                log_later=flushes and quick,
            )
            self.pool.touch(conversation)
            if request and not request.sent.aside:
                if not request.hides_calls:
                    body.messages = cast(list[bytes], request.history)
                self._last[conversation] = _Last(body, opening)
            framing = cloud.framing if cloud else SERVER_SENT
            if request is None:
                return None
            return RoundTrip(transport, conversation, request, body, framing, as_billed=self._as_billed)

        return await transport.work(lambda: or_untouched(begin, self.pool.warn), quick=quick)

    def _find(self, dialect: Dialect, caller: Caller, data: bytes) -> tuple[Conversation | None, _Last | None]:
        """Look in memory for the conversation, and for a last body that this one continues."""
        if caller.conversation:
            held = self.pool.held(caller.conversation, dialect)
            last = self._last.get(held) if held else None
            return held, last if last and last.body.is_continued_by(data) else None
        for each in self.pool.recent():
            last = self._last.get(each) if each.dialect is dialect else None
            if last and 0 < last.opening <= last.body.settled and last.body.is_continued_by(data):
                return each, last
        return None, None


def _hiding(body: Body) -> Tools:
    if body.fields.get("n", b"1") not in (b"1", b"null"):  # of several choices only one could be continued
        return "client"
    return "hide, last only" if shows_last_leg_only(body) else "hide"
