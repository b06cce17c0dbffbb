"""The connection to the provider. A client's credential passes through here, and nowhere else."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeVar

import aiohttp
from aiohttp import web
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict
from yarl import URL

from ctxsnip.core.errors import Unreachable
from ctxsnip.proxy.network import Network
from ctxsnip.wire.bodies import Joined
from ctxsnip.wire.clouds import Profiles

T = TypeVar("T")
# Changes the headers that go with this body.
Sign = Callable[[CIMultiDict[str], Joined | bytes | None], Awaitable[None]]

_HOP = frozenset(
    ["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer",
     "transfer-encoding", "upgrade", "host", "expect"]
)  # fmt: skip
_CHUNK = 1 << 18
_CONNECT_SECONDS = 30


def end_to_end(headers: Mapping[str, str], *without: str) -> CIMultiDict[str]:
    """Return the headers that are meant for the other side."""
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if (lower := name.lower()) not in _HOP and lower not in without and not lower.startswith("x-ctxsnip-")
    )


class _Chunks(aiohttp.Payload):
    """Written a chunk at a time, so that a large body neither is copied whole nor holds up other streams."""

    _autoclose = True

    def __init__(self, value: Joined | bytes) -> None:
        super().__init__(value, content_type="application/json")
        self._size = len(value)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("a request's body is only ever written")

    async def write(self, writer: AbstractStreamWriter) -> None:
        for chunk in self._value.chunks(_CHUNK) if isinstance(self._value, Joined) else [self._value]:
            view = memoryview(chunk)
            for start in range(0, len(view), 4 * _CHUNK):
                await writer.write(view[start : start + 4 * _CHUNK])

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        await self.write(writer)


class Upstream:
    def __init__(self) -> None:
        self._network, self.profiles = Network(), Profiles()
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=50),
            # A model may think for an hour. How long to wait is the client's choice: its hanging up ends the call.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            max_field_size=1 << 16,
        )

    async def close(self) -> None:
        await self._client.close()

    async def send(
        self, request: web.Request, target: str, body: Joined | bytes | None, *, readable: bool, sign: Sign | None
    ) -> aiohttp.ClientResponse:
        """Send this body, or stream the request's own. A `readable` response is decoded if it comes compressed."""
        stale = ("content-length", "content-encoding") if isinstance(body, Joined) else ()
        headers = end_to_end(request.headers, *stale)
        if readable and "accept-encoding" in headers:
            headers["accept-encoding"] = "gzip" if "gzip" in headers["accept-encoding"] else "identity"
        if sign:
            await sign(headers, body)
        data: Any = _Chunks(body) if body is not None else request.content if request.body_exists else None
        return await self.ask(request.method, target, headers, data, readable=readable)

    async def ask(
        self, method: str, target: str, headers: Mapping[str, str], data: Any = None, *, readable: bool = True
    ) -> aiohttp.ClientResponse:
        """Look `headers` up by lower-case names. No redirect is followed: it could take the credential elsewhere."""
        url = URL(target, encoded=True)
        if "authorization" in headers:
            url = url.with_user(None)
        proxy, certificates = self._network.way_to(url.scheme, url.host or "", url.port)
        try:
            return await self._client.request(
                method, url, headers=headers, data=data, proxy=proxy, ssl=certificates, allow_redirects=False,
                auto_decompress=readable,
            )  # fmt: skip
        except (aiohttp.ClientError, TimeoutError) as error:
            through = f" through the proxy {URL(proxy).origin()}" if proxy else ""
            raise Unreachable(f"ctxsnip cannot reach {url.origin()}{through}: {cause(error)}.") from error


class ProxyTransport:
    """One client request's way to the provider."""

    def __init__(self, upstream: Upstream, request: web.Request, target: str, data: bytes | None) -> None:
        self._upstream, self._request, self._target = upstream, request, target
        self._data: Joined | bytes | None = data
        self._last: aiohttp.ClientResponse | None = None
        self._sign: Sign | None = None

    async def send(self, body: Joined | None, *, readable: bool = True) -> aiohttp.ClientResponse:
        self._last = await self._upstream.send(
            self._request, self._target, body or self._data, readable=readable, sign=self._sign
        )
        return self._last

    def close(self) -> None:
        """Hang up on the provider, unless its response has ended."""
        if self._last is not None:
            self._last.release()

    def status(self, response: aiohttp.ClientResponse) -> int:
        return response.status

    def is_stream(self, response: aiohttp.ClientResponse) -> bool:
        # The ChatGPT backend streams with no content type at all.
        return "application/json" not in response.headers.get("content-type", "")

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        try:
            return await response.read()
        except aiohttp.ClientError as error:
            raise Unreachable(f"The response from {response.url.origin()} broke off: {cause(error)}.") from error

    def chunks(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        return response.content.iter_any()

    async def work(self, function: Callable[[], T], *, quick: bool = False) -> T:
        return function() if quick else await asyncio.to_thread(function)


def cause(error: BaseException) -> str:
    """Name what went wrong. aiohttp's own texts may quote the URL, and a URL may hold a key."""
    inner = getattr(error, "os_error", None) or error
    if isinstance(inner, TimeoutError):
        return "the connection timed out"
    if isinstance(inner, ssl.SSLError):
        return f"TLS failed ({getattr(inner, 'verify_message', None) or inner.reason})"
    if isinstance(inner, OSError) and inner.errno:
        return (os.strerror(inner.errno) if inner.errno > 0 else str(inner.strerror)).lower()
    if isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientPayloadError):
        return "it closed the connection"
    return type(error).__name__
