"""One client request's line to the provider, and the way back to the client."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import aiohttp
from aiohttp import web

from ctxsnip.core.errors import Unreachable
from ctxsnip.proxy.bodies import Joined
from ctxsnip.proxy.upstream import Upstream, cause, end_to_end

T = TypeVar("T")

# What no longer holds once a body has been decoded.
_OF_THE_BYTES = ("content-length", "content-encoding")


class ProxyLine:
    def __init__(self, upstream: Upstream, request: web.Request, target: str, data: bytes) -> None:
        self._upstream, self._request, self._target, self._data = upstream, request, target, data
        self._last: aiohttp.ClientResponse | None = None

    async def send(self, body: Joined | None) -> aiohttp.ClientResponse:
        self._last = await self._upstream.send(self._request, self._target, body or self._data, readable=True)
        return self._last

    def close(self) -> None:
        """Hang up on the provider, unless its response has ended."""
        if self._last is not None:
            self._last.release()

    def status(self, response: aiohttp.ClientResponse) -> int:
        return response.status

    def is_stream(self, response: aiohttp.ClientResponse) -> bool:
        # The ChatGPT backend streams with no content type at all.
        return "application/json" not in response.headers.get("content-type", "")

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        try:
            return await response.read()
        except aiohttp.ClientError as error:
            raise Unreachable(f"The response from {response.url.origin()} broke off: {cause(error)}.") from error

    def chunks(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        return response.content.iter_any()

    async def work(self, function: Callable[[], T], *, quick: bool = False) -> T:
        return function() if quick else await asyncio.to_thread(function)


async def answer(
    request: web.Request, response: aiohttp.ClientResponse, body: bytes | AsyncIterator[bytes], *, decoded: bool
) -> web.StreamResponse:
    """Give the client the provider's status and headers with this body, chunk by chunk if it comes so."""
    headers = end_to_end(response.headers, *(_OF_THE_BYTES * decoded))
    if isinstance(body, bytes):
        return web.Response(body=body, status=response.status, reason=response.reason, headers=headers)
    stream = web.StreamResponse(status=response.status, reason=response.reason, headers=headers)
    try:
        await stream.prepare(request)
        async for chunk in body:
            await stream.write(chunk)
        await stream.write_eof()
    except (aiohttp.ClientError, ConnectionError):
        # A stream that broke must not look like one that ended.
        if request.transport:
            request.transport.close()
    return stream
