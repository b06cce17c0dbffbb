"""AWS's binary event stream, in which Bedrock sends Anthropic's events.

botocore only reads this format, and a user with a Bedrock API key need not have it.
"""

import base64
import struct
from collections.abc import Iterator
from zlib import crc32

from ctxsnip.core.codec import Json, dumps, loads
from ctxsnip.core.facts import MALFORMED
from ctxsnip.wire.errors import failure_in
from ctxsnip.wire.events import Framing

# A frame's length, its headers' length and a checksum of those two. Its last four bytes are a checksum of the rest.
_PRELUDE = struct.Struct(">III")
_CHECKSUM = 4
# The size of a header's value by its type. The two others, bytes and text, state their own.
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_TEXT = 7
_EXCEPTIONS = {
    "validationException": 400,
    "modelTimeoutException": 408,
    "modelStreamErrorException": 424,
    "throttlingException": 429,
    "internalServerException": 500,
    "serviceUnavailableException": 503,
}


class FrameReader:
    def __init__(self) -> None:
        self._unfinished = bytearray()
        # After bytes that are no frame, nobody can tell where the next one starts.
        self._lost = False

    @property
    def is_within_event(self) -> bool:
        return bool(self._unfinished)

    def feed(self, chunk: bytes) -> Iterator[Json]:
        """Yield the events that this chunk completes. An exception becomes an `error` event."""
        waiting = self._unfinished
        waiting += b"" if self._lost else chunk
        while len(waiting) >= _PRELUDE.size:
            size, headers_size, checksum = _PRELUDE.unpack_from(waiting)
            payload_at = _PRELUDE.size + headers_size
            if checksum != crc32(waiting[:8]) or size < payload_at + _CHECKSUM:
                yield self._lose()
                return
            if len(waiting) < size:
                return
            frame = bytes(waiting[:size])
            del waiting[:size]
            if crc32(frame[:-_CHECKSUM]) != int.from_bytes(frame[-_CHECKSUM:]):
                yield self._lose()
                return
            try:
                event = _event(dict(_headers(frame[_PRELUDE.size : payload_at])), frame[payload_at:-_CHECKSUM])
            except (*MALFORMED, RecursionError):
                continue
            if isinstance(event, dict):
                yield event

    def end(self) -> Iterator[Json]:
        return iter(())

    def _lose(self) -> Json:
        """A client that gets our frames in place of these must still hear that the stream broke."""
        self._lost = True
        self._unfinished.clear()
        return _error("internalServerException", "The provider's event stream is damaged.")


def _headers(data: bytes) -> Iterator[tuple[bytes, str]]:
    at = 0
    while at < len(data):
        name, at = data[at + 1 : (end := at + 1 + data[at])], end + 1
        if (size := _VALUE_SIZES.get(kind := data[end])) is None:
            size, at = int.from_bytes(data[at : at + 2]), at + 2
        if kind == _TEXT:
            yield name, data[at : at + size].decode()
        at += size


def _event(headers: dict[bytes, str], payload: bytes) -> object:
    match headers.get(b":message-type"):
        case "exception":
            said = loads(payload)
            return _error(headers[b":exception-type"], said.get("message") or said.get("Message") or "")
        case "error":
            return _error(headers[b":error-code"], headers.get(b":error-message", ""))
    return loads(base64.b64decode(loads(payload)["bytes"])) if headers.get(b":event-type") == "chunk" else None


def _error(kind: str, message: str) -> Json:
    status = _EXCEPTIONS.get(kind[:1].lower() + kind[1:], 500)
    return {"type": "error", "error": {"type": kind, "message": message, "status": status}}


def write_frame(event: Json) -> bytes:
    if event.get("type") == "error" and (failure := failure_in(event)):
        usual = "validationException" if failure.status < 500 else "internalServerException"
        kind = next((name for name, status in _EXCEPTIONS.items() if status == failure.status), usual)
        message = loads(failure.text)["error"].get("message")
        return _frame({":message-type": "exception", ":exception-type": kind}, {"message": message})
    return _frame(
        {":message-type": "event", ":event-type": "chunk"}, {"bytes": base64.b64encode(dumps(event)).decode()}
    )


def _frame(headers: dict[str, str], payload: Json) -> bytes:
    written = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", _TEXT, len(value)) + value.encode()
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    rest = written + dumps(payload)
    sizes = struct.pack(">II", _PRELUDE.size + len(rest) + _CHECKSUM, len(written))
    frame = sizes + crc32(sizes).to_bytes(_CHECKSUM) + rest
    return frame + crc32(frame).to_bytes(_CHECKSUM)


AWS_FRAMES = Framing(FrameReader, write_frame, write_frame({"type": "ping"}))
