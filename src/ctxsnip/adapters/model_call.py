"""One call of a framework to its model: what to send, what to do if it is refused, and the reply."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from anyio.to_thread import run_sync

from ctxsnip.adapters.conversations import Conversations, Origin
from ctxsnip.adapters.mirror import Item, Mirror, Translator
from ctxsnip.core.codec import Json
from ctxsnip.core.errors import StoreUnavailable
from ctxsnip.core.facts import Head, Part, Reply, Usage
from ctxsnip.session import calls, recovery, sending
from ctxsnip.session.conversation import Conversation
from ctxsnip.session.naming import by_opening
from ctxsnip.session.snapshots import plain, snapshot
from ctxsnip.session.turn import Request, Turn

T = TypeVar("T")


class _Memo(Generic[Item]):
    def __init__(self, translator: Translator[Item]) -> None:
        self.mirror = Mirror(translator)
        self.fields: Json | None = None
        self.head = Head()


class ModelCall(Generic[Item]):
    """Each call holds its own turn, so any number may be under way, in one conversation too."""

    _conversation: Conversation

    def __init__(
        self,
        conversations: Conversations,
        translator: Translator[Item],
        items: Sequence[Item],
        fields: Json,
        *,
        name: str | None = None,
        scope: str = "",
        aside: bool = False,
    ) -> None:
        """A conversation with no `name` is known by its `scope` and its opening."""
        self._conversations, self._translator = conversations, translator
        self._items, self._fields, self._name, self._scope, self._aside = items, fields, name, scope, aside
        self._turn: Turn | None = None
        # What to send, and which of the caller's cache markers ("marks", "tail_mark") rise to an hour.
        self.outgoing = list(items)
        self.raised: Json = {}

    @property
    def is_followed(self) -> bool:
        """If it is not, our tools could do nothing, and are best left out."""
        return self._turn is not None

    @property
    def origin(self) -> Origin | None:
        """What the reply's calls to our tools are to be answered from."""
        return Origin(self._conversation.key, self._turn.tip) if self._turn else None

    def send(self, request: Callable[[], T]) -> T:
        """Make `request`, which reads `outgoing`, until the provider accepts it."""
        self._begin()
        first: Exception | None = None
        while True:
            try:
                return request()
            except Exception as error:
                first = first or error
                if not self._recover(error):
                    raise self._to_raise(first, error)  # noqa: B904

    async def asend(self, request: Callable[[], Awaitable[T]]) -> T:
        """As `send`. Our own work is done in a thread, since it may wait for a disk or a database."""
        await run_sync(self._begin)
        first: Exception | None = None
        while True:
            try:
                return await request()
            except Exception as error:
                first = first or error
                if not await run_sync(self._recover, error):
                    raise self._to_raise(first, error)  # noqa: B904

    @staticmethod
    def _to_raise(first: Exception, last: Exception) -> Exception:
        """Of several refusals, the first is that of the request most like the caller's own."""
        return first if _status(last) in (400, 422) else last

    def _begin(self) -> None:
        hub, translator = self._conversations.hub, self._translator
        try:
            name = self._name or self._scope + by_opening(translator.dialect, map(translator.read, self._items))[0]
            conversation = self._conversation = hub.open(name, translator.dialect)
            with conversation.lock:
                memo = conversation.memo = conversation.memo or _Memo(translator)
                if memo.fields != self._fields:
                    memo.head, memo.fields = translator.dialect.read_head(plain(self._fields)), snapshot(self._fields)
                request = Request(memo.head, self._fields, memo.mirror.read(self._items), self._aside)
                self._adopt(sending.begin(conversation, request))
            hub.touch(conversation)
        except StoreUnavailable:  # other machines may have made cuts that we cannot read
            raise
        except Exception as error:
            self._conversations.gave_up(error)

    def _adopt(self, turn: Turn | None) -> bool:
        """Hold the lock, so that the layout is still this turn's."""
        if turn:
            pieces = self._conversation.history.layout.pieces
            self.outgoing = self._conversation.memo.mirror.write(pieces, turn.messages, self._items)
            self._turn, self.raised = turn, turn.fields
        return turn is not None

    def _recover(self, error: Exception) -> bool:
        if self._turn is None or (status := _status(error)) is None:
            return False
        with self._conversation.lock:
            return self._adopt(recovery.retry(self._conversation, self._turn, status, str(error)))

    def note(self, parts: Sequence[Part]) -> None:
        """Store calls that the framework may run before the response has ended."""
        if self._turn:
            recovery.accepted(self._conversation, self._turn)
            calls.note(self._conversation, self._turn, parts)

    def finish(self, reply: Sequence[Item], usage: Usage | None) -> None:
        try:
            if self._turn:
                recovery.accepted(self._conversation, self._turn)
                messages = [self._translator.read(item) for item in reply]
                sending.finish(self._conversation, self._turn, Reply(messages, usage))
        except Exception as error:
            self._conversations.lost_track(error)

    async def afinish(self, reply: Sequence[Item], usage: Usage | None) -> None:
        await run_sync(self.finish, reply, usage)


def _status(error: Exception) -> int | None:
    """Providers' SDKs have `status_code`, but for boto3."""
    response = getattr(error, "response", None)
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
    status = getattr(error, "status_code", status)
    return status if isinstance(status, int) else None
