"""Who may talk to the proxy: local programs, or on a shared proxy whoever has a token."""

import hashlib
import ipaddress
import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from aiohttp import web
from yarl import URL

from ctxsnip.core.errors import CtxsnipError

# For clients that can set nothing but a base URL.
_IN_PATH = re.compile(r"/t/([^/?]*)/?")
# A name becomes a folder, so two may not differ in case alone.
_ENTRY = re.compile(r"([a-z0-9][a-z0-9_.-]{0,62})\s*=\s*([!-~]*)")
_SHORTEST = 16
_HOW = "Write NAME=TOKEN, with a name of lower-case letters, digits, - and _, and a token from `openssl rand -hex 24`."


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=64)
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


def _digest(token: str) -> bytes:
    """Tokens are looked up by their hash, so that the time a look-up takes gives nothing away."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Tokens:
    """Access tokens, and whose each one is. No message here quotes any part of the list."""

    def __init__(self, text: str, source: str = "the tokens") -> None:
        """Read NAME=TOKEN entries, apart by commas or line ends. A name may have several tokens."""
        self._names: dict[bytes, str] = {}
        for number, line in enumerate(text.splitlines(), 1):
            for entry in filter(None, map(str.strip, re.split(r"(?:^|\s)#", line)[0].split(","))):
                if problem := self._add(entry):
                    raise CtxsnipError(f"Line {number} of {source} has {problem}. {_HOW}")
        if not self._names:
            raise CtxsnipError(f"There is no token in {source}. {_HOW}")

    def _add(self, entry: str) -> str | None:
        if (match := _ENTRY.fullmatch(entry)) is None or match[1].endswith("."):
            return "an entry that cannot be read"
        name, token = match.groups()
        if token[:1] in ("'", '"'):
            return "a token in quotes"
        if len(token) < _SHORTEST:
            return f"a token of fewer than {_SHORTEST} characters"
        return "another tenant's token" if self._names.setdefault(_digest(token), name) != name else None

    @property
    def names(self) -> set[str]:
        return set(self._names.values())

    def owner(self, token: str) -> str | None:
        return self._names.get(_digest(token))
