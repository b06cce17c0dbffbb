"""An SDK's HTTP connection, blocking or not, behind one interface, so that what uses it is written once.

A blocking line's coroutines never suspend, so `now` can run them with no event loop.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, TypeVar

from anyio.to_thread import run_sync

T = TypeVar("T")
# Of httpx or of httpx2, whichever the caller's client uses.
Response = Any


def now(work: Awaitable[T]) -> T:
    try:
        next(work.__await__())
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError("Blocking work waited for an event loop.")


class Line:
    def __init__(self, send: Callable[[bytes], Any]) -> None:
        self._send = send
        self.last: Response = None

    async def send(self, body: bytes) -> Response:
        self.last = await self._send(body)
        return self.last

    async def read(self, response: Response) -> bytes:
        return bytes(await response.aread())

    async def chunks(self, response: Response) -> AsyncIterator[bytes]:
        async for chunk in response.aiter_bytes():
            yield chunk

    async def close(self) -> None:
        await self.last.aclose()

    async def work(self, function: Callable[..., T], *arguments: Any) -> T:
        """Do what may wait for a disk or a database."""
        return await run_sync(function, *arguments)

    def streamed(self, model: Response, chunks: AsyncIterator[bytes]) -> Response:
        """Return a response like the model, with this body. Closing it hangs up on the provider."""
        response = with_body(model, chunks)
        response.stream.aclose = self.close
        return response


class BlockingLine(Line):
    async def send(self, body: bytes) -> Response:
        self.last = self._send(body)
        return self.last

    async def read(self, response: Response) -> bytes:
        return bytes(response.read())

    async def chunks(self, response: Response) -> AsyncIterator[bytes]:
        for chunk in response.iter_bytes():
            yield chunk

    async def close(self) -> None:
        self.last.close()

    async def work(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)

    def streamed(self, model: Response, chunks: AsyncIterator[bytes]) -> Response:
        def blocking() -> Iterator[bytes]:
            while (chunk := now(anext(chunks, None))) is not None:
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
