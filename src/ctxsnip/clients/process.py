"""Running a client so that its terminal, signals and exit status behave as if we were not in between.

It shares our process group, so it owns the terminal and gets Ctrl-C and Ctrl-Z from there. We only have to outlive it.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent import futures
from typing import NoReturn

from ctxsnip.clients.plan import Env
from ctxsnip.core.errors import CtxsnipError

_FROM_KEYS = ("SIGINT", "SIGQUIT", "SIGBREAK", "SIGTSTP", "SIGTTIN", "SIGTTOU")
_FROM_OTHERS = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_WAKE_SECONDS = 0.2


def run(argv: Sequence[str], env: Env) -> int:
    """Return the exit status, or minus the number of the signal that ended the program."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def relay(number: int, _frame: object) -> None:
        if child is None:
            early.append(number)
        elif signal.Signals(number).name in _FROM_OTHERS or not _terminal_sent(number):
            with contextlib.suppress(ProcessLookupError):
                os.kill(child.pid, number)

    numbers = [getattr(signal, name) for name in (*_FROM_KEYS, *_FROM_OTHERS) if hasattr(signal, name)]
    # What is ignored (as under nohup) stays ignored, for the child too.
    before = {each: signal.signal(each, relay) for each in numbers if signal.getsignal(each) != signal.SIG_IGN}
    try:
        try:
            # Inherited descriptors stay open: arguments such as <(command) name them.
            child = subprocess.Popen(argv, env=env, close_fds=False)
        except OSError as error:
            raise CtxsnipError(f"Cannot start {argv[0]}: {error.strerror}.") from error
        for number in early:
            child.send_signal(number)
        with futures.ThreadPoolExecutor(1) as pool:
            ended = pool.submit(_wait, child)
            # A signal that lands on one of the proxy's threads is relayed only once this one wakes.
            while not futures.wait([ended], _WAKE_SECONDS).done:
                continue
        return ended.result()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def leave(status: int) -> NoReturn:
    """End as the program did. A shell leaves a loop only if its child died of the Ctrl-C."""
    if -status in (signal.SIGINT, signal.SIGTERM):
        sys.stderr.flush()
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


def _wait(child: subprocess.Popen[bytes]) -> int:
    if sys.platform == "win32":
        return child.wait()
    while True:
        _, status = os.waitpid(child.pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            child.returncode = os.waitstatus_to_exitcode(status)
            return child.returncode
        if _foreground_group() is not None:
            # The shell watches us, so it takes the terminal back only when we stop too. Its `fg` continues both.
            os.kill(os.getpid(), signal.SIGSTOP)


def _terminal_sent(number: int) -> bool:
    """Whether the child has had this signal already. A second Ctrl-C would make it quit."""
    if sys.platform == "win32" or number in (signal.SIGTTIN, signal.SIGTTOU):
        return True
    return _foreground_group() == os.getpgrp()


def _foreground_group() -> int | None:
    if sys.platform == "win32":
        return None
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno())
    except OSError:
        return None
