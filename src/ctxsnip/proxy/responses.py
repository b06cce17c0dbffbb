"""Hand the provider's response to the client, whole or chunk by chunk."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from ctxsnip.proxy.upstream import Unreachable, cause, end_to_end

# What no longer holds once a body has been decoded.
_OF_THE_BYTES = ("content-length", "content-encoding")


async def read_whole(response: aiohttp.ClientResponse) -> tuple[web.Response, bytes]:
    async with response:
        try:
            body = await response.read()
        except aiohttp.ClientError as error:
            raise Unreachable(f"The response from {response.url.origin()} broke off: {cause(error)}.") from error
    headers = end_to_end(response.headers, *_OF_THE_BYTES)
    return web.Response(body=body, status=response.status, reason=response.reason, headers=headers), body


def opening_of(response: aiohttp.ClientResponse, *, decoded: bool) -> web.StreamResponse:
    headers = end_to_end(response.headers, *(_OF_THE_BYTES * decoded))
    return web.StreamResponse(status=response.status, reason=response.reason, headers=headers)


@asynccontextmanager
async def streaming(request: web.Request, answer: web.StreamResponse) -> AsyncIterator[None]:
    try:
        await answer.prepare(request)
        yield
        await answer.write_eof()
    except (aiohttp.ClientError, ConnectionError):
        # A stream that broke must not look like one that ended.
        if request.transport:
            request.transport.close()


async def pass_on(
    request: web.Request,
    response: aiohttp.ClientResponse,
    *,
    decoded: bool = False,
    watch: Callable[[bytes], Awaitable[None]] | None = None,
) -> web.StreamResponse:
    answer = opening_of(response, decoded=decoded)
    async with response, streaming(request, answer):
        async for chunk in response.content.iter_any():
            if watch:
                await watch(chunk)
            await answer.write(chunk)
    return answer
