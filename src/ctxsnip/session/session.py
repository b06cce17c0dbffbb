"""The library's front door."""

import logging
import os
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ctxsnip.core.codec import NESTING_LIMIT, Json, as_value, loads
from ctxsnip.core.entries import Boundary
from ctxsnip.core.errors import CtxsnipError, NotUnderstood, PastLimit
from ctxsnip.core.facts import Call, Head, Part
from ctxsnip.core.options import Options
from ctxsnip.core.tools import own_tool, own_tools
from ctxsnip.dialects.registry import dialect_named
from ctxsnip.engine.arguments import Wanted, as_object, read_ids
from ctxsnip.engine.recall import Answer
from ctxsnip.session import calls, recovery, sending, steering
from ctxsnip.session.conversation import Conversation, Setup
from ctxsnip.session.declaring import is_settled, with_tools
from ctxsnip.session.history import MALFORMED
from ctxsnip.session.journal import Journal
from ctxsnip.session.snapshots import Recogniser, plain, plain_response, snapshot
from ctxsnip.session.steering import Record, Snipped
from ctxsnip.session.summariser import Summarise
from ctxsnip.session.turn import Request, Turn
from ctxsnip.store.base import key_for
from ctxsnip.store.files import SUFFIX, FileStore
from ctxsnip.store.opening import StoreSpec, open_store

_log = logging.getLogger("ctxsnip")
# Callers like to patch the last messages of a request, so those are copies.
_COPIED = 4


@dataclass(frozen=True, slots=True)
class Resumed:
    removed: int
    relinked: int


