"""After a shared store has been away, hand over what was recorded meanwhile."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ctxsnip.conversation.conversation import Conversation
from ctxsnip.conversation.pool import Memory
from ctxsnip.core.errors import StoreUnavailable
from ctxsnip.proxy.telemetry import Logger
from ctxsnip.store.base import Store

_PAUSE_SECONDS, _PROBE_SECONDS = 0.1, 5.0
# How long a replica that is stopping waits for the database, if it holds something that the database lacks.
_LAST_CHANCE_SECONDS = 10.0


class CatchingUp:
    """The next request may go to another replica, so nothing may wait here for it."""

    def __init__(self, store: Store, memory: Memory, log: Logger) -> None:
        self._store, self._memory, self._log = store, memory, log
        self.store_is_up = True
        # Held here, so that being evicted loses nothing.
        self.owing: set[Conversation] = set()
        self._probe_at = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self._run, args=(stop,), name="ctxsnip-catching-up", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _run(self, stop: threading.Event) -> None:
        while self._store.shared and not stop.wait(_PAUSE_SECONDS):
            self._hand_over()
        deadline = time.monotonic() + _LAST_CHANCE_SECONDS
        while self._store.shared and self._find_owing() and time.monotonic() < deadline:
            self._hand_over()
            time.sleep(_PAUSE_SECONDS)
        if self.owing:
            self._log.say("error", f"The latest entries of {len(self.owing)} conversations could not be stored.")

    def _find_owing(self) -> bool:
        self.owing = {each for each in (*self.owing, *self._memory.recent()) if each.owes}
        return bool(self.owing)

    def _hand_over(self) -> None:
        if self._find_owing() or self._store.is_unsettled or time.monotonic() > self._probe_at:
            self._probe()
        for conversation in self.owing if self.store_is_up else ():
            conversation.catch_up()

    def _probe(self) -> None:
        was_up, self._probe_at = self.store_is_up, time.monotonic() + _PROBE_SECONDS
        try:
            self._store.labelled("")
            self.store_is_up = True
            if not was_up:
                self._log.say("info", "The database is back.")
        except StoreUnavailable as error:
            self.store_is_up = False
            if was_up:
                self._log.say("error", f"The database is away: {error}.")
