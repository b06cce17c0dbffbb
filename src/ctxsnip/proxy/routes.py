"""Admit each request, and hand it to whoever answers it."""

import asyncio
import os
import time
from functools import cache

from aiohttp import web
from aiohttp.typedefs import Handler

from ctxsnip.proxy import guard, mcp
from ctxsnip.proxy.catching_up import CatchingUp
from ctxsnip.proxy.collector import Collector
from ctxsnip.proxy.config import ProxyConfig, dialect_for
from ctxsnip.proxy.errors import error_response, json_response
from ctxsnip.proxy.logs import Log
from ctxsnip.proxy.metrics import CONTENT_TYPE, Metrics
from ctxsnip.proxy.relay import Relay
from ctxsnip.proxy.tenant import Tenant
from ctxsnip.proxy.tokens import Tokens
from ctxsnip.proxy.upstream import Upstream
from ctxsnip.proxy.visit import HUNG_UP, Visit
from ctxsnip.session.shelf import Shelf
from ctxsnip.store.base import Store

_OURS = {"/mcp": "mcp", "/mcp/": "mcp", "/ctxsnip/health": "health", "/ctxsnip/metrics": "metrics"}
_MOST_SERVED = 1000
_NO_TOKEN = (
    "This ctxsnip proxy needs its own access token, besides the provider's key. Send it in the header "
    "x-ctxsnip-token, or add /t/TOKEN to the proxy's address."
)


class Routes:
    def __init__(self, config: ProxyConfig, store: Store, tokens: Tokens | None, log: Log) -> None:
        self._config, self._tokens, self._log = config, tokens, log
        self._shelf, self._metrics = Shelf(), Metrics()
        self.catching_up = CatchingUp(store, self._shelf, log)
        names = tokens.names if tokens else [""]
        self.tenants = {name: Tenant(name, config, store, self._shelf, self.warn) for name in names}
        # The conversations that have had a turn, in order.
        self.served: dict[str, None] = {}
        self._open, self._draining = 0, False
        self._collector: Collector | None = None

    def take_over_collection(self) -> None:
        self._collector = Collector(self._shelf)

    def warn(self, text: str, tenant: str = "") -> None:
        self._metrics.warnings += 1
        self._log.say("warning", text, tenant=tenant)

    def application(self, upstream: Upstream) -> web.Application:
        @web.middleware
        async def local_only(request: web.Request, handler: Handler) -> web.StreamResponse:
            if guard.is_from_local_program(request):
                return await handler(request)
            return error_response(request, 403, "ctxsnip answers only local programs: this Host or Origin is foreign.")

        self._relay = cache(lambda tenant: Relay(self._config, upstream, tenant.warn))
        application = web.Application(middlewares=[] if self._tokens else [local_only])
        application.router.add_route("*", "/{path:.*}", self._handle)
        return application

    async def drain(self, seconds: float) -> None:
        """Wait for open requests. aiohttp's own shutdown would stop reading those that are still arriving."""
        self._draining, deadline = True, time.monotonic() + seconds
        while self._open and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        started = time.perf_counter()
        request, token = guard.take_token(request)
        name = self._tokens.owner(token) if self._tokens else ""
        route = _OURS.get(request.path) or getattr(dialect_for(request.path)[0], "name", "other")
        visit = Visit(route, 500, tenant=name or "")
        self._open += 1
        try:
            response = await self._answer(request, route, None if name is None else self.tenants[name])
            visit.status = response.status
            if self._draining:
                response.force_close()
            return response
        except (asyncio.CancelledError, ConnectionError):
            visit.status = HUNG_UP
            raise
        finally:
            self._open -= 1
            visit.seconds = round(time.perf_counter() - started, 4)
            visit.read(request)
            self._metrics.count(visit)
            self._log.visit(visit)
            if visit.conversation and len(self.served) < _MOST_SERVED:
                self.served[visit.conversation] = None
            if self._collector:
                self._collector.after_request(idle=not self._open)

    async def _answer(self, request: web.Request, route: str, tenant: Tenant | None) -> web.StreamResponse:
        if self._draining:
            response = error_response(request, 503, "This ctxsnip replica is stopping. Try again.")
            response.headers["x-should-retry"] = "true"
            return response
        if route == "health":
            return self._health(tenant)
        if tenant is None:
            return error_response(request, 401, _NO_TOKEN)
        if route == "mcp":
            return await mcp.handle(request, tenant.hub)
        if route == "metrics":
            return web.Response(body=self._metrics_text(), headers={"content-type": CONTENT_TYPE})
        # Joined to the upstream's address, a target that is no path could name another host.
        if guard.is_for_us(request.path) or not request.raw_path.startswith("/"):
            return error_response(request, 404, "ctxsnip has nothing at this address.")
        return await self._relay(tenant).handle(request, tenant.hub)

    def _health(self, tenant: Tenant | None) -> web.Response:
        """It is 200 without the database too: taking every replica away would not bring that back."""
        report = {"name": "ctxsnip", "store": "up" if self.catching_up.store_is_up else "away"}
        return json_response({**report, "pid": os.getpid(), "warnings": tenant.warnings} if tenant else report)

    def _metrics_text(self) -> bytes:
        return self._metrics.text(
            open_requests=("Requests under way, less this one.", self._open - 1),
            conversations=("Conversations in memory.", len(self._shelf.everyones())),
            store_up=("Whether the database answers.", self.catching_up.store_is_up),
            unstored_conversations=("Conversations that wait for the database.", len(self.catching_up.owing)),
        )
