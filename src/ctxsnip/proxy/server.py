"""The proxy as a whole: its routes, and how it starts and stops."""

import asyncio
import os
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager

from aiohttp import web

from ctxsnip import prices
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy import guard, mcp
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.errors import json_response
from ctxsnip.proxy.relay import EXCHANGE, Relay
from ctxsnip.proxy.upstream import Upstream
from ctxsnip.reports.outcome import Outcome, outcome
from ctxsnip.session.conversation import Setup
from ctxsnip.session.hub import Hub
from ctxsnip.store.opening import open_store

_MOST_REMEMBERED = 1000


class Proxy:
    def __init__(self, config: ProxyConfig, on_warning: Callable[[str], None] = lambda _: None) -> None:
        self.config, self._on_warning = config, on_warning
        self.store = open_store(config.store)
        self.hub = Hub(self.store, self._setup)
        self.url = ""
        self.warnings: list[str] = []
        self._started = time.time()
        # The conversations that have had a turn, in order.
        self._served: dict[str, None] = {}

    def _setup(self, client: str) -> Setup:
        config = self.config
        return Setup(
            options=config.options,
            client=client or config.client,
            project=config.project,
            announces=True,
            only_declared=config.only_declared,
            warn=self.warn,
        )

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings = [*self.warnings[-_MOST_REMEMBERED:], text]
            self._on_warning(text)

    def summaries(self) -> list[Outcome]:
        """Say what was done to each conversation since the proxy started."""
        found = (outcome(self.store, key, self.config.options, since=self._started) for key in list(self._served))
        return [each for each in found if each]

    def _application(self, relay: Relay) -> web.Application:
        async def provider(request: web.Request) -> web.StreamResponse:
            try:
                return await relay.handle(request, self.hub)
            finally:
                if (exchange := request.get(EXCHANGE)) and len(self._served) < _MOST_REMEMBERED:
                    self._served[exchange.conversation.key] = None

        async def tools(request: web.Request) -> web.StreamResponse:
            return await mcp.handle(request, self.hub)

        async def health(_: web.Request) -> web.StreamResponse:
            return json_response({"name": "ctxsnip", "pid": os.getpid(), "warnings": self.warnings})

        application = web.Application(middlewares=[guard.local_only])
        application.router.add_route("*", "/mcp", tools)
        application.router.add_get("/ctxsnip/health", health)
        application.router.add_route("*", "/{path:.*}", provider)
        return application

    @asynccontextmanager
    async def serving(self, *, grace: float = 1.0) -> AsyncIterator[None]:
        """Listen. On leaving, open streams get `grace` seconds to finish."""
        host, port = self.config.host, self.config.port
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError) as error:
            cause = os.strerror(error.errno).lower() if isinstance(error, OSError) and error.errno else error
            raise CtxsnipError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port.") from error
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        upstream = Upstream()
        runner = web.AppRunner(
            self._application(Relay(self.config, upstream, self.warn)),
            access_log=None,
            # A client that hangs up stops the upstream call, and with it the bill.
            handler_cancellation=True,
            auto_decompress=False,
            read_bufsize=1 << 22,
            max_field_size=1 << 16,
            shutdown_timeout=grace,
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            threading.Thread(target=prices.warm_up, daemon=True).start()
            yield
        finally:
            await runner.cleanup()
            await upstream.close()


@contextmanager
def running(config: ProxyConfig) -> Iterator[Proxy]:
    """Serve from a background thread, printing nothing."""
    proxy = Proxy(config)
    started: Future[Callable[[], object]] = Future()

    async def serve() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        try:
            async with proxy.serving():
                started.set_result(lambda: loop.call_soon_threadsafe(stop.set))
                await stop.wait()
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), name="ctxsnip-proxy", daemon=True)
    thread.start()
    stop = started.result()
    try:
        yield proxy
    finally:
        stop()
        thread.join()
