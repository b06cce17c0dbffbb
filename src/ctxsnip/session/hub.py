"""Finds conversations by name or by a call in them, and keeps the recent ones in memory."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ctxsnip.core.errors import CtxsnipError, StoreUnavailable
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.registry import dialect_named
from ctxsnip.engine.recall import Answer
from ctxsnip.session import calls
from ctxsnip.session.conversation import Conversation, Setup
from ctxsnip.session.journal import Journal
from ctxsnip.session.shelf import Shelf
from ctxsnip.store.base import Store, key_for

_MOST_CANDIDATES = 32


class UnknownCall(CtxsnipError):
    """The text is for the model."""


class Hub:
    def __init__(self, store: Store, setup: Callable[[str], Setup], shelf: Shelf | None = None) -> None:
        """`setup` is given the client's name, where a request tells it. Hubs that share a shelf share its budget."""
        self.store, self._setup, self._shelf = store, setup, shelf or Shelf()

    def held(self, name: str, dialect: Dialect) -> Conversation | None:
        """Return a conversation only if it is in memory."""
        for key in _keys(name, dialect):
            if (found := self._shelf.get(self, key)) and found.dialect is dialect:
                return found
        return None

    def recent(self) -> list[Conversation]:
        return self._shelf.recent(self)

    def open(self, name: str, dialect: Dialect, client: str = "", parent: str = "") -> Conversation:
        if found := self.held(name, dialect):
            return found
        # A client that changes provider keeps its session id, but a log holds one dialect.
        first, second = _keys(name, dialect)
        conversation = self._load(first, dialect, client, parent)
        return conversation if conversation.dialect is dialect else self._load(second, dialect, client, parent)

    def _load(self, key: str, dialect: Dialect | None, client: str = "", parent: str = "") -> Conversation:
        if found := self._shelf.get(self, key):
            return found
        journal = Journal.opened(self.store, key)
        header = journal.tree.header
        if header is None and dialect is None:
            raise LookupError(key)
        dialect = dialect if dialect and not header else dialect_named(header.dialect if header else "")
        setup = replace(self._setup(client or (header.client if header else "")), parent=parent and key_for(parent))
        return self.touch(Conversation(journal, dialect, setup))

    def touch(self, conversation: Conversation) -> Conversation:
        """Note a use, and let go of whatever no longer fits. Return the instance that the hub holds."""
        return self._shelf.touch(self, conversation)

    def drop(self, conversation: Conversation) -> None:
        self._shelf.drop(self, conversation.key)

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
        if not found and self.store.is_unsettled:
            raise StoreUnavailable("the database has been away")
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
