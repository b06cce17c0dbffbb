"""A real PostgreSQL server of our own, in a temporary folder and on a socket in that folder."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

PASSWORD = "correct-horse-battery"
_USER = "ctxsnip"


def find_programs():
    """Return the folder that holds `initdb` and `postgres`, or None. Debian keeps it off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = debian[-1] if debian else shutil.which("initdb")
    return Path(found).resolve().parent if found else None


class Postgres:
    def __init__(self, *, fsync=False):
        self._programs, self._fsync = find_programs(), fsync
        self._schemas = itertools.count()
        # The server refuses to run as root.
        self._account = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
        # Not pytest's folder: that is closed to other users, and too long for a socket's path.
        self.folder = Path(tempfile.mkdtemp(prefix="ctxsnip-pg-", dir="/tmp"))
        self.socket = self.folder / ".s.PGSQL.5432"
        self.url = f"postgresql://{_USER}:{PASSWORD}@/postgres?host={quote(str(self.folder), safe='')}"

    def __enter__(self):
        (self.folder / "password").write_text(PASSWORD)
        for path in (self.folder, self.folder / "password") if self._account else ():
            shutil.chown(path, self._account["user"])
        flags = ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=scram-sha-256", "--pwfile=password"]
        if self._run("initdb", "-D", "data", "-U", _USER, *flags).wait():
            raise RuntimeError((self.folder / "log").read_text())
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments):
        with open(self.folder / "log", "ab") as log:
            command = [self._programs / program, *arguments]
            return subprocess.Popen(command, cwd=self.folder, env={}, stdout=log, stderr=log, **self._account)

    def start(self):
        import psycopg

        settings = ["listen_addresses=", "shared_buffers=32MB", "max_connections=200", f"fsync={self._fsync}"]
        self._process = self._run("postgres", "-D", "data", "-k", self.folder, *(f"-c{each}" for each in settings))
        while self._process.poll() is None:
            try:
                return self.run("SELECT 1")
            except psycopg.OperationalError:
                time.sleep(0.02)
        raise RuntimeError((self.folder / "log").read_text())

    def stop(self, *, crash=False):
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait()

    def run(self, statement, url=None):
        """Return the statement's rows."""
        import psycopg

        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def empty_store(self):
        """Return the URL of a new schema, which is much quicker to make than a database."""
        schema = f"store_{next(self._schemas)}"
        self.run(f"CREATE SCHEMA {schema}")
        return f"{self.url}&options=-csearch_path%3D{schema}"
