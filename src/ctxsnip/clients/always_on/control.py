"""How the hook and the commands start the supervisor, ask it for another proxy, and see what runs.

A supervisor may be older than those who talk to it, so these files only ever gain fields.
"""

import contextlib
import json
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ctxsnip.clients.always_on import copies
from ctxsnip.clients.always_on.record import replace_file
from ctxsnip.core.errors import CtxsnipError

if TYPE_CHECKING:  # it is slow to import, and a hook waits for this module
    import subprocess

LOG, LOCK = "proxy.log", "running.lock"
# The last order that worked, and one that the supervisor has yet to try.
RUNNING, WANTED = "running.json", "wanted.json"
# The proxies that are alive, and the one that version 0.1.0 started.
PIDS, _FIRST_PID = "proxies.pid", "proxy.pid"
PATIENCE = 60
# Below the range that systems hand out to outgoing connections, so that it is still free after a reboot.
PORTS = range(17640, 17740)


class Order(NamedTuple):
    """A proxy to run."""

    copy: str
    args: list[str]
    variables: dict[str, str]
    port: int

    @classmethod
    def load(cls, file: Path) -> "Order | None":
        try:
            return cls(**{key: value for key, value in json.loads(file.read_bytes()).items() if key in cls._fields})
        except (OSError, ValueError, TypeError, AttributeError):
            return None

    def save(self, file: Path) -> None:
        replace_file(file, json.dumps(self._asdict(), indent=2).encode())


def report_at(port: int, patience: float = 3) -> dict[str, Any]:
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=patience) as connection:
            connection.sendall(b"GET /ctxsnip/health HTTP/1.0\r\nHost: 127.0.0.1:%d\r\n\r\n" % port)
            with connection.makefile("rb") as answer:
                return dict(json.loads(answer.read(1 << 20).partition(b"\r\n\r\n")[2]))
    except (OSError, ValueError, TypeError):
        return {}


def health(folder: Path, port: int) -> dict[str, Any] | None:
    """Return the proxy's report, if what listens on the port is a proxy that we started."""
    report = report_at(port)
    for name in (PIDS, _FIRST_PID):
        with contextlib.suppress(OSError):
            if str(report.get("pid")) in (folder / name).read_text().split():
                return report
    return None


def is_taken(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return True
    return False


@contextlib.contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[bool]:
    """Say whether the lock is held. One on a folder needs no file, which would outlast `disable`."""
    import fcntl

    descriptor = os.open(path, os.O_RDONLY | (0 if path.is_dir() else os.O_CREAT), 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held = True
        except BlockingIOError:
            held = False
        yield held
    finally:
        os.close(descriptor)


def switching(folder: Path, *, wait: bool = True) -> contextlib.AbstractContextManager[bool]:
    """One at a time enables, upgrades or disables."""
    return locked(folder.parent, wait=wait)


def is_supervised(folder: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), locked(folder / LOCK, wait=False) as free:
        return not free
    return False


def wake(folder: Path, port: int) -> dict[str, Any]:
    """Start the proxy unless it is running, and return its report."""
    order = Order.load(folder / RUNNING)
    if (order is None or is_supervised(folder)) and (report := health(folder, port)):
        return report
    if order and (report := _supervised_until(folder, order, None, lambda: health(folder, port))):
        return dict(report)
    raise _failure(folder, port)


def change(folder: Path, order: Order, env: Mapping[str, str] | None = None) -> None:
    """Have another proxy take over. If that does not start, the one before it goes on. Hold `switching`."""
    order.save(folder / WANTED)
    try:
        _supervised_until(folder, order, env, lambda: not (folder / WANTED).exists())
    finally:
        (folder / WANTED).unlink(missing_ok=True)
    if Order.load(folder / RUNNING) != order:
        raise _failure(folder, order.port)


def detach(folder: Path, command: list[str], env: Mapping[str, str] | None = None) -> "subprocess.Popen[bytes]":
    """In a session of its own and with none of our pipes, or the client would wait for it and then end it."""
    import subprocess

    with (folder / LOG).open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=folder, env=env, start_new_session=True
        )


def _supervised_until(folder: Path, order: Order, env: Mapping[str, str] | None, done: Callable[[], Any]) -> Any:
    deadline, supervisor = time.monotonic() + PATIENCE, None
    while time.monotonic() < deadline:
        supervised = is_supervised(folder)
        if supervised and (result := done()):
            return result
        # It exits with 0 when it has found the lock taken, if only by our look at it.
        if not supervised and (supervisor is None or supervisor.poll() == 0):
            command = copies.command(Path(order.copy), "ctxsnip.clients.always_on.supervisor", str(folder))
            supervisor = detach(folder, command, env)
        elif not supervised and supervisor and supervisor.returncode:
            break
        time.sleep(0.02)
    return None


def _failure(folder: Path, port: int) -> CtxsnipError:
    if is_taken(port) and not health(folder, port):
        return CtxsnipError(
            f"Another program is using port {port}. Stop it, or run `ctxsnip enable` again for another."
        )
    words = ""
    with contextlib.suppress(OSError):
        words = (folder / LOG).read_text(errors="replace").strip().rpartition("\n")[2]
    return CtxsnipError(f"The proxy does not start. {words}".strip())
