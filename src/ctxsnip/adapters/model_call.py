"""One call of a framework to its model, between its own message objects and the values that a conversation works on."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from anyio.to_thread import run_sync

from ctxsnip.conversation.conversation import HINTED_KINDS, Conversation
from ctxsnip.conversation.failures import or_lost_track, or_untouched
from ctxsnip.conversation.pool import Origin, Pool
from ctxsnip.conversation.request import Outgoing, Request
from ctxsnip.core.codec import Json, Payload, Recogniser, as_value
from ctxsnip.core.facts import Part, Reply, Usage
from ctxsnip.dialects.base import Dialect
from ctxsnip.wire import sdk

Item = TypeVar("Item")
T = TypeVar("T")

# Each goes when its pool lets the conversation go.
_mirrors: "WeakKeyDictionary[Conversation, Mirror[Any]]" = WeakKeyDictionary()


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


def hinted(read_only: Mapping[str, bool | None]) -> Json:
    """Return the field of a request that passes on each tool's `readOnlyHint`, where its MCP server gave one."""
    return {HINTED_KINDS: {name: "read" if hint else "write" for name, hint in read_only.items() if hint is not None}}


def media_block(media_type: str, data: str) -> Json:
    """Return the Chat block for base64 data."""
    url = f"data:{media_type};base64,{data}"
    if media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url}}


class ModelCall(Generic[Item]):
    """Each call holds its own request, so any number may be under way, in one conversation too."""

    _conversation: Conversation

    def __init__(
        self,
        pool: Pool,
        translator: Translator[Item],
        items: Sequence[Item],
        fields: Json,
        *,
        name: str | None = None,
        scope: str = "",
        aside: bool = False,
    ) -> None:
        """A conversation with no `name` is known by its `scope` and its opening."""
        self._pool, self._translator = pool, translator
        self._items, self._fields, self._name, self._scope, self._aside = items, fields, name, scope, aside
        self._request: Request | None = None
        # What to send, and which of the caller's breakpoints ("breakpoints", "tail_breakpoint") rise to an hour.
        self.outgoing = list(items)
        self.raised: Json = {}

    @property
    def is_followed(self) -> bool:
        """If it is not, our tools could do nothing, and are best left out."""
        return self._request is not None

    @property
    def origin(self) -> Origin | None:
        """What the reply's calls to our tools are to be answered from."""
        return Origin(self._conversation.key, self._request.sent.entry.parent_uuid) if self._request else None

    def send(self, call: Callable[[], T]) -> T:
        """Make `call`, which reads `outgoing`, until the provider accepts it."""
        return sdk.until_accepted_blocking(self._begin(), lambda request: self._make(call, request))

    async def asend(self, call: Callable[[], Awaitable[T]]) -> T:
        """As `send`. Our own work is done in a thread, since it may wait for a disk or a database."""
        return await sdk.until_accepted(await run_sync(self._begin), lambda each: self._make(call, each), run_sync)

    async def aresume(self, call: Callable[[], Awaitable[T]]) -> T:
        """After `asend`, for a stream that may yet refuse. The first `call` reads the stream that is already open."""
        return await sdk.until_accepted(self._request, lambda each: self._make(call, each), run_sync)

    def _begin(self) -> Request | None:
        pool, translator = self._pool, self._translator

        def begin() -> Request | None:
            if self._name:
                conversation = pool.open(self._name, translator.dialect)
            else:
                conversation, _ = pool.by_opening(
                    translator.dialect, lambda: map(translator.read, self._items), self._scope
                )
            self._conversation = conversation
            messages = _mirrors.setdefault(conversation, Mirror(translator)).read(self._items)
            request = conversation.begin(self._fields, messages, aside=self._aside)
            pool.touch(conversation)
            self._adopt(request)
            return request

        return or_untouched(begin, pool.warn)

    def _adopt(self, request: Request | None) -> None:
        if request and request is not self._request:
            self.outgoing = _mirrors[self._conversation].write(request.sent, self._items)
            self._request, self.raised = request, request.fields

    def _make(self, call: Callable[[], T], request: Request | None) -> T:
        self._adopt(request)
        return call()

    def saw(self, parts: Sequence[Part]) -> None:
        """Store calls that the framework may run before the response has ended."""
        if self._request:
            self._request.saw(parts)

    def finish(self, reply: Sequence[Item], usage: Usage | None) -> None:
        if request := self._request:
            or_lost_track(lambda: request.finish(Reply([*map(self._translator.read, reply)], usage)), self._pool.warn)

    async def afinish(self, reply: Sequence[Item], usage: Usage | None) -> None:
        await run_sync(self.finish, reply, usage)
