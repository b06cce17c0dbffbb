"""A store of one's own: logs in one SQLite file. `Session(store=SqliteStore("logs.db"))`, or in any adapter."""

import sqlite3
import time
from contextlib import closing, contextmanager

from ctxsnip import Conflict, Listing, Store, StoreUnavailable


class SqliteStore(Store):
    def __init__(self, file):
        self.file = file
        with self.database() as db:
            db.execute("CREATE TABLE IF NOT EXISTS lines (key, stop, line, at, PRIMARY KEY (key, stop))")
            db.execute("CREATE TABLE IF NOT EXISTS labels (label, key, PRIMARY KEY (label, key))")

    @contextmanager
    def database(self):
        """One transaction, on a connection of its own, since any thread may call."""
        try:
            with closing(sqlite3.connect(self.file)) as db, db:
                db.execute("BEGIN IMMEDIATE")
                yield db
        except sqlite3.Error as error:
            raise StoreUnavailable(f"cannot use {self.file}: {error}") from error

    def rows(self, query, *values):
        with self.database() as db:
            return db.execute(query, values).fetchall()

    def read(self, key, start=0):
        rows = self.rows("SELECT line, stop FROM lines WHERE key = ? AND stop > ? ORDER BY stop", key, start)
        return (line[start - stop :] for line, stop in rows)  # from that very byte on

    def append(self, key, lines, expected, *, durable=False):
        with self.database() as db:
            [(stop,)] = db.execute("SELECT coalesce(max(stop), 0) FROM lines WHERE key = ?", [key])
            if stop != expected:
                raise Conflict(key)
            for line in lines:
                stop += len(line)
                db.execute("INSERT INTO lines VALUES (?, ?, ?, ?)", [key, stop, line, time.time()])
        return expected

    def label(self, label, key):
        self.rows("REPLACE INTO labels VALUES (?, ?)", label, key)

    def labelled(self, label):
        return [key for (key,) in self.rows("SELECT key FROM labels WHERE label = ? ORDER BY rowid DESC", label)]

    def listing(self):
        rows = self.rows("SELECT key, max(stop), max(at) FROM lines GROUP BY key ORDER BY 3 DESC")
        return [Listing(*row) for row in rows]

    def delete(self, key):
        with self.database() as db:
            db.execute("DELETE FROM lines WHERE key = ?", [key])
            db.execute("DELETE FROM labels WHERE key = ?", [key])
