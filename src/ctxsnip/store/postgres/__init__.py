"""Logs in PostgreSQL, one row a line, for any number of machines at once."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any

from ctxsnip.store.base import Conflict, Listing, Log, LogGone, Store, key_for
from ctxsnip.store.postgres.database import Connection, Database

# Long logs are read in pages, so that neither memory nor a connection is held for the whole.
_PAGE = 4 << 20
# Whoever lists conversations wants only the first lines of each.
_FIRST_PAGE = 8 << 10

_THIS = "tenant = %(tenant)s AND key = %(key)s"
# A log that is begun again gets a new id. Whoever has not met the log yet takes any.
_SAME = "id = coalesce(%(id)s::bigint, id)"
_LINES = f"FROM ctxsnip_logs JOIN ctxsnip_lines ON log = id WHERE {_THIS}"
_READ = f"""
    SELECT id, size, start, line FROM ctxsnip_logs
    LEFT JOIN ctxsnip_lines ON log = id AND start >= %(start)s AND start < %(end)s WHERE {_THIS} ORDER BY start"""
_CREATE = """
    INSERT INTO ctxsnip_logs (tenant, key, size) VALUES (%(tenant)s, %(key)s, %(end)s)
    ON CONFLICT (tenant, key) DO UPDATE SET size = excluded.size WHERE ctxsnip_logs.size = 0"""
_EXTEND = f"""
    UPDATE ctxsnip_logs SET size = %(end)s, modified = clock_timestamp()
    WHERE {_THIS} AND size = %(start)s AND {_SAME}"""
# One statement claims the place and fills it, so no lock outlasts a round trip. It is always durable: were a crash
# to lose what a replica had read, that replica's offsets would point into other lines.
_APPEND = """
    WITH claimed AS ({claim} RETURNING id),
    added AS (
        INSERT INTO ctxsnip_lines SELECT id, new.* FROM claimed, unnest(%(starts)b::bigint[], %(lines)b::bytea[]) new
    ) SELECT id FROM claimed"""

# A program may open a store for each conversation. They all share their connections.
_database = lru_cache(maxsize=4)(Database)


def connect(url: str) -> Store:
    """Open the store at a libpq URL. Nothing connects yet."""
    return PostgresStore(_database(url))


class PostgresStore(Store):
    shared = True

    def __init__(self, database: Database, tenant: str = "") -> None:
        self._database, self._tenant = database, tenant

    @property
    def is_unsettled(self) -> bool:
        return self._database.is_unsettled

    def _rows(self, statement: str, size: int = 0, /, **values: Any) -> list[tuple[Any, ...]]:
        """Run a statement that may safely run twice."""
        return self._database.run(lambda connection, _: self._execute(connection, statement, values), size)

    def _execute(self, connection: Connection, statement: str, values: dict[str, Any]) -> list[tuple[Any, ...]]:
        cursor = connection.execute(statement, {"tenant": self._tenant, **values}, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def log(self, key: str) -> Log:
        return _PostgresLog(self, key)

    def read(self, key: str, start: int = 0) -> Iterator[bytes]:
        return _PostgresLog(self, key).read(start)

    def fetch(self, key: str, spans: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        return _PostgresLog(self, key).fetch(spans)

    def append(self, key: str, lines: list[bytes], expected: int, *, durable: bool = False) -> int:
        return _PostgresLog(self, key).append(lines, expected)

    def label(self, label: str, key: str) -> None:
        statement = """
            INSERT INTO ctxsnip_labels (tenant, label, key) VALUES (%(tenant)s, %(label)s, %(key)s)
            ON CONFLICT (tenant, label, key) DO UPDATE SET labelled = excluded.labelled"""
        self._rows(statement, label=label, key=key)

    def unlabel(self, label: str, key: str) -> None:
        self._rows(f"DELETE FROM ctxsnip_labels WHERE {_THIS} AND label = %(label)s", label=label, key=key)

    def labelled(self, label: str) -> list[str]:
        statement = "SELECT key FROM ctxsnip_labels WHERE tenant = %(tenant)s AND label = %(label)s"
        return [key for (key,) in self._rows(f"{statement} ORDER BY labelled DESC", label=label)]

    def listing(self) -> list[Listing]:
        statement = """
            SELECT key, size, extract(epoch FROM modified)::float8 FROM ctxsnip_logs
            WHERE tenant = %(tenant)s AND size > 0 ORDER BY modified DESC"""
        return [Listing(*row) for row in self._rows(statement, 4 * _PAGE)]

    def tail(self, key: str, size: int) -> list[bytes]:
        statement = f"SELECT line {_LINES} AND start >= size - %(size)s ORDER BY start"
        return [line for (line,) in self._rows(statement, size, key=key, size=size)]

    def delete(self, key: str) -> None:
        labels = f"DELETE FROM ctxsnip_labels WHERE {_THIS}"
        self._rows(f"WITH labels AS ({labels}) DELETE FROM ctxsnip_logs WHERE {_THIS}", 16 * _PAGE, key=key)

    def where(self, key: str) -> str:
        place = f"{key} in {self._database.name}"
        return f"{place} (tenant {self._tenant})" if self._tenant else place

    def scoped(self, tenant: str) -> Store:
        return PostgresStore(self._database, f"{self._tenant}/{key_for(tenant)}".lstrip("/"))

    def tenants(self) -> list[str]:
        prefix = f"{self._tenant}/".lstrip("/")
        names = (name for (name,) in self._rows("SELECT DISTINCT tenant FROM ctxsnip_logs", 4 * _PAGE))
        return sorted({name.removeprefix(prefix).partition("/")[0] for name in names if name.startswith(prefix)} - {""})


class _PostgresLog(Log):
    """It knows its log by the id of its row, which each statement checks at no cost."""

    _store: PostgresStore
    _id: int | None = None

    def _read(self, start: int) -> Iterator[bytes]:
        while True:
            rows = self._store._rows(_READ, key=self._key, start=start, end=start + _PAGE if start else _FIRST_PAGE)
            found, size, first, _ = rows[0] if rows else (None, 0, None, None)
            if self._id not in (None, found) or start not in (size, first):
                raise LogGone(self._key)
            if start == size:
                return
            self._id = found
            for *_, line in rows:
                start += len(line)
                yield line
            if start == size:
                return

    def fetch(self, spans: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        statement = f"SELECT start, line {_LINES} AND {_SAME} AND start = ANY(%(starts)b::bigint[])"
        for page, size in _pages(spans):
            starts = [start for start, _ in page]
            found = dict(self._store._rows(statement, size, key=self._key, id=self._id, starts=starts))
            for start, end in page:
                if len(found.get(start, b"")) != end - start:
                    raise LogGone(self._key)
                yield found[start]

    def _append(self, lines: list[bytes], expected: int, durable: bool) -> int:
        *starts, end = accumulate(map(len, lines), initial=expected)
        place = {"key": self._key, "id": self._id, "start": expected, "end": end}
        statement, execute = _APPEND.format(claim=_EXTEND if expected else _CREATE), self._store._execute

        def work(connection: Connection, again: bool) -> tuple[int | None, bool]:
            if claimed := execute(connection, statement, {**place, "starts": starts, "lines": lines}):
                return claimed[0][0], True
            rows = execute(connection, _READ, place)
            # The first try may have been stored just before its connection broke.
            return rows[0][0] if rows else None, again and [line for *_, line in rows] == lines

        found, stored = self._store._database.run(work, end - expected)
        if self._id not in (None, found):
            raise LogGone(self._key)
        if not stored:
            raise Conflict(self._key)
        self._id = found
        return expected


def _pages(spans: Iterable[tuple[int, int]]) -> Iterator[tuple[list[tuple[int, int]], int]]:
    page, size = [], 0
    for start, end in spans:
        page.append((start, end))
        if (size := size + end - start) >= _PAGE:
            yield page, size
            page, size = [], 0
    if page:
        yield page, size
