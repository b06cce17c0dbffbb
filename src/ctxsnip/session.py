"""The library's front door."""

import inspect
import os
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack, get_args

from ctxsnip.conversation.conversation import Conversation
from ctxsnip.conversation.failures import failed_call, or_untouched
from ctxsnip.conversation.keywords import Keywords, is_async, setup_of
from ctxsnip.conversation.outcomes import Outlook, Pinned, Snipped, Undone
from ctxsnip.conversation.reader import COMPACTED, Record
from ctxsnip.conversation.request import Request
from ctxsnip.core.codec import Json, Recogniser, as_value, plain, plain_response, snapshot
from ctxsnip.core.entries import Boundary
from ctxsnip.core.errors import CtxsnipError, NoSuchConversation, NotUnderstood
from ctxsnip.core.facts import MALFORMED, Answer, Call
from ctxsnip.core.options import BadSetting, switch
from ctxsnip.core.tools import own_tool
from ctxsnip.core.totals import Totals, added_up
from ctxsnip.dialects.registry import DIALECTS, DialectName, dialect_named
from ctxsnip.store import relatives
from ctxsnip.store.base import Store, key_for
from ctxsnip.store.files import SUFFIX, FileStore
from ctxsnip.store.opening import open_store
from ctxsnip.wire import sdk
from ctxsnip.wire.errors import Failure, failure_in

T = TypeVar("T")

# Callers like to patch the last messages of a request, so those are copies.
_COPIED = 4
# In a history of more messages, comparing those that are not even sent would be most of a request's time.
_LONG = 500
_NOT_ASYNC = "`send` needs a function that returns the response. This one is async: use `await session.asend(…)`."


class SessionKeywords(Keywords, total=False):
    """All that `Session` takes besides its name."""

    dialect: DialectName | None
    headless: bool
    client: str


@dataclass(frozen=True, slots=True)
class Resumed:
    removed: int
    relinked: int


