"""Admit each request (from a local program, or on a shared proxy with a token), and hand it to whoever answers it."""

import asyncio
import os
import re
import time
from collections.abc import Callable
from functools import lru_cache, partial
from urllib.parse import unquote, urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler
from cachetools import LRUCache
from yarl import URL

from ctxsnip.conversation.conversation import Setup
from ctxsnip.conversation.pool import Memory, Pool
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy import mcp
from ctxsnip.proxy.auth import Tokens
from ctxsnip.proxy.config import ProxyConfig, Sender, dialect_for, is_loopback
from ctxsnip.proxy.outage import CatchingUp
from ctxsnip.proxy.plugin import Plugin
from ctxsnip.proxy.relay import error_response, json_response, relay
from ctxsnip.proxy.telemetry import CONTENT_TYPE, HUNG_UP, Access, Logger, Metrics
from ctxsnip.proxy.upstream import Upstream
from ctxsnip.proxy.windows import Windows
from ctxsnip.store.base import Store
from ctxsnip.wire.callers import identify, is_claude_code
from ctxsnip.wire.intake import Wire

_OURS = {
    "/mcp": "mcp", "/mcp/": "mcp", "/ctxsnip/health": "health", "/ctxsnip/metrics": "metrics",
    "/ctxsnip/plugin": "plugin",
}  # fmt: skip
_MOST_SERVED = 1000
_CREDENTIALS = ("x-api-key", "api-key", "authorization")
# For clients that can set nothing but a base URL.
_IN_PATH = re.compile(r"/t/([^/?]*)/?")
_NO_TOKEN = (
    "This ctxsnip proxy needs its own access token, besides the provider's key. Send it in the header "
    "x-ctxsnip-token, or add /t/TOKEN to the proxy's address."
)


