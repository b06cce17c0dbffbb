"""Send a request on, through its conversation if it has one, and give the client what comes back."""

import asyncio
import sys
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import aiohttp
from aiohttp import web

from ctxsnip.core.codec import dumps
from ctxsnip.core.errors import NotUnderstood, PastLimit, StoreUnavailable, TooDeep, Unreachable
from ctxsnip.dialects.registry import DIALECTS
from ctxsnip.proxy.bedrock import BedrockTransport
from ctxsnip.proxy.config import ProxyConfig, UnknownRoute, dialect_for
from ctxsnip.proxy.signing import NotSigned
from ctxsnip.proxy.telemetry import Access
from ctxsnip.proxy.upstream import ProxyTransport, Upstream, end_to_end
from ctxsnip.proxy.windows import Windows
from ctxsnip.wire.callers import identify
from ctxsnip.wire.clouds import CloudPath, Profiles, cloud_at
from ctxsnip.wire.intake import Wire
from ctxsnip.wire.roundtrip import RoundTrip

T = TypeVar("T")

# How long a request waits for the database before its client is asked to try again.
_WAIT_SECONDS, _RETRY_SECONDS = 3.0, 0.25
# Four times what Anthropic takes, since a client's own history keeps growing behind our cuts.
MOST_BYTES = 512 << 20
_LARGE = 16 << 20
# Real text shrinks about tenfold. Far past that, it is a bomb.
_MOST_EXPANSION, _ALWAYS_ALLOWED = 200, 64 << 20
# By then the request has left, and the model is at work.
_FLUSH_SECONDS = 0.02
# What no longer holds once a body has been decoded.
_OF_THE_BYTES = ("content-length", "content-encoding")


async def relay(
    request: web.Request, config: ProxyConfig, upstream: Upstream, windows: Windows, wire: Wire, access: Access
) -> web.StreamResponse:
    if request.headers.get("upgrade", "").lower() == "websocket":
        # The one answer that makes Codex fall back to HTTP at once.
        return error_response(request, 426, "ctxsnip does not relay WebSockets. Use HTTP.")
    dialect, aside = dialect_for(request.path) if request.method == "POST" else (None, False)
    try:
        target = config.target(request.raw_path, request.headers)
        data = await read_body(request) if dialect else None
        plain, cloud = await _plain(request, data) if data else None, cloud_at(request.path)
        if cloud is None and config.signer and config.signer.serves(request.path):
            cloud = CloudPath("bedrock", "other")
        if cloud and cloud.cloud == "bedrock":
            transport: ProxyTransport = (bedrock := BedrockTransport(upstream, request, target, data, config))
            if cloud.kind == "catalogue":
                return await _catalogue(request, bedrock, upstream.profiles, cloud.model)
            plain = plain and bedrock.history_in(plain, cloud)
            cloud = cloud._replace(model=upstream.profiles.name(cloud.model, config.profile_models))
        else:
            transport = ProxyTransport(upstream, request, target, data)
        if dialect and plain:
            caller, cloud = identify(request.headers), cloud if cloud and cloud.has_history else None
            stated = None if config.options.window else await windows.of(target, dialect, request.headers)
            trip = await waiting_for_store(
                lambda: wire.begin(
                    transport, dialect, caller, plain, aside=aside, flushes=True, windows=stated, cloud=cloud
                )
            )
            if trip:
                return await _take(request, trip, transport, access)
        async with await transport.send(None, readable=False) as response:
            return await _answer(request, response, response.content.iter_any(), ())
    except UnknownRoute as error:
        return error_response(request, 404, str(error))
    except PastLimit as error:
        return error_response(request, 400 if isinstance(error, TooDeep) else 413, str(error))
    except StoreUnavailable as error:
        busy = error_response(request, 503, f"ctxsnip cannot tell what has been cut: {error}. Try again.")
        busy.headers.update({"retry-after": "1", "x-should-retry": "true"})
        return busy
    except Unreachable as error:
        return error_response(request, 403 if isinstance(error, NotSigned) else 502, str(error))


