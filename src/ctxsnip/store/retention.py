"""Deleting logs. Nothing here runs unless the user has asked for it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

from ctxsnip.core.errors import CtxsnipError
from ctxsnip.store.base import Listing, Store
from ctxsnip.store.relatives import headers

DAY = 86400
_SWEEP_SECONDS = 3600


def older_than(store: Store, seconds: float) -> list[Listing]:
    """Return the logs that have not been written to for this long. Other programs' files are not among them."""
    limit = time.time() - seconds
    return [log for log in store.listing() if log.modified < limit and headers(store, [log.key])]


class Limits(NamedTuple):
    """None deletes nothing."""

    days: float | None = None
    megabytes: float | None = None


def beyond(store: Store, size: float) -> list[Listing]:
    """Return the oldest logs without which the rest fit this many bytes. One in use today is never among them."""
    logs = sorted((log for log in store.listing() if headers(store, [log.key])), key=lambda log: -log.modified)
    totals, limit = accumulate(log.size for log in logs), time.time() - DAY
    return [log for log, total in zip(logs, totals, strict=True) if total > size and log.modified < limit]


def sweep(store: Store, limits: Limits) -> None:
    for each in (store, *map(store.scoped, store.tenants())):
        for log in older_than(each, limits.days * DAY) if limits.days else ():
            each.delete(log.key)
        for log in beyond(each, limits.megabytes * 1e6) if limits.megabytes else ():
            each.delete(log.key)


@contextmanager
def keeping(store: Store, limits: Callable[[], Limits], warn: Callable[[str], object]) -> Iterator[None]:
    """Meanwhile, delete the logs that are past the limits: at once, then hourly."""
    stopped = threading.Event()

    def sweep_hourly() -> None:
        while True:
            try:
                if any(now := limits()):
                    sweep(store, now)
            except CtxsnipError as error:
                warn(f"Old logs could not be deleted: {error}")
            if stopped.wait(_SWEEP_SECONDS):
                return

    threading.Thread(target=sweep_hourly, name="ctxsnip-retention", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
