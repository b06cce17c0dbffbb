"""Measures of work that do not depend on the machine."""

import os
import sys

import ctxsnip
from ctxsnip.store.memory import MemoryStore

_PACKAGE = os.path.dirname(ctxsnip.__file__)


class CountingStore(MemoryStore):
    bytes_read = 0

    def _counted(self, lines):
        for line in lines:
            self.bytes_read += len(line)
            yield line

    def read(self, key, start=0):
        return self._counted(super().read(key, start))

    def fetch(self, key, spans):
        return self._counted(super().fetch(key, spans))

    @property
    def size(self):
        return sum(each.size for each in self.listing())


def lines_run(function, *arguments):
    """How many lines of ctxsnip a call runs in this thread."""
    count, before = 0, sys.gettrace()

    def on_line(*_):
        nonlocal count
        count += 1
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.startswith(_PACKAGE) else None)
    try:
        function(*arguments)
    finally:
        sys.settrace(before)
    return count
