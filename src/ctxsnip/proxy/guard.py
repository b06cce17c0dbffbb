"""Who may talk to the proxy. A web page can aim a browser at loopback, so its Host or Origin gives it away."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from ctxsnip.proxy.errors import error_response


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_local(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


@web.middleware
async def local_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    host, origin = request.headers.get("host", "localhost"), request.headers.get("origin")
    if not _is_local(f"//{host}") or (origin is not None and not _is_local(origin)):
        return error_response(request, 403, "ctxsnip answers only local programs: this Host or Origin is foreign.")
    return await handler(request)
