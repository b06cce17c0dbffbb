"""The tables, made on first use in the first schema of the connection's search path."""

from typing import Any

from psycopg import Connection, errors

from ctxsnip.core.errors import StoreUnavailable

# The schema's version is the number of these that have been applied. Add to the list; never edit one.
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


def prepare(connection: Connection[Any]) -> None:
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
