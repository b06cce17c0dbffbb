"""The provider's streams, and the one stream that the client gets of them."""

from collections.abc import AsyncIterator

from ctxsnip.core.codec import Json
from ctxsnip.dialects.base import Dialect, Merger
from ctxsnip.wire.errors import Failure, failure_in
from ctxsnip.wire.events import Framing

_PINGS = ("ping", "keepalive")


class Incoming:
    """One stream of the provider's. A refusal that comes before any content is kept back, so that it can be retried."""

    def __init__(self, dialect: Dialect, framing: Framing) -> None:
        self.reader, self._framing = dialect.stream(), framing
        # True once it is too late for a refusal, and whether that is because the model has begun to answer.
        self.begun = self.accepted = False
        self.refusal: Failure | None = None
        # What has come and has not been passed on.
        self.data = b""
        self.events: list[Json] = []

    async def pieces(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[tuple[bytes, list[Json]]]:
        """Yield the bytes that may go on, with the events that they complete."""
        lines = self._framing.reader()
        try:
            async for chunk in chunks:
                # Half an event may be half a refusal, and no client could use it yet.
                if self._add(chunk, list(lines.feed(chunk))) and (self.begun or not lines.is_within_event):
                    yield self._take()
        except Exception:
            if not self.refusal:  # after one, a server may simply hang up
                raise
        if self._add(b"", list(lines.end())) and (self.data or self.events):
            yield self._take()

    def _add(self, chunk: bytes, events: list[Json]) -> bool:
        self.data += chunk
        self.events += events
        for event in events:
            if self.begun or self.refusal:
                break
            if (failure := failure_in(event)) and failure.is_refusal:
                self.refusal = failure
            elif failure or not (event.get("type") in _PINGS or self.reader.is_opening(event)):
                self.begun, self.accepted = True, not failure
        return not self.refusal

    def _take(self) -> tuple[bytes, list[Json]]:
        taken = self.data, self.events
        self.data, self.events = b"", []
        return taken


class ClientStream:
    """The provider's own bytes, until calls must be hidden or a second stream must continue the first."""

    def __init__(self, dialect: Dialect, framing: Framing, merger: Merger | None, *, last_only: bool) -> None:
        self._dialect, self._framing, self._last_only = dialect, framing, last_only
        self._merger = merger
        # The stream whose opening the client has, and the events of it that no merger has seen.
        self._opener: Incoming | None = None
        self._opening: list[Json] = []
        # With `last_only`: this leg's content, which waits until it is known to be the last.
        self._waiting: list[Json] = []

    def relay(self, source: Incoming, data: bytes, events: list[Json]) -> bytes:
        if self._opener is None and any(event.get("type") not in _PINGS for event in events):
            self._opener = source
        if self._merger is None:
            if not source.begun:
                self._opening += events
            return data
        if self._last_only and source.begun:
            events = [event for event in events if not self._waits(source, event)]
        # The opening of a retry leaves no trace.
        return self._through(self._merger, events) or (b"" if events and not source.begun else self._framing.filler)

    def _waits(self, source: Incoming, event: Json) -> bool:
        if event.get("type") in _PINGS or (not self._waiting and source.reader.is_opening(event)):
            return False
        self._waiting.append(event)
        return True

    def next_leg(self) -> None:
        if self._merger or self._opener:
            self._merging().next_leg(self._waiting)
        self._waiting = []

    def _merging(self) -> Merger:
        if self._merger is None:
            self._merger = self._dialect.merger(())
            self._through(self._merger, self._opening)
        return self._merger

    def end(self) -> bytes:
        if self._merger is None:
            return b""
        return self._through(self._merger, self._waiting) + b"".join(map(self._framing.write, self._merger.end()))

    def refusal(self, source: Incoming) -> bytes:
        """Return what was kept back of a stream that refused."""
        if self._opener in (None, source):
            return source.data
        return self._through(self._merging(), source.events) + self.end()

    def failure(self, error: Json) -> bytes:
        """The client already has its 200, so an error body can only be an event."""
        return self._framing.write(self._merging().failure(error))

    def _through(self, merger: Merger, events: list[Json]) -> bytes:
        return b"".join([self._framing.write(shown) for event in events for shown in merger.feed(event)])