async def _catalogue(
    request: web.Request, transport: ProxyTransport, profiles: Profiles, asked: str
) -> web.StreamResponse:
    async with await transport.send(None) as response:
        profiles.learn(asked, answer := await transport.read(response))
        return await _answer(request, response, answer, _OF_THE_BYTES)


async def waiting_for_store(work: Callable[[], Awaitable[T]]) -> T:
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            return await work()
        except StoreUnavailable:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(_RETRY_SECONDS)


async def _take(
    request: web.Request, trip: RoundTrip[aiohttp.ClientResponse], transport: ProxyTransport, access: Access
) -> web.StreamResponse:
    flush = asyncio.get_running_loop().call_later(_FLUSH_SECONDS, trip.conversation.flush)
    try:
        response, body = await trip.take()
        return await _answer(request, response, await transport.read(response) if body is None else body, _OF_THE_BYTES)
    finally:
        transport.close()
        flush.cancel()
        trip.conversation.flush()
        access.note(trip.conversation.key, trip.request)


async def _answer(
    request: web.Request, response: aiohttp.ClientResponse, body: bytes | AsyncIterator[bytes], stale: tuple[str, ...]
) -> web.StreamResponse:
    """Give the client the provider's status and headers with this body, chunk by chunk if it comes so."""
    headers = end_to_end(response.headers, *stale)
    if isinstance(body, bytes):
        return web.Response(body=body, status=response.status, reason=response.reason, headers=headers)
    stream = web.StreamResponse(status=response.status, reason=response.reason, headers=headers)
    try:
        await stream.prepare(request)
        async for chunk in body:
            await stream.write(chunk)
        await stream.write_eof()
    except (aiohttp.ClientError, ConnectionError):
        # A stream that broke must not look like one that ended.
        if request.transport:
            request.transport.close()
    return stream


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=dumps(value), status=status, content_type="application/json")


def error_response(request: web.Request, status: int, message: str) -> web.Response:
    """Our own error, in the format that the client expects of its provider."""
    # Both providers' SDKs find the message in Anthropic's shape.
    dialect = dialect_for(request.path)[0] or DIALECTS["anthropic"]
    for_aws = {"message": message} if cloud_at(request.path) or "x-amz-date" in request.headers else {}
    return json_response(dialect.error(status, message) | for_aws, status)


async def read_body(request: web.Request, limit: int = MOST_BYTES) -> bytes:
    if (request.content_length or 0) > limit:
        raise PastLimit(f"{limit >> 20} MB")
    chunks, size = [], 0
    while (chunk := await request.content.readchunk()) != (b"", False):
        chunks.append(chunk[0])
        if (size := size + len(chunk[0])) > limit:
            raise PastLimit(f"{limit >> 20} MB")
    # A large join lets other threads run, but not the rest of its own.
    return await asyncio.to_thread(b"".join, chunks) if size > _LARGE else b"".join(chunks)


async def _plain(request: web.Request, data: bytes) -> bytes | None:
    """Return None for a body that cannot be decoded: the provider says what is wrong with it."""
    if (encoding := request.headers.get("content-encoding", "identity").lower()) == "identity":
        return data
    try:
        return await asyncio.to_thread(decompressed, data, encoding)
    except NotUnderstood:
        return None


def decompressed(data: bytes, encoding: str) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    limit = min(MOST_BYTES, max(_ALWAYS_ALLOWED, len(data) * _MOST_EXPANSION))
    if encoding not in ("zstd", "gzip", "deflate"):
        raise NotUnderstood("its Content-Encoding is not gzip, deflate or zstd")
    decoder = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(32 + zlib.MAX_WBITS)
    try:
        plain = decoder.decompress(data, limit + 1)
    except (zlib.error, zstd.ZstdError) as error:
        raise NotUnderstood(f"it is not valid {encoding}") from error
    if len(plain) > limit:
        raise PastLimit(f"{limit >> 20} MB")
    return plain
