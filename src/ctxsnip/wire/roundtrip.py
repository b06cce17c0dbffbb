"""A request's bytes, on their trip to the provider and back, over any HTTP client.

The conversation says what to send and what to do next. This module only translates, and loops.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, Generic, Protocol, TypeVar, cast

from ctxsnip.conversation.conversation import Conversation
from ctxsnip.conversation.failures import or_lost_track
from ctxsnip.conversation.request import Refusal, Request
from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.errors import Unreachable
from ctxsnip.core.facts import Reply
from ctxsnip.dialects.base import StreamReader
from ctxsnip.wire.bodies import Body, Joined, join
from ctxsnip.wire.events import EventReader, write_event

T = TypeVar("T")
R = TypeVar("R")

_FORMAT_FIELDS = ("output_config", "output_format", "response_format", "text")
# Keeps the connection alive while a hidden call is being written.
_COMMENT = b":\n\n"


class Transport(Protocol[R]):
    """An HTTP client whose responses are of type R."""

    async def send(self, body: Joined | None) -> R:
        """None stands for the request as it came."""

    def status(self, response: R) -> int: ...

    def is_stream(self, response: R) -> bool: ...

    async def read(self, response: R) -> bytes: ...

    def chunks(self, response: R) -> AsyncIterator[bytes]: ...

    async def work(self, function: Callable[[], T], *, quick: bool = False) -> T:
        """Do a conversation's work. Unless it is `quick`, it may wait for a lock, a disk or a database."""


def shows_last_leg_only(body: Body) -> bool:
    """An answer that must fit a schema would not, with an earlier one before it. A stream cannot take that back."""
    formats = b"".join(body.fields.get(name, b"") for name in _FORMAT_FIELDS)
    return b'"json_' in formats and body.fields.get("stream") != b"true"


class RoundTrip(Generic[R]):
    def __init__(self, transport: Transport[R], conversation: Conversation, request: Request, body: Body) -> None:
        self._transport, self._dialect, self._body = transport, conversation.dialect, body
        # The request is the latest one, where a refusal or a hidden call has led to another.
        self.conversation, self.request = conversation, request

    async def take(self) -> tuple[R, bytes | AsyncGenerator[bytes, None] | None]:
        """Return the provider's response, and the body for the client: None if that is the response's own."""
        response = await self._ask()
        if self._transport.status(response) >= 300 or self.request.sent.aside:
            return response, None
        if self._transport.is_stream(response):
            return response, self._streamed(response)
        return await self._whole(response)

    async def _ask(self) -> R:
        """Return the provider's acceptance, or the refusal to give back."""
        transport = self._transport
        while True:
            request = self.request
            messages = cast(list[bytes], request.sent.messages)
            response = await transport.send(join(self._body, messages, request.fields) if request.changed else None)
            if (status := transport.status(response)) < 300:
                if request.is_trial:
                    await self._work(request.saw)
                return response
            text = (await transport.read(response)).decode(errors="replace")
            if isinstance(outcome := await self._work(request.refused, status, text, response, slow=True), Refusal):
                return cast(R, outcome.error)
            self.request = outcome

    async def _work(self, function: Callable[..., T], *arguments: Any, slow: bool = False) -> T:
        return await self._transport.work(lambda: function(*arguments), quick=not slow and self.conversation.is_quick)

    async def _goes_on(self, read: Callable[[], Reply]) -> bool:
        """Finish a leg, and say whether another follows."""
        reply = or_lost_track(read, self.conversation.warn)
        following = await self._work(self.request.finish, reply, slow=self.request.hides_calls) if reply else None
        self.request = following or self.request
        return following is not None

    async def _whole(self, response: R) -> tuple[R, bytes | None]:
        legs: list[bytes] = []
        while self._transport.status(response) < 300:
            legs.append(await self._transport.read(response))
            if not await self._goes_on(lambda: self._dialect.read_reply(loads(legs[-1]))):
                if not (self.request.response and self.request.has_hidden):
                    return response, legs[-1]
                merger, bodies = self._dialect.merger(self.request.sent.tools), [loads(leg) for leg in legs]
                first = len(bodies) - 1 if shows_last_leg_only(self._body) else 0
                merger.pass_over(bodies[:first])
                return response, dumps(merger.whole(bodies[first:]))
            response = await self._ask()
        return response, None

    async def _streamed(self, response: R) -> AsyncGenerator[bytes, None]:
        merger = self._dialect.merger(self.request.sent.tools) if self.request.hides_calls else None
        while True:
            events, reader, goes_on = EventReader(), self._dialect.stream(), False
            async for chunk in self._transport.chunks(response):
                seen = list(events.feed(chunk))
                goes_on = await self._follow(reader, seen) or goes_on
                yield _written([shown for each in seen for shown in merger.feed(each)]) if merger else chunk
            if merger is None:
                return
            if not goes_on:
                yield _written(merger.end())
                return
            merger.next_leg()
            try:
                response = await self._ask()
                error = await self._error_in(response)
            except Unreachable as unreachable:
                error = self._dialect.error(502, str(unreachable))
            if error:  # the client already has its 200, so a failure now can only be an event in the stream
                yield _written([merger.failure(error)])
                return

    async def _follow(self, reader: StreamReader, events: list[Json]) -> bool:
        """A client acts on a call, or on the end, as soon as it sees it. So each is stored before it is relayed."""
        if reader.done:
            return False
        calls = or_lost_track(lambda: [part for event in events for part in reader.feed(event)], self.conversation.warn)
        if calls is None:
            reader.done = True
            return False
        if any(part.name in self.request.sent.tools for part in calls):
            await self._work(self.request.saw, calls)
        return reader.done and await self._goes_on(reader.reply)

    async def _error_in(self, response: R) -> Json | None:
        if (status := self._transport.status(response)) < 300:
            return None
        try:
            body = loads(await self._transport.read(response))
        except ValueError:
            body = None
        readable = isinstance(body, dict) and isinstance(body.get("error"), dict)
        return body if readable else self._dialect.error(status, f"The provider answered {status}.")


def _written(events: list[Json]) -> bytes:
    return b"".join(map(write_event, events)) or _COMMENT
