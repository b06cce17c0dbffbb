"""Between a framework's own message objects and the plain values that a conversation works on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from ctxsnip.core.codec import Json, Payload, as_value
from ctxsnip.dialects.base import Dialect
from ctxsnip.engine.layout import Piece
from ctxsnip.session.history import shared_length
from ctxsnip.session.snapshots import snapshot

Item = TypeVar("Item")


class Translator(ABC, Generic[Item]):
    dialect: Dialect

    @abstractmethod
    def fingerprint(self, item: Item) -> object:
        """Return something cheap to make and to compare, which differs whenever `read` would."""

    @abstractmethod
    def read(self, item: Item) -> Json: ...

    @abstractmethod
    def write(self, message: Json, original: Item | None) -> Item:
        """Return a copy of the original with the message's changes, or a new item where ctxsnip added the message."""


class Mirror(Generic[Item]):
    """One conversation's last request, so that a message is translated once in each direction."""

    def __init__(self, translator: Translator[Item]) -> None:
        self._translator = translator
        self._fingerprints: list[object] = []
        self._read: list[Json] = []
        self._written: dict[int, tuple[Payload, Item]] = {}

    def read(self, items: Sequence[Item]) -> list[Json]:
        fingerprints = list(map(self._translator.fingerprint, items))
        known = shared_length(fingerprints, self._fingerprints)
        self._read[known:] = [self._translator.read(item) for item in items[known:]]
        self._fingerprints[known:] = map(snapshot, fingerprints[known:])
        return list(self._read)

    def write(self, pieces: Sequence[Piece], payloads: Sequence[Payload], items: Sequence[Item]) -> list[Item]:
        """Whatever ctxsnip did not change goes out as the very object that came in."""
        earlier, self._written, outgoing = self._written, {}, []
        for piece, payload in zip(pieces, payloads, strict=True):
            if (step := piece.step) and payload is step.source:
                outgoing.append(items[step.index])
                continue
            written = earlier.get(id(payload)) or (
                payload,
                self._translator.write(as_value(payload), items[step.index] if step else None),
            )
            self._written[id(payload)] = written
            outgoing.append(written[1])
        return outgoing


def restored(blocks: Sequence[Json], originals: Sequence[Any], is_text: Callable[[Any], bool]) -> list[Any]:
    """Return the original of each block that is not text, and None for each that is. No patch reorders them."""
    others = (each for each in originals if not is_text(each))
    return [None if block["type"] == "text" else next(others) for block in blocks]


def media_block(media_type: str, data: str) -> Json:
    """Return the Chat block for base64 data."""
    url = f"data:{media_type};base64,{data}"
    if media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url}}
