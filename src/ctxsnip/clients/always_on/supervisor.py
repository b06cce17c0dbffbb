"""Keeps the proxy running, until it is disabled and its last session has ended. One runs at a time.

It holds the port and lends it to each proxy, so no request is refused while one takes over from another.

python -m ctxsnip.clients.always_on.supervisor FOLDER
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ctxsnip.clients.always_on import control, copies, off, sessions
from ctxsnip.clients.always_on.control import LOCK, LOG, PATIENCE, PIDS, RUNNING, WANTED, Order
from ctxsnip.clients.always_on.record import ENABLED, replace_file
from ctxsnip.core.errors import CtxsnipError

_LOG_LIMIT = 1 << 20
_PAUSE_SECONDS = 0.2


class _Supervisor:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # A port that has been given up stays too, for the sessions that know no other.
        self._listeners: dict[int, socket.socket] = {}
        self._proxy: subprocess.Popen[bytes] | None = None
        # With those that are finishing their last requests.
        self._alive: list[subprocess.Popen[bytes]] = []

    def run(self, unlock: Callable[[], None]) -> int:
        folder = self._folder
        while True:
            self._alive = [proxy for proxy in self._alive if proxy.poll() is None]
            if wanted := Order.load(folder / WANTED):
                gives_up = not (self._start(wanted) or self._alive)
                if gives_up:
                    unlock()  # before the answer, or whoever asked would leave the tidying up to us
                (folder / WANTED).unlink(missing_ok=True)
                if gives_up:
                    return 1
            elif self._is_unwanted():
                with control.switching(folder, wait=False) as alone:
                    if alone and self._is_unwanted() and self._stop():
                        off.clear(folder)
                        return 0
            elif self._proxy not in self._alive:
                order = Order.load(folder / RUNNING)
                if not (order and self._start(order)):
                    return 1  # the next prompt tries again
            time.sleep(_PAUSE_SECONDS)

    def _is_unwanted(self) -> bool:
        return not ((self._folder / ENABLED).exists() or sessions.still_open(self._folder))

    def _stop(self) -> bool:
        """Say whether the last response has been delivered."""
        try:
            off.revert(self._folder)
        except (CtxsnipError, OSError):  # the settings still lead here
            return False
        while self._listeners:
            self._listeners.popitem()[1].close()
        self._replace(None)
        return not self._alive

    def _replace(self, proxy: subprocess.Popen[bytes] | None) -> None:
        if self._proxy:
            self._proxy.terminate()  # once only: a second time would not wait for open requests
        self._proxy = proxy

    def _start(self, order: Order) -> bool:
        is_new = order.port not in self._listeners
        if not self._listen(order.port):
            return False
        # Only the new proxy has this port, so an answer from it shows that it is ready.
        with socket.create_server(("127.0.0.1", 0)) as own:
            proxy, port = self._spawn(order, own), own.getsockname()[1]
        if control.report_at(port, PATIENCE).get("pid") != proxy.pid:
            proxy.kill()
            proxy.wait()
            self._alive.remove(proxy)
            if is_new or not self._alive:  # or whoever asked would take us for another program on that port
                self._listeners.pop(order.port).close()
            return False
        order.save(self._folder / RUNNING)
        self._replace(proxy)
        return True

    def _listen(self, port: int) -> bool:
        deadline = time.monotonic()
        if port not in self._listeners and (stray := control.health(self._folder, port)):
            # It has outlived its supervisor, or an earlier version started it. It lets go of the port at once.
            with contextlib.suppress(ProcessLookupError):
                os.kill(stray["pid"], signal.SIGTERM)
            deadline = time.monotonic() + PATIENCE
        while port not in self._listeners:
            try:
                self._listeners[port] = socket.create_server(("127.0.0.1", port), backlog=1024)
            except OSError:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.001)
        return True

    def _spawn(self, order: Order, own: socket.socket) -> subprocess.Popen[bytes]:
        lent = [each.fileno() for each in (self._listeners[order.port], *self._listeners.values(), own)]
        command = copies.command(Path(order.copy), *order.args, *(f"--listener={each}" for each in dict.fromkeys(lent)))
        # A CTXSNIP_STORE of the shell that happened to wake us would move the logs from under open conversations.
        env = {name: value for name, value in os.environ.items() if not name.startswith("CTXSNIP_")}
        with (self._folder / LOG).open("ab") as log:
            if log.tell() > _LOG_LIMIT:
                log.truncate(0)
            proxy = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self._folder, env=env | order.variables, pass_fds=lent
            )
        self._alive.append(proxy)
        replace_file(self._folder / PIDS, " ".join(str(each.pid) for each in self._alive).encode())
        return proxy


def main() -> int:
    folder = Path(sys.argv[1])
    with contextlib.ExitStack() as lock:
        alone = lock.enter_context(control.locked(folder / LOCK, wait=False))
        return _Supervisor(folder).run(lock.close) if alone else 0


if __name__ == "__main__":
    sys.exit(main())
