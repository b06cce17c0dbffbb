"""For a client with no MCP: answer calls to our tools here, and go on with the response as if there had been none."""

import aiohttp
from aiohttp import web

from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.dialects.merging import MERGERS
from ctxsnip.proxy.events import EventReader, write_event
from ctxsnip.proxy.responses import opening_of, read_whole, streaming
from ctxsnip.proxy.turns import Follower, Trip, is_stream
from ctxsnip.proxy.upstream import Unreachable

# A model that only ever calls our tools, say under a forced tool choice, must not run up a bill unseen.
_MOST_LEGS = 12


class OwnTools:
    def __init__(self, trip: Trip) -> None:
        self._trip, self._dialect = trip, trip.exchange.dialect
        self._merger = MERGERS[self._dialect.name](trip.exchange.turn.tools)
        self._legs = 0

    async def take(self) -> web.StreamResponse:
        response = await self._trip.ask()
        if isinstance(response, web.Response):
            return response
        return await (self._streamed(response) if is_stream(response) else self._whole(response))

    async def _goes_on(self) -> bool:
        """Answer the last leg's calls, and say whether another leg follows."""
        trip, self._legs = self._trip, self._legs + 1
        reply, last = trip.reply, self._legs >= _MOST_LEGS
        if reply is None or not await trip.do(trip.exchange.answer_own, reply, last, slow=True):
            return False
        trip.reply = None
        return True

    async def _whole(self, response: aiohttp.ClientResponse | web.Response) -> web.StreamResponse:
        legs: list[bytes] = []
        while not isinstance(response, web.Response):
            answer, body = await read_whole(response)
            legs.append(body)
            await self._trip.finish(lambda: self._dialect.read_reply(loads(legs[-1])))
            if not await self._goes_on():
                if self._trip.reply and self._trip.exchange.has_hidden:
                    answer.body = dumps(self._merger.whole([loads(leg) for leg in legs]))
                return answer
            response = await self._trip.ask()
        return response

    async def _streamed(self, response: aiohttp.ClientResponse) -> web.StreamResponse:
        answer = opening_of(response, decoded=True)

        async def write(events: list[Json]) -> None:
            # A comment keeps the line alive while a hidden call is being written.
            await answer.write(b"".join(map(write_event, events)) or b":\n\n")

        async with response, streaming(self._trip.request, answer):
            leg: aiohttp.ClientResponse | Json = response
            while not isinstance(leg, dict):
                reader, follower = EventReader(), Follower(self._trip)
                async with leg:
                    async for chunk in leg.content.iter_any():
                        events = list(reader.feed(chunk))
                        await follower.see(events)
                        await write([shown for event in events for shown in self._merger.feed(event)])
                if not await self._goes_on():
                    await write(self._merger.end())
                    return answer
                self._merger.next_leg()
                leg = await self._next_leg()
            await write([self._merger.failure(leg)])
        return answer

    async def _next_leg(self) -> aiohttp.ClientResponse | Json:
        """The client already has its 200, so a failure now can only be an event in the stream."""
        try:
            response = await self._trip.ask()
        except Unreachable as error:
            return self._dialect.error(502, str(error))
        if not isinstance(response, web.Response):
            return response
        try:
            body = loads(response.body if isinstance(response.body, bytes) else b"")
        except ValueError:
            body = None
        readable = isinstance(body, dict) and isinstance(body.get("error"), dict)
        return body if readable else self._dialect.error(response.status, f"The provider answered {response.status}.")
