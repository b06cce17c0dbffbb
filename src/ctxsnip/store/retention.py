"""Deleting logs. Nothing here runs unless the user has asked for it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice

from ctxsnip.core.entries import Header, readable
from ctxsnip.core.errors import CtxsnipError
from ctxsnip.store.base import OPENING_LINES, Listing, Store

DAY = 86400
_SWEEP_SECONDS = 3600


def _header(store: Store, key: str) -> Header | None:
    """One file that cannot be read must not keep all the others from being deleted."""
    try:
        first = next(readable(islice(store.read(key), OPENING_LINES)), None)
        return first if isinstance(first, Header) else None
    except CtxsnipError:
        if store.shared:
            raise
        return None


def older_than(store: Store, seconds: float) -> list[Listing]:
    """Return the logs that have not been written to for this long. Other programs' files are not among them."""
    limit = time.time() - seconds
    return [log for log in store.listing() if log.modified < limit and _header(store, log.key)]


def subagents_of(store: Store, key: str) -> list[Listing]:
    """Return the logs of the agents that a conversation started, and of theirs."""
    children: dict[str, list[Listing]] = {}
    for log in store.listing():
        if header := _header(store, log.key):
            children.setdefault(header.parent, []).append(log)
    found = children.pop(key, [])
    for log in found:
        found += children.pop(log.key, [])
    return [log for log in found if log.key != key]


def sweep(store: Store, days: float) -> None:
    for each in (store, *map(store.scoped, store.tenants())):
        for log in older_than(each, days * DAY):
            each.delete(log.key)


@contextmanager
def keeping(store: Store, days: float | None, warn: Callable[[str], object]) -> Iterator[None]:
    """Meanwhile, delete every log that has not been written to for this many days: at once, then hourly."""
    stopped = threading.Event()

    def sweep_hourly(days: float) -> None:
        while True:
            try:
                sweep(store, days)
            except CtxsnipError as error:
                warn(f"Old logs could not be deleted: {error}")
            if stopped.wait(_SWEEP_SECONDS):
                return

    if days is not None:
        threading.Thread(target=sweep_hourly, args=(days,), name="ctxsnip-retention", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
