"""Finds conversations by name or by a call in them, and keeps the recent ones in memory."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.registry import dialect_named
from ctxsnip.engine.recall import Answer
from ctxsnip.session import calls
from ctxsnip.session.conversation import Conversation, Setup
from ctxsnip.session.journal import Journal
from ctxsnip.store.base import Store, key_for

# This many conversations stay while they are in use, up to the hard limit. Others stay within the budget.
_ACTIVE, _BUDGET, _HARD_LIMIT, _IDLE_SECONDS = 40, 96 << 20, 2 << 30, 3600
# Bytes held for each estimated token (the body, its messages, and their outgoing forms) and for each message.
_BYTES_A_TOKEN, _BYTES_A_MESSAGE, _BYTES_EACH = 11, 2500, 100_000
_MOST_CANDIDATES = 32


class UnknownCall(CtxsnipError):
    """The text is for the model."""


class Hub:
    def __init__(self, store: Store, setup: Callable[[str], Setup]) -> None:
        """`setup` is given the client's name, where a request tells it."""
        self.store, self._setup = store, setup
        self._lock = threading.Lock()
        # Least recently used first, each with its weight and when it was used.
        self._held: OrderedDict[str, tuple[Conversation, int, float]] = OrderedDict()
        self._weight = 0

    def held(self, name: str, dialect: Dialect) -> Conversation | None:
        """Return a conversation only if it is in memory."""
        for key in _keys(name, dialect):
            if (found := self._held.get(key)) and found[0].dialect is dialect:
                return found[0]
        return None

    def recent(self) -> list[Conversation]:
        with self._lock:
            return [held[0] for held in reversed(self._held.values())]

    def open(self, name: str, dialect: Dialect, client: str = "") -> Conversation:
        if found := self.held(name, dialect):
            return found
        # A client that changes provider keeps its session id, but a log holds one dialect.
        first, second = _keys(name, dialect)
        conversation = self._load(first, dialect, client)
        return conversation if conversation.dialect is dialect else self._load(second, dialect, client)

    def _load(self, key: str, dialect: Dialect | None, client: str = "") -> Conversation:
        if found := self._held.get(key):
            return found[0]
        journal = Journal.opened(self.store, key)
        header = journal.tree.header
        if header is None and dialect is None:
            raise LookupError(key)
        dialect = dialect if dialect and not header else dialect_named(header.dialect if header else "")
        return self.touch(Conversation(journal, dialect, self._setup(client or (header.client if header else ""))))

    def touch(self, conversation: Conversation) -> Conversation:
        """Note a use, and let go of whatever no longer fits. Return the instance that the hub holds."""
        now = time.monotonic()
        with self._lock:
            conversation, before, _ = self._held.pop(conversation.key, (conversation, 0, now))
            messages = len(conversation.tree.nodes)
            weight = _BYTES_EACH + conversation.history.branch.tokens * _BYTES_A_TOKEN + messages * _BYTES_A_MESSAGE
            self._held[conversation.key] = conversation, weight, now
            self._weight += weight - before
            while len(self._held) > 1:
                _, weight, used = next(iter(self._held.values()))
                limit = _BUDGET if len(self._held) > _ACTIVE else _HARD_LIMIT
                if self._weight <= limit and now - used < _IDLE_SECONDS:
                    break
                self._held.popitem(last=False)
                self._weight -= weight
        return conversation

    def drop(self, conversation: Conversation) -> None:
        with self._lock:
            self._weight -= self._held.pop(conversation.key, (conversation, 0, 0))[1]

    def answer(self, tool: str, arguments: Any, call_id: str | None) -> Answer:
        """Answer a call that came over MCP, if a model's response held it in exactly one conversation."""
        by_arguments = calls.label_by_arguments(tool, arguments)
        found = self._calls(calls.label_by_id(call_id), tool, call_id) if call_id else []
        found = [each for each in found if each[2]] or found
        if not found or len({conversation for conversation, _, _ in found}) > 1:
            alike = [each for each in self._calls(by_arguments, tool, None) if each[2]]
            found = [each for each in alike if not call_id or each[1] == call_id] if alike or not found else found
        if len({conversation for conversation, _, _ in found}) > 1:
            raise UnknownCall("The same call is waiting in several conversations, so nothing was done. Try once more.")
        if not found:
            raise UnknownCall(
                f"ctxsnip did not see this {tool} call in a model's response, so nothing was done. Call the tool "
                "directly, not from a script. If you did, this conversation does not pass through ctxsnip."
            )
        return calls.answer(found[0][0], found[0][1])

    def _calls(self, label: str, tool: str, call_id: str | None) -> list[tuple[Conversation, str, bool]]:
        """Return each matching call's conversation and id, and whether it still awaits its answer."""
        unstored = [each.key for each in self.recent() if each.history.journal.is_behind]
        try:
            keys = self.store.labelled(label)[:_MOST_CANDIDATES]
        except CtxsnipError:
            if self.store.shared and not unstored:
                raise
            keys = [each.key for each in self.recent()]
        found = []
        for key in dict.fromkeys([*keys, *unstored]):
            try:
                conversation = self._load(key, None)
            except LookupError:
                continue
            with conversation.working() as history:
                for call in history.tree.calls.values():
                    same = (
                        call.call_id == call_id if call_id else calls.label_by_arguments(tool, call.arguments) == label
                    )
                    if same and call.tool == tool:
                        found.append((conversation, call.call_id, calls.is_awaited(conversation, call)))
        return found


def _keys(name: str, dialect: Dialect) -> tuple[str, str]:
    return key_for(name), key_for(f"{name}.{dialect.name}")
