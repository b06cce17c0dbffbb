"""Between a framework's own message objects and the plain values that a conversation works on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from ctxsnip.conversation.request import Outgoing
from ctxsnip.core.codec import Json, Payload, as_value
from ctxsnip.core.snapshots import Recogniser
from ctxsnip.dialects.base import Dialect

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
        self._recogniser = Recogniser(translator.read)
        self._written: dict[int, tuple[Payload, Item]] = {}

    def read(self, items: Sequence[Item]) -> list[Json]:
        return self._recogniser.read(items, [*map(self._translator.fingerprint, items)])

    def write(self, sent: Outgoing, items: Sequence[Item]) -> list[Item]:
        """Whatever ctxsnip did not change goes out as the very object that came in."""
        earlier, written, outgoing = self._written, {}, []
        for payload, position, untouched in sent.origins():
            original = None if position is None else items[position]
            if untouched and original is not None:
                outgoing.append(original)
                continue
            written[id(payload)] = earlier.get(id(payload)) or (
                payload,
                self._translator.write(as_value(payload), original),
            )
            outgoing.append(written[id(payload)][1])
        self._written = written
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
