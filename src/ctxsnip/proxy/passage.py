"""A turn's trip to the provider and back, over any HTTP client.

On the way it is retried where ctxsnip caused a refusal, and its response is read. Where the client knows nothing of
our tools, their calls are answered here, and the response goes on as if there had been none.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, Generic, Protocol, TypeVar

from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.errors import Unreachable
from ctxsnip.core.facts import Reply
from ctxsnip.dialects.base import StreamReader
from ctxsnip.dialects.merging import MERGERS
from ctxsnip.proxy.bodies import Joined
from ctxsnip.proxy.events import EventReader, write_event
from ctxsnip.proxy.exchange import Exchange
from ctxsnip.session.conversation import LOST_TRACK

T = TypeVar("T")
R = TypeVar("R")

# A model that only ever calls our tools, say under a forced tool choice, must not run up a bill unseen.
_MOST_LEGS = 12
# Keeps the line alive while a hidden call is being written.
_COMMENT = b":\n\n"


class Line(Protocol[R]):
    """An HTTP client whose responses are of type R."""

    async def send(self, body: Joined | None) -> R:
        """None stands for the request as it came."""

    def status(self, response: R) -> int: ...

    def is_stream(self, response: R) -> bool: ...

    async def read(self, response: R) -> bytes: ...

    def chunks(self, response: R) -> AsyncIterator[bytes]: ...

    async def work(self, function: Callable[[], T], *, quick: bool = False) -> T:
        """Do a conversation's work. Unless it is `quick`, it may wait for a lock, a disk or a database."""


class Passage(Generic[R]):
    def __init__(self, exchange: Exchange, line: Line[R]) -> None:
        self._exchange, self._dialect, self._line = exchange, exchange.dialect, line
        self._legs = 0
        # The last response, once it has been read to its end.
        self.reply: Reply | None = None

    async def take(self) -> tuple[R, bytes | AsyncGenerator[bytes, None] | None]:
        """Return the provider's response, and the body for the client: None if that is the response's own."""
        response = await self._ask()
        if self._line.status(response) >= 300 or self._exchange.turn.aside:
            return response, None
        return (response, self._streamed(response)) if self._line.is_stream(response) else await self._whole(response)

    async def _ask(self) -> R:
        """Return the provider's acceptance, or its refusal of the request that was most like the client's own."""
        exchange, line = self._exchange, self._line
        first: R | None = None
        while (status := line.status(response := await line.send(exchange.outgoing))) >= 300:
            text = (await line.read(response)).decode(errors="replace")
            first = first if first is not None and line.status(first) == status else response
            if not await self._do(exchange.retry, status, text, slow=True):
                return first
        if exchange.turn.trial:
            await self._do(exchange.accepted)
        return response

    async def _do(self, work: Callable[..., T], *arguments: Any, slow: bool = False) -> T | None:
        """A response is paid for, so no failure of ours may keep it from the client."""
        try:
            quick = not slow and self._exchange.conversation.is_quick
            return await self._line.work(lambda: work(*arguments), quick=quick)
        except Exception as error:
            self._lost_track(error)
            return None

    def _lost_track(self, error: Exception) -> None:
        self._exchange.conversation.warn(LOST_TRACK.format(type(error).__name__))

    def _finish(self, read: Callable[[], Reply]) -> None:
        self.reply = read()
        self._exchange.finish(self.reply)

    async def _goes_on(self) -> bool:
        """Answer the last leg's calls to our tools, and say whether another leg follows."""
        exchange, self._legs = self._exchange, self._legs + 1
        if self.reply is None or not exchange.answers_calls:
            return False
        goes_on = await self._do(exchange.answer_own, self.reply, self._legs >= _MOST_LEGS, slow=True)
        self.reply = None if goes_on else self.reply
        return bool(goes_on)

    async def _whole(self, response: R) -> tuple[R, bytes | None]:
        legs: list[bytes] = []
        while self._line.status(response) < 300:
            legs.append(await self._line.read(response))
            await self._do(self._finish, lambda: self._dialect.read_reply(loads(legs[-1])))
            if not await self._goes_on():
                if not (self.reply and self._exchange.has_hidden):
                    return response, legs[-1]
                merger = MERGERS[self._dialect.name](self._exchange.turn.tools)
                bodies = [loads(leg) for leg in legs]
                first = len(bodies) - 1 if self._exchange.shows_last_leg_only else 0
                merger.pass_over(bodies[:first])
                return response, dumps(merger.whole(bodies[first:]))
            response = await self._ask()
        return response, None

    async def _streamed(self, response: R) -> AsyncGenerator[bytes, None]:
        exchange = self._exchange
        merger = MERGERS[self._dialect.name](exchange.turn.tools) if exchange.answers_calls else None
        leg: R | _Failure = response
        while not isinstance(leg, _Failure):
            events, reader = EventReader(), self._dialect.stream()
            async for chunk in self._line.chunks(leg):
                seen = list(events.feed(chunk))
                await self._follow(reader, seen)
                yield _written([shown for each in seen for shown in merger.feed(each)]) if merger else chunk
            if merger is None:
                return
            if not await self._goes_on():
                yield _written(merger.end())
                return
            merger.next_leg()
            leg = await self._next_leg()
        # The client already has its 200, so a failure now can only be an event in the stream.
        yield _written([merger.failure(leg)] if merger else [])

    async def _follow(self, reader: StreamReader, events: list[Json]) -> None:
        """A client acts on a call, or on the end, as soon as it sees it. So each is stored before it is relayed."""
        if reader.done:
            return
        try:
            completed = [part for event in events for part in reader.feed(event)]
        except Exception as error:
            reader.done = True
            self._lost_track(error)
            return
        if any(part.name in self._exchange.turn.tools for part in completed):
            await self._do(self._exchange.note, completed)
        if reader.done:
            await self._do(self._finish, reader.reply)

    async def _next_leg(self) -> "R | _Failure":
        try:
            response = await self._ask()
        except Unreachable as error:
            return _Failure(self._dialect.error(502, str(error)))
        if (status := self._line.status(response)) < 300:
            return response
        try:
            body = loads(await self._line.read(response))
        except ValueError:
            body = None
        readable = isinstance(body, dict) and isinstance(body.get("error"), dict)
        return _Failure(body if readable else self._dialect.error(status, f"The provider answered {status}."))


class _Failure(dict[str, Any]):
    """An error body."""


def _written(events: list[Json]) -> bytes:
    return b"".join(map(write_event, events)) or _COMMENT
