"""The proxy as a whole, and how it starts and stops."""

import asyncio
import os
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager

from aiohttp import web

from ctxsnip import prices
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.config import ProxyConfig
from ctxsnip.proxy.guard import is_loopback
from ctxsnip.proxy.logs import Log
from ctxsnip.proxy.routes import Routes
from ctxsnip.proxy.tokens import Tokens
from ctxsnip.proxy.upstream import Upstream
from ctxsnip.reports.outcome import Outcome, outcome
from ctxsnip.reports.retention import keeping
from ctxsnip.store.opening import open_store
from ctxsnip.ui.mount import Page

_PAGE = "/ctxsnip/ui"
# With a database, most of a thread's time is waiting.
_THREADS = 16
# For the last bytes of answers that are complete.
_LAST_WRITES_SECONDS = 5.0


class Proxy:
    def __init__(self, config: ProxyConfig, log: Log, tokens: Tokens | None = None) -> None:
        if not tokens and not is_loopback(config.host):
            raise CtxsnipError(
                f"Other machines could reach {config.host or 'every address'}, so it needs access tokens. "
                "Put NAME=TOKEN, one for each tenant, in CTXSNIP_TOKENS or in a file named by --tokens-file."
            )
        self.config, self.url = config, ""
        self.store = open_store(config.store)
        self._routes = Routes(config, self.store, tokens, log)
        # The page shows a whole store, so tenants get none.
        self._page = None if tokens else Page(self.store, config.options)
        self._started = time.time()

    @property
    def warnings(self) -> list[str]:
        return [text for tenant in self._routes.tenants.values() for text in tenant.warnings]

    @property
    def page_url(self) -> str | None:
        return f"{self.url}{_PAGE}{self._page.path}" if self._page else None

    def summaries(self) -> list[Outcome]:
        """Say what was done to each conversation since a proxy without tenants started."""
        served = list(self._routes.served)
        found = (outcome(self.store, key, self.config.options, since=self._started) for key in served)
        return [each for each in found if each]

    def _listen(self) -> socket.socket:
        host, port = self.config.host, self.config.port
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
        except (OSError, OverflowError, TypeError, ValueError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number).lower() if number > 0 else "there is no such address"
            raise CtxsnipError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.") from error
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        return listener

    @asynccontextmanager
    async def serving(self, *, grace: float = 1.0, alone: bool = False) -> AsyncIterator[None]:
        """Listen. On leaving, open streams get `grace` seconds to finish. `alone`: the process does nothing else."""
        if alone:
            self._routes.take_over_collection()
        listener, upstream = self._listen(), Upstream()
        if self.store.shared:
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        application = self._routes.application(upstream)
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
        with self._routes.catching_up.running(), keeping(self.store, self.config.keep_days, self._routes.warn):
            try:
                site = web.SockSite(runner, listener, backlog=1024)
                await site.start()
                threading.Thread(target=prices.warm_up, daemon=True).start()
                yield
                await site.stop()
                await self._routes.drain(grace)
            finally:
                await runner.cleanup()
                await upstream.close()


@contextmanager
def running(
    config: ProxyConfig, on_warning: Callable[[str], object] = lambda _: None, *, tokens: Tokens | None = None
) -> Iterator[Proxy]:
    """Serve from a background thread, printing nothing."""
    proxy = Proxy(config, Log(on_warning), tokens)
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
