"""The conversations that are in memory, within one budget however many owners they have."""

import threading
import time
from collections import OrderedDict

from ctxsnip.session.conversation import Conversation

# This many conversations stay while they are in use, up to the hard limit. Others stay within the budget.
_ACTIVE, _BUDGET, _HARD_LIMIT, _IDLE_SECONDS = 40, 64 << 20, 2 << 30, 3600
# Bytes held for each estimated token (the body, its messages, and their outgoing forms) and for each message.
_BYTES_A_TOKEN, _BYTES_A_MESSAGE, _BYTES_EACH = 11, 2500, 250_000


class Shelf:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By owner and key, least recently used first, each with its weight and when it was used.
        self._held: OrderedDict[tuple[object, str], tuple[Conversation, int, float]] = OrderedDict()
        self._weight = 0
        # The weight of all that has been let go of so far.
        self.evicted = 0

    def get(self, owner: object, key: str) -> Conversation | None:
        found = self._held.get((owner, key))
        return found[0] if found else None

    def recent(self, owner: object) -> list[Conversation]:
        with self._lock:
            return [held[0] for (whose, _), held in reversed(self._held.items()) if whose is owner]

    def everyones(self) -> list[Conversation]:
        with self._lock:
            return [held[0] for held in self._held.values()]

    def touch(self, owner: object, conversation: Conversation) -> Conversation:
        now = time.monotonic()
        with self._lock:
            conversation, before, _ = self._held.pop((owner, conversation.key), (conversation, 0, now))
            messages = len(conversation.tree.nodes)
            weight = _BYTES_EACH + conversation.history.branch.tokens * _BYTES_A_TOKEN + messages * _BYTES_A_MESSAGE
            self._held[owner, conversation.key] = conversation, weight, now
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

    def drop(self, owner: object, key: str) -> None:
        with self._lock:
            self._weight -= self._held.pop((owner, key), (None, 0, 0))[1]
