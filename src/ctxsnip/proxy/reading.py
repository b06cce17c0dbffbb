"""Take in a request's body, within the limits."""

import asyncio
import sys
import zlib

from aiohttp import web

from ctxsnip.core.errors import NotUnderstood, PastLimit

# Four times what Anthropic takes, since a client's own history keeps growing behind our cuts.
MOST_BYTES = 512 << 20
_LARGE = 16 << 20
# Real text shrinks about tenfold. Far past that, it is a bomb.
_MOST_EXPANSION, _ALWAYS_ALLOWED = 200, 64 << 20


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
