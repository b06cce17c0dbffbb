"""The proxy as a whole, and how it starts and stops."""

import asyncio
import gc
import os
import socket
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from typing import Protocol

from aiohttp import web

from ctxsnip import prices
from ctxsnip.conversation.pool import Memory
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.core.options import Options
from ctxsnip.proxy.auth import Tokens
from ctxsnip.proxy.config import ProxyConfig, is_loopback
from ctxsnip.proxy.routes import Routes
from ctxsnip.proxy.telemetry import Logger
from ctxsnip.proxy.upstream import Upstream
from ctxsnip.store.base import Store
from ctxsnip.store.opening import open_store
from ctxsnip.store.retention import Limits, keeping

_PAGE = "/ctxsnip/ui"
# With a database, most of a thread's time is waiting.
_THREADS = 16
# For the last bytes of answers that are complete.
_LAST_WRITES_SECONDS = 5.0
# In a handover, a connection that is open but silent may be about to bring a request.
_SETTLE_SECONDS, _FIRST_BYTES_SECONDS = 0.05, 10.0
_MOST_EVICTED = 32 << 20
_NEVER = 1 << 30
# Middle garbage collections between two full ones, when idle and at the latest.
_DUE, _OVERDUE = 10, 1000


class Page(Protocol):
    @property
    def path(self) -> str: ...

    def application(self) -> web.Application: ...


MakePage = Callable[[Store, Options], Page]


class Proxy:
    def __init__(
        self, config: ProxyConfig, log: Logger, tokens: Tokens | None = None, page: MakePage | None = None
    ) -> None:
        if not tokens and not is_loopback(config.host):
            raise CtxsnipError(
                f"Other machines could reach {config.host or 'every address'}, so it needs access tokens. "
                "Put NAME=TOKEN, one for each tenant, in CTXSNIP_TOKENS or in a file named by --tokens-file."
            )
        self.config, self.url = config, ""
        self.store = open_store(config.store)
        self._routes = Routes(config, self.store, tokens, log)
        if config.settings:
            config.settings.warn = self._warn
        # The page shows a whole store, so tenants get none.
        self._page = page(self.store, config.options) if page and not tokens else None
        self.started_at, self._leaving = time.time(), False

    @property
    def warnings(self) -> list[str]:
        return [text for tenant in self._routes.tenants.values() for text in tenant.pool.warnings]

    @property
    def page_url(self) -> str | None:
        return f"{self.url}{_PAGE}{self._page.path}" if self._page else None

    @property
    def served(self) -> list[str]:
        """The conversations that have had a request, in order."""
        return list(self._routes.served)

    def _listen(self) -> socket.socket:
        host, port = self.config.host, self.config.port
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
        except (OSError, OverflowError, TypeError, ValueError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number).lower() if number > 0 else "there is no such address"
            raise CtxsnipError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.") from error
        return listener

    def _limits(self) -> Limits:
        values = self.config.settings.values() if self.config.settings else {}
        return Limits(values.get("keep_days"), values.get("keep_megabytes"))

    def _warn(self, text: str) -> None:
        """Through the pools, which tell the user once. A host's files are none of its tenants' business."""
        own = self._routes.tenants.get("")
        (own.pool.warn if own else self._routes.warn)(text)

    @asynccontextmanager
    async def serving(self, *, grace: float = 1.0, alone: bool = False) -> AsyncIterator[None]:
        """Listen. On leaving, open streams get `grace` seconds to finish. `alone`: the process does nothing else."""
        if alone:
            self._routes.after_request = _GarbageSchedule(self._routes.memory).after_request
        listeners = [socket.socket(fileno=each) for each in self.config.listeners] or [self._listen()]
        host, upstream = self.config.host, Upstream()
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listeners[0].getsockname()[1]}"
        if self.store.shared:
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        application = self._routes.application(upstream)
        if self.config.listeners:
            application.on_response_prepare.append(self._say_if_leaving)
        if self._page:
            application.add_subapp(_PAGE, self._page.application())
        runner = web.AppRunner(
            application,
            access_log=None,
            # A client that hangs up stops the upstream call, and with it the bill.
            handler_cancellation=True,
            auto_decompress=False,
            read_bufsize=1 << 22,
            max_field_size=1 << 16,
            shutdown_timeout=min(grace / 10, _LAST_WRITES_SECONDS),
        )
        await runner.setup()
        with self._routes.catching_up.running(), keeping(self.store, self._limits, self._routes.warn):
            try:
                sites = [web.SockSite(runner, listener, backlog=1024) for listener in listeners]
                for site in sites:
                    await site.start()
                threading.Thread(target=prices.warm_up, daemon=True).start()
                yield
                if self.config.listeners:
                    await self._hand_over(runner, listeners, grace)
                else:
                    await sites[0].stop()
                    await self._routes.drain(grace)
            finally:
                await runner.cleanup()
                await upstream.close()

    async def _hand_over(self, runner: web.AppRunner, listeners: list[socket.socket], grace: float) -> None:
        """Leave new connections to the proxy that shares the listeners, and serve those that have been accepted."""
        self._leaving = True
        for listener in listeners:
            asyncio.get_running_loop().remove_reader(listener)
        # asyncio drops a connection that it has accepted but not yet set up, if its server closes just then.
        await asyncio.sleep(_SETTLE_SECONDS)
        for site in runner.sites:
            await site.stop()
        began = busy = now = time.monotonic()
        while runner.server and runner.server.connections and now < min(began + grace, busy + _FIRST_BYTES_SECONDS):
            await asyncio.sleep(_SETTLE_SECONDS)
            now = time.monotonic()
            busy = busy if self._routes.is_idle else now

    async def _say_if_leaving(self, _request: web.Request, response: web.StreamResponse) -> None:
        """A client that is not told beforehand may send its next request just as the connection closes."""
        if self._leaving:
            response.force_close()
            response.headers["connection"] = "close"


class _GarbageSchedule:
    """A full collection walks every conversation in memory, and no stream moves meanwhile.

    So it waits until no request is open, unless evicted conversations are piling up: only a collection frees those.
    """

    def __init__(self, memory: Memory) -> None:
        self._memory, self._evicted = memory, memory.evicted
        gc.freeze()
        gc.set_threshold(2000, 10, _NEVER)
        # A stream needs the interpreter several times for each chunk, while a thread works on a large request.
        sys.setswitchinterval(0.001)

    def after_request(self, idle: bool) -> None:
        if self._memory.evicted - self._evicted > _MOST_EVICTED or gc.get_count()[2] > (_DUE if idle else _OVERDUE):
            self._evicted = self._memory.evicted
            gc.collect()


@contextmanager
def running(
    config: ProxyConfig,
    on_warning: Callable[[str], object] = lambda _: None,
    *,
    tokens: Tokens | None = None,
    page: MakePage | None = None,
) -> Iterator[Proxy]:
    """Serve from a background thread, printing nothing."""
    proxy = Proxy(config, Logger(None, on_warning), tokens, page)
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
