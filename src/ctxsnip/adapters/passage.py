"""A provider SDK's request, there and back, treated as the proxy treats it when it answers its own tools."""

from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from ctxsnip.adapters.conversations import Conversations
from ctxsnip.adapters.lines import Line, Response, with_body
from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.errors import NotUnderstood, StoreUnavailable
from ctxsnip.core.facts import Reply
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.callers import Caller
from ctxsnip.dialects.merging import MERGERS
from ctxsnip.proxy.events import EventReader, write_event
from ctxsnip.proxy.exchange import Exchange

T = TypeVar("T")

NAME_HEADER = "x-ctxsnip-conversation"
# Inside a JSON string the quotes would be escaped, so these match keys only.
_SIGNS_OF_TOOLS = (b'"tools":', b'"tool_use_id":', b'"tool_call_id":', b'"call_id":')
# A model that only ever calls our tools must not run up a bill unseen.
_MOST_LEGS = 12


class Passage:
    _exchange: Exchange

    def __init__(self, conversations: Conversations, line: Line, data: bytes) -> None:
        self._conversations, self._line, self._data = conversations, line, data
        self._reply: Reply | None = None
        self._legs = 0

    async def take(self, dialect: Dialect, name: str | None, *, aside: bool) -> Response:
        """A client also makes one-off calls. With no tools and no name, a request is none of our business."""
        wanted = name or any(sign in self._data for sign in _SIGNS_OF_TOOLS)
        # The response to a background request is fetched later, past us, and would show calls to our tools.
        wanted = wanted and not (dialect.name == "responses" and b'"background":true' in self._data)
        if not (wanted and await self._line.work(self._begin, dialect, Caller(conversation=name or ""), aside)):
            return await self._line.send(self._data)
        response = await self._ask()
        if not response.is_success or self._exchange.turn.aside:
            return response
        # Some backends stream with no content type at all.
        kind = response.headers.get("content-type")
        if "event-stream" in kind if kind else b'"stream":true' in self._data:
            return self._line.streamed(response, self._streamed(response))
        return await self._whole(response)

    def _begin(self, dialect: Dialect, caller: Caller, aside: bool) -> bool:
        try:
            self._exchange = Exchange(self._conversations.hub, dialect, caller, self._data, aside=aside, own_tools=True)
            return self._exchange.begin()
        except NotUnderstood:
            return False
        except StoreUnavailable:  # other machines may have made cuts that we cannot read
            raise
        except Exception as error:
            self._conversations.gave_up(error)
            return False

    async def _do(self, work: Callable[..., T], *arguments: Any) -> T | None:
        try:
            return await self._line.work(work, *arguments)
        except Exception as error:
            self._conversations.lost_track(error)
            return None

    async def _ask(self) -> Response:
        """Return the provider's acceptance, or the refusal of the request that was most like the caller's own."""
        exchange, first = self._exchange, None
        while True:
            outgoing = exchange.outgoing
            response = await self._line.send(b"".join(outgoing.chunks(len(outgoing))) if outgoing else self._data)
            if response.is_success:
                if exchange.turn.trial:
                    await self._do(exchange.accepted)
                return response
            text = (await self._line.read(response)).decode(errors="replace")
            first = first if first is not None and first.status_code == response.status_code else response
            if not await self._do(exchange.retry, response.status_code, text):
                return first

    def _finish(self, read: Callable[[], Reply]) -> None:
        self._reply = read()
        self._exchange.finish(self._reply)

    def _goes_on(self) -> bool:
        """Answer the last leg's calls to our tools, and say whether another leg follows."""
        reply, self._reply, self._legs = self._reply, None, self._legs + 1
        return reply is not None and self._exchange.answer_own(reply, self._legs >= _MOST_LEGS)

    async def _whole(self, response: Response) -> Response:
        exchange, legs = self._exchange, []

        def read(body: bytes) -> bool:
            legs.append(loads(body))
            self._finish(lambda: exchange.dialect.read_reply(legs[-1]))
            return self._goes_on()

        while await self._do(read, await self._line.read(response)):
            if not (response := await self._ask()).is_success:
                return response
        if not exchange.has_hidden:
            return response
        return with_body(response, dumps(MERGERS[exchange.dialect.name](exchange.turn.tools).whole(legs)))

    async def _streamed(self, response: Response) -> AsyncIterator[bytes]:
        exchange = self._exchange
        merger = MERGERS[exchange.dialect.name](exchange.turn.tools)
        try:
            while response.is_success:
                events, reader = EventReader(), exchange.dialect.stream()
                async for chunk in self._line.chunks(response):
                    seen = list(events.feed(chunk))
                    await self._follow(reader, seen)
                    yield _written([s for each in seen for s in merger.feed(each)]) if exchange.answers_calls else chunk
                if not await self._do(self._goes_on):
                    yield _written(merger.end()) if exchange.answers_calls else b""
                    return
                merger.next_leg()
                response = await self._ask()
            # The caller already has its 200, so a failure now can only be an event in the stream.
            yield write_event(merger.failure(self._error_in(response)))
        finally:
            await self._line.close()

    async def _follow(self, reader: Any, events: list[Json]) -> None:
        """A caller acts on a call, or on the end, as soon as it sees it. So each is stored first."""
        if reader.done:
            return
        try:
            completed = [part for event in events for part in reader.feed(event)]
        except Exception as error:
            reader.done = True
            self._conversations.lost_track(error)
            return
        if any(part.name in self._exchange.turn.tools for part in completed):
            await self._do(self._exchange.note, completed)
        if reader.done:
            await self._do(self._finish, reader.reply)

    def _error_in(self, response: Response) -> Json:
        try:
            body: Json = loads(response.content)
            if isinstance(body["error"], dict):
                return body
        except (ValueError, LookupError, TypeError):
            pass
        return self._exchange.dialect.error(response.status_code, f"The provider answered {response.status_code}.")


def _written(events: list[Json]) -> bytes:
    return b"".join(map(write_event, events))
