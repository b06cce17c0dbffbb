"""Server-sent events, read from chunks that may end anywhere."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from ctxsnip.core.codec import Json, dumps, loads

DONE: Json = {"type": "[DONE]"}


class Reader(Protocol):
    @property
    def is_within_event(self) -> bool: ...

    def feed(self, chunk: bytes) -> Iterator[Json]: ...

    def end(self) -> Iterator[Json]: ...


class Framing(NamedTuple):
    """How events are written in a stream."""

    reader: Callable[[], Reader]
    write: Callable[[Json], bytes]
    # Keeps the connection alive while there is nothing to relay.
    filler: bytes


class EventReader:
    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = self._named = False

    @property
    def is_within_event(self) -> bool:
        """Whether an event or a comment has begun and not ended. A body in another format never is."""
        return bool(self._data) or self._named or b"".join(self._unfinished[:2]).startswith((b"d", b"e", b":"))

    def feed(self, chunk: bytes) -> Iterator[Json]:
        """Yield the events that this chunk completes. Those that are not JSON objects are passed over."""
        # A line may end in CR, LF or both, and a chunk may end between the two.
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        chunk, self._after_cr = rest, chunk.endswith(b"\r")
        self._unfinished.append(chunk)
        if b"\n" not in chunk and b"\r" not in chunk:
            return
        lines = b"".join(self._unfinished).splitlines()
        self._unfinished = [] if chunk.endswith((b"\n", b"\r")) else [lines.pop()]
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line:
                self._named = self._named or line.startswith(b"event:")
            elif not self._data:
                self._named = False
            else:
                data, self._data, self._named = b"\n".join(self._data), [], False
                try:
                    event = loads(data)
                except ValueError:
                    event = DONE if data.strip() == b"[DONE]" else None
                if isinstance(event, dict):
                    yield event

    def end(self) -> Iterator[Json]:
        """Some servers leave out the empty line after their last event."""
        return self.feed(b"\n\n")


def write_event(event: Json) -> bytes:
    if event == DONE:
        return b"data: [DONE]\n\n"
    name = event.get("type")
    heading = b"event: " + name.encode() + b"\n" if isinstance(name, str) and name.isprintable() else b""
    return heading + b"data: " + dumps(event) + b"\n\n"


SERVER_SENT = Framing(EventReader, write_event, b":\n\n")
