"""A stream that is opened again if the provider refuses the request inside it, before any content."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from pydantic_ai.models import StreamedResponse

from ctxsnip.adapters.model_call import ModelCall


class Reopening:
    """Stands for the latest stream. Reading ahead would not do: Pydantic AI sets a stream up before it is read."""

    def __init__(
        self, stream: StreamedResponse, call: ModelCall[Any], reopen: Callable[[], Awaitable[StreamedResponse]]
    ) -> None:
        vars(self).update(_stream=stream, _settings={}, _events=self._read(call, reopen))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._settings[name] = value
        setattr(self._stream, name, value)

    def __aiter__(self) -> AsyncIterator[Any]:
        events: AsyncIterator[Any] = self._events
        return events

    async def _read(
        self, call: ModelCall[Any], reopen: Callable[[], Awaitable[StreamedResponse]]
    ) -> AsyncGenerator[Any, None]:
        unread = [self._stream]

        async def begun() -> tuple[Any, Any]:
            if unread:
                events = aiter(unread.pop())
            else:
                vars(self)["_stream"] = stream = await reopen()
                for name, value in self._settings.items():
                    setattr(stream, name, value)
                events = aiter(stream)
            return events, await anext(events, None)

        events, event = await call.aresume(begun)
        async with aclosing(events):
            while event is not None:
                yield event
                event = await anext(events, None)
