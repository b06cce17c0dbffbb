"""Finds conversations by name or by a call in them, and keeps the recent ones in memory."""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from ctxsnip.conversation import calls
from ctxsnip.conversation.conversation import Conversation, Setup
from ctxsnip.conversation.failures import UnknownCall, Warnings
from ctxsnip.core.codec import Payload
from ctxsnip.core.entries import OwnCall
from ctxsnip.core.errors import CtxsnipError, NoSuchConversation, NotUnderstood, StoreUnavailable
from ctxsnip.core.facts import MALFORMED, Answer, Facts
from ctxsnip.core.ids import chain, is_unguessable
from ctxsnip.dialects import text_agents
from ctxsnip.dialects.base import Dialect
from ctxsnip.dialects.registry import DIALECTS
from ctxsnip.engine import lookalikes
from ctxsnip.store.base import Store, dialect_key, key_for

# Those who open alike share a log until it has this many responses, so that none grows with their number.
_CROWDED = 64
_MOST_CANDIDATES, _MOST_TELLING, _MOST_LABELS = 32, 8, 20_000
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


class Pool:
    def __init__(self, store: Store, setup: Setup, memory: Memory | None = None) -> None:
        self.store, self._memory = store, memory or Memory()
        self._warnings = Warnings(setup.warn)
        self.warn = self._warnings.warn
        self.setup = replace(setup, warn=self.warn, replicated=True, announces=True)
        # Spares asking the store where a conversation with no name is.
        self._labels: dict[str, str] = {}

    @property
    def warnings(self) -> list[str]:
        return self._warnings.given

    def held(self, name: str, dialect: Dialect) -> Conversation | None:
        """Return a conversation only if it is in memory."""
        found = self._memory.get(self, key_for(name))
        if found is None or found.dialect is not dialect:
            found = self._memory.get(self, dialect_key(name, dialect.name))
        return found if found and found.dialect is dialect else None

    def recent(self) -> list[Conversation]:
        return self._memory.recent(self)

    def open(
        self, name: str, dialect: Dialect, client: str = "", parent: str = "", forked_from: str = ""
    ) -> Conversation:
        if found := self.held(name, dialect):
            return found
        client = client or self.setup.client
        project = self._project(client, name, parent) or self.setup.project
        setup = replace(self.setup, client=client, project=project, parent=parent and key_for(parent))
        setup = replace(setup, forked_from=forked_from)
        conversation = self._load(key_for(name), dialect, setup)
        if conversation.dialect is not dialect:
            conversation = self._load(dialect_key(name, dialect.name), dialect, setup)
        return conversation

    def _project(self, client: str, name: str, parent: str) -> str:
        if (own := self.setup.project_of(client, name)) or not parent:
            return own
        held = self._memory.get(self, key_for(parent))
        return self.setup.project_of(client, parent) or (held.header.project if held and held.header else "")

    def existing(self, name: str) -> Conversation:
        """Return a conversation that has a log, in whichever dialect that is."""
        if conversation := self._logged(key_for(name)):
            return conversation
        raise NoSuchConversation(f"There is no conversation at {self.store.where(key_for(name))}.")

    def _logged(self, key: str) -> Conversation | None:
        # The dialect is the log's own. If the log has gone, nothing is kept of it.
        if (held := self._memory.get(self, key)) and not held.header:
            held.catch_up()  # it was forgotten here, and another process may have logged it again
        found = held or Conversation.open(self.store, key, DIALECTS["anthropic"], self.setup)
        return self.touch(found) if found.header else None

    def by_opening(
        self, dialect: Dialect, messages: Callable[[], Iterable[Payload]], scope: str = ""
    ) -> tuple[Conversation, int]:
        """Open a conversation that has no name.

        A `scope` is the name of the conversation that started it, and a dot. Also return how many of its first
        messages it is known by, or zero while that may yet change.
        """

        def described() -> Iterator[Facts]:
            return text_agents.for_opening(dialect, self.setup.options, messages())

        try:
            opening = lookalikes.opening_of(described(), scope)
            labels = [chain(dialect.name, label) for label in opening.labels]
            key = self._labelled(labels[-1]) if len(labels) > 1 else None
            told = None if key else self._told(described())
        except MALFORMED as error:
            raise NotUnderstood(f"it is not in the {dialect.name} format") from error
        # Who has only begun may have joined the newest log with its opening. Who is further on has labels, or none.
        earlier = labels[-2:0:-1] if len(labels) > 2 else labels[:1]
        key = key or told or next(filter(None, map(self._labelled, earlier)), None)
        conversation = self.open(key or opening.name, dialect, parent=scope[:-1])
        if len(labels) == 1 and not told and conversation.responses >= _CROWDED:
            conversation = self.open(secrets.token_hex(16) + lookalikes.UNNAMED, dialect, parent=scope[:-1])
        # Where the client rewrites its first message, say with the time, no label of it would be met again.
        if not told or any(map(self._labelled, labels[:-1])):
            self._label(labels[-1], conversation.key)
        return conversation, opening.length

    def _labelled(self, label: str) -> str | None:
        if key := self._labels.get(label):
            return key
        with suppress(StoreUnavailable):  # opening the log will say so
            return next(iter(self.store.labelled(label)), None)
        return None

    def _told(self, messages: Iterable[Facts]) -> str | None:
        """Find a log by a reply that nobody could guess. One that several logs have is not as random as it looks."""
        with suppress(StoreUnavailable):
            for label in islice(lookalikes.telling_labels(messages), _MOST_TELLING):
                if keys := self.store.labelled(label):
                    return keys[0] if len(keys) == 1 else None
        return None

    def _label(self, label: str, key: str) -> None:
        if self._labels.get(label) != key:
            with suppress(StoreUnavailable):
                self.store.label(label, key)
            if len(self._labels) > _MOST_LABELS:
                self._labels = {}
            self._labels[label] = key

    def _load(self, key: str, dialect: Dialect, setup: Setup) -> Conversation:
        return self._memory.get(self, key) or self.touch(Conversation.open(self.store, key, dialect, setup))

    def touch(self, conversation: Conversation) -> Conversation:
        """Note a use, and let go of whatever no longer fits. Return the instance that the pool holds."""
        return self._memory.touch(self, conversation)

    def answer_from(self, origin: Origin | None, dialect: Dialect, tool: str, arguments: Any, call_id: str) -> Answer:
        """Answer a call that a framework runs, which may know where it was made."""
        if origin:
            conversation = self.open(origin.name, dialect)
            if made := [each for each in conversation.calls_with_id(call_id) if origin.tip in (None, each.parent_uuid)]:
                return conversation.answer(made[-1])
        # Servers that number their calls give strangers the same ids.
        if not is_unguessable(call_id):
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
        if not call_id or not is_unguessable(call_id):
            found = self._calls(asked, lambda conversation: conversation.waiting_calls(asked))
            return [each for each in found if each.call.call_id == call_id or not call_id]
        by_id = self._calls(calls.label_by_id(call_id), lambda conversation: conversation.calls_with_id(call_id))
        waiting = [each for each in by_id if not each.conversation.is_answered(each.call) and each.call.tool == tool]
        alike = [each for each in by_id if calls.label_by_arguments(each.call.tool, each.call.arguments) == asked]
        # A client may tidy the arguments, and a random id is proof enough while the call is waiting.
        return [each for each in alike if each in waiting] or alike or waiting

    def _calls(self, label: str, find: Callable[[Conversation], list[OwnCall]]) -> list[_Found]:
        unstored = [each.key for each in self.recent() if each.owes]
        try:
            keys = self.store.labelled(label)[:_MOST_CANDIDATES]
        except CtxsnipError:
            if self.store.shared and not unstored:
                raise
            keys = [each.key for each in self.recent()]
        found = []
        for key in dict.fromkeys([*keys, *unstored]):
            if conversation := self._logged(key):
                found += [_Found(conversation, call) for call in find(conversation)]
        return found
