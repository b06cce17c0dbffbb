"""Send a request on, and bring its response back chunk by chunk, reading it on the way."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import aiohttp
from aiohttp import web

from ctxsnip.core.codec import loads
from ctxsnip.core.errors import NotUnderstood, StoreUnavailable
from ctxsnip.core.facts import Reply
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.callers import identify
from ctxsnip.proxy.config import ProxyConfig, UnknownRoute, dialect_for
from ctxsnip.proxy.errors import error_response
from ctxsnip.proxy.events import EventReader
from ctxsnip.proxy.exchange import Exchange
from ctxsnip.proxy.reading import TooLarge, decompressed, read_body
from ctxsnip.proxy.upstream import Unreachable, Upstream, cause, end_to_end
from ctxsnip.session.hub import Hub

T = TypeVar("T")

# Left on the request, for whoever counts or logs afterwards.
EXCHANGE = web.RequestKey("exchange", Exchange)
REPLY = web.RequestKey("reply", Reply)

# How long a replica waits for its database before it asks the client to try again.
_PATIENCE = (0.25, 0.5, 1.0, 1.25)


class Relay:
    def __init__(self, config: ProxyConfig, upstream: Upstream, warn: Callable[[str], object]) -> None:
        self._config, self._upstream, self._warn = config, upstream, warn

    async def handle(self, request: web.Request, hub: Hub) -> web.StreamResponse:
        if "upgrade" in request.headers and request.headers["upgrade"].lower() == "websocket":
            # The one answer that makes Codex fall back to HTTP at once.
            return error_response(request, 426, "ctxsnip does not relay WebSockets. Use HTTP.")
        dialect, aside = dialect_for(request.path) if request.method == "POST" else (None, False)
        try:
            target = self._config.target(request.raw_path, request.headers)
            if dialect is None:
                return await _pass_on(request, await self._upstream.send(request, target, None))
            data = await read_body(request)
            if exchange := await self._begin(request, hub, dialect, data, aside):
                request[EXCHANGE] = exchange
                return await self._take_turn(request, target, exchange, data)
            return await _pass_on(request, await self._upstream.send(request, target, data))
        except UnknownRoute as error:
            return error_response(request, 404, str(error))
        except TooLarge as error:
            return error_response(request, 413, str(error))
        except RecursionError:
            return error_response(request, 400, "The request is nested more deeply than ctxsnip takes (300 levels).")
        except StoreUnavailable as error:
            response = error_response(request, 503, f"ctxsnip cannot tell what has been cut: {error}. Try again.")
            response.headers.update({"retry-after": "1", "x-should-retry": "true"})
            return response
        except Unreachable as error:
            return error_response(request, 502, str(error))

    async def _begin(
        self, request: web.Request, hub: Hub, dialect: Dialect, data: bytes, aside: bool
    ) -> Exchange | None:
        """Return None for a request that goes untouched."""
        try:
            if (encoding := request.headers.get("content-encoding", "identity").lower()) != "identity":
                data = await asyncio.to_thread(decompressed, data, encoding)
            pauses = iter(_PATIENCE)
            while True:
                exchange = Exchange(hub, dialect, identify(request.headers), data, aside=aside)
                try:
                    began = exchange.begin() if exchange.is_quick else await asyncio.to_thread(exchange.begin)
                    return exchange if began else None
                except StoreUnavailable:
                    if (pause := next(pauses, None)) is None:
                        raise
                    await asyncio.sleep(pause)
        except NotUnderstood:
            return None
        except (TooLarge, StoreUnavailable, RecursionError):
            raise
        except Exception as error:  # a bug of ours must not stop the conversation
            self._warn(f"A request was sent untouched, because ctxsnip failed on it ({type(error).__name__}).")
            return None

    async def _do(self, exchange: Exchange, work: Callable[..., T], *arguments: Any, slow: bool = False) -> T | None:
        """Do a conversation's work, in a thread if it may take a while. A failure never reaches the client."""
        try:
            if slow or not exchange.conversation.is_quick:
                return await asyncio.to_thread(work, *arguments)
            return work(*arguments)
        except Exception as error:
            self._warn(f"ctxsnip could not follow a response ({type(error).__name__}). The conversation goes on.")
            return None

    async def _take_turn(
        self, request: web.Request, target: str, exchange: Exchange, data: bytes
    ) -> web.StreamResponse:
        first: web.Response | None = None
        while True:
            response = await self._upstream.send(request, target, exchange.outgoing or data, readable=True)
            if response.status < 400 or (first is not None and response.status not in (400, 413, 422)):
                break
            refused, body = await _whole(response)
            text = body.decode(errors="replace")
            # If nothing helps, the client sees the refusal of the request that was most like its own.
            first = refused if first is None else first
            if not await self._do(exchange, exchange.retry, response.status, text, slow=True):
                return first
        if response.status >= 300 or exchange.turn.aside:
            return await _pass_on(request, response, decoded=True)
        if exchange.turn.trial:
            await self._do(exchange, exchange.accepted)
        if response.content_type == "application/json":
            whole, body = await _whole(response)
            await self._finish(request, exchange, lambda: exchange.dialect.read_reply(loads(body)))
            return whole
        return await _pass_on(request, response, decoded=True, watch=self._watcher(request, exchange))

    async def _finish(self, request: web.Request, exchange: Exchange, read: Callable[[], Reply]) -> None:
        def finish() -> None:
            request[REPLY] = reply = read()
            exchange.finish(reply)

        await self._do(exchange, finish)

    def _watcher(self, request: web.Request, exchange: Exchange) -> Callable[[bytes], Awaitable[None]]:
        """A client acts on a call, or on the end, as soon as it sees it. So each is stored before it is relayed."""
        events, reader, tools = EventReader(), exchange.dialect.stream(), exchange.turn.tools
        following = True

        async def watch(chunk: bytes) -> None:
            nonlocal following
            try:
                completed = [part for event in events.feed(chunk) for part in reader.feed(event)] if following else []
            except Exception as error:
                self._warn(f"ctxsnip could not follow a response ({type(error).__name__}). The conversation goes on.")
                completed, following = [], False
            if any(part.name in tools for part in completed):
                await self._do(exchange, exchange.note, completed)
            if following and reader.done:
                following = False
                await self._finish(request, exchange, reader.reply)

        return watch


async def _whole(response: aiohttp.ClientResponse) -> tuple[web.Response, bytes]:
    async with response:
        try:
            body = await response.read()
        except aiohttp.ClientError as error:
            raise Unreachable(f"The response from {response.url.origin()} broke off: {cause(error)}.") from error
    headers = end_to_end(response.headers, "content-length", "content-encoding")
    return web.Response(body=body, status=response.status, reason=response.reason, headers=headers), body


async def _pass_on(
    request: web.Request,
    response: aiohttp.ClientResponse,
    *,
    decoded: bool = False,
    watch: Callable[[bytes], Awaitable[None]] | None = None,
) -> web.StreamResponse:
    headers = end_to_end(response.headers, *(("content-length", "content-encoding") * decoded))
    answer = web.StreamResponse(status=response.status, reason=response.reason, headers=headers)
    async with response:
        try:
            await answer.prepare(request)
            async for chunk in response.content.iter_any():
                if watch:
                    await watch(chunk)
                await answer.write(chunk)
            await answer.write_eof()
        except (aiohttp.ClientError, ConnectionError):
            # A stream that broke must not look like one that ended.
            if request.transport:
                request.transport.close()
    return answer