class Routes:
    def __init__(self, config: ProxyConfig, store: Store, tokens: Tokens | None, log: Logger) -> None:
        self._config, self._tokens, self._log = config, tokens, log
        self.memory, self._metrics = Memory(), Metrics()
        self.catching_up = CatchingUp(store, self.memory, log)
        # All that each tenant can reach. A proxy without tokens has a single tenant, who has the whole store.
        self.tenants = {name: self._tenant(name, store) for name in (tokens.names if tokens else [""])}
        self._plugin = (
            Plugin(self.tenants[""].pool, config.plugin_secret) if config.plugin_secret and not tokens else None
        )
        # The conversations that have had a request or been in a client's window, the latest last.
        self.served: dict[str, None] = {}
        self._open, self._draining = 0, False
        self._checked: LRUCache[int, bool] = LRUCache(_MOST_SERVED)
        # It is told whether the proxy is idle now.
        self.after_request: Callable[[bool], None] = lambda _: None

    def _tenant(self, name: str, store: Store) -> Wire:
        config = self._config
        options_for = config.settings.options if config.settings else None
        setup = Setup(
            options=config.options,
            # A tenant's project is not on this machine.
            options_for=(lambda _: options_for("")) if options_for and self._tokens else options_for,
            hooks=config.hooks,
            project_of=config.project_of,
            client=config.client,
            client_windows=config.client_windows,
            project=config.project,
            only_declared=config.only_declared,
            warn=partial(self.warn, tenant=name),
        )
        return Wire(Pool(store.scoped(name) if name else store, setup, self.memory), own_tools=config.own_tools)

    def warn(self, text: str, tenant: str = "") -> None:
        self._metrics.warnings += 1
        self._log.say("warning", text, tenant=tenant)

    def application(self, upstream: Upstream) -> web.Application:
        @web.middleware
        async def local_only(request: web.Request, handler: Handler) -> web.StreamResponse:
            if _is_from_local_program(request):
                return await handler(request)
            return error_response(request, 403, "ctxsnip answers only local programs: this Host or Origin is foreign.")

        self._upstream, self._windows = upstream, Windows(upstream)
        application = web.Application(middlewares=[] if self._tokens else [local_only])
        application.on_cleanup.append(lambda _: self._windows.close())
        application.router.add_route("*", "/{path:.*}", self._handle)
        return application

    @property
    def is_idle(self) -> bool:
        return not self._open

    async def drain(self, seconds: float) -> None:
        """Wait for open requests. aiohttp's own shutdown would stop reading those that are still arriving."""
        self._draining, deadline = True, time.monotonic() + seconds
        while self._open and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        started = time.perf_counter()
        request, token = _take_token(request)
        name = self._tokens.owner(token) if self._tokens else ""
        route = _OURS.get(request.path) or getattr(dialect_for(request.path)[0], "name", "other")
        access = Access(route, 500, tenant=name or "")
        self._open += 1
        try:
            response = await self._answer(request, access, None if name is None else self.tenants[name])
            access.status = response.status
            if self._draining:
                response.force_close()
            return response
        except (asyncio.CancelledError, ConnectionError):
            access.status = HUNG_UP
            raise
        finally:
            self._open -= 1
            access.seconds = round(time.perf_counter() - started, 4)
            self._metrics.count(access)
            self._log.access(access)
            if access.conversation:
                self.served.pop(access.conversation, None)
                if len(self.served) < _MOST_SERVED:
                    self.served[access.conversation] = None
            self.after_request(not self._open)

    async def _answer(self, request: web.Request, access: Access, tenant: Wire | None) -> web.StreamResponse:
        if self._draining:
            response = error_response(request, 503, "This ctxsnip replica is stopping. Try again.")
            response.headers["x-should-retry"] = "true"
            return response
        if access.route == "health":
            return self._health(tenant)
        if tenant is None:
            return error_response(request, 401, _NO_TOKEN)
        if access.route == "mcp":
            return await mcp.handle(request, tenant.pool)
        if access.route == "plugin" and self._plugin:
            return await self._plugin.handle(request, access)
        if access.route == "metrics":
            return web.Response(body=self._metrics_text(), headers={"content-type": CONTENT_TYPE})
        # Joined to the upstream's address, a target that is no path could name another host.
        if _is_for_us(request.path) or not request.raw_path.startswith("/"):
            return error_response(request, 404, "ctxsnip has nothing at this address.")
        try:
            await self._check_caller(request)
        except CtxsnipError as error:  # after a 401 or a 403, the client would tell the user to log in
            return error_response(request, 400, f"ctxsnip: {error}")
        return await relay(request, self._config, self._upstream, self._windows, tenant, access)

    async def _check_caller(self, request: web.Request) -> None:
        """Only once for each session and key, since it means looking through the machine's processes."""
        if not self._config.check_caller:
            return
        key = "\n".join(request.headers.get(name, "") for name in _CREDENTIALS)
        # A session of Claude Code has one provider. Another client's path says which it uses now.
        whose = request.headers.get("x-claude-code-session-id") or (
            identify(request.headers).conversation,
            request.path,
        )
        if (caller := hash((whose, key))) not in self._checked:
            theirs, ours = (request.get_extra_info(end, ("", 0))[1] for end in ("peername", "sockname"))
            session = identify(request.headers).conversation
            sender = Sender(request.path, key, (theirs, ours), is_claude_code(request.headers), session)
            await asyncio.to_thread(self._config.check_caller, sender)
            self._checked[caller] = True

    def _health(self, tenant: Wire | None) -> web.Response:
        """It is 200 without the database too: taking every replica away would not bring that back."""
        report = {"name": "ctxsnip", "store": "up" if self.catching_up.store_is_up else "away"}
        return json_response({**report, "pid": os.getpid(), "warnings": tenant.pool.warnings} if tenant else report)

    def _metrics_text(self) -> bytes:
        return self._metrics.text(
            open_requests=("Requests under way, less this one.", self._open - 1),
            conversations=("Conversations in memory.", len(self.memory.recent())),
            store_up=("Whether the database answers.", self.catching_up.store_is_up),
            unstored_conversations=("Conversations that wait for the database.", len(self.catching_up.owing)),
        )


@lru_cache(maxsize=64)
def _is_local(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def _is_from_local_program(request: web.Request) -> bool:
    """A web page can aim a browser at loopback, but its Host or Origin gives it away."""
    host, origin = request.headers.get("host", "localhost"), request.headers.get("origin")
    return _is_local(f"//{host}") and (origin is None or _is_local(origin))


def _is_for_us(path: str) -> bool:
    """Whether a request to this path ends here, and so is never sent upstream."""
    return path in ("/mcp", "/mcp/") or path.startswith("/ctxsnip/")


def _take_token(request: web.Request) -> tuple[web.Request, str]:
    """Return the request without a token in its path, and the token that it came with."""
    token = request.headers.get("x-ctxsnip-token", "")
    if in_path := _IN_PATH.match(request.raw_path):
        path, _, query = request.raw_path[in_path.end() :].partition("?")
        request = request.clone(rel_url=URL.build(path=f"/{path}", query_string=query, encoded=True))
        token = token or unquote(in_path[1])
    # Elsewhere this header is the provider's.
    if not token and _is_for_us(request.path):
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        token = credential if scheme.lower() == "bearer" else ""
    return request, token.strip()
