"""Runs the proxy, and again whenever it ends, until `disable`. One runs at a time.

python -m ctxsnip.clients.always_on.supervisor FOLDER
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from filelock import FileLock, Timeout

from ctxsnip.clients.always_on.record import Installed
from ctxsnip.clients.always_on.wake import LOG, PID, health, is_taken, python

_LOG_LIMIT = 1 << 20
_TRIES = 3
# In seconds.
_HEALTHY_AFTER, _WAIT = 10, 20


def supervise(folder: Path) -> int:
    failures = 0
    while record := Installed.load(folder):
        if health(folder, record.port):
            return 0  # it has outlived an earlier supervisor
        if failures == _TRIES or is_taken(record.port):
            return 1  # the next prompt tries again
        began = time.monotonic()
        status = _serve(folder, record)
        failures = failures + 1 if status > 0 and time.monotonic() - began < _HEALTHY_AFTER else 0
    return 0


def stop(folder: Path, record: Installed) -> None:
    """End the proxy and its supervisor for good. Responses that are under way are still delivered."""
    Installed.delete(folder)
    deadline = time.monotonic() + _WAIT
    # The id comes from the live proxy: one from a file alone may be another program's after a reboot.
    while not (report := health(folder, record.port)):
        with contextlib.suppress(Timeout), _lock(folder, timeout=0.1):
            return  # none is starting, either
        if time.monotonic() > deadline:
            return
    with contextlib.suppress(ProcessLookupError):
        os.kill(report["pid"], signal.SIGTERM)
    while is_taken(record.port) and time.monotonic() < deadline:
        time.sleep(0.02)


def _serve(folder: Path, record: Installed) -> int:
    where = (f"--port={record.port}", f"--upstream={record.upstream}")
    command = python("ctxsnip", "serve", "--only-declared", "--client=claude", *where, *record.flags)
    # A CTXSNIP_STORE of the shell that happened to wake us would move the logs from under open conversations.
    env = {name: value for name, value in os.environ.items() if not name.startswith("CTXSNIP_")}
    with (folder / LOG).open("ab") as log:
        if log.tell() > _LOG_LIMIT:
            log.truncate(0)
        proxy = subprocess.Popen(command, stdout=log, stderr=log, env={**env, "CTXSNIP_HOME": record.logs})
    (folder / PID).write_text(str(proxy.pid))
    return proxy.wait()


def _lock(folder: Path, timeout: float) -> FileLock:
    return FileLock(folder / "supervisor.lock", timeout=timeout)


if __name__ == "__main__":
    with contextlib.suppress(Timeout), _lock(Path(sys.argv[1]), timeout=0):
        sys.exit(supervise(Path(sys.argv[1])))
