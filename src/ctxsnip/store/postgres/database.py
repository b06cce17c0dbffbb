"""Connections to one database, which fail quickly and come back quickly.

psycopg's own pool does not fit: it reconnects in the background with a growing delay, and its callers get a timeout
in place of the cause, such as a wrong password.
"""

import math
import os
import re
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from ctxsnip.core.errors import CtxsnipError, StoreUnavailable

# The tables are made on first use, in the first schema of the connection's search path.
# Their version is the number of these that have been applied. Add to the list; never edit one.
_MIGRATIONS = (
    # Lines are bytes: jsonb would reorder keys, and text depends on the database's encoding.
    """
    CREATE TABLE ctxsnip_logs (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        tenant text NOT NULL,
        key text NOT NULL,
        size bigint NOT NULL,
        modified timestamptz NOT NULL DEFAULT clock_timestamp(),
        UNIQUE (tenant, key)
    ) WITH (fillfactor = 70);
    CREATE TABLE ctxsnip_lines (
        log bigint REFERENCES ctxsnip_logs ON DELETE CASCADE,
        start bigint,
        line bytea NOT NULL,
        PRIMARY KEY (log, start)
    );
    CREATE TABLE ctxsnip_labels (
        tenant text,
        label text,
        key text,
        labelled timestamptz NOT NULL DEFAULT clock_timestamp(),
        PRIMARY KEY (tenant, label, key)
    );
    CREATE INDEX ON ctxsnip_labels (key);
    DO $$ BEGIN
        EXECUTE 'ALTER TABLE ctxsnip_lines ALTER line SET COMPRESSION lz4';
    EXCEPTION WHEN feature_not_supported OR syntax_error THEN
        NULL;  -- this server has only its slower default
    END $$;
    """,
)
_VERSION = "SELECT coalesce(max(version), 0) FROM ctxsnip_schema"
_LOCK = int.from_bytes(b"ctxsnip")
T = TypeVar("T")

MOST_CONNECTIONS = 10
_DEFAULTS = {"connect_timeout": "2", "fallback_application_name": "ctxsnip", "keepalives_idle": "60"}
# How long a statement may take, and how much longer for the bytes that it carries.
_TIMEOUT_SECONDS, _BYTES_A_SECOND = 3.0, 2 << 20
# After a failure that took this long, others do not queue up to find out the same.
_SLOW_SECONDS, _REST_SECONDS = 1.0, 1.0
# How long after an outage other replicas are given to store what they hold.
_SETTLING_SECONDS = 2.0


def _migrate(connection: psycopg.Connection[Any]) -> None:
    """Bring the tables up to date. Where they already are, no right to create anything is needed."""
    try:
        [(version,)] = connection.execute(_VERSION)
    except errors.UndefinedTable:
        version = 0
    if version < len(_MIGRATIONS):
        with connection.transaction():
            # Replicas start together. Whoever comes second must see what the first has made.
            connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [_LOCK])
            connection.execute("CREATE TABLE IF NOT EXISTS ctxsnip_schema (version integer PRIMARY KEY)")
            [(version,)] = connection.execute(_VERSION)
            for number, migration in enumerate(_MIGRATIONS[version:], version + 1):
                connection.execute(migration)
                connection.execute("INSERT INTO ctxsnip_schema VALUES (%s)", [number])
    if version > len(_MIGRATIONS):
        raise StoreUnavailable(f"its tables are at version {version}, which needs a newer ctxsnip")


class Connection(psycopg.Connection[tuple[Any, ...]]):
    timeout = _TIMEOUT_SECONDS

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """The server's own statement timeout is no help when the server has hung."""
        return super().wait(gen, interval, timeout or self.timeout)


def _read_url(url: str) -> dict[str, Any]:
    """libpq's complaints quote the URL, and it takes the rest of a password with @ or / in it for another part."""
    try:
        parts: dict[str, Any] | None = conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        parts = None
    if (
        parts is None
        or "@" in parts.get("host", "")[1:] + parts.get("dbname", "")
        or re.match(r"[^/?]*@[^/?]*@", url.partition("://")[2])
        or not re.fullmatch(r"[\d,]*", parts.get("port", ""))
    ):
        raise CtxsnipError(
            "The store's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @, / or % "
            "in the password as %40, %2F or %25, and only options that PostgreSQL knows."
        )
    return parts


def _close(idle: list[Connection], owner: int) -> None:
    while idle and owner == os.getpid():
        idle.pop().close()


class Database:
    def __init__(self, url: str) -> None:
        parts = _read_url(url)
        self._settings: dict[str, Any] = _DEFAULTS | parts
        port = f":{parts['port']}" if "port" in parts else ""
        self.name = f"postgresql://{parts.get('host', '')}{port}/{parts.get('dbname', '')}"
        self._start()

    def _start(self) -> None:
        self._owner = os.getpid()
        self._lock, self._slots = threading.Lock(), threading.Semaphore(MOST_CONNECTIONS)
        self._idle: list[Connection] = []
        # Why the database last failed slowly, and until when it is left alone.
        self._resting: tuple[str, float] | None = None
        self._settled_at = 0.0
        weakref.finalize(self, _close, self._idle, self._owner)

    @property
    def is_unsettled(self) -> bool:
        return time.monotonic() < self._settled_at

    def run(self, work: Callable[[Connection, bool], T], size: int = 0) -> T:
        """Do work that carries about `size` bytes. If its connection breaks it is done again, and is told so."""
        if self._owner != os.getpid():  # a forked worker must not speak on its parent's connections
            self._start()
        with self._slots:
            started = self._admit()
            try:
                try:
                    result = self._attempt(work, size, again=False)
                except psycopg.OperationalError:
                    self._settled_at = math.inf
                    if time.monotonic() - started > _SLOW_SECONDS:
                        raise
                    result = self._attempt(work, size, again=True)
            except (psycopg.Error, StoreUnavailable) as error:
                now, problem = time.monotonic(), f"cannot use the database {self.name}: {_cause(error)}"
                self._resting = (problem, now + _REST_SECONDS) if now - started > _SLOW_SECONDS else None
                raise StoreUnavailable(problem) from None
        self._resting, self._settled_at = None, min(self._settled_at, time.monotonic() + _SETTLING_SECONDS)
        return result

    def _admit(self) -> float:
        with self._lock:
            now = time.monotonic()
            if resting := self._resting:
                if now < resting[1]:
                    raise StoreUnavailable(resting[0])
                self._resting = resting[0], now + _TIMEOUT_SECONDS  # this caller finds out for all
            return now

    def _attempt(self, work: Callable[[Connection, bool], T], size: int, *, again: bool) -> T:
        with self._lock:
            connection = self._idle.pop() if self._idle else None
        fresh = connection is None
        connection = connection or Connection.connect(autocommit=True, **self._settings)
        try:
            connection.timeout = _TIMEOUT_SECONDS + size / _BYTES_A_SECOND
            if fresh:
                _migrate(connection)
            result = work(connection, again)
        except BaseException:
            connection.close()
            with self._lock:  # a restart has broken the others too
                _close(self._idle, self._owner)
            raise
        with self._lock:
            self._idle.append(connection)
        return result


def _cause(error: Exception) -> str:
    """Only the first line: the details that follow may quote a row."""
    line = str(error).strip().partition("\n")[0]
    return "it does not answer" if "timeout expired" in line else re.split(r"failed: |FATAL: +", line)[-1]
