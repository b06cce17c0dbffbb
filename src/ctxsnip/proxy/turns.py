"""A turn's trip to the provider and back: retried where ctxsnip caused a refusal, and read on the way."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import aiohttp
from aiohttp import web

from ctxsnip.core.codec import Json, loads
from ctxsnip.core.facts import Reply
from ctxsnip.proxy.events import EventReader
from ctxsnip.proxy.exchange import Exchange
from ctxsnip.proxy.responses import pass_on, read_whole
from ctxsnip.proxy.upstream import Upstream

T = TypeVar("T")


class Trip:
    def __init__(
        self,
        request: web.Request,
        target: str,
        data: bytes,
        exchange: Exchange,
        upstream: Upstream,
        warn: Callable[[str], object],
    ) -> None:
        self.request, self.exchange = request, exchange
        self._target, self._data, self._upstream, self._warn = target, data, upstream, warn
        # The response, once it has been read to its end.
        self.reply: Reply | None = None

    async def take(self) -> web.StreamResponse:
        response = await self.ask()
        if isinstance(response, web.Response):
            return response
        if self.exchange.turn.aside:
            return await pass_on(self.request, response, decoded=True)
        if not is_stream(response):
            whole, body = await read_whole(response)
            await self.finish(lambda: self.exchange.dialect.read_reply(loads(body)))
            return whole
        events, follower = EventReader(), Follower(self)
        return await pass_on(self.request, response, decoded=True, watch=lambda chunk: follower.see(events.feed(chunk)))

    async def ask(self) -> aiohttp.ClientResponse | web.Response:
        """Return the provider's accepting response, unread, or its refusal, ready for the client."""
        exchange, first = self.exchange, None
        while True:
            body = exchange.outgoing or self._data
            response = await self._upstream.send(self.request, self._target, body, readable=True)
            if response.status < 300:
                if exchange.turn.trial:
                    await self.do(exchange.accepted)
                return response
            refusal, text = await read_whole(response)
            # If nothing helps, the client sees the refusal of the request that was most like its own.
            first = first if first is not None and first.status == refusal.status else refusal
            if not await self.do(exchange.retry, response.status, text.decode(errors="replace"), slow=True):
                return first

    async def do(self, work: Callable[..., T], *arguments: Any, slow: bool = False) -> T | None:
        """Do a conversation's work, in a thread if it may take a while. A failure never reaches the client."""
        try:
            if slow or not self.exchange.conversation.is_quick:
                return await asyncio.to_thread(work, *arguments)
            return work(*arguments)
        except Exception as error:
            self.lost_track(error)
            return None

    def lost_track(self, error: Exception) -> None:
        self._warn(f"ctxsnip could not follow a response ({type(error).__name__}). The conversation goes on.")

    async def finish(self, read: Callable[[], Reply]) -> None:
        def finish() -> None:
            self.reply = read()
            self.exchange.finish(self.reply)

        await self.do(finish)


def is_stream(response: aiohttp.ClientResponse) -> bool:
    # The ChatGPT backend streams with no content type at all.
    return response.content_type != "application/json"


class Follower:
    """A client acts on a call, or on the end, as soon as it sees it. So each is stored before it is relayed."""

    def __init__(self, trip: Trip) -> None:
        self._trip, self._reader = trip, trip.exchange.dialect.stream()
        self._following = True

    async def see(self, events: Iterable[Json]) -> None:
        if not self._following:
            return
        trip, reader = self._trip, self._reader
        try:
            completed = [part for event in events for part in reader.feed(event)]
        except Exception as error:
            self._following = False
            trip.lost_track(error)
            return
        if any(part.name in trip.exchange.turn.tools for part in completed):
            await trip.do(trip.exchange.note, completed)
        if reader.done:
            self._following = False
            await trip.finish(reader.reply)