class Session:
    """One conversation. Give it each request and each response, and let it run its two tools.

    A session whose `name` has a log resumes from it. `store` is a folder, ":memory:" or a PostgreSQL URL.
    """

    def __init__(self, name: str | None = None, **keywords: Unpack[SessionKeywords]) -> None:
        if not isinstance(name, str | None):
            raise BadSetting(("name",), f"must be text, not {type(name).__name__}.")
        setup = setup_of(keywords, SessionKeywords.__annotations__, keywords.get("client", "library"))
        setup = replace(setup, headless=switch(("headless",), keywords.get("headless")))
        dialect, store = keywords.get("dialect"), open_store(keywords.get("store"))
        if dialect and dialect not in list(DIALECTS):
            raise BadSetting(("dialect",), f"must be one of {', '.join(get_args(DialectName))}, not {dialect!r}.")
        key = key_for(name or str(uuid.uuid4()))
        self._hold(Conversation.open(store, key, dialect_named(dialect or "anthropic"), setup), store, setup.headless)
        if dialect and self._dialect.name != dialect:
            raise CtxsnipError(f"The log of {self.name} is in the {self._dialect.name} dialect, not {dialect}.")

    def _hold(self, conversation: Conversation, store: Store, headless: bool) -> None:
        if damage := conversation.damage:
            raise damage
        self.name, self._store, self._headless = conversation.key, store, headless
        self._conversation, self._dialect = conversation, conversation.dialect
        self._messages = Recogniser()
        # The view whose removed messages are no longer compared.
        self._watched: str | None = None
        # The last request that was no aside: as it was given, and as it is being sent.
        self._given: Json = {}
        self._request: Request | None = None

    @classmethod
    def resume(cls, name: str | os.PathLike[str], **keywords: Unpack[SessionKeywords]) -> Self:
        """Open a log by its name or its file. Unlike `Session(name)`, this fails if there is none."""
        if str(name).endswith(SUFFIX) and Path(name).is_file():
            store = keywords["store"] = FileStore(Path(name).parent)
            name = store.adopt(Path(name))
        session = cls(str(name), **keywords)
        if session._conversation.header is None:
            raise NoSuchConversation(f"There is no log at {session.location}.")
        return session

    # Requests and responses

    def prepare(self, request: Mapping[str, Any] | None = None, /, *, aside: bool = False, **fields: Any) -> Json:
        """Return the request to send. What was passed in is not changed.

        An `aside`, such as a token count, gets the current view and decides nothing.
        """
        given = {**(request or {}), **fields}
        begun = self._begin(given, aside)
        return self._written(given, begun) if aside else self._adopt(given, begun)

    def _begin(self, given: Json, aside: bool) -> Request | None:
        conversation, field = self._conversation, self._dialect.history_field
        fields = {name: value for name in self._dialect.head_fields if (value := given.get(name))}
        if self._headless:
            if given.get(field):
                raise CtxsnipError(
                    f"A headless session holds the history: hand messages to `add`, and pass no `{field}`."
                )
            return conversation.begin(fields, None, aside=aside, tools="add")
        messages = or_untouched(lambda: self._read(given), conversation.warn)
        if messages is None:
            return None
        request = conversation.begin(fields, messages, aside=aside, tools="add")
        if request and (self._watched or len(messages) > _LONG) and request.sent.entry.view != self._watched:
            self._watched = request.sent.entry.view
            sent = [at for _, at, _ in request.sent.origins() if at is not None]
            if not self._messages.watch_only(self._dialect.history(given[field]), sent):
                return self._begin(given, aside)
        return request

    def _read(self, given: Json) -> list[Json]:
        try:
            messages = self._dialect.history(given[self._dialect.history_field])
            return self._messages.read(messages, messages)
        except MALFORMED as error:
            raise NotUnderstood(f"it is not in the {self._dialect.name} format") from error

    def _adopt(self, given: Json, request: Request | None) -> Json:
        self._given, self._request = given, request
        return self._written(given, request)

    def _written(self, given: Json, request: Request | None) -> Json:
        if request is None:
            return given
        sent = request.sent.messages
        messages = sent[:-_COPIED] + [snapshot(message) for message in sent[-_COPIED:]]
        copies = {name: value.copy() for name, value in request.fields.items()}
        return given | copies | {self._dialect.history_field: messages}

    def observe(self, response: Any) -> None:
        """Read the response to the last request: an SDK's object or a dict. A headless session keeps its messages."""
        self._observe(self._request, response)

    def _observe(self, request: Request | None, response: Any) -> None:
        if inspect.isawaitable(response):
            raise CtxsnipError("That response has not been awaited.")
        if request:
            try:
                reply = self._dialect.read_reply(plain_response(response))
            except MALFORMED as error:
                raise NotUnderstood(f"That is no whole response in the {self._dialect.name} format.") from error
            request.finish(reply)

    def recover(self, error: BaseException | str, status: int | None = None) -> Json | None:
        """Return the request to try after the provider refused the last one, or None if there is no such request.

        Text counts as a 400 unless `status` is given. A timeout, or any error that is no refusal, gets None.
        """
        status = sdk.status_of(error) or status or (400 if sdk.reads_as_refusal(error) else None)
        outcome = self._request.refused(status, sdk.words_of(error)) if self._request and status else None
        return self._adopt(self._given, outcome) if isinstance(outcome, Request) else None

    def send(self, create: Callable[..., T], request: Mapping[str, Any] | None = None, /, **fields: Any) -> T:
        """Prepare a request, pass it to `create` as keywords, recover from refusals, and observe the response."""
        if is_async(create):
            raise CtxsnipError(_NOT_ASYNC)

        async def call(sent: Json) -> T:
            # The SDKs wrap their `async` methods in plain functions.
            if inspect.isawaitable(response := create(**sent)):
                if inspect.iscoroutine(response):
                    response.close()
                raise CtxsnipError(_NOT_ASYNC)
            return response

        return sdk.now(self._send(call, {**(request or {}), **fields}, sdk.in_place))

    async def asend(
        self, create: Callable[..., Awaitable[T]], request: Mapping[str, Any] | None = None, /, **fields: Any
    ) -> T:
        """As `send`, for an async `create`. Our own work is done in a thread: it may wait for a store or a summary."""

        async def call(sent: Json) -> T:
            # A plain function's response is paid for by now, so it is taken too.
            response = create(**sent)
            return await response if inspect.isawaitable(response) else response

        return await self._send(call, {**(request or {}), **fields}, _in_thread)

    async def _send(
        self, call: Callable[[Json], Awaitable[T]], given: Json, work: Callable[[Callable[[], Any]], Awaitable[Any]]
    ) -> T:
        if given.get("stream"):
            raise CtxsnipError("`send` needs a whole response. To stream, use `prepare`, then `observe` the final one.")
        if given.pop("aside", False):
            return await call(await work(partial(self.prepare, given, aside=True)))
        # Its own, since another may be under way in the same session.
        request: Request | None = await work(partial(self._begin, given, False))

        def attempt(each: Request | None) -> Awaitable[T]:
            nonlocal request
            request = each
            return call(self._adopt(given, each))

        response = await sdk.until_accepted(request, attempt, work)
        # Some gateways answer 200 before their provider has refused, and an SDK does not raise for that.
        while request and (failure := _failure_in(response)):
            if not isinstance(outcome := await work(partial(request.refused, failure.status, failure.text)), Request):
                break
            response = await sdk.until_accepted(outcome, attempt, work)
        await work(partial(self._observe, request, response))
        return response

    def add(self, *messages: Any) -> None:
        """Hand messages over to a headless session."""
        if not self._headless:
            raise CtxsnipError("Only a headless session takes messages through `add`: pass them to `prepare`.")
        self._conversation.add([plain(message) for message in messages])

    # The two tools

    def handles(self, name: str) -> bool:
        """Whether a tool that the model called is one of ours."""
        return name in (self._request.sent.tools if self._request else self._conversation.tools)

    def execute(self, call: Any) -> Json:
        """Run a call to `snip` or `recall` as it stands in a response, and return its result for the next request."""
        part = self._dialect.read_call(plain(call))
        answer = self.answer(part.name, part.text if part.arguments is None else part.arguments, part.call_id)
        return self._dialect.result(Call(part.call_id, part.name), answer.parts)

    async def aexecute(self, call: Any) -> Json:
        """As `execute`, in a thread: a recall reads the store."""
        return await _in_thread(partial(self.execute, call))

    def answer(self, name: str, arguments: Any, call_id: str) -> Answer:
        """As `execute`, for a caller that builds the result itself."""
        if (tool := own_tool(name)) is None:
            raise CtxsnipError(f"{name!r} is not one of ctxsnip's tools: check with `handles` first.")
        conversation, request = self._conversation, self._request
        try:
            # It need not be the last request's: others may be under way.
            if call := conversation.awaited_call(tool, arguments, call_id):
                return conversation.answer(call)
            if request:
                return request.answer(name, arguments, call_id)
            return conversation.answer_latest(tool, arguments, call_id)
        except Exception as error:
            return failed_call(tool, error, conversation.warn)

    # The two views

    def model_view(self, *, include_snipped: bool = False) -> list[Json]:
        """Return the messages as the model gets them. `include_snipped` skips the snips, but not a compaction."""
        seen = self._conversation.model_view(include_snipped=include_snipped).messages
        return [snapshot(self._dialect.without_breakpoints(as_value(each.payload))) for each in seen]

    def history(self) -> list[Json]:
        """Return every message, as it was received."""
        return list(self.read(self.records()))

    def records(self) -> list[Record]:
        """Return each message's id, parent and fate, without reading the messages."""
        return self._conversation.records()

    def read(self, records: Sequence[Record]) -> Iterator[Json]:
        """Yield these records' messages from the log."""
        return self._conversation.read(records)

    def boundaries(self) -> list[Boundary]:
        """Return the cuts that are in force, oldest first."""
        return self._conversation.standing().in_force

    def log(self) -> list[Json]:
        """Return the log's lines."""
        return self._conversation.lines()

    @property
    def resumed(self) -> Resumed:
        """How many messages the log's boundaries remove, and how many survivors point at a new parent."""
        records = self.records()
        return Resumed(
            sum(each.removed_by not in (None, COMPACTED) for each in records), sum(each.relinked for each in records)
        )

    @property
    def tokens(self) -> int:
        """The size of the model's view: the last reported usage, corrected by what has come and gone since."""
        return self._conversation.size()

    def totals(self) -> Totals:
        """Return the tokens and dollars so far, and what ctxsnip has saved of them, as `ctxsnip status` gives them."""
        return added_up(self._conversation.standing().responses)

    def outlook(self) -> Outlook:
        """Return what may be cut next, and `why` nothing is being cut now. This takes about as long as a cut."""
        return self._conversation.outlook()

    @property
    def location(self) -> str:
        return self._conversation.location

    @property
    def warnings(self) -> list[str]:
        return self._conversation.warnings

    # By hand. With `dry_run`, each returns what it would do, and changes nothing.

    def _to_change(self) -> Conversation:
        relatives.refuse_if_shared(self._store, self.name)
        return self._conversation

    def snip(
        self, start: str | None = None, end: str | None = None, *, ids: Sequence[str] | str = (), dry_run: bool = False
    ) -> Snipped:
        """Remove a range, or the rounds with these ids, as the model would but at once."""
        return self._to_change().snip(start, end, ids, dry_run=dry_run)

    def undo(self, boundary: str | None = None, *, dry_run: bool = False) -> Undone:
        """Undo a cut, by default the latest. What comes back is not cut again automatically."""
        return self._to_change().undo(boundary, dry_run=dry_run)

    def pin(self, *names: str, dry_run: bool = False) -> Pinned:
        """Keep rounds in view by their ids, or files by their paths, whatever the model or the policy would do."""
        return self._to_change().pin(names, dry_run=dry_run)

    def unpin(self, *names: str, dry_run: bool = False) -> Pinned:
        return self._to_change().pin(names, pinned=False, dry_run=dry_run)

    def pause(self, paused: bool = True) -> bool:
        """Make no more cuts unless the window forces one, or with False go on. Return False if that was so already."""
        return self._to_change().pause(paused)

    def recall(self, id: str | None = None, *, query: str | None = None, page: int = 1) -> str:
        """Return what the model's `recall` would."""
        return self._conversation.recall({"id": id, "query": query, "page": page})

    def forks(self) -> list[str]:
        """Return the other conversations that hold a copy of part of this one: its forks, and what it is a fork of."""
        return relatives.forks_of(self._store, self.name)

    def forget(self, *, forks: bool = False) -> list[str]:
        """Delete all that is stored of this conversation and its subagents, and return the names of their logs.

        Its `forks` are deleted too if you say so. Otherwise a warning names them.
        The session is then as new. A further request starts another log, from the messages that it holds.
        """
        store, copies = self._store, self.forks()
        for key in [self.name, *copies] if forks else [self.name]:
            if doubt := relatives.strangers_in(store, key):
                raise CtxsnipError(f"{doubt} Nothing was deleted. `ctxsnip forget {key} --yes` deletes them all.")
        # The forks go first: they are found only through this log.
        others = relatives.logs_of(store, copies) if forks and copies else []
        for key in others:
            store.delete(key)
        forgotten = self._conversation.forget()
        self._hold(self._conversation, store, self._headless)
        if copies and not forks:
            self._conversation.warn(
                f"{self.name} is forgotten, but through a fork a copy of part of it stays in: {', '.join(copies)}."
            )
        return [*forgotten, *others]


async def _in_thread(function: Callable[[], T]) -> T:
    import asyncio  # it is slow to load, and most commands open a session

    return await asyncio.to_thread(function)


def _failure_in(response: Any) -> Failure | None:
    error = response.get("error") if isinstance(response, dict) else getattr(response, "error", None)
    return failure_in(plain_response(response)) if error else None


def session_of(conversation: Conversation, store: Store) -> Session:
    """For the adapters, whose conversations are open already."""
    session = Session.__new__(Session)
    session._hold(conversation, store, headless=False)
    return session


def conversation_of(session: Session) -> Conversation:
    """For ctxsnip's own packages."""
    return session._conversation
