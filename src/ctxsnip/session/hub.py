"""Finds conversations by name or by a call in them, and keeps the recent ones in memory."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from ctxsnip.core.entries import OwnCall
from ctxsnip.core.errors import CtxsnipError, StoreUnavailable
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.registry import dialect_named
from ctxsnip.engine.matching import UNIQUE_ID
from ctxsnip.engine.recall import Answer
from ctxsnip.session import calls
from ctxsnip.session.conversation import Conversation, Setup
from ctxsnip.session.journal import Journal
from ctxsnip.session.shelf import Shelf
from ctxsnip.store.base import Store, key_for

_MOST_CANDIDATES = 32


class UnknownCall(CtxsnipError):
    """The text is for the model."""


class _Found(NamedTuple):
    conversation: Conversation
    call: OwnCall
    awaited: bool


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
        found = self._candidates(tool, arguments, call_id)
        if len({(each.conversation, each.call.parent_uuid) for each in found}) > 1:
            raise UnknownCall(
                "The same call is waiting in several conversations, so nothing was done. Try other arguments."
            )
        if not found and self.store.is_unsettled:
            raise StoreUnavailable("the database has been away")
        if not found:
            raise UnknownCall(
                f"ctxsnip did not see this {tool} call in a model's response, so nothing was done. Call the tool "
                "directly, not from a script. If you did, this conversation does not pass through ctxsnip."
            )
        return calls.answer(found[-1].conversation, found[-1].call)

    def _candidates(self, tool: str, arguments: Any, call_id: str | None) -> list[_Found]:
        asked = calls.label_by_arguments(tool, arguments)

        def is_alike(call: OwnCall) -> bool:
            return calls.label_by_arguments(call.tool, call.arguments) == asked

        by_id = self._calls(calls.label_by_id(call_id), lambda call: call.call_id == call_id) if call_id else []
        if call_id and by_id:
            alike = [each for each in by_id if is_alike(each.call)]
            # A client may tidy the arguments, and a long id is proof enough while the call is waiting.
            sure = [each for each in by_id if each.awaited and each.call.tool == tool and len(call_id) >= UNIQUE_ID]
            return [each for each in alike if each.awaited] or alike or sure
        return [] if call_id else [each for each in self._calls(asked, is_alike) if each.awaited]

    def _calls(self, label: str, matches: Callable[[OwnCall], bool]) -> list[_Found]:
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
                made = (call for each in history.tree.calls.values() for call in each.values() if matches(call))
                found += [_Found(conversation, call, calls.is_awaited(conversation, call)) for call in made]
        return found


def _keys(name: str, dialect: Dialect) -> tuple[str, str]:
    return key_for(name), key_for(f"{name}.{dialect.name}")
