"""What the plugin in a client asks about the conversation in its window: a glance, or a `/ctxsnip` command.

This reads and changes conversations, so like the page it needs a secret besides a local caller.
"""

import asyncio
import secrets
from typing import TYPE_CHECKING

from aiohttp import web

from ctxsnip.conversation.pool import Pool
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.proxy.relay import error_response, json_response
from ctxsnip.proxy.telemetry import Access

if TYPE_CHECKING:
    from ctxsnip.proxy.slash import Answer, Slash


class Plugin:
    def __init__(self, pool: Pool, secret: str) -> None:
        self._pool, self._secret = pool, secret.encode()
        self._slash: Slash | None = None
        self._started = pool.setup.clock()

    async def handle(self, request: web.Request, access: Access) -> web.Response:
        given = request.headers.get("x-ctxsnip-secret", "").encode(errors="replace")
        if not secrets.compare_digest(given, self._secret):
            return error_response(request, 403, "This needs the secret that ctxsnip gave its plugin.")
        if request.method != "POST":
            return error_response(request, 405, "This takes a POST.")
        try:
            answer = await asyncio.to_thread(self._answer, await request.read())
        except CtxsnipError as error:
            return error_response(request, 400, str(error))
        access.conversation = answer.conversation
        return json_response(answer)

    def _answer(self, body: bytes) -> "Answer":
        from ctxsnip.proxy.slash import Slash  # a proxy that nobody asks starts without the reports

        slash = self._slash = self._slash or Slash(self._pool, self._started)
        return slash.answer(body)
