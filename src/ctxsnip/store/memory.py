"""Logs that last as long as the process."""

import threading
import time
from collections.abc import Iterable, Iterator

from ctxsnip.store.base import Conflict, Listing, LogGone, Store


class MemoryStore(Store):
    def __init__(self) -> None:
        # By key, then by the offset at which each line starts.
        self._lines: dict[str, dict[int, bytes]] = {}
        self._logs: dict[str, Listing] = {}
        self._labels: dict[str, list[str]] = {}
        self._tenants: dict[str, MemoryStore] = {}
        self._lock = threading.Lock()

    def _size(self, key: str) -> int:
        return self._logs[key].size if key in self._logs else 0

    def read(self, key: str, start: int = 0) -> Iterator[bytes]:
        with self._lock:
            size, lines = self._size(key), self._lines.get(key, {})
        if start != size and start not in lines:
            raise LogGone(key)
        while start < size:
            yield lines[start]
            start += len(lines[start])

    def fetch(self, key: str, spans: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        return (self._lines[key][start] for start, _ in spans)

    def append(self, key: str, lines: list[bytes], expected: int, *, durable: bool = False) -> int:
        with self._lock:
            size = self._size(key)
            if size != expected:
                raise Conflict(key)
            log = self._lines.setdefault(key, {})
            for line in lines:
                log[size] = line
                size += len(line)
            self._logs[key] = Listing(key, size, time.time())
        return expected

    def label(self, label: str, key: str) -> None:
        with self._lock:
            self._labels[label] = [key, *(other for other in self._labels.get(label, ()) if other != key)]

    def unlabel(self, label: str, key: str) -> None:
        with self._lock:
            self._labels[label] = [other for other in self._labels.get(label, ()) if other != key]

    def labelled(self, label: str) -> list[str]:
        return [key for key in self._labels.get(label, ()) if key in self._logs]

    def listing(self) -> list[Listing]:
        return sorted(self._logs.values(), key=lambda log: -log.modified)

    def tail(self, key: str, size: int) -> list[bytes]:
        with self._lock:
            first = self._size(key) - size
            return [line for start, line in self._lines.get(key, {}).items() if start >= first]

    def delete(self, key: str) -> None:
        with self._lock:
            self._lines.pop(key, None)
            self._logs.pop(key, None)
            labels = {label: [other for other in keys if other != key] for label, keys in self._labels.items()}
            self._labels = {label: keys for label, keys in labels.items() if keys}

    def where(self, key: str) -> str:
        return f"{key} (in memory)"

    def tenants(self) -> list[str]:
        return sorted(name for name, store in self._tenants.items() if store.listing())

    def scoped(self, tenant: str) -> Store:
        return self._tenants.setdefault(tenant, MemoryStore())
