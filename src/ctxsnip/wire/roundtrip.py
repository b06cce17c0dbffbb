"""A request's bytes, on their trip to the provider and back, over any HTTP client.

The conversation says what to send and what to do next. This module only translates, and loops.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from functools import partial
from typing import Any, Generic, Protocol, TypeVar, cast

from ctxsnip.conversation.conversation import Conversation
from ctxsnip.conversation.failures import or_lost_track
from ctxsnip.conversation.request import Refusal, Request
from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.errors import Unreachable
from ctxsnip.core.facts import Reply
from ctxsnip.wire.bodies import Body, Joined, join
from ctxsnip.wire.errors import Failure, failure_in_body
from ctxsnip.wire.events import Framing
from ctxsnip.wire.streams import ClientStream, Incoming

T = TypeVar("T")
R = TypeVar("R")

_FORMAT_FIELDS = ("output_config", "output_format", "response_format", "text")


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
    """An answer that must fit a schema would not, with an earlier one before it."""
    formats = b"".join(body.fields.get(name, b"") for name in _FORMAT_FIELDS)
    return b'"json_' in formats


class RoundTrip(Generic[R]):
    def __init__(
        self,
        transport: Transport[R],
        conversation: Conversation,
        request: Request,
        body: Body,
        framing: Framing,
        *,
        as_billed: bool,
    ) -> None:
        self._merger = partial(conversation.dialect.merger, as_billed=as_billed)
        self._transport, self._dialect, self._body, self._framing = transport, conversation.dialect, body, framing
        # The request is the latest one, where a refusal or a hidden call has led to another.
        self.conversation, self.request = conversation, request

    async def take(self) -> tuple[R, bytes | AsyncGenerator[bytes, None] | None]:
        """Return the provider's response, and the body for the client: None if that is the response's own."""
        response = await self._ask()
        if isinstance(response, Refusal):
            return response.error, None
        if self._transport.is_stream(response):
            return response, self._streamed(response)
        return await self._whole(response)

    async def _ask(self) -> R | Refusal:
        """Return the provider's answer, or the refusal to give back. A stream may yet turn out to be a refusal."""
        transport = self._transport
        while True:
            request = self.request
            messages = cast(list[bytes], request.sent.messages)
            response = await transport.send(join(self._body, messages, request.fields) if request.changed else None)
            if (status := transport.status(response)) >= 300:
                failure = Failure(status, (await transport.read(response)).decode(errors="replace"))
            elif transport.is_stream(response) or not (inside := failure_in_body(await transport.read(response))):
                return response
            elif inside.is_refusal:
                failure = inside
            else:
                return Refusal(*inside, response)
            if refusal := await self._refused(failure, response):
                return refusal

    async def _refused(self, failure: Failure, source: R | Incoming) -> Refusal | None:
        """Return the refusal to give back, or None if there is another request to try."""
        outcome = await self._work(self.request.refused, *failure, source, slow=True)
        if isinstance(outcome, Refusal):
            return outcome
        self.request = outcome
        return None

    async def _work(self, function: Callable[..., T], *arguments: Any, slow: bool = False) -> T:
        return await self._transport.work(lambda: function(*arguments), quick=not slow and self.conversation.is_quick)

    async def _goes_on(self, read: Callable[[], Reply]) -> bool:
        """Finish a leg, and say whether another follows."""
        # The answer to an aside, such as a token count, need not be a reply.
        reply = or_lost_track(read, (lambda _: None) if self.request.sent.aside else self.conversation.warn)
        following = await self._work(self.request.finish, reply, slow=self.request.hides_calls) if reply else None
        self.request = following or self.request
        return following is not None

    async def _whole(self, response: R) -> tuple[R, bytes | None]:
        legs: list[bytes] = []
        while True:
            legs.append(await self._transport.read(response))
            if self.request.is_trial:
                await self._work(self.request.saw)
            if not self.request.wants_reply or not await self._goes_on(
                lambda: self._dialect.read_reply(loads(legs[-1]))
            ):
                break
            if isinstance(following := await self._ask(), Refusal):
                return following.error, None
            response = following
        if not (self.request.response and self.request.has_hidden):
            return response, legs[-1]
        merger, bodies = self._merger(self.request.sent.tools), [loads(leg) for leg in legs]
        first = len(bodies) - 1 if shows_last_leg_only(self._body) else 0
        merger.pass_over(bodies[:first])
        return response, dumps(merger.whole(bodies[first:]))

    async def _streamed(self, response: R) -> AsyncGenerator[bytes, None]:
        hides = self.request.hides_calls
        stream = ClientStream(
            self._dialect,
            self._framing,
            self._merger(self.request.sent.tools) if hides else None,
            last_only=hides and shows_last_leg_only(self._body),
        )
        while True:
            request, source, on_trial = self.request, Incoming(self._dialect, self._framing), self.request.is_trial
            async for data, events in source.pieces(self._transport.chunks(response)):
                if on_trial and source.accepted:
                    on_trial = False
                    await self._work(request.saw)
                await self._follow(source, events)
                if shown := stream.relay(source, data, events):
                    yield shown
            if source.refusal:
                refusal = await self._refused(source.refusal, source)
            else:
                refusal = None
                await self._follow(source, None)
            if self.request is request and not refusal:
                if shown := stream.end():
                    yield shown
                return
            stream.next_leg()
            try:
                following = refusal or await self._ask()
            except Unreachable as unreachable:
                following = Refusal(502, dumps(self._dialect.error(502, str(unreachable))).decode())
            if isinstance(following, Refusal):
                kept = following.error
                yield stream.refusal(kept) if isinstance(kept, Incoming) else stream.failure(self._error(following))
                return
            response = following

    async def _follow(self, source: Incoming, events: list[Json] | None) -> None:
        """A client acts on a call, or on the end, as soon as it sees it. So each is stored before it is relayed.

        None stands for the end of the stream.
        """
        reader = source.reader
        if reader.done or not self.request.wants_reply:
            return
        calls = or_lost_track(
            lambda: reader.end() if events is None else [part for event in events for part in reader.feed(event)],
            self.conversation.warn,
        )
        if calls is None:
            reader.done = True
            return
        if any(part.name in self.request.sent.tools for part in calls):
            await self._work(self.request.saw, calls)
        if reader.done:
            await self._goes_on(reader.reply)

    def _error(self, refusal: Refusal) -> Json:
        try:
            body = loads(refusal.text)
        except ValueError:
            body = None
        # Google may put its error in a list, and AWS's has only a message.
        body = body[0] if isinstance(body, list) and body else body
        if isinstance(body, dict) and isinstance(body.get("error"), dict):
            return body
        if isinstance(body, dict) and isinstance(message := body.get("message"), str):
            error = self._dialect.error(refusal.status, message)
            return error | {"error": error["error"] | {"status": refusal.status}}
        return self._dialect.error(refusal.status, f"The provider answered {refusal.status}.")
