"""The page as an aiohttp application. Everything in it, even its style sheet, lies behind a secret in the path.

A cookie would also go to every other server on the same host, so there is none. A proxy imports this module at
start-up, so what reads conversations is loaded when it is first opened, and let go of once nobody looks.
"""

import asyncio
import gc
import os
import secrets
import socket
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from ctxsnip.core.codec import dumps, loads
from ctxsnip.core.errors import CtxsnipError, NoSuchConversation
from ctxsnip.core.options import Options
from ctxsnip.store.base import Store

if TYPE_CHECKING:
    from ctxsnip.ui.api import Api

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_IDLE_SECONDS = 300
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_NO_SECRET = "This page needs the secret in the address that ctxsnip printed. `ctxsnip ui` prints one."

ByProject = Callable[[str], Options]


class Page:
    def __init__(self, store: Store, options: Options | ByProject | None = None, *, secret: str | None = None) -> None:
        self._store, self._options = store, options or Options()
        self.secret = secret or secrets.token_urlsafe(24)
        self._api: Api | None = None
        self._idle: asyncio.TimerHandle | None = None

    @property
    def path(self) -> str:
        """What follows the place at which the application is mounted."""
        return f"/{self.secret}/"

    def application(self) -> web.Application:
        application = web.Application()
        application.router.add_route("*", "", self._handle)
        application.router.add_route("*", "/{rest:.*}", self._handle)
        return application

    async def _handle(self, request: web.Request) -> web.Response:
        response = await self._respond(request)
        response.headers.update(_HEADERS)
        return response

    async def _respond(self, request: web.Request) -> web.Response:
        given, slash, name = request.match_info.get("rest", "").partition("/")
        if not secrets.compare_digest(given.encode(errors="replace"), self.secret.encode()):
            return web.Response(status=403, text=_NO_SECRET)
        if not slash:
            return web.Response(status=307, headers={"Location": f"./{self.secret}/"})
        if request.method == "POST" and name.startswith("api/"):
            return await self._call(name.removeprefix("api/"), await request.read())
        file = next((each for each in _STATIC.iterdir() if each.name == (name or "index.html")), None)
        if file is None or request.method not in ("GET", "HEAD"):
            return web.Response(status=404, text="There is no such page.")
        return web.Response(body=file.read_bytes(), content_type=_TYPES.get(file.suffix), charset="utf-8")

    async def _call(self, name: str, body: bytes) -> web.Response:
        if self._idle:
            self._idle.cancel()
        self._idle = asyncio.get_running_loop().call_later(_IDLE_SECONDS, setattr, self, "_api", None)
        status, answer = await asyncio.to_thread(self._answer, name, body)
        return web.Response(status=status, body=answer, content_type="application/json")

    def _answer(self, name: str, body: bytes) -> tuple[int, bytes]:
        from ctxsnip.reports.escape import printable
        from ctxsnip.ui.api import Api

        api = self._api = self._api or Api(self._store, self._options)
        try:
            asked = loads(body)
        except (ValueError, RecursionError):
            return 400, dumps({"error": "The request is not JSON."})
        try:
            return 200, dumps(api.call(name, asked))
        except CtxsnipError as error:
            return 404 if isinstance(error, NoSuchConversation) else 400, dumps({"error": printable(str(error))})


def serve_alone(store: Store, options: ByProject, port: int, announce: Callable[[str], None]) -> None:
    """Serve on loopback, with no proxy, until interrupted. `announce` is given the address."""
    store.listing()  # a store that is away is better reported here than on the page
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise CtxsnipError(f"Cannot listen on port {port}: {cause}. Choose another --port.") from error
    page = Page(store, options)
    import_module("ctxsnip.ui.api")  # the page is sure to be opened, and should not wait for this
    gc.freeze()  # or each collection, while a log is read, goes through all that was imported
    url = f"http://127.0.0.1:{listener.getsockname()[1]}{page.path}"
    # aiohttp prints once it listens and handles signals, which is the moment to announce.
    web.run_app(page.application(), sock=listener, access_log=None, shutdown_timeout=1, print=lambda _: announce(url))