class Session:
    """One conversation. Give it each request and each response, and let it run its two tools.

    A session whose `name` has a log resumes from it. `store` is a folder, ":memory:" or a PostgreSQL URL.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        store: StoreSpec = None,
        dialect: str | None = None,
        headless: bool = False,
        summarise: Summarise | None = None,
        auto: bool = True,
        shadow: bool = False,
        keep_tools: Collection[str] = (),
        window: int | None = None,
        prices: Mapping[str, float] | None = None,
        client: str = "library",
        project: str | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self.name = key_for(name or str(uuid.uuid4()))
        journal = Journal.opened(open_store(store), self.name)
        if journal.damage:
            raise journal.damage
        header = journal.tree.header
        if header and dialect and header.dialect != dialect:
            raise CtxsnipError(f"The log of {self.name} is in the {header.dialect} dialect, not {dialect}.")
        setup = Setup(
            options=Options(auto=auto, shadow=shadow, keep_tools=keep_tools, window=window, prices=prices),
            client=client,
            project=os.getcwd() if project is None else project,
            headless=headless,
            summarise=summarise,
            warn=_log.warning,
            clock=clock or (lambda: time.time()),
        )
        self.dialect = dialect_named(header.dialect if header else dialect or "anthropic")
        self.conversation = Conversation(journal, self.dialect, setup)
        self._messages = Recogniser()
        self._head: tuple[Json, Request, Json] | None = None
        self._turn: Turn | None = None
        self._given: Json = {}
        if headless:
            self.conversation.history.go_to(journal.tree.tip)
            sending.free(self.conversation.history)

    @classmethod
    def resume(cls, name: str | os.PathLike[str], **settings: Any) -> Self:
        """Open a log by its name or its file. Unlike `Session(name)`, this fails if there is none."""
        if str(name).endswith(SUFFIX) and Path(name).is_file():
            store = settings["store"] = FileStore(Path(name).parent)
            name = store.adopt(Path(name))
        session = cls(str(name), **settings)
        if session.conversation.tree.header is None:
            raise CtxsnipError(f"There is no log at {session.location}.")
        return session

    # Requests and responses

    def prepare(self, request: Mapping[str, Any] | None = None, /, *, aside: bool = False, **fields: Any) -> Json:
        """Return the request to send. What was passed in is not changed.

        An `aside`, such as a token count, gets the current view and is no turn of the conversation.
        """
        given = {**(request or {}), **fields}
        with self.conversation.lock:
            try:
                turn = sending.begin(self.conversation, self._read(given, aside))
            except RecursionError:
                raise PastLimit(NESTING_LIMIT) from None
            except NotUnderstood as error:
                self.conversation.warn(f"A request was sent untouched: {error}.")
                turn = None
            if not aside:
                self._turn, self._given = turn, given
            return self._written(given, turn) if turn else given

    def _read(self, given: Json, aside: bool) -> Request:
        field, headless = self.dialect.history_field, self.conversation.setup.headless
        if headless and given.get(field):
            raise CtxsnipError(f"A headless session holds the history: hand messages to `add`, and pass no `{field}`.")
        try:
            fields = {name: value for name in self.dialect.head_fields if (value := given.get(name))}
            messages = None if headless else self._messages.read(self.dialect.history(given[field]))
            if self._head is None or self._head[0] != fields or not is_settled(self._head[1].head):
                sent = plain(fields)
                head, added = with_tools(self.conversation, sent, messages or ())
                self._head = snapshot(fields), Request(head, sent | added, None), added
        except MALFORMED as error:
            raise NotUnderstood(f"it is not in the {self.dialect.name} format") from error
        return replace(self._head[1], messages=messages, aside=aside)

    def _written(self, given: Json, turn: Turn) -> Json:
        messages = turn.messages[:-_COPIED] + [snapshot(message) for message in turn.messages[-_COPIED:]]
        changed = (self._head[2] if self._head else {}) | turn.fields
        copies = {name: value.copy() for name, value in changed.items()}
        return given | copies | {self.dialect.history_field: messages}

    def observe(self, response: Any) -> None:
        """Read the response to the last request: an SDK's object or a dict. A headless session keeps its messages."""
        with self.conversation.lock:
            if self._turn:
                try:
                    reply = self.dialect.read_reply(plain_response(response))
                except MALFORMED as error:
                    raise NotUnderstood(f"That is no whole response in the {self.dialect.name} format.") from error
                recovery.accepted(self.conversation, self._turn)
                sending.finish(self.conversation, self._turn, reply)

    def recover(self, error: BaseException | str, status: int = 400) -> Json | None:
        """Return the request to try after the provider refused the last one, or None if there is no such request."""
        with self.conversation.lock:
            status = getattr(error, "status_code", status)
            turn = recovery.retry(self.conversation, self._turn, status, str(error)) if self._turn else None
            self._turn = turn or self._turn
            return self._written(self._given, turn) if turn else None

    def send(self, create: Callable[..., Any], request: Mapping[str, Any] | None = None, /, **fields: Any) -> Any:
        """Prepare a request, pass it to `create` as keywords, recover from refusals, and observe the response."""
        if {**(request or {}), **fields}.get("stream"):
            raise CtxsnipError("`send` needs a whole response. To stream, use `prepare`, then `observe` the final one.")
        outgoing: Json | None = self.prepare(request, **fields)
        errors: list[Exception] = []
        while outgoing is not None:
            try:
                response = create(**outgoing)
            except Exception as error:
                if getattr(error, "status_code", None) is None:
                    raise
                errors.append(error)
                outgoing = self.recover(error)
            else:
                self.observe(response)
                return response
        raise errors[0]

    def add(self, *messages: Any) -> None:
        """Hand messages over to a headless session."""
        if not self.conversation.setup.headless:
            raise CtxsnipError("Only a headless session takes messages through `add`: pass them to `prepare`.")
        with self.conversation.working() as history:
            fresh = history.describe([plain(message) for message in messages])
            history.go_to(history.tree.tip)
            if any(facts.marks for _, facts in fresh):
                history.unmark()
            head = history.tree.head if history.tree.head.tools else Head(tools=("snip", "recall"), added_tools=True)
            sending.take(self.conversation, len(history.branch.steps), fresh, head)

    # The two tools

    def handles(self, name: str) -> bool:
        """Whether a tool that the model called is one of ours."""
        return name in (self._turn.tools if self._turn else own_tools(self.conversation.tree.head.tools))

    def execute(self, call: Any) -> Json:
        """Run a call to `snip` or `recall` as it stands in a response, and return its result for the next request."""
        part = self.dialect.read_call(plain(call))
        answer = self.answer(part.name, part.text if part.arguments is None else part.arguments, part.call_id)
        return self.dialect.result(Call(part.call_id, part.name), answer.parts)

    def answer(self, name: str, arguments: Any, call_id: str) -> Answer:
        """As `execute`, for a caller that builds the result itself."""
        if (tool := own_tool(name)) is None:
            raise CtxsnipError(f"{name!r} is not one of ctxsnip's tools: check with `handles` first.")
        with self.conversation.working() as history:
            if self._turn and (call_id not in history.tree.calls or not self._turn.finished):
                recovery.accepted(self.conversation, self._turn)
                calls.note(self.conversation, self._turn, [Part("call", "", name, call_id, as_object(arguments))])
            if call_id not in history.tree.calls:
                tip, view = history.tree.tip, steering.view_at_tip(history.tree).id
                calls.store(self.conversation, tool, as_object(arguments), call_id, tip, view)
            return calls.answer(self.conversation, (self._turn and self._turn.calls_seen.get(call_id)) or call_id)

    # The two views

    def model_view(self, *, include_snipped: bool = False) -> list[Json]:
        """Return the messages as the model gets them. `include_snipped` skips the snips, but not a compaction."""
        with self.conversation.working():
            if include_snipped:
                self.conversation.unfree()
            situation = self.conversation.current()
            if include_snipped:
                situation = situation.under(situation.view.without_snips())
            return [snapshot(self.dialect.unmarked(as_value(payload))) for payload in situation.layout.payloads]

    def history(self) -> list[Json]:
        """Return every message, as it was received."""
        return list(self.read(self.records()))

    def records(self) -> list[Record]:
        """Return each message's id, parent and fate, without reading the messages."""
        with self.conversation.working() as history:
            return steering.records(history.whole().tree)

    def read(self, records: Sequence[Record]) -> Iterator[Json]:
        """Yield these records' messages from the log."""
        with self.conversation.working() as history:
            whole = history.whole()
            return whole.read([whole.tree.nodes[record.uuid] for record in records], fullest=True)

    def boundaries(self) -> list[Boundary]:
        """Return the cuts that are in force, oldest first."""
        with self.conversation.working() as history:
            tree = history.whole().tree
            return tree.boundaries(steering.view_at_tip(tree).id)

    def log(self) -> list[Json]:
        """Return the log's lines."""
        journal = self.conversation.history.journal
        return [loads(line.decode("utf-8-sig")) for line in journal.store.read(journal.key) if line.strip()]

    @property
    def resumed(self) -> Resumed:
        """How many messages the log's boundaries remove, and how many survivors point at a new parent."""
        records = self.records()
        return Resumed(
            sum(each.removed_by not in (None, "client") for each in records), sum(each.relinked for each in records)
        )

    @property
    def tokens(self) -> int:
        """The size of the model's view: the last reported usage, corrected by what has come and gone since."""
        with self.conversation.working():
            return self.conversation.current().size

    @property
    def location(self) -> str:
        return self.conversation.location

    @property
    def warnings(self) -> list[str]:
        return list(self.conversation.warnings)

    # By hand

    def snip(self, start: str | None = None, end: str | None = None, *, ids: Sequence[str] | str = ()) -> Snipped:
        """Remove a range, or the rounds with these ids, as the model would but at once."""
        first, last = (next(iter(read_ids(name)), "") for name in (start, end))
        if first and not last and not ids:
            first, ids = "", [first]
        return steering.snip_by_hand(self.conversation, Wanted(tuple(read_ids(ids)), first, last))

    def undo(self, boundary: str | None = None) -> Boundary:
        """Undo a cut, by default the latest. What comes back is not cut again automatically."""
        return steering.undo(self.conversation, boundary)

    def pin(self, *ids: str) -> list[str]:
        """Keep these messages' rounds in view, whatever the model or the policy would do."""
        return steering.pin(self.conversation, read_ids(ids))

    def unpin(self, *ids: str) -> list[str]:
        return steering.pin(self.conversation, read_ids(ids), pinned=False)

    def recall(self, id: str | None = None, *, query: str | None = None, page: int = 1) -> str:
        """Return what the model's `recall` would."""
        with self.conversation.working() as history:
            view = steering.view_at_tip(history.tree).id
            return calls.look_up(
                self.conversation, history.tree.tip, view, {"id": id, "query": query, "page": page}
            ).text
