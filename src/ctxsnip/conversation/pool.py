"""Finds conversations by name or by a call in them, and keeps the recent ones in memory."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from ctxsnip.conversation import calls
from ctxsnip.conversation.conversation import Conversation, Setup
from ctxsnip.conversation.failures import UnknownCall, Warnings
from ctxsnip.core.codec import Payload
from ctxsnip.core.entries import OwnCall
from ctxsnip.core.errors import CtxsnipError, NotUnderstood, StoreUnavailable
from ctxsnip.core.facts import MALFORMED, Answer
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.registry import DIALECTS
from ctxsnip.engine.identity import UNIQUE_ID, name_by_opening
from ctxsnip.store.base import Store, key_for

_MOST_CANDIDATES = 32
# This many conversations stay while they are in use, up to the hard limit. Others stay within the budget.
_ACTIVE, _BUDGET, _HARD_LIMIT, _IDLE_SECONDS = 40, 64 << 20, 2 << 30, 3600


class Memory:
    """The conversations that are in memory, within one budget however many pools they belong to."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By pool and key, least recently used first, each with its weight and when it was used.
        self._held: OrderedDict[tuple[object, str], tuple[Conversation, int, float]] = OrderedDict()
        self._weight = 0
        # The weight of all that has been let go of so far.
        self.evicted = 0

    def get(self, pool: object, key: str) -> Conversation | None:
        found = self._held.get((pool, key))
        return found[0] if found else None

    def recent(self, pool: object = None) -> list[Conversation]:
        """Return a pool's conversations, or everyone's, the last used first."""
        with self._lock:
            return [held[0] for (whose, _), held in reversed(self._held.items()) if pool in (None, whose)]

    def touch(self, pool: object, conversation: Conversation) -> Conversation:
        now = time.monotonic()
        with self._lock:
            conversation, before, _ = self._held.pop((pool, conversation.key), (conversation, 0, now))
            self._held[pool, conversation.key] = conversation, (weight := conversation.weight), now
            self._weight += weight - before
            while len(self._held) > 1:
                _, weight, used = next(iter(self._held.values()))
                limit = _BUDGET if len(self._held) > _ACTIVE else _HARD_LIMIT
                if self._weight <= limit and now - used < _IDLE_SECONDS:
                    break
                self._held.popitem(last=False)
                self._weight -= weight
                self.evicted += weight
        return conversation


class Origin(NamedTuple):
    """Where a call was made. Several people may share a log, each on a branch of their own."""

    name: str
    # The last message of the request. Without it, a call's id stands for the latest call that had it.
    tip: str | None = None


class _Found(NamedTuple):
    conversation: Conversation
    call: OwnCall
    awaited: bool


class Pool:
    def __init__(self, store: Store, setup: Setup, memory: Memory | None = None) -> None:
        self.store, self._memory = store, memory or Memory()
        self._warnings = Warnings(setup.warn)
        self.warn = self._warnings.warn
        self.setup = replace(setup, warn=self.warn, replicated=True)

    @property
    def warnings(self) -> list[str]:
        return self._warnings.given

    def held(self, name: str, dialect: Dialect) -> Conversation | None:
        """Return a conversation only if it is in memory."""
        found = self._memory.get(self, key_for(name))
        if found is None or found.dialect is not dialect:
            found = self._memory.get(self, key_for(f"{name}.{dialect.name}"))
        return found if found and found.dialect is dialect else None

    def recent(self) -> list[Conversation]:
        return self._memory.recent(self)

    def open(self, name: str, dialect: Dialect, client: str = "", parent: str = "") -> Conversation:
        if found := self.held(name, dialect):
            return found
        setup = replace(self.setup, client=client or self.setup.client, parent=parent and key_for(parent))
        conversation = self._load(key_for(name), dialect, setup)
        if conversation.dialect is not dialect:
            # A client that changes provider keeps its session id, but a log holds one dialect.
            conversation = self._load(key_for(f"{name}.{dialect.name}"), dialect, setup)
        return conversation

    def by_opening(self, dialect: Dialect, messages: Iterable[Payload], scope: str = "") -> tuple[Conversation, int]:
        """Open a conversation that has no name. Also return how many of its first messages it is known by."""
        try:
            name, count = name_by_opening(dialect, messages)
        except MALFORMED as error:
            raise NotUnderstood(f"it is not in the {dialect.name} format") from error
        return self.open(scope + name, dialect), count

    def _load(self, key: str, dialect: Dialect, setup: Setup) -> Conversation:
        return self._memory.get(self, key) or self.touch(Conversation.open(self.store, key, dialect, setup))

    def touch(self, conversation: Conversation) -> Conversation:
        """Note a use, and let go of whatever no longer fits. Return the instance that the pool holds."""
        return self._memory.touch(self, conversation)

    def answer_from(self, origin: Origin | None, dialect: Dialect, tool: str, arguments: Any, call_id: str) -> Answer:
        """Answer a call that a framework runs, which may know where it was made."""
        if origin:
            conversation = self.open(origin.name, dialect)
            if made := conversation.calls(
                lambda call: call.call_id == call_id and origin.tip in (None, call.parent_uuid)
            ):
                return conversation.answer(made[-1][0])
        # Servers that number their calls give strangers the same short ids.
        if len(call_id) < UNIQUE_ID:
            raise UnknownCall("ctxsnip cannot tell which conversation this call belongs to, so nothing was done.")
        return self.answer(tool, arguments, call_id)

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
        return found[-1].conversation.answer(found[-1].call)

    def _candidates(self, tool: str, arguments: Any, call_id: str | None) -> list[_Found]:
        asked = calls.label_by_arguments(tool, arguments)

        def is_alike(call: OwnCall) -> bool:
            return calls.label_by_arguments(call.tool, call.arguments) == asked

        if not call_id:
            return [each for each in self._calls(asked, is_alike) if each.awaited]
        by_id = self._calls(calls.label_by_id(call_id), lambda call: call.call_id == call_id)
        alike = [each for each in by_id if is_alike(each.call)]
        # A client may tidy the arguments, and a long id is proof enough while the call is waiting.
        sure = [each for each in by_id if each.awaited and each.call.tool == tool and len(call_id) >= UNIQUE_ID]
        return [each for each in alike if each.awaited] or alike or sure

    def _calls(self, label: str, matches: Callable[[OwnCall], bool]) -> list[_Found]:
        unstored = [each.key for each in self.recent() if each.owes]
        try:
            keys = self.store.labelled(label)[:_MOST_CANDIDATES]
        except CtxsnipError:
            if self.store.shared and not unstored:
                raise
            keys = [each.key for each in self.recent()]
        found = []
        for key in dict.fromkeys([*keys, *unstored]):
            # The dialect is the log's own. If the log has gone, nothing is kept of it.
            conversation = self._memory.get(self, key) or Conversation.open(
                self.store, key, DIALECTS["anthropic"], self.setup
            )
            if conversation.header:
                conversation = self.touch(conversation)
                found += [_Found(conversation, call, awaited) for call, awaited in conversation.calls(matches)]
        return found
