"""Who may talk to the proxy: local programs, or on a shared proxy whoever has a token."""

import ipaddress
import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from aiohttp import web
from yarl import URL

# For clients that can set nothing but a base URL.
_IN_PATH = re.compile(r"/t/([^/?]*)/?")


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


def is_from_local_program(request: web.Request) -> bool:
    """A web page can aim a browser at loopback, but its Host or Origin gives it away."""
    host, origin = request.headers.get("host", "localhost"), request.headers.get("origin")
    return _is_local(f"//{host}") and (origin is None or _is_local(origin))


def is_for_us(path: str) -> bool:
    """Whether a request to this path ends here, and so is never sent upstream."""
    return path in ("/mcp", "/mcp/") or path.startswith("/ctxsnip/")


def take_token(request: web.Request) -> tuple[web.Request, str]:
    """Return the request without a token in its path, and the token that it came with."""
    token = request.headers.get("x-ctxsnip-token", "")
    if in_path := _IN_PATH.match(request.raw_path):
        path, _, query = request.raw_path[in_path.end() :].partition("?")
        request = request.clone(rel_url=URL.build(path=f"/{path}", query_string=query, encoded=True))
        token = token or unquote(in_path[1])
    # Elsewhere this header is the provider's.
    if not token and is_for_us(request.path):
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        token = credential if scheme.lower() == "bearer" else ""
    return request, token.strip()
