"""An SDK's HTTP connection, blocking or not, behind one interface, so that what uses it is written once.

A blocking transport's coroutines never suspend, so `now` can run them with no event loop.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVar

from anyio.to_thread import run_sync

from ctxsnip.dialects import text_agents
from ctxsnip.dialects.base import Dialect
from ctxsnip.wire.bodies import Joined
from ctxsnip.wire.callers import Caller
from ctxsnip.wire.intake import Wire
from ctxsnip.wire.sdk import now

T = TypeVar("T")
# Of httpx or of httpx2, whichever the caller's client uses.
Response = Any
# Inside a JSON string the quotes would be escaped, so these match keys only.
_SIGNS_OF_TOOLS = (b'"tools":', b'"tool_use_id":', b'"tool_call_id":', b'"call_id":')


class Transport:
    def __init__(self, send: Callable[[bytes], Any], data: bytes) -> None:
        self._send, self.data = send, data
        self.last: Response = None

    async def take(self, wire: Wire, dialect: Dialect, name: str | None, *, aside: bool) -> Response:
        """Treat the request as the proxy treats one whose client has no MCP."""
        # A client also makes one-off calls. With no tools and no name, a request is none of our business.
        wanted = name or any(sign in self.data for sign in _SIGNS_OF_TOOLS)
        wanted = wanted or text_agents.may_have_sent(self.data, wire.pool.setup.options)
        # The response to a background request is fetched later, past us, and would show calls to our tools.
        wanted = wanted and not (dialect.name == "responses" and b'"background":true' in self.data)
        trip = (
            await wire.begin(self, dialect, Caller(conversation=name or ""), self.data, aside=aside) if wanted else None
        )
        if trip is None:
            return await self.send(None)
        response, body = await trip.take()
        if isinstance(body, bytes):
            return with_body(response, body) if trip.request.has_hidden else response
        return response if body is None else self.streamed(response, body)

    async def send(self, body: Joined | None) -> Response:
        self.last = await self._send(self._bytes(body))
        return self.last

    def _bytes(self, body: Joined | None) -> bytes:
        return b"".join(body.chunks(len(body))) if body else self.data

    def status(self, response: Response) -> int:
        return int(response.status_code)

    def is_stream(self, response: Response) -> bool:
        # Some backends stream with no content type at all.
        kind = response.headers.get("content-type")
        return "event-stream" in kind if kind else b'"stream":true' in self.data

    async def read(self, response: Response) -> bytes:
        return bytes(await response.aread())

    async def chunks(self, response: Response) -> AsyncIterator[bytes]:
        async for chunk in response.aiter_bytes():
            yield chunk

    async def close(self) -> None:
        await self.last.aclose()

    async def work(self, function: Callable[[], T], *, quick: bool = False) -> T:
        """The event loop is the caller's, so even quick work leaves it."""
        return await run_sync(function)

    async def _closing(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            async for chunk in chunks:
                yield chunk
        finally:
            await self.close()

    def streamed(self, model: Response, chunks: AsyncIterator[bytes]) -> Response:
        """Return a response like the model, with this body. Closing it hangs up on the provider."""
        response = with_body(model, self._closing(chunks))
        response.stream.aclose = self.close
        return response


class BlockingTransport(Transport):
    async def send(self, body: Joined | None) -> Response:
        self.last = self._send(self._bytes(body))
        return self.last

    async def read(self, response: Response) -> bytes:
        return bytes(response.read())

    async def chunks(self, response: Response) -> AsyncIterator[bytes]:
        for chunk in response.iter_bytes():
            yield chunk

    async def close(self) -> None:
        self.last.close()

    async def work(self, function: Callable[[], T], *, quick: bool = False) -> T:
        return function()

    def streamed(self, model: Response, chunks: AsyncIterator[bytes]) -> Response:
        def blocking() -> Iterator[bytes]:
            closing = self._closing(chunks)
            while (chunk := now(anext(closing, None))) is not None:
                yield chunk

        response = with_body(model, blocking())
        response.stream.close = lambda: self.last.close()
        return response


def with_body(model: Response, body: object) -> Response:
    stale = ("content-encoding", "content-length", "transfer-encoding")
    headers = [(name, value) for name, value in model.headers.multi_items() if name not in stale]
    return type(model)(
        model.status_code, headers=headers, content=body, request=model.request, extensions=model.extensions
    )
