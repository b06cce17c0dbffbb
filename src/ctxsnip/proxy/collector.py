"""When a proxy that has its process to itself collects garbage.

A full collection walks every conversation in memory, and no stream moves meanwhile. So it waits until no request is
open, unless evicted conversations are piling up: only a collection frees those.
"""

import gc
import sys

from ctxsnip.session.shelf import Shelf

_MOST_EVICTED = 32 << 20
_NEVER = 1 << 30
# Middle collections between two full ones, when idle and at the latest.
_DUE, _OVERDUE = 10, 1000


class Collector:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._evicted = shelf, shelf.evicted
        gc.freeze()
        gc.set_threshold(2000, 10, _NEVER)
        # A stream needs the interpreter several times for each chunk, while a thread works on a large request.
        sys.setswitchinterval(0.001)

    def after_request(self, *, idle: bool) -> None:
        if self._shelf.evicted - self._evicted > _MOST_EVICTED or gc.get_count()[2] > (_DUE if idle else _OVERDUE):
            self._evicted = self._shelf.evicted
            gc.collect()
