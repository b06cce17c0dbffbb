"""Sort requests into turns of a conversation and all the rest, and answer what cannot be sent on."""

import asyncio
from collections.abc import Callable

from aiohttp import web

from ctxsnip.core.codec import NESTING_LIMIT
from ctxsnip.core.errors import NotUnderstood, PastLimit, StoreUnavailable, Unreachable
from ctxsnip.core.facts import Reply
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.callers import identify
from ctxsnip.proxy.config import ProxyConfig, UnknownRoute, dialect_for
from ctxsnip.proxy.errors import error_response
from ctxsnip.proxy.exchange import Exchange
from ctxsnip.proxy.line import ProxyLine, answer
from ctxsnip.proxy.passage import Passage
from ctxsnip.proxy.patience import patiently
from ctxsnip.proxy.reading import decompressed, read_body
from ctxsnip.proxy.upstream import Upstream
from ctxsnip.session.conversation import GAVE_UP
from ctxsnip.session.hub import Hub

# Left on the request, for whoever counts or logs afterwards.
EXCHANGE = web.RequestKey("exchange", Exchange)
REPLY = web.RequestKey("reply", Reply)

# By then the request has left, and the model is at work.
_FLUSH_SECONDS = 0.02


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
                return await self._pass_on(request, target, None)
            data = await read_body(request)
            if exchange := await self._begin(request, hub, dialect, data, aside):
                request[EXCHANGE] = exchange
                return await _take(request, exchange, ProxyLine(self._upstream, request, target, data))
            return await self._pass_on(request, target, data)
        except UnknownRoute as error:
            return error_response(request, 404, str(error))
        except PastLimit as error:
            return error_response(request, 413, str(error))
        except RecursionError:
            return error_response(request, 400, str(PastLimit(NESTING_LIMIT)))
        except StoreUnavailable as error:
            response = error_response(request, 503, f"ctxsnip cannot tell what has been cut: {error}. Try again.")
            response.headers.update({"retry-after": "1", "x-should-retry": "true"})
            return response
        except Unreachable as error:
            return error_response(request, 502, str(error))

    async def _pass_on(self, request: web.Request, target: str, data: bytes | None) -> web.StreamResponse:
        async with await self._upstream.send(request, target, data) as response:
            return await answer(request, response, response.content.iter_any(), decoded=False)

    async def _begin(
        self, request: web.Request, hub: Hub, dialect: Dialect, data: bytes, aside: bool
    ) -> Exchange | None:
        """Return None for a request that goes untouched."""

        async def begin() -> Exchange | None:
            caller = identify(request.headers)
            exchange = Exchange(hub, dialect, caller, data, aside=aside, own_tools=self._config.own_tools)
            began = exchange.begin(flushes=True) if exchange.is_quick else await asyncio.to_thread(exchange.begin)
            return exchange if began else None

        try:
            if (encoding := request.headers.get("content-encoding", "identity").lower()) != "identity":
                data = await asyncio.to_thread(decompressed, data, encoding)
            return await patiently(begin)
        except NotUnderstood:
            return None
        except (PastLimit, StoreUnavailable, RecursionError):
            raise
        except Exception as error:  # a bug of ours must not stop the conversation
            self._warn(GAVE_UP.format(type(error).__name__))
            return None


async def _take(request: web.Request, exchange: Exchange, line: ProxyLine) -> web.StreamResponse:
    passage = Passage(exchange, line)
    flush = asyncio.get_running_loop().call_later(_FLUSH_SECONDS, exchange.conversation.flush)
    try:
        response, body = await passage.take()
        if body is None:
            # A refusal has been read already. An errand's answer has not, and may be a stream.
            own = line.chunks(response) if response.status < 300 else await line.read(response)
            return await answer(request, response, own, decoded=True)
        return await answer(request, response, body, decoded=True)
    finally:
        line.close()
        flush.cancel()
        exchange.conversation.flush()
        if passage.reply:
            request[REPLY] = passage.reply
